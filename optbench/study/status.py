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
from optbench.store.results import load_results
from optbench.store.study_folder import StudyFolder
from optbench.study.search.adaptive import most_for_one_setting

State = Literal["running", "complete", "incomplete", "interrupted", "killed"]
_Key = tuple[str, str]  # a workload's name and a label
_Run = Any  # a row of runs.parquet
_SETTLED = ("finished", "diverged")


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
    folder = StudyFolder(path)
    before = presence(folder)
    planned = is_file(folder.index) or is_file(path / "study.json")
    results = None
    if planned:
        results = load_results(path)
    # A command may begin or end while the records are read, and neither is an interruption.
    if before.working:
        working, activity = before
    else:
        working, activity = presence(folder)
    state: State = "running" if working else "interrupted"
    if activity and not (working or activity.stopped):
        state = "killed"
    if results is None:
        return Status(str(path), state, _writer(activity))
    study, runs = results.description, list(results.runs.itertuples())
    live = {}
    if activity and working:
        live = activity.steps
    steps = {x.run_id: live[x.run_id] for x in runs if x.run_id in live and not _is_done(x)}
    rows = _rows(study, runs, steps)
    if study.complete and not working:
        state, activity = "incomplete" if any(row.left for row in rows) else "complete", None
    failures = _by_error([x for x in runs if x.status == "failed" and x.run_id not in steps])
    refusals = _by_error([x for x in runs if x.status == "diverged" and isinstance(x.error, str)])
    begun = _begun(folder, runs, steps)
    return Status(str(path), state, _writer(activity), rows, begun, failures, refusals)


def _by_error(runs: list[_Run]) -> list[Failure]:
    distinct = {run.run_id: run for run in runs}
    errors = Counter((run.optimizer, str(run.error)) for run in distinct.values())
    return [Failure(*cause, number) for cause, number in errors.items()]


def _writer(activity: Activity | None) -> Writer | None:
    if activity is None:
        return None
    # With `--rerun`, it would set aside what the interrupted command has trained.
    arguments = [word for word in activity.arguments if word != "--rerun"]
    silent = round(max(time.time() - activity.written, 0), 1)
    resume = None
    if arguments:
        resume = ["optbench", *arguments]
    process = activity.host, activity.pid, activity.is_local
    return Writer(*process, silent, activity.folder, resume, activity.crash)


def _is_done(run: _Run) -> bool:
    return run.status in _SETTLED


def _begun(folder: StudyFolder, runs: list[_Run], steps: dict[str, int]) -> list[BegunRun]:
    def waits(run: _Run) -> bool:
        return run.status == "unfinished" and run.steps and folder.run(run.run_id).has_checkpoint()

    begun = {run.run_id: run for run in reversed(runs) if run.run_id in steps or waits(run)}
    return [
        BegunRun(
            *(run.run_id, run.workload, run.optimizer, run.phase),
            trial=int(run.trial) if run.phase == "tune" else None,
            seed=int(run.seed),
            step=steps.get(run.run_id, int(run.steps)),
            planned_steps=int(run.planned_steps),
            running=run.run_id in steps,
        )
        for run in reversed(begun.values())
    ]


def _rows(study: StudyDescription, runs: list[_Run], steps: dict[str, int]) -> list[Row]:
    """The recipe names every optimizer. The plan lacks those that wait, or that were left out."""
    recipe, planned = study.recipe, defaultdict(list)
    for run in runs:
        planned[run.workload, run.optimizer].append(run)
    described = {(n, x): e for n, w in study.workloads.items() for x, e in w.optimizers.items()}
    workloads = recipe.get("workloads", {study.name: recipe})
    stated = {(n, x): e for n, w in workloads.items() for x, e in w.get("optimizers", {}).items()}
    tune, rows = recipe.get("tune", {}), []
    for key in dict.fromkeys([*stated, *described]):
        own, entry = planned[key], described.get(key)
        searched_at = (tune.get("workload") or key[0], key[1])
        if entry:
            trials, exact = _most_trials(entry, own)
        else:
            trials = 0
            if searched_at == key:
                trials = _most_unplanned(stated[key], tune)
            exact = not trials
        seeds = len(entry.seeds if entry else recipe["seeds"])
        search = described.get(searched_at)
        if search and _has_no_winner(search, planned[searched_at]):
            seeds = 0
        done = Counter(run.phase for run in own if _is_done(run))
        statuses = Counter("running" if run.run_id in steps else run.status for run in own)
        rows.append(
            Row(
                *(*key, done["tune"], trials, done["final"], seeds),
                *(statuses["running"], statuses["diverged"], statuses["failed"]),
                left=max(trials + seeds - done.total(), 0),
                exact=exact,
            )
        )
    return rows


def _most_trials(entry: OptimizerDescription, runs: list[_Run]) -> tuple[int, bool]:
    """The trials of all its searches, and whether that is more than a bound."""
    known = Counter(run.repeat for run in runs if run.phase == "tune")
    starts = entry.start_trials or START_TRIALS
    if not entry.cap or not entry.space or entry.tuned_on or entry.converged is not None:
        return known.total(), True
    if runs_in_full(entry.space.values(), starts):
        return known.total(), True
    if len(entry.space) > 1:
        cap = entry.cap
    else:
        cap = min(entry.cap, most_for_one_setting(starts))
    over = {run.repeat for run in runs if run.phase == "final"}
    return sum(known[x] if x in over else cap for x in range(entry.repeats)), False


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
    return over and all(run.status == "diverged" for run in trials)
