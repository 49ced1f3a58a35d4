"""From the paths that a user names to workloads and targets."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from optbench.analysis import joining, logs, merge, targets
from optbench.analysis.delimited import Sheet, column_name, read_sheet
from optbench.analysis.workload import Workload
from optbench.errors import InputError, suggest
from optbench.store.results import Results, load_results

Source = Results | str | Path
_RESULTS = Path("results")

logger = logging.getLogger("optbench")


@dataclass(frozen=True)
class Inputs:
    workloads: list[Workload]
    targets: dict[str, targets.Target]
    rename: dict[str, str]
    folder: Path | None  # the study's, if there is one study and nothing else

    def target_name(self, workload: Workload) -> str | None:
        """The name under which the targets file lists a workload."""
        return next((n for n in (workload.name, *workload.aliases) if n in self.targets), None)

    def column(self, workload: Workload, metric: str) -> str:
        """The column that holds a metric, as a user or a targets file names it."""
        if metric in workload.curves or not workload.outside:
            return metric
        return self.rename.get(column_name(metric), column_name(metric))


def parse_renames(options: Sequence[str]) -> dict[str, str]:
    """`THEIRS=OURS` options as a mapping."""
    pairs = [option.rpartition("=") for option in options]
    for option, (theirs, _, ours) in zip(options, pairs, strict=True):
        if not theirs.strip() or not ours.strip():
            raise InputError(
                f"`{option}` is not THEIRS=OURS", "write, say, `--rename epoch=step`", "--rename"
            )
    return {theirs: ours for theirs, _, ours in pairs}


def load(
    sources: Sequence[Source],
    targets_file: str | Path | None,
    rename: Mapping[str, str] | None,
    join_logs: bool = False,
) -> Inputs:
    """Read studies, outside logs and targets. No source means every study in `results/`."""
    names = {column_name(theirs): column_name(ours) for theirs, ours in (rename or {}).items()}
    studies: list[Results] = []
    sheets: list[Sheet] = []
    chosen = bool(sources)
    for source in _once(sources or [_RESULTS]):
        if isinstance(source, Results):
            studies.append(source)
        elif (source / "study.json").is_file():
            studies.append(load_results(source))
        elif source.is_dir() or not sources:
            studies += _studies_in(source)
            chosen &= len(sources) > 1
        elif source.exists():
            sheets.append(read_sheet(source, logs.REQUIRED, names))
        else:
            raise InputError("no such file or folder", _near(source), str(source))
    studied = merge.workloads_of(studies, chosen)
    known = {name for workload in studied for name in (workload.name, *workload.aliases)}
    logged = logs.workloads_of(sheets, known) if sheets else []
    workloads = joining.attach(studied, logged) if join_logs else studied + logged
    folder = studies[0].path if len(studies) == 1 and not sheets else None
    inputs = Inputs(merge.with_distinct_names(workloads, chosen), {}, names, folder)
    if targets_file is not None:
        sheets.append(read_sheet(Path(targets_file), targets.REQUIRED, names))
        inputs = replace(inputs, targets=targets.parse_targets(sheets[-1]))
        _check_targets(inputs, str(targets_file))
    for name in names:
        if not any(name in sheet.original_names for sheet in sheets):
            logger.warning("--rename %s changes nothing: no file has that column", name)
    return inputs


def _once(sources: Sequence[Source]) -> list[Results | Path]:
    distinct: dict[object, Results | Path] = {}
    for source in sources:
        if isinstance(source, Results):
            distinct.setdefault(id(source), source)
        elif isinstance(source, str | Path):
            try:
                Path(source).exists()
                distinct.setdefault(Path(source).resolve(), Path(source))
            except (OSError, ValueError) as error:
                raise InputError(
                    f"cannot be opened: {error}", "check the path", str(source)
                ) from None
        else:
            raise InputError(
                f"cannot compare a {type(source).__name__}",
                "pass paths, or what `run` and `load_results` return, each as its own argument",
            )
    return list(distinct.values())


def _studies_in(folder: Path) -> list[Results]:
    found = sorted(path.parent for path in folder.glob("*/study.json"))
    if not found:
        raise InputError(
            "no study here",
            "start one with `optbench run sophia_lm`, or name a study's folder or a file of logs",
            str(folder),
        )
    return [load_results(path) for path in found]


def _near(path: Path) -> str:
    if (_RESULTS / path.name / "study.json").is_file():
        return f"did you mean `{_RESULTS / path.name}`?"
    studies = [str(found.parent) for found in path.parent.glob("*/study.json")]
    return suggest(path, studies) if studies else "name a study's folder, or a CSV or Parquet file"


def _check_targets(inputs: Inputs, where: str) -> None:
    unlisted = [w.name for w in inputs.workloads if inputs.target_name(w) is None]
    if len(unlisted) == len(inputs.workloads):
        raise InputError(
            f"lists {', '.join(inputs.targets)}, but the results hold {', '.join(unlisted)}",
            "use the same workload names in both; `--rename THEIRS=workload` names the column "
            "in outside logs",
            where,
        )
    if unlisted:
        logger.warning("%s has no target for %s", where, ", ".join(unlisted))
