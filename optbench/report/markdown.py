"""A document laid out as Markdown."""

from optbench.report import arranging, tables
from optbench.report.document import Document


def render(document: Document) -> str:
    blocks = []
    for section in document.sections:
        if section.title:
            blocks.append(f"### {tables.markdown(section.title)}\n")
        if section.headline:
            blocks.append(_paragraph(section.headline))
        blocks += [tables.render(*table, "markdown") for table in arranging.wide_tables(section)]
        blocks += [_paragraph(text) for text in arranging.paragraphs_below(section)]
    return "\n".join(blocks)


def _paragraph(text: str) -> str:
    pieces = []
    for piece, is_code in arranging.code_pieces(text):
        if is_code:
            pieces.append(f"`{tables.printable(piece)}`")
        else:
            pieces.append(tables.markdown(piece))
    return "".join(pieces) + "\n"
