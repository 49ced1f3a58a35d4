"""Leads that the choice of settings could explain."""

import math

from optbench.analysis import remedies
from optbench.analysis.evidence.claim import Claim
from optbench.analysis.evidence.flaw import Flaw
from optbench.analysis.evidence.freedom import keys_left_at_default
from optbench.common.phrases import count
from optbench.recipe.setting_kinds import RATE

# The best of n normal draws lies about 1.25·ln(n) of its own standard deviations above their mean.
_GAIN_PER_LOG_TRIAL = 1.25


def best_of_trials(claim: Claim) -> Flaw | None:
    """Picking on the reported value flatters both sides, and most the one with more trials."""
    winner = claim.winner
    loser = claim.loser
    trials = winner.tuning.best_of
    if winner.is_baseline or trials < 2:
        return None
    gain_from_picking = _GAIN_PER_LOG_TRIAL * math.log(trials) * (winner.row.sd or 0)
    explains_lead = 0 < (claim.lead or 0) <= gain_from_picking
    if trials <= loser.tuning.settings and not explains_lead:
        return None
    reason = (
        f"it has the best of {trials} trials as each seed's result, picked on the reported value"
    )
    remedy = "rerun the winners on fresh seeds, and mark rows `tune` or `final` in a `phase` column"
    return Flaw("best_of_trials", reason, remedy)


def untuned_baseline(claim: Claim) -> Flaw | None:
    """A user who fixes a rival's settings has chosen them, so this never withholds `worse`."""
    winner = claim.winner
    baseline = claim.loser
    if winner.is_baseline or not baseline.optimizer.effort_known:
        return None
    if winner.tuning.settings < 2 or baseline.tuning.settings > 1:
        return None
    reason = f"the baseline had one setting against {winner.tuning.settings}"
    if baseline.optimizer.log:
        remedy = "try as many settings of the baseline"
    elif baseline.optimizer.space:
        remedy = "search settings of the baseline that change its result"
    else:
        keys = [RATE, *keys_left_at_default(claim)]
        option = remedies.tuning_for(claim.run_set, baseline.row.optimizer, keys)
        remedy = f"tune the baseline too, with {option}"
    return Flaw("unequal_tuning", reason, remedy)


def broken_search(claim: Claim) -> Flaw | None:
    """The loser's best settings may be among the trials that crashed."""
    failed = claim.loser.tuning.failed_trials
    if not failed or claim.loser.optimizer.log:
        return None
    reason = f"{claim.loser.name} crashed in {count(failed, 'tuning trial')}"
    return Flaw("broken_search", reason, "fix the cause, and repeat the study's command")
