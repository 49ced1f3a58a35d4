"""`optbench.compare`, whose result shows itself in a notebook or at Python's prompt."""

import functools
import io
from collections.abc import Callable
from typing import ParamSpec

from rich.console import Console

from optbench.analysis import comparison
from optbench.report import document, page, terminal
from optbench.report.document import Level

Arguments = ParamSpec("Arguments")
_UNWRAPPED = 10_000  # columns, as the width of the reader's window is not known


class Comparison(comparison.Comparison):
    """What `compare` found. `to_dict` and `to_frame` are its public interface."""

    def __repr__(self) -> str:
        text = io.StringIO()
        console = Console(file=text, width=_UNWRAPPED, color_system=None, force_jupyter=False)
        terminal.print_document(console, document.of_comparison(self, Level.TABLES))
        return text.getvalue().strip()

    def _repr_html_(self) -> str:
        return page.render_fragment(document.of_comparison(self, Level.TABLES))


def _shown(
    analyse: Callable[Arguments, comparison.Comparison],
) -> Callable[Arguments, Comparison]:
    """`analyse`, with its signature and docstring, but with a result that shows itself."""

    @functools.wraps(analyse, assigned=("__name__", "__qualname__", "__doc__"))
    def compare(*sources: Arguments.args, **options: Arguments.kwargs) -> Comparison:
        found = analyse(*sources, **options)
        return Comparison(found.findings, found.folder)

    return compare


compare = _shown(comparison.compare)
