"""Whole commands, timed from outside."""

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import HERE, OPTBENCH, Figure, command, elsewhere, in_turn


def _data(name: str) -> Path:
    path = Path(os.environ.get("OPTBENCH_DATA", ""), name).absolute()
    if not path.exists():
        sys.exit(f"the baselines need {name} in OPTBENCH_DATA: see docs/reference/data.md")
    return path


def _race(recipe: object, script: str, data: str, rounds: int) -> tuple[float, str]:
    ratio, theirs, ours = in_turn(
        lambda: command(sys.executable, HERE / "baselines" / script, _data(data)).seconds,
        lambda: command(*OPTBENCH, "run", recipe).seconds,
        rounds,
    )
    return ratio, f"{ours:.0f} s against {theirs:.0f} s"


def sweep(rounds: int) -> Iterator[Figure]:
    race = _race(HERE / "sweep_gpt.yaml", "flax_sweep.py", "tiny_shakespeare/input.txt", rounds)
    yield Figure("16-run GPT sweep, speed over a Flax script", race[0], "×", 2.5, 5, race[1])


def nanogpt(rounds: int) -> Iterator[Figure]:
    rounds = max(rounds, 3)  # its margin is smaller than a shared machine's drift
    race = _race("nanogpt_shakespeare", "torch_gpt.py", "tiny_shakespeare/input.txt", rounds)
    yield Figure("One nanoGPT run, speed over PyTorch", race[0], "×", 1.0, 1.5, race[1])


def cnn(rounds: int) -> Iterator[Figure]:
    race = _race(HERE / "sweep_cnn.yaml", "torch_cnn.py", "cifar-10-batches-bin", rounds)
    yield Figure("16-run CNN sweep, runs per hour over PyTorch", race[0], "×", 1.2, 2, race[1])


def _median_seconds(*args: object) -> float:
    return statistics.median(command(*OPTBENCH, *args).seconds for _ in range(5))


def startup_and_memory(rounds: int) -> Iterator[Figure]:
    yield Figure("--help", _median_seconds("--help"), "s", 0.5, 0.2)
    with tempfile.TemporaryDirectory() as folder:
        short = ["run", "sophia_lm", "--only", "adamw", "--set", "train.steps=50"]
        sweeps = [
            [*short, "--set", f"tune.trials={n - 5}", "--results", f"{folder}/{n}"]
            for n in (10, 100)
        ]
        small, large = (command(*OPTBENCH, *args).megabytes for args in sweeps)
        detail = f"{large:.0f} MB against {small:.0f} MB"
        yield Figure("Peak memory, 100 runs over 10", large / small, "×", 1.3, None, detail)
        yield Figure("A 100-run study with nothing to do", _median_seconds(*sweeps[1]), "s", 3, 1)


def _write_study(folder: Path, runs: int) -> None:
    from benchmarks.synthetic_study import write_study  # it imports pandas, which takes memory

    write_study(folder, runs, 100)


def compare(rounds: int) -> Iterator[Figure]:
    usages = []
    for runs in (1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            elsewhere(_write_study, Path(folder), runs)
            usages.append(command(*OPTBENCH, "compare", folder))
    small, large = usages
    yield Figure("compare on 10,000 runs", large.seconds, "s", 15, 5, "the report included")
    yield Figure("compare on 10,000 runs, memory", large.megabytes, "MB", 1000)
    growth, detail = large.seconds / small.seconds, f"1,000 runs take {small.seconds:.1f} s"
    yield Figure("compare, 10,000 runs over 1,000", growth, "×", 10, None, detail)
