"""Finished searches, which keep their stored trials and winner whatever today's search would try.

A stored search is kept if it had the same settings as the one that the plan asks for, if its trials
are the very runs that the plan would make of their values, if their results still count, and if the
searches from whose winners it started are kept too.
"""

import json
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from optbench.store.description import Winner
from optbench.store.ids import content_id
from optbench.store.other_study import OtherStudy, StoredSearch
from optbench.store.records import is_settled
from optbench.study.former_ids import run_ids_of
from optbench.study.plan import Plan
from optbench.study.search import halton
from optbench.study.search.trials import SearchResult, Trial, tuning_seed
from optbench.study.searches import FinishedSearch, Key, RecordOf

Finished = dict[tuple[Key, int], FinishedSearch]  # by workload and label, and by repeat


class _Settings(NamedTuple):
    """All that decides a search and that is not in the ids of its runs."""

    space: Mapping[str, Any]
    selection: tuple[str, str]  # the metric and its goal
    repeat: int
    method: str
    trials: int | None  # of an adaptive search, the cap
    start_trials: int | None
    warm_start: list[str]


def stored_winners(
    plan: Plan, key: Key, results: Sequence[SearchResult], record_of: RecordOf
) -> list[Winner]:
    """What study.json says of an optimizer's searches: the winner of each that is over for good."""
    winners = []
    for repeat, result in enumerate(results):
        records = [record_of(plan.spec(key, repeat, trial).run_id) for trial in result.trials]
        if not all(map(is_settled, records)):
            continue  # a trial that failed is trained again, and may then win
        if result.winner:
            number = result.winner.number
        elif result.converged is not None:
            number = None
        else:
            continue
        winners.append(
            Winner(
                repeat=repeat, trial=number, converged=result.converged, protocol=result.protocol
            )
        )
    return winners


def finished_searches(
    plan: Plan, studies: Sequence[OtherStudy], record_of: RecordOf, anew: Container[str] = ()
) -> Finished:
    """The plan's searches that one of the studies has finished. The first study that has one wins.

    The labels in `anew` are about to be trained again, so they keep none.
    """
    candidates = defaultdict(list)
    for study in studies:
        for stored in study.finished_searches():
            candidates[content_id(_stored_settings(stored))].append((study, stored))

    finished: Finished = {}
    sources: dict[tuple[Key, int], tuple[OtherStudy, str]] = {}  # the study, and its workload
    for key, entry in plan.entries.items():
        if not entry.space or plan.searched_at(key) != key or key[1] in anew:
            continue
        starts = plan.searches.warm_starts(key)
        for repeat in range(plan.recipe.tune.repeats):
            for study, stored in candidates[content_id(_planned_settings(plan, key, repeat))]:
                if any(sources.get((start, repeat)) != (study, start[0]) for start in starts):
                    continue
                trials = _as_planned(plan, key, stored)
                if trials and _results_count(plan, key, stored, trials, study, record_of):
                    outcomes = [
                        plan.searches.outcome(record_of, key, repeat, trial) for trial in trials
                    ]
                    finished[key, repeat] = FinishedSearch(_result(trials, stored.winner), outcomes)
                    sources[key, repeat] = (study, stored.workload_name)
                    break
    return finished


def _stored_settings(stored: StoredSearch) -> _Settings:
    optimizer = stored.optimizer
    return _Settings(
        space=optimizer.space,
        selection=(stored.workload.selection_metric, stored.workload.selection_goal),
        repeat=stored.winner.repeat,
        method=optimizer.method,
        trials=optimizer.cap or optimizer.trials,
        start_trials=optimizer.start_trials,
        warm_start=optimizer.warm_start,
    )


def _planned_settings(plan: Plan, key: Key, repeat: int) -> _Settings:
    tune = plan.recipe.tune
    space = plan.entries[key].space
    settings = _Settings(
        space={name: part.to_dict() for name, part in space.items()},
        selection=plan.recipe.workloads[key[0]].selection,
        repeat=repeat,
        method="halton",
        trials=halton.count_trials(space, tune.trials),
        start_trials=None,
        warm_start=[name for name, _ in plan.searches.warm_starts(key)],
    )
    if tune.method != "adaptive":
        return settings
    return settings._replace(method="adaptive", trials=tune.trials, start_trials=tune.start_trials)


def _as_planned(plan: Plan, key: Key, stored: StoredSearch) -> list[Trial] | None:
    """The stored trials, or None if they are runs of another workload, optimizer or seed."""
    repeat = stored.winner.repeat
    shared_seed = tuning_seed(plan.recipe.tune, repeat)
    trials = []
    for row in stored.trials:
        values = json.loads(row.hyperparameters)
        point = {name: values[name] for name in plan.entries[key].space}
        trial = Trial(int(row.trial), point, own_seed=int(row.seed) != shared_seed)
        if row.run_id not in run_ids_of(plan, plan.spec(key, repeat, trial)):
            return None
        trials.append(trial)
    return trials


def _results_count(
    plan: Plan,
    key: Key,
    stored: StoredSearch,
    trials: Sequence[Trial],
    study: OtherStudy,
    record_of: RecordOf,
) -> bool:
    """Whether each trial's result is still the one from which the study chose its winner."""
    for trial, row in zip(trials, stored.trials, strict=True):
        record = record_of(plan.spec(key, stored.winner.repeat, trial).run_id)
        if record is None or record.result_hash != study.result_hashes.get(row.run_id):
            return False
    return True


def _result(trials: list[Trial], winner: Winner) -> SearchResult:
    best = None
    if winner.trial is not None:
        best = trials[winner.trial]
    return SearchResult(trials, len(trials), best, winner.converged, winner.protocol)
