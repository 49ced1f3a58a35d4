"""A PyTorch class is treated as any optimizer is, through the real command."""

import json
import random

import numpy as np
import pytest
from support import assert_identical, last_losses, numbers, table, write_files, write_recipe

from optbench.backends.jax.training.timing import Timing

torch = pytest.importorskip("torch", reason="needs the extra `torch`")

CLASSES = """
import random
import numpy as np
import torch

class Momentum(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1, momentum=0.9):
        super().__init__(params, {"lr": lr, "momentum": momentum})

    def direction(self, p):
        return p.grad

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for p in group["params"]:
                v = self.state[p].setdefault("v", torch.zeros_like(p))
                v.mul_(group["momentum"]).add_(self.direction(p))
                p.data = p.data - group["lr"] * v

class Noisy(Momentum):
    def direction(self, p):
        noise = torch.randn_like(p) + np.random.normal() + random.random()
        return p.grad + 0.01 * noise

class Twice(Noisy):
    def step(self, closure):
        super().step()
        closure()
        super().step()

class Delayed(Momentum):
    def direction(self, p):
        before, self.state[p]["kept"] = self.state[p].get("kept", p.grad), p.grad
        return before

class Copying(Momentum):
    def direction(self, p):
        before, self.state[p]["kept"] = self.state[p].get("kept", p.grad), p.grad.clone()
        return before

class Tiny(Momentum):
    def direction(self, p):
        return p.grad * (torch.tensor(1e-30) * 1e-12 > 0)

class Picky(Momentum):
    def __init__(self, params, lr=0.1, momentum=0.9, **kwargs):
        kwargs.pop("use_muon", None)
        super().__init__(params, lr, momentum)

class Late(Momentum):
    steps = 0
    def step(self, closure=None):
        self.steps += 1
        if self.steps == 15:
            raise ValueError("the fifteenth step")
        super().step()

class Unstorable(Momentum):
    def direction(self, p):
        self.state[p]["last"] = lambda: None
        return p.grad

class Sampling(Momentum):
    scale = 1.0
    def update_hessian(self):
        self.scale = 1 / (1 + float(self.param_groups[0]["params"][0].grad.norm()))
    def direction(self, p):
        return p.grad * self.scale

class MyAdam(torch.optim.AdamW):
    pass
"""
GPT = {
    "data": {"type": "prose"},
    "model": {"type": "gpt", "layers": 2, "width": 16, "heads": 2, "context": 8},
}
SCHEDULE = {"schedule": {"type": "cosine", "warmup": 4, "end": 0.1}, "clip": {"global_norm": 0.5}}
SGD = {"type": "sgd", "learning_rate": 0.05, "momentum": 0.9}


@pytest.fixture(autouse=True)
def _classes(tmp_path):
    write_files(tmp_path, {"mine.py": CLASSES})


def mine(name, **settings):
    return {"type": f"mine.py:{name}", "learning_rate": 0.05, **settings}


def curves(folder, **where):
    return table(folder, **where).pivot(index="step", columns="optimizer", values="val_loss")


def assert_agree(folder, *labels):
    found = curves(folder)
    assert found[labels[0]].iloc[-1] < found[labels[0]].iloc[0]
    for label in labels[1:]:
        np.testing.assert_allclose(found[label], found[labels[0]], rtol=1e-5)


@pytest.mark.slow
def test_adamw_follows_the_built_in_under_every_shared_rule(cli, tmp_path):
    groups = [
        {"match": "embedding", "weight_decay": 0, "learning_rate_scale": 3},
        {"match": "block_0/*", "learning_rate_scale": 0},
        {"match": "block_1/*", "weight_decay": 2, "l2": 0.01},
    ]
    shared = {"learning_rate": 0.01, "weight_decay": 0.5, "groups": groups}
    theirs = {"type": "torch.optim:AdamW", "betas": [0.8, 0.95], **shared}
    optimizers = {
        "adamw": {"b1": 0.8, "b2": 0.95, **shared},
        "fused": theirs,
        "plain": theirs | {"fused": False},
    }
    train = {**SCHEDULE, "accumulate": 2}
    outcome = cli("run", write_recipe(tmp_path, **GPT, optimizers=optimizers, train=train))
    assert_agree(tmp_path, "adamw", "fused", "plain")
    text = " ".join(outcome.out.split())
    rows = [line.split() for line in outcome.out.splitlines()]
    assert [row[0] for row in rows if row[-1:] == ["(PyTorch)"]] == ["fused", "plain"]
    assert "relative to torch.optim.AdamW's" in text
    runs = table(tmp_path, "runs").set_index("optimizer")
    assert runs.bridge_step_seconds.notna().to_dict() == {"adamw": 0, "fused": 1, "plain": 1}
    assert runs.bridge_step_seconds.fused != runs.bridge_step_seconds.plain


