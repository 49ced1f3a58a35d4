"""Searches and runs in optbench's own training loop, without a study's files around them."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import optbench
from benchmarks.tuning.problem import Found, Problem
from benchmarks.tuning.workloads import write_recipe
from optbench.backends.control import Control
from optbench.backends.jax.devices.startup import Devices
from optbench.backends.jax.training.loop import train
from optbench.backends.options import Options
from optbench.store.records import Record
from optbench.store.spec import RunSpec
from optbench.study.plan import Plan
from optbench.study.search.trials import Point, Trial


class Trainer(Problem):
    """One optimizer on one workload. Each of its searches is one of the recipe's repeats."""

    def __init__(self, folder: Path, workload: str, optimizer: dict[str, Any], **keys: Any) -> None:
        path = write_recipe(folder / "recipe.yaml", workload, optimizers={"it": optimizer}, **keys)
        self._plan = Plan(optbench.load_recipe(path))
        (self._key,) = self._plan.entries
        self._records: dict[str, Record] = {}
        self._task = self._plan.task(self._key)
        self._placement = Devices.start(Options(devices=1)).placement(self._task.train, 1)
        self.axes = self._plan.coverage[self._key].axes

    def search(self, number: int, cap: int) -> Found:
        recipe = self._plan.recipe
        self._plan.recipe = replace(recipe, tune=recipe.tune.model_copy(update={"trials": cap}))

        def outcome_of(trial: Trial) -> Any:
            self._record(self._plan.spec(self._key, number, trial))
            return self._plan.searches.outcome(self._records.get, self._key, number, trial)

        result = self._plan.searches.search(self._key, number, outcome_of, [])
        specs = [self._plan.spec(self._key, number, trial) for trial in result.trials]
        records = [self._records[spec.run_id] for spec in specs]
        cost = sum(record.steps for record in records) / self._task.steps
        pairs = zip(result.trials, records, strict=True)
        start = next(trial.point for trial, record in pairs if record.status != "stopped")
        assert result.winner is not None
        return Found(result.winner.point, cost, bool(result.converged), start)

    def losses(self, point: Point, seeds: Iterable[int]) -> list[float]:
        losses = []
        for seed in seeds:
            # The seed of a trial that no search comes to. A final run would score the test split.
            trial = Trial(1_000_000 + seed, point, own_seed=True)
            result = self._record(self._plan.spec(self._key, 0, trial)).result("val_loss")
            if result is None:
                result = math.inf
            losses.append(result)
        return losses

    def _record(self, spec: RunSpec) -> Record:
        if spec.run_id not in self._records:
            compiler = self._plan.backend.compiler
            ((_, record),) = train([spec], 1, compiler, self._placement, None, Control())
            if record.status == "failed":
                raise RuntimeError(record.error)
            self._records[spec.run_id] = record
        return self._records[spec.run_id]
