"""A class as people really write one trains rightly, or the report or a refusal says why not."""

import numpy as np
import pytest
from support import assert_identical, table, write_files, write_recipe

pytest.importorskip("torch", reason="needs the extra `torch`")

CLASSES = """
import itertools
import logging
import torch

class Plain(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    def change(self, p, group):
        return group["lr"] * p.grad

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                p.sub_(self.change(p, group))

class Scheduled(Plain):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        self.own = torch.optim.lr_scheduler.StepLR(self, 14, 0.3)
        self.log = logging.getLogger("scheduled")
    def step(self, closure=None):
        super().step()
        self.own.step()

class Enclosed(Plain):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        calls = 0
        def count():
            nonlocal calls
            calls += 1
            return calls
        self.count = count
    def change(self, p, group):
        return group["lr"] * p.grad / (1 + self.count() // 60)

class Counting(Enclosed):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        self.counter = itertools.count(1)
        self.count = self.counter.__next__

class OnTheClass(Plain):
    def __init__(self, params, lr=0.1, gain=0.5):
        super().__init__(params, lr)
        OnTheClass.gain = gain
    def change(self, p, group):
        return group["lr"] * self.gain * p.grad

class FlagOnTheClass(OnTheClass):
    def __init__(self, params, lr=0.1, double=False):
        super().__init__(params, lr, 1 + double)

class Skipping(Plain):
    def change(self, p, group):
        return group["lr"] * p.grad * (p.ndim == 2)

class Filtering(Plain):
    def __init__(self, params, lr=0.1):
        super().__init__([p for p in params if p.ndim == 2], lr)

class Raising(Plain):
    def change(self, p, group):
        assert p.ndim == 2
        return group["lr"] * p.grad

class VectorsOnly(Plain):
    def change(self, p, group):
        return group["lr"] * p.grad * (p.ndim == 1)

class Hybrid(Plain):
    def change(self, p, group):
        return (group if p.ndim == 2 else self.defaults)["lr"] * p.grad

class FirstGroup(Plain):
    def __init__(self, params, lr=0.1, weight_decay=0.0):
        super().__init__(params, lr)
    def change(self, p, group):
        first = self.param_groups[0]
        return first["lr"] * (p.grad + first["weight_decay"] * p * (p.ndim > 1))

class NoDecay(Plain):
    def __init__(self, params, lr=0.1, weight_decay=0.0):
        super().__init__(params, lr)

class Keywords(Plain):
    def __init__(self, params, **kwargs):
        super().__init__(params)
        self.rate, self.decay = kwargs.get("lr", 1e-3), kwargs.get("weight_decay", 0.3)
    def change(self, p, group):
        return self.rate * (p.grad + self.decay * p)

class KeywordMomentum(Plain):
    def __init__(self, params, lr=0.1, **kwargs):
        super().__init__(params, lr)
        self.factor = kwargs.get("momentum", 0.9)
    def change(self, p, group):
        kept = self.state[p].setdefault("v", torch.zeros_like(p))
        return group["lr"] * kept.mul_(self.factor).add_(p.grad)
"""


@pytest.fixture(autouse=True)
def _classes(tmp_path):
    write_files(tmp_path, {"mine.py": CLASSES})


def mine(name, **settings):
    return {"type": f"mine.py:{name}", "learning_rate": 0.05, **settings}


def words(text):
    return " ".join(text.split())


def losses(folder):
    return table(folder).pivot(index="step", columns="optimizer", values="val_loss")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Scheduled", "Enclosed"])
def test_state_that_matters_only_late_is_resumed(cli, tmp_path, interrupted, name):
    assert "again" not in cli("run", interrupted(optimizers={"it": mine(name)})).err
    assert_identical(tmp_path, "results", "unbroken")


def test_adamw_trains_what_a_class_for_matrices_passes_over(cli, tmp_path):
    optimizers = {name: mine(name) for name in ("Raising", "Skipping", "Filtering")}
    assert words(cli("run", write_recipe(tmp_path, optimizers=optimizers)).out).count("adamw") >= 3
    found = losses(tmp_path)
    assert found.Skipping.tolist() == found.Filtering.tolist() == found.Raising.tolist()


def test_the_report_names_what_misses_a_shared_rule(cli, tmp_path):
    optimizers = {x: mine(x, weight_decay=0.1) for x in ("VectorsOnly", "Hybrid", "NoDecay")}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train={"schedule": {"type": "cosine"}})
    text = words(cli("run", recipe).out)
    assert "VectorsOnly may never train `" in text
    assert "Hybrid trains `" in text and "more without the schedule" in text
    assert "NoDecay takes `weight_decay` and ignores it" in text


def test_the_rate_and_decay_reach_a_constructor_of_keywords(cli, tmp_path):
    optimizers = {"sgd": {"learning_rate": 0.05, "momentum": 0}, "it": mine("Keywords")}
    cli("run", write_recipe(tmp_path, optimizers=optimizers))
    found = losses(tmp_path)
    np.testing.assert_allclose(found.it, found.sgd, rtol=1e-5)


@pytest.mark.slow
def test_check_gives_an_argument_to_a_constructor_of_keywords(cli):
    outcome = cli("check", "mine.py:KeywordMomentum", "--against", "sgd", "--set", "momentum=0.5")
    assert outcome.out.count("pass ") == 3


def on_the_head(**settings):
    return mine("FirstGroup", weight_decay=0.1, groups=[{"match": "head", **settings}])


@pytest.mark.parametrize(
    ("optimizers", "reason"),
    [
        ([mine("Counting")], "it holds a count that changes"),
        ([mine("OnTheClass")], "keeps a setting on its class"),
        ([mine("FlagOnTheClass")], "keeps a setting on its class"),
        ([on_the_head(learning_rate_scale=x) for x in (1.0, 3.0)], "one rate for all its tensors"),
        ([on_the_head(weight_decay=x) for x in (0.1, 0.3)], "does not read each group's decay"),
        ([{"type": "torch.optim:AdamW", "learning_rate": 0.1, "betas": 0.9}], "a list of 2"),
    ],
)
def test_what_would_give_a_wrong_number_is_refused(cli, tmp_path, optimizers, reason):
    labelled = dict(zip("ab", optimizers, strict=False))
    outcome = cli("run", write_recipe(tmp_path, optimizers=labelled), status=2)
    assert reason in words(outcome.err) and not outcome.trained
