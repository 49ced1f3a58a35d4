"""CSV and TSV files, read as trainers, people and spreadsheets save them."""

import csv
import io
import re
import warnings
from array import array
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from optbench.common import limits
from optbench.common.metrics import guess_goal
from optbench.logs import columns, cut_off
from optbench.logs.log_file import HEAD, LogFile

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_BATCH = 2**18  # cells
_LINE = re.compile(r"[^\n]+\n?|\n")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d_]{3}")
_DIGIT = re.compile(r"\d")


class Header(NamedTuple):
    line: int  # from 0
    delimiter: str
    cells: list[str]
    fits_below: bool = False  # whether the next row has as many cells, and a number
    names_a_metric: bool = False


class Table(NamedTuple):
    cells: pd.DataFrame  # by line number
    delimiter: str
    cut_off_row: dict[str, str]  # the whole cells of a last line that was cut off, by our names


def find_header(file: LogFile, text: str, wanted: Sequence[Collection[str]]) -> Header | None:
    """The line and the delimiter that most likely give the columns' names.

    Each item of `wanted` has the names that one column may have, the most telling column first.
    """
    lines = re.split(r"\r\n?|\n", text[:HEAD], maxsplit=_HEADER_WITHIN)[:_HEADER_WITHIN]
    best_merit = None
    best = None
    for number, line in enumerate(lines):
        if not _WORD.search(line) or line.lstrip().startswith("{"):
            continue
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if delimiter not in line:
                break
            cells = _cells_of(line, delimiter)
            names = [file.renamed(cell) for cell in cells]
            found = [not set(names).isdisjoint(column) for column in wanted]
            fits_below = _fits(len(cells), lines[number + 1 :], delimiter)
            names_a_metric = _names_a_metric(names)
            merit = (found, fits_below, names_a_metric and not found[0])
            if best_merit is None or merit > best_merit:
                best_merit = merit
                best = Header(number, delimiter, cells, fits_below, names_a_metric)
    return best


def _fits(width: int, lines_below: list[str], delimiter: str) -> bool:
    for line in lines_below:
        if line.strip(f" {delimiter}"):
            return len(_cells_of(line, delimiter)) == width and bool(_DIGIT.search(line))
    return False


def _names_a_metric(names: list[str]) -> bool:
    """Whether one of the cells is a metric's name, and none is a number."""
    if any(name[:1].isdigit() and not guess_goal(name) for name in names):
        return False
    return any(guess_goal(name) and len(columns.words(name)) < 8 for name in names)


