"""An exception at a value that the search chose is a bad trial, unless the fault may pass."""

import json

import pytest
from support import SHARED, table, write_recipe

import optbench
from optbench.backends.faults import may_pass
from optbench.common.errors import OptbenchError, TooLargeError

PICKY = """
import os, sys
import optax

def make(learning_rate):
    if learning_rate.peak > 5:
        {}
    return optax.sgd(learning_rate)
"""
REFUSAL = 'raise ValueError("the learning rate must be at most 5")'
MID_RUN = """
import jax, optax

def check(rate, count):
    assert not (rate > 5 and count > 12), "not positive-definite"

def make(learning_rate):
    def scale(count):
        jax.debug.callback(check, learning_rate.peak, count)
        return -1e-3
    return optax.scale_by_schedule(scale)
"""
PYTORCH = """
import torch

class Picky(torch.optim.SGD):
    def __init__(self, params, lr=0.1, momentum=0.0):
        assert momentum < 0.6, "too much momentum"
        super().__init__(params, lr=lr, momentum=momentum)

    def step(self, closure=None):
        if self.param_groups[0]["lr"] > 5:
            raise torch.linalg.LinAlgError("not positive-definite")
        return super().step(closure)
"""


def picky(folder, source, rates=(0.1, 10), **changes):
    (folder / "picky.py").write_text(source)
    optimizer = {"type": "picky.py:make", "learning_rate": {"grid": list(rates)}}
    return write_recipe(folder, **{"optimizers": {"picky": optimizer}, **changes})


def trials(folder):
    return list(table(folder, "runs").query("phase == 'tune'").status)


def state(cli):
    return cli("status", "--format", "json").json["studies"][0]["state"]


@pytest.mark.slow
def test_a_scanned_rate_that_is_refused_leaves_a_complete_study(cli, tmp_path):
    optimizers = {"picky": {"type": "picky.py:make", "learning_rate": {"auto": 10}}}
    recipe = picky(tmp_path, PICKY.format(REFUSAL), optimizers=optimizers, tune={"trials": 8})
    assert "error:" not in cli("run", recipe).err
    runs = table(tmp_path, "runs")
    refused = runs.hyperparameters.map(lambda text: json.loads(text)["learning_rate"] > 5)
    assert refused.sum() >= 2 and set(runs[refused].status) == {"diverged"}
    assert runs[refused].error.str.contains("picky.py:7: the learning rate must be").all()
    assert set(runs[~refused].status) <= {"finished", "stopped"} and state(cli) == "complete"
    again = cli("run", recipe, "--format", "json")
    assert "Nothing to train" in again.err and "must be at most 5" in again.err
    codes = {warning["code"] for warning in again.json["workloads"][0]["warnings"]}
    assert not codes & {"stale", "failed"}


def test_a_refused_trial_travels_with_the_shared_files(cli, tmp_path):
    recipe = picky(tmp_path, PICKY.format("sys.exit(0)"))
    assert "picky refused 1 trial" in cli("run", recipe).err
    assert trials(tmp_path) == ["finished", "diverged"]
    (tmp_path / "sent/study").mkdir(parents=True)
    for name in SHARED:
        content = (tmp_path / "results/study" / name).read_bytes()
        (tmp_path / "sent/study" / name).write_bytes(content)
    received = cli("run", recipe, "--results", "sent")
    assert "Nothing to train" in received.err and "SystemExit" in received.err


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--stack", 2]])
def test_an_assertion_in_mid_run_is_a_bad_trial(cli, tmp_path, flags):
    recipe = picky(tmp_path, MID_RUN)
    assert "not positive-definite" in cli("run", recipe, *flags).err
    assert trials(tmp_path) == ["finished", "diverged"]
    assert "Nothing to train" in cli("run", recipe, *flags).err


@pytest.mark.slow
@pytest.mark.parametrize(
    "searched",
    [
        {"learning_rate": {"grid": [0.1, 10]}},
        {"learning_rate": 0.1, "momentum": {"grid": [0.5, 0.9]}},
    ],
)
def test_a_pytorch_class_may_refuse_a_value(cli, tmp_path, searched):
    pytest.importorskip("torch")
    recipe = picky(tmp_path, PYTORCH, optimizers={"it": {"type": "picky.py:Picky", **searched}})
    cli("run", recipe)
    assert trials(tmp_path) == ["finished", "diverged"]
    assert "Nothing to train" in cli("run", recipe).err


@pytest.mark.slow
def test_a_refused_end_of_a_range_stops_neither_a_dry_run_nor_equal_time(cli, tmp_path, estimated):
    source = PICKY.format(REFUSAL).replace("peak > 5", "peak < 0.01")
    recipe = picky(tmp_path, source, (0.001, 0.1))
    assert cli("run", recipe, "--dry-run", "--format", "json").json["estimated_seconds"] > 0
    timed = json.loads(recipe.read_text()) | {"train": {"seconds": 0.02, "batch_size": 16}}
    recipe.write_text(json.dumps(timed))
    cli("run", recipe)
    assert trials(tmp_path) == ["diverged", "finished"]


