"""optbench's own table: a row for each evaluation of any number of runs, in any order.

It may have millions of rows, so they are checked and sorted together, and cut into runs last.
`keys` has the columns that say to which run each row belongs, and `values` those with numbers.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from optbench.common.errors import InputError
from optbench.logs import names, workloads
from optbench.logs.formats import csv_table, parquet_table
from optbench.logs.formats.interface import Format
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import Curve, LoggedRun
from optbench.logs.long_form import widened
from optbench.logs.numerals import check_from_zero, numbers
from optbench.logs.partitions import whole_table
from optbench.logs.sheet import Sheet, read_sheet
from optbench.logs.tables import check_limits

_RUN = ["workload", "optimizer", "phase", "seed", "trial"]
_COUNTS = ("step", "eval")
_FROM_ZERO = (*_COUNTS, "train_seconds")
_SUMMARIES = ("total", "grand total", "sum", "mean", "average")
_BROKEN_OFF = {
    **dict.fromkeys(["failed", "crashed", "error"], "failed"),
    **dict.fromkeys(["killed", "cancelled", "preempted", "timeout", "unfinished"], "unfinished"),
    "diverged": "diverged",
}


def _recognises(file: LogFile) -> bool:
    if parquet_table.FORMAT.recognises(file):
        return "optimizer" in parquet_table.names_in(file)
    header = csv_table.header_of(file)
    return header is not None and "optimizer" in map(file.renamed, header.cells)


def _read(*files: LogFile) -> Iterator[LoggedRun]:
    sheets = []
    key_parts = []
    value_parts = []
    unreadable: dict[str, InputError] = {}
    for number, file in enumerate(files):
        sheet = read_sheet(file, ("optimizer", "step"), _keys_in_path(file))
        keys = _keys(sheet)
        value_parts.append(widened(_values(sheet, unreadable), sheet, keys[_RUN]))
        stem = whole_table(file.path).stem
        if "workload" not in sheet.cells and stem in file.options.known_workloads:
            keys["workload"] = stem
        key_parts.append(keys.assign(file=number))
        sheets.append(sheet)
    keys = pd.concat(key_parts, ignore_index=True)
    values = pd.concat(value_parts, ignore_index=True)
    values = values.drop(columns=list(unreadable), errors="ignore")
    _split_by_data(keys, sheets)
    where = str(files[0].path)
    if len(files) > 1:
        where += " with the other logs"
    check_limits(keys, where)
    keys["run"] = keys.groupby(_RUN, sort=False).ngroup()
    values["run"] = keys.run
    yield from _runs(keys, _in_order(values, keys, sheets), sheets, unreadable)


def _keys_in_path(file: LogFile) -> dict[str, str]:
    """The columns that the file's path gives, by a seed in it or by `--pattern`."""
    keys = {}
    seed = names.seed_in(file.path.as_posix())
    if seed:
        keys["seed"] = seed
    if file.options.pattern:
        path = file.path.absolute()
        keys |= file.options.pattern.columns(path.with_suffix("").as_posix(), path.as_posix())
    return keys


def _keys(sheet: Sheet) -> pd.DataFrame:
    cells = sheet.cells
    keys = pd.DataFrame({"optimizer": sheet.text("optimizer"), "line": cells.index})
    last = keys.optimizer.iloc[-1]
    if last.lower().rstrip(":") in _SUMMARIES and (keys.optimizer == last).sum() == 1:
        where = sheet.where(cells.index[-1])
        raise InputError(f"`{last}` looks like a summary, not a run", "delete this row", where)
    keys["workload"] = ""
    if "workload" in cells:
        keys["workload"] = sheet.text("workload")
    for name in ("seed", "trial"):
        keys[name] = ""
        if name in cells and (sheet.text(name, blank_ok=True) != "").any():
            keys[name] = sheet.key(name, blank_ok=name == "trial")
    keys["phase"] = _phases(sheet, keys)
    return keys


