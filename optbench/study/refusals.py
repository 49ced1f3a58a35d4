"""Trials at values that the optimizer refuses, which count like those that diverged.

A bad trial is never tried again, so an exception alone does not make one. It must not look like
a passing fault, it must come again, and the optimizer must work at another value just then.
"""

import dataclasses
import time
from collections.abc import Iterator

from optbench.backends.faults import SuspectedRefusal
from optbench.common.errors import logger
from optbench.common.grouping import grouped
from optbench.store.records import Record, is_settled
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder
from optbench.study.dispatch import Dispatcher, Ended
from optbench.study.plan import Plan
from optbench.study.run_queue import RunQueue
from optbench.study.searches import Key, RecordOf


@dataclasses.dataclass
class _SecondAttempt:
    """One optimizer's suspect trials while they are tried again."""

    witness: RunSpec  # a trial of the same optimizer that finished
    size: int
    began: float = dataclasses.field(default_factory=time.monotonic)
    seconds: float = 0.0
    ended: list[Ended] = dataclasses.field(default_factory=list)


class Refusals:
    """The trials that raised an exception in this command, until it is known what that means."""

    def __init__(
        self,
        plan: Plan,
        folder: StudyFolder,
        record_of: RecordOf,
        queue: RunQueue,
        dispatcher: Dispatcher,
    ) -> None:
        self._plan = plan
        self._folder = folder
        self._record = record_of
        self._queue = queue
        self._dispatcher = dispatcher
        self._suspects: dict[str, RunSpec] = {}  # until they are tried again
        self._attempts: list[_SecondAttempt] = []
        self.repeated: dict[str, _SecondAttempt] = {}  # by run id
        self._shown: set[tuple[str, str | None]] = set()

    def note(self, spec: RunSpec, record: Record) -> None:
        """Hear of a run that has ended, and show its error if that is new."""
        attempt = self.repeated.get(spec.run_id)
        if attempt:
            attempt.ended.append((spec, record))
            attempt.seconds = time.monotonic() - attempt.began
            return
        if record.status != "failed":
            return
        is_suspect = spec.phase == "tune" and isinstance(record, SuspectedRefusal)
        if is_suspect:
            self._suspects[spec.run_id] = spec
            self._queue.undecided.add(spec.run_id)
        if (spec.label, record.error) in self._shown:
            return
        self._shown.add((spec.label, record.error))
        if is_suspect:
            logger.warning("a trial of %s failed: %s", spec.label, record.error)
        else:
            logger.error("%s failed: %s", spec.label, record.error)

    def try_again(self) -> None:
        """Start the suspects again, for each optimizer whose other trials are in."""
        busy = {_key(spec) for spec in self._queue.trials_in_training()}
        for suspects in grouped(self._suspects.values(), _key):
            if _key(suspects[0]) in busy:
                continue
            run_ids = [spec.run_id for spec in suspects]
            witness = self._witness(_key(suspects[0]))
            if witness is None:  # the search goes on, and a later round may bring one
                self._queue.undecided.difference_update(run_ids)
                continue
            attempt = _SecondAttempt(witness, len(suspects))
            self._attempts.append(attempt)
            for run_id in run_ids:
                del self._suspects[run_id]
                self.repeated[run_id] = attempt
            self._queue.undecided.update(run_ids)
            self._queue.begin(suspects)
            self._dispatcher.start(suspects, self._plan.sizes["tune"])

    def decide(self) -> Iterator[Ended]:
        """Yield each trial whose second attempt is over, with the record that is now stored."""
        over = [attempt for attempt in self._attempts if len(attempt.ended) == attempt.size]
        for attempt in over:
            self._attempts.remove(attempt)
            failed_again = any(isinstance(record, SuspectedRefusal) for _, record in attempt.ended)
            phase_size = self._plan.sizes["tune"]
            confirmed = failed_again and self._dispatcher.works(attempt.witness, phase_size)
            facts = self._record(attempt.witness.run_id)
            for spec, record in attempt.ended:
                if confirmed and facts and isinstance(record, SuspectedRefusal):
                    record = _bad_trial(record.error, facts, attempt.seconds / attempt.size)
                    self._folder.run(spec.run_id).finish(record, None)
                elif is_settled(record):
                    logger.info("%s trial %s worked at the second attempt", spec.label, spec.trial)
                self._queue.undecided.discard(spec.run_id)
                yield spec, record

    def _witness(self, key: Key) -> RunSpec | None:
        """A trial of this optimizer that finished. One that diverged may have come less far."""
        for spec in self._plan.runs(self._record):
            if _key(spec) != key or spec.phase != "tune":
                continue
            record = self._record(spec.run_id)
            if record and record.status == "finished":
                return spec
        return None


def _key(spec: RunSpec) -> Key:
    return spec.workload, spec.label


def _bad_trial(error: str | None, witness: Record, seconds: float) -> Record:
    """It has the witness's inputs and versions, so the two go out of date together."""
    own = {
        "status": "diverged",
        "error": error,
        "steps": 0,
        "selected_step": None,
        "update_size": None,
        "wall_seconds": seconds,
        "gradient_evaluations": None,
        "skipped_steps": None,
        "state_bytes": None,
        "peak_memory_bytes": None,
        "job": None,
        "metrics": [{"step": 0, "examples": 0, "wall_seconds": seconds, "val_loss": None}],
    }
    return witness.model_copy(update=own)
