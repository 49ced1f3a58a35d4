"""A CSV or Parquet file as a table under our column names."""

import difflib
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from optbench.common.errors import InputError, logger
from optbench.logs import columns, delimited
from optbench.logs.log_file import LogFile

# Other tools' names for our columns. They are only ever suggested, never assumed.
_USUAL_NAMES = {
    "optimizer": ("optimiser", "submission", "algorithm", "method", "opt", "optim", "name", "run"),
    "step": ("steps", "update"),
    "workload": ("problem", "task", "dataset", "benchmark"),
    "train_seconds": ("time_s", "seconds", "time", "elapsed", "_runtime", "wall_seconds"),
}


@dataclass(frozen=True)
class Sheet:
    """A file's cells under our column names. The index is the line, or a Parquet file's row."""

    path: Path
    cells: pd.DataFrame
    delimiter: str | None  # None if the file has no lines to point to
    cut_off_row: dict[str, str] = field(default_factory=dict)  # the whole cells of such a line
    # The columns that show each decimal mark, once `numerals.py` has had to look.
    marks: dict[str | None, set[str]] = field(default_factory=dict, repr=False)

    def where(self, line: object) -> str:
        if self.delimiter:
            return f"{self.path}:{line}"
        return f"{self.path}, row {line}"

    def text(self, name: str, blank_ok: bool = False) -> pd.Series:
        """A column of labels, without the spaces around them."""
        codes, distinct = pd.factorize(self.cells[name])
        tidy = [unicodedata.normalize("NFC", str(cell)).strip() for cell in distinct]
        # A missing cell has the code -1.
        labels = pd.Series([*tidy, ""]).take(codes).set_axis(self.cells.index)
        if not blank_ok and (labels == "").any():
            raise InputError(
                f"`{name}` is empty",
                f"give every row its {name}, or delete this one",
                self.where((labels == "").idxmax()),
            )
        return labels

    def key(self, name: str, blank_ok: bool = True) -> pd.Series:
        """A column that tells runs apart. A spreadsheet, or a gap, turns seed 1 into 1.0."""
        return self.text(name, blank_ok).str.replace(r"^(\d+)[.,]0{1,2}$", r"\1", regex=True)


def sheet_of(file: LogFile, cells: pd.DataFrame, delimiter: str | None = ",") -> Sheet:
    """A trainer's cells under our names. A column that was renamed displaces the file's own."""
    theirs = cells.columns.map(columns.column_name)
    ours = cells.columns.map(file.renamed)
    renamed = theirs != ours
    displaced = ~renamed & ours.isin(ours[renamed])
    if displaced.any():
        cells = cells.loc[:, ~displaced]
    return Sheet(file.path, _under_our_names(file, cells), delimiter)


def read_sheet(file: LogFile, required: Sequence[str], given: Mapping[str, str] = {}) -> Sheet:
    """Read a table that must have the `required` columns once `--rename` is applied.

    `given` has a value for each of some columns that the file may lack.
    """
    with file.reading():
        cells, delimiter, cut_off_row = _read_cells(file, required)
    cells = _under_our_names(file, cells)
    cells = cells.assign(**{name: value for name, value in given.items() if name not in cells})
    progress = columns.progress(cells.columns)
    if "step" in required and progress not in ("step", None):
        logger.info("%s has no `step`, so its `%s` counts as the step", file.path.name, progress)
        cells = cells.rename(columns={progress: "step"})
    _require(file, list(cells.columns), required)
    if cells.empty:
        raise file.refusal("has a header but no rows", "add the data below it")
    if cut_off_row:
        cut_off_row = {**given, **cut_off_row}
    return Sheet(file.path, cells, delimiter, cut_off_row)


def _read_cells(
    file: LogFile, required: Sequence[str]
) -> tuple[pd.DataFrame, str | None, dict[str, str]]:
    """The cells, their delimiter, and the whole cells of a last line that was cut off."""
    data = file.content()
    if data.startswith(b"PAR1"):
        from optbench.logs.parquet import read_parquet  # slow to import

        return read_parquet(file.path, data), None, {}
    text = file.decode(data)
    del data
    if not text.strip("\x1a").strip():
        raise file.refusal("is empty", f"it needs the columns {', '.join(required)}")
    wanted = [[name] for name in required if name != "step"]
    if "step" in required:
        wanted.insert(0, list(columns.PROGRESS))
    return delimited.read_table(file, text, wanted)


def _under_our_names(file: LogFile, cells: pd.DataFrame) -> pd.DataFrame:
    """The columns that have a name, under that name after `--rename`."""
    ours = [file.renamed(name) for name in cells.columns]
    cells = cells.set_axis(ours, axis=1)
    if "" in ours:
        cells = cells.drop(columns="")
    if cells.columns.has_duplicates:
        twice = cells.columns[cells.columns.duplicated()][0]
        hint = "remove one, or give it another name"
        if twice in file.options.rename.values():
            option = shlex.quote(f"{twice}=old_{twice}")
            hint = f"move the file's own out of the way with `--rename {option}`"
        raise file.refusal(f"two columns are called `{twice}`", hint)
    return cells


def rename_option(wanted: str, found: Sequence[str]) -> str:
    """The `--rename` that most likely supplies a missing column."""
    likely = [name for name in _USUAL_NAMES.get(wanted, ()) if name in found]
    likely += difflib.get_close_matches(wanted, found, n=1, cutoff=0.7)
    likely.append("THEIRS")
    return "--rename " + shlex.quote(f"{likely[0]}={wanted}")


def _require(file: LogFile, found: list[str], required: Sequence[str]) -> None:
    missing = [name for name in required if name not in found]
    if not missing:
        return
    spare = [name for name in found if name not in required]
    lacking = " or ".join(f"`{name}`" for name in missing)
    present = ", ".join(name[:40] for name in found[:40]) or "unnamed"
    options = " ".join(rename_option(name, spare) for name in missing)
    raise file.refusal(
        f"no column {lacking}; the columns are {present}",
        f"add {options}, or add what is missing to the file",
    )
