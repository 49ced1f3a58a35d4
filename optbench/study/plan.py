"""The runs that a recipe asks for, given what has been stored so far."""

import math
from collections.abc import Callable, Iterable, Iterator

from optbench.data.load import Datasets
from optbench.errors import InputError, suggest
from optbench.recipe.resolved import Recipe, Workload
from optbench.recipe.schema import MAX_RUNS
from optbench.search import halton
from optbench.search.trials import Trial, tuning_seed
from optbench.store.ids import content_id
from optbench.store.records import Record
from optbench.study.identity import cost_id, essence, identify_type, identify_workload
from optbench.training.spec import RunSpec

RecordOf = Callable[[str], Record | None]


class Plan:
    """`only` names the labels that are to be trained. The others are planned all the same."""

    def __init__(self, recipe: Recipe, only: Iterable[str] = ()) -> None:
        self.recipe, self.datasets = recipe, Datasets()
        entries = [(w, label) for w in recipe.workloads.values() for label in w.optimizers]
        known = {label for _, label in entries}
        self.labels = ({only} if isinstance(only, str) else set(only)) or known
        for label in sorted(self.labels - known):
            message = f"the recipe has no optimizer `{label}`"
            raise InputError(message, suggest(label, known), "--only")
        tune = recipe.tune
        self.trials = {
            (w.name, label): halton.count_trials(w.optimizers[label].space, tune.trials)
            for w, label in entries
        }
        # The numbers of runs, if no search ends without a winner.
        trials = sum(self.trials.values()) * tune.repeats
        self.sizes = {"tune": trials, "final": len(entries) * len(recipe.seeds)}
        if (total := sum(self.sizes.values())) > MAX_RUNS:
            raise InputError(
                f"the recipe asks for {total:,} runs, and the limit is {MAX_RUNS:,}",
                "use fewer trials, grid points or seeds, or split the recipe",
                recipe.source.where("optimizers"),
            )
        self.tasks = {n: identify_workload(w, self.datasets) for n, w in recipe.workloads.items()}
        self.types = {(w.name, label): identify_type(w, label) for w, label in entries}
        self._specs: dict[tuple[str, str, str, int], RunSpec] = {}  # each is planned many times

    def runs(self, record_of: RecordOf = lambda run_id: None) -> list[RunSpec]:
        """Every run that is known so far, trials first. A search ends before its final runs."""
        workloads = self.recipe.workloads
        specs = [s for name, x in self.types for s in self._runs(workloads[name], x, record_of)]
        return sorted(specs, key=lambda spec: spec.phase == "final")

    def _runs(self, workload: Workload, label: str, record_of: RecordOf) -> Iterator[RunSpec]:
        tune, entry = self.recipe.tune, workload.optimizers[label]

        def spec(trial: Trial, seed: int | None = None) -> RunSpec:
            seed = tuning_seed(tune, trial.repeat) if seed is None else seed
            if (key := (workload.name, label, repr(trial), seed)) not in self._specs:
                self._specs[key] = self._spec(workload, label, trial, seed)
            return self._specs[key]

        trials, winners = halton.search(
            entry.space, tune, lambda trial: _loss(record_of(spec(trial).run_id), workload)
        )
        yield from map(spec, trials)
        for index, seed in enumerate(self.recipe.seeds):
            repeat = index % tune.repeats
            if repeat in winners or not entry.space:
                yield spec(winners.get(repeat, Trial(repeat, 0, {})), seed)

    def _spec(self, workload: Workload, label: str, trial: Trial, seed: int) -> RunSpec:
        task, identity = self.tasks[workload.name], self.types[workload.name, label]
        settings = workload.optimizers[label].at(trial.point)
        optimizer = essence(settings, identity)
        return RunSpec(
            run_id=content_id(task.id, optimizer, seed),
            task=task,
            optimizer=settings,
            identity=identity,
            seed=seed,
            workload=workload.name,
            label=label,
            repeat=trial.repeat,
            trial=trial.number if trial.point else None,
            point=trial.point,
            cost_id=cost_id(task, optimizer),
        )


def _loss(record: Record | None, workload: Workload) -> float | None:
    """What a search minimises: a trial's result on the validation split at the last step."""
    if record is None or record.status == "unfinished":
        return None
    metric, goal = workload.selection
    value = record.metrics[-1].get(metric) if record.status == "finished" else None
    return math.inf if value is None else value * (1 if goal == "min" else -1)
