"""`optbench check`."""

import os
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from optbench.cli.output import console, say
from optbench.common.errors import InputError
from optbench.common.phrases import count

if TYPE_CHECKING:
    from optbench.backends.jax.check.outcome import Outcome

_OTHERS = "Other checks"
_MARKS = {True: ("pass", "green"), False: ("FAIL", "bold red"), None: ("skip", "yellow")}


def command(
    kind: Annotated[
        str, typer.Argument(metavar="TYPE", help="A built-in, file.py:name or module:name.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Give it an argument. Repeatable.",
            rich_help_panel="The optimizer",
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE",
            help="Give both the same gradients, and find where they part.",
            rich_help_panel=_OTHERS,
        ),
    ] = None,
    mup: Annotated[
        bool,
        typer.Option(
            "--mup",
            help="Run μP's coordinate check in place of the others.",
            rich_help_panel=_OTHERS,
        ),
    ] = False,
    recipe: Annotated[
        str | None,
        typer.Option(
            "--recipe",
            metavar="RECIPE",
            help="Run that on this recipe's widths.",
            rich_help_panel=_OTHERS,
        ),
    ] = None,
) -> None:
    """Test one optimizer before hours are spent on it.

    It can also hold a port against its original.
    """
    from optbench.backends.jax.check.against import check_against
    from optbench.backends.jax.check.coordinates import check_coordinates
    from optbench.backends.jax.check.optimizer import check_optimizer
    from optbench.backends.running import running
    from optbench.recipe.located import Located, Position, plain
    from optbench.recipe.merge import apply_override
    from optbench.recipe.schema import OptimizerSettings
    from optbench.recipe.validation import validate

    given = Located(Position("check", Path.cwd()))
    for override in overrides or ():
        given = apply_override(given, override)
    rate = 1e-3
    if against:
        rate = 1e-2  # longer steps stand further above the rounding of the weights
    stated = {"learning_rate": rate, **plain(given), "type": _with_absolute_path(kind)}
    settings = validate(OptimizerSettings, stated, given)
    if against and (mup or recipe):
        raise InputError("--against and --mup are two checks", "run one at a time")
    subject = kind
    if against:
        subject = f"{kind} against {against}"
        outcomes = check_against(settings, _with_absolute_path(against))
    elif mup or recipe:
        outcomes = check_coordinates(settings, recipe)
    else:
        outcomes = check_optimizer(settings)
    with running(subject):
        printed = print_outcomes(outcomes)
    end_with(printed)


def _with_absolute_path(kind: str) -> str:
    file, _, name = kind.rpartition(":")
    if file.endswith(".py"):
        return f"{os.path.abspath(file)}:{name}"
    return kind


def print_outcomes(outcomes: Iterable["Outcome"]) -> list["Outcome"]:
    """Print each as it comes, and return them all."""
    from rich.text import Text

    screen = console()
    printed = []
    for outcome in outcomes:
        mark, style = _MARKS[outcome.passed]
        text = f"{outcome.name}: {outcome.detail}"
        width = max(screen.width - 6, 20)
        lines = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        screen.print(Text.assemble((mark, style), "  ", "\n      ".join(lines)), soft_wrap=True)
        printed.append(outcome)
    return printed


def end_with(outcomes: list["Outcome"]) -> None:
    """Exit with status 1 if any check failed."""
    failed = sum(outcome.passed is False for outcome in outcomes)
    if failed:
        say(f"{count(failed, 'check')} failed")
        raise typer.Exit(1)
