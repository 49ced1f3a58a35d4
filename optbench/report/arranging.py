"""What the renderers share: ways to arrange a section's tables and sentences."""

from optbench.analysis.across.section import Section
from optbench.analysis.wording import Table
from optbench.report.columns import has_values


def narrow_tables(section: Section) -> list[Table]:
    """A section's tables, with the columns that belong beside the first as a last one."""
    if section.beside and has_values(section.beside):
        return [*section.tables, section.beside]
    return list(section.tables)


def wide_tables(section: Section) -> list[Table]:
    """A section's tables, with the first joined to the columns that belong beside it."""
    if not section.beside:
        return list(section.tables)
    (header, cells), *others = section.tables
    more_header, more_cells = section.beside
    joined = [row + more[1:] for row, more in zip(cells, more_cells, strict=True)]
    return [(header + more_header[1:], joined), *others]


def paragraphs_below(section: Section) -> list[str]:
    """What follows a section's tables in Markdown and in LaTeX."""
    paragraphs = [section.note, " ".join(section.remarks)]
    for warning in section.warnings:
        paragraphs.append(f"Warning (`{warning.code}`): {warning.message}")
    return [paragraph for paragraph in paragraphs if paragraph]


def code_pieces(text: str) -> list[tuple[str, bool]]:
    """A message in pieces, each with whether it stood in backticks and is therefore code."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0 or not all(pieces[1:-1]):  # a label holds a backtick
        return [(text, False)]
    return [(piece, index % 2 == 1) for index, piece in enumerate(pieces)]
