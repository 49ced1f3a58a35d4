"""What a search costs, how near it ends to the best settings, and what other libraries need."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from benchmarks.measure import Figure
from benchmarks.tuning import published
from benchmarks.tuning.peers import Peer
from benchmarks.tuning.problem import Found, Problem
from benchmarks.tuning.rescaled import rescaled
from benchmarks.tuning.trainer import Trainer
from benchmarks.tuning.workloads import HELD_OUT
from optbench.study.search import adaptive
from optbench.study.search.trials import Point

SEARCHES = 4  # of each problem
NEAR = 0.5  # seed deviations
_LONG_SEARCH = 128  # trials
_CHOOSING_SEEDS = range(10)
_JUDGING_SEEDS = range(100, 120)
# The shares of optbench's cost at which a peer's best point is judged.
_BUDGETS = (0.5, 1.0, 1.5, 2.0)
_FIXED_SCHEDULE = {"schedule": {"type": "cosine", "warmup": "10%"}}
_THREE = {"learning_rate": "auto", "weight_decay": "auto", "b1": "auto"}


class _Searched(NamedTuple):
    problem: Problem
    found: list[Found]
    long_winner: Point


class _Tried(NamedTuple):
    """One problem's distances from its best settings, in seed deviations."""

    ours: float
    peers: dict[str, list[float]]  # at each of the budgets


def real_training(folder: Path, peers: Mapping[str, Peer]) -> Iterator[Figure]:
    """On workloads that the search was not designed on."""
    kinds = {
        "The rate alone": (10, [{"type": "adamw", "learning_rate": "auto"}], _FIXED_SCHEDULE),
        "Three settings": (20, [{"type": "adamw", **_THREE}], _FIXED_SCHEDULE),
        "The standard search": (48, [{"type": "adamw"}], {}),
        "The standard search, rescaled": (48, [rescaled("adamw", 1e-3), rescaled("muon", 1e3)], {}),
    }
    for name, (most, optimizers, train) in kinds.items():
        problems = []
        for workload, optimizer in itertools.product(HELD_OUT, optimizers):
            problems.append(Trainer(folder, workload, optimizer, train=train))
        own_peers = peers
        if "rescaled" in name:  # a peer is given the right scale, so it would learn nothing new
            own_peers = {}
        yield from _figures(name, most, problems, own_peers, SEARCHES)


def replay(surfaces: Path, peers: Mapping[str, Peer]) -> Iterator[Figure]:
    """On published surfaces, where runs are long."""
    sweeps = [problem for _, problem in published.rate_sweeps(surfaces)]
    yield from _figures("Step Law's rates", 10, sweeps, peers, 1)
    grids = [problem for _, problem in published.adam_grids(surfaces)]
    yield from _figures("Adam's rate and factors", 20, grids, peers, 2 * SEARCHES)


def _figures(
    name: str, most: int, problems: Sequence[Problem], peers: Mapping[str, Peer], searches: int
) -> Iterator[Figure]:
    searched = [_searched(problem, searches) for problem in problems]
    found = [each for own in searched for each in own.found]
    cost = float(np.mean([each.cost for each in found]))
    converged = sum(each.converged for each in found)
    detail = f"{converged} of {len(found)} searches converged"
    yield Figure(f"{name}, cost", cost, "runs", floor=most, detail=detail)

    budgets = [math.ceil(share * cost) for share in _BUDGETS]
    tried = [_tried(own, peers, budgets) for own in searched]
    ours = float(np.mean([each.ours for each in tried]))
    detail = ""
    if len(tried) <= 2 * len(HELD_OUT):
        detail = ", ".join(f"{each.ours:.2f}" for each in tried)
    yield Figure(f"{name}, above the best", ours, "seed deviations", floor=NEAR, detail=detail)
    for peer in peers:
        distances = np.mean([each.peers[peer] for each in tried], axis=0)
        steps = list(zip(budgets, distances, strict=True))
        enough = [budget for budget, distance in steps if distance <= max(NEAR, ours)]
        detail = "; ".join(f"{distance:.2f} after {budget}" for budget, distance in steps)
        unit = "times our cost"
        if not enough:
            unit += ", and is still not as near"
        ratio = min(enough, default=budgets[-1]) / cost
        yield Figure(f"{name}, {peer} needs", ratio, unit, floor=2, goal=2.001, detail=detail)


def _searched(problem: Problem, searches: int) -> _Searched:
    found = [problem.search(number, 64) for number in range(searches)]
    with mock.patch.object(adaptive, "STOP", 0):
        long = problem.search(searches, _LONG_SEARCH)
    return _Searched(problem, found, long.winner)


def _tried(searched: _Searched, peers: Mapping[str, Peer], budgets: list[int]) -> _Tried:
    """Judge every winner on fresh seeds, against the best that any search found on other seeds."""
    problem = searched.problem
    theirs = {}
    for name, peer in peers.items():
        courses = []
        for number, found in enumerate(searched.found):
            courses.append(peer.search(problem, found.start, number, budgets[-1]))
        theirs[name] = [[course[budget - 1] for course in courses] for budget in budgets]
    ours = [found.winner for found in searched.found]

    candidates = [searched.long_winner, *ours, *problem.known_best]
    for points in theirs.values():
        candidates += points[-1]
    best = min(candidates, key=lambda point: np.mean(problem.losses(point, _CHOOSING_SEEDS)))
    reference = problem.losses(best, _JUDGING_SEEDS)
    deviation = problem.deviation or np.std(reference, ddof=1)

    def distance(points: list[Point]) -> float:
        losses = [problem.losses(point, _JUDGING_SEEDS) for point in points]
        return float((np.mean(losses) - np.mean(reference)) / deviation)

    peers_distances = {name: list(map(distance, points)) for name, points in theirs.items()}
    return _Tried(distance(ours), peers_distances)
