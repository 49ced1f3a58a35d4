"""Runs the benchmarks and exits with 1 if one misses its floor. Run nothing else meanwhile."""

import argparse
import sys
from collections.abc import Iterator

from benchmarks import commands, logs
from benchmarks.measure import Figure, report


def _steps(rounds: int) -> Iterator[Figure]:
    from benchmarks.steps import steps  # imports JAX, so it comes last

    return steps(rounds)


CASES = {
    "sweep": commands.sweep,
    "nanogpt": commands.nanogpt,
    "cnn": commands.cnn,
    "startup": commands.startup_and_memory,
    "compare": commands.compare,
    "logs": logs.folders,
    "steps": _steps,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", action="append", choices=CASES, help="repeatable")
parser.add_argument("--rounds", type=int, default=1, help="of the three long races")
arguments = parser.parse_args()
chosen = [case for name, case in CASES.items() if name in (arguments.only or CASES)]
sys.exit(not report(figure for case in chosen for figure in case(arguments.rounds)))
