"""CSV and TSV files, read as people and spreadsheets save them."""

import contextlib
import csv
import re
import unicodedata
from array import array
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.common.text import to_text
from optbench.logs import torn

DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)
_BATCH = 2**18  # cells
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")


def column_name(header: object) -> str:
    """A header without its case and spacing: `Val Loss` is `val_loss`."""
    name = unicodedata.normalize("NFKC", str(header)).replace("\ufeff", "").strip().strip('"')
    return re.sub(r"[\s-]+", "_", name.lower())


def _decode(path: Path, data: bytes) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        text = to_text(data, unmarked_utf16=True, legacy=True)
        if not data.startswith(_ARCHIVES) and "\0" not in text.partition("\n")[0]:
            if "\0" not in text:
                return text.rstrip("\x1a")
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


def _lines(path: Path, text: str) -> Iterator[str]:
    """The lines with their ends. `io.StringIO` would copy the text, at four bytes a character."""
    for number, match in enumerate(_LINE.finditer(text), 1):
        if len(line := match[0]) > limits.LOG_LINE.most:
            limits.LOG_LINE.check(len(line.rstrip("\r\n")), f"{path}:{number}")
        yield line


def _find_header(
    lines: Iterator[str], required: Sequence[str], rename: Mapping[str, str]
) -> tuple[int, str]:
    """The line and delimiter that give the most required names, then the most cells."""
    best, choice = (0, 0), (0, ",")
    for number, line in enumerate(islice(lines, _HEADER_WITHIN)):
        for delimiter in DELIMITERS:
            names = [column_name(cell) for cell in line.split(delimiter, limits.LOG_COLUMNS.most)]
            known = {rename.get(name, name) for name in names} & set(required)
            merit = (len(known), sum(map(bool, names)))
            # A later line needs more names to displace a header, not merely more cells.
            if merit > best and (merit[0] > best[0] or number == choice[0] or best[1] < 3):
                best, choice = merit, (number, delimiter)
    return choice


def _swallows_rows(row: list[str], delimiter: str, width: int) -> bool:
    """Whether a cell of several lines holds what looks like rows, and not a note."""
    later = (line.split(delimiter) for cell in row for line in cell.splitlines()[1:])
    return any(
        len(cells) >= width - 1
        and sum(bool(_NUMBER.fullmatch(x)) for x in cells) >= min(2, width - 2)
        for cells in later
    )


def cells_of(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []


def is_torn_line(lines: Sequence[str], names: Sequence[str], delimiter: str) -> bool:
    """Whether the last of the `lines` below a header, which has no line end, was cut off."""
    rows = [x for x in lines[-torn.COMPARED :] if x.strip(f" {delimiter}") and x[0] not in "#`"]
    if not rows or rows[-1] != lines[-1]:
        return False
    if rows[-1].count('"') % 2:  # unless it closes a cell of several lines
        return sum(row.count('"') for row in rows) % 2 == 1
    *above, last = (cells_of(row, delimiter) for row in rows)
    return bool(last) and torn.is_torn_row(last, above, names)


def _without_torn_line(
    path: Path, text: str, skipped: int, delimiter: str, rename: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    if text.endswith(("\n", "\r")):
        return text, {}
    lines = (line.rstrip("\r\n") for line in islice(_lines(path, text), skipped, None))
    theirs = map(column_name, cells_of(next(lines), delimiter))
    names = [rename.get(name, name) for name in theirs]
    below = list(deque(lines, torn.COMPARED))
    if not is_torn_line(below, names, delimiter):
        return text, {}
    torn.leave_out(path)
    whole = cells_of(below[-1], delimiter)[:-1]
    return text.removesuffix(below[-1]), dict(zip(names, whole, strict=False))


def read_delimited(
    path: Path, data: bytes, required: Sequence[str], rename: Mapping[str, str]
) -> tuple[pd.DataFrame, str, dict[str, str]]:
    """The cells as text by line number, the delimiter, and the whole cells of a torn last line."""
    text = _decode(path, data)
    if not text.strip():
        raise InputError("is empty", f"it needs the columns {', '.join(required)}", str(path))
    height = max(text.count("\n"), text.count("\r")) - text.endswith(("\n", "\r"))
    limits.LOG_ROWS.check(height, str(path))
    skipped, delimiter = _find_header(_lines(path, text), required, rename)
    text, cut = _without_torn_line(path, text, skipped, delimiter, rename)
    lines = islice(_lines(path, text), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    # As a Python string a cell takes 60 bytes, so cells are handed to Arrow as they come.
    cells: list[str] = []
    batches, numbers = [], array("q")
    line = skipped  # the last of the row before
    try:
        header = next(reader)
        line += reader.line_num
        width = len(header)
        limits.LOG_COLUMNS.check(width, str(path))
        # Short rows are filled up, so a small file can make many cells.
        limits.LOG_CELLS.check(height * width, str(path))
        for row in reader:
            first, line = line + 1, skipped + reader.line_num
            if line > first and _swallows_rows(row, delimiter, width):
                raise InputError(
                    "has a quote that is not closed, so the rows below it would be lost",
                    "close or remove the quote",
                    f"{path}:{first}",
                )
            remark = len(row) != width and row[:1] and row[0].startswith(("#", "```"))
            if remark or row == header or not "".join(row).strip():
                continue
            if "".join(row[width:]).strip():
                raise InputError(
                    f"has {len(row)} cells, but the header has {width}",
                    f"put quotes around labels and numbers that contain {delimiter!r}",
                    f"{path}:{line}",
                )
            cells += row if len(row) == width else (row + [""] * width)[:width]
            numbers.append(line)
            if len(cells) >= _BATCH:
                batches.append(pa.array(cells, pa.large_string()))
                cells.clear()
    except csv.Error as error:
        raise InputError(
            f"is not valid CSV ({error})",
            "look for a quote that is never closed",
            f"{path}:{line + 1}",
        ) from None
    flat = pa.concat_arrays([*batches, pa.array(cells, pa.large_string())])
    del text, batches
    starts = np.arange(len(numbers)) * width
    columns = {i: pd.arrays.ArrowStringArray(flat.take(starts + i)) for i in range(width)}
    table = pd.DataFrame(columns, index=np.asarray(numbers), copy=False)
    return table.set_axis(pd.Index(header, dtype=object), axis=1), delimiter, cut