def _phases(sheet: Sheet, keys: pd.DataFrame) -> pd.Series:
    if "phase" in sheet.cells:
        phases = sheet.text("phase").str.lower()
        unknown = ~phases.isin(["tune", "final"])
        if unknown.any():
            raise InputError(
                f"`phase` is `{phases[unknown].iloc[0]}`, not `tune` or `final`",
                "if the column means something else, add `--rename phase=stage`",
                sheet.where(unknown.idxmax()),
            )
        return phases
    # Beside runs with no trial number, the numbered ones are the search that led to them.
    numbered = keys.trial != ""
    all_numbered = numbered.groupby([keys.workload, keys.optimizer]).transform("all")
    return (numbered & ~all_numbered).map({True: "tune", False: "final"})


def _values(sheet: Sheet, unreadable: dict[str, InputError]) -> pd.DataFrame:
    """The columns of numbers. The fault of each other column goes into `unreadable`."""
    values = {}
    for name in sheet.cells.columns.difference([*_RUN, "run", "run_id"], sort=False):
        try:
            values[name] = numbers(sheet, name, counts=name in _COUNTS)
        except InputError as error:
            if name in _FROM_ZERO:
                raise
            unreadable[name] = error
    for name in _FROM_ZERO:
        if name in values:
            check_from_zero(sheet, name, values[name], blank_ok=name not in _COUNTS)
    return pd.DataFrame(values)


def _labels(sheets: Sequence[Sheet], name: str) -> pd.Series:
    """A column of text through all the sheets, with NaN where it is empty."""
    parts = [sheet.text(name, blank_ok=True) for sheet in sheets]
    labels = pd.concat(parts, ignore_index=True)
    return labels.mask(labels == "")


def _split_by_data(keys: pd.DataFrame, sheets: Sequence[Sheet]) -> None:
    """A column such as `dataset` keeps runs on other data apart, also within one `workload`."""
    for name in filter(workloads.names_problem, sheets[0].cells):
        if not all(name in sheet.cells for sheet in sheets):
            continue
        # A label that is given only in a run's first row holds for the others too.
        labels = _labels(sheets, name).groupby([keys[key] for key in _RUN]).ffill()
        if any(map(workloads.is_split, labels.dropna().unique())):
            continue
        mixed = labels.groupby(keys.workload).transform("nunique") > 1
        if mixed.any():
            labels = labels.fillna("")
            pairs = zip(keys.optimizer[mixed], labels[mixed], strict=True)
            workloads.warn_of_unlike_data(name, pairs)
            keys.loc[mixed, "workload"] = (keys.workload + "/" + labels)[mixed].str.strip("/")


def _in_order(values: pd.DataFrame, keys: pd.DataFrame, sheets: Sequence[Sheet]) -> pd.DataFrame:
    """The rows by run and step, with those of one evaluation joined.

    A resumed run keeps the order of writing, from which `resumes.py` tells which rows count.
    """
    order = ["run", "step"]
    if "eval" in values:
        order = ["run", "eval", "step"]
        missing = values["eval"].isna()
        if missing.any():
            raise InputError(
                "has no `eval` column, which other files have",
                "give the column in every file or in none",
                str(sheets[keys.file[missing].iloc[0]].path),
            )
    if not values.duplicated(order).any():
        return values.sort_values(order, ignore_index=True)
    clashes = _clashes(values, order)
    resumed = []
    if clashes.any() and "eval" not in values:
        rows_by_run = values.groupby("run").indices
        for run in values.run[clashes].unique():
            rows = rows_by_run[run]
            if keys.file.iloc[rows].nunique() == 1 and not _starts_over(values.iloc[rows]):
                resumed.append(run)
    is_resumed = values.run.isin(resumed)
    clashes &= ~is_resumed
    if clashes.any():
        evaluations = values.groupby(order).ngroup()
        second = clashes.idxmax()
        first = (evaluations == evaluations[second]).idxmax()
        raise _two_runs_as_one(keys.loc[first], keys.loc[second], sheets)
    joined = values[~is_resumed].groupby(order).max().reset_index()
    return pd.concat([joined, values[is_resumed]]).sort_values("run", kind="stable")


def _clashes(values: pd.DataFrame, order: list[str]) -> pd.Series:
    """Whether each row contradicts an earlier one of its run and step."""
    first = values.groupby(order).transform("first")
    # Two rows of one step are written moments apart, so their clocks may differ.
    measured = [name for name in first.columns if "time" not in name and "seconds" not in name]
    return (values[measured].notna() & (values[measured] != first[measured])).any(axis=1)


