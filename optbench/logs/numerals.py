"""Numbers as locales and spreadsheets spell them."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from optbench.common.errors import InputError
from optbench.logs.sheet import Sheet

_BLANK = {"", "-", "--", "–", "—", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n"}
_NOT_FINITE = re.compile(r"[+-]?(\.?nan|\.?inf|infinity|∞)|#num!|#div/0!")
_SPACED = re.compile(r"(?<=\d)[ \u00a0\u202f\u2009'’_](?=\d{3}(?!\d))")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}%?")
_SPELLINGS = {
    point: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}}|\d+)(\{point}\d*)?"
        rf"|\{point}\d+)(e[+-]?\d+)?%?",
        re.ASCII,
    )
    for point, group in [(".", ","), (",", ".")]
}


def numbers(sheet: Sheet, name: str, counts: bool = False) -> pd.Series:
    """A column as floats: NaN where it is blank, and infinity where it says NaN or infinity.

    `counts` says that whole numbers are expected, so that `1,000` is a thousand.
    """
    column = sheet.cells[name]
    if pd.api.types.is_timedelta64_dtype(column):
        return column.dt.total_seconds()
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        return column.astype(float)
    plain = _plain(column)
    if plain is not None:
        return plain
    codes, distinct = pd.factorize(sheet.text(name, blank_ok=True))
    cells = [_tidy(cell) for cell in distinct]
    point = _decimal_mark(cells) or _mark_from_elsewhere(sheet, name, cells, counts)
    values = np.empty(len(cells))
    for index, cell in enumerate(cells):
        value = _number(cell, point)
        if value is None:
            raise _unreadable(sheet, name, distinct[index], column.index[codes == index][0], point)
        values[index] = value
    return pd.Series(values[codes], column.index)


def check_from_zero(sheet: Sheet, name: str, values: pd.Series, blank_ok: bool) -> None:
    """Steps, evaluations and seconds are finite and not negative."""
    bad = np.isinf(values) | (values < 0)
    if not blank_ok:
        bad |= values.isna()
    if bad.any():
        line = bad.idxmax()
        message = f"`{name}` is `{sheet.cells[name][line]}`, not a number from 0 up"
        raise InputError(message, "fix or delete this row", sheet.where(line))


def _plain(column: pd.Series) -> pd.Series | None:
    """The quick way, for a column that Python reads as it is and that can mean nothing else."""
    filled = (column.notna() & (column != "")).to_numpy(bool)
    cells = column.to_numpy(object)[filled]
    dotted = next((cell.strip() for cell in map(str, cells) if "." in cell), "")
    if _EITHER.fullmatch(dotted) or pd.api.types.infer_dtype(cells) != "string":
        return None
    values = np.full(len(column), np.nan)
    try:
        values[filled] = np.nan_to_num(
            cells.astype(float), nan=np.inf, posinf=np.inf, neginf=np.inf
        )
    except ValueError:
        return None
    return pd.Series(values, column.index)


def _tidy(cell: str) -> str:
    return _SPACED.sub("", cell.lower().replace("−", "-")).replace(" %", "%").replace("\xa0%", "%")


def _number(cell: str, point: str | None) -> float | None:
    """The value of a cell whose decimal mark is `point`. None if it is no number."""
    if _SPELLINGS[point or "."].fullmatch(cell) and (point or not _EITHER.fullmatch(cell)):
        if point == ",":
            plain = cell.replace(".", "").replace(",", ".")
        else:
            plain = cell.replace(",", "")
        if plain.endswith("%"):
            return float(plain[:-1]) / 100
        return float(plain)
    if cell in _BLANK:
        return np.nan
    if _NOT_FINITE.fullmatch(cell):
        return np.inf
    return None


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the first unmistakable number uses."""
    for cell in cells:
        fits = [point for point, spelling in _SPELLINGS.items() if spelling.fullmatch(cell)]
        if len(fits) == 1:
            return fits[0]
    return None


def _mark_from_elsewhere(sheet: Sheet, name: str, cells: list[str], counts: bool) -> str | None:
    """The decimal mark of a column in which every number could be read either way."""
    marks = {cell.rstrip("%")[-4] for cell in cells if _EITHER.fullmatch(cell)}
    if len(marks) != 1:
        return None
    if counts and marks == {","}:
        return "."
    elsewhere = _marks_beside(sheet, name)
    if counts:
        if elsewhere == {","}:
            return ","
        return "."
    if marks == {"."}:
        if elsewhere == {","} and name != "train_seconds":
            return None
        return _only(elsewhere, ".")
    if elsewhere == {"."}:
        if name == "train_seconds":
            return "."
        return None
    if sheet.delimiter == ";":
        return _only(elsewhere, ",")
    return _only(elsewhere, None)


def _marks_beside(sheet: Sheet, name: str) -> set[str | None]:
    """The marks of the other columns. Each is read once, however many columns ask."""
    if not sheet.marks:
        for other in sheet.cells.columns.difference(["optimizer", "workload"], sort=False):
            cells = (_tidy(str(cell)) for cell in sheet.cells[other].head(2000).unique())
            sheet.marks.setdefault(_decimal_mark(cells), set()).add(other)
    return {mark for mark, columns in sheet.marks.items() if mark and columns != {name}}


def _only(marks: set[str | None], otherwise: str | None) -> str | None:
    if len(marks) == 1:
        return next(iter(marks))
    return otherwise


def _unreadable(sheet: Sheet, name: str, cell: str, line: object, point: str | None) -> InputError:
    shown = f"`{name}` is `{cell[:40]}`"
    where = sheet.where(line)
    if point is None and _EITHER.fullmatch(_tidy(cell)):
        return InputError(
            f"{shown}, whose mark could be a decimal mark or separate thousands",
            "save the file with decimal points and no thousands separators",
            where,
        )
    if _decimal_mark([_tidy(cell)]):
        return InputError(
            f"{shown}, but other rows use `{point}` as the decimal mark",
            "use one decimal mark throughout",
            where,
        )
    return InputError(f"{shown}, which is not a number", "write a number, or nothing", where)
