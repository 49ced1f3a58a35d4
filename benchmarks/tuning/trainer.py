"""Final losses from optbench's own training step, without a study's files around each run."""

import json
import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import optbench
from benchmarks.tuning.workloads import write_recipe
from optbench.backends.jax.devices.startup import Devices
from optbench.backends.jax.training.recording import evaluate
from optbench.backends.jax.training.stack import Stack
from optbench.backends.options import Options
from optbench.recipe.schema import MAX_SEED, OptimizerSettings
from optbench.study.plan import Plan

Point = dict[str, Any]


class Trainer:
    """One optimizer on one workload. Results are kept in `folder`, so a repeat costs nothing."""

    def __init__(self, folder: Path, workload: str, optimizer: str) -> None:
        self.optimizer = optimizer
        self._file = folder / f"{workload}_{optimizer}.jsonl"
        path = write_recipe(
            self._file.with_suffix(".yaml"), workload, optimizers={optimizer: {"learning_rate": 1}}
        )
        plan, devices = Plan(optbench.load_recipe(path)), Devices.start(Options())
        self._spec, self._compiler = plan.runs()[0], plan.backend.compiler
        self._placement = devices.placement(self._spec.task.train, len(devices.all))
        self._lanes = devices.lanes(len(devices.all))
        self._file.touch()
        self._known = dict(map(json.loads, self._file.read_text().splitlines()))

    def losses(self, runs: Iterable[tuple[Point, int]]) -> list[float]:
        """The last `val_loss` of each point with its seed, or infinity if it diverged."""
        keys = [json.dumps(run, sort_keys=True) for run in runs]
        missing = [key for key in dict.fromkeys(keys) if key not in self._known]
        with ThreadPoolExecutor(self._lanes) as pool, self._file.open("a") as file:
            for key, loss in zip(missing, pool.map(self._train, missing), strict=True):
                self._known[key] = loss
                print(json.dumps([key, loss]), file=file)
        return [self._known[key] for key in keys]

    def _train(self, key: str) -> float:
        point, seed = json.loads(key)
        settings = OptimizerSettings(type=self.optimizer, **point)
        # A tuning seed, since a final run would score the test split as well.
        spec = self._spec.model_copy(update={"optimizer": settings, "seed": MAX_SEED + 1 + seed})
        stack = Stack([spec], self._compiler.step(spec, self._placement))
        (row,), _ = evaluate(stack.advance_to(spec.task.steps), stack.runs)
        return math.inf if row["val_loss"] is None else row["val_loss"]
