"""Where searches start, given a recipe's `tuned_baselines`: at what the baseline has found.

That was tuned beforehand, so no search depends on another that is still running.
"""

import json
from collections.abc import Sequence

from optbench.recipe.setting_kinds import DECAY_LENGTH, OUTER_RATE, RATE, WARMUP
from optbench.store.other_study import OtherStudy, StoredSearch
from optbench.study.plan import Plan
from optbench.study.search.adaptive import Guide
from optbench.study.search.axes import three_digits
from optbench.study.searches import Key
from optbench.study.setting_axes import is_own_rate


def guides(plan: Plan, studies: Sequence[OtherStudy]) -> dict[Key, Guide]:
    """The same guide for each of a workload's optimizers but the baseline, shipped or new."""
    found = {}
    for study in studies:
        for search in study.finished_searches():
            if search.winner.repeat or search.winner.trial is None:
                continue
            for key in plan.coverage:
                name, label = key
                baseline = plan.recipe.workloads[name].baseline
                same_task = search.workload.id == plan.task(key).id
                if same_task and search.label == baseline and label != baseline:
                    found[key] = _guide(study, search, plan.coverage[key].arguments.second_rate)
    return found


def _guide(study: OtherStudy, search: StoredSearch, second_rate: str | None) -> Guide:
    """Only the settings that mean the same to every optimizer carry over. A momentum does not."""
    assert search.winner.trial is not None
    winner = json.loads(search.trials[search.winner.trial].hyperparameters)
    point = {}
    for key in (OUTER_RATE, WARMUP, DECAY_LENGTH):
        if key in search.optimizer.space and isinstance(winner[key], float):
            point[key] = winner[key]
    if second_rate and is_own_rate(second_rate) and OUTER_RATE in point:
        point[second_rate] = three_digits(winner[RATE] * point[OUTER_RATE])
    update_size = None
    for trial, size in study.update_sizes(search):  # the last is the nearest to the winner
        update_size = size * winner[RATE] / json.loads(trial.hyperparameters)[RATE]
    return Guide(point, update_size, search.label)
