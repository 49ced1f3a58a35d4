"""A hang obeys a signal, and a crash in native code is named."""

import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from support import finish, isolated, start, table, write_recipe

from optbench.store.run_folder import RunFolder

PLUGIN = """
import ctypes, os, pathlib, sys, time

def sleep():
    pathlib.Path("stuck").touch()
    while True:
        time.sleep(1)

def deadlock(library):
    mutex = ctypes.create_string_buffer(128)
    library.pthread_mutex_lock(mutex)
    pathlib.Path("stuck").touch()
    library.pthread_mutex_lock(mutex)

def trouble():
    {}

def data():
    trouble()

def at_once(learning_rate):
    trouble()

def in_a_step(learning_rate):
    import jax, optax

    def scale(count):
        jax.debug.callback(lambda count: count == 12 and trouble(), count)
        return -1e-3
    return optax.scale_by_schedule(scale)
"""
PYTORCH = """
import torch

class Late(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr=lr)

    def step(self, closure=None):
        group = self.param_groups[0]
        group["steps"] = group.get("steps", 0) + 1
        if group["steps"] == 15:
            trouble()
        return super().step(closure)
"""
SEGFAULT = "ctypes.string_at(0)"
# A PyDLL keeps the interpreter's lock, so no Python runs in any thread.
NATIVE, FROZEN = "deadlock(ctypes.CDLL(None))", "deadlock(ctypes.PyDLL(None))"


@pytest.fixture(autouse=True)
def _short_grace(monkeypatch):
    monkeypatch.setenv("OPTBENCH_GRACE_SECONDS", "1")


def troubled(folder, trouble, where):
    source = PLUGIN.format(trouble)
    if where == "Late":
        pytest.importorskip("torch")
        source += PYTORCH
    (folder / "mine.py").write_text(source)
    if where == "data":
        return write_recipe(folder, data="mine.py:data")
    optimizers = {
        "sgd": {"learning_rate": 0.1},
        "bad": {"type": f"mine.py:{where}", "learning_rate": 0.1},
    }
    return write_recipe(folder, optimizers=optimizers)


def once_stuck(folder, process):
    deadline = time.monotonic() + 200
    while not (folder / "stuck").exists():
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            pytest.fail(process.stderr.read())
        time.sleep(0.05)
    time.sleep(0.2)
    return process


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "where", "status"),
    [
        ("sleep()", "Late", 130),
        ("sleep()", "in_a_step", 130),
        ("sleep()", "at_once", 130),
        (NATIVE, "at_once", 130),
        (FROZEN, "in_a_step", -signal.SIGKILL),
    ],
)
def test_a_hang_ends_after_one_sigterm_and_is_named(cli, tmp_path, trouble, where, status):
    recipe = troubled(tmp_path, trouble, where)
    process = once_stuck(tmp_path, start(tmp_path, "run", recipe, "--jobs", 1))
    process.terminate()
    error = finish(process, status).err
    assert "Stopping" in error and "mine.py:" in error
    if where != "at_once":
        assert "bad seed 0 on study did not stop" in error
        assert cli("run", recipe, "--only", "sgd").trained == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_hang_before_training_ends_at_once(tmp_path, number):
    process = once_stuck(tmp_path, start(tmp_path, "run", troubled(tmp_path, "sleep()", "data")))
    process.send_signal(number)
    assert "mine.py:7, in sleep" in finish(process, 130).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "where", "status"),
    [("sleep()", "in_a_step", 130), (NATIVE, "data", 130), (FROZEN, "data", -signal.SIGKILL)],
)
def test_a_second_sigterm_does_not_wait(tmp_path, monkeypatch, trouble, where, status):
    monkeypatch.setenv("OPTBENCH_GRACE_SECONDS", "1000")
    process = once_stuck(tmp_path, start(tmp_path, "run", troubled(tmp_path, trouble, where)))
    process.terminate()
    time.sleep(1)
    process.terminate()
    error = finish(process, status).err
    assert "did not stop" in error and "mine.py:" in error


ON_RAY = """
import pathlib, subprocess, sys, time

command = [sys.executable, "-m", "optbench", "run", "study.yaml", "--executor", "ray"]
process = subprocess.Popen(command, stderr=subprocess.STDOUT)

def is_stuck_and_refused():
    records = pathlib.Path().glob("results/study/runs/*/record.json")
    return pathlib.Path("stuck").exists() and any("diverged" in x.read_text() for x in records)

while process.poll() is None and not is_stuck_and_refused():
    time.sleep(0.1)
time.sleep(1)
process.terminate()
assert process.wait() == 130
"""
PICKY = """
def picky(learning_rate):
    import optax

    assert not learning_rate.peak > 5, "too high"
    return optax.sgd(learning_rate)
"""


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the `ray` extra")
def test_on_ray_a_refusal_is_a_bad_trial_and_a_hang_is_named(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN.format("sleep()") + PICKY)
    optimizers = {
        "picky": {"type": "mine.py:picky", "learning_rate": {"grid": [0.1, 10]}},
        "bad": {"type": "mine.py:in_a_step", "learning_rate": 0.1},
    }
    write_recipe(tmp_path, optimizers=optimizers)
    (tmp_path / "stop.py").write_text(ON_RAY)
    assert "bad seed 0 on study did not stop" in isolated(tmp_path, tmp_path / "stop.py")
    trials = table(tmp_path, "runs").query("phase == 'tune'")
    assert list(trials.status) == ["finished", "diverged"]


