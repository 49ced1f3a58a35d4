"""`optbench init`."""

import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from optbench.cli.output import say
from optbench.common.errors import InputError


def command(
    folder: Annotated[
        str, typer.Argument(metavar="[FOLDER]", help="Where the files go. Default: this folder.")
    ] = ".",
    torch: Annotated[
        bool,
        typer.Option(
            "--torch",
            help="Write a PyTorch class, in place of an optax optimizer.",
            rich_help_panel="What to write",
        ),
    ] = False,
) -> None:
    """Write an optimizer and a recipe to start from.

    The files are my_optimizer.py and my_recipe.yaml. One that exists is left as it is.
    """
    from optbench.recipe.starter import OPTIMIZER, RECIPE, write_starter

    if "://" in folder:
        raise InputError("`init` writes only on this machine", "name a folder, not a URL")
    place = Path(folder)
    for path, written in write_starter(place, torch).items():
        if written:
            say(f"Wrote {path}")
        else:
            say(f"Kept {path}, which exists already")
    if torch and not find_spec("torch"):
        say("warning: it needs optbench's `torch` extra: pip install '.[torch]'")
    steps = {
        "Test the optimizer": f"optbench check {OPTIMIZER}:MyOptimizer",
        "Compare it with AdamW on one small workload": f"optbench run {RECIPE}",
        "Compare it with tuned baselines on the suite, which takes longer": (
            f"optbench run suite --with {OPTIMIZER}:MyOptimizer"
        ),
    }
    if place.resolve() != Path.cwd():
        steps = {"Go there": f"cd {shlex.quote(str(place))}", **steps}
    for purpose, line in steps.items():
        say(f"\n{purpose}:\n  {line}")
