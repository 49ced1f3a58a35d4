"""The runs of a study that is only read. Its three shared files are enough."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from optbench.store.description import OptimizerDescription, Winner, WorkloadDescription
from optbench.store.ids import content_id
from optbench.store.migrations import facts_without_run_groups
from optbench.store.records import ENDED, Record, RunFacts, StepCost, result_hash
from optbench.store.results import Results
from optbench.store.run_folder import RunFolder
from optbench.store.study_folder import StudyFolder
from optbench.store.tables import METRIC_COLUMNS

_OWNER = ["workload", "optimizer", "run_id"]
_NOT_RECORDED = [*_OWNER, "phase", "trial", "seed", "train_seconds"]
_COST_COLUMNS = StepCost.model_fields.keys() - {"timed_on", "timing_id"}


class StoredTrial(NamedTuple):
    trial: int
    run_id: str
    seed: int
    hyperparameters: str  # as JSON


class StoredSearch(NamedTuple):
    """A search that a study has finished."""

    workload_name: str
    label: str
    workload: WorkloadDescription
    optimizer: OptimizerDescription
    trials: list[StoredTrial]
    winner: Winner


class OtherStudy:
    def __init__(self, results: Results) -> None:
        self.path = results.path or Path()
        self._results = results
        self._study = results.description
        self._folder = StudyFolder(self.path)

    @cached_property
    def _rows(self) -> dict[str, dict[Any, Any]]:
        """The runs that have ended, by id and without their empty cells."""
        ended = self._results.runs.query(f"status in {ENDED}").drop_duplicates("run_id")
        rows = {}
        for row in ended.to_dict("records"):
            rows[row["run_id"]] = {name: cell for name, cell in row.items() if pd.notna(cell)}
        return rows

    @cached_property
    def result_hashes(self) -> dict[str, str]:
        """Which training of each run its tables hold, by the run's id."""
        return {
            run_id: result_hash(row["status"], row["steps"], row.get("wall_seconds", 0.0))
            for run_id, row in self._rows.items()
        }

    @property
    def types(self) -> dict[str, str]:
        """The types of its optimizers with their labels, and of its data, models and losses."""
        parts = {}
        optimizers = {}
        for workload in self._study.workloads.values():
            for section in ("data", "model", "loss"):
                if section in workload.settings:
                    parts[workload.settings[section]["type"]] = ""
            for label, optimizer in workload.optimizers.items():
                optimizers[optimizer.type] = label
        return parts | optimizers

    @cached_property
    def entries(self) -> set[tuple[str, str]]:
        """Its optimizers' labels, each with the id of its settings."""
        entries = set()
        for workload in self._study.workloads.values():
            for label, optimizer in workload.optimizers.items():
                entries.add((label, optimizer.id))
        return entries

    @cached_property
    def paces(self) -> dict[str, StepCost]:
        """The step costs that set its runs' lengths under `train.seconds`."""
        paces: dict[str, StepCost] = {}
        for workload in self._study.workloads.values():
            for optimizer in workload.optimizers.values():
                paces |= optimizer.paces
        return paces

    def finished_searches(self) -> list[StoredSearch]:
        """Each search that has its winner stored, with its trials in order."""
        tuning = self._results.runs.query("phase == 'tune'").sort_values("trial", kind="stable")
        columns = ["workload", "optimizer", "repeat", *StoredTrial._fields]
        trials = defaultdict(list)
        for name, label, repeat, *cells in tuning[columns].itertuples(index=False):
            trials[name, label, repeat].append(StoredTrial(*cells))

        searches = []
        for name, workload in self._study.workloads.items():
            for label, optimizer in workload.optimizers.items():
                for winner in optimizer.winners:
                    own_trials = trials[name, label, winner.repeat]
                    searches.append(
                        StoredSearch(name, label, workload, optimizer, own_trials, winner)
                    )
        return searches

    def update_sizes(self, search: StoredSearch) -> list[tuple[StoredTrial, float]]:
        """Those of a search's trials that measured the size of their first updates, with that."""
        sizes = []
        for trial in search.trials:
            size = self._rows.get(trial.run_id, {}).get("update_size")
            if size:
                sizes.append((trial, size))
        return sizes

    def seeds_like(self, run_id: str) -> list[Record]:
        """The final runs of the optimizer and workload that a run belongs to."""
        owner = self._rows[run_id]["workload"], self._rows[run_id]["optimizer"]
        records = []
        for row in self._rows.values():
            if row["phase"] == "final" and (row["workload"], row["optimizer"]) == owner:
                records.append(self._from_tables(row["run_id"]))
        return records

    def trainings(self, run_id: str) -> list[tuple[Record, RunFolder | None]]:
        """Each result that it has of a run, with the run's folder where there is one."""
        found: list[tuple[Record, RunFolder | None]] = []
        for folder in (self._folder.run(run_id), *self._folder.earlier(run_id)):
            record = folder.record(quiet=True)
            if record:
                found.append((record, folder))
        if run_id in self._rows:
            found.append((self._from_tables(run_id), None))
        return [
            (record, folder)
            for record, folder in found
            if not self._folder.is_rejected(run_id, record.result_hash)
        ]

    @cached_property
    def _curve_rows(self) -> dict[Any, Any]:
        """Where each run's evaluations are in the table of metrics."""
        return self._results.metrics.groupby(_OWNER, sort=False).indices

    @cached_property
    def _facts(self) -> dict[str, dict[str, Any]]:
        """The part of each run's record that study.json holds."""
        facts: dict[str, dict[str, Any]] = {}
        for group in self._study.run_groups:
            facts |= dict.fromkeys(group.runs, group.dump(include=set(RunFacts.model_fields)))
        for run_id, row in self._rows.items():
            if run_id not in facts:
                optimizer = self._study.workloads[row["workload"]].optimizers[row["optimizer"]]
                facts[run_id] = facts_without_run_groups(dict(optimizer))
        return facts

    def _from_tables(self, run_id: str) -> Record:
        row = self._rows[run_id]
        places = self._curve_rows[tuple(row[key] for key in _OWNER)]
        # Two trials may be one run.
        curve = self._results.metrics.take(places).drop_duplicates("step")
        curve = curve.drop(columns=_NOT_RECORDED)
        metrics = []
        for evaluation in curve.astype(object).where(curve.notna(), None).to_dict("records"):
            # An empty column that not every table has may be another optimizer's.
            own = {
                column: value
                for column, value in evaluation.items()
                if value is not None or column in METRIC_COLUMNS
            }
            metrics.append(own)
        return Record.model_validate({**row, **self._facts[run_id], "metrics": metrics})

    def cost(self, run_id: str, result_hash: str) -> StepCost | None:
        """What a step of that result cost there, if all of its workload was timed."""
        row = self._rows.get(run_id, {})
        if not self._study.complete or "step_seconds" not in row:
            return None
        if self.result_hashes[run_id] != result_hash:
            return None
        timed_on = self._study.hardware.get("timed_on") or row.get("device", "")
        cells = {name: row.get(name) for name in _COST_COLUMNS}
        return StepCost(timed_on=timed_on, timing_id=self._timing_ids[row["workload"]], **cells)

    @cached_property
    def _timing_ids(self) -> dict[Any, str]:
        """The tables hold none, but each workload's costs were measured together."""
        ids = {}
        for name, seconds in self._results.runs.groupby("workload").step_seconds:
            ids[name] = content_id(seconds.dropna().unique().tolist())
        return ids
