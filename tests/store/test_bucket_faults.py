"""Kills, rivals, pauses and outages, against a real S3 server."""

import asyncio
import contextlib
import json
import os
import random
import shutil
import signal
import threading
import time

import matplotlib
import numpy as np
import pytest
from support import DROPOUT, SOPHIA, assert_identical, finish, start, write_recipe

from optbench.common.errors import InputError, StorageError
from optbench.store.bucket_path import BucketPath, Claim
from optbench.store.lease import claimed
from optbench.store.location import locate
from optbench.store.records import Record
from optbench.store.study_folder import StudyFolder

KILLS = int(os.environ.get("OPTBENCH_TEST_KILLS", 20))
EVERY_STEP = ["--checkpoint-seconds", 0, "--devices", 1]


def steps_stored(s3, url):
    found = {}
    for name in s3.find(f"{url}/study/runs"):
        if name.endswith("record.json"):
            found[name] = json.loads(s3.cat_file(name))["steps"]
    return found


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def writer(url):
    return StudyFolder(claimed(locate(url)))


@pytest.mark.slow
def test_a_study_killed_20_times_and_resumed_from_an_empty_disk_equals_a_local_one(
    cli, tmp_path, bucket, s3, copied
):
    # Arrays, because each of the machines would spend a second importing scikit-learn's digits.
    x = np.random.default_rng(0).normal(size=(96, 4)).astype(np.float32)
    y = x.argmax(1)
    np.savez(tmp_path / "data.npz", x_train=x[:64], y_train=y[:64], x_val=x[64:], y_val=y[64:])
    recipe = write_recipe(
        tmp_path,
        data={"type": "arrays", "path": "data.npz"},
        model=DROPOUT,
        optimizers={"adamw": {"learning_rate": {"log_uniform": [1e-3, 1e-2]}}},
        train={"steps": 60, "eval_every": 2},
        tune={"trials": 2},
        seeds=2,
    )
    cli("run", recipe, "--results", "local")
    rng, machine, kills, round_ = random.Random(0), tmp_path / "machine", 0, 0
    halfway = set()

    def on_a_new_machine():
        shutil.rmtree(machine, ignore_errors=True)
        machine.mkdir()
        disk = dict.fromkeys(("HOME", "TMPDIR", "OPTBENCH_CACHE"), str(machine))
        # Compiled programs and Matplotlib's list of fonts hold nothing of a study, and are slow.
        (tmp_path / "compiled").mkdir(exist_ok=True)
        (machine / "compiled").symlink_to(tmp_path / "compiled")
        disk["MPLCONFIGDIR"] = matplotlib.get_cachedir()
        environment = os.environ | disk | {"OPTBENCH_LEASE_SECONDS": "0.2"}
        command = ["run", recipe, *EVERY_STEP, "--jobs", 1, "--results", f"{bucket}/{round_}"]
        return start(machine, *command, env=environment)

    while kills < KILLS:
        url = f"{bucket}/{round_}"
        before = steps_stored(s3, url)
        with on_a_new_machine() as process:
            try:
                if rng.random() < 0.8:
                    wait_for(lambda: process.poll() is not None or steps_stored(s3, url) != before)  # noqa: B023
                    time.sleep(rng.uniform(0, 0.2))
                else:  # it dies once it has the lock, while it looks at what is stored
                    holder = lock_holder(s3, url)
                    wait_for(lambda: process.poll() is not None or lock_holder(s3, url) != holder)  # noqa: B023
                assert process.poll() in (None, 0), process.stderr.read()
                kills += process.poll() is None
            finally:
                process.kill()
        after = steps_stored(s3, url)
        assert all(after[run] >= steps for run, steps in before.items())
        halfway |= {(run, steps) for run, steps in after.items() if steps < 60}
        if sum(after.values()) == 4 * 60 or kills == KILLS:
            err = finish(on_a_new_machine()).err
            assert "damaged" not in err and "starts again" not in err
            assert_identical(tmp_path, copied(url), "local")
            round_ += 1
    assert halfway
    print(f"{kills} kills in {round_} studies left {len(halfway)} different checkpoints")


def lock_holder(s3, url):
    with contextlib.suppress(FileNotFoundError):
        return json.loads(s3.cat_file(f"{url}/study/.lock"))["holder"]


