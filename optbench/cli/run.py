"""`optbench run`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from optbench.backends.options import Options
from optbench.cli.compare import present
from optbench.cli.help import DEVICES, RESULTS, WHAT
from optbench.cli.output import Format, FormatOption, console, say, stdout_reserved
from optbench.common.phrases import count

if TYPE_CHECKING:
    from optbench.recipe.resolved import Recipe
    from optbench.store.results import Results

_MACHINES = "Several machines"

RecipeArgument = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A YAML file, or a bundled recipe's name.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a dotted key. Repeatable.", rich_help_panel=WHAT
    ),
]
WithOption = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="[LABEL=]TYPE",
        help="Add an optimizer, with the standard search. Repeatable.",
        rich_help_panel=WHAT,
    ),
]
# Text, since `Path` would make `s3:/` of a URL.
ResultsOption = Annotated[
    str,
    typer.Option(
        metavar="DIR",
        help="The folder that holds studies, or an s3:// or gs:// URL.",
        rich_help_panel=RESULTS,
    ),
]
DevicesOption = Annotated[
    int | None,
    typer.Option(metavar="N", help="Use N devices; simulated on a CPU.", rich_help_panel=DEVICES),
]
ParallelOption = Annotated[
    str,
    typer.Option(
        metavar="auto|data|runs",
        help="Split each batch, or give each device its own run.",
        rich_help_panel=DEVICES,
    ),
]
ShardsOption = Annotated[
    int,
    typer.Option(
        metavar="N",
        help="Split parameters and optimizer state over N devices.",
        rich_help_panel=DEVICES,
    ),
]


def _option(heading: str, metavar: str, help: str) -> object:
    return typer.Option(metavar=metavar, help=help, rich_help_panel=heading)


def command(
    context: typer.Context,
    recipe: RecipeArgument,
    additions: WithOption = None,
    overrides: SetOption = None,
    only: Annotated[
        list[str] | None, _option(WHAT, "LABEL", "Train only this optimizer. Repeatable.")
    ] = None,
    results: ResultsOption = "results",
    reuse: Annotated[
        list[str] | None,
        _option(RESULTS, "PATH", "Count another study's runs as done. Repeatable."),
    ] = None,
    format: FormatOption = Format.table,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Check the recipe, and show the plan and its time.",
            rich_help_panel=WHAT,
        ),
    ] = False,
    rerun: Annotated[
        bool, typer.Option("--rerun", help="Train stored runs again.", rich_help_panel=WHAT)
    ] = False,
    devices: DevicesOption = None,
    parallel: ParallelOption = Options.parallel,
    model_shards: ShardsOption = Options.model_shards,
    stack: Annotated[
        int | None,
        _option(
            DEVICES, "N", "Train up to N runs in one program. Default: by memory, or 1 on a CPU."
        ),
    ] = None,
    deterministic: Annotated[
        bool,
        typer.Option(
            "--deterministic",
            help="Make a GPU repeat its results exactly.",
            rich_help_panel=DEVICES,
        ),
    ] = False,
    jobs: Annotated[
        int | None,
        _option(DEVICES, "N", "Runs at a time. Default: one per device, two per CPU core."),
    ] = None,
    checkpoint_seconds: Annotated[
        float, _option(RESULTS, "SECONDS", "The time between a run's checkpoints.")
    ] = Options.checkpoint_seconds,
    executor: Annotated[
        str, _option(_MACHINES, "local|ray", "Who runs the runs.")
    ] = Options.executor,
    ray_address: Annotated[
        str | None,
        _option(_MACHINES, "ADDRESS", "A Ray cluster. Default: RAY_ADDRESS, else start one here."),
    ] = None,
    ray_resource: Annotated[
        str, _option(_MACHINES, "auto|gpu|tpu|cpu", "What each run asks Ray for, and waits for.")
    ] = Options.ray_resource,
    coordinator: Annotated[
        str | None,
        _option(
            _MACHINES, "HOST:PORT|auto", "Spread each run over hosts; the first one's address."
        ),
    ] = None,
    hosts: Annotated[int | None, _option(_MACHINES, "N", "The number of hosts.")] = None,
    host_id: Annotated[int | None, _option(_MACHINES, "N", "This host's number, from 0.")] = None,
) -> None:
    """Tune, train, store and compare. Run again, it does only what is missing."""
    from optbench.recipe.additions import load_with

    options = Options(
        devices=devices,
        parallel=parallel,
        model_shards=model_shards,
        jobs=jobs,
        checkpoint_seconds=checkpoint_seconds,
        executor=executor,
        ray_address=ray_address,
        coordinator=coordinator,
        hosts=hosts,
        host_id=host_id,
        stack=stack,
        deterministic=deterministic,
        ray_resource=ray_resource.lower(),
    )
    loaded = load_with(recipe, additions or (), overrides or ())
    if dry_run:
        if rerun or options != Options():
            say("warning: a dry run ignores --rerun and the flags for devices and executors")
        _preview(loaded, results, only or (), reuse or (), format)
        return
    stored = train(
        loaded, results, options, only or (), rerun, reuse or (), context.obj["arguments"]
    )
    if stored is None or stored.path is None:
        return
    from optbench.analysis.comparison import compare

    last_line = f"Results: {stored.path}"
    if len(stored.metrics):
        page = present(compare(stored), format, stored.path / "report")
        if page:
            last_line += f" (open {page})"
    failed = report_failures(stored, only or ())
    say(last_line)
    raise typer.Exit(int(failed))


def train(
    recipe: "Recipe",
    results: str,
    options: Options,
    only: Iterable[str] = (),
    rerun: bool = False,
    reuse: Iterable[str] = (),
    arguments: Iterable[str] = (),
) -> "Results | None":
    """Complete a study with its progress on show."""
    from optbench.cli.progress import showing
    from optbench.study.study import Study

    with showing(len(recipe.workloads) > 1) as progress, stdout_reserved():
        return Study(recipe, results, options, progress, only, reuse).complete(rerun, arguments)


def report_failures(results: "Results", only: Iterable[str] = ()) -> bool:
    """Show every error. Says whether a run failed, which a refused trial has not."""
    runs = results.runs
    if only:
        runs = runs[runs.optimizer.isin(list(only))]
    refused = runs[(runs.status == "diverged") & runs.error.notna()]
    for label, own in refused.groupby("optimizer", sort=False):
        trials = count(len(own), "trial")
        say(f"warning: {label} refused {trials}, counted as diverged: {own.error.iloc[0]}")
    runs = runs[runs.status == "failed"]
    for (label, error), number in runs.groupby(["optimizer", "error"], sort=False).size().items():
        say(f"error: {count(number, 'run')} of {label} failed: {error}")
    if len(runs):
        say("hint: the same command retries them; `optbench check TYPE` tests an optimizer alone")
    return bool(len(runs))


def _preview(
    recipe: "Recipe", results: str, only: Iterable[str], reuse: Iterable[str], format: Format
) -> None:
    from optbench.report.preview import export, print_preview, total
    from optbench.store.location import locate
    from optbench.study.preview import preview

    folder = locate(results)
    with stdout_reserved():
        found = preview(recipe, folder, only, reuse)
    if format == Format.table:
        print_preview(console(), found)
    else:
        print(export(found, format), end="")
        say(total(found))
    say(f"Dry run: nothing was trained. Results would go to {folder / recipe.name}")
