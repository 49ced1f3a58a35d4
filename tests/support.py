"""Small recipes, and ways to run and inspect them."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from optbench import load_recipe
from optbench.backends.jax.training.stack import Stack
from optbench.store.atomic import read_sealed, write_sealed
from optbench.study.plan import Plan

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "optbench"]
NEW_FACTS = {"inputs", "variables", "fingerprints", "shares"}
SHARED = ("study.json", "runs.parquet", "metrics.parquet")
CLOCKS = ["train_seconds", "wall_seconds"]
TINY = {
    "data": {"type": "digits"},
    "model": {"type": "mlp", "hidden": [8]},
    "train": {"steps": 20, "batch_size": 16, "eval_every": 10},
    "optimizers": {"adamw": {"learning_rate": 0.01}},
    "seeds": 1,
}
DROPOUT = {"type": "mlp", "hidden": [16], "dropout": 0.2}
SOPHIA = {"sophia_h": {"learning_rate": 0.003, "gamma": 1, "update_interval": 7}}


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def trained(self):
        """How many runs the command reported as done."""
        lines = [line for line in self.err.splitlines() if line.startswith("[")]
        return sum("val_loss" in line or "step " not in line for line in lines)


def mostly_slow(kinds):
    """Optimizers as a test's cases, of which `make test` takes a plain one and an awkward one."""
    quick = ("adamw", "sophia_h")
    return [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in kinds]


def write_recipe(folder, name="study", **changes):
    """The tiny recipe with some keys replaced; `train` is merged."""
    recipe = {**TINY, **changes, "train": {**TINY["train"], **changes.get("train", {})}}
    path = Path(folder, f"{name}.yaml")
    path.write_text(json.dumps(recipe, indent=1))
    return path


def table(folder, name="metrics", study="study", results="results"):
    return pd.read_parquet(Path(folder, results, study, f"{name}.parquet"))


def numbers(folder, results="results", study="study"):
    """Everything in the metrics that does not come from a clock."""
    return table(folder, study=study, results=results).drop(columns=CLOCKS)


def weights(folder):
    found = {}
    for path in folder.glob("study/runs/*/params.npz"):
        with np.load(path) as arrays:
            found[path.parent.name] = [arrays[name].tobytes() for name in arrays]
    return found


def assert_identical(folder, one, other):
    pd.testing.assert_frame_equal(numbers(folder, one), numbers(folder, other), check_exact=True)
    assert weights(folder / one) == weights(folder / other) != {}


def write_files(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def last_losses(folder, results="results"):
    """Each optimizer's final validation loss, averaged over its seeds."""
    rows = table(folder, results=results).query("phase == 'final'")
    return rows.groupby(["optimizer", "seed"]).val_loss.last().groupby("optimizer").mean()


def as_first_release(study):
    """Leave of a study's records only what the first release stored."""
    for path in study.glob("runs/*/record.json"):
        content = read_sealed(path)
        write_sealed(path, {k: content[k] for k in content.keys() - NEW_FACTS})
    content = read_sealed(study / "study.json")
    del content["run_groups"]
    write_sealed(study / "study.json", content)


def specs(folder, **changes):
    """A compiler, and the untuned recipe's runs by label."""
    plan = Plan(load_recipe(write_recipe(folder, **changes)))
    return plan.backend.compiler, {spec.label: spec for spec in plan.runs()}


def train(compiler, spec, placement, steps):
    """The state after some steps."""
    return Stack([spec], compiler.step(spec, placement)).advance_to(steps).state


def start(folder, *args, **options):
    """The real command, as a process of its own."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen([*COMMAND, *map(str, args)], cwd=folder, text=True, **options)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status and "Traceback" not in err, err
    return Outcome(process.returncode, out, err)


def isolated(folder, script, *args, timeout=400):
    """Run a script of this folder where there is no network but loopback."""
    wrapper = [sys.executable, str(ROOT / "tests" / "loopback_only.py")]
    unshare = ["unshare", "-nu" if os.geteuid() == 0 else "-rnu"]
    try:
        subprocess.run([*unshare, *wrapper, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs a network namespace of its own (Linux's unshare)")
    command = [*unshare, *wrapper, sys.executable, str(script), *map(str, args)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
