"""`optbench doctor`."""

import os
from collections.abc import Sequence
from typing import Annotated

import typer

from optbench.backends.options import Options
from optbench.cli.check import end_with, print_outcomes
from optbench.cli.help import DEVICES, WHAT
from optbench.cli.output import say
from optbench.cli.run import DevicesOption, ParallelOption, SetOption, ShardsOption, WithOption
from optbench.common.errors import InputError, MissingDataError


def command(
    recipe: Annotated[
        str | None,
        typer.Argument(metavar="[RECIPE]", help="Compile this recipe, and say whether it fits."),
    ] = None,
    additions: WithOption = None,
    overrides: SetOption = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL", help="Compile only this optimizer. Repeatable.", rich_help_panel=WHAT
        ),
    ] = None,
    topology: Annotated[
        str | None,
        typer.Option(
            metavar="TPU:LAYOUT",
            help="For TPUs that are not here, such as v5e:2x4.",
            rich_help_panel=DEVICES,
        ),
    ] = None,
    devices: DevicesOption = None,
    parallel: ParallelOption = Options.parallel,
    model_shards: ShardsOption = Options.model_shards,
) -> None:
    """Test this machine's devices, or whether a recipe fits. It contacts nothing."""
    options = Options(devices, parallel, model_shards)
    if recipe:
        _examine_recipe(recipe, topology, additions or (), overrides or (), only or (), options)
    elif topology or additions or overrides or only or options != Options():
        hint = "name one: optbench doctor sophia_lm --topology v5e:2x4"
        raise InputError("these options are for a recipe", hint)
    else:
        _examine_machine()


def _examine_machine() -> None:
    from optbench.backends.jax.check.installation import described
    from optbench.backends.jax.check.machine import check_machine

    outcomes = print_outcomes(check_machine())
    facts = described()
    for outcome in [*outcomes[:2], outcomes[-1]]:  # the devices, the driver and the throughput
        facts[outcome.name] = outcome.detail
    for outcome in outcomes:
        if outcome.passed is False:
            facts.pop(outcome.name, None)
            facts[f"FAILED {outcome.name}"] = outcome.detail
    for title, state in (("passed", True), ("skipped", None)):
        names = [outcome.name for outcome in outcomes if outcome.passed is state]
        facts[title] = ", ".join(names) or "none"
    print("\nFor a bug report:\n\n```text")
    for name, fact in facts.items():
        print(f"{name}: {fact}")
    print("```", flush=True)
    end_with(outcomes)


def _examine_recipe(
    recipe: str,
    topology: str | None,
    additions: Sequence[str],
    overrides: Sequence[str],
    only: Sequence[str],
    options: Options,
) -> None:
    from optbench.backends.jax.backend import JaxBackend
    from optbench.backends.jax.check.capacity import step_fits
    from optbench.backends.jax.devices.compile_cache import repairing_cache
    from optbench.backends.jax.devices.startup import Devices
    from optbench.backends.jax.devices.topology import absent_tpus, keep_libtpu_offline
    from optbench.recipe.additions import load_with
    from optbench.study.plan import Plan
    from optbench.study.preflight import check_settings, distinct_steps

    os.environ["OPTBENCH_OFFLINE"] = "1"
    keep_libtpu_offline()
    loaded = load_with(recipe, additions, overrides)
    if topology:
        devices = absent_tpus(topology, options)
    else:
        devices = Devices.start(options)
    backend = JaxBackend()
    try:
        plan = Plan(loaded, only, backend)
    except MissingDataError as error:
        hint = "`doctor` downloads nothing; `optbench run RECIPE --dry-run` fetches the data"
        raise MissingDataError(
            error.message.partition(", and OPTBENCH")[0], hint, error.where
        ) from None
    say(f"Compiling {loaded.name} for {topology or devices}; a large model takes minutes")
    with repairing_cache():
        check_settings(plan)
        specs = distinct_steps([spec for spec in plan.runs() if spec.label in plan.labels])
        phase_sizes = [runs for runs in plan.sizes.values() if runs]
        end_with(print_outcomes(step_fits(loaded, specs, phase_sizes, backend.compiler, devices)))