def test_equal_time_does_not_charge_for_the_exchange_with_jax(cli, tmp_path, monkeypatch):
    costs = {"sgd": 0.001, "adamw": 0.002, "torch.optim:AdamW": 0.01, "torch.optim:Adamax": 0.02}
    monkeypatch.setattr(
        "optbench.backends.jax.training.timing.step_seconds",
        lambda specs, *_: Timing([costs[x.optimizer.type] for x in specs], "CPU", None),
    )
    theirs = {"type": "torch.optim:Adamax", "learning_rate": 0.01}
    optimizers = {"sgd": {"learning_rate": 0.1}, "theirs": theirs}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train={"steps": None, "seconds": 0.04})
    (workload,) = cli("run", recipe, "--format", "json").json["workloads"]
    # Twice the cost of AdamW, whose built-in step would fit 20 times.
    assert [row["steps"] for row in workload["rows"]] == [40, 10]
    assert "relative to PyTorch's AdamW" in workload["summary"]
    assert "unequal_time" not in [warning["code"] for warning in workload["warnings"]]


def test_no_default_decay_slips_in(cli, tmp_path):
    optimizers = {"adamw": {"learning_rate": 0.3}, "theirs": mine("MyAdam", learning_rate=0.3)}
    cli("run", write_recipe(tmp_path, optimizers=optimizers))
    found = curves(tmp_path)
    np.testing.assert_allclose(found.theirs, found.adamw, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--devices", 2, "--parallel", "data"]])
@pytest.mark.parametrize(
    "shared",
    [
        {"weight_decay": 0.5, "groups": [{"match": "head", "learning_rate_scale": 0.3}]},
        {"weight_decay": 0.5, "with": ["cautious_decay", "hyperball", {"average": 0.8}]},
    ],
)
def test_the_runner_decays_and_modifies_as_for_any_other(cli, tmp_path, shared, flags):
    optimizers = {"sgd": SGD | shared, "theirs": mine("Momentum", **shared)}
    cli("run", write_recipe(tmp_path, optimizers=optimizers, train=SCHEDULE), *flags)
    assert_agree(tmp_path, "sgd", "theirs")


def test_what_a_class_assumes_of_pytorch_holds(cli, tmp_path):
    optimizers = {name: mine(name) for name in ("Delayed", "Copying", "Tiny", "Picky")}
    cli("run", write_recipe(tmp_path, optimizers={"sgd": SGD, **optimizers}))
    assert_agree(tmp_path, "Copying", "Delayed")  # a gradient that it keeps is not written over
    assert_agree(tmp_path, "sgd", "Tiny")  # tiny numbers are not zero
    assert_agree(tmp_path, "sgd", "Picky")  # a mention of `use_muon` changes no rate
    assert np.float32(1e-30) * np.float32(1e-12) > 0


def test_a_step_that_overflows_is_skipped(cli, tmp_path):
    optimizers = {"sgd": SGD | {"weight_decay": 0.1}, "theirs": mine("Momentum", weight_decay=0.1)}
    train = {"precision": "float16", "loss_scale": {"initial": 2**22}, **SCHEDULE}
    cli("run", write_recipe(tmp_path, optimizers=optimizers, train=train))
    (skipped,) = set(table(tmp_path, "runs").skipped_steps)
    assert 0 < skipped < 15
    np.testing.assert_allclose(*last_losses(tmp_path), rtol=1e-3)


@pytest.mark.slow
def test_runs_repeat_exactly_in_threads_and_leave_the_generators_alone(cli, tmp_path):
    optimizers = {name: mine(name, learning_rate=0.02) for name in ("Noisy", "Twice")}
    recipe = write_recipe(tmp_path, optimizers=optimizers, seeds=4, train={"steps": 60})
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    cli("run", recipe, "--jobs", 1, "--results", "in turn")
    cli("run", recipe, "--jobs", 8)
    assert_identical(tmp_path, "results", "in turn")
    assert torch.equal(before[0], torch.get_rng_state()) and before[2] == random.getstate()
    assert (before[1] == np.random.get_state()[1]).all()
    passes = table(tmp_path, "runs").groupby("optimizer").gradient_evaluations.max()
    assert passes.to_dict() == {"Noisy": 60, "Twice": 120}


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        mine("Twice", weight_decay=0.1),
        mine("Sampling"),
        mine("Noisy", **{"with": "average"}),
        {"type": "torch.optim:AdamW", "learning_rate": 0.01, "weight_decay": 0.1},
    ],
    ids=lambda optimizer: optimizer["type"],
)
def test_a_run_resumes_exactly_with_nothing_pickled(cli, tmp_path, interrupted, optimizer):
    recipe = interrupted(optimizers={"it": optimizer}, **SCHEDULE)
    (checkpoint,) = tmp_path.glob("results/study/runs/*/checkpoint*.npz")
    with np.load(checkpoint, allow_pickle=False) as arrays:
        assert json.loads(arrays["torch/json"].tobytes()) and all(x.size for x in arrays.values())
    assert "again" not in cli("run", recipe).err
    assert_identical(tmp_path, "results", "unbroken")


