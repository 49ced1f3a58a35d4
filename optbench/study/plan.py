"""The runs that a recipe asks for, given what has been stored so far."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from optbench.backends.running import running
from optbench.common.errors import InputError, logger, suggest
from optbench.common.metrics import sign_of
from optbench.data.dataset import Dataset
from optbench.data.load import Datasets
from optbench.recipe import plugins
from optbench.recipe.load import made_adaptive
from optbench.recipe.resolved import Recipe, Workload
from optbench.recipe.schema import MAX_RUNS, OptimizerSettings
from optbench.recipe.spaces import runs_in_full, substitute
from optbench.store.ids import content_id
from optbench.store.records import Record, StepCost
from optbench.store.spec import RunSpec, TaskSpec
from optbench.study.identity import (
    cost_id,
    hashed_settings,
    identify_type,
    identify_workload,
    located,
)
from optbench.study.lengths import lasting
from optbench.study.search import adaptive, halton
from optbench.study.search.trials import Loss, SearchResult, Trial, tuning_seed

if TYPE_CHECKING:
    from optbench.study.spaces import Coverage

RecordOf = Callable[[str], Record | None]
Key = tuple[str, str]  # a workload's name and a label
Searches = dict[Key, list[SearchResult]]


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
        self.paces: Mapping[str, StepCost] = {}
        self._count_runs()  # before any data is loaded for a recipe that is too large

        def try_out(workload: Workload, task: TaskSpec, data: Dataset) -> int:
            before_import()
            from optbench.study.preflight import check_task  # it imports JAX

            return check_task(workload, task, data)

        self.tasks = {n: identify_workload(w, self.datasets, try_out) for n, w in workloads.items()}
        self.types = {(n, label): identify_type(workloads[n], label) for n, label in self.entries}
        if recipe.tune.method == "adaptive" or any(e.auto_arguments for e in recipe.entries):
            before_import()
            self._read_functions()
            self._count_runs()
        self._check_searches()
        self._specs: dict[tuple[Key, str, int], RunSpec] = {}  # each is planned many times
        self.planned: dict[str, RunSpec] = {}  # by id

    def set_paces(self, paces: Mapping[str, StepCost]) -> None:
        """Give each optimizer the steps that `seconds` allow. Until then it has a stand-in."""
        self.paces, self._specs, self.planned = paces, {}, {}
        self._cover()

    def pace_id(self, key: Key) -> str:
        """Equal wherever an optimizer's step costs the same, whatever the length and the ranges."""
        entry = self.entries[key]
        settings = hashed_settings(entry.at(next(entry.extremes())), self.types[key])
        unsearched = substitute(settings, dict.fromkeys(entry.space))
        return cost_id(self.tasks[key[0]].family, unsearched)

    def pace(self, key: Key) -> StepCost | None:
        timed = self.paces and self.tasks[key[0]].train.seconds
        if not timed:
            return None
        return self.paces.get(self.pace_id(key))

    def task(self, key: Key) -> TaskSpec:
        task, pace = self.tasks[key[0]], self.pace(key)
        if not (task.train.seconds and pace and pace.step_seconds):
            return task
        steps = round(task.train.seconds / pace.step_seconds)
        return lasting(self.recipe.workloads[key[0]], task, steps)

    def searched_at(self, key: Key) -> Key:
        """Whose winners an optimizer's final runs have."""
        if self.entries[key].space:
            return (self.recipe.tune.workload or key[0], key[1])
        return key

    def _check_searches(self) -> None:
        for key, entry in self.entries.items():
            workload, (tuned, label) = self.recipe.workloads[key[0]], self.searched_at(key)
            there = self.entries.get((tuned, label))
            if not there or (set(there.space), self.types[tuned, label]) != (
                set(entry.space),
                self.types[key],
            ):
                message = f"{label} on {key[0]} cannot take its settings from {tuned}"
                hint = "give it the same type and searched keys on both, or fixed settings"
                raise InputError(message, hint, self.recipe.source.where("tune", "workload"))
            warmup, lengths = entry.space.get("schedule.warmup"), map(self._length, (key[0], tuned))
            if warmup and any(type(x) is not str for x in warmup.values) and operator.lt(*lengths):
                raise InputError(
                    f"{label}'s warm-up is searched in steps on {tuned}, and may not fit {key[0]}",
                    "tune on the shortest workload, or search percentages: `{grid: [5%, 20%]}`",
                    self.recipe.source.where("tune", "workload"),
                )
            for name, space in entry.space.items() if workload.train.seconds else ():
                free = name.partition(".")[0] in OptimizerSettings.model_fields
                reals = not space.integer and all(type(x) is float or x == 0 for x in space.values)
                if not (free or reals or (space.kind.endswith("uniform") and not space.integer)):
                    raise InputError(
                        f"`{name}` may change the cost of {label}'s step, so it cannot be searched "
                        "under `train.seconds`",
                        "give each value a label of its own; write a real number as 10.0",
                        workload.source.where("optimizers", label, *name.split(".")),
                    )

    def _length(self, workload: str) -> tuple[int, float]:
        return self.tasks[workload].steps, self.tasks[workload].train.seconds or 0

    def _read_functions(self) -> None:
        from optbench.study import spaces  # it imports JAX

        for (name, label), entry in self.entries.items():
            if entry.auto_arguments:
                with located(self.recipe.workloads[name], "optimizers", label), running(label):
                    function = spaces.function_of(entry, self.types[name, label])
                if spaces.searched_arguments(entry, function):
                    self.recipe = made_adaptive(self.recipe)
                for key in spaces.optional_arguments(entry, function):
                    logger.warning(
                        "%s's `%s` gets the text `auto`, since its default is not a number; to "
                        "search it, give it a range",
                        *(label, key),
                    )
        self._cover()

    def _cover(self) -> None:
        for name, label in self.entries if self.recipe.tune.method == "adaptive" else ():
            from optbench.study import spaces

            with located(workload := self.recipe.workloads[name], "optimizers", label):
                entry, task = workload.optimizers[label], self.task((name, label))
                function = spaces.function_of(entry, self.types[name, label])
                self.coverage[name, label] = spaces.cover(entry, function, task)
        self.entries |= {key: coverage.entry for key, coverage in self.coverage.items()}

    def _count_runs(self) -> None:
        """The numbers of runs, if every search goes to its cap and has a winner."""
        recipe, tune, trials = self.recipe, self.recipe.tune, 0
        for key, entry in self.entries.items():
            count = halton.count_trials(entry.space, tune.trials) * (self.searched_at(key) == key)
            trials += min(count, tune.trials) if tune.method == "adaptive" else count
        self.sizes = {"tune": trials * tune.repeats, "final": len(self.entries) * len(recipe.seeds)}
        total = sum(self.sizes.values())
        if total > MAX_RUNS:
            raise InputError(
                f"the recipe asks for {total:,} runs, and the limit is {MAX_RUNS:,}",
                "use fewer trials, grid points or seeds, or split the recipe",
                recipe.source.where("optimizers"),
            )

    def runs(self, record_of: RecordOf = lambda run_id: None) -> list[RunSpec]:
        """Every run that is known so far, trials first. A search ends before its final runs."""
        searches = self.searches(record_of)
        specs = [spec for key in self.entries for spec in self._runs(key, searches)]
        return sorted(specs, key=lambda spec: spec.phase == "final")

    def first_runs(self) -> list[RunSpec]:
        """For checks: the runs that are known at first, or one like those that wait for others."""
        specs = self.runs()
        begun = {(spec.workload, spec.label) for spec in specs}
        waiting = [(key, entry) for key, entry in self.entries.items() if key not in begun]
        return specs + [self.spec(key, 0, Trial(0, next(x.extremes()))) for key, x in waiting]

    def examples(self, key: Key) -> Iterator[RunSpec]:
        """Runs that can stand for an optimizer's. The first have a rate too low to diverge."""
        entry = self.entries[key]
        points = list(entry.extremes())
        ranges = {name: part for name, part in entry.space.items() if part.kind != "auto"}
        points.append(points[0] | {name: part.at(0.5) for name, part in ranges.items()})
        specs = [self.spec(key, 0, Trial(0, point)) for point in points]
        for spec in specs:
            slow = spec.optimizer.model_copy(update={"learning_rate": 1e-6})
            yield spec.model_copy(update={"optimizer": slow})
        yield from specs

    def _runs(self, key: Key, searches: Searches) -> Iterator[RunSpec]:
        for repeat, standing in enumerate(searches[key]):
            yield from (self.spec(key, repeat, trial) for trial in standing.trials)
        standings = searches[self.searched_at(key)]
        for index, seed in enumerate(self.recipe.seeds):
            repeat = index % self.recipe.tune.repeats
            if standings:
                winner = standings[repeat].winner
            else:
                winner = Trial(0, {})
            if winner:
                yield self.spec(key, repeat, winner, seed)

    def searches(self, record_of: RecordOf) -> Searches:
        """Each optimizer's independent searches. It has none if nothing is searched there."""
        found: Searches = {}

        def loss(key: Key, repeat: int) -> Loss:
            workload = self.recipe.workloads[key[0]]
            return lambda trial: _loss(record_of(self.spec(key, repeat, trial).run_id), workload)

        for key, entry in self.entries.items():
            repeats = 0
            if entry.space and self.searched_at(key) == key:
                repeats = self.recipe.tune.repeats
            starts = [found[start] for start in self.warm_starts(key)]
            found[key] = [
                self._search(key, repeat, loss(key, repeat), [own[repeat] for own in starts])
                for repeat in range(repeats)
            ]
        return found

    def warm_starts(self, key: Key) -> list[Key]:
        """The searches over the same settings from whose winners this one starts."""
        tune, space = self.recipe.tune, self.entries[key].space
        if tune.method != "adaptive" or tune.workload or not space or self._in_full(key):
            return []

        def kind(key: Key) -> object:
            axes = {x.key: (x.scale, x.choices) for x in self.coverage[key].axes}
            return self.types[key], axes, self.recipe.workloads[key[0]].selection

        earlier = [(name, key[1]) for name in self.recipe.workloads[key[0]].warm_start]
        return [start for start in earlier if start in self.entries and kind(start) == kind(key)]

    def _in_full(self, key: Key) -> bool:
        spaces = [part.to_dict() for part in self.entries[key].space.values()]
        return runs_in_full(spaces, self.recipe.tune.start_trials)

    def _search(
        self, key: Key, repeat: int, loss: Loss, earlier: list[SearchResult]
    ) -> SearchResult:
        tune, space = self.recipe.tune, self.entries[key].space
        seed = tuning_seed(tune, repeat)
        if tune.method != "adaptive":
            return halton.search(halton.trial_points(space, tune.trials, str(seed)), loss)
        if self._in_full(key):
            points = halton.trial_points(space, 0, "")
            standing = halton.search(points[: tune.trials], loss)
            cut_short = standing.winner and len(points) > tune.trials
            if cut_short:
                return standing._replace(converged=False)
            return standing
        # These are `halton`'s first points, so a study that turns adaptive keeps its trials.
        stated = {name: part for name, part in space.items() if part.kind != "auto"}
        starts = halton.trial_points(stated, tune.start_trials, str(seed))[: tune.start_trials]
        return adaptive.search(self.coverage[key].axes, starts, tune.trials, seed, loss, earlier)

    def spec(self, key: Key, repeat: int, trial: Trial, seed: int | None = None) -> RunSpec:
        """A trial's own run, or with `seed` a final run at its settings."""
        if seed is None:
            seed = tuning_seed(self.recipe.tune, repeat, trial)
        known = (key, repr((repeat, trial)), seed)
        if known not in self._specs:
            task, identity = self.task(key), self.types[key]
            settings = self.entries[key].at(trial.point)
            optimizer = hashed_settings(settings, identity)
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
                cost_id=cost_id(task.id, optimizer),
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
    if value is None:
        return math.inf
    return value * sign_of(goal)
