"""Leads that could come from a setting which only the rival was allowed to tune."""

from collections.abc import Callable
from typing import NamedTuple

from optbench.analysis import remedies
from optbench.analysis.evidence.claim import Claim
from optbench.analysis.evidence.flaw import Flaw
from optbench.analysis.evidence.sides import Side
from optbench.analysis.run_sets.run_set import OptimizerInfo
from optbench.common.phrases import listing
from optbench.recipe.setting_kinds import (
    DECAY_LENGTH,
    MOMENTA,
    OUTER_RATE,
    SECOND_FACTORS,
    WARMUP,
    is_second_rate,
    is_weight_decay,
)
from optbench.store.description import USUAL_FACTORS


class _Shared(NamedTuple):
    """A setting that many optimizers have, as one of them knows it."""

    words: str
    goes_by: Callable[[str], bool]
    key: str | None  # that would tune it; None if the optimizer has no such setting


def unequal_freedom(claim: Claim) -> Flaw | None:
    """Plain AdamW beats itself this way."""
    missing = _left_at_default(claim)
    if not missing:
        return None
    words = listing([shared.words for shared in missing])
    reason = f"it had its {words} tuned, and the baseline did not"
    label = claim.loser.row.optimizer
    option = remedies.tuning_for(claim.run_set, label, keys_left_at_default(claim))
    return Flaw("unequal_freedom", reason, f"give the baseline the same freedom, with {option}")


def keys_left_at_default(claim: Claim) -> list[str]:
    """The baseline's settings that it must tune before this rival can be better."""
    return [shared.key for shared in _left_at_default(claim) if shared.key]


def _left_at_default(claim: Claim) -> list[_Shared]:
    rival = claim.winner.optimizer
    baseline = claim.loser
    if claim.winner.is_baseline or rival.log or baseline.optimizer.log:
        return []
    chosen = _chosen_keys(baseline)
    varied = [key for key, space in rival.space.items() if len(space.get("grid", ())) != 1]
    missing = []
    for theirs, ours in zip(_shared(rival), _shared(baseline.optimizer), strict=True):
        was_tuned = any(map(theirs.goes_by, varied))
        if was_tuned and ours.key and not any(map(ours.goes_by, chosen)):
            missing.append(ours)
    return missing


def _chosen_keys(side: Side) -> set[str]:
    """The settings that were searched, or given another value than their default."""
    keys = set(side.optimizer.space)
    for settings in side.row.hyperparameters:
        keys.update(settings)
    return keys


def _shared(optimizer: OptimizerInfo) -> list[_Shared]:
    factors = optimizer.averaging_factors
    if factors == USUAL_FACTORS:  # it has none that is known
        factors = []

    def its_factor(names: tuple[str, ...]) -> str | None:
        return next((name for name in factors if name in names), None)

    def if_useful(key: str) -> str | None:
        if key in optimizer.useless:
            return None
        return key

    def is_its_second_rate(key: str) -> bool:
        return key == optimizer.second_rate or is_second_rate(key)

    second_rate = optimizer.second_rate or if_useful(OUTER_RATE)
    return [
        _Shared("weight decay", is_weight_decay, "weight_decay"),
        _Shared("momentum", lambda key: key in MOMENTA, its_factor(MOMENTA)),
        _Shared("second factor", lambda key: key in SECOND_FACTORS, its_factor(SECOND_FACTORS)),
        _Shared("second rate", is_its_second_rate, second_rate),
        _Shared("warm-up", lambda key: key == WARMUP, if_useful(WARMUP)),
        _Shared("length of decay", lambda key: key == DECAY_LENGTH, if_useful(DECAY_LENGTH)),
    ]
