"""What a search costs, how near it ends to the best settings, and what other libraries need."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from benchmarks.measure import Figure
from benchmarks.tuning import published
from benchmarks.tuning.peers import Peer
from benchmarks.tuning.problem import Found, Problem
from benchmarks.tuning.rescaled import rescaled
from benchmarks.tuning.trainer import Trainer
from benchmarks.tuning.workloads import HELD_OUT
from optbench.recipe.schema import ADAPTIVE_CAP
from optbench.study.search import adaptive
from optbench.study.search.trials import Point

SEARCHES = 4  # of each problem
NEAR = 0.5  # seed deviations
_LONG_SEARCH = 128  # trials
_CHOOSING_SEEDS = range(10)
_JUDGING_SEEDS = range(100, 120)
# The multiples of optbench's cost at which a peer's best point is judged.
_BUDGETS = (0.5, 1.0, 2.0)
_FIXED_SCHEDULE = {"schedule": {"type": "cosine", "warmup": "10%"}}
_RATE = {"type": "adamw", "learning_rate": "auto"}


class _Case(NamedTuple):
    name: str
    most: int  # the floor of its cost, in whole runs
    problems: Sequence[Problem]
    searches: int  # of each problem
    # The peers think for up to a second a trial, so they get fewer searches and problems.
    peer_searches: int
    peer_stride: int = 1


class _Distances(NamedTuple):
    """How far one problem's winners lie above its best settings, in seed deviations."""

    ours: float
    ours_at_half: float  # when the search is cut off at half its cost
    peers: dict[str, list[float]]  # at each of the budgets


def real_training(folder: Path, peers: Mapping[str, Peer]) -> Iterator[Figure]:
    """On workloads that the search was not designed on."""

    def trainers(optimizer: dict[str, Any], train: dict[str, Any]) -> list[Problem]:
        return [Trainer(folder, workload, optimizer, train=train) for workload in HELD_OUT]

    three = _RATE | {"weight_decay": "auto", "b1": "auto"}
    hidden_scales = trainers(rescaled("adamw", 1e-3), {}) + trainers(rescaled("muon", 1e3), {})
    for case in (
        _Case("The rate alone", 10, trainers(_RATE, _FIXED_SCHEDULE), SEARCHES, 1),
        _Case("Three settings", 20, trainers(three, _FIXED_SCHEDULE), SEARCHES, 1),
        _Case("The standard search", 48, trainers({"type": "adamw"}, {}), SEARCHES, 1),
        # A peer is given the right scale, so it would learn nothing new here.
        _Case("The standard search, rescaled", 48, hidden_scales, 2, 0),
    ):
        yield from _figures(case, peers)


def replay(surfaces: Path, peers: Mapping[str, Peer]) -> Iterator[Figure]:
    """On published surfaces, where runs are long."""
    sweeps = list(published.rate_sweeps(surfaces))
    yield from _figures(_Case("Step Law's rates", 10, sweeps, SEARCHES, 1, peer_stride=4), peers)
    grids = list(published.adam_grids(surfaces))
    yield from _figures(_Case("Adam's rate and factors", 20, grids, 2 * SEARCHES, 1), peers)


def _figures(case: _Case, peers: Mapping[str, Peer]) -> Iterator[Figure]:
    found = []
    for problem in case.problems:
        found.append([problem.search(number, ADAPTIVE_CAP) for number in range(case.searches)])
    searches = list(itertools.chain(*found))
    cost = float(np.mean([search.cost for search in searches]))
    converged = sum(search.converged for search in searches)
    detail = f"{converged} of {len(searches)} searches converged"
    yield Figure(f"{case.name}, cost", cost, "runs", floor=case.most, detail=detail)

    budgets = [math.ceil(multiple * cost) for multiple in _BUDGETS]
    distances = []
    for index, (problem, own) in enumerate(zip(case.problems, found, strict=True)):
        theirs = {}
        if case.peer_searches and index % case.peer_stride == 0:
            for name, peer in peers.items():
                theirs[name] = _peer_winners(peer, problem, own[: case.peer_searches], budgets)
        distances.append(_distances(problem, own, theirs, budgets[0]))

    at_half = np.mean([each.ours_at_half for each in distances])
    detail = f"{at_half:.2f} after {budgets[0]}"
    if len(distances) <= 2 * len(HELD_OUT):
        detail += "; by problem " + ", ".join(f"{each.ours:.2f}" for each in distances)
    ours = float(np.mean([each.ours for each in distances]))
    yield Figure(f"{case.name}, above the best", ours, "seed deviations", NEAR, detail=detail)

    shared = [each for each in distances if each.peers]
    for name in shared[0].peers if shared else ():
        means = np.mean([each.peers[name] for each in shared], axis=0)
        steps = [f"{mean:.2f} after {runs}" for runs, mean in zip(budgets, means, strict=True)]
        ours = float(np.mean([each.ours for each in shared]))
        detail = f"{'; '.join(steps)}; optbench ends at {ours:.2f} on these problems"
        title = f"{case.name}, {name} at twice the cost"
        yield Figure(title, float(means[-1]), "seed deviations", detail=detail)


def _peer_winners(
    peer: Peer, problem: Problem, ours: Sequence[Found], budgets: list[int]
) -> list[list[Point]]:
    """For each budget, the best point of each search, which starts where one of ours did."""
    courses = []
    for number, found in enumerate(ours):
        courses.append(peer.search(problem, found.start, number, budgets[-1]))
    return [[course[budget - 1] for course in courses] for budget in budgets]


def _distances(
    problem: Problem, found: Sequence[Found], theirs: dict[str, list[list[Point]]], half: int
) -> _Distances:
    """Judge every winner on fresh seeds, against the best that any search found on other seeds."""
    ours = [search.winner for search in found]
    cut_short = [problem.search(number, half).winner for number in range(len(found))]
    with mock.patch.object(adaptive, "STOP", 0):
        long_winner = problem.search(len(found), _LONG_SEARCH).winner

    candidates = [long_winner, *ours, *problem.known_best]
    for points in theirs.values():
        candidates += points[-1]
    best = min(candidates, key=lambda point: np.mean(problem.losses(point, _CHOOSING_SEEDS)))
    reference = problem.losses(best, _JUDGING_SEEDS)
    deviation = problem.deviation or np.std(reference, ddof=1)

    def distance(points: list[Point]) -> float:
        losses = [problem.losses(point, _JUDGING_SEEDS) for point in points]
        return float((np.mean(losses) - np.mean(reference)) / deviation)

    peers = {name: list(map(distance, points)) for name, points in theirs.items()}
    return _Distances(distance(ours), distance(cut_short), peers)
