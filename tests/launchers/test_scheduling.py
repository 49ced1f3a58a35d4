"""When runs begin, in which jobs, and what a restarted command does about the jobs that are out."""

import json
import threading

import pytest
from fake_backend import FakeBackend, FakeWorker
from support import numbers, table, write_recipe

from optbench import load_results
from optbench.backends.control import Control
from optbench.backends.faults import SuspectedRefusal
from optbench.backends.jobs import Job, Resources
from optbench.backends.options import Options
from optbench.common.grouping import grouped
from optbench.launchers.interface import Handle, JobEnded, Launcher, RunEnded, lost_jobs
from optbench.study import study

AUTO = {"adamw": {"learning_rate": "auto"}, "sgd": {"learning_rate": "auto"}}
PATIENCE = 60  # seconds, which only a failing test waits


@pytest.fixture(autouse=True)
def _fake(monkeypatch):
    monkeypatch.setattr("optbench.backends.registry.BACKENDS", [FakeBackend])


def before_each_run(monkeypatch, hook):
    """Call `hook` as each run begins. A record that it returns replaces the run's own."""
    real = FakeWorker.record
    monkeypatch.setattr(
        FakeWorker, "record", lambda self, spec, control: hook(spec) or real(self, spec, control)
    )


def test_a_search_and_its_final_runs_go_on_while_anothers_trial_is_held(cli, tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, optimizers=AUTO, seeds=2)
    cli("run", recipe, "--results", "one_by_one", "--jobs", 1)
    final_began, meanwhile, planned, tables = threading.Event(), [], [], []

    def hold(spec):
        if (spec.label, spec.trial, spec.phase) == ("sgd", 0, "tune"):
            assert final_began.wait(PATIENCE)
            planned.extend(load_results(tmp_path / "results/study").runs.run_id)
        elif not final_began.is_set():
            meanwhile.append(spec)
            if spec.phase == "final":
                final_began.set()

    before_each_run(monkeypatch, hold)
    real = study.publish
    monkeypatch.setattr(
        study, "publish", lambda *a: tables.append(final_began.is_set()) or real(*a)
    )
    printed = cli("run", recipe).err
    trials = table(tmp_path, "runs").query("phase == 'tune'").groupby("optimizer").run_id.agg(set)
    begun = {spec.run_id for spec in meanwhile}
    assert trials.adamw <= begun and len(trials.sgd & begun) < len(trials.sgd) - 1
    assert numbers(tmp_path).equals(numbers(tmp_path, "one_by_one"))
    # Readers see the later rounds, although the tables were written only once.
    assert trials.adamw <= set(planned) and tables.count(False) == 1
    assert printed.count("Tuning: up to") == printed.count("Final runs: 4 runs") == 1
    assert "[4/4]" in printed


def test_tables_are_written_at_most_once_for_each_round_of_the_longest_search(
    cli, tmp_path, monkeypatch
):
    calls, real = [], study.publish
    monkeypatch.setattr(study, "publish", lambda *args: calls.append(1) or real(*args))
    counts = []
    for only in (["--only", "adamw"], ["--only", "sgd"], []):
        calls.clear()
        cli("run", write_recipe(tmp_path, optimizers=AUTO), "--results", len(counts), *only)
        counts.append(len(calls))
    assert 3 < counts[2] <= max(counts[:2])


def test_a_refused_trial_is_settled_while_anothers_trial_is_held(cli, tmp_path, monkeypatch):
    grid = {"learning_rate": {"grid": [0.01, 0.1]}}
    final_began, attempts = threading.Event(), []

    def hook(spec):
        if spec.phase == "final":
            final_began.set()
        elif spec.label == "sgd" and spec.trial == 0:
            assert final_began.wait(PATIENCE)
        elif spec.label == "adamw" and spec.trial == 1:
            attempts.append(final_began.is_set())
            return SuspectedRefusal.failure("ValueError: too high")

    before_each_run(monkeypatch, hook)
    done = cli("run", write_recipe(tmp_path, optimizers={"adamw": grid, "sgd": grid}))
    assert attempts == [False, False] and "adamw refused 1 trial" in done.err and done.trained == 6


@pytest.mark.parametrize("flags", [[], ["--deterministic"]], ids=["one device", "deterministic"])
def test_runs_gather_into_the_same_stacks_whoever_is_quick(cli, tmp_path, monkeypatch, flags):
    slots, sizes = 1 + len(flags), []

    def jobs(self, specs, phase_size, places, sizes_of):
        stacks = grouped(specs, lambda spec: spec.label)
        sizes.append([len(stack) for stack in stacks])
        return [Job(kind="train", specs=stack, phase_size=phase_size) for stack in stacks]

    monkeypatch.setattr(FakeBackend, "jobs", jobs)
    monkeypatch.setattr(FakeWorker, "resources", lambda *_: Resources("GPU", slots, slots, True, 8))
    grid = {"learning_rate": {"grid": [0.01, 0.1]}}
    recipe = write_recipe(
        tmp_path, optimizers={"adamw": grid, "sgd": grid}, tune={"repeats": 2}, seeds=4
    )
    cli("run", recipe, *flags)
    assert sizes == [[4, 4], [4, 4]]


