"""Training logs from other tools, as run sets."""

import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from optbench import limits
from optbench.cautions import caution
from optbench.errors import InputError
from optbench.sources.numerals import numbers
from optbench.sources.run_set import Entrant, RunSet
from optbench.sources.sheet import Sheet

REQUIRED = ("optimizer", "step")
_RUN = ["workload", "optimizer", "phase", "seed", "trial"]
_PLACE = ["file", "line"]
_SUMMARIES = ("total", "grand total", "sum", "mean", "average")
_MORE_SEEDS = "Log at least 5, with a `seed` column."


def run_sets_of(sheets: Sequence[Sheet], studied: Collection[str] = ()) -> list[RunSet]:
    """Join files of logs. Rows that name no workload belong to one named after the first file.

    A file named after one of the `studied` workloads speaks for itself alone.
    """
    unreadable: dict[str, InputError] = {}
    stems = [sheet.path.stem for sheet in sheets if "workload" not in sheet.cells]
    default = next((stem for stem in stems if stem not in studied), "")
    parts = [
        _parse(sheet, sheet.path.stem if sheet.path.stem in studied else default, unreadable)
        for sheet in sheets
    ]
    keys = pd.concat([part[0].assign(file=i) for i, part in enumerate(parts)], ignore_index=True)
    values = pd.concat([part[1] for part in parts], ignore_index=True)
    values = values.drop(columns=list(unreadable), errors="ignore")
    pairs, where = keys[["workload", "optimizer"]].drop_duplicates(), str(sheets[0].path)
    where += " with the other logs" * (len(sheets) > 1)
    limits.LOG_WORKLOADS.check(pairs.workload.nunique(), where)
    limits.LOG_OPTIMIZERS.check(len(pairs), where)
    _point_out_twins(keys)
    keys["run"] = values["run"] = keys.groupby(_RUN, sort=False).ngroup()
    curves = _one_row_per_evaluation(values, keys, sheets)
    runs = keys.drop_duplicates("run").set_index("run")[_RUN]
    # Other tools log training and validation figures on different rows.
    runs = runs.assign(repeat=0, status="finished", hyperparameters=None, sparse=True)
    files, found = keys.groupby("workload").file.unique(), []
    for name, group in runs.groupby("workload", sort=False):
        origin = ", ".join(sheets[file].path.name for file in files[str(name)])
        entrant = Entrant(id="", type="", trials=None, log=origin, more_seeds=_MORE_SEEDS)
        own = curves[curves.run.isin(group.index)]
        timed = "train_seconds" in own and own.train_seconds.notna().any()
        group = group.assign(clock=0 if timed else np.nan)
        group = group.assign(**_sizes(str(name), own, unreadable, len(files) > 1))
        entrants = dict.fromkeys(group.optimizer.unique(), entrant)
        found.append(RunSet(str(name), entrants, group, own, origin, unreadable=unreadable))
    return found


def _sizes(
    workload: str, curves: pd.DataFrame, unreadable: Collection[str], matters: bool
) -> dict[str, float]:
    """The model's and the batch's size. Where either is in doubt, neither is used."""
    sizes = {}
    for column in ("parameters", "batch_size"):
        values = curves[column].dropna().unique() if column in curves else []
        if len(values) == 1 and 1 <= values[0] < 2**63 and values[0] == round(values[0]):
            sizes[column] = values[0]
        elif len(values) or column in unreadable:
            fault = "is not a whole number, such as 130000000"
            fault = "has several values" if len(values) > 1 else fault
            if matters:
                message = (
                    f"{workload}: `{column}` {fault}, so it is not compared with other sizes and "
                    "budgets; give each workload one, or remove the column"
                )
                caution("left_out", message, workload)
            return {}
    return sizes


def _point_out_twins(keys: pd.DataFrame) -> None:
    """Names that differ only in case or punctuation are usually one name, typed twice."""
    for column in ("optimizer", "workload"):
        seen: dict[str, str] = {}
        for name in keys[column].unique():
            twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().strip(".*"), name)
            if twin != name:
                message = f"{twin!r} and {name!r} count as two {column}s"
                caution("assumed", f"{message}; if they are one, spell them alike")


