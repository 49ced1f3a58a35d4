"""The runs that a recipe asks for, given what has been stored so far."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from optbench.backends import registry
from optbench.backends.interface import Backend, OptimizerArguments, Staleness
from optbench.backends.lengths import lasting
from optbench.backends.locating import located
from optbench.backends.running import running
from optbench.common.errors import InputError, logger, suggest
from optbench.recipe import plugins
from optbench.recipe.load import made_adaptive
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.resolved import Recipe
from optbench.recipe.schema import MAX_RUNS
from optbench.recipe.spaces import substitute
from optbench.store.ids import content_id
from optbench.store.records import StepCost
from optbench.store.spec import RunSpec, TaskSpec
from optbench.study import search_checks, spaces
from optbench.study.identity import cost_id, hashed_settings
from optbench.study.search import halton
from optbench.study.search.trials import SearchResult, Trial, tuning_seed
from optbench.study.searches import Key, RecordOf, Searches


class Plan:
    """A recipe's runs. Later trials and final runs become known as earlier trials end.

    Attributes:
        labels: The optimizers that are to be trained. The others are planned all the same.
        entries: Each optimizer's settings and search space on each workload.
        tasks: The backend's task for each workload.
        types: The backend's identity for each optimizer's type.
        coverage: What each adaptive search covers.
        sizes: The most runs that each phase can have.
        step_costs: Under `train.seconds`, the costs that set the runs' lengths, by `budget_id`.
        searches: Where the searches stand.
        planned: Every run that has been planned so far, by id.
    """

    def __init__(
        self, recipe: Recipe, only: Iterable[str] = (), backend: Backend | None = None
    ) -> None:
        plugins.forget()
        self.recipe = recipe
        self.backend = backend or registry.backend_for(recipe)
        self.entries: dict[Key, OptimizerEntry] = {}
        for name, workload in recipe.workloads.items():
            for label, entry in workload.optimizers.items():
                self.entries[name, label] = entry
        self.labels = _labels_to_train(only, {label for _, label in self.entries})
        self.coverage: dict[Key, spaces.Coverage] = {}
        self.step_costs: Mapping[str, StepCost] = {}
        self.planned: dict[str, RunSpec] = {}
        self.searches = Searches(self)
        self._specs: dict[Hashable, RunSpec] = {}  # each is asked for many times
        self._count_runs()  # before any data is loaded for a recipe that is too large

        self.tasks: dict[str, TaskSpec] = {}
        for name, workload in recipe.workloads.items():
            self.tasks[name] = self.backend.task(workload)
        self.types: dict[Key, str] = {}
        for name, label in self.entries:
            self.types[name, label] = self.backend.optimizer_identity(recipe.workloads[name], label)
        self._settle_auto_arguments()
        self._cover_searches()
        self._count_runs()
        self._check_searches()

    def staleness(self) -> Staleness:
        """The backend's judge of this plan's stored runs. Making it may import plug-ins."""
        return self.backend.staleness(self.recipe, self.runs(), self.labels)

    # What is searched.

    def searched_at(self, key: Key) -> Key:
        """Whose winners an optimizer's final runs have: its own, or those of `tune.workload`."""
        _, label = key
        if self.entries[key].space and self.recipe.tune.workload:
            return (self.recipe.tune.workload, label)
        return key

    def _arguments(self, key: Key) -> OptimizerArguments:
        name, label = key
        workload = self.recipe.workloads[name]
        with located(workload, "optimizers", label), running(label):
            return self.backend.optimizer_arguments(workload.optimizers[label], self.types[key])

    def _settle_auto_arguments(self) -> None:
        """An argument's `auto` asks for an adaptive search only if its default is a number."""
        for (name, label), entry in self.entries.items():
            if not entry.auto_arguments:
                continue
            arguments = self._arguments((name, label))
            if spaces.searched_arguments(entry, arguments):
                self.recipe = made_adaptive(self.recipe)
            for argument in spaces.optional_arguments(entry, arguments):
                logger.warning(
                    "%s's `%s` gets the text `auto`, since its default is not a number; to "
                    "search it, give it a range",
                    label,
                    argument,
                )

    def _cover_searches(self) -> None:
        """Find each adaptive search's axes, and add the settings that it searches to `entries`."""
        if self.recipe.tune.method != "adaptive":
            return
        coverage = {}
        for key in self.entries:
            name, label = key
            workload = self.recipe.workloads[name]
            entry = workload.optimizers[label]
            task = self.task(key)
            arguments = self._arguments(key)
            with located(workload, "optimizers", label), running(label):
                example = spaces.example(entry, arguments, task.steps)
                identity = self.types[key]
                # Every workload needs the same keys as the one whose winners it takes.
                tuned_on = self.tasks.get(self.recipe.tune.workload or "", task)
                arguments = self.backend.with_shared_settings(
                    arguments, example, identity, tuned_on
                )
                coverage[key] = spaces.cover(entry, arguments, task.steps)
        self.coverage = coverage
        self.entries = {key: covered.entry for key, covered in coverage.items()}

    def _check_searches(self) -> None:
        for key, entry in self.entries.items():
            name, label = key
            tuned_on, _ = self.searched_at(key)
            where = self.recipe.source.where("tune", "workload")
            tuned = self.entries.get((tuned_on, label))
            same_keys = tuned is not None and tuned.space.keys() == entry.space.keys()
            if not same_keys or self.types[tuned_on, label] != self.types[key]:
                message = f"{label} on {name} cannot take its settings from {tuned_on}"
                hint = "give it the same type and searched keys on both, or fixed settings"
                raise InputError(message, hint, where)
            if not search_checks.warmup_fits(entry, self.tasks[name], self.tasks[tuned_on]):
                raise InputError(
                    f"{label}'s warm-up is searched in steps on {tuned_on}, and may not fit {name}",
                    "tune on the shortest workload, or search percentages: `{grid: [5%, 20%]}`",
                    where,
                )
            search_checks.check_equal_step_costs(self.recipe.workloads[name], label, entry)

    def _count_runs(self) -> None:
        """Set `sizes`, as if every search went to its cap and had a winner."""
        tune = self.recipe.tune
        trials = 0
        for key, entry in self.entries.items():
            if self.searched_at(key) != key:
                continue
            count = halton.count_trials(entry.space, tune.trials)
            if tune.method == "adaptive":
                count = min(count, tune.trials)
            trials += count
        finals = len(self.entries) * len(self.recipe.seeds)
        self.sizes = {"tune": trials * tune.repeats, "final": finals}
        total = sum(self.sizes.values())
        if total > MAX_RUNS:
            raise InputError(
                f"the recipe asks for {total:,} runs, and the limit is {MAX_RUNS:,}",
                "use fewer trials, grid points or seeds, or split the recipe",
                self.recipe.source.where("optimizers"),
            )

    # How long runs are. Under `train.seconds`, that depends on the cost of an optimizer's step.

    def set_step_costs(self, step_costs: Mapping[str, StepCost]) -> None:
        """Give each optimizer the steps that `seconds` allow. Until then it has a stand-in."""
        self.step_costs = step_costs
        self._specs = {}
        self.searches.forget()
        self.planned = {}
        self._cover_searches()

    def budget_id(self, key: Key) -> str:
        """Equal wherever an optimizer's step costs the same, whatever the length and the ranges."""
        name, _ = key
        return cost_id(self.tasks[name].family, self.fixed_settings(key))

    def fixed_settings(self, key: Key) -> dict[str, Any]:
        """An optimizer's settings as they enter an id, with None for each that is searched."""
        entry = self.entries[key]
        settings = hashed_settings(entry.at(next(entry.extremes())), self.types[key])
        fixed: dict[str, Any] = substitute(settings, dict.fromkeys(entry.space))
        return fixed

    def step_cost(self, key: Key) -> StepCost | None:
        """The cost that sets an optimizer's length, if it has `seconds` and has been timed."""
        name, _ = key
        if not (self.step_costs and self.tasks[name].train.seconds):
            return None
        return self.step_costs.get(self.budget_id(key))

    def task(self, key: Key) -> TaskSpec:
        """The workload's task, at this optimizer's length."""
        name, _ = key
        task = self.tasks[name]
        cost = self.step_cost(key)
        if not (task.train.seconds and cost and cost.step_seconds):
            return task
        steps = round(task.train.seconds / cost.step_seconds)
        return lasting(self.recipe.workloads[name], task, steps)

    # The runs.

    def runs(self, record_of: RecordOf = lambda run_id: None) -> list[RunSpec]:
        """Every run that is known so far, trials first. A search ends before its final runs."""
        searches = self.searches.standing(record_of)
        trials = []
        finals = []
        for key in self.entries:
            for repeat, search in enumerate(searches[key]):
                trials += [self.spec(key, repeat, trial) for trial in search.trials]
            finals += self._final_runs(key, searches[self.searched_at(key)])
        return trials + finals

    def _final_runs(self, key: Key, searches: list[SearchResult]) -> list[RunSpec]:
        """A run for each seed whose search has a winner. The seeds take the searches in turn."""
        specs = []
        for index, seed in enumerate(self.recipe.seeds):
            repeat = index % self.recipe.tune.repeats
            winner: Trial | None = Trial(0, {})  # with fixed settings, nothing is searched
            if searches:
                winner = searches[repeat].winner
            if winner:
                specs.append(self.spec(key, repeat, winner, seed))
        return specs

    def first_runs(self) -> list[RunSpec]:
        """For checks: the runs that are known at first, or one like those that wait for others."""
        specs = self.runs()
        begun = {(spec.workload, spec.label) for spec in specs}
        for key, entry in self.entries.items():
            if key not in begun:
                specs.append(self.spec(key, 0, Trial(0, next(entry.extremes()))))
        return specs

    def examples(self, key: Key) -> Iterator[RunSpec]:
        """Runs that can stand for an optimizer's. The first have a rate too low to diverge."""
        entry = self.entries[key]
        points = list(entry.extremes())
        middle = dict(points[0])
        for name, space in entry.space.items():
            if space.kind != "auto":
                middle[name] = space.at(0.5)
        specs = [self.spec(key, 0, Trial(0, point)) for point in [*points, middle]]
        for spec in specs:
            slow = spec.optimizer.model_copy(update={"learning_rate": 1e-6})
            yield spec.model_copy(update={"optimizer": slow})
        yield from specs

    def spec(self, key: Key, repeat: int, trial: Trial, seed: int | None = None) -> RunSpec:
        """A trial's own run, or with `seed` a final run at its settings."""
        stop = None
        if seed is None:
            seed = tuning_seed(self.recipe.tune, repeat, trial)
            stop = trial.stop
        cache_key = (key, repeat, trial.number, repr(trial.point), seed, stop)
        if cache_key in self._specs:
            return self._specs[cache_key]
        name, label = key
        task = self.task(key)
        settings = self.entries[key].at(trial.point)
        hashed = hashed_settings(settings, self.types[key])
        spec = RunSpec(
            run_id=content_id(task.id, hashed, seed),
            task=task,
            optimizer=settings,
            identity=self.types[key],
            seed=seed,
            workload=name,
            label=label,
            repeat=repeat,
            trial=trial.number if trial.point else None,
            point=trial.point,
            cost_id=cost_id(task.id, hashed),
            stop=stop,
        )
        self._specs[cache_key] = spec
        # Two labels may ask for one run, which then goes by a label that is being trained.
        if label in self.labels or spec.run_id not in self.planned:
            self.planned[spec.run_id] = spec
        return spec


def _labels_to_train(only: Iterable[str], known: set[str]) -> set[str]:
    """The labels that `--only` names, or all of them if it names none."""
    if isinstance(only, str):
        only = [only]
    labels = set(only) or known
    unknown = sorted(labels - known)
    if unknown:
        message = f"the recipe has no optimizer `{unknown[0]}`"
        raise InputError(message, suggest(unknown[0], known), "--only")
    return labels
