"""Equal time: the step costs that set each optimizer's length, measured once and then kept."""

import contextlib
import math
import statistics
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from optbench.backends.control import StoppedError
from optbench.common.errors import OptbenchError, describe_crash, logger
from optbench.store.atomic import DamagedFileError
from optbench.store.other_study import OtherStudy
from optbench.store.records import StepCost
from optbench.store.results import read_stored
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder
from optbench.study.former_ids import former_budget_id
from optbench.study.plan import Key, Plan

if TYPE_CHECKING:
    from optbench.launchers.executor import Executor

Paces = dict[str, StepCost]  # by `Plan.budget_id`


def settled(
    plan: Plan,
    folder: StudyFolder,
    others: Sequence[OtherStudy],
    executor: Callable[[], "Executor"],
) -> Paces:
    """The folder's paces and those that the plan lacks, or none if it has no `seconds`."""
    families: dict[str, dict[str, Key]] = {}
    for key in plan.entries:
        if (task := plan.tasks[key[0]]).train.seconds:
            families.setdefault(task.family, {})[plan.budget_id(key)] = key
    if not families:
        return {}
    paces = folder.paces()
    with contextlib.suppress(DamagedFileError):  # it may have come as its three shared files
        paces = OtherStudy(read_stored(folder.path)).paces | paces
    for keys in families.values():
        renamed = {former_budget_id(plan, key): pace_id for pace_id, key in keys.items()}
        sources = [paces, *(study.paces for study in others)]
        found = _one_clock(list(keys), [_under_new_ids(source, renamed) for source in sources])
        if len(found) < len(keys):
            found |= _measured(plan, keys, found, executor())
        paces |= found
    return paces


def _under_new_ids(paces: Paces, renamed: dict[str, str]) -> Paces:
    return {renamed[former]: paces[former] for former in renamed if former in paces} | paces


def _one_clock(wanted: list[str], sources: list[Paces]) -> Paces:
    """Those that were measured with the first source's. Another clock's would be unfair."""
    known = [(key, source[key]) for source in sources for key in wanted if key in source]
    first = next((source for source in sources if source.keys() & wanted), {})
    clocks = Counter(first[key].timing_id for key in wanted if key in first).most_common(1)
    return {key: pace for key, pace in reversed(known) if pace.timing_id == clocks[0][0]}


def _measured(plan: Plan, keys: dict[str, Key], known: Paces, executor: "Executor") -> Paces:
    """The missing paces. Those that are known are timed too, to show how the clock has changed."""
    logger.info("Timing each optimizer's step, to give all the same seconds")
    try:
        specs = [plan.backend.first_accepted(plan.examples(key)) for key in keys.values()]
        readings, bridged, hardware = _readings(specs, executor, plan.sizes["final"])
    except (StoppedError, OptbenchError):
        raise
    except (Exception, SystemExit) as error:
        hint = "`optbench check TYPE` tests an optimizer alone"
        raise OptbenchError(
            f"the steps could not be timed: {describe_crash(error)}", hint
        ) from error
    seconds = dict(zip(keys, readings, strict=True))
    for (name, label), reading in zip(keys.values(), readings, strict=True):
        if not math.isfinite(reading):
            message = f"{label} diverges at once on {name}, so its steps cannot be timed"
            raise OptbenchError(message, "`optbench check TYPE` tests an optimizer alone")
    # A built-in's reading is the surer, as a PyTorch class's is a product of three.
    built_in = {key for key, adamw in zip(keys, bridged, strict=True) if not adamw}
    changes = [(known[x].step_seconds or 0) / seconds[x] for x in known.keys() & built_in or known]
    change = statistics.geometric_mean(changes or [1])
    clock = next(iter(known.values()), StepCost(timed_on=hardware, timing_id=uuid.uuid4().hex))
    if clock.timed_on != hardware:
        logger.warning(
            "the stored lengths were set on %s; the new ones follow from how their costs compare "
            "on %s, which may differ",
            *(clock.timed_on, hardware),
        )
    return {
        key: StepCost(
            timed_on=clock.timed_on,
            timing_id=clock.timing_id,
            step_seconds=change * seconds[key],
            **({"bridge_step_seconds": change * adamw} if adamw else {}),
        )
        for key, adamw in zip(keys, bridged, strict=True)
        if key not in known
    }


def _readings(
    specs: list[RunSpec], executor: "Executor", runs: int
) -> tuple[list[float], list[float | None], str]:
    """Each run's cost, that of PyTorch's AdamW for a PyTorch class, and the hardware.

    Most of such a class's step may be the exchange with JAX, which is not the method's cost. So it
    is charged the built-in AdamW's step, times its own relative to PyTorch's AdamW.
    """
    from optbench.backends.jax.training.timing import adamw_like

    compiler = executor.compiler
    bridged = [index for index, spec in enumerate(specs) if compiler.chains(spec).bridge]
    yardsticks = [adamw_like(specs[index], compiler) for index in bridged]
    yardsticks += [adamw_like(specs[0], compiler, built_in=True)] * bool(bridged)
    seconds, hardware, _ = executor.time([*specs, *yardsticks], runs)
    adamw = dict(zip(bridged, seconds[len(specs) :], strict=False))
    charged = [
        x * seconds[-1] / adamw[index] if index in adamw else x
        for index, x in enumerate(seconds[: len(specs)])
    ]
    return charged, [adamw.get(index) for index in range(len(specs))], hardware
