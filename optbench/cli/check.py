"""`optbench check`."""

import os
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from optbench.cli.output import console, say

_MARKS = {True: ("pass", "green"), False: ("FAIL", "bold red"), None: ("skip", "yellow")}


def command(
    kind: Annotated[
        str, typer.Argument(metavar="TYPE", help="A built-in, file.py:name or module:name.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Give it an argument. Repeatable."),
    ] = None,
) -> None:
    """Test one optimizer before hours are spent on it."""
    from rich.text import Text

    from optbench.check.optimizer import check_optimizer
    from optbench.recipe.located import Located, Position, plain
    from optbench.recipe.merge import apply_override
    from optbench.recipe.schema import OptimizerSettings
    from optbench.recipe.validation import validate

    given = Located(Position("check", Path.cwd()))
    for override in overrides or ():
        given = apply_override(given, override)
    file, _, name = kind.rpartition(":")
    kind = f"{os.path.abspath(file)}:{name}" if file.endswith(".py") else kind
    settings = validate(
        OptimizerSettings, {"learning_rate": 1e-3, **plain(given), "type": kind}, given
    )
    screen, failed = console(), 0
    for outcome in check_optimizer(settings):
        mark, style = _MARKS[outcome.passed]
        text = f"{outcome.name}: {outcome.detail}"
        lines = textwrap.wrap(text, max(screen.width - 6, 20), break_long_words=False)
        screen.print(Text.assemble((mark, style), "  ", "\n      ".join(lines)), soft_wrap=True)
        failed += outcome.passed is False
    if failed:
        say(f"{failed} check{'s' * (failed > 1)} failed")
        raise typer.Exit(1)
