"""Kills, signals, rivals, full disks and damaged files lose nothing and change no number."""

import errno
import os
import random
import resource
import shutil
import signal
import time

import numpy as np
import pytest
from support import DROPOUT, SOPHIA, assert_identical, finish, numbers, start, table, write_recipe

import optbench
from optbench.store.run_folder import RunFolder

KILLS = int(os.environ.get("OPTBENCH_TEST_KILLS", 5))


def steps_stored(folder):
    records = {path.name: RunFolder(path).record() for path in folder.glob("study/runs/*/")}
    return {run: record.steps for run, record in records.items() if record}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_a_study_killed_at_random_moments_ends_bit_identical(tmp_path, caplog):
    optimizers = {**SOPHIA, "adamw": {"learning_rate": {"log_uniform": [1e-3, 1e-2]}}}
    recipe = write_recipe(
        tmp_path,
        data={"type": "digits", "crop": 1},
        model=DROPOUT,
        optimizers=optimizers,
        train={"steps": 3000, "eval_every": 700},
        tune={"trials": 3},
        seeds=2,
    )
    command = ["run", recipe, "--checkpoint-seconds", 0.01, "--results"]
    finish(start(tmp_path, *command, "unbroken"))
    rng, broken, kills = random.Random(0), tmp_path / "broken", 0
    while kills < KILLS:
        before = steps_stored(broken)
        with start(tmp_path, *command, "broken") as process:
            if rng.random() < 0.8:  # otherwise it dies while it starts
                wait_for(lambda: process.poll() is not None or steps_stored(broken) != before)  # noqa: B023
            time.sleep(rng.uniform(0, 0.8))
            kills += process.poll() is None
            process.kill()
        after = steps_stored(broken)
        assert all(after[run] >= steps for run, steps in before.items())
        if sum(after.values()) == 7 * 3000 and kills < KILLS:
            finish(start(tmp_path, *command, "broken"))
            assert_identical(tmp_path, "broken", "unbroken")
            shutil.rmtree(broken)
    finish(start(tmp_path, *command, "broken"))
    assert_identical(tmp_path, "broken", "unbroken")
    assert not list(broken.rglob("*.npz.*")) and "damaged" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits_while_compare_shows_the_progress(tmp_path, number):
    recipe = write_recipe(tmp_path, train={"steps": 10**8, "eval_every": 100})
    process = start(tmp_path, "run", recipe, "--checkpoint-seconds", 1)
    try:
        wait_for(lambda: steps_stored(tmp_path / "results"))
        (seen,) = steps_stored(tmp_path / "results").values()
        (workload,) = optbench.compare(tmp_path / "results/study").to_dict()["workloads"]
    finally:
        process.send_signal(number)
    assert "the same command resumes" in finish(process, status=130).err
    assert workload["rows"][0]["mean"] is None
    assert "unfinished" in [warning["code"] for warning in workload["warnings"]]
    runs = table(tmp_path, "runs")
    assert runs.status[0] == "unfinished" and runs.steps[0] > seen


@pytest.mark.parametrize("precision", ["float32", "pure_float16"])
def test_a_resumed_run_equals_an_unbroken_one(cli, tmp_path, interrupted, precision):
    optimizers = {"sophia_h": {**SOPHIA["sophia_h"], "mu_dtype": "bfloat16"}}
    cli("run", interrupted(optimizers=optimizers, precision=precision))
    assert_identical(tmp_path, "results", "unbroken")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--model-shards", 2]])
def test_a_run_resumes_on_another_device_count(cli, tmp_path, interrupted, flags):
    recipe = interrupted("mlp", {"sgd": {"learning_rate": 0.1, "momentum": 0.9}})
    assert "again" not in cli("run", recipe, "--devices", 4, *flags).err
    ours, unbroken = (numbers(tmp_path, name).val_loss for name in ("results", "unbroken"))
    assert ours[:3].equals(unbroken[:3])
    np.testing.assert_allclose(ours, unbroken, rtol=1e-5)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    # An archive's middle may be a time stamp, on which nothing depends.
    data[data.rindex(b"\x93NUMPY") + 200 if path.suffix == ".npz" else len(data) // 2] ^= 1
    path.write_bytes(data)


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


@pytest.mark.slow
@pytest.mark.parametrize("damage", [flip_a_bit, truncate])
def test_damaged_files_are_named_and_rebuilt(cli, tmp_path, interrupted, damage):
    recipe, study = interrupted(), tmp_path / "results/study"
    for pattern in (
        "runs/*/checkpoint.npz",
        "runs/*/record.json",
        "runs/costs.json",
        "*.parquet",
        "study.json",
    ):
        for path in sorted(study.glob(pattern)):
            damage(path)
            if path.parent == study:
                assert f"{path.name} is damaged" in cli("compare").err
            assert f"{path.name} is damaged" in cli("run", recipe).err
            assert_identical(tmp_path, "results", "unbroken")
    assert "damaged" not in cli("run", recipe).err


@pytest.mark.slow
def test_a_damaged_compiled_program_is_named_and_rebuilt(tmp_path):
    script = "import sys, optbench; optbench.run('study.yaml', results=sys.argv[1])"
    write_recipe(tmp_path)

    def run(results):
        import subprocess
        import sys

        env = {**os.environ, "OPTBENCH_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-c", script, results]
        return subprocess.run(
            command, cwd=tmp_path, env=env, check=True, capture_output=True, text=True
        ).stderr

    run("first")
    (entry,) = tmp_path.glob("cache/compiled/*/*train_steps*cache")
    truncate(entry)
    assert "is damaged" in run("second")
    assert entry.stat().st_size > 1000
    assert_identical(tmp_path, "first", "second")


def test_two_commands_on_one_study_train_each_run_once(tmp_path):
    recipe = write_recipe(tmp_path, seeds=6, train={"steps": 500, "eval_every": 100})
    processes = [start(tmp_path, "run", recipe, "--format", "json") for _ in range(2)]
    one, other = map(finish, processes)
    assert one.trained + other.trained == 6 and one.json == other.json


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_gives_one_message_and_leaves_the_results(cli, tmp_path, monkeypatch, code):
    recipe = write_recipe(tmp_path, seeds=2)
    cli("run", recipe, "--set", "seeds=4", "--results", "unbroken")
    before = cli("run", recipe, "--format", "json").json
    with monkeypatch.context() as patch:
        patch.setattr(
            os, "fsync", lambda _: (_ for _ in ()).throw(OSError(code, os.strerror(code)))
        )
        error = cli("run", recipe, "--set", "seeds=4", status=1).err
    assert error.count("error:") == 1 and os.strerror(code) in error
    assert cli("compare", "--format", "json").json == before
    assert cli("run", recipe, "--set", "seeds=4").trained == 2
    assert_identical(tmp_path, "results", "unbroken")


@pytest.mark.slow
def test_a_write_that_really_fails_midway_stops_the_study(cli, tmp_path):
    recipe = write_recipe(tmp_path, model={"type": "mlp", "hidden": [4096]}, seeds=3)
    process = start(tmp_path, "run", recipe)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (500_000, 500_000))
    error = finish(process, status=1).err
    assert error.count("error:") == 1 and "params.npz: cannot write" in error
    assert not list(tmp_path.rglob("*.tmp")) and cli("run", recipe).trained == 3


def test_a_results_folder_that_cannot_be_made_is_one_message(cli, tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write" in cli("run", write_recipe(tmp_path), "--results", "file", status=1).err
