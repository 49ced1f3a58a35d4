"""Trials at values that the optimizer refuses, which count like those that diverged.

A bad trial is never tried again, so an exception alone does not make one. It must not look like
a passing fault, it must come again, and the optimizer must work at another value just then.
"""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from optbench.backends.control import StoppedError
from optbench.backends.faults import SuspectedRefusal
from optbench.common.errors import StorageError, logger
from optbench.common.grouping import grouped
from optbench.store.records import Record, is_settled
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder
from optbench.study.plan import Plan, RecordOf

if TYPE_CHECKING:
    from optbench.launchers.executor import Executor


class Refusals:
    """The trials that raised an exception in this command, until it is known what that means."""

    def __init__(self, plan: Plan, folder: StudyFolder, record_of: RecordOf) -> None:
        self._plan, self._folder, self._record = plan, folder, record_of
        self._suspects: dict[str, RunSpec] = {}
        self._shown: set[tuple[str, str | None]] = set()

    def note(self, spec: RunSpec, record: Record) -> None:
        """Hear of a run that has ended, and show its error if that is new."""
        if record.status != "failed":
            return
        suspect = spec.phase == "tune" and isinstance(record, SuspectedRefusal)
        if suspect:
            self._suspects[spec.run_id] = spec
        if (spec.label, record.error) in self._shown:
            return
        self._shown.add((spec.label, record.error))
        if suspect:
            logger.warning("a trial of %s failed: %s", spec.label, record.error)
        else:
            logger.error("%s failed: %s", spec.label, record.error)

    def settle(self, executor: "Executor") -> Iterator[tuple[RunSpec, Record]]:
        """Try the suspects again where that can decide, and yield each with its stored record."""
        for suspects in grouped(self._suspects.values(), lambda x: (x.workload, x.label)):
            witness = self._witness(suspects[0])
            if witness is None:  # a later round may bring one
                continue
            for spec in suspects:
                del self._suspects[spec.run_id]
            yield from self._try_again(suspects, witness, executor)

    def _witness(self, suspect: RunSpec) -> RunSpec | None:
        """A trial of the same optimizer that finished. One that diverged may have come less far."""
        for spec in self._plan.runs(self._record):
            if (spec.workload, spec.label, spec.phase) != (suspect.workload, suspect.label, "tune"):
                continue
            record = self._record(spec.run_id)
            if record and record.status == "finished":
                return spec
        return None

    def _try_again(
        self, suspects: Sequence[RunSpec], witness: RunSpec, executor: "Executor"
    ) -> Iterator[tuple[RunSpec, Record]]:
        began, runs = time.monotonic(), self._plan.sizes["tune"]
        ended = list(executor.train(suspects, runs))
        seconds = (time.monotonic() - began) / len(suspects)
        again = any(isinstance(record, SuspectedRefusal) for _, record in ended)
        confirmed = again and _works_now(witness, executor, runs)
        facts = self._record(witness.run_id)
        for spec, record in ended:
            if confirmed and facts and isinstance(record, SuspectedRefusal):
                record = _bad_trial(record.error, facts, seconds)
                self._folder.run(spec.run_id).finish(record, None)
            elif is_settled(record):
                logger.info("%s trial %s worked at the second attempt", spec.label, spec.trial)
            yield spec, record


def _works_now(spec: RunSpec, executor: "Executor", runs: int) -> bool:
    """Timing builds the optimizer and takes some steps, where the runs do, and stores nothing."""
    try:
        executor.time([spec], runs)
    except (StoppedError, StorageError):
        raise
    except (Exception, SystemExit):
        logger.debug("a trial that had worked fails now", exc_info=True)
        return False
    return True


def _bad_trial(error: str | None, witness: Record, seconds: float) -> Record:
    """It has the witness's inputs and versions, so the two go out of date together."""
    own = {
        "status": "diverged",
        "error": error,
        "steps": 0,
        "selected_step": None,
        "wall_seconds": seconds,
        "gradient_evaluations": None,
        "skipped_steps": None,
        "state_bytes": None,
        "peak_memory_bytes": None,
        "job": None,
        "metrics": [{"step": 0, "examples": 0, "wall_seconds": seconds, "val_loss": None}],
    }
    return witness.model_copy(update=own)
