"""A LaTeX table that fits a paper's column."""

from optbench.analysis.wording import Table
from optbench.report import tables
from optbench.report.presentation import POINTS_PER_INCH

_PADDING = 7  # points between two columns
# A table that is this much too wide is shrunk. One that is wider still is cut in parts.
_SLACK = 1.1
# Of the column, beyond which a cell is wrapped.
_LABEL_SHARE = 0.36
_TEXT_SHARE = 0.55
# The widths here are estimates for a font that is not known, so TeX has the last word.
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def fitted(table: Table, inches: float, font_size: float) -> list[str]:
    """The table in as few parts as fit, each with the names of the rows. It needs graphicx."""
    header, body = table
    rows = [header, *body]
    room = inches * POINTS_PER_INCH
    em = 0.9 * font_size  # \small
    numeric = tables.numeric_columns(header, body)
    label_columns = 1
    if header[1:2] == ["optimizer"]:
        label_columns = 2
    widths = [max(em * _ems(cell) for cell in column) for column in zip(*rows, strict=True)]
    if _total(widths) > room:
        for index, width in enumerate(widths):
            if index < label_columns:
                widths[index] = min(width, room * _LABEL_SHARE)
            else:
                widths[index] = min(width, room * _TEXT_SHARE)

    def cell(text: str, index: int) -> str:
        if em * _ems(text) <= widths[index]:
            return tables.latex(text)
        broken = tables.latex(text).replace(r"\_", r"\_\allowbreak{}")
        ragged = r"\raggedright"
        if numeric[index]:
            ragged = r"\raggedleft"
        return rf"\parbox[t]{{{widths[index]:.0f}pt}}{{{ragged} {broken}\strut}}"

    texts = []
    for part in _parts(header, label_columns, widths, room):
        cells = [[cell(row[index], index) for index in part] for row in rows]
        tabular = tables.tabular(cells, [numeric[index] for index in part])
        texts.append(f"{_SHRINK_TO_FIT}\n{tabular.rstrip()}}}%\n")
    return texts


def _ems(text: str) -> float:
    """An estimate of a text's width."""
    narrow = sum(character in " .,()[]iljft" for character in text)
    wide = sum(character in "+±×<>%mw" for character in text)
    capitals = sum(character.isupper() for character in text)
    return 0.5 * len(text) - 0.2 * narrow + 0.28 * wide + 0.2 * capitals


def _total(widths: list[float]) -> float:
    return sum(widths) + _PADDING * (len(widths) - 1)


def _parts(
    header: list[str], label_columns: int, widths: list[float], room: float
) -> list[list[int]]:
    """The columns of each part, in their order, except that a verdict stays in the first part."""
    # A part of a ranking would look whole, and its verdict is about all the columns.
    if header[0] == "#" or _total(widths) <= _SLACK * room:
        return [list(range(len(header)))]
    others = range(label_columns, len(header))
    verdicts = [index for index in others if header[index] == "verdict"]
    parts = [[*range(label_columns), *verdicts]]
    for index in others:
        if index in verdicts:
            continue
        needed = _total([widths[column] for column in (*parts[-1], index)])
        if needed > room and len(parts[-1]) > label_columns:
            parts.append(list(range(label_columns)))
        parts[-1].append(index)
    return [sorted(part) for part in parts]
