"""A LaTeX table that fits a paper's column."""

from optbench.analysis.wording import Table
from optbench.report import tables
from optbench.report.presentation import POINTS_PER_INCH

_PADDING = 7  # points between two columns
# A table that is this much too wide is shrunk. One that is wider still is cut in parts.
_SLACK = 1.1
_LABEL_SHARE, _TEXT_SHARE = 0.36, 0.55  # of the column, beyond which a cell is wrapped


def fitted(table: Table, inches: float, font_size: float) -> list[str]:
    """The table in as few parts as fit, each with the names of the rows. It needs graphicx."""
    room, em = inches * POINTS_PER_INCH, 0.9 * font_size  # \small
    rows, right = [table[0], *table[1]], tables.numeric_columns(*table)
    naming = 2 if table[0][1:2] == ["optimizer"] else 1
    limits = [room * (_LABEL_SHARE if i < naming else _TEXT_SHARE) for i in range(len(right))]
    natural = [max(em * _ems(cell) for cell in column) for column in zip(*rows, strict=True)]
    if sum(natural) + _PADDING * (len(natural) - 1) <= room:
        limits = natural
    widths = [min(pair) for pair in zip(natural, limits, strict=True)]

    def cell(text: str, index: int) -> str:
        if em * _ems(text) <= limits[index]:
            return tables.latex(text)
        broken = tables.latex(text).replace(r"\_", r"\_\allowbreak{}")
        side = "left" if right[index] else "right"
        return rf"\parbox[t]{{{limits[index]:.0f}pt}}{{\ragged{side} {broken}\strut}}"

    # The widths above are estimates for a font that is not known, so TeX has the last word.
    opening = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    texts = []
    for part in _parts(table[0], naming, widths, room):
        cells = [[cell(row[index], index) for index in part] for row in rows]
        body = tables.tabular(cells, [right[index] for index in part])
        texts.append(f"{opening}\n{body.rstrip()}}}%\n")
    return texts


def _ems(text: str) -> float:
    narrow, wide = sum(map(text.count, " .,()[]iljft")), sum(map(text.count, "+±×<>%mw"))
    return 0.5 * len(text) - 0.2 * narrow + 0.28 * wide + 0.2 * sum(map(str.isupper, text))


def _parts(header: list[str], naming: int, widths: list[float], room: float) -> list[list[int]]:
    """Columns in their order, except that a verdict stays in the first part."""
    # A part of a ranking would look whole, and its verdict is about all the columns.
    if header[0] == "#" or sum(widths) + _PADDING * (len(widths) - 1) <= _SLACK * room:
        return [list(range(len(header)))]
    others = list(range(naming, len(header)))
    parts = [[*range(naming), *(index for index in others if header[index] == "verdict")]]
    for index in (index for index in others if index not in parts[0]):
        needed = sum(widths[own] + _PADDING for own in parts[-1]) + widths[index]
        if needed > room and len(parts[-1]) > naming:
            parts.append(list(range(naming)))
        parts[-1].append(index)
    return [sorted(part) for part in parts]
