"""Seeds that the winner lost. Those that are left may be its luckiest."""

from collections.abc import Sequence

from optbench.analysis.evidence.claim import Claim
from optbench.analysis.evidence.flaw import Flaw
from optbench.analysis.evidence.sides import Side
from optbench.common.phrases import count, natural, some

_NEARLY = 1.01  # a loop that evaluates after whole episodes ends close to its budget
_OWN_SEEDS = "let the seed change the weights and the batches"


def named(seeds: Sequence[int | str]) -> str:
    noun = "seed"
    if len(seeds) > 1:
        noun = "seeds"
    # A run that names no seed has its own name as one, with a number after it.
    return f"{noun} {some([str(seed).partition('#')[0] for seed in seeds], 5)}"


def diverged(claim: Claim) -> Flaw | None:
    side = claim.winner
    row = side.row
    remedy = "lower the learning rate, or add a warm-up or clipping"
    if row.diverged:
        reason = f"{side.name} diverged on {row.diverged} of {count(row.planned_seeds, 'seed')}"
        return Flaw("diverged", reason, remedy)
    if row.always_diverged:
        return Flaw("diverged", f"{side.name} diverged in every tuning trial", remedy)
    return None


def crashed(claim: Claim) -> Flaw | None:
    side = claim.winner
    row = side.row
    if not row.failed:
        return None
    reason = f"{side.name} crashed on {row.failed} of {count(row.planned_seeds, 'seed')}"
    return Flaw("lost_seeds", reason, f"fix the cause, and {_train_again(side)}")


def unfinished(claim: Claim) -> Flaw | None:
    side = claim.winner
    row = side.row
    lacking = row.planned_seeds - len(side.final_runs) + _cut_short(claim)
    if not lacking:
        return None
    reason = f"{side.name} did not finish {lacking} of {count(row.planned_seeds, 'seed')}"
    return Flaw("lost_seeds", reason, _train_again(side))


def _cut_short(claim: Claim) -> int:
    """The winner's logs that end here and there, while all the loser's go on to one end."""
    winner = claim.winner
    loser = claim.loser
    if not winner.optimizer.log or any(final.had_patience for final in winner.final_runs):
        return 0
    ours = {final.end for final in winner.final_runs}
    theirs = {final.end for final in loser.final_runs}
    if len(ours) < 2 or len(theirs) != 1 or len(loser.final_runs) < 2 or claim.has_equal_time:
        return 0
    return sum(_NEARLY * final.end < min(theirs) - 1 for final in winner.final_runs)


def vanished(claim: Claim) -> Flaw | None:
    """The winner has no run at all for a seed that it should have."""
    side = claim.winner
    if not side.seeds:
        return None
    present = side.seeds | set(side.optimizer.copied_seeds)
    if side.optimizer.log:
        missing = _gaps(present, claim.loser.seeds)
    else:
        missing = [str(seed) for seed in side.optimizer.seeds if seed not in present]
    if not missing:
        return None
    reason = f"{side.name} has no run with {named(missing)}"
    return Flaw("lost_seeds", reason, _train_again(side))


def _gaps(own: frozenset[int | str], other: frozenset[int | str]) -> list[str]:
    """The other side's seeds that this one skips. Having fewer seeds, or others, is no gap."""
    ours = sorted(map(str, own), key=natural)
    theirs = sorted(map(str, other), key=natural)
    if set(ours) <= set(theirs):
        return [seed for seed in theirs[: theirs.index(ours[-1])] if seed not in ours]
    if not all(seed.isdecimal() for seed in ours) or set(ours).isdisjoint(theirs):
        return []
    first = int(ours[0])
    last = int(ours[-1])
    if last - first >= 2 * len(ours):  # they were not counted up, as with 0, 42 and 1337
        return []
    between = map(str, range(first, last))
    return [seed for seed in between if seed in theirs and seed not in ours]


def overwritten(claim: Claim) -> Flaw | None:
    """A copy may stand where a bad run was, unless the same slip struck both sides."""
    side = claim.winner
    copied = side.optimizer.copied_seeds
    if not copied or copied == claim.loser.optimizer.copied_seeds:
        return None
    if len(side.final_runs) == 1:
        return Flaw("one_run", _copies(side), _OWN_SEEDS)
    return Flaw("lost_seeds", _copies(side), "train those seeds, or delete copies that are spare")


def one_run(claim: Claim) -> Flaw | None:
    """All the seeds of one side are copies of a single run."""
    for side in (claim.winner, claim.loser):
        if side.optimizer.copied_seeds and len(side.final_runs) == 1:
            return Flaw("one_run", _copies(side), _OWN_SEEDS)
    return None


def _copies(side: Side) -> str:
    seeds = len(side.final_runs) + len(side.optimizer.copied_seeds)
    runs = count(len(side.final_runs), "distinct run")
    return f"{side.name} has only {runs} under {seeds} seeds, and the rest are copies"


def _train_again(side: Side) -> str:
    if side.optimizer.log:
        return "train those seeds to the end"
    return "repeat the study's command"
