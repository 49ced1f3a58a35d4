"""One pass over a study: tune, rerun the winners, measure step costs, write the tables."""

import collections
import itertools
import logging
import math
import uuid
from collections.abc import Callable, Collection, Sequence
from typing import Any

from optbench.errors import OptbenchError
from optbench.store.atomic import DamagedFileError
from optbench.store.results import Results, publish, read_stored
from optbench.store.run_folder import Record, is_settled
from optbench.store.study_folder import StudyFolder
from optbench.study.description import describe
from optbench.study.launcher import Executor
from optbench.study.plan import Plan, PlannedRun, count_runs
from optbench.study.progress import Progress
from optbench.training.job import StoppedError, describe_crash

logger = logging.getLogger("optbench")


def _brief(record: Record | None) -> Record | None:
    """A record without its curve, which only the tables need."""
    return record and {**record, "metrics": record["metrics"][-1:], "job": None}


class Study:
    """`start` makes the executor, and is called only if there is work, since it imports JAX."""

    def __init__(
        self,
        plan: Plan,
        folder: StudyFolder,
        labels: Collection[str],
        start: Callable[[], Executor],
        progress: Progress,
    ) -> None:
        self._start, self._progress = start, progress
        self._plan, self._folder, self._labels = plan, folder, labels
        self._records: dict[str, Record | None] = {}
        self._costs = folder.costs()
        self._phase_sizes = dict(zip(("tune", "final"), count_runs(plan.recipe), strict=True))
        self._trained = False

    def runs(self) -> list[PlannedRun]:
        """Every run that is known so far; a search must end before its final runs are."""
        self._read(self._plan.tuning)
        finals = self._plan.finals(self._records)
        self._read(finals)
        return [*self._plan.tuning, *finals]

    def _read(self, runs: Sequence[PlannedRun]) -> None:
        for run in runs:
            if run.run_id not in self._records:
                self._records[run.run_id] = _brief(self._folder.run(run.run_id).record())

    def pending(self, phase: str) -> list[PlannedRun]:
        """The phase's missing runs, optimizers in turn, so that lanes compile different ones."""
        queues: dict[Any, dict[str, PlannedRun]] = collections.defaultdict(dict)
        for run in self.runs():
            wanted = run.phase == phase and run.optimizer in self._labels
            if wanted and not is_settled(self._records[run.run_id]):
                queues[run.workload, run.optimizer][run.run_id] = run
        turns = itertools.zip_longest(*(queue.values() for queue in queues.values()))
        return list({run.run_id: run for turn in turns for run in turn if run}.values())

    def complete(self, rerun: bool) -> Results:
        self._name_damaged_tables()
        if rerun:
            self._start()  # nothing is forgotten until the recipe has passed its checks
            self._forget(self.runs())
        try:
            for phase in ("tune", "final"):
                if rerun and phase == "final":
                    self._forget([run for run in self.runs() if run.job.final])
                self._train(phase)
            self._measure_costs()
        except StoppedError:
            self._publish(complete=False)
            raise
        if not self._trained:
            logger.info("Nothing to train: every run is stored already")
        return self._publish(complete=True)

    def _name_damaged_tables(self) -> None:
        if (self._folder.path / "study.json").exists():
            try:
                read_stored(self._folder.path)
            except DamagedFileError as damaged:
                logger.warning("%s is damaged or out of date; rebuilding it", damaged)

    def _forget(self, runs: Sequence[PlannedRun]) -> None:
        for run in runs:
            if run.optimizer in self._labels:
                self._folder.run(run.run_id).clear()
                self._records[run.run_id] = None
                self._costs.pop(run.cost_id, None)
        self._folder.save_costs(self._costs)

    def _train(self, phase: str) -> None:
        pending = {run.run_id: run for run in self.pending(phase)}
        if not pending:
            return
        executor, self._trained = self._start(), True
        self._publish(complete=False)
        planned = {
            r.run_id for r in self.runs() if r.phase == phase and r.optimizer in self._labels
        }
        later = self._steps_after_tuning(pending.values()) if phase == "tune" else 0
        self._progress.phase(phase, list(pending.values()), len(planned) - len(pending), later)
        shown = set()
        jobs = [run.job for run in pending.values()]
        for job, record in executor.train(jobs, self._phase_sizes[phase]):
            run = pending[job.run_id]
            self._records[job.run_id] = _brief(record)
            if record["status"] == "failed" and (run.optimizer, record["error"]) not in shown:
                shown.add((run.optimizer, record["error"]))
                logger.error("%s failed: %s", run.optimizer, record["error"])
            self._progress.finished(run, record)

    def _steps_after_tuning(self, pending: Collection[PlannedRun]) -> int:
        searching = {(run.workload, run.optimizer): run.job.task.steps for run in pending}
        known = [
            run for run in self.pending("final") if (run.workload, run.optimizer) not in searching
        ]
        seeds = len(self._plan.recipe.seeds)
        return seeds * sum(searching.values()) + sum(run.job.task.steps for run in known)

    def _measure_costs(self) -> None:
        """A workload's costs compare only if all were measured in one sitting."""
        runs = [
            r for r in self.runs() if (self._records[r.run_id] or {}).get("status") == "finished"
        ]
        for name, facts in self._plan.facts.items():
            subjects = {run.cost_id: run.job for run in runs if run.workload == name}
            sittings = {self._costs.get(cost_id, {}).get("sitting") for cost_id in subjects}
            if len(sittings) <= 1 and None not in sittings:
                continue
            executor = self._start()
            self._progress.phase("time", [], 0, 0)
            try:
                seconds, hardware = executor.time(
                    list(subjects.values()), self._phase_sizes["final"]
                )
            except (StoppedError, OptbenchError):
                raise
            except Exception as error:
                logger.warning("step costs were not measured: %s", describe_crash(error))
                continue
            examples, sitting = facts.task.train.batch_size, uuid.uuid4().hex
            for cost_id, cost in zip(subjects, seconds, strict=True):
                self._costs[cost_id] = {"timed_on": hardware, "sitting": sitting}
                if math.isfinite(cost):
                    tokens = facts.tokens_per_example and facts.tokens_per_example * examples / cost
                    self._costs[cost_id] |= {
                        "step_seconds": cost,
                        "examples_per_second": examples / cost,
                        "tokens_per_second": tokens,
                    }
            self._folder.save_costs(self._costs)

    def _publish(self, complete: bool) -> Results:
        runs = self.runs()
        # An optimizer that --only left out appears if an earlier command began it.
        begun: set[Any] = {(r.workload, r.optimizer) for r in runs if self._records[r.run_id]}
        runs = [
            r for r in runs if r.optimizer in self._labels or (r.workload, r.optimizer) in begun
        ]
        description = describe(self._plan, runs, self._records, self._costs, complete)
        return publish(self._folder, description, [run.row() for run in runs])