def test_a_dry_run_finds_a_value_between_two_refused_ends(cli, tmp_path):
    source = PICKY.format(REFUSAL).replace("peak > 5", "peak > 5 or learning_rate.peak < 0.01")
    optimizers = {
        "picky": {"type": "picky.py:make", "learning_rate": {"log_uniform": [0.001, 10]}},
        "adamw": {},
    }
    planned = cli("run", picky(tmp_path, source, optimizers=optimizers), "--dry-run").out
    assert "picky" in planned and "adamw" in planned


def test_an_optimizer_that_raises_at_every_value_fails_the_command(cli, tmp_path):
    outcome = cli("run", picky(tmp_path, PICKY.format(REFUSAL), (10, 20)), status=1)
    assert "error: 2 runs of picky failed: ValueError" in outcome.err
    assert trials(tmp_path) == ["failed", "failed"] and state(cli) == "incomplete"


def test_a_passing_fault_at_one_value_is_retried(cli, tmp_path):
    fault = 'if os.environ.get("OUTAGE"): raise RuntimeError("out of memory")'
    recipe = picky(tmp_path, PICKY.format(fault))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OUTAGE", "1")
        cli("run", recipe, status=1)
    assert trials(tmp_path) == ["finished", "failed"] and state(cli) == "incomplete"
    cli("run", recipe)
    assert "failed" not in trials(tmp_path) and table(tmp_path, "runs").error.isna().all()


def plain_grid(folder, *rates):
    return write_recipe(folder, optimizers={"sgd": {"learning_rate": {"grid": rates}}})


def test_an_unknown_fault_that_does_not_come_again_is_no_bad_trial(cli, tmp_path, monkeypatch):
    from optbench.backends.jax.training import loop

    faults, start_stack = [RuntimeError("hiccup")], loop.start_stack

    def flaky(*given):
        if faults:
            raise faults.pop()
        return start_stack(*given)

    monkeypatch.setattr(loop, "start_stack", flaky)
    assert "second attempt" in cli("run", plain_grid(tmp_path, 0.1, 0.2), "--jobs", 1).err
    assert trials(tmp_path) == ["finished", "finished"]


def test_an_unknown_fault_that_hits_every_value_now_is_no_bad_trial(cli, tmp_path, monkeypatch):
    cli("run", plain_grid(tmp_path, 0.1, 0.2))
    wider = plain_grid(tmp_path, 0.1, 0.2, 0.3)
    monkeypatch.setattr("optbench.backends.jax.training.stack.Stack.advance", lambda *_: 1 / 0)
    cli("run", wider, status=1)
    assert trials(tmp_path) == ["finished", "finished", "failed"]


@pytest.mark.slow
def test_trials_that_an_earlier_release_stored_as_failed_are_settled(cli, tmp_path, monkeypatch):
    recipe = picky(tmp_path, PICKY.format(REFUSAL))
    with monkeypatch.context() as patch:
        patch.setattr("optbench.backends.jax.training.loop.may_pass", lambda error: True)
        cli("run", recipe, status=1)
    assert cli("run", recipe).trained == 1
    assert trials(tmp_path) == ["finished", "diverged"] and state(cli) == "complete"


@pytest.mark.slow
def test_a_refusal_goes_out_of_date_with_what_the_plugin_read(cli, tmp_path):
    source = PICKY.format(REFUSAL).replace("> 5", "> float(open('limit.txt').read())")
    recipe = picky(tmp_path, source, (0.1, 0.3))
    (tmp_path / "limit.txt").write_text("0.2")
    cli("run", recipe)
    assert trials(tmp_path) == ["finished", "diverged"]
    (tmp_path / "limit.txt").write_text("0.5")
    assert set(optbench.run(recipe, devices=1).runs.status) == {"finished"}


def wrapping(cause):
    error = ValueError("the preconditioner could not be made")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "passing"),
    [
        (MemoryError(), True),
        (OSError(28, "No space left on device"), True),
        (ConnectionResetError(), True),
        (RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"), True),
        (RuntimeError("RESOURCE_EXHAUSTED: while running"), True),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), True),
        (TooLargeError("a run needs 9 GB"), True),
        (OptbenchError("it failed on another host"), True),
        (wrapping(TimeoutError()), True),
        (wrapping(FloatingPointError()), False),
        (AssertionError(), False),
        (RuntimeError("linalg.cholesky: the input is not positive-definite"), False),
    ],
)
def test_faults_of_the_machine_are_told_from_objections(error, passing):
    assert may_pass(error) == passing
