"""A file of any format as a table under our column names."""

import difflib
import io
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from optbench.common import limits
from optbench.common.errors import InputError, logger
from optbench.logs import columns
from optbench.logs.delimited import column_name, read_delimited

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
    original_names: tuple[str, ...]
    delimiter: str | None
    torn: dict[str, str] = field(default_factory=dict)  # what is whole of a cut-off last line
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


def read_sheet(
    path: Path,
    required: Sequence[str],
    rename: Mapping[str, str],
    given: Mapping[str, str] | None = None,
) -> Sheet:
    """Read a table that must have the `required` columns once `rename` is applied.

    `given` has a value for each of some columns that the file may lack.
    """
    with limits.within_memory(str(path), limits.THIN_LOG):
        data = _read_bytes(path)
        if data.startswith(b"PAR1"):
            from optbench.logs.parquet import read_parquet  # slow to import

            cells, delimiter, torn = read_parquet(path, data), None, dict[str, str]()
        else:
            cells, delimiter, torn = read_delimited(path, data, required, rename)
    original = tuple(column_name(header) for header in cells.columns)
    cells.columns = pd.Index([rename.get(name, name) for name in original])
    cells = cells.loc[:, cells.columns != ""]
    if cells.columns.has_duplicates:
        twice = cells.columns[cells.columns.duplicated()][0]
        hint = "remove one, or give it another name"
        if twice in rename.values():
            option = shlex.quote(f"{twice}=old_{twice}")
            hint = f"move the file's own out of the way with `--rename {option}`"
        raise InputError(f"two columns are called `{twice}`", hint, str(path))
    cells = cells.assign(**{name: x for name, x in (given or {}).items() if name not in cells})
    if "step" in required and "step" not in cells and (other := columns.progress(cells.columns)):
        logger.info("%s has no `step`, so its `%s` counts as the step", path.name, other)
        cells = cells.rename(columns={other: "step"})
    _require(path, list(cells.columns), required)
    if cells.empty:
        raise InputError("has a header but no rows", "add the data below it", str(path))
    if torn:
        torn = {**(given or {}), **torn}
    return Sheet(path, cells, original, delimiter, torn)


def rename_option(wanted: str, found: Sequence[str]) -> str:
    """The `--rename` that most likely supplies a missing column."""
    likely = [name for name in _USUAL_NAMES.get(wanted, ()) if name in found]
    likely += difflib.get_close_matches(wanted, found, n=1, cutoff=0.7)
    return "--rename " + shlex.quote(f"{likely[0] if likely else 'THEIRS'}={wanted}")


def _require(path: Path, found: list[str], required: Sequence[str]) -> None:
    missing = [name for name in required if name not in found]
    if missing:
        spare = [name for name in found if name not in required]
        raise InputError(
            f"no column {' or '.join(f'`{name}`' for name in missing)}; "
            f"the columns are {', '.join(name[:40] for name in found[:40]) or 'unnamed'}",
            f"add {' '.join(rename_option(name, spare) for name in missing)}, "
            "or add what is missing to the file",
            str(path),
        )


def _read_bytes(path: Path) -> bytes:
    """The content of a file, or of a pipe such as `<(zcat logs.csv.gz)`."""
    where = str(path)
    try:
        with path.open("rb") as file:
            if (path.is_char_device() or path.is_block_device()) and not file.isatty():
                raise InputError("is a device, not a file", "name a CSV or Parquet file", where)
            if path.is_file():
                limits.LOG_BYTES.check(path.stat().st_size, where)
                return file.read()
            # A pipe has no size, and may have no end.
            data = io.BytesIO()
            while block := file.read(2**20):
                data.write(block)
                limits.LOG_BYTES.check(data.tell(), where, so_far=True)
            return data.getvalue()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", "check the path", where) from None
