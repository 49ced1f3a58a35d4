"""The runs that a recipe asks for, given what has been stored so far."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from optbench.data.dataset import Dataset
from optbench.data.load import Datasets
from optbench.errors import InputError, logger, suggest
from optbench.recipe import plugins
from optbench.recipe.load import made_adaptive
from optbench.recipe.resolved import Recipe, Workload
from optbench.recipe.schema import MAX_RUNS
from optbench.recipe.spaces import runs_in_full
from optbench.search import adaptive, halton
from optbench.search.trials import Loss, Standing, Trial, tuning_seed
from optbench.store.ids import content_id
from optbench.store.records import Record
from optbench.study.identity import cost_id, essence, identify_type, identify_workload, located
from optbench.training.spec import RunSpec, TaskSpec

if TYPE_CHECKING:
    from optbench.study.spaces import Coverage

RecordOf = Callable[[str], Record | None]
Key = tuple[str, str]  # a workload's name and a label


class Plan:
    """`only` names the labels that are to be trained. The others are planned all the same.

    An adaptive search reads its optimizer's function. `before_import` is called before any is
    imported, since a plug-in may start JAX.
    """

    def __init__(
        self,
        recipe: Recipe,
        only: Iterable[str] = (),
        datasets: Datasets | None = None,
        before_import: Callable[[], None] = lambda: None,
    ) -> None:
        plugins.forget()
        self.recipe, self.datasets = recipe, datasets or Datasets()
        workloads = recipe.workloads
        self.entries = {(n, x): e for n, w in workloads.items() for x, e in w.optimizers.items()}
        known = {label for _, label in self.entries}
        self.labels = ({only} if isinstance(only, str) else set(only)) or known
        for label in sorted(self.labels - known):
            message = f"the recipe has no optimizer `{label}`"
            raise InputError(message, suggest(label, known), "--only")
        self.coverage: dict[Key, Coverage] = {}
        self._count_runs()  # before any data is loaded for a recipe that is too large

        def try_out(workload: Workload, task: TaskSpec, stand_in: Dataset) -> None:
            before_import()
            from optbench.study.preflight import check_task  # it imports JAX

            check_task(workload, task, stand_in)

        self.tasks = {n: identify_workload(w, self.datasets, try_out) for n, w in workloads.items()}
        self.types = {(n, label): identify_type(workloads[n], label) for n, label in self.entries}
        if recipe.tune.method == "adaptive" or any(e.auto_arguments for e in recipe.entries):
            before_import()
            self._read_functions()
            self._count_runs()
        self._specs: dict[tuple[Key, str, int], RunSpec] = {}  # each is planned many times
        self.planned: dict[str, RunSpec] = {}  # by id

    def _read_functions(self) -> None:
        from optbench.study import spaces  # it imports JAX

        for (name, label), entry in self.entries.items():
            if entry.auto_arguments:
                with located(self.recipe.workloads[name], "optimizers", label):
                    function = spaces.function_of(entry, self.types[name, label])
                if spaces.searched_arguments(entry, function):
                    self.recipe = made_adaptive(self.recipe)
                for key in spaces.optional_arguments(entry, function):
                    logger.warning(
                        "%s's `%s` gets the text `auto`, since its default is not a number; to "
                        "search it, give it a range",
                        *(label, key),
                    )
        for name, label in self.entries if self.recipe.tune.method == "adaptive" else ():
            with located(self.recipe.workloads[name], "optimizers", label):
                entry = self.entries[name, label]
                function = spaces.function_of(entry, self.types[name, label])
                self.coverage[name, label] = spaces.cover(entry, function, self.tasks[name])
        self.entries |= {key: coverage.entry for key, coverage in self.coverage.items()}

    def _count_runs(self) -> None:
        """The numbers of runs, if every search goes to its cap and has a winner."""
        recipe, tune, trials = self.recipe, self.recipe.tune, 0
        for entry in self.entries.values():
            count = halton.count_trials(entry.space, tune.trials)
            trials += min(count, tune.trials) if tune.method == "adaptive" else count
        self.sizes = {"tune": trials * tune.repeats, "final": len(self.entries) * len(recipe.seeds)}
        if (total := sum(self.sizes.values())) > MAX_RUNS:
            raise InputError(
                f"the recipe asks for {total:,} runs, and the limit is {MAX_RUNS:,}",
                "use fewer trials, grid points or seeds, or split the recipe",
                recipe.source.where("optimizers"),
            )

    def runs(self, record_of: RecordOf = lambda run_id: None) -> list[RunSpec]:
        """Every run that is known so far, trials first. A search ends before its final runs."""
        specs = [spec for key in self.entries for spec in self._runs(key, record_of)]
        return sorted(specs, key=lambda spec: spec.phase == "final")

    def _runs(self, key: Key, record_of: RecordOf) -> Iterator[RunSpec]:
        standings = self.standings(key, record_of)
        for repeat, standing in enumerate(standings):
            yield from (self.spec(key, repeat, trial) for trial in standing.trials)
        for index, seed in enumerate(self.recipe.seeds):
            repeat = index % self.recipe.tune.repeats
            if winner := standings[repeat].winner if standings else Trial(0, {}):
                yield self.spec(key, repeat, winner, seed)

    def standings(self, key: Key, record_of: RecordOf) -> list[Standing]:
        """Each of an optimizer's independent searches. It has none if nothing is searched."""
        workload = self.recipe.workloads[key[0]]

        def loss(repeat: int) -> Loss:
            return lambda trial: _loss(record_of(self.spec(key, repeat, trial).run_id), workload)

        repeats = self.recipe.tune.repeats if self.entries[key].space else 0
        return [self._search(key, repeat, loss(repeat)) for repeat in range(repeats)]

    def _search(self, key: Key, repeat: int, loss: Loss) -> Standing:
        tune, space = self.recipe.tune, self.entries[key].space
        seed = tuning_seed(tune, repeat)
        if tune.method != "adaptive":
            return halton.search(halton.trial_points(space, tune.trials, str(seed)), loss)
        if runs_in_full([part.to_dict() for part in space.values()], tune.start_trials):
            points = halton.trial_points(space, 0, "")
            standing = halton.search(points[: tune.trials], loss)
            cut_short = standing.winner and len(points) > tune.trials
            return standing._replace(converged=False) if cut_short else standing
        # These are `halton`'s first points, so a study that turns adaptive keeps its trials.
        stated = {name: part for name, part in space.items() if part.kind != "auto"}
        starts = halton.trial_points(stated, tune.start_trials, str(seed))[: tune.start_trials]
        return adaptive.search(self.coverage[key].axes, starts, tune.trials, seed, loss)

    def spec(self, key: Key, repeat: int, trial: Trial, seed: int | None = None) -> RunSpec:
        """A trial's own run, or with `seed` a final run at its settings."""
        seed = tuning_seed(self.recipe.tune, repeat, trial) if seed is None else seed
        if (known := (key, repr((repeat, trial)), seed)) not in self._specs:
            task, identity = self.tasks[key[0]], self.types[key]
            settings = self.entries[key].at(trial.point)
            optimizer = essence(settings, identity)
            self._specs[known] = RunSpec(
                run_id=content_id(task.id, optimizer, seed),
                task=task,
                optimizer=settings,
                identity=identity,
                seed=seed,
                workload=key[0],
                label=key[1],
                repeat=repeat,
                trial=trial.number if trial.point else None,
                point=trial.point,
                cost_id=cost_id(task, optimizer),
            )
            if key[1] in self.labels or self._specs[known].run_id not in self.planned:
                self.planned[self._specs[known].run_id] = self._specs[known]
        return self._specs[known]


def _loss(record: Record | None, workload: Workload) -> float | None:
    """What a search minimises: a trial's result on the validation split."""
    if record is None or record.status == "unfinished":
        return None
    metric, goal = workload.selection
    value = record.result(metric)
    return math.inf if value is None else value * (1 if goal == "min" else -1)