def test_runs_that_take_all_the_devices_and_timings_have_them_alone(cli, tmp_path, monkeypatch):
    def resources(self, phase_size):
        places = 4 if phase_size >= 4 else 1
        return Resources("4 devices", places, places)

    events, real = [], FakeWorker.run

    def run(self, job, *args):
        name = job.specs[0].phase if job.kind == "train" else job.kind
        events.append(name)
        answer = real(self, job, *args)
        events.append(f"{name} ended")
        return answer

    monkeypatch.setattr(FakeWorker, "resources", resources)
    monkeypatch.setattr(FakeWorker, "run", run)
    cli("run", write_recipe(tmp_path, optimizers=AUTO | {"lion": {"learning_rate": 0.01}}))
    assert events[-8:] == ["final", "final ended"] * 3 + ["time", "time ended"]


class Killed(BaseException):
    pass


class Queue(Launcher):
    """Like a batch system, it keeps its jobs in files, and they outlive the command."""

    name = "queue"
    jobs_outlive_command = True

    def __init__(self, spool):
        self.spool, self.submitted, self.cancelled, self.dead = spool, [], [], False

    def connect(self, worker, folder, control):
        self.worker, self.folder = worker, folder
        return self

    def resources(self, phase_size):
        return Resources("a queue", slots=8)

    def submit(self, job):
        handle = self.new_handle(job)
        (self.spool / handle.id).write_text(job.model_dump_json())
        self.submitted += handle.run_ids if job.kind == "train" else []
        return handle

    def poll(self, handles):
        if self.dead:
            raise Killed
        queued = [handle for handle in handles if (self.spool / handle.id).exists()]
        return lost_jobs(handles, queued) + [event for x in queued for event in self.run(x)]

    def run(self, handle):
        job, events = Job.model_validate_json((self.spool / handle.id).read_text()), []
        (self.spool / handle.id).unlink()

        def on_end(spec, record):
            events.append(RunEnded(handle, spec.run_id, record))

        answer = self.worker.run(job, 0, self.folder, Control(), on_end)
        return [*events, JobEnded(handle, answer)]

    def cancel(self, handles):
        if self.dead:  # a process that is killed cancels nothing
            raise Killed
        self.cancelled += handles
        for handle in handles:
            (self.spool / handle.id).unlink(missing_ok=True)


@pytest.fixture
def orphaned(cli, tmp_path, monkeypatch):
    """A recipe of three runs whose command was killed, their queue, and the stored handles."""
    recipe, queue = write_recipe(tmp_path, seeds=3), Queue(tmp_path / "spool")
    queue.spool.mkdir()
    monkeypatch.setattr("optbench.launchers.registry.LocalLauncher", queue.connect)
    queue.dead = True
    with pytest.raises(Killed):
        study.Study(study.load_recipe(recipe), "results", Options(), study.Progress()).complete()
    queue.dead, queue.submitted = False, []
    stored = json.loads((tmp_path / "results/study/runs/jobs.json").read_text())["handles"]
    return recipe, queue, [Handle(name, key, tuple(runs)) for name, key, runs in stored]


def test_a_restarted_command_finds_its_jobs_and_repeats_only_a_lost_one(cli, tmp_path, orphaned):
    recipe, queue, (ended, lost, _) = orphaned
    assert "unknown files" not in cli("clean", "results/study").out
    queue.run(ended)
    (queue.spool / lost.id).unlink()
    assert cli("run", recipe).trained == 2
    assert queue.submitted == list(lost.run_ids) and not list(queue.spool.iterdir())
    assert list(table(tmp_path, "runs").status) == ["finished"] * 3
    assert not (tmp_path / "results/study/runs/jobs.json").exists()


@pytest.mark.parametrize(
    ("flags", "cancelled", "submitted"), [(["--set", "seeds=2"], 1, 0), (["--rerun"], 3, 3)]
)
def test_jobs_that_are_no_longer_wanted_are_cancelled(cli, orphaned, flags, cancelled, submitted):
    recipe, queue, handles = orphaned
    cli("run", recipe, *flags)
    assert queue.cancelled == handles[-cancelled:] and len(queue.submitted) == submitted


@pytest.mark.parametrize("damaged", [False, True])
def test_jobs_that_this_launcher_cannot_find_are_resumed(cli, tmp_path, orphaned, damaged):
    from optbench.launchers.local import LocalLauncher

    jobs = tmp_path / "results/study/runs/jobs.json"
    if damaged:
        jobs.write_text(jobs.read_text()[:40])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("optbench.launchers.registry.LocalLauncher", LocalLauncher)
        done = cli("run", orphaned[0])
    assert done.trained == 3 and ("jobs.json is damaged" in done.err) == damaged
    assert not jobs.exists()


def test_a_job_that_is_lost_while_its_command_waits_fails_its_run(cli, tmp_path, monkeypatch):
    queue = Queue(tmp_path)
    monkeypatch.setattr("optbench.launchers.registry.LocalLauncher", queue.connect)
    monkeypatch.setattr(queue, "poll", lambda handles: lost_jobs(handles, []))
    cli("run", write_recipe(tmp_path), status=1)
    assert list(table(tmp_path, "runs").status) == ["failed"] and len(queue.submitted) == 1
