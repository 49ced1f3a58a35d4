"""A document laid out as LaTeX, for a paper to input. It needs booktabs."""

from optbench.analysis.wording import Table
from optbench.report import arranging, tables
from optbench.report.document import Document
from optbench.report.fitted_tables import fitted
from optbench.report.presentation import Presentation

_BETWEEN = "\n\\medskip\n"
# At full size a verdict table is wider than an article's text.
_TABLE_OPENING = r"{\noindent\small\setlength{\tabcolsep}{3.5pt}%"
_RAISED = str.maketrans("+−?", "⁺⁻ˀ")


def render(document: Document, presentation: Presentation) -> str:
    """The sections with their titles as comments, since the paper has headings of its own."""
    several = sum(section.of_workload for section in document.sections) > 1
    texts = []
    for section in document.sections:
        text = ""
        if section.title:
            text += f"% {tables.printable(section.title)}\n"
        if section.headline:
            text += _paragraph(section.headline) + "\\smallskip\n"
        parts = arranging.narrow_tables(section)
        if section.name == "ranking":
            parts = [_with_raised_marks(table) for table in parts]
        if section.of_workload and several:  # each table then says whose it is
            parts = [([section.title, *header[1:]], cells) for header, cells in parts]
        text += _tabulars(parts, presentation)
        text += "".join(map(_paragraph, arranging.paragraphs_below(section)))
        texts.append(text)
    return _BETWEEN.join(texts)


def _tabulars(parts: list[Table], presentation: Presentation) -> str:
    tabulars = []
    for table in parts:
        if presentation.width:
            tabulars += fitted(table, presentation.width, presentation.points)
        else:
            tabulars.append(tables.render(*table, "latex"))
    return _BETWEEN.join(f"{_TABLE_OPENING}\n{tabular}\\par}}\n" for tabular in tabulars)


def _with_raised_marks(ranking: Table) -> Table:
    """The ranking with each result's mark raised. In print, `1.86?` looks like a typing error."""
    header, cells = ranking
    raised = []
    for rank, label, *results in cells:
        marked = [result[:-1] + result[-1:].translate(_RAISED) for result in results]
        raised.append([rank, label, *marked])
    return header, raised


def _paragraph(text: str) -> str:
    pieces = []
    for piece, is_code in arranging.code_pieces(text):
        escaped = tables.latex(piece)
        if is_code:
            # In a cell a hyphen before a digit is a minus, but here it may be part of a flag.
            escaped = r"\texttt{" + escaped.replace("$-$", "-") + "}"
        pieces.append(escaped)
    return "\\smallskip\n{\\noindent\\footnotesize\\raggedright " + "".join(pieces) + "\\par}\n"
