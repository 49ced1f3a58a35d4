"""Studies in one table whose runs read other files, or had other settings."""

import itertools
from collections import defaultdict

from optbench.analysis.evidence.claim import Claim
from optbench.analysis.evidence.flaw import Flaw
from optbench.analysis.run_sets.run_set import RunSet
from optbench.analysis.tables import once_per_run_set
from optbench.common.phrases import some
from optbench.store.description import RunGroup, StudyDescription
from optbench.store.differences import differences
from optbench.store.records import ENDED


def unlike_studies(claim: Claim) -> Flaw | None:
    """The two sides come from studies that differed in what their runs depend on."""
    run_set = claim.run_set
    if len(run_set.studies) < 2:
        return None
    runs = [final.run for final in claim.winner.final_runs + claim.loser.final_runs]
    if run_set.runs.clock[runs].nunique() < 2:  # each study has a clock of its own
        return None
    by_label = differing_inputs(run_set)
    differing = []
    for label in (None, claim.winner.row.optimizer, claim.loser.row.optimizer):
        differing += by_label.get(label, [])
    if not differing:
        return None
    reason = f"the studies were made with different states of {some(differing)}"
    return Flaw("unlike_studies", reason, "train them in one study")


@once_per_run_set
def differing_inputs(run_set: RunSet) -> dict[str | None, list[str]]:
    """What differed between its studies, by optimizer, or under None if it concerns them all.

    Runs of several studies may share their ids, and yet have read other files or settings.
    """
    if len(run_set.studies) < 2:
        return {}
    ended = run_set.runs[run_set.runs.status.isin(ENDED)]
    found: dict[str | None, list[str]] = defaultdict(list)
    for one, other in itertools.combinations(run_set.studies, 2):
        for label in (None, *run_set.optimizers):
            runs = set(ended.run_id)
            if label is not None:
                runs = set(ended.run_id[ended.optimizer == label])
            for key in differences(_groups(one, runs), _groups(other, runs)):
                is_optimizers = key.startswith(("the optimizer", "what the optimizer"))
                if is_optimizers == (label is not None) and key not in found[label]:
                    found[label].append(key)
    return {label: keys for label, keys in found.items() if keys}


def _groups(study: StudyDescription, runs: set[str]) -> list[RunGroup]:
    """The study's groups that hold any of these runs, and know what they read."""
    groups = []
    for group in study.run_groups:
        if group.inputs is not None and not runs.isdisjoint(group.runs):
            groups.append(group)
    return groups
