"""Whether the runs of two studies were trained on the same things, from their shared files."""

import itertools
from collections.abc import Sequence

from optbench.common.credentials import HIDDEN
from optbench.store.records import RunFacts


def differences(one: Sequence[RunFacts], other: Sequence[RunFacts]) -> list[str]:
    """The inputs and plug-ins that are known to have differed between two sets of runs."""
    if not one or not other:
        return []
    return _changed_inputs(one, other) + _changed_plugins(one, other)


def _changed_inputs(one: Sequence[RunFacts], other: Sequence[RunFacts]) -> list[str]:
    # Only runs from before fingerprints have variables.
    with_variables = all(facts.fingerprints is None for facts in (*one, *other))

    def inputs(facts: RunFacts) -> dict[str, str]:
        digests = facts.inputs or {}
        if with_variables:
            return digests | facts.variables
        return digests

    ours = [inputs(facts) for facts in one]
    theirs = [inputs(facts) for facts in other]
    changed = []
    for key in dict.fromkeys(itertools.chain(*ours, *theirs)):
        # A search may try several files, so a study's state is all that its runs had.
        our_state = {digests.get(key) for digests in ours}
        their_state = {digests.get(key) for digests in theirs}
        if our_state != their_state and HIDDEN not in our_state | their_state:
            changed.append(key)
    return changed


def _changed_plugins(one: Sequence[RunFacts], other: Sequence[RunFacts]) -> list[str]:
    ours = [facts.fingerprints or {} for facts in one]
    theirs = [facts.fingerprints or {} for facts in other]
    changed = []
    for name in dict.fromkeys(itertools.chain(*ours)):
        our_prints = [prints[name] for prints in ours if name in prints]
        their_prints = [prints[name] for prints in theirs if name in prints]
        # Its trials may have several programs, and one that the two share is enough.
        pairs = itertools.product(our_prints, their_prints)
        if their_prints and all(our.contradicts(their) for our, their in pairs):
            changed.append(f"what {name} computes")
    return changed