def test_a_slow_checkpoint_outlasts_the_grace_period(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPTBENCH_GRACE_SECONDS", "0.5")
    monkeypatch.setattr("optbench.backends.stopping._SLOWDOWN", 0)
    save, sent = RunFolder.save_checkpoint, threading.Event()

    def slowly(*given):
        time.sleep(2)
        save(*given)

    def terminate(*_):
        if not sent.is_set():
            sent.set()
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.2)

    monkeypatch.setattr(RunFolder, "save_checkpoint", slowly)
    monkeypatch.setattr("optbench.cli.progress.Lines.advanced", terminate)
    cli("run", write_recipe(tmp_path, train={"steps": 10**6}), status=130)
    assert table(tmp_path, "runs").steps[0] > 0


@pytest.mark.slow
def test_a_notebook_survives_a_hang_and_the_lock_is_free(tmp_path):
    troubled(tmp_path, "sleep()", "in_a_step")
    script = """
import optbench
try:
    optbench.run("study.yaml", jobs=1)
except KeyboardInterrupt:
    print(optbench.run("study.yaml", only="sgd").runs.status[0], flush=True)
__import__("os")._exit(0)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes)
    once_stuck(tmp_path, process).send_signal(signal.SIGINT)
    outcome = finish(process)
    assert outcome.out == "finished\n" and "bad seed 0 on study did not stop" in outcome.err


@pytest.mark.parametrize(
    "command",
    [
        ["run", "study.yaml"],
        pytest.param(["run", "study.yaml", "--dry-run"], marks=pytest.mark.slow),
        pytest.param(["check", "mine.py:at_once"], marks=pytest.mark.slow),
    ],
)
def test_a_segfault_names_its_file_and_line(tmp_path, command):
    folder = tmp_path / "café 学"
    folder.mkdir()
    troubled(folder, SEGFAULT, "at_once")
    error = finish(start(folder, *command), -signal.SIGSEGV).err
    assert "error: native code crashed (segmentation fault)" in error
    assert "café 学/mine.py:16, in trouble" in error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "where", "status"),
    [("os.abort()", "in_a_step", -signal.SIGABRT), (SEGFAULT, "Late", -signal.SIGSEGV)],
)
def test_a_crash_beside_other_runs_is_laid_to_its_own(cli, tmp_path, trouble, where, status):
    recipe = troubled(tmp_path, trouble, where)
    command = ["run", recipe, "--jobs", 2, "--set", "train.steps=100000000"]
    account = "while running bad seed 0 on study, at"
    assert account in finish(start(tmp_path, *command), status).err
    assert account in " ".join(cli("status").out.split())
    assert account in cli("run", recipe, "--only", "sgd").err


@pytest.mark.slow
def test_a_plugin_that_ends_the_process_is_named(tmp_path):
    recipe = troubled(tmp_path, "os._exit(3)", "in_a_step")
    error = finish(start(tmp_path, "run", recipe, "--jobs", 1), 3).err
    assert "while running bad seed 0 on study" in error


def test_a_plugins_own_worker_may_be_terminated(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTBENCH_GRACE_SECONDS", "0.1")
    trouble = (
        "import multiprocessing; fork = multiprocessing.get_context('fork'); "
        "worker = fork.Process(target=time.sleep, args=(60,)); worker.start(); time.sleep(0.3); "
        "worker.terminate(); worker.join(); time.sleep(1.5); raise ValueError('went on')"
    )
    error = finish(start(tmp_path, "run", troubled(tmp_path, trouble, "data")), 1).err
    assert "went on" in error and "Stopping" not in error


@pytest.mark.parametrize(
    ("where", "command"),
    [
        ("data", ["run", "study.yaml"]),
        ("at_once", ["run", "study.yaml", "--dry-run"]),
        ("at_once", ["check", "mine.py:at_once"]),
        ("at_once", ["check", "sgd", "--against", "mine.py:at_once"]),
    ],
)
def test_a_plugin_that_calls_exit_is_no_success(cli, tmp_path, where, command):
    troubled(tmp_path, "sys.exit(0)", where)
    outcome = cli(*command, status=1)
    assert "SystemExit" in outcome.out + outcome.err and "mine.py:16" in outcome.out + outcome.err
