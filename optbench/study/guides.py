"""Where the search of a new optimizer starts, given a recipe's `tuned_baselines`.

Those were tuned beforehand, so no search depends on another that is still running.
"""

import json
from collections.abc import Sequence

from optbench.recipe.setting_kinds import MOMENTA, RATE, SECOND_FACTORS
from optbench.store.other_study import OtherStudy, StoredSearch
from optbench.study.plan import Key, Plan
from optbench.study.search.adaptive import Guide
from optbench.study.search.trials import Point


def guides(plan: Plan, studies: Sequence[OtherStudy]) -> dict[Key, Guide]:
    """For each search that is not one of the baselines' own, the winner of the most similar."""
    found = {}
    for study in studies:
        searches = [
            search for search in study.finished_searches() if search.winner.trial is not None
        ]
        for key, coverage in plan.coverage.items():
            same_task = [search for search in searches if search.workload.id == plan.task(key).id]
            if not same_task or any(_is_same(plan, key, search) for search in same_task):
                continue
            keys = {_common_name(axis.key) for axis in coverage.axes}
            # Among equals the first counts, which is usually the baseline.
            similar = max(same_task, key=lambda search: _likeness(keys, search))
            found[key] = _guide(study, similar, [axis.key for axis in coverage.axes])
    return found


def _is_same(plan: Plan, key: Key, search: StoredSearch) -> bool:
    """Whether it has the baseline's type and settings, and so can reuse the baseline's trials."""
    entry = plan.entries[key]
    same_type = search.optimizer.type == entry.settings["type"]
    return same_type and search.optimizer.space.keys() == entry.space.keys()


def _common_name(key: str) -> str:
    if key in MOMENTA:
        return MOMENTA[0]
    if key in SECOND_FACTORS:
        return SECOND_FACTORS[0]
    return key


def _likeness(keys: set[str], search: StoredSearch) -> int:
    return len(keys & set(map(_common_name, search.optimizer.space)))


def _guide(study: OtherStudy, search: StoredSearch, keys: Sequence[str]) -> Guide:
    assert search.winner.trial is not None
    winner = json.loads(search.trials[search.winner.trial].hyperparameters)
    values = {_common_name(key): winner[key] for key in search.optimizer.space}
    point: Point = {key: values[_common_name(key)] for key in keys if _common_name(key) in values}
    update_size = None
    for trial, size in study.update_sizes(search):  # the last is the nearest to the winner
        update_size = size * winner[RATE] / json.loads(trial.hyperparameters)[RATE]
    return Guide(point, update_size, search.label)
