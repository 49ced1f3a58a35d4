"""What the commands share: the output formats and the two streams."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from optbench.cli.help import OUTPUT

if TYPE_CHECKING:
    from rich.console import Console


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


FormatOption = Annotated[
    Format,
    typer.Option(
        "--format",
        metavar="FORMAT",
        help="table, json, csv, markdown or latex.",
        rich_help_panel=OUTPUT,
    ),
]


@functools.cache
def console(stderr: bool = False) -> "Console":
    """A console that prints labels as they are, never as markup.

    There is one per stream, so that a message appears above the live progress and not inside it.
    """
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    """Print a message on stderr, which leaves stdout to the data."""
    console(stderr=True).print(message, soft_wrap=True)


@contextlib.contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send what plug-ins and native libraries print to stderr, so it stays out of the data."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
