"""Measures the search and the verdict, and exits with 1 if a figure misses its floor."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Figure, report
from benchmarks.tuning import frugality, peers
from benchmarks.tuning.pairs import pairs
from benchmarks.tuning.peer import PEERS
from benchmarks.tuning.placebos import own_disguises, placebos

CASES = ("training", "replay", "adaptive-pairs", "halton-pairs", "placebos")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", action="append", choices=CASES, help="repeatable")
parser.add_argument("--results", type=Path, default=Path("results/tuning"), help="studies resume")
parser.add_argument("--surfaces", type=Path, help="the folder that published.py describes")
parser.add_argument(
    "--peer",
    action="append",
    default=[],
    metavar="NAME=PYTHON",
    help=f"one of {', '.join(PEERS)}, with a Python that has it; repeatable",
)
parser.add_argument(
    "--placebo", action="append", metavar="TYPE", help="in place of disguises.py's; repeatable"
)
arguments = parser.parse_args()
if "replay" in (arguments.only or ()) and not arguments.surfaces:
    parser.error("the replay needs --surfaces")


def figures(started: dict[str, peers.Peer]) -> Iterator[Figure]:
    chosen = arguments.only or CASES
    folder = arguments.results.resolve()
    if "training" in chosen:
        yield from frugality.real_training(folder / "training", started)
    if "replay" in chosen and arguments.surfaces:
        yield from frugality.replay(arguments.surfaces, started)
    for method in ("adaptive", "halton"):
        if f"{method}-pairs" in chosen:
            yield from pairs(folder / "pairs", method)
    if "placebos" in chosen:
        yield from placebos(folder / "placebos", arguments.placebo or own_disguises())


with contextlib.ExitStack() as stack:
    started = {}
    for peer in arguments.peer:
        name, _, python = peer.partition("=")
        started[name] = stack.enter_context(peers.started(name, python or sys.executable))
    met = report(figures(started))
sys.exit(not met)
