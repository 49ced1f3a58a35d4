"""Numbers that may not mean the same on both sides, or whose direction is unknown."""

import statistics

from optbench.analysis.evidence.claim import Claim
from optbench.analysis.evidence.flaw import Flaw
from optbench.common.metrics import may_be_per_cent


def assumed_goal(claim: Claim) -> Flaw | None:
    if not claim.question.goal_assumed:
        return None
    reason = f"nothing says whether {claim.question.metric} should be high or low"
    return Flaw("assumed_goal", reason, "add `--goal max` or `--goal min`")


def mixed_units(claim: Claim) -> Flaw | None:
    """Some logs seem to give a share in per cent, and others as a fraction."""
    metric = claim.question.metric
    sides = claim.winner, claim.loser
    if not may_be_per_cent(metric) or not any(side.optimizer.log for side in sides):
        return None
    finals = claim.winner.final_runs + claim.loser.final_runs
    highest = 1
    if claim.question.goal != "max":
        highest = 2  # a word error rate may start above 1
    fractions = [final.value for final in finals if final.value <= 1 and final.peak <= highest]
    per_cents = [final.value for final in finals if 1 < final.value <= 100]
    if not fractions or not per_cents:
        return None
    fraction = statistics.median(fractions)
    per_cent = statistics.median(per_cents)
    if claim.question.goal == "min":
        mixed = per_cent > 10 * fraction  # error rates of 0.8 % and 1.2 % are in one unit
    else:
        # A run that learnt nothing is far behind in either unit.
        mixed = per_cent > 2 * fraction > per_cent / 200
    if not mixed:
        return None
    reason = (
        f"{metric} seems to be in per cent in some runs, as {per_cent:.3g}, and a fraction in "
        f"others, as {fraction:.3g}"
    )
    return Flaw("mixed_units", reason, "log all in one unit")


def unverified(claim: Claim) -> Flaw | None:
    """It is unknown what code gave one side's numbers, so they could be off either way."""
    for side in (claim.winner, claim.loser):
        if side.optimizer.unverified:
            reason = f"{side.name} has a stored run that {side.optimizer.unverified[0]}"
            remedy = "make the plug-in work as it did, and repeat the study's command"
            return Flaw("stale", reason, remedy)
    return None


def baselines_differ(claim: Claim) -> Flaw | None:
    """Shipped runs compare with each other, but not with runs of a machine that they differ on."""
    shipped = [bool(side.optimizer.shipped_seeds) for side in (claim.winner, claim.loser)]
    if all(shipped) or not any(shipped):
        return None
    if all(check.agrees for check in claim.run_set.retrained.values()):
        return None
    reason = "a shipped baseline came out differently when trained again on this machine"
    return Flaw("baselines_differ", reason, "add `--rerun` to tune the baselines here")
