"""The runs that a recipe asks for, given what has been stored so far."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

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
from optbench.recipe.spaces import runs_in_full, substitute
from optbench.store.ids import content_id
from optbench.store.records import Record, StepCost
from optbench.store.spec import RunSpec, TaskSpec
from optbench.study import search_checks, spaces
from optbench.study.identity import cost_id, hashed_settings
from optbench.study.outcomes import outcome_of
from optbench.study.search import adaptive, halton
from optbench.study.search.trials import Outcome, OutcomeOf, SearchResult, Trial, tuning_seed
from optbench.study.setting_axes import usual_rate

RecordOf = Callable[[str], Record | None]  # finds a run's record by its id
Key = tuple[str, str]  # a workload's name and an optimizer's label
Searches = dict[Key, list[SearchResult]]


class FinishedSearch(NamedTuple):
    """A search that a study has stored, with the outcomes from which its winner was chosen."""

    result: SearchResult
    outcomes: list[Outcome | None]


class _Followed(NamedTuple):
    """Where a search stood, and all that this rested on."""

    result: SearchResult
    run_ids: list[str]
    records: list[Record | None]
    earlier: list[SearchResult]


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
        finished: The searches whose results are stored, by key and repeat.
        guides: Where searches start, if the recipe has tuned baselines.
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
        self.finished: dict[tuple[Key, int], FinishedSearch] = {}
        self.planned: dict[str, RunSpec] = {}
        self.guides: dict[Key, adaptive.Guide] = {}
        # Each of these is asked for many times.
        self._specs: dict[Hashable, RunSpec] = {}
        self._followed: dict[tuple[Key, int], _Followed] = {}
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
        self._followed = {}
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
        searches = self.searches(record_of)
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

    # The searches.

    def searches(self, record_of: RecordOf) -> Searches:
        """Where each optimizer's independent searches stand. It has none if none is made there."""
        found: Searches = {}
        for key, entry in self.entries.items():
            found[key] = []
            if not entry.space or self.searched_at(key) != key:
                continue
            warm_starts = self.warm_starts(key)
            for repeat in range(self.recipe.tune.repeats):
                earlier = [found[start][repeat] for start in warm_starts]
                found[key].append(self._follow(key, repeat, record_of, earlier))
        return found

    def guide_by(self, guides: dict[Key, adaptive.Guide]) -> None:
        self.guides = guides
        self._followed = {}

    def keep_finished(self, finished: dict[tuple[Key, int], FinishedSearch]) -> None:
        self.finished = finished
        self._followed = {}

    def _follow(
        self, key: Key, repeat: int, record_of: RecordOf, earlier: list[SearchResult]
    ) -> SearchResult:
        """Where one search stands. It is replayed only if one of its records has changed."""
        last = self._followed.get((key, repeat))
        if last and last.earlier == earlier:
            records = map(record_of, last.run_ids)
            if all(now is then for now, then in zip(records, last.records, strict=True)):
                return last.result
        outcome = functools.partial(self.outcome, record_of, key, repeat)
        result = self._stored_result(key, repeat, outcome, earlier)
        result = result or self.search(key, repeat, outcome, earlier)
        run_ids = [self.spec(key, repeat, trial).run_id for trial in result.trials]
        records_now = [record_of(run_id) for run_id in run_ids]
        self._followed[key, repeat] = _Followed(result, run_ids, records_now, earlier)
        return result

    def _stored_result(
        self, key: Key, repeat: int, outcome: OutcomeOf, earlier: list[SearchResult]
    ) -> SearchResult | None:
        """A finished search's result, unless this command has since changed what it rests on."""
        kept = self.finished.get((key, repeat))
        if kept is None or kept.outcomes != [outcome(trial) for trial in kept.result.trials]:
            return None
        if earlier != [self.finished[start, repeat].result for start in self.warm_starts(key)]:
            return None
        return kept.result

    def outcome(self, record_of: RecordOf, key: Key, repeat: int, trial: Trial) -> Outcome | None:
        """What the search learns from a trial, or None if that has not ended."""
        spec = self.spec(key, repeat, trial)
        return outcome_of(record_of(spec.run_id), self.recipe.workloads[spec.workload].selection)

    def search(
        self, key: Key, repeat: int, outcome: OutcomeOf, earlier: list[SearchResult]
    ) -> SearchResult:
        """Follow one search as far as its trials have results. `earlier` are its warm starts."""
        tune = self.recipe.tune
        space = self.entries[key].space
        seed = tuning_seed(tune, repeat)
        if tune.method != "adaptive":
            return halton.search(halton.trial_points(space, tune.trials, str(seed)), outcome)
        if self._is_run_in_full(key):
            points = halton.trial_points(space, 0, "")
            result = halton.search(points[: tune.trials], outcome)
            if result.winner and len(points) > tune.trials:
                return result._replace(converged=False)
            return result
        # These are `halton`'s first points, so a study that turns adaptive keeps its trials.
        stated = {name: part for name, part in space.items() if part.kind != "auto"}
        starts = halton.trial_points(stated, tune.start_trials, str(seed))[: tune.start_trials]
        axes = self.coverage[key].axes
        return adaptive.search(axes, starts, tune.trials, seed, outcome, earlier, self._guide(key))

    def _guide(self, key: Key) -> adaptive.Guide:
        """What is known before the first trial: a tuned baseline's settings, or else a guess."""
        steps = self.task(key).steps
        guide = self.guides.get(key, adaptive.Guide())
        if not self.backend.measures_updates or steps < adaptive.FEWEST_STEPS_TO_SIZE:
            return guide._replace(update_size=None)
        usual_size = adaptive.ADAMS_UPDATE_SIZE * usual_rate(steps)
        return guide._replace(update_size=guide.update_size or usual_size)

    def warm_starts(self, key: Key) -> list[Key]:
        """The searches over the same settings from whose winners this one starts."""
        tune = self.recipe.tune
        if tune.method != "adaptive" or tune.workload:
            return []
        if not self.entries[key].space or self._is_run_in_full(key):
            return []
        name, label = key
        starts = []
        for earlier_name in self.recipe.workloads[name].warm_start:
            start = (earlier_name, label)
            if start in self.entries and self._search_kind(start) == self._search_kind(key):
                starts.append(start)
        return starts

    def _search_kind(self, key: Key) -> object:
        """Equal for searches that move one optimizer's settings on the same scales, to one end."""
        name, _ = key
        axes = {axis.key: (axis.scale, axis.choices) for axis in self.coverage[key].axes}
        return self.types[key], axes, self.recipe.workloads[name].selection

    def _is_run_in_full(self, key: Key) -> bool:
        """Whether the space is so small a grid that an adaptive search tries all of it."""
        parts = [part.to_dict() for part in self.entries[key].space.values()]
        return runs_in_full(parts, self.recipe.tune.start_trials)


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
