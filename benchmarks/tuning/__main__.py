"""Measures the search and the verdict by real training, and exits with 1 if one misses a floor."""

import argparse
import itertools
import sys
from pathlib import Path

from benchmarks.measure import report
from benchmarks.tuning.pairs import pairs
from benchmarks.tuning.regret import regret

CASES = {"pairs": pairs, "regret": regret}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", action="append", choices=CASES, help="repeatable")
parser.add_argument("--results", type=Path, default=Path("results/tuning"), help="it resumes")
arguments = parser.parse_args()
figures = (CASES[name](arguments.results.resolve() / name) for name in arguments.only or CASES)
sys.exit(not report(itertools.chain.from_iterable(figures)))