def _cells_of(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []


def read_table(file: LogFile, text: str, wanted: Sequence[Collection[str]]) -> Table:
    """Every cell as text, under the file's one header. It suits tables that hold labels."""
    text = _checked(file, text)
    header = find_header(file, text, wanted) or Header(0, ",", [])
    delimiter = header.delimiter
    cut_off_row = None
    if not text.endswith("\n"):
        lines = (line.rstrip("\n") for line in _lines(file, text, header.line))
        names = _cells_of(next(lines), delimiter)
        last_lines = list(deque(lines, cut_off.COMPARED))
        cut_off_row = _cut_off_row(file, names, last_lines, delimiter)
        if cut_off_row is not None:
            text = text.removesuffix(last_lines[-1])
    lines_from_header = _lines(file, text, header.line)
    cells = _parse(file, lines_from_header, header.line, _height(text), delimiter)
    return Table(cells, delimiter, cut_off_row or {})


def read_blocks(file: LogFile, header: Header) -> Iterator[pd.DataFrame]:
    """The cells under each header, by line number. A resumed run may write other columns."""
    lines = _checked(file, file.text()).split("\n")
    delimiter = header.delimiter
    starts = _header_lines(file, lines, header)
    if not starts:
        return
    last_names = _cells_of(lines[starts[-1]], delimiter)
    if _cut_off_row(file, last_names, lines[starts[-1] + 1 :], delimiter) is not None:
        lines.pop()
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        rows = ["" if line.startswith("#") else line for line in lines[start + 1 : end]]
        if not any(rows):
            continue
        cells = _parse_quickly(file, _cells_of(lines[start], delimiter), rows, start, delimiter)
        if cells is None:
            block = (f"{line}\n" for line in [lines[start], *rows])
            cells = _parse(file, block, start, end - start, delimiter)
        yield cells


def _checked(file: LogFile, text: str) -> str:
    """The text without DOS's end-of-file mark. It must be within the limit, and undamaged."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        if line == 1:
            raise file.not_text()
        message = "holds a NUL byte, as a file does whose writer crashed"
        raise file.refusal(message, "delete the damaged line", line)
    limits.LOG_ROWS.check(_height(text), str(file.path))
    return text.rstrip("\x1a")


def _height(text: str) -> int:
    """The number of lines below the first."""
    return text.count("\n", 0, len(text) - 1)


def _lines(file: LogFile, text: str, skipped: int) -> Iterator[str]:
    """The lines with their ends. `io.StringIO` would copy the text, at four bytes a character."""
    for number, match in islice(enumerate(_LINE.finditer(text), 1), skipped, None):
        line = match[0]
        if len(line) > limits.LOG_LINE.most:
            limits.LOG_LINE.check(len(line.rstrip("\n")), f"{file.path}:{number}")
        yield line


def _header_lines(file: LogFile, lines: list[str], header: Header) -> list[int]:
    """The numbers of the lines that name the header's column of progress, or else its first."""
    telling = max(header.cells, key=lambda cell: file.renamed(cell) in columns.PROGRESS).strip()
    candidates = [number for number, line in enumerate(lines) if telling in line]
    found = []
    for number in candidates:
        cells = [cell.strip() for cell in _cells_of(lines[number], header.delimiter)]
        if number >= header.line and telling in cells:
            found.append(number)
    return found


def _cut_off_row(
    file: LogFile, header: list[str], lines: list[str], delimiter: str
) -> dict[str, str] | None:
    """If the last of the lines below a header was cut off, warn and return its whole cells."""
    rows = []
    for line in lines[-cut_off.COMPARED :]:
        if line.strip(f" {delimiter}") and not line.startswith(("#", "`")):
            rows.append(line)
    if not rows or rows[-1] != lines[-1]:
        return None
    names = [file.renamed(cell) for cell in header]
    last = _cells_of(rows[-1], delimiter)
    if rows[-1].count('"') % 2:  # which is whole if it closes a cell of several lines
        is_cut_off = sum(row.count('"') for row in rows) % 2 == 1
    else:
        above = [_cells_of(row, delimiter) for row in rows[:-1]]
        is_cut_off = bool(last) and cut_off.is_cut_off_row(last, above, names)
    if not is_cut_off:
        return None
    cut_off.warn_of_last_line(file.path)
    return dict(zip(names, last[:-1], strict=False))


def _check_size(file: LogFile, height: int, width: int) -> None:
    limits.LOG_COLUMNS.check(width, str(file.path))
    # Short rows are filled up, so a small file can make many cells.
    limits.LOG_CELLS.check(height * width, str(file.path))


def _parse_quickly(
    file: LogFile, header: list[str], rows: list[str], skipped: int, delimiter: str
) -> pd.DataFrame | None:
    """Regular rows through pandas, which also reads the numbers. None leaves them to `_parse`."""
    _check_size(file, len(rows) + 1, len(header))
    text = "\n".join(rows)
    if '"' in text and any(row.count('"') % 2 for row in rows):
        return None
    # A spreadsheet that chose another delimiter may have chosen another decimal mark.
    types: type | dict[int, type] = str
    if delimiter == ",":
        types = {
            i: str for i, name in enumerate(header) if file.renamed(name) in ("run", "workload")
        }
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            cells = pd.read_csv(
                io.StringIO(f"\n{text}"),
                sep=delimiter,
                names=range(len(header)),
                skiprows=1,
                index_col=False,
                dtype=types,
                keep_default_na=False,
                na_values=["", "NA"],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except (ValueError, pd.errors.ParserWarning):
        return None
    cells.index = cells.index + skipped + 2
    return cells.dropna(how="all").set_axis(header, axis=1)


def _parse(
    file: LogFile, lines: Iterable[str], skipped: int, height: int, delimiter: str
) -> pd.DataFrame:
    """The cells as text by line number. `lines` begin with the header, below `skipped` others."""
    rows = _rows(file, lines, skipped, delimiter)
    _, header = next(rows)
    width = len(header)
    _check_size(file, height, width)
    # As a Python string a cell takes 60 bytes, so cells are handed to Arrow as they come.
    cells: list[str] = []
    batches = []
    line_numbers = array("q")
    for line, row in rows:
        if row == header or not "".join(row).strip():
            continue
        if len(row) != width:
            if row[0].startswith(("#", "```")):
                continue
            if "".join(row[width:]).strip():
                raise file.refusal(
                    f"has {len(row)} cells, but the header has {width}",
                    f"put quotes around labels and numbers that contain {delimiter!r}",
                    line,
                )
            row = (row + [""] * width)[:width]
        cells += row
        line_numbers.append(line)
        if len(cells) >= _BATCH:
            batches.append(pa.array(cells, pa.large_string()))
            cells.clear()
    flat = pa.concat_arrays([*batches, pa.array(cells, pa.large_string())])
    del batches
    starts = np.arange(len(line_numbers)) * width
    by_column = {i: pd.arrays.ArrowStringArray(flat.take(starts + i)) for i in range(width)}
    table = pd.DataFrame(by_column, index=np.asarray(line_numbers), copy=False)
    return table.set_axis(pd.Index(header, dtype=object), axis=1)


def _rows(
    file: LogFile, lines: Iterable[str], skipped: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    """The header and each row, with the number of its last line. A quoted cell may have several."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    last_line = skipped
    try:
        header = next(reader)
        last_line += reader.line_num
        yield last_line, header
        for row in reader:
            first_line = last_line + 1
            last_line = skipped + reader.line_num
            if last_line > first_line and _swallows_rows(row, delimiter, len(header)):
                message = "has a quote that is not closed, so the rows below it would be lost"
                raise file.refusal(message, "close or remove the quote", first_line)
            yield last_line, row
    except csv.Error as error:
        hint = "look for a quote that is never closed"
        raise file.refusal(f"is not valid CSV ({error})", hint, last_line + 1) from None


def _swallows_rows(row: list[str], delimiter: str, width: int) -> bool:
    """Whether a cell of several lines holds what looks like rows, and not a note."""
    for cell in row:
        for line in cell.splitlines()[1:]:
            parts = line.split(delimiter)
            numbers = [part for part in parts if _NUMBER.fullmatch(part)]
            if len(parts) >= width - 1 and len(numbers) >= min(2, width - 2):
                return True
    return False
