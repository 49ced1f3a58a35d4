"""CSV, TSV and Parquet files, read as people and spreadsheets save them."""

import codecs
import csv
import difflib
import io
import re
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from optbench.errors import InputError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
# Other tools' names for our columns. They are only ever suggested, never assumed.
USUAL_NAMES = {
    "optimizer": ("optimiser", "submission", "algorithm", "method", "opt", "optim", "name", "run"),
    "step": ("global_step", "steps", "_step", "iteration", "iter", "epoch", "update"),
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

    def where(self, line: object) -> str:
        return f"{self.path}:{line}" if self.delimiter else f"{self.path}, row {line}"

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


def column_name(header: object) -> str:
    """A header without its case and spacing: `Val Loss` is `val_loss`."""
    name = unicodedata.normalize("NFKC", str(header)).replace("\ufeff", "").strip().strip('"')
    return re.sub(r"[\s-]+", "_", name.lower())


def read_sheet(path: Path, required: Sequence[str], rename: Mapping[str, str]) -> Sheet:
    """Read a table that must have the `required` columns once `rename` is applied."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", "check the path", str(path)) from None
    if data.startswith(b"PAR1"):
        cells, delimiter = _parquet(path, data), None
    else:
        cells, delimiter = _delimited(path, _decode(path, data), required, rename)
    original = tuple(column_name(header) for header in cells.columns)
    cells.columns = pd.Index([rename.get(name, name) for name in original])
    cells = cells.loc[:, cells.columns != ""]
    if cells.columns.has_duplicates:
        twice = cells.columns[cells.columns.duplicated()][0]
        hint = "remove one, or give it another name"
        if twice in rename.values():
            hint = f"move the file's own out of the way with `--rename {twice}=old_{twice}`"
        raise InputError(f"two columns are called `{twice}`", hint, str(path))
    _require(path, list(cells.columns), required)
    if cells.empty:
        raise InputError("has a header but no rows", "add the data below it", str(path))
    return Sheet(path, cells, original, delimiter)


def rename_option(wanted: str, found: Sequence[str]) -> str:
    """The `--rename` that most likely supplies a missing column."""
    likely = [name for name in USUAL_NAMES.get(wanted, ()) if name in found]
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


def _parquet(path: Path, data: bytes) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
        table.validate(full=True)
        flat = [i for i, field in enumerate(table.schema) if not pa.types.is_nested(field.type)]
        # Without pandas' metadata, columns that were saved as the index stay columns.
        cells = table.select(flat).replace_schema_metadata().to_pandas()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"is a damaged Parquet file ({error})", "write it again", str(path)
        ) from None
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    return cells


def _decode(path: Path, data: bytes) -> str:
    encodings = [name for mark, name in _MARKS if data.startswith(mark)][:1]
    if not encodings and data[:200].count(0) > len(data[:200]) / 4:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    if not data.startswith(_ARCHIVES):
        for encoding in encodings or ["utf-8-sig", "cp1252", "latin-1"]:
            try:
                text = data.decode(encoding)
            except UnicodeDecodeError:
                continue
            if "\0" not in text:
                return text.rstrip("\x1a")
            if "\0" not in text.partition("\n")[0]:
                line = text.count("\n", 0, text.index("\0")) + 1
                raise InputError(
                    "holds a NUL byte, as a file does whose writer crashed",
                    "delete the damaged line",
                    f"{path}:{line}",
                )
    raise InputError(
        "is not a text or Parquet file",
        "unpack an archive first; save a spreadsheet as CSV",
        str(path),
    )


def _find_header(text: str, required: Sequence[str], rename: Mapping[str, str]) -> tuple[int, str]:
    """The line and delimiter that give the most required names, then the most cells."""
    best, choice = (0, 0), (0, ",")
    for number, line in enumerate(islice(io.StringIO(text, newline=""), _HEADER_WITHIN)):
        for delimiter in _DELIMITERS:
            names = [column_name(cell) for cell in line.split(delimiter)]
            known = {rename.get(name, name) for name in names} & set(required)
            merit = (len(known), sum(map(bool, names)))
            # A later line needs more names to displace a header, not merely more cells.
            if merit > best and (merit[0] > best[0] or number == choice[0] or best[1] < 3):
                best, choice = merit, (number, delimiter)
    return choice


def _delimited(
    path: Path, text: str, required: Sequence[str], rename: Mapping[str, str]
) -> tuple[pd.DataFrame, str]:
    if not text.strip():
        raise InputError("is empty", f"it needs the columns {', '.join(required)}", str(path))
    skipped, delimiter = _find_header(text, required, rename)
    lines = islice(io.StringIO(text, newline=""), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, numbers = [], []
    try:
        header = next(reader)
        width = len(header)
        for row in reader:
            remark = len(row) != width and row[:1] and row[0].startswith(("#", "```"))
            if remark or row == header or not "".join(row).strip():
                continue
            if "".join(row[width:]).strip():
                raise InputError(
                    f"has {len(row)} cells, but the header has {width}",
                    f"put quotes around labels and numbers that contain {delimiter!r}",
                    f"{path}:{skipped + reader.line_num}",
                )
            rows.append(row if len(row) == width else (row + [""] * width)[:width])
            numbers.append(skipped + reader.line_num)
    except csv.Error as error:
        raise InputError(
            f"is not valid CSV ({error})",
            "look for a quote that is never closed",
            f"{path}:{skipped + reader.line_num}",
        ) from None
    return pd.DataFrame(rows, index=numbers, columns=header, dtype=object), delimiter
