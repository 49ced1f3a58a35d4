"""`optbench status`."""

import json
import os
import shutil
import subprocess
import sys
import time

import filelock
import pytest
from support import ROOT, SHARED, finish, start, table, write_recipe

from optbench.backends.control import Control
from optbench.store.atomic import read_sealed, write_sealed

STORED = ROOT / "tests" / "promises"
COUNTS = ("trials_done", "trials", "seeds_done", "seeds", "left")


def status(cli, *paths):
    (study,) = cli("status", *paths, "--format", "json").json["studies"]
    return study


def counts(study):
    return {(x["workload"], x["optimizer"]): tuple(x[k] for k in COUNTS) for x in study["rows"]}


def files(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@pytest.fixture
def stopped(cli, monkeypatch):
    """Runs a command, and interrupts it at its first step."""

    def run(*args):
        with monkeypatch.context() as patch:
            control = Control()
            control.advanced = lambda *_: setattr(control, "stopping", True)
            patch.setattr("optbench.study.study.Control", lambda *_: control)
            cli("run", *args, "--jobs", 1, status=130)

    return run


def test_a_real_command_is_seen_working_and_then_killed(cli, tmp_path):
    write_recipe(tmp_path, train={"steps": 10**8, "eval_every": 10**6}, seeds=2)
    command = ["run", "study.yaml", "--jobs", "1", "--checkpoint-seconds", "0.2"]
    process, study = start(tmp_path, *command, "--rerun"), tmp_path / "results" / "study"
    try:
        while not (
            any(study.glob("runs/*/record.json"))
            and read_sealed(study / "runs" / "activity.json")["steps"]
        ):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        seen = status(cli)
        assert (seen["state"], seen["writer"]["pid"], seen["left"]) == ("running", process.pid, 2)
        ((running, step),) = [(run["running"], run["step"]) for run in seen["runs"]]
        assert running and step > 0 and seen["rows"][0]["running"] == 1
        assert f"Process {process.pid} on" in (text := cli("status").out) and "resume" not in text
        (tmp_path / "copy" / "runs").mkdir(parents=True)
        for name in ("runs/index.json", "runs/activity.json"):
            shutil.copy(study / name, tmp_path / "copy" / name)
        assert status(cli, "copy")["state"] == "interrupted"
        refused = cli("clean", study, "--remove", "checkpoints", "--permanently", status=1)
        assert "a command is working on it" in refused.err
    finally:
        process.kill()
    finish(process, -9)
    before, seen = files(study), status(cli)
    assert seen["state"] == "killed" and seen["rows"][0]["running"] == 0
    assert [(run["running"], run["step"] > 0) for run in seen["runs"]] == [(False, True)]
    assert cli("status").out.endswith(f"To resume it:\n  optbench {' '.join(command)}\n")
    assert files(study) == before


def test_studies_of_the_first_release_are_read_without_jax():
    paths = [STORED / "format_1", STORED / "interrupted_1"]
    command = [sys.executable, "-X", "importtime", "-m", "optbench", "status", *paths]
    done = subprocess.run([*command, "--format", "json"], capture_output=True, check=True)
    assert b" jax" not in done.stderr and b"| optbench.cli.main" in done.stderr
    whole, cut = json.loads(done.stdout)["studies"]
    assert (whole["state"], whole["done"], whole["left"]) == ("complete", 8, 0)
    assert [row["diverged"] for row in whole["rows"]] == [0, 1]
    assert (cut["state"], cut["exact"], cut["writer"]) == ("interrupted", True, None)
    assert list(counts(cut).values()) == [(2, 2, 1, 2, 1), (0, 0, 0, 2, 2)]
    assert [(x["optimizer"], x["seed"], x["step"]) for x in cut["runs"]] == [("sophia_h", 0, 10)]


@pytest.mark.parametrize("name", ["format_1", "interrupted_1"])
def test_the_three_shared_files_are_enough(cli, tmp_path, name):
    for file in SHARED:
        shutil.copy(STORED / name / file, tmp_path)
    shared, whole = status(cli, "."), status(cli, STORED / name)
    assert (shared["state"], shared["rows"], shared["runs"]) == (whole["state"], whole["rows"], [])
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(SHARED)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its locks")
def test_a_writer_that_leaves_no_note_is_seen_by_its_lock(cli, tmp_path):
    study = shutil.copytree(STORED / "interrupted_1", tmp_path / "old")
    with filelock.FileLock(study / ".lock"):
        assert status(cli, study)["state"] == "running"
    assert status(cli, study)["state"] == "interrupted"


def test_another_machines_command_is_judged_by_its_last_note(cli, tmp_path):
    note = {"study": "/mnt/s", "host": "node\x1b7", "pid": 1, "born": 0, "steps": {}}
    note |= {"arguments": ["run", "a b.yaml"], "folder": "/home/me"}
    path = tmp_path / "results" / "s" / "runs" / "activity.json"
    write_sealed(path, note | {"written": time.time() + 3600})
    assert [status(cli)[key] for key in ("state", "left")] == ["running", None]
    write_sealed(path, note | {"written": time.time() - 3 * 86400})
    text = cli("status").out
    assert "node\\x1b7 seems to be gone" in text and "3 days ago" in text
    assert text.endswith("  cd /home/me && optbench run 'a b.yaml'\n")
    path.write_text("{")
    assert status(cli)["state"] == "interrupted"


@pytest.mark.usefixtures("fake")
def test_open_searches_and_waiting_workloads_give_an_upper_bound(cli, tmp_path, stopped):
    workloads = {"small": {}, "long": {"train": {"steps": 30}}}
    tune = {"trials": 3, "workload": "small"}
    recipe = write_recipe(tmp_path, optimizers={"sgd": {}}, workloads=workloads, tune=tune)
    stopped(recipe)
    seen, text = status(cli), cli("status").out
    assert counts(seen) == {("small", "sgd"): (0, 3, 0, 1, 4), ("long", "sgd"): (0, 0, 0, 1, 1)}
    assert (seen["state"], seen["exact"]) == ("interrupted", False)
    assert "at most 5 left" in text and "0 of ≤3" in text and "upper bound" in text
    cli(*seen["writer"]["resume"][1:])
    seen = status(cli)
    assert (seen["state"], seen["exact"], seen["writer"]) == ("complete", True, None)
    assert seen["done"] == len(table(tmp_path, "runs")) == 5
    assert not list(tmp_path.rglob("activity.json"))


def test_failed_diverged_and_omitted_optimizers_are_told_apart(cli, tmp_path, monkeypatch):
    optimizers = {
        "adamw": {"learning_rate": 0.01},
        "=[red]wild": {"type": "sgd", "learning_rate": {"grid": [1e37, 1e38]}},
        "lion": {"learning_rate": {"grid": [0.1, 0.2, 0.3]}},
    }
    recipe = write_recipe(tmp_path, optimizers=optimizers)
    cli("run", recipe, "--only", "=[red]wild", status=None)
    monkeypatch.setattr("optbench.backends.jax.training.loop.start_stack", lambda *_: 1 / 0)
    cli("run", recipe, "--only", "adamw", status=1)
    seen, text = status(cli), cli("status").out
    assert seen["state"] == "incomplete"
    assert list(counts(seen).values()) == [(0, 0, 0, 1, 1), (2, 2, 0, 0, 0), (0, 3, 0, 1, 4)]
    assert [(x["failed"], x["diverged"]) for x in seen["rows"]] == [(1, 0), (0, 2), (0, 0)]
    assert "1 run of adamw failed: ZeroDivisionError" in text and "=[red]wild" in text
    assert ",'=[red]wild,2,2," in cli("status", "--format", "csv").out


def test_a_refused_command_is_not_the_one_to_repeat(cli, tmp_path, monkeypatch, stopped):
    folder = tmp_path / os.fsdecode(b"not utf-8 \xff")
    folder.mkdir()
    monkeypatch.chdir(folder)
    write_recipe(folder)
    stopped("study.yaml", "--set", "seeds=2")
    resume = status(cli)["writer"]["resume"]
    assert resume[3:5] == ["--set", "seeds=2"]
    cli("run", "study.yaml", "--set", "optimizers.adamw.b7=1", status=2)
    assert status(cli)["writer"]["resume"] == resume


def test_wrong_paths_and_unreadable_studies_are_named(cli, tmp_path):
    assert "results: no study here" in cli("status", status=2).err
    for name in ("good", "newer"):
        shutil.copytree(STORED / "format_1", tmp_path / "results" / name)
    assert "did you mean `results/good`?" in cli("status", "good", status=2).err
    (tmp_path / "results" / "newer" / "study.json").write_text('{"format_version": 99}')
    shown = cli("status", status=2)
    assert shown.out == "results/good: complete, 8 runs done\n" and "upgrade" in shown.err
