"""The runs of a study that is only read. Its three shared files are enough."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from optbench.store.ids import content_id
from optbench.store.records import ENDED, Record, RunFacts, StepCost, result_hash
from optbench.store.results import Results
from optbench.store.run_folder import RunFolder
from optbench.store.study_folder import StudyFolder
from optbench.store.tables import METRIC_COLUMNS

_OWNER = ["workload", "optimizer", "run_id"]
_NOT_RECORDED = [*_OWNER, "phase", "trial", "seed", "train_seconds"]
_RATES = StepCost.model_fields.keys() - {"timed_on", "timing_id"}


class OtherStudy:
    def __init__(self, results: Results) -> None:
        self.path = results.path or Path()
        self._results, self._folder = results, StudyFolder(self.path)

    @cached_property
    def _rows(self) -> dict[str, dict[Any, Any]]:
        """The runs that have ended, without their empty cells."""
        runs = self._results.runs.query(f"status in {ENDED}")
        rows = runs.drop_duplicates("run_id").to_dict("records")
        return {row["run_id"]: {k: v for k, v in row.items() if pd.notna(v)} for row in rows}

    @cached_property
    def result_hashes(self) -> dict[str, str]:
        """Which training of each run its tables hold."""
        keys = ("status", "steps", "wall_seconds")
        return {run: result_hash(*(row[key] for key in keys)) for run, row in self._rows.items()}

    @property
    def types(self) -> dict[str, str]:
        """Those of its data, models, losses and optimizers, the last with their labels."""
        workloads = self._results.description.workloads.values()
        parts = [w.settings[key] for w in workloads for key in ("data", "model", "loss")]
        labels = {x.type: label for w in workloads for label, x in w.optimizers.items()}
        return {part["type"]: "" for part in parts} | labels

    @cached_property
    def entries(self) -> set[tuple[str, str]]:
        """Its optimizers' labels, each with the id of its settings."""
        workloads = self._results.description.workloads.values()
        return {(label, x.id) for w in workloads for label, x in w.optimizers.items()}

    def seeds_like(self, run_id: str) -> list[Record]:
        """The final runs of the optimizer and workload that a run belongs to."""
        owner = [self._rows[run_id][key] for key in ("workload", "optimizer")]
        finals = (x for x in self._rows.values() if x["phase"] == "final")
        alike = [x["run_id"] for x in finals if [x["workload"], x["optimizer"]] == owner]
        return list(map(self._from_tables, alike))

    @cached_property
    def paces(self) -> dict[str, StepCost]:
        workloads = self._results.description.workloads.values()
        return {k: v for w in workloads for x in w.optimizers.values() for k, v in x.paces.items()}

    @cached_property
    def _places(self) -> dict[Any, Any]:
        return self._results.metrics.groupby(_OWNER, sort=False).indices

    @cached_property
    def _facts(self) -> dict[str, dict[str, Any]]:
        study = self._results.description
        facts = {}
        for run_id, row in self._rows.items():  # all that the first release says
            entry = study.workloads[row["workload"]].optimizers[row["optimizer"]]
            own = [text for text in entry.exceptions if not text.startswith("uses its own")]
            facts[run_id] = {"exceptions": own, "averaging_factors": entry.averaging_factors}
        for group in study.run_groups:
            facts |= dict.fromkeys(group.runs, group.dump(include=set(RunFacts.model_fields)))
        return facts

    def trainings(self, run_id: str) -> list[tuple[Record, RunFolder | None]]:
        """Each result that it has of a run, with the run's folder where there is one."""
        folders = [self._folder.run(run_id), *self._folder.earlier(run_id)]
        found: list[tuple[Record, RunFolder | None]] = [
            (record, folder) for folder in folders if (record := folder.record(quiet=True))
        ]
        if run_id in self._rows:
            found.append((self._from_tables(run_id), None))
        return [pair for pair in found if not self._folder.is_rejected(run_id, pair[0].result_hash)]

    def _from_tables(self, run_id: str) -> Record:
        row = self._rows[run_id]
        curve = self._results.metrics.take(self._places[tuple(row[key] for key in _OWNER)])
        # Two trials may be one run, and columns may be another optimizer's.
        curve = curve.drop_duplicates("step").drop(columns=_NOT_RECORDED)
        rows = curve.astype(object).where(curve.notna(), None).to_dict("records")
        metrics = [
            {k: v for k, v in x.items() if v is not None or k in METRIC_COLUMNS} for x in rows
        ]
        return Record.model_validate({**row, **self._facts[run_id], "metrics": metrics})

    def cost(self, run_id: str, mark: str) -> StepCost | None:
        """What a step of that result cost there, if all of its workload was timed."""
        row, study = self._rows.get(run_id, {}), self._results.study
        if not (study["complete"] and "step_seconds" in row and self.result_hashes[run_id] == mark):
            return None
        timed_on = study["hardware"].get("timed_on") or row.get("device", "")
        rates = {name: row.get(name) for name in _RATES}
        return StepCost(timed_on=timed_on, timing_id=self._timing_ids[row["workload"]], **rates)

    @cached_property
    def _timing_ids(self) -> dict[Any, str]:
        seconds = self._results.runs.groupby("workload").step_seconds
        return {name: content_id(own.dropna().unique().tolist()) for name, own in seconds}