@pytest.mark.slow
def test_two_rival_commands_train_each_run_once(cli, tmp_path, bucket, copied):
    recipe = write_recipe(tmp_path, seeds=4)
    command = ["run", recipe, *EVERY_STEP, "--results", bucket, "--format", "json"]
    with writer(f"{bucket}/study").locked():  # so that both are at the door when it opens
        processes = [start(tmp_path, *command) for _ in range(2)]
        for process in processes:
            assert any("Waiting for another command" in line for line in process.stderr)
    one, other = map(finish, processes)
    assert one.trained + other.trained == 4 and one.json == other.json
    cli("run", recipe)
    assert_identical(tmp_path, copied(bucket), "results")


def test_of_many_rivals_one_holds_the_lock_at_a_time(bucket, s3, monkeypatch):
    monkeypatch.setenv("OPTBENCH_LEASE_SECONDS", "5")
    s3.pipe_file(f"{bucket}/count", b"0")

    def add_one(folder):
        with folder.locked():
            number = int(s3.cat_file(f"{bucket}/count"))
            time.sleep(0.05)
            s3.pipe_file(f"{bucket}/count", b"%d" % (number + 1))

    rivals = [threading.Thread(target=add_one, args=(writer(bucket),)) for _ in range(6)]
    for thread in rivals:
        thread.start()
    for thread in rivals:
        thread.join()
    assert s3.cat_file(f"{bucket}/count") == b"6"


@pytest.mark.slow
def test_a_paused_command_that_lost_its_lease_writes_nothing_more(
    cli, tmp_path, bucket, s3, copied, monkeypatch
):
    monkeypatch.setenv("OPTBENCH_LEASE_SECONDS", "0.5")
    recipe = write_recipe(tmp_path, train={"steps": 60, "eval_every": 2})
    paused = start(tmp_path, "run", recipe, *EVERY_STEP, "--results", bucket)
    try:
        wait_for(lambda: steps_stored(s3, bucket))
        paused.send_signal(signal.SIGSTOP)
        assert cli("run", recipe, "--results", bucket).trained == 1
        records = [x for x in s3.find(bucket) if not x.endswith("checkpoint.npz")]
        before = s3.cat(records)
    finally:
        paused.send_signal(signal.SIGCONT)
    err = finish(paused, status=1).err
    assert err.count("error:") == 1 and "no longer holds the study's lock" in err
    assert s3.cat(records) == before
    cli("run", recipe)
    assert_identical(tmp_path, copied(bucket), "results")


@pytest.mark.parametrize("existing", [False, True])
def test_a_write_that_sleeps_after_its_check_cannot_replace_the_next_holders(
    bucket, s3, monkeypatch, existing
):
    old, new, confirm = writer(bucket), writer(bucket), Claim.confirm

    def overtaken(claim):
        confirm(claim)
        if claim == old.path.claim:
            s3.rm_file(f"{bucket}/.lock")
            with new.locked():
                (new.path / "file").write_bytes(b"new")

    with old.locked(), pytest.raises(StorageError, match="no longer holds"):
        if existing:
            (old.path / "file").write_bytes(b"first")
        monkeypatch.setattr(Claim, "confirm", overtaken)
        (old.path / "file").write_bytes(b"late")
    with pytest.raises(StorageError, match="no longer holds"):
        (old.path / "file").unlink()
    assert s3.cat_file(f"{bucket}/file") == b"new"


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_deletion_names_the_version_that_it_saw_under_the_lock(
    bucket, s3, monkeypatch, overtaken
):
    from fsspec.asyn import sync_wrapper

    old, new, call, named = writer(bucket), writer(bucket), type(s3)._call_s3, []

    def take_over():
        s3.rm_file(f"{bucket}/.lock")
        with new.locked():
            (new.path / "file").write_bytes(b"new")

    async def as_amazon(client, method, *args, **options):
        """MinIO accepts the condition of a deletion, but does not apply it."""
        if method == "delete_object" and options["Key"] == "file":
            named.append(options["IfMatch"])
            if overtaken:
                await asyncio.to_thread(take_over)
            await call(client, "head_object", **options)
        return await call(client, method, *args, **options)

    with old.locked():
        (old.path / "file").write_bytes(b"first")
        version = s3.info(f"{bucket}/file")["ETag"]
        monkeypatch.setattr(type(s3), "_call_s3", as_amazon)
        monkeypatch.setattr(type(s3), "call_s3", sync_wrapper(as_amazon))
        if overtaken:
            with pytest.raises(StorageError, match="no longer holds"):
                (old.path / "file").unlink()
            assert s3.cat_file(f"{bucket}/file") == b"new"
        else:
            (old.path / "file").unlink()
            (old.path / "file").unlink()
            assert not s3.exists(f"{bucket}/file")
    assert named == [version]