def _starts_over(rows: pd.DataFrame) -> bool:
    """Whether a column comes back to its first step, as a second run does and a resume does not."""
    for name in rows.columns.difference(["run", "step"]):
        steps = rows.step[rows[name].notna()].to_numpy()
        if len(steps) > 1 and steps[1:].min() <= steps[0]:
            return True
    return False


def _two_runs_as_one(first: pd.Series, second: pd.Series, sheets: Sequence[Sheet]) -> InputError:
    """`first` and `second` are the keys of two rows that contradict each other."""
    earlier = sheets[first.file].cells.loc[first.line]
    later = sheets[second.file].cells.loc[second.line]
    differing = [name for name in earlier.index if str(earlier[name]) != str(later.get(name))]
    return InputError(
        f"`{first.optimizer}` has step {later['step']} twice, with different "
        f"{', '.join(differing)} (first at {sheets[first.file].where(first.line)})",
        "if these are two runs, tell them apart with a `seed`, `trial` or `workload` column, as in "
        "`--rename THEIRS=seed`; if one run started over, delete its first attempt",
        sheets[second.file].where(second.line),
    )


def _runs(
    keys: pd.DataFrame,
    values: pd.DataFrame,
    sheets: Sequence[Sheet],
    unreadable: dict[str, InputError],
) -> Iterator[LoggedRun]:
    """Cut the `values`, which are sorted by run, into runs. Their curves are views, not copies."""
    runs = pd.concat([keys.drop_duplicates("run"), *_cut_off_runs(keys, sheets)])
    runs = runs.drop_duplicates(_RUN)
    tables = [whole_table(sheet.path) for sheet in sheets]
    places = [table.parent / table.stem for table in tables]
    origins = {}
    for workload, files in keys.groupby("workload").file.unique().items():
        origins[workload] = ", ".join(dict.fromkeys(tables[file].name for file in files))
    statuses = _statuses(keys, sheets)
    starts = np.searchsorted(values.run, np.arange(len(runs) + 1))
    steps = values.step.to_numpy(float)
    measured = values.columns.difference(["run", "step"], sort=False)
    by_column = {name: values[name].to_numpy(float) for name in measured}
    for number, (file, *identity) in enumerate(runs[["file", *_RUN]].to_numpy(object)):
        rows = slice(starts[number], starts[number + 1])
        run_keys = dict(zip(_RUN, identity, strict=True))
        yield LoggedRun(
            places[file],
            {name: Curve(steps[rows], column[rows]) for name, column in by_column.items()},
            run_keys,
            unreadable=unreadable,
            row_steps=steps[rows],
            status=statuses.get(number),
            file=sheets[file].path,
            origin=origins[run_keys["workload"]],
        )


def _statuses(keys: pd.DataFrame, sheets: Sequence[Sheet]) -> dict[int, str]:
    """By run, how a `status` column says that it broke off."""
    if not all("status" in sheet.cells for sheet in sheets):
        return {}
    last = _labels(sheets, "status").str.lower().groupby(keys.run).last()
    return last.map(_BROKEN_OFF).dropna().to_dict()


def _cut_off_runs(keys: pd.DataFrame, sheets: Sequence[Sheet]) -> Iterator[pd.DataFrame]:
    """The keys of the run of each last line that was cut off, which may have been its only one."""
    for file, sheet in enumerate(sheets):
        needed = [name for name in _RUN if name in sheet.cells]
        if not sheet.cut_off_row.keys() >= set(needed):
            continue
        own_keys = keys[keys.file == file]
        run = own_keys.tail(1).copy()
        for name in needed:
            cell = sheet.cut_off_row[name].strip()
            # The same cell in another row has been through the rules for its column.
            alike = np.flatnonzero(sheet.text(name, blank_ok=True) == cell)
            if len(alike):
                run[name] = own_keys[name].iloc[alike[0]]
            else:
                run[name] = cell
        if run.workload.isin(keys.workload).all():
            yield run


FORMAT = Format("optbench's table", _recognises, _read, states_all=True)
