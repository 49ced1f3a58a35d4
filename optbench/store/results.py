"""Reading and writing a study's results. Reading never runs code from the folder."""

import contextlib
import hashlib
import io
import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from optbench.common.errors import InputError, logger, suggest
from optbench.store.arrays import Arrays, load_arrays
from optbench.store.atomic import DamagedFileError, read_sealed, write_bytes, write_sealed
from optbench.store.description import FORMAT_VERSION, Index, StudyDescription
from optbench.store.location import Location, locate
from optbench.store.migrations import migrated_metrics, migrated_study
from optbench.store.report_folder import discard_report
from optbench.store.sharing import Cleaner
from optbench.store.study_folder import SHARED_FILES, StudyFolder
from optbench.store.tables import build_tables

_TABLES = SHARED_FILES[:2]


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A study's two tables, its description and the folder they came from."""

    runs: pd.DataFrame
    metrics: pd.DataFrame
    study: dict[str, Any]
    path: Location | None = None

    @property
    def description(self) -> StudyDescription:
        """`study` with its types. Users are promised the plain dictionary."""
        return StudyDescription.parse(self.study, (self.path or Path()) / "study.json")

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {status}" for status, n in self.runs.status.value_counts().items())
        return f"<Results of {self.study.get('name')} in {self.path}: {counts}>"


def write_results(
    folder: Location, study: StudyDescription, runs: pd.DataFrame, metrics: pd.DataFrame
) -> Results:
    """Write both tables, then the description that vouches for them."""
    tables = zip(_TABLES, (runs, metrics), strict=True)
    files = {name: table.to_parquet(index=False) for name, table in tables}
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    content = {**study.dump(), "tables": digests}
    if not _holds(folder / "study.json", content):
        discard_report(folder / "report")
    for name, data in files.items():
        write_bytes(folder / name, data)
    write_sealed(folder / "study.json", content, indent=1)
    return Results(runs, metrics, study.dump(), folder)


def _holds(path: Location, content: dict[str, Any]) -> bool:
    with contextlib.suppress(DamagedFileError):
        return read_sealed(path) == json.loads(json.dumps(content))
    return False


def publish_plan(folder: StudyFolder, index: Index) -> None:
    """Store the plan alone, from which a reader of an unfinished study finds its runs."""
    Cleaner(index.study.recipe, index.roots).index(index).write(folder.index)


def publish(folder: StudyFolder, index: Index) -> Results:
    """Store the plan, and bring the tables up to date with its runs' records."""
    cleaner = Cleaner(index.study.recipe, index.roots)
    index = cleaner.index(index)
    index.write(folder.index)
    costs = folder.costs()
    records = folder.records((row.run_id for row in index.plan), quiet=True)
    runs, metrics = build_tables(index.plan, records, costs)
    written = write_results(folder.path, index.study, cleaner.runs(runs), metrics)
    return replace(written, metrics=migrated_metrics(written.study, runs, metrics))


def refuse_newer_format(folder: Location) -> None:
    """Stop before a later release's files are misread or overwritten."""
    try:
        version = json.loads((folder / "study.json").read_bytes())["format_version"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"these results have format version {version}, and this optbench reads up to "
            f"version {FORMAT_VERSION}",
            hint="upgrade optbench",
            where=str(folder),
        )


def read_stored(folder: Location) -> Results:
    """The tables as they were last written; `DamagedFileError` names one that is not."""
    study = read_sealed(folder / "study.json") or {}
    StudyDescription.parse(study, folder / "study.json")
    digests = study.pop("tables")
    tables = []
    for name in _TABLES:
        try:
            data = (folder / name).read_bytes()
        except OSError as error:
            raise DamagedFileError(folder / name) from error
        if hashlib.sha256(data).hexdigest() != digests[name]:
            raise DamagedFileError(folder / name)
        tables.append(pd.read_parquet(io.BytesIO(data)))
    runs, metrics = tables
    return Results(runs, metrics, migrated_study(study, runs), folder)


def rebuild(folder: StudyFolder) -> Results | None:
    """The tables as the runs' records now give them, or None without a whole index."""
    try:
        index = Index.read(folder.index)
    except DamagedFileError:
        return None
    if index is None:
        return None
    records = folder.records((row.run_id for row in index.plan), quiet=False)
    runs, metrics = build_tables(index.plan, records, folder.costs())
    return Results(runs, metrics, migrated_study(index.study.dump(), runs), folder.path)


