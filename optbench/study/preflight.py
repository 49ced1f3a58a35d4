"""Which runs the backend is asked to check before any training."""

from collections.abc import Container, Sequence

from optbench.backends.options import Options
from optbench.store.spec import RunSpec
from optbench.study.plan import Plan
from optbench.study.searches import Key


def check_settings(plan: Plan, trained: Container[str] = ()) -> None:
    """Raise `InputError`, with file and line, for a setting that cannot work.

    An optimizer whose first runs are among the `trained` ids has shown that it works.
    """
    first_runs: dict[Key, list[RunSpec]] = {key: [] for key in plan.entries}
    for spec in plan.first_runs():
        first_runs[spec.workload, spec.label].append(spec)
    for name, workload in plan.recipe.workloads.items():
        to_check = []
        for label in workload.optimizers:
            specs = first_runs[name, label]
            if label in plan.labels and not all(spec.run_id in trained for spec in specs):
                to_check += specs
        plan.backend.check(workload, plan.tasks[name], to_check)


def check_options(plan: Plan, options: Options) -> None:
    """Raise `InputError` for an optimizer that cannot be trained with the command's flags."""
    specs = distinct_steps([spec for spec in plan.first_runs() if spec.label in plan.labels])
    for name, workload in plan.recipe.workloads.items():
        own = [spec for spec in specs if spec.workload == name]
        plan.backend.check_options(workload, own, options)


def distinct_steps(specs: Sequence[RunSpec]) -> list[RunSpec]:
    """One run for each kind of step among these."""
    return list({spec.cost_id: spec for spec in specs}.values())
