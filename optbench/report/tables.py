"""A table as CSV, Markdown or LaTeX, in which every cell stays text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_STARTS_AS_NUMBER = re.compile(r"[<>+-]?\.?\d")
_QUANTITY = re.compile(
    r"[<>+-]?\.?\d[\d,.]*(e[+-]?\d+)?[×%kMBT]?"
    r"(\s([±\[(].*|of \d+|[kMG]?B|to .*|searches|extrapolated))?"
    r"|not reached|diverged",
    re.DOTALL,
)
# An interval is no link and an underscore inside a word no emphasis, so those stay readable.
_MARKDOWN = re.compile(r"[\\`*|~$#]|\[(?![-+.,\w% ]*\]( |$))|(?<![^\W_])_|_(?![^\W_])")
# By whether a column holds numbers.
_MARKDOWN_ALIGNMENT = {True: "---:", False: ":---"}
_LATEX_ALIGNMENT = {True: "r", False: "l"}
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    # After `\\`, LaTeX would read a leading bracket or star as an argument.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "÷": r"$\div$",
    "∞": r"$\infty$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "−": "$-$",
    "⁺": "$^{+}$",
    "⁻": "$^{-}$",
    "ˀ": "$^{?}$",
    "–": "--",
    "—": "---",
    "µ": r"$\mu$",
    "λ": r"$\lambda$",
    "Λ": r"$\Lambda$",
    "ο": "o",
    "ς": r"$\varsigma$",
}
_GREEK = "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΥΦΨΩ"
# Accented letters that pdfLaTeX sets with no extra package.
_LATIN = set("ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿĆćČčĚěŁłŃńŘřŚśŠšŽž")


def printable(text: str) -> str:
    """Text on one line, with control characters spelled out rather than obeyed."""
    if text.isprintable():
        return text
    characters = []
    for character in text:
        if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp"):
            characters.append(ascii(character)[1:-1])
        else:
            characters.append(character)
    return "".join(characters)


def render(header: list[str], rows: list[list[str]], format: str) -> str:
    """The table as `csv`, `markdown` or `latex` (booktabs), ending in a newline."""
    if format == "csv":
        text = io.StringIO()
        table = [[_spreadsheet_cell(cell) for cell in row] for row in (header, *rows)]
        csv.writer(text, lineterminator="\n").writerows(table)
        return text.getvalue()
    right = numeric_columns(header, rows)
    if format == "markdown":
        lines = [[markdown(cell) for cell in row] for row in (header, *rows)]
        lines.insert(1, [_MARKDOWN_ALIGNMENT[numeric] for numeric in right])
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)
    if format == "latex":
        return tabular([list(map(latex, row)) for row in (header, *rows)], right)
    raise ValueError(f"no table format is called {format!r}")


def tabular(rows: list[list[str]], right: list[bool]) -> str:
    """A header and rows whose cells are LaTeX already."""
    top, *body = (" & ".join(row) + r" \\" for row in rows)
    columns = "".join(_LATEX_ALIGNMENT[numeric] for numeric in right)
    lines = [rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", r"\toprule", top, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def text_cells(values: Iterable[object]) -> list[str]:
    """Values as a row's cells, which are empty for None."""
    cells = []
    for value in values:
        if value is None:
            cells.append("")
        else:
            cells.append(str(value))
    return cells


def numeric_columns(header: list[str], rows: list[list[str]]) -> list[bool]:
    """Which columns to align on the right. The first holds labels, whatever they look like."""
    return [
        index > 0 and _holds_quantities([row[index] for row in rows])
        for index in range(len(header))
    ]


def _holds_quantities(cells: list[str]) -> bool:
    """Text may start with a digit too, as `5 norm` and `64 × 64` do."""
    others = [cell for cell in cells if not _QUANTITY.fullmatch(cell)]
    return len(others) < len(cells) and not any(map(_STARTS_AS_NUMBER.match, others))


def markdown(text: str) -> str:
    escaped = _MARKDOWN.sub(r"\\\g<0>", printable(text)).replace("&", "&amp;")
    return re.sub(r"<(?!0\.)", "&lt;", escaped)


def latex(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)


def _latex_character(character: str) -> str:
    if character in _LATEX:
        return _LATEX[character]
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1]
        if character.isupper():
            return f"$\\{name.title()}$"
        return f"$\\{name.lower()}$"
    # pdfLaTeX stops at a character that it has no glyph for.
    if character.isascii() or character in _LATIN:
        return character
    return f"(U+{ord(character):04X})"


def _spreadsheet_cell(cell: str) -> str:
    cell = printable(cell)
    formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    if formula:
        return "'" + cell
    return cell
