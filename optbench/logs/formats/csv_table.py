"""A CSV file with a row per step or epoch, as Lightning, Keras, timm and Ultralytics write."""

import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import pandas as pd

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.common.metrics import guess_goal
from optbench.logs import columns, torn
from optbench.logs.delimited import DELIMITERS, cells_of, is_torn_line
from optbench.logs.formats.interface import Format, LogFile, LoggedRun
from optbench.logs.formats.table import runs_in, sheet_of

_DELIMITER = re.compile(f"[{DELIMITERS}]")
_TITLE_LINES = 50
_WORD, _NUMBER = re.compile(r"[^\W\d_]{3}"), re.compile(r"\d")


class Header(NamedTuple):
    line: int  # from 0
    delimiter: str
    cells: list[str]


@lru_cache(maxsize=1)  # several formats ask about one file in turn
def header_of(file: LogFile) -> Header | None:
    """The first line that names a column of progress, or else, in a .csv file, a metric."""
    if not file.ends_in(".csv", ".tsv", ".txt", ".log", ".tab", ""):
        return None
    lines = re.split(r"\r\n?|\n", file.head, maxsplit=_TITLE_LINES)[:_TITLE_LINES]
    best, found = 0, None
    for number, line in enumerate(lines):
        marks = _DELIMITER.findall(line)
        if not marks or not _WORD.search(line) or line.lstrip().startswith("{"):
            continue
        cells = cells_of(line, delimiter := max(DELIMITERS, key=marks.count))
        names = [file.ours(cell) for cell in cells]
        below = next((x for x in lines[number + 1 :] if x.strip(f" {delimiter}")), "")
        fits = len(cells_of(below, delimiter)) == len(cells) and bool(_NUMBER.search(below))
        if columns.progress(names) and (
            fits or file.ends_in(".csv", ".tsv") or "optimizer" in names
        ):
            merit = 2 + fits + 2 * ("optimizer" in names)
        else:
            fits &= not any(name[:1].isdigit() and not guess_goal(name) for name in names)
            merit = fits and file.ends_in(".csv", ".tsv") and any(map(_is_metric, names))
        if merit > best:
            best, found = merit, Header(number, delimiter, cells)
    return found


def _is_metric(name: str) -> bool:
    return bool(guess_goal(name)) and len(columns.words(name)) < 8


def blocks_of(file: LogFile) -> Iterator[tuple[pd.DataFrame, str]]:
    """The cells under each header, by line number. A resumed run may write other columns."""
    header = header_of(file)
    assert header is not None
    lines, delimiter = file.text().split("\n"), header.delimiter
    limits.LOG_ROWS.check(len(lines), str(file.path))
    named = max(header.cells, key=lambda cell: file.ours(cell) in columns.PROGRESS).strip()
    starts = [i for i, line in enumerate(lines) if i >= header.line and named in line]
    starts = [i for i in starts if named in map(str.strip, cells_of(lines[i], delimiter))]
    if starts:
        names = [file.ours(cell) for cell in cells_of(lines[starts[-1]], delimiter)]
        if is_torn_line(lines[starts[-1] + 1 :], names, delimiter):
            torn.leave_out(file.path)
            lines.pop()
    empty = True
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        names = cells_of(lines[start], delimiter)
        limits.LOG_COLUMNS.check(len(names), str(file.path))
        limits.LOG_CELLS.check(len(names) * (end - start), str(file.path))
        rows = ["" if line.startswith("#") else line for line in lines[start + 1 : end]]
        if any(rows):
            cells = _parsed(file, rows, start + 2, names, delimiter)
            yield cells.dropna(how="all").set_axis(names, axis=1), delimiter
            empty = False
    if empty:
        raise _no_rows(file)


def _no_rows(file: LogFile) -> InputError:
    return file.refusal("has no row with a step and a value", "wait for the run, or remove it")


def _parsed(
    file: LogFile, rows: list[str], first: int, names: list[str], delimiter: str
) -> pd.DataFrame:
    for number, row in enumerate(rows, first):
        if row.count('"') % 2:
            raise file.refusal("has a quote that is not closed", "close or remove it", number)
        if "\0" in row:
            raise file.refusal("holds a NUL byte", "delete the damaged line", number)
    labels = [i for i, name in enumerate(names) if file.ours(name) in ("run", "workload")]
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            cells = pd.read_csv(
                io.StringIO("\n" * (first - 1) + "\n".join(rows)),
                sep=delimiter,
                names=range(len(names)),
                skiprows=first - 1,
                index_col=False,
                # A spreadsheet that chose another delimiter may have chosen another decimal mark.
                dtype=dict.fromkeys(labels, str) if delimiter == "," else str,
                keep_default_na=False,
                na_values=["", "NA"],
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except (ValueError, pd.errors.ParserWarning):
        long = (
            i for i, row in enumerate(rows, first) if len(cells_of(row, delimiter)) > len(names)
        )
        raise file.refusal(
            f"has a row that does not fit the header's {len(names)} cells",
            f"fix it, or put quotes around cells that contain {delimiter!r}",
            next(long, None),
        ) from None
    return cells.set_axis(cells.index + first)


def _read(file: LogFile) -> Iterator[LoggedRun]:
    runs = list(_runs(file))
    if not any(run.curves for run in runs):
        raise _no_rows(file)
    yield from runs


def _runs(file: LogFile) -> Iterator[LoggedRun]:
    for cells, delimiter in blocks_of(file):
        sheet = sheet_of(file, cells, delimiter)
        # Keras' `history`, saved through pandas, has a row for each epoch and no column for it.
        if all(guess_goal(name) or name in ("lr", "learning_rate") for name in sheet.cells):
            sheet = replace(sheet, cells=sheet.cells.assign(epoch=range(len(cells))))
        # Only Ultralytics is known to write its running time under so plain a name.
        timed = any(name.startswith("metrics/") for name in sheet.cells)
        yield from runs_in(file, sheet, {"time": "train_seconds"} if timed else {})


FORMAT = Format("CSV", lambda file: header_of(file) is not None, _read)
