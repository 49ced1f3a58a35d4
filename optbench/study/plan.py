"""The runs that a recipe asks for, given what has been stored so far."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from optbench.data.load import Datasets
from optbench.errors import InputError
from optbench.recipe.located import dotted
from optbench.recipe.resolved import Recipe, Workload
from optbench.recipe.schema import MAX_RUNS, MAX_SEED
from optbench.recipe.spaces import leaves
from optbench.store.ids import content_id
from optbench.store.run_folder import Record, is_settled
from optbench.study.identity import cost_id, essence, identify_type, identify_workload
from optbench.study.search import count_trials, trial_points
from optbench.training.job import Job


@dataclass(frozen=True)
class PlannedRun:
    job: Job
    workload: str
    optimizer: str
    trial: int | None
    repeat: int
    cost_id: str
    point: dict[str, Any]  # the searched values

    @property
    def run_id(self) -> str:
        return self.job.run_id

    @property
    def phase(self) -> str:
        return "final" if self.job.final else "tune"

    def row(self) -> dict[str, Any]:
        """What the tables need to know beyond the run's own record."""
        settings = self.job.optimizer.model_dump(exclude_defaults=True)
        flat = {dotted(path): value for path, value in leaves(settings)}
        return {
            "run_id": self.run_id,
            "workload": self.workload,
            "optimizer": self.optimizer,
            "phase": self.phase,
            "trial": self.trial,
            "seed": self.job.seed,
            "repeat": self.repeat,
            "planned_steps": self.job.task.steps,
            "cost_id": self.cost_id,
            "hyperparameters": flat | {k: v for k, v in self.point.items() if k not in flat},
        }


def count_runs(recipe: Recipe) -> tuple[int, int]:
    """The numbers of tuning and final runs, if no search ends without a winner."""
    entries = [entry for w in recipe.workloads.values() for entry in w.optimizers.values()]
    trials = sum(count_trials(entry.space, recipe.tune.trials) for entry in entries)
    return trials * recipe.tune.repeats, len(entries) * len(recipe.seeds)


class Plan:
    def __init__(self, recipe: Recipe, datasets: Datasets) -> None:
        if (total := sum(count_runs(recipe))) > MAX_RUNS:
            raise InputError(
                f"the recipe asks for {total:,} runs, and the limit is {MAX_RUNS:,}",
                "use fewer trials, grid points or seeds, or split the recipe",
                recipe.source.where("optimizers"),
            )
        self.recipe = recipe
        self.facts = {n: identify_workload(w, datasets) for n, w in recipe.workloads.items()}
        self.types = {(w.name, label): identify_type(w, label) for w, label in self.entries()}
        self.tuning = [run for w, label in self.entries() for run in self._trials(w, label)]

    def entries(self) -> Iterator[tuple[Workload, str]]:
        for workload in self.recipe.workloads.values():
            for label in workload.optimizers:
                yield workload, label

    def _run(
        self, workload: Workload, label: str, point: dict[str, Any], seed: int, **place: Any
    ) -> PlannedRun:
        task, settings = self.facts[workload.name].task, workload.optimizers[label].at(point)
        identity = self.types[workload.name, label]
        optimizer = essence(settings, identity)
        run_id = content_id(task.id, optimizer, seed)
        job = Job(
            run_id=run_id,
            task=task,
            optimizer=settings,
            identity=identity,
            seed=seed,
            final=seed <= MAX_SEED,
        )
        cost = cost_id(task, optimizer)
        return PlannedRun(job, workload.name, label, cost_id=cost, point=point, **place)

    def _trials(self, workload: Workload, label: str) -> Iterator[PlannedRun]:
        tune = self.recipe.tune
        for repeat in range(tune.repeats):
            seed = MAX_SEED + 1 + 1000 * tune.seed + repeat
            points = trial_points(workload.optimizers[label].space, tune.trials, str(seed))
            for trial, point in enumerate(points):
                yield self._run(workload, label, point, seed, trial=trial, repeat=repeat)

    def finals(self, records: dict[str, Record | None]) -> list[PlannedRun]:
        """The final runs of every optimizer that needs no search or whose search is over."""
        searches: dict[tuple[str, str, int], list[PlannedRun]] = {}
        for run in self.tuning:
            searches.setdefault((run.workload, run.optimizer, run.repeat), []).append(run)
        runs = []
        for workload, label in self.entries():
            repeats = range(self.recipe.tune.repeats)
            trials = [searches.get((workload.name, label, repeat), []) for repeat in repeats]
            winners = [_winner(search, records, workload) for search in trials]
            for index, seed in enumerate(self.recipe.seeds):
                repeat = index % len(repeats)
                if winner := winners[repeat]:
                    point, trial = winner.point, winner.trial
                    runs.append(self._run(workload, label, point, seed, trial=trial, repeat=repeat))
                elif not trials[repeat]:
                    runs.append(self._run(workload, label, {}, seed, trial=None, repeat=repeat))
        return runs


def _winner(
    trials: list[PlannedRun], records: dict[str, Record | None], workload: Workload
) -> PlannedRun | None:
    """The best trial on the validation split at the last step; the earliest among equals."""
    metric, goal = workload.selection
    scores = {}
    for index, trial in enumerate(trials):
        record = records.get(trial.run_id)
        if record is None or not (is_settled(record) or record["status"] == "failed"):
            return None
        if record["status"] == "finished" and record["metrics"][-1].get(metric) is not None:
            scores[index] = record["metrics"][-1][metric] * (1 if goal == "min" else -1)
    return trials[min(scores, key=scores.__getitem__)] if scores else None
