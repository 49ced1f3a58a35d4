"""The ids of releases that hashed a plug-in's secret arguments, so that their runs still count."""

from optbench.backends.lengths import lasting
from optbench.common import credentials
from optbench.recipe.spaces import substitute
from optbench.store.ids import content_id
from optbench.store.spec import RunSpec
from optbench.study.identity import cost_id, stated
from optbench.study.plan import Plan
from optbench.study.searches import Key


def run_ids_of(plan: Plan, spec: RunSpec) -> list[str]:
    """A run's id, and then the one that it had, if that is another."""
    if not credentials.IN_USE.values:
        return [spec.run_id]
    workload = plan.recipe.workloads[spec.workload]
    family = plan.backend.former_family(workload, spec.task)
    task = lasting(workload, spec.task.model_copy(update={"family": family}), spec.task.steps)
    optimizer = stated(spec.optimizer, plan.types[spec.workload, spec.label])
    former_id = content_id(task.id, optimizer, spec.seed)
    return list(dict.fromkeys([spec.run_id, former_id]))


def former_budget_id(plan: Plan, key: Key) -> str:
    """What `Plan.budget_id` was."""
    name, _ = key
    family = plan.backend.former_family(plan.recipe.workloads[name], plan.tasks[name])
    entry = plan.entries[key]
    settings = stated(entry.at(next(entry.extremes())), plan.types[key])
    return cost_id(family, substitute(settings, dict.fromkeys(entry.space)))
