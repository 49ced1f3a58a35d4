"""Which runs may begin now. Each search goes on as soon as its own trials are in."""

import collections
import itertools
from collections.abc import Iterable, Sequence

from optbench.store.records import Record, is_settled
from optbench.store.spec import RunSpec
from optbench.study.plan import Plan
from optbench.study.searches import RecordOf


class RunQueue:
    """The runs of one command. It begins each once, so one that fails waits for the next."""

    def __init__(self, plan: Plan, stored: RecordOf) -> None:
        self._plan = plan
        self._stored = stored
        self.begun: set[str] = set()
        self.training: dict[str, RunSpec] = {}  # those that have begun and not ended, by id
        self.undecided: set[str] = set()  # failed trials that may yet be tried again
        self._rounds: list[set[str]] = []  # the trials that each search is waiting for

    def record(self, run_id: str) -> Record | None:
        """A run's record, or None if this command may yet replace it.

        A search that went on from such a record might ask for trials that it will not need.
        """
        if run_id in self.training or run_id in self.undecided:
            return None
        record = self._stored(run_id)
        if run_id in self.begun or is_settled(record):
            return record
        return None

    def wanted(self) -> list[RunSpec]:
        """The runs of the chosen optimizers that are known so far, trials first."""
        return [spec for spec in self._plan.runs(self.record) if spec.label in self._plan.labels]

    def missing(self, wanted: Iterable[RunSpec]) -> list[RunSpec]:
        """Those that are neither stored nor begun, each once."""
        new = [spec for spec in wanted if spec.run_id not in self.begun]
        return _in_turn([spec for spec in new if not is_settled(self._stored(spec.run_id))])

    def begin(self, specs: Iterable[RunSpec]) -> None:
        for spec in specs:
            self.begun.add(spec.run_id)
            self.training[spec.run_id] = spec

    def end(self, spec: RunSpec) -> None:
        del self.training[spec.run_id]

    def note_rounds(self, wanted: Iterable[RunSpec]) -> None:
        """Note what each search is now waiting for. Several may share a trial."""
        rounds = collections.defaultdict(set)
        for spec in wanted:
            if spec.phase == "tune" and spec.run_id in self.training:
                rounds[spec.workload, spec.label, spec.repeat].add(spec.run_id)
        self._rounds = list(rounds.values())

    def a_round_is_in(self) -> bool:
        """Whether a search has had all its trials since the rounds were noted."""
        return any(trials.isdisjoint(self.training) for trials in self._rounds)

    def trials_in_training(self) -> list[RunSpec]:
        return [spec for spec in self.training.values() if spec.phase == "tune"]


def _in_turn(specs: Sequence[RunSpec]) -> list[RunSpec]:
    """Each run once, with the optimizers in turn, so that lanes compile different ones."""
    ordered = {}
    for phase in ("tune", "final"):
        queues = collections.defaultdict(list)
        for spec in specs:
            if spec.phase == phase:
                queues[spec.workload, spec.label].append(spec)
        for turn in itertools.zip_longest(*queues.values()):
            ordered.update({spec.run_id: spec for spec in turn if spec})
    return list(ordered.values())
