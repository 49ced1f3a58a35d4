"""Equal time: the step costs that set each optimizer's length, measured once and then kept."""

import contextlib
import math
import statistics
import uuid
from collections import Counter
from collections.abc import Callable, Sequence

from optbench.backends.control import StoppedError
from optbench.backends.jobs import Timing
from optbench.common.errors import OptbenchError, describe_crash, logger
from optbench.store.atomic import DamagedFileError
from optbench.store.other_study import OtherStudy
from optbench.store.records import StepCost
from optbench.store.results import read_stored
from optbench.store.study_folder import StudyFolder
from optbench.study.dispatch import Dispatcher
from optbench.study.former_ids import former_budget_id
from optbench.study.plan import Plan
from optbench.study.searches import Key

Costs = dict[str, StepCost]  # by `Plan.budget_id`

_HINT = "`optbench check TYPE` tests an optimizer alone"


def settled(
    plan: Plan,
    folder: StudyFolder,
    others: Sequence[OtherStudy],
    dispatcher: Callable[[], Dispatcher],
) -> Costs:
    """The folder's costs and those that the plan lacks, or none if it has no `seconds`.

    `dispatcher` is called only if something must be timed.
    """
    families: dict[str, dict[str, Key]] = {}
    for key in plan.entries:
        task = plan.tasks[key[0]]
        if task.train.seconds:
            families.setdefault(task.family, {})[plan.budget_id(key)] = key
    if not families:
        return {}
    costs = folder.paces()
    with contextlib.suppress(DamagedFileError):  # it may have come as its three shared files
        costs = OtherStudy(read_stored(folder.path)).paces | costs
    for keys in families.values():
        new_ids = {former_budget_id(plan, key): budget_id for budget_id, key in keys.items()}
        sources = [costs, *(study.paces for study in others)]
        found = _timed_together(list(keys), [_renamed(source, new_ids) for source in sources])
        if len(found) < len(keys):
            timing = _time(plan, list(keys.values()), dispatcher())
            found |= _on_known_clock(list(keys), timing, found)
        costs |= found
    return costs


def _renamed(costs: Costs, new_ids: dict[str, str]) -> Costs:
    """The costs, with those that have a former id under the present one too."""
    return {new_ids[former]: costs[former] for former in new_ids if former in costs} | costs


def _timed_together(wanted: list[str], sources: list[Costs]) -> Costs:
    """Those that were measured with most of the first source's. Another clock's would be unfair."""
    first = next((source for source in sources if source.keys() & wanted), None)
    if first is None:
        return {}
    timing_ids = Counter(first[key].timing_id for key in wanted if key in first)
    ((timing_id, _),) = timing_ids.most_common(1)
    found: Costs = {}
    for source in sources:
        for key in wanted:
            if key in source and source[key].timing_id == timing_id:
                found.setdefault(key, source[key])
    return found


def _time(plan: Plan, keys: list[Key], dispatcher: Dispatcher) -> Timing:
    """What each of these optimizers is charged for a step on this machine."""
    logger.info("Timing each optimizer's step, to give all the same seconds")
    try:
        specs = [plan.backend.first_accepted(plan.examples(key)) for key in keys]
        timing = dispatcher.time(specs, plan.sizes["final"], "charge")
    except (StoppedError, OptbenchError):
        raise
    except (Exception, SystemExit) as error:
        message = f"the steps could not be timed: {describe_crash(error)}"
        raise OptbenchError(message, _HINT) from error
    for (workload, label), seconds in zip(keys, timing.seconds, strict=True):
        if not math.isfinite(seconds):
            message = f"{label} diverges at once on {workload}, so its steps cannot be timed"
            raise OptbenchError(message, _HINT)
    return timing


def _on_known_clock(budget_ids: list[str], timing: Timing, known: Costs) -> Costs:
    """The missing costs. The known ones were timed too, which shows how the clock has changed."""
    changes = {}
    for place, budget_id in enumerate(budget_ids):
        if budget_id in known:
            changes[place] = (known[budget_id].step_seconds or 0) / timing.seconds[place]
    # A built-in's reading is the surer, as a PyTorch class's is a product of three.
    of_built_ins = [change for place, change in changes.items() if place not in timing.yardsticks]
    change = statistics.geometric_mean(of_built_ins or list(changes.values()) or [1])
    new_clock = StepCost(timed_on=timing.hardware, timing_id=uuid.uuid4().hex)
    clock = next(iter(known.values()), new_clock)
    if clock.timed_on != timing.hardware:
        logger.warning(
            "the stored lengths were set on %s; the new ones follow from how their costs compare "
            "on %s, which may differ",
            clock.timed_on,
            timing.hardware,
        )
    costs = {}
    for place, budget_id in enumerate(budget_ids):
        if budget_id in known:
            continue
        seconds = {"step_seconds": change * timing.seconds[place]}
        if place in timing.yardsticks:
            seconds["bridge_step_seconds"] = change * timing.yardsticks[place]
        costs[budget_id] = StepCost(timed_on=clock.timed_on, timing_id=clock.timing_id, **seconds)
    return costs
