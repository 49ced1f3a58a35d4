"""The ids of releases that hashed a plug-in's secret arguments, so that their runs still count."""

from optbench.common import credentials
from optbench.recipe.spaces import substitute
from optbench.store.ids import content_id
from optbench.store.spec import RunSpec, TaskSpec
from optbench.study.identity import cost_id, family_id, stated
from optbench.study.lengths import lasting
from optbench.study.plan import Key, Plan


def _family(plan: Plan, workload: str, task: TaskSpec) -> str:
    return family_id(plan.recipe.workloads[workload], task, lambda settings: settings)


def run_ids_of(plan: Plan, spec: RunSpec) -> list[str]:
    """A run's id, and then the one that it had, if that is another."""
    if not credentials.IN_USE.values:
        return [spec.run_id]
    task = spec.task.model_copy(update={"family": _family(plan, spec.workload, spec.task)})
    task = lasting(plan.recipe.workloads[spec.workload], task, task.steps)
    optimizer = stated(spec.optimizer, plan.types[spec.workload, spec.label])
    former = content_id(task.id, optimizer, spec.seed)
    return list(dict.fromkeys([spec.run_id, former]))


def former_pace_id(plan: Plan, key: Key) -> str:
    entry = plan.entries[key]
    settings = stated(entry.at(next(entry.extremes())), plan.types[key])
    unsearched = substitute(settings, dict.fromkeys(entry.space))
    return cost_id(_family(plan, key[0], plan.tasks[key[0]]), unsearched)
