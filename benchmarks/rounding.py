"""How far the suite's shipped runs move when they are trained again, which sets the check's limits.

`python -m benchmarks.rounding` trains the first seed of every baseline on every workload. Give it
another jax, or other XLA_FLAGS, to see what rounding does. It then raises each learning rate by a
quarter, to see what the check would catch.
"""

import tempfile
from pathlib import Path

import pandas as pd

from optbench import load_recipe
from optbench.backends.control import Control
from optbench.backends.options import Options
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder
from optbench.study.baselines import Baselines, open_baselines
from optbench.study.dispatch import dispatching
from optbench.study.plan import Plan


def _faster(spec: RunSpec, factor: float) -> RunSpec:
    rate = {"learning_rate": spec.optimizer.learning_rate * factor}
    return spec.model_copy(update={"optimizer": spec.optimizer.model_copy(update=rate)})


def main() -> None:
    plan = Plan(load_recipe("suite"))
    (study,) = open_baselines(plan.recipe)
    records = {run_id: study.trainings(run_id)[-1][0] for run_id in study.result_hashes}
    specs = [spec for spec in plan.runs(records.get) if spec.seed == plan.recipe.seeds[0]]
    for factor in (1, 1.25):
        with tempfile.TemporaryDirectory() as scratch:
            folder = StudyFolder(Path(scratch))
            with dispatching(plan.backend, Options(), folder, Control()) as dispatcher:
                trained = dispatcher.train([_faster(spec, factor) for spec in specs], len(specs))
                again = {spec.run_id: record for spec, record in trained}
        baselines = Baselines([study], plan, records.get)
        baselines.judge(again)
        table = pd.DataFrame(
            {
                "workload": x.workload,
                "optimizer": x.label,
                **dict(baselines.facts([x], "")["retrained"]),
            }
            for x in specs
        )
        print(f"At {factor} times the learning rate, {table.agrees.sum()} of {len(table)} agree:")
        print(table.to_string(index=False), end="\n\n")


if __name__ == "__main__":
    main()