def _parse(
    sheet: Sheet, workload: str, unreadable: dict[str, InputError]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A sheet's columns that identify runs, and those that hold numbers."""
    cells = sheet.cells
    keys = pd.DataFrame({"optimizer": sheet.text("optimizer"), "line": cells.index})
    last = keys.optimizer.iloc[-1]
    if last.lower().rstrip(":") in _SUMMARIES and (keys.optimizer == last).sum() == 1:
        where = sheet.where(cells.index[-1])
        raise InputError(f"`{last}` looks like a summary, not a run", "delete this row", where)
    keys["workload"] = sheet.text("workload") if "workload" in cells else workload
    for name in ("seed", "trial"):
        named = name in cells and (sheet.text(name, blank_ok=True) != "").any()
        # A spreadsheet or a column with gaps turns seed 1 into 1.0.
        keys[name] = (
            sheet.text(name, blank_ok=name == "trial").str.replace(
                r"^(\d+)[.,]0{1,2}$", r"\1", regex=True
            )
            if named
            else ""
        )
    keys["phase"] = _phases(sheet, keys)
    values = {}
    for name in cells.columns.difference([*_RUN, "run", "run_id"], sort=False):
        try:
            values[name] = numbers(sheet, name, counts=name in ("step", "eval"))
        except InputError as error:
            if name in ("step", "eval", "train_seconds"):
                raise
            unreadable[name] = error
    for name in ("step", "eval", "train_seconds"):
        if name in values:
            column = values[name]
            bad = np.isinf(column) | (column < 0) | (column.isna() & (name != "train_seconds"))
            if bad.any():
                line = int(cells.index.to_numpy()[bad][0])
                raise InputError(
                    f"`{name}` is `{cells[name][line]}`, not a number from 0 up",
                    "mend or delete this row",
                    sheet.where(line),
                )
    return keys, pd.DataFrame(values)


def _phases(sheet: Sheet, keys: pd.DataFrame) -> pd.Series:
    if "phase" in sheet.cells:
        phases = sheet.text("phase").str.lower()
        other = ~phases.isin(["tune", "final"])
        if other.any():
            raise InputError(
                f"`phase` is `{phases[other].iloc[0]}`, not `tune` or `final`",
                "if the column means something else, add `--rename phase=stage`",
                sheet.where(other.idxmax()),
            )
        return phases
    # Beside runs with no trial number, the numbered ones are the search that led to them.
    numbered = keys.trial != ""
    tuning = numbered & ~numbered.groupby([keys.workload, keys.optimizer]).transform("all")
    return tuning.map({True: "tune", False: "final"})


def _one_row_per_evaluation(
    values: pd.DataFrame, keys: pd.DataFrame, sheets: Sequence[Sheet]
) -> pd.DataFrame:
    """Sort the rows, and join those of one step where they do not contradict each other."""
    if "eval" in values and values["eval"].isna().any():
        raise InputError(
            "has no `eval` column, which other files have",
            "give the column in every file or in none",
            str(sheets[keys.file[values["eval"].isna()].iloc[0]].path),
        )
    order = ["run", "eval", "step"] if "eval" in values else ["run", "step"]
    if not values.duplicated(order).any():
        return values.sort_values(order, ignore_index=True)
    groups = values.groupby(order)
    first = groups.transform("first")
    # Two rows of one step are written moments apart, so their clocks may differ.
    measured = [name for name in first.columns if "time" not in name and "seconds" not in name]
    clash = (values[measured].notna() & (values[measured] != first[measured])).any(axis=1)
    if clash.any():
        evaluation, second = groups.ngroup(), int(clash.argmax())
        earlier = int((evaluation == evaluation[second]).argmax())
        raise _two_runs_as_one(keys.iloc[[earlier, second]], sheets)
    return groups.max().reset_index()


def _two_runs_as_one(pair: pd.DataFrame, sheets: Sequence[Sheet]) -> InputError:
    places = [(sheets[file], line) for file, line in pair[_PLACE].itertuples(index=False)]
    first, second = (sheet.cells.loc[line] for sheet, line in places)
    differing = [name for name in first.index if str(first[name]) != str(second.get(name))]
    return InputError(
        f"`{pair.optimizer.iloc[0]}` has step {second['step']} twice, with different "
        f"{', '.join(differing)} (first at {places[0][0].where(places[0][1])})",
        "if these are two runs, tell them apart with a `seed`, `trial` or `workload` column, as in "
        "`--rename THEIRS=seed`; if one run was restarted, delete the rows that it repeated",
        places[1][0].where(places[1][1]),
    )
