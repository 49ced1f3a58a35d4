"""Where a plan's searches stand, given the trials that have ended so far."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

from optbench.backends.interface import Backend
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.resolved import Recipe
from optbench.recipe.spaces import runs_in_full
from optbench.store.records import Record
from optbench.store.spec import RunSpec, TaskSpec
from optbench.study.outcomes import outcome_of
from optbench.study.search import adaptive, halton
from optbench.study.search.trials import Outcome, OutcomeOf, SearchResult, Trial, tuning_seed
from optbench.study.setting_axes import usual_rate
from optbench.study.spaces import Coverage

RecordOf = Callable[[str], Record | None]  # finds a run's record by its id
Key = tuple[str, str]  # a workload's name and an optimizer's label
Standing = dict[Key, list[SearchResult]]  # by repeat


class _Plan(Protocol):
    """What the searches need of their `Plan`."""

    recipe: Recipe
    backend: Backend
    entries: dict[Key, OptimizerEntry]
    types: dict[Key, str]
    coverage: dict[Key, Coverage]

    def searched_at(self, key: Key) -> Key: ...

    def task(self, key: Key) -> TaskSpec: ...

    def spec(self, key: Key, repeat: int, trial: Trial) -> RunSpec: ...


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


class Searches:
    """A plan's searches. `guides` says where they start, if the recipe has tuned baselines."""

    def __init__(self, plan: _Plan) -> None:
        self._plan = plan
        self.guides: dict[Key, adaptive.Guide] = {}
        self._finished: dict[tuple[Key, int], FinishedSearch] = {}  # by key and repeat
        self._followed: dict[tuple[Key, int], _Followed] = {}

    def standing(self, record_of: RecordOf) -> Standing:
        """Where each optimizer's independent searches stand. It has none if none is made there."""
        found: Standing = {}
        for key, entry in self._plan.entries.items():
            found[key] = []
            if not entry.space or self._plan.searched_at(key) != key:
                continue
            warm_starts = self.warm_starts(key)
            for repeat in range(self._plan.recipe.tune.repeats):
                earlier = [found[start][repeat] for start in warm_starts]
                found[key].append(self._follow(key, repeat, record_of, earlier))
        return found

    def guide_by(self, guides: dict[Key, adaptive.Guide]) -> None:
        self.guides = guides
        self.forget()

    def keep_finished(self, finished: dict[tuple[Key, int], FinishedSearch]) -> None:
        self._finished = finished
        self.forget()

    def forget(self) -> None:
        """Have every search replayed, since more than its records has changed."""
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
        run_ids = [self._plan.spec(key, repeat, trial).run_id for trial in result.trials]
        records_now = [record_of(run_id) for run_id in run_ids]
        self._followed[key, repeat] = _Followed(result, run_ids, records_now, earlier)
        return result

    def _stored_result(
        self, key: Key, repeat: int, outcome: OutcomeOf, earlier: list[SearchResult]
    ) -> SearchResult | None:
        """A finished search's result, unless this command has since changed what it rests on."""
        kept = self._finished.get((key, repeat))
        if kept is None or kept.outcomes != [outcome(trial) for trial in kept.result.trials]:
            return None
        if earlier != [self._finished[start, repeat].result for start in self.warm_starts(key)]:
            return None
        return kept.result

    def outcome(self, record_of: RecordOf, key: Key, repeat: int, trial: Trial) -> Outcome | None:
        """What the search learns from a trial, or None if that has not ended."""
        spec = self._plan.spec(key, repeat, trial)
        return outcome_of(
            record_of(spec.run_id), self._plan.recipe.workloads[spec.workload].selection
        )

    def search(
        self, key: Key, repeat: int, outcome: OutcomeOf, earlier: list[SearchResult]
    ) -> SearchResult:
        """Follow one search as far as its trials have results. `earlier` are its warm starts."""
        tune = self._plan.recipe.tune
        space = self._plan.entries[key].space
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
        axes = self._plan.coverage[key].axes
        return adaptive.search(axes, starts, tune.trials, seed, outcome, earlier, self._guide(key))

    def _guide(self, key: Key) -> adaptive.Guide:
        """What is known before the first trial: a tuned baseline's settings, or else a guess."""
        steps = self._plan.task(key).steps
        guide = self.guides.get(key, adaptive.Guide())
        if not self._plan.backend.measures_updates or steps < adaptive.FEWEST_STEPS_TO_SIZE:
            return guide._replace(update_size=None)
        usual_size = adaptive.ADAMS_UPDATE_SIZE * usual_rate(steps)
        return guide._replace(update_size=guide.update_size or usual_size)

    def warm_starts(self, key: Key) -> list[Key]:
        """The searches over the same settings from whose winners this one starts."""
        tune = self._plan.recipe.tune
        if tune.method != "adaptive" or tune.workload:
            return []
        if not self._plan.entries[key].space or self._is_run_in_full(key):
            return []
        name, label = key
        starts = []
        for earlier_name in self._plan.recipe.workloads[name].warm_start:
            start = (earlier_name, label)
            if start in self._plan.entries and self._search_kind(start) == self._search_kind(key):
                starts.append(start)
        return starts

    def _search_kind(self, key: Key) -> object:
        """Equal for searches that move one optimizer's settings on the same scales, to one end."""
        name, _ = key
        axes = {axis.key: (axis.scale, axis.choices) for axis in self._plan.coverage[key].axes}
        return self._plan.types[key], axes, self._plan.recipe.workloads[name].selection

    def _is_run_in_full(self, key: Key) -> bool:
        """Whether the space is so small a grid that an adaptive search tries all of it."""
        parts = [part.to_dict() for part in self._plan.entries[key].space.values()]
        return runs_in_full(parts, self._plan.recipe.tune.start_trials)
