"""A document, or a single table, laid out for a terminal."""

import re

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from optbench.analysis.across.section import Section
from optbench.report.arranging import narrow_tables
from optbench.report.document import Document
from optbench.report.tables import numeric_columns, printable

_STYLES = {"better": "green", "worse": "red", "diverged": "red"}
_HANGING = "  "


def print_document(console: Console, document: Document) -> None:
    """Print the sections. One with no title or headline goes on from the one before it."""
    after_table = False
    for index, section in enumerate(document.sections):
        if section.title or section.headline:
            if index:
                console.print()
            _print_heading(console, section)
            after_table = False
        for table in narrow_tables(section):
            print_table(console, *table)
            after_table = True
        if section.note or section.remarks or section.warnings:
            if after_table:
                console.print()
            _print_notes(console, section)
            after_table = False


def _print_heading(console: Console, section: Section) -> None:
    if not section.title:
        _print_wrapped(console, section.headline, "bold")
        return
    title = Text.assemble((printable(section.title), "bold"))
    if section.subtitle:
        title.append(f" ({section.subtitle})")
    console.print(title)
    _print_wrapped(console, section.headline)


def _print_notes(console: Console, section: Section) -> None:
    _print_wrapped(console, section.note)
    for remark in section.remarks:
        _print_wrapped(console, remark, indent=_HANGING)
    for warning in section.warnings:
        _print_wrapped(console, f"warning [{warning.code}]: {warning.message}", "yellow", _HANGING)


def print_table(console: Console, header: list[str], cells: list[list[str]]) -> None:
    """Print a table after a blank line, with a long label folded before any number is."""
    if len(header) < 2:
        return
    cells = [[printable(cell) for cell in row] for row in cells]
    if _natural_width(header, cells) > console.width:
        # Intervals and remarks move to a second line, before any label is folded.
        for row in cells:
            row[1:] = [re.sub(r" (?=[\[(])", "\n", cell) for cell in row[1:]]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading, numeric in zip(header, numeric_columns(header, cells), strict=True):
        justify: JustifyMethod = "left"
        if numeric:
            justify = "right"
        table.add_column(Text(printable(heading)), justify=justify, overflow="fold")
    for label, *others in cells:
        table.add_row(Text(label), *(Text(cell, _STYLES.get(cell, "")) for cell in others))
    console.print()
    for line in console.render_lines(table, pad=False):
        # Rich pads the last column, which shows once the table is pasted or diffed.
        while line and not line[-1].text.strip():
            line.pop()
        if line:
            line[-1] = line[-1]._replace(text=line[-1].text.rstrip())
        console.print(Segments([*line, Segment.line()]))


def _natural_width(header: list[str], cells: list[list[str]]) -> int:
    """The width of a table in which no cell is folded."""
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    heading_widths = [cell_len(heading) for heading in header]
    # Rich would fold the widest column, which matters less if that is so for its heading.
    if max(widths, default=0) >= max(heading_widths):
        widths = [max(pair) for pair in zip(widths, heading_widths, strict=True)]
    return sum(widths) + 2 * (len(widths) - 1)


def _print_wrapped(console: Console, text: str, style: str = "", indent: str = "") -> None:
    """Wrap between words, but never inside backticks, which hold something to copy."""
    words = re.findall(r"(?:`[^`]*`|\S)+", printable(text))
    if not words:
        return
    lines = words[:1]
    for word in words[1:]:
        if cell_len(f"{lines[-1]} {word}") <= console.width:
            lines[-1] += f" {word}"
        else:
            lines.append(indent + word)
    console.print(Text("\n".join(lines), style), soft_wrap=True)
