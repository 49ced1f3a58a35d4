"""Runs the benchmarks and exits with 1 if one misses its floor. Run nothing else meanwhile."""

import argparse
import sys
from collections.abc import Iterator

from benchmarks import commands
from benchmarks.measure import Figure


def _steps(rounds: int) -> Iterator[Figure]:
    from benchmarks.steps import steps  # imports JAX, so it comes last

    return steps(rounds)


CASES = {
    "sweep": commands.sweep,
    "nanogpt": commands.nanogpt,
    "cnn": commands.cnn,
    "startup": commands.startup_and_memory,
    "compare": commands.compare,
    "steps": _steps,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", action="append", choices=CASES, help="repeatable")
parser.add_argument("--rounds", type=int, default=1, help="of the three long races")
arguments = parser.parse_args()
missed = False
for name, case in CASES.items():
    for figure in case(arguments.rounds) if name in (arguments.only or CASES) else ():
        notes = [figure.detail]
        for word, limit in (("floor", figure.floor), ("goal", figure.goal)):
            if limit is not None:
                notes.append(f"{word} {limit:g} {'met' if figure.meets(limit) else 'NOT met'}")
        missed |= figure.floor is not None and not figure.meets(figure.floor)
        details = "; ".join(filter(None, notes))
        print(f"{figure.name}: {figure.value:.3g} {figure.unit} ({details})", flush=True)
sys.exit(missed)