def test_a_closure_sees_the_whole_batch_under_pmap(cli, tmp_path):
    lbfgs = {"type": "torch.optim:LBFGS", "learning_rate": 0.1, "max_iter": 2}
    recipe = write_recipe(tmp_path, optimizers={"it": lbfgs}, train={"steps": 4, "eval_every": 2})
    cli("run", recipe, "--results", "alone")
    cli("run", recipe, "--devices", 2, "--parallel", "data")
    alone, split = (numbers(tmp_path, name).val_loss for name in ("alone", "results"))
    np.testing.assert_allclose(split, alone, rtol=1e-4)


@pytest.mark.slow
def test_the_standard_search_covers_its_momenta(cli, tmp_path):
    recipe = write_recipe(tmp_path, tune={"trials": 12})
    cli("run", recipe, "--with", "mine.py:Momentum", "--with", "theirs=torch.optim:NAdam")
    trials = table(tmp_path, "runs").query("phase != 'final'")
    tried = {k: [*map(json.loads, x.hyperparameters)] for k, x in trials.groupby("optimizer")}
    assert len({x["momentum"] for x in tried["Momentum"]}) > 1
    assert len({x["betas.0"] for x in tried["theirs"]}) > 1
    assert len({x["betas.1"] for x in tried["theirs"]}) > 1
    assert len({x["weight_decay"] for x in tried["theirs"]}) > 1


def test_an_error_in_a_late_step_fails_that_run_alone(cli, tmp_path):
    recipe = write_recipe(tmp_path, optimizers={"sgd": SGD, "late": mine("Late")})
    outcome = cli("run", recipe, status=1)
    assert "the fifteenth step" in " ".join(outcome.err.split()) and "Traceback" not in outcome.err
    statuses = table(tmp_path, "runs").set_index("optimizer").status.to_dict()
    assert statuses == {"sgd": "finished", "late": "failed"}


@pytest.mark.parametrize(
    ("optimizer", "train", "flags", "reason"),
    [
        (mine("Picky", momentun=0.5), {}, [], "did you mean `momentum`"),
        (mine("Unstorable"), {}, [], "its state cannot be stored: it holds a function"),
        (mine("Momentum"), {}, ["--devices", 2, "--model-shards", 2], "on one device"),
        (mine("Momentum"), {"precision": "pure_float16"}, [], "keeps its own"),
        (mine("Twice"), {"precision": "float16"}, [], "passes of its own"),
    ],
)
def test_what_cannot_work_is_said_before_training(cli, tmp_path, optimizer, train, flags, reason):
    recipe = write_recipe(tmp_path, optimizers={"sgd": SGD, "it": optimizer}, train=train)
    outcome = cli("run", recipe, *flags, status=2)
    assert reason in " ".join(outcome.err.split()) and not outcome.trained


@pytest.mark.slow
def test_check_holds_a_class_to_the_contract(cli):
    lines = " ".join(cli("check", "mine.py:Noisy").out.split())
    assert "FAIL" not in lines and "kB of state" in lines and " 0 kB" not in lines


@pytest.mark.slow
def test_check_finds_where_a_port_parts_from_its_original(cli):
    assert cli("check", "sgd", "--against", "mine.py:Momentum", "--set", "momentum=0.9").status == 0
    amsgrad = "--against", "torch.optim:Adam", "--set", "amsgrad=true"
    assert cli("check", "amsgrad", *amsgrad).out.count("pass ") == 2
    assert "they part at step 2, in " in cli("check", "optax:amsgrad", *amsgrad, status=1).out
