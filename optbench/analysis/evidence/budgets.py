"""Leads that a longer training, or an earlier end, could explain."""

from optbench.analysis.evidence.claim import Claim
from optbench.analysis.evidence.flaw import Flaw
from optbench.analysis.evidence.sides import Side

MATERIAL = 1.05  # times as long
UNEQUAL_TIME = 1.2  # wider, since a step's cost is a noisy measurement
_SAME_LENGTH = "train both for the same length"


def unlike_units(claim: Claim) -> Flaw | None:
    """One side counts epochs and the other steps, so their lengths cannot be compared."""
    for side, other in ((claim.winner, claim.loser), (claim.loser, claim.winner)):
        if claim.lead is None or not side.final_runs[0].in_epochs or other.final_runs[0].in_epochs:
            continue
        if abs(side.length - other.length) > 1:
            reason = f"{side.name} counts epochs and {other.name} steps, so lengths may differ"
            return Flaw("unequal_lengths", reason, "log the same kind of step for both")
    return None


def trained_longer(claim: Claim) -> Flaw | None:
    """The winner had more steps: materially more, or enough to explain half of its lead."""
    if claim.lead is None or claim.has_equal_time:
        return None
    ours = claim.winner.length
    theirs = _allowed(claim, claim.loser)
    if ours <= theirs or (ours <= theirs + 1 and _may_count_from_zero(claim)):
        return None
    if ours <= MATERIAL * theirs and _gain_after(claim, theirs) < claim.lead / 2:
        return None
    return Flaw("unequal_lengths", _lengths(claim), _SAME_LENGTH)


def _may_count_from_zero(claim: Claim) -> bool:
    """Lightning and most hand-written loops give the first update the number 0."""
    ours = claim.winner.final_runs[0]
    theirs = claim.loser.final_runs[0]
    if claim.run_set.design or ours.end <= MATERIAL * theirs.end:
        return True
    return theirs.start < theirs.end and ours.start == theirs.start + 1


def _allowed(claim: Claim, side: Side) -> float:
    """How long a side could have trained, since early stopping is its own choice."""
    run_set = claim.run_set
    if any(final.had_patience for final in side.final_runs):
        return float("inf")
    if not side.optimizer.log and "patience" in run_set.training:
        return run_set.planned_steps(side.row.optimizer) or side.length
    return side.length


def _gain_after(claim: Claim, step: float) -> float:
    """How much the winner's mean improved between a step and its end."""
    winner = claim.winner
    gain = claim.mean_at(winner, step) - claim.mean_at(winner, winner.length)
    return claim.question.sign * gain


def ended_before_overfitting(claim: Claim) -> Flaw | None:
    """A win with fewer steps counts, unless the loser was as good then and got worse later."""
    winner = claim.winner
    loser = claim.loser
    if claim.lead is None or claim.has_equal_time or claim.run_set.selects_best:
        return None
    if _allowed(claim, winner) + 1 >= loser.length:
        return None
    decline = claim.mean_at(loser, loser.length) - claim.mean_at(loser, winner.length)
    if claim.question.sign * decline <= max(claim.lead / 2, 0):
        return None
    reason = f"{_lengths(claim)}, over which {loser.name} got worse"
    return Flaw("unequal_lengths", reason, _SAME_LENGTH)


def _lengths(claim: Claim) -> str:
    winner = claim.winner
    loser = claim.loser
    return (
        f"{winner.name} trained for {round(winner.length):,} {claim.run_set.step_unit}s and "
        f"{loser.name} for {round(loser.length):,}"
    )


def had_more_time(claim: Claim) -> Flaw | None:
    """The recipe asked for equal time, but a second timing shows that the winner got more."""
    ours = claim.winner.row.seconds_for(claim.winner.optimizer.steps)
    theirs = claim.loser.row.seconds_for(claim.loser.optimizer.steps)
    if claim.lead is None or not ours or not theirs or ours <= UNEQUAL_TIME * theirs:
        return None
    if _gain_after(claim, claim.winner.length * theirs / ours) < claim.lead:
        return None
    reason = (
        f"{claim.winner.name} had {ours / theirs:.2f} times as many seconds as {claim.loser.name}"
    )
    remedy = "repeat the study on an idle machine, with another `--results` folder"
    return Flaw("unequal_time", reason, remedy)
