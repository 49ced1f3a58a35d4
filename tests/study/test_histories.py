"""Random histories of a study, in which no finished run is lost and no number is stale.

OPTBENCH_TEST_MINUTES makes it go on with further seeds for that long.
"""

import collections
import errno
import itertools
import json
import os
import random
import shutil
import time

import pandas as pd
import pytest
from support import SHARED, write_recipe

import optbench
from optbench.backends.control import Control

MINUTES = float(os.environ.get("OPTBENCH_TEST_MINUTES", 0))
# Each plug-in is SGD at a multiple of its rate, and each factor comes to it by another road.
PLUGIN = """
import json, sys
from pathlib import Path
import optax
sys.path.insert(0, str(Path(__file__).parent / "lib"))
import rule

def make(learning_rate):
    import utils
    factor = {source} * rule.FACTOR * utils.FACTOR
    factor *= json.loads(Path(__file__).with_name("factor.json").read_text())
    return optax.sgd(lambda count: factor * learning_rate(count))
"""
FILES = {"lib/rule.py": "FACTOR = {}", "utils.py": "FACTOR = {}", "factor.json": "{}"}


def all_results(folder):
    """Each finished run that any file below a folder holds, read without optbench."""
    found = set()
    for path in folder.rglob("record.json"):
        record = json.loads(path.read_text())
        if record["status"] == "finished":
            found.add((record["wall_seconds"], record["metrics"][-1]["val_loss"]))
    for path in folder.rglob("metrics.parquet"):
        rows = pd.read_parquet(path)
        found |= set(zip(rows.wall_seconds, rows.val_loss, strict=True))
    return found


