"""Whatever goes wrong with an optimizer's runs, no verdict about it moves to `better`."""

import os

import numpy as np
import pandas as pd
import pytest
from analysis.studies import OptimizerInfo, study

from optbench import compare

TIMES = int(os.environ.get("OPTBENCH_TEST_SIMULATIONS", 1))
LABELS, SEEDS, STEPS = ("adamw", "mine", "lion"), 5, np.arange(0, 101, 10)
HARMS = ("crash", "blow up", "truncate", "copy", "remove")


def world(random, victim):
    """Curves by workload, optimizer and seed. The victim would win, but for a few bad runs."""
    curves = {}
    names = "abc"[: random.integers(1, 4)]
    bad_workload = random.choice([*names, None])
    for name in names:
        bad_seeds = random.choice(SEEDS, random.integers(0, 3), replace=False)
        for label in LABELS:
            for seed in range(SEEDS):
                end = 1 + 0.01 * random.normal()
                if label == victim:
                    end += 0.3 if seed in bad_seeds or name == bad_workload else -0.1
                falling = end + (2.3 - end) * (1 - STEPS / 100) ** 4
                # A bad run goes bad late, so that cutting it short would hide that.
                curve = np.minimum(falling, 0.8 + 1.5 * (1 - STEPS / 100) ** 4)
                curves[name, label, seed] = np.append(curve[:-1], end) + 1e-4 * random.normal()
    return curves


def harmed(curves, random, victim):
    """Each harm strikes the victim's worst runs on a workload, where it would help most."""
    states = {key: ("finished", curve) for key, curve in curves.items()}
    names = sorted({key[0] for key in curves})
    for name in random.permutation(names)[: random.integers(1, len(names) + 1)]:
        own = sorted((x for x in curves if x[:2] == (name, victim)), key=lambda x: -curves[x][-1])
        number, best = random.choice([1, 2, 2, SEEDS]), curves[own[-1]]
        harm = random.choice(HARMS)
        for place, key in enumerate(own[:number]):
            cut = curves[key][: 10 - place]
            states[key] = {
                "crash": ("failed", cut[:1]),
                "blow up": ("finished", np.append(cut, random.choice([np.nan, np.inf, 1e4]))),
                "truncate": ("unfinished", cut),
                "copy": ("finished", best),
                "remove": None,
            }[harm]
    return states


def as_log(states, path):
    """A log that lacks just its last seeds does not show that they existed, so they leave a row."""
    rows = []
    for (name, label, seed), state in states.items():
        others = [states[name, label, x] for x in range(SEEDS)]
        if state is None and seed == SEEDS - 1 and any(others):
            state = "failed", [2.3]
        for step, loss in zip(STEPS, state[1] if state else (), strict=False):
            rows.append((name, label, seed, step, loss))
    table = pd.DataFrame(rows, columns=["workload", "optimizer", "seed", "step", "val_loss"])
    table.to_csv(path, index=False, na_rep="nan")
    return path


def as_study(states, _):
    budgets = {}
    for (name, label, seed), state in states.items():
        optimizers = budgets.setdefault(name, (100, {}))[1]
        planned = OptimizerInfo([], seeds=[], described={"seeds": list(range(SEEDS))})
        optimizer = optimizers.setdefault(label, planned)
        if state:
            status, curve = state
            optimizer.finals.append(list(curve) if status == "finished" else status)
            optimizer.seeds.append(seed)
    return study(None, budgets=budgets)


def wins(source, victim):
    """Where the victim is called better. For the baseline, that is where a rival is worse."""
    found = compare(source, baseline="adamw").to_dict()
    tables = {x["name"]: x["rows"] for x in found["workloads"] if x["baseline"] == "adamw"}
    tables["overall"] = found["across"]["overall"]
    return {
        (name, row["optimizer"])
        for name, rows in tables.items()
        for row in rows
        if row["verdict"] == ("worse" if victim == "adamw" else "better")
        if victim in ("adamw", row["optimizer"])
    }


@pytest.mark.parametrize("stored", [as_log, as_study])
@pytest.mark.parametrize("victim", ["mine", "adamw"])
def test_bad_news_never_helps(tmp_path, stored, victim):
    random, ever_won = np.random.default_rng(0), False
    for _ in range(4 * TIMES):
        curves = world(random, victim)
        whole = {key: ("finished", curve) for key, curve in curves.items()}
        before = wins(stored(whole, tmp_path / "log.csv"), victim)
        ever_won |= bool(before)
        for _ in range(3):
            states = harmed(curves, random, victim)
            if any(state for key, state in states.items() if key[1] == victim):
                assert wins(stored(states, tmp_path / "log.csv"), victim) <= before
    assert ever_won
