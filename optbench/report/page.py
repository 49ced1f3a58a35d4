"""A document laid out as HTML: a page that needs no other file, or the output of a cell."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2

from optbench.common.version import __version__
from optbench.report import arranging, tables
from optbench.report.document import Document


class Picture(NamedTuple):
    """A figure as the page shows it."""

    kind: str
    name: str  # of its files
    caption: str
    source: str  # a data URL
    width: int  # in pixels
    height: int


def render(document: Document, pictures: Mapping[str, Sequence[Picture]]) -> str:
    """The whole page. `pictures` has the figures that were drawn, by their section's name."""
    template = _templates().get_template("page.html")
    page = template.render(document=document, pictures=pictures, version=__version__)
    return page.strip()


def render_fragment(document: Document) -> str:
    """The sections with no style or figures, to stand in another page."""
    return _templates().get_template("fragment.html").render(document=document).strip()


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("optbench.report", "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.globals.update(
        code_pieces=arranging.code_pieces,
        numeric_columns=tables.numeric_columns,
        wide_tables=arranging.wide_tables,
    )
    return environment