class History:
    def __init__(self, seed, folder, cli, monkeypatch, fresh):
        self.random, self.folder, self.cli = random.Random(seed), folder, cli
        self.monkeypatch, self.fresh = monkeypatch, fresh
        self.steps, self.seeds = 6, 2
        self.rates = {"sgd": [0.125], "a": [0.125, 0.25], "b": [0.125]}
        self.labels = ["sgd", "a"]
        self.factors = {label: dict.fromkeys(["source", *FILES], 1.0) for label in "ab"}
        self.places, self.here = [folder / "results_0"], folder / "results_0"
        self.finished = collections.defaultdict(set)  # by place, all that it ever showed
        self.counting = collections.defaultdict(set)  # by place, what need not be trained again
        self.clocks, self.taken = set(), collections.Counter()

    def edit_recipe(self):
        match self.random.choice(["steps", "seeds", "labels", "rates"]):
            case "steps":
                self.steps = 14 - self.steps
            case "seeds":
                self.seeds = self.random.choice([1, 2, 3])
            case "labels":
                self.labels = self.random.sample(list(self.rates), self.random.choice([2, 3]))
            case "rates":
                rates = self.random.choice([[0.125], [0.25], [0.125, 0.25]])
                self.rates[self.random.choice(self.labels)] = rates

    def edit_plugin(self):
        factors = self.factors[self.random.choice([x for x in self.labels if x != "sgd"])]
        place = self.random.choice(list(factors))
        factors[place] = 1.5 - factors[place]

    def share(self):
        """A colleague gets the three files, and nothing else."""
        source = self.here / "study"
        if not all((source / name).exists() for name in SHARED) or self.cut_short:
            return
        self.here = self.folder / f"results_{len(self.places)}"
        (self.here / "study").mkdir(parents=True)
        self.places.append(self.here)
        for name in SHARED:
            shutil.copy(source / name, self.here / "study")
        self.finished[self.here], self.counting[self.here] = map(set, self.last_shown)

    def move(self):
        self.here = self.random.choice([*self.places, self.folder / f"results_{len(self.places)}"])
        self.places += [self.here] * (self.here not in self.places)

    def write(self):
        for label, factors in self.factors.items():
            (self.folder / label / "lib").mkdir(parents=True, exist_ok=True)
            (self.folder / label / "opt.py").write_text(PLUGIN.format(**factors) + f"# {label}")
            for name, text in FILES.items():
                (self.folder / label / name).write_text(text.format(factors[name]))
        kinds = {"sgd": "sgd", "a": "a/opt.py:make", "b": "b/opt.py:make"}
        return self.recipe(self.folder, {x: (kinds[x], self.rates[x]) for x in self.labels})

    def recipe(self, folder, optimizers, **changes):
        settings = {
            label: {"type": kind, "learning_rate": {"grid": rates} if rates[1:] else rates[0]}
            for label, (kind, rates) in optimizers.items()
        }
        train, model = {"steps": self.steps, "eval_every": 2}, {"type": "mlp", "hidden": []}
        changes = {"seeds": self.seeds, **changes}
        return write_recipe(folder, model=model, train=train, optimizers=settings, **changes)

    def expected(self, label):
        """The loss by seed of a fresh run, of the built-in that a plug-in now amounts to."""
        factor = 0.5 ** list(self.factors.get(label, {}).values()).count(0.5)
        key = self.steps, *(rate * factor for rate in self.rates[label])
        if key not in self.fresh:
            folder = self.folder / f"fresh_{len(self.fresh)}"
            folder.mkdir()
            recipe = self.recipe(folder, {"sgd": ("sgd", key[1:])}, seeds=3)
            rows = optbench.run(recipe, results=folder, devices=1).metrics
            self.fresh[key] = rows.query("phase == 'final'").groupby("seed").val_loss.last()
        return self.fresh[key]

    def interrupt(self, patch):
        """Ctrl-C after some steps, or a crash at some write."""
        calls, control = itertools.count(), []
        if self.random.random() < 0.5:
            last = self.random.randrange(12)
            patch.setattr(
                "optbench.study.study.Control",
                lambda *args: control.append(Control(*args)) or control[0],
            )
            patch.setattr(
                "optbench.cli.progress.Lines.advanced",
                lambda *_: next(calls) >= last and setattr(control[0], "stopping", True),
            )
            return
        last, sync = self.random.randrange(14), os.fsync

        def failing(file):
            if next(calls) >= last:
                raise OSError(errno.ENOSPC, "the disk is full")
            sync(file)

        patch.setattr(os, "fsync", failing)

    def step(self):
        change = self.random.choice(
            [self.edit_recipe, self.edit_plugin, self.edit_plugin, self.share, self.move]
        )
        if self.clocks:
            change()
            self.taken[change.__name__] += 1
        chance = self.random.random
        only = [self.random.choice(self.labels)] * (chance() < 0.3)
        others = [x for x in self.places if x != self.here and self.finished[x]]
        reuse = [self.random.choice(others)] if others and chance() < 0.6 else []
        rerun, interrupted = chance() < 0.15, chance() < 0.3
        flags = [*(f"--only={x}" for x in only), *(f"--reuse={x}/study" for x in reuse)]
        flags += ["--rerun"] * rerun
        self.taken.update([x.partition("=")[0] for x in flags] + ["interrupt"] * interrupted)
        with self.monkeypatch.context() as patch:
            if interrupted:
                self.interrupt(patch)
            command = ["run", self.write(), "--results", self.here, "--format", "json", *flags]
            outcome = self.cli(*command, status=None if interrupted else 0)
        assert outcome.status in (0, 130) or "the disk is full" in outcome.err, outcome.err
        if rerun:
            self.counting[self.here] = {
                x for x in self.counting[self.here] if only and x[0] != only[0]
            }
        self.cut_short = outcome.status == 1
        if not self.cut_short:
            self.check_numbers(outcome, only or self.labels)
        for place, finished in self.finished.items():
            assert finished <= all_results(place), "a finished run was lost"

    def check_numbers(self, outcome, wanted):
        study = self.here / "study"
        results = optbench.load_results(study)
        last = results.metrics.query("step == @self.steps")
        shown, counting = set(zip(last.wall_seconds, last.val_loss, strict=True)), set()
        for run in last.query("phase == 'final'").itertuples():
            assert run.val_loss == pytest.approx(self.expected(run.optimizer)[run.seed], rel=1e-5)
            state = run.optimizer, run.run_id, repr(self.factors.get(run.optimizer))
            trained = run.wall_seconds not in self.clocks
            assert not (trained and state in self.counting[self.here]), "it was trained again"
            counting.add(state)
        self.last_shown = shown, counting
        self.finished[self.here] |= shown
        self.counting[self.here] |= counting
        self.clocks |= {clock for place in self.places for clock, _ in all_results(place)}
        if outcome.status == 0:
            (workload,) = outcome.json["workloads"]
            rows = {row["optimizer"]: row for row in workload["rows"]}
            for label in wanted:
                mean = self.expected(label)[: self.seeds].mean()
                assert rows[label]["mean"] == pytest.approx(mean, rel=1e-5)
            assert "stale" not in [warning["code"] for warning in workload["warnings"]]
        for report in study.glob("report/comparison.json"):
            assert json.loads(report.read_text()) == optbench.compare(study).to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", [0, 1000])
def test_no_history_loses_a_run_or_shows_a_stale_number(
    cli, drawn, tmp_path, monkeypatch, first_seed
):
    # Figures and good timings take far longer than these runs.
    monkeypatch.setattr("optbench.backends.jax.training.timing._SECONDS_PER_ROUND", 0)
    monkeypatch.setattr("optbench.backends.jax.training.timing._MOST_ROUNDS", 1)
    monkeypatch.setattr(
        "optbench.report.files.comparison_files",
        lambda comparison, _: {"comparison.json": json.dumps(comparison.to_dict()).encode()},
    )
    fresh, taken, end = {}, collections.Counter(), time.monotonic() + 60 * MINUTES
    for seed in itertools.count(first_seed):
        (tmp_path / str(seed)).mkdir()
        history = History(seed, tmp_path / str(seed), cli, monkeypatch, fresh)
        for _ in range(25):
            history.step()
        taken += history.taken + collections.Counter(histories=1)
        shutil.rmtree(history.folder)
        if time.monotonic() > end:
            break
    print(dict(taken))
    assert len(taken) == 9, "some kind of step was never taken"