def test_writes_whose_answers_are_lost_are_repeated(bucket, s3, monkeypatch):
    real, calls = type(s3)._pipe_file, []

    async def unanswered(client, path, *args, **options):
        await real(client, path, *args, **options)
        calls.append(path)
        if calls.count(path) == 1:
            raise ConnectionResetError

    monkeypatch.setattr(type(s3), "_pipe_file", unanswered)
    monkeypatch.setattr("optbench.store.bucket._FIRST_PAUSE", 0.01)
    with (folder := writer(bucket)).locked():
        (folder.path / "file").write_bytes(b"data")
    assert s3.cat_file(f"{bucket}/file") == b"data" and len(calls) > len(set(calls)) == 2


def test_a_server_that_ignores_conditions_is_refused(bucket, monkeypatch):
    monkeypatch.setattr("optbench.store.providers.S3.only_over", lambda *_: {})
    with pytest.raises(InputError, match="ignores conditional writes"), writer(bucket).locked():
        pass


@pytest.mark.slow
def test_an_outage_in_the_middle_of_a_run_is_retried_and_loses_nothing(
    cli, tmp_path, bucket, server, s3, copied, monkeypatch
):
    monkeypatch.setenv("OPTBENCH_LEASE_SECONDS", "0.5")  # shorter than the outage
    recipe = write_recipe(
        tmp_path, model=DROPOUT, optimizers=SOPHIA, train={"steps": 120, "eval_every": 2}
    )
    log = tmp_path / "log"
    with log.open("w") as file:
        process = start(tmp_path, "run", recipe, *EVERY_STEP, "--results", bucket, stderr=file)
    try:
        wait_for(lambda: steps_stored(s3, bucket))
        with server.down():
            wait_for(lambda: "does not answer" in log.read_text())
            time.sleep(1)
            assert process.poll() is None and "val_loss" not in log.read_text()
        process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, log.read_text()
    assert "answers again" in log.read_text() and "error" not in log.read_text()
    cli("run", recipe)
    assert_identical(tmp_path, copied(bucket), "results")


@pytest.mark.slow
def test_an_outage_that_does_not_end_is_one_message_and_is_not_taken_for_damage(
    cli, tmp_path, bucket, s3, copied, interrupted, monkeypatch
):
    recipe = interrupted()
    s3.put(str(tmp_path / "results/study"), f"{bucket}/study", recursive=True)
    real = type(s3)._cat_file
    for name in ("record.json", "checkpoint.npz"):

        async def failing(client, path, *args, name=name, **options):
            if path.endswith(name):
                raise ConnectionResetError
            return await real(client, path, *args, **options)

        with monkeypatch.context() as patch:
            patch.setenv("OPTBENCH_OUTAGE_SECONDS", "0.1")
            patch.setattr(type(s3), "_cat_file", failing)
            err = cli("run", recipe, "--results", bucket, status=1).err
        assert err.count("error:") == 1 and f"{name}: the server does not answer" in err
        assert "damaged" not in err and list(steps_stored(s3, bucket).values()) == [10]
    cli("run", recipe, "--results", bucket)
    assert_identical(tmp_path, copied(bucket), "unbroken")


@pytest.mark.parametrize("allowed", range(5))
def test_a_run_that_is_set_aside_is_whole_somewhere_at_every_moment(bucket, monkeypatch, allowed):
    folder, record = StudyFolder(locate(bucket)), Record(status="finished", steps=1, metrics=[])
    folder.run("a").finish(record, {"w": np.ones(2)})
    left = iter(range(allowed))

    def mortal(real):
        def change(*args, **options):
            if next(left, None) is None:
                raise KeyboardInterrupt
            real(*args, **options)

        return change

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for name in ("write_bytes", "unlink"):
            patch.setattr(BucketPath, name, mortal(getattr(BucketPath, name)))
        folder.set_aside("a", record)
    recorded = [run for run in (folder.run("a"), *folder.earlier("a")) if run.record()]
    assert recorded and all(run.weights.is_file() for run in recorded)
    folder.set_aside("a", folder.run("a").record())
    assert not folder.run("a").path.exists()
    assert [run.record() for run in folder.earlier("a")] == [record]
