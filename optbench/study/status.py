"""How far a study has come, from its stored files alone. It writes nothing and runs no code."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from optbench.recipe.schema import ADAPTIVE_CAP, START_TRIALS
from optbench.recipe.spaces import is_auto, is_space, leaves, runs_in_full
from optbench.store.activity import Activity, presence
from optbench.store.atomic import is_file
from optbench.store.description import OptimizerDescription, StudyDescription
from optbench.store.location import Location
from optbench.store.records import ENDED
from optbench.store.results import load_results
from optbench.store.study_folder import StudyFolder
from optbench.study.search.adaptive import most_for_one_setting

State = Literal["running", "complete", "incomplete", "interrupted", "killed"]
_Key = tuple[str, str]  # a workload's name and a label
_Run = Any  # a row of runs.parquet


@dataclass(frozen=True)
class Row:
    """One optimizer on one workload. A run that diverged is done, and one that failed is left."""

    workload: str
    optimizer: str
    trials_done: int
    trials: int  # the most that there can be
    seeds_done: int
    seeds: int
    running: int
    diverged: int
    failed: int
    left: int  # with those that are running
    exact: bool  # otherwise `trials` and `left` are upper bounds


@dataclass(frozen=True)
class BegunRun:
    """A run that is in training, or that waits at a checkpoint."""

    run_id: str
    workload: str
    optimizer: str
    phase: str
    trial: int | None
    seed: int
    step: int
    planned_steps: int
    running: bool


@dataclass(frozen=True)
class Failure:
    optimizer: str
    error: str
    runs: int


@dataclass(frozen=True)
class Writer:
    """The command that is working on the study, or that left it unfinished."""

    host: str
    pid: int
    local: bool
    silent_seconds: float
    folder: str
    resume: list[str] | None
    crash: str | None


@dataclass(frozen=True)
class Status:
    path: str
    state: State
    writer: Writer | None
    rows: list[Row] = field(default_factory=list)
    runs: list[BegunRun] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    refusals: list[Failure] = field(default_factory=list)  # trials that count as diverged

    @property
    def done(self) -> int:
        return sum(row.trials_done + row.seeds_done for row in self.rows)

    @property
    def left(self) -> int | None:
        """Unknown until the first command has stored its plan."""
        if not self.rows:
            return None
        return sum(row.left for row in self.rows)

    @property
    def exact(self) -> bool:
        return bool(self.rows) and all(row.exact for row in self.rows)


def status_of(path: Location) -> Status:
    """The state of the study in a folder, with the progress of each optimizer."""
    folder = StudyFolder(path)
    before = presence(folder)
    results = None
    if is_file(folder.index) or is_file(path / "study.json"):
        results = load_results(path)
    # A command may begin or end while the records are read, and neither is an interruption.
    if before.working:
        working, activity = before
    else:
        working, activity = presence(folder)

    state: State = "interrupted"
    if working:
        state = "running"
    elif activity and not activity.stopped:
        state = "killed"
    if results is None:
        return Status(str(path), state, _writer(activity))

    study = results.description
    runs: list[_Run] = list(results.runs.itertuples())
    steps = {}  # of the runs that are in training
    if activity and working:
        for run in runs:
            if run.run_id in activity.steps and run.status not in ENDED:
                steps[run.run_id] = activity.steps[run.run_id]
    rows = _rows(study, runs, steps)
    if study.complete and not working:
        activity = None
        state = "complete"
        if any(row.left for row in rows):
            state = "incomplete"

    failed = [run for run in runs if run.status == "failed" and run.run_id not in steps]
    refused = [run for run in runs if run.status == "diverged" and isinstance(run.error, str)]
    return Status(
        path=str(path),
        state=state,
        writer=_writer(activity),
        rows=rows,
        runs=_begun(folder, runs, steps),
        failures=_by_error(failed),
        refusals=_by_error(refused),
    )


def _by_error(runs: list[_Run]) -> list[Failure]:
    distinct = {run.run_id: run for run in runs}
    errors = Counter((run.optimizer, str(run.error)) for run in distinct.values())
    return [Failure(*cause, number) for cause, number in errors.items()]


def _writer(activity: Activity | None) -> Writer | None:
    if activity is None:
        return None
    # With `--rerun`, it would set aside what the interrupted command has trained.
    arguments = [word for word in activity.arguments if word != "--rerun"]
    resume = None
    if arguments:
        resume = ["optbench", *arguments]
    return Writer(
        host=activity.host,
        pid=activity.pid,
        local=activity.is_local,
        silent_seconds=round(max(time.time() - activity.written, 0), 1),
        folder=activity.folder,
        resume=resume,
        crash=activity.crash,
    )


def _begun(folder: StudyFolder, runs: list[_Run], steps: dict[str, int]) -> list[BegunRun]:
    """The runs that are in training or have a checkpoint. One that two rows share comes once."""
    begun = {}
    for run in runs:
        running = run.run_id in steps
        stopped = run.status == "unfinished" and run.steps > 0
        if run.run_id in begun:
            continue
        if not running and not (stopped and folder.run(run.run_id).has_checkpoint()):
            continue
        trial = None
        if run.phase == "tune":
            trial = int(run.trial)
        begun[run.run_id] = BegunRun(
            run_id=run.run_id,
            workload=run.workload,
            optimizer=run.optimizer,
            phase=run.phase,
            trial=trial,
            seed=int(run.seed),
            step=steps.get(run.run_id, int(run.steps)),
            planned_steps=int(run.planned_steps),
            running=running,
        )
    return list(begun.values())


def _rows(study: StudyDescription, runs: list[_Run], steps: dict[str, int]) -> list[Row]:
    """A row for each optimizer that the recipe names, even if the plan does not have it yet."""
    planned = defaultdict(list)
    for run in runs:
        planned[run.workload, run.optimizer].append(run)
    described = {}
    for name, workload in study.workloads.items():
        for label, optimizer in workload.optimizers.items():
            described[name, label] = optimizer
    stated = {}
    for name, section in study.recipe.get("workloads", {study.name: study.recipe}).items():
        for label, settings in section.get("optimizers", {}).items():
            stated[name, label] = settings

    tune = study.recipe.get("tune", {})
    rows = []
    for key in dict.fromkeys([*stated, *described]):
        searched_at = (tune.get("workload") or key[0], key[1])
        if key in described:
            trials, exact = _most_trials(described[key], planned[key])
            seeds = len(described[key].seeds)
        else:
            trials = 0
            if searched_at == key:
                trials = _most_unplanned(stated[key], tune)
            exact = trials == 0
            seeds = len(study.recipe["seeds"])
        search = described.get(searched_at)
        if search and _has_no_winner(search, planned[searched_at]):
            seeds = 0
        rows.append(_row(key, planned[key], steps, trials, seeds, exact))
    return rows


def _row(
    key: _Key, runs: list[_Run], steps: dict[str, int], trials: int, seeds: int, exact: bool
) -> Row:
    done = Counter(run.phase for run in runs if run.status in ENDED)
    idle = Counter(run.status for run in runs if run.run_id not in steps)
    return Row(
        workload=key[0],
        optimizer=key[1],
        trials_done=done["tune"],
        trials=trials,
        seeds_done=done["final"],
        seeds=seeds,
        running=len(runs) - idle.total(),
        diverged=idle["diverged"],
        failed=idle["failed"],
        left=max(trials + seeds - done.total(), 0),
        exact=exact,
    )


def _most_trials(entry: OptimizerDescription, runs: list[_Run]) -> tuple[int, bool]:
    """The most trials that all its searches can have, and whether that number is exact."""
    known = Counter(run.repeat for run in runs if run.phase == "tune")
    starts = entry.start_trials or START_TRIALS
    if not entry.cap or not entry.space or entry.tuned_on or entry.converged is not None:
        return known.total(), True
    if runs_in_full(entry.space.values(), starts):
        return known.total(), True
    cap = entry.cap
    if len(entry.space) == 1:
        cap = min(cap, most_for_one_setting(starts))
    over = {run.repeat for run in runs if run.phase == "final"}
    most = 0
    for repeat in range(entry.repeats):
        if repeat in over:
            most += known[repeat]
        else:
            most += cap
    return most, False


def _most_unplanned(settings: dict[str, Any], tune: dict[str, Any]) -> int:
    """A bound from the recipe alone, since only an optimizer's code says all that is searched."""
    values = [value for _, value in leaves(settings)]
    spaces = [value for value in values if is_space(value)]
    automatic = "learning_rate" not in settings or any(map(is_auto, values))
    if not (spaces or automatic):
        return 0
    most = tune.get("trials", ADAPTIVE_CAP)
    if not automatic and all("grid" in space for space in spaces):
        points = math.prod(len(space["grid"]) for space in spaces)
        if tune.get("method") == "adaptive":
            most = min(points, most)
        else:
            most = points
    return most * tune.get("repeats", 1)


def _has_no_winner(entry: OptimizerDescription, runs: list[_Run]) -> bool:
    """Whether the search is over and every trial diverged, so that no final run will follow."""
    trials = [run for run in runs if run.phase == "tune"]
    over = bool(trials) and _most_trials(entry, runs)[1]
    return over and all(run.status in ("diverged", "stopped") for run in trials)
