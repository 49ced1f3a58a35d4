"""Training a study's missing runs, with no search waiting for another's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from optbench.backends.options import Options
from optbench.store.records import Record
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder
from optbench.study.baselines import Baselines
from optbench.study.dispatch import Dispatcher
from optbench.study.plan import Plan
from optbench.study.progress import Progress
from optbench.study.refusals import Refusals
from optbench.study.remaining_work import announce
from optbench.study.run_queue import RunQueue
from optbench.study.stored_runs import StoredRuns


@dataclass
class Scheduler:
    """Plans more runs whenever a search has its trials and a job could begin at once.

    Until there is room, the runs that become possible are left to gather, so that they fill stacks.

    Attributes:
        check: Raises if runs like these cannot be trained.
        begin_work: Does the same, and says where they will be.
        publish: Stores the plan as it stands, and with True the tables too.
        ended: Hears of each run that is no longer training.
    """

    plan: Plan
    folder: StudyFolder
    stored: StoredRuns
    baselines: Baselines
    dispatcher: Dispatcher
    options: Options
    progress: Progress
    check: Callable[[Sequence[RunSpec]], None]
    begin_work: Callable[[Sequence[RunSpec]], None]
    publish: Callable[[bool], None]
    ended: Callable[[str], None]

    def __post_init__(self) -> None:
        self._queue = RunQueue(self.plan, self.stored.record)
        self._refusals = Refusals(
            self.plan, self.folder, self.stored.record, self._queue, self.dispatcher
        )
        self._awaited_by_tables: set[str] = set()

    def train_missing(self, rerun: bool) -> bool:
        """Train until nothing is missing, and return whether anything was."""
        with self.dispatcher.cancelling_on_error():
            self._advance(rerun)
            while not self.dispatcher.is_idle:
                for spec, record in self.dispatcher.collect():
                    self._end(spec, record)
                if self._may_advance():
                    self._advance(rerun)
        return bool(self._queue.begun)

    def _may_advance(self) -> bool:
        if self.dispatcher.is_idle:
            return True
        if not (self._queue.a_round_is_in() and self.dispatcher.has_room()):
            return False
        # Which runs share a stack changes their rounding, so it must not depend on who was quick.
        stacks = self.dispatcher.resources(self.plan.sizes["tune"]).stack != 1
        return not (stacks and self.options.deterministic)

    def _advance(self, rerun: bool) -> None:
        """Start every run that can be planned from the results so far."""
        for spec, record in self._refusals.decide():
            self.stored.remember(spec.run_id, record)
        self._refusals.try_again()
        if rerun:
            self._set_aside_stored()
        wanted = self._queue.wanted()
        missing = self._queue.missing(wanted)
        self.stored.tell()
        if missing:
            self.begin_work(missing)
            self._start(self._without_early_finals(missing), wanted)
        self._queue.note_rounds([*wanted, *self._queue.trials_in_training()])

    def _set_aside_stored(self) -> None:
        """For `--rerun`: make room for each known run that this command has not begun."""
        specs = []
        for spec in self.plan.runs(self.stored.record):
            if spec.label in self.plan.labels and spec.run_id not in self._queue.begun:
                specs.append(spec)
        self.check(specs)  # nothing is set aside until the recipe has passed its checks
        for spec in specs:
            self.stored.reject(spec)

    def _without_early_finals(self, missing: list[RunSpec]) -> list[RunSpec]:
        """Final runs wait for all the trials if they share the devices in another way."""
        trials = [spec for spec in missing if spec.phase == "tune"]
        if not (trials or self._queue.trials_in_training()):
            return missing
        tune = self.dispatcher.resources(self.plan.sizes["tune"])
        final = self.dispatcher.resources(self.plan.sizes["final"])
        if tune.places == final.places:
            return missing
        return trials

    def _start(self, specs: list[RunSpec], wanted: list[RunSpec]) -> None:
        if not specs:
            return
        is_first = not self._queue.begun
        # Tables are slow to write, so they wait for all the runs that were training last time.
        with_tables = self._awaited_by_tables.isdisjoint(self._queue.training)
        if is_first:
            self.publish(True)  # by the plan, a worker knows that it sees the study's folder
        self._queue.begin(specs)
        self._announce(wanted)
        for phase in ("tune", "final"):
            own = [spec for spec in specs if spec.phase == phase]
            if own:
                self.dispatcher.start(own, self.plan.sizes[phase])
        if with_tables:
            self._awaited_by_tables = set(self._queue.training)
        if not is_first:
            self.publish(with_tables)

    def _announce(self, wanted: list[RunSpec]) -> None:
        # With the shipped runs, the progress bar would be nearly full from the start.
        own = [spec for spec in wanted if not self.baselines.holds(spec)]
        training = self._queue.training.values()
        pending = [spec for spec in training if spec.run_id not in self._refusals.repeated]
        announce(self.progress, self.plan, self._queue.record, own, pending)

    def _end(self, spec: RunSpec, record: Record) -> None:
        self.ended(spec.run_id)
        self._queue.end(spec)
        self.stored.remember(spec.run_id, record)
        self._refusals.note(spec, record)
        if spec.run_id not in self._refusals.repeated:
            self.progress.finished(spec, record)
