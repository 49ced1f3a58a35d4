"""A benchmark's result, and how commands are timed."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
OPTBENCH = [sys.executable, "-m", "optbench"]


class Figure(NamedTuple):
    """More is better if the goal is above the floor, and less otherwise."""

    name: str
    value: float
    unit: str
    floor: float | None = None
    goal: float | None = None
    detail: str = ""

    def meets(self, limit: float) -> bool:
        assert self.floor is not None
        more_is_better = self.goal is not None and self.goal > self.floor
        return self.value >= limit if more_is_better else self.value <= limit


def report(figures: Iterable[Figure]) -> bool:
    """Print each figure as it comes, and say whether all met their floors."""
    met = True
    for figure in figures:
        notes = [figure.detail]
        for word, limit in (("floor", figure.floor), ("goal", figure.goal)):
            if limit is not None:
                notes.append(f"{word} {limit:g} {'met' if figure.meets(limit) else 'NOT met'}")
        met &= figure.floor is None or figure.meets(figure.floor)
        details = "; ".join(filter(None, notes))
        print(f"{figure.name}: {figure.value:.3g} {figure.unit} ({details})", flush=True)
    return met


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def command(*args: object, cache: Path | None = None) -> Usage:
    """Run a command in an empty folder, with a cold cache unless one is given."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        environment = {**os.environ, "OPTBENCH_CACHE": str(cache or Path(folder, "cache"))}
        # An installed package has its bytecode, and an editable one writes it on first use.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        began = time.perf_counter()
        words = [str(arg) for arg in args]
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        if status:
            log.seek(0)
            raise RuntimeError(f"{' '.join(words)} failed:\n{log.read()[-2000:]}")
        return Usage(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def elsewhere(function: Callable[..., Any], *args: object) -> Any:
    """Make an input in another process, since a command's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as maker:
        return maker.submit(function, *args).result()


def in_turn(a: Callable[[], float], b: Callable[[], float], rounds: int) -> tuple[float, ...]:
    """The medians of a / b, of a and of b. The two swap places each round, to cancel drift."""
    pairs = [(a(), b()) if n % 2 == 0 else (b(), a())[::-1] for n in range(rounds)]
    columns = ([x / y for x, y in pairs], *zip(*pairs, strict=True))
    return tuple(statistics.median(column) for column in columns)


def clocked(function: Callable[[], object]) -> Callable[[], float]:
    def seconds() -> float:
        began = time.perf_counter()
        function()
        return time.perf_counter() - began

    return seconds