def load_results(path: str | Location) -> Results:
    """Open a study folder, even one that is still being written."""
    stored = read_results(path)
    # Whoever wrote it, no report may repeat a secret or an absolute path.
    cleaner = Cleaner(stored.study.get("recipe", {}))
    metrics = migrated_metrics(stored.study, stored.runs, stored.metrics)
    return Results(cleaner.runs(stored.runs), metrics, cleaner.study(stored.study), stored.path)


def read_results(path: str | Location) -> Results:
    """A study as it is stored, for finding its runs and not for showing."""
    folder = StudyFolder(locate(path))
    if not (folder.path / "study.json").is_file() and not folder.index.is_file():
        raise InputError(
            "no study here",
            hint="give a folder that `optbench run` wrote, such as results/sophia_lm",
            where=str(path),
        )
    refuse_newer_format(folder.path)
    try:
        stored = read_stored(folder.path)
    except DamagedFileError as damaged:
        rebuilt = rebuild(folder)
        if rebuilt is None:
            raise InputError(
                "this file is missing, damaged or edited, and the runs' records are not here "
                "to rebuild it",
                hint="copy the study's folder again, or repeat its `optbench run`",
                where=str(damaged),
            ) from None
        # A writer replaces the three files one after another, so a mismatch then is no damage.
        if rebuilt.description.complete:
            logger.warning("%s is damaged or edited; rebuilt it from the runs' records", damaged)
        return rebuilt
    if stored.description.complete:
        return stored
    return rebuild(folder) or stored


def studies_in(
    folder: Location, load: Callable[[Location], Results] = load_results
) -> list[Results]:
    """Every study in a folder such as `results`."""
    found = sorted(path.parent for path in folder.glob("*/study.json"))
    return [load(path) for path in found]


def load_params(
    results: Results | str | Location,
    optimizer: str,
    *,
    seed: int | None = None,
    workload: str | None = None,
    collection: str = "params",
) -> dict[str, Any]:
    """A final run's evaluation weights, as nested dictionaries of NumPy arrays.

    `seed` defaults to the first that finished. `collection="batch_stats"` gives the statistics
    that belong to those weights.
    """
    if not isinstance(results, Results):
        results = load_results(results)
    arrays, _ = final_weights(results, optimizer, seed, workload)
    tree: dict[str, Any] = {}
    for name, array in arrays.items():
        *parents, leaf = name.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = array
    if collection not in tree:
        raise InputError(f"the model has no `{collection}`", suggest(collection, tree))
    return tree[collection]


def final_weights(
    results: Results, optimizer: str | None, seed: int | None, workload: str | None
) -> tuple[Arrays, str]:
    """A final run's weights by their paths, and the name of its workload.

    An argument that is None must leave no choice, but for the seed: that is then the first.
    """
    runs = results.runs.query("phase == 'final' and status == 'finished'")
    for column, wanted in (("workload", workload), ("optimizer", optimizer), ("seed", seed)):
        if wanted is not None:
            known = [str(value) for value in runs[column].unique()]
            runs = runs[runs[column] == wanted]
            if runs.empty:
                hint = "finish the study with `optbench run`"
                if known:
                    hint = suggest(wanted, known)
                raise InputError(f"no finished final run has {column} `{wanted}`", hint)
    for column in ("workload", "optimizer"):
        if runs[column].nunique() > 1:
            hint = f"give `{column}`, one of {', '.join(runs[column].unique())}"
            raise InputError(f"the study has several {column}s", hint)
    if runs.empty:
        raise InputError("no final run has finished", "finish the study with `optbench run`")
    path = StudyFolder(results.path or Path()).run(Path(runs.run_id.iloc[0]).name).weights
    try:
        return load_arrays(path)[0], runs.workload.iloc[0]
    except DamagedFileError:
        label = shlex.quote(runs.optimizer.iloc[0])
        hint = f"to train them again, add `--rerun --only {label}` to the study's command"
        raise InputError("these weights are missing or damaged", hint, str(path)) from None
