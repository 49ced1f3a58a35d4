"""`optbench reproduce`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from optbench.backends.options import Options
from optbench.cli.help import RESULTS
from optbench.cli.output import Format, FormatOption, console, say
from optbench.cli.run import ResultsOption, report_failures, train
from optbench.common.errors import InputError, MissingDataError
from optbench.common.phrases import count

if TYPE_CHECKING:
    from optbench.recipe.resolved import Recipe
    from optbench.store.results import Results


def command(
    context: typer.Context,
    recipes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RECIPE]...", help="Default: all of the bundled papers/ recipes."),
    ] = None,
    results: ResultsOption = "results",
    format: FormatOption = Format.table,
    require_all: Annotated[
        bool,
        typer.Option(
            "--require-all", help="Fail if a recipe's data cannot be had.", rich_help_panel=RESULTS
        ),
    ] = False,
) -> None:
    """Retrain published results, and check them.

    It runs recipes with an `expect` block, and prints our numbers beside the published ones.
    """
    from optbench.analysis import expectations
    from optbench.recipe.bundled import bundled_recipes
    from optbench.recipe.load import load_recipe
    from optbench.report import reproduction
    from optbench.store.location import named

    folder = named(results)
    papers = [path for name, path in bundled_recipes().items() if name.startswith("papers/")]
    loaded = [load_recipe(recipe) for recipe in recipes or papers]
    for recipe in loaded:
        expectations.check_expectations(recipe)
    _refuse_shared_names(loaded)
    cells = []
    crashed = False
    for recipe in loaded:
        try:
            stored = train(recipe, results, Options(), arguments=context.obj["arguments"])
        except MissingDataError as error:
            say(f"warning: {recipe.name} was not run: {error}")
            stored = None
        if stored is not None:
            crashed |= report_failures(stored)
            _warn_of_stale_runs(recipe, stored)
        cells += expectations.cells(recipe, stored)

    if format == Format.table:
        reproduction.print_cells(console(), cells)
    else:
        print(reproduction.export(cells, format), end="", flush=True)
    for cell in cells:
        if cell.ok is False:
            ours, published, tolerance = reproduction.numbers(cell)
            place = dict.fromkeys((cell.recipe, cell.workload, cell.optimizer))
            figure = reproduction.figure_name(cell)
            say(f"miss: {', '.join(place)}, {figure}: {ours} is not {published} {tolerance}")
    outcomes = [cell.ok for cell in cells]
    passed = outcomes.count(True)
    missed = outcomes.count(False)
    not_run = outcomes.count(None)
    say(f"{count(passed, 'cell')} passed, {missed} missed, {not_run} not run. Results: {folder}")
    if missed or crashed or not passed or (not_run and require_all):
        raise typer.Exit(1)


def _warn_of_stale_runs(recipe: "Recipe", stored: "Results") -> None:
    for workload in stored.description.workloads.values():
        for label, entry in workload.optimizers.items():
            for reason in entry.stale:
                say(f"warning [stale]: {recipe.name}: a stored run of {label} {reason}")


def _refuse_shared_names(recipes: Sequence["Recipe"]) -> None:
    """The second would be refused anyway, but only once the first had been trained."""
    from optbench.study.origin import first_of_its_name

    files: dict[str, Path] = {}
    for recipe in recipes:
        file = first_of_its_name(recipe)
        if files.setdefault(recipe.name, file) != file:
            message = f"{files[recipe.name]} and {file} are both called `{recipe.name}`"
            raise InputError(message, "give one of them another `name`, for a study of its own")
