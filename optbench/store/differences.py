"""Whether the runs of two studies were trained on the same things, from their shared files."""

import itertools
from collections.abc import Sequence

from optbench.common.credentials import HIDDEN
from optbench.store.records import RunFacts


def differences(one: Sequence[RunFacts], other: Sequence[RunFacts]) -> list[str]:
    """The inputs and plug-ins that are known to have differed between two sets of runs."""
    if not one or not other:
        return []
    both = [*one, *other]
    # Only runs from before fingerprints have variables.
    with_variables = all(facts.fingerprints is None for facts in both)

    def inputs(facts: RunFacts) -> dict[str, str]:
        return (facts.inputs or {}) | (facts.variables if with_variables else {})

    found = []
    for key in dict.fromkeys(key for facts in both for key in inputs(facts)):
        # A search may try several files, so a study's state is all that its runs had.
        ours, theirs = ({inputs(facts).get(key) for facts in own} for own in (one, other))
        if ours != theirs and HIDDEN not in ours | theirs:
            found.append(key)
    for name in dict.fromkeys(name for facts in both for name in facts.fingerprints or {}):
        pairs = [
            (a.fingerprints[name], b.fingerprints[name])
            for a, b in itertools.product(one, other)
            if a.fingerprints and b.fingerprints and name in a.fingerprints.keys() & b.fingerprints
        ]
        # Its trials may have several programs, and one that the two share is enough.
        if pairs and all(a.contradicts(b) for a, b in pairs):
            found.append(f"what {name} computes")
    return found
