"""One workload's answer. The audit and the speed-up add to it, and the report shows it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from optbench.analysis import gradients
from optbench.analysis.edges import Edge, edges
from optbench.analysis.evidence import flaw
from optbench.analysis.evidence.gate import Gate
from optbench.analysis.resampling import Array
from optbench.analysis.rows import Row, final_values
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.analysis.tuning import Search
from optbench.common.metrics import finite
from optbench.common.phrases import count, listing
from optbench.common.warnings import ResultWarning


class Speedup(NamedTuple):
    value: float  # infinite for a result that the baseline's law never reaches
    draws: Array
    repeated: bool  # whether every run behind it had several seeds
    extrapolated: bool


@dataclass(frozen=True, eq=False)
class Finding:
    run_set: RunSet
    question: Question
    target: float | None  # the question's, or else the baseline's worst final value
    rows: list[Row]
    searches: dict[str, Search]
    warnings: list[ResultWarning] = field(default_factory=list)
    law: dict[str, Any] | None = None
    # Each tested rival's p with every allowance, before any correction.
    chances: dict[str, float] = field(default_factory=dict)
    speedups: dict[str, Speedup] = field(default_factory=dict)
    tuned: "Finding | None" = None  # where its searches ran, if on another workload
    withheld: dict[str, flaw.Flaw] = field(default_factory=dict)  # why these have no verdict
    original: "Finding | None" = None  # with the recipe's labels, if this has display names

    @cached_property
    def gate(self) -> Gate:
        return Gate(self.run_set, self.question, self.rows)

    def row(self, label: str) -> Row | None:
        """An optimizer's row, or None if it was not run on this workload."""
        for row in self.rows:
            if row.optimizer == label:
                return row
        return None

    @property
    def baseline(self) -> Row | None:
        return self.row(self.question.baseline)

    @property
    def extra_gradients(self) -> dict[str, float]:
        """The rivals that take more gradients per step than the baseline, with the ratio."""
        return gradients.ratios(self.rows, self.baseline)

    @property
    def unshown_warnings(self) -> list[ResultWarning]:
        return [warning for warning in self.warnings if not warning.shown]

    def behind(self, rows: list[Row]) -> list[str]:
        """Of each of these rivals and the baseline, the one with the worse result."""
        labels = []
        for row in rows:
            label = row.optimizer
            if self.question.sign * (row.delta or 0) < 0:
                label = self.question.baseline
            if label not in labels:
                labels.append(label)
        return labels

    def budget(self, label: str | None = None) -> int | None:
        """The length of an optimizer's runs, by default the baseline's, if they have just one."""
        label = label or self.question.baseline
        if self.run_set.design:
            return self.run_set.planned_steps(label)
        lengths = self._logged_lengths.get(label, set())
        if len(lengths) != 1:
            return None
        (length,) = lengths
        if length != int(length):
            return None
        return int(length)

    @cached_property
    def _logged_lengths(self) -> dict[str, set[float]]:
        """The steps at which each optimizer's finished final runs end."""
        finals = self.run_set.final_runs
        lengths: dict[str, set[float]] = {}
        for label, status, steps in zip(finals.optimizer, finals.status, finals.steps, strict=True):
            if status == "finished":
                lengths.setdefault(label, set()).add(steps)
        return lengths

    def baseline_step_seconds(self, row: Row) -> float | None:
        """The baseline's seconds per step, as they would be in the library that `row` ran in.

        They differ from the baseline's own only for a PyTorch class in our trainer, which also
        pays for the exchange with JAX.
        """
        baseline = self.baseline
        if baseline is None:
            return None
        if bool(row.bridge_step_seconds) == bool(baseline.bridge_step_seconds):
            return baseline.step_seconds
        if not row.bridge_step_seconds or not baseline.step_seconds:
            return None
        # AdamW is timed in both libraries, which gives the rate of exchange between their clocks.
        adamw_seconds = self._adamw_step_seconds(baseline)
        if not adamw_seconds:
            return None
        return row.bridge_step_seconds * (baseline.step_seconds / adamw_seconds)

    def _adamw_step_seconds(self, baseline: Row) -> float | None:
        """The seconds per step of an Adam or AdamW that was timed along with the baseline."""
        candidates = [baseline]
        if self.run_set.final_runs.clock.nunique() <= 1:
            candidates += self.rows
        for row in candidates:
            if self.run_set.optimizers[row.optimizer].type in ("adam", "adamw"):
                return row.step_seconds
        return None

    @cached_property
    def edges(self) -> dict[str, list[Edge]]:
        """The ends toward which each search that came to its end still improves."""
        if not self.searches:
            return {}
        runs = self.run_set.runs
        still_searching = set(
            runs.optimizer[(runs.phase == "tune") & (runs.status == "unfinished")]
        )
        still_searching |= {row.optimizer for row in self.rows if row.converged is False}
        selection_metric, _ = self.run_set.selection
        finals = final_values(self.run_set, selection_metric)
        found = {}
        for label, search in self.searches.items():
            if label not in still_searching:
                seed_noise = finals[label].groupby("repeat").value.std().mean()
                found[label] = edges(search, finite(seed_noise) or 0.0)
        return found

    @property
    def reservations(self) -> list[str]:
        """The clauses without which a verdict must not be quoted."""
        clauses = flaw.clauses(self.withheld)
        clauses += gradients.clauses(self.extra_gradients, self.question.baseline)
        clauses += gradients.uncounted(self.rows, self.baseline)
        return clauses

    def other_lengths(self) -> Iterator[tuple[str, str]]:
        """Each optimizer that does not end at the stated last step, and where it does end."""
        run_set = self.run_set
        if not run_set.steps:
            return
        finished = run_set.final_runs[run_set.final_runs.status == "finished"]
        finished = finished[~run_set.stopped_early[finished.index]]
        for label, optimizer in run_set.optimizers.items():
            steps = finished.steps[finished.optimizer == label]
            if not (steps != run_set.steps).any():
                continue
            # Lightning and most hand-written loops give the first update the number 0.
            if optimizer.log and (steps + 1 == run_set.steps).all():
                continue
            first = f"{steps.min():,.10g}"
            last = f"{steps.max():,.10g}"
            where = f"step {first}"
            if last != first:
                where = f"steps {first} to {last}"
            yield label, f"{label} ends at {where} and the study at {run_set.steps:,}"

    @property
    def selecting(self) -> list[str]:
        """Sentences on where its runs were scored and ended, if not at their last step."""
        run_set = self.run_set
        sentences = []
        if run_set.selects_best and len(run_set.final_runs):
            selection_metric, _ = run_set.selection
            sentence = f"Each run is scored at its best {selection_metric}"
            from_logs = list(run_set.runs.optimizer[run_set.from_logs].unique())
            if from_logs and self.question.metric != selection_metric:
                sentence += f", but {listing(from_logs)} at the end of its log"
            sentences.append(f"{sentence}.")
        if run_set.design:
            stopped = run_set.stopped_early[run_set.final_runs.index].sum()
            if stopped:
                total = count(len(run_set.final_runs), "run")
                sentences.append(f"Patience ended {stopped} of {total} early.")
        return sentences

    @property
    def terms(self) -> list[str]:
        """Sentences on what the optimizers were given, if not a search and the same steps."""
        own_lengths = []
        bridged = []
        tuned_on = []
        for label, optimizer in self.run_set.optimizers.items():
            if optimizer.steps:
                own_lengths.append(f"{label} {optimizer.steps:,}")
            for cost in optimizer.paces.values():
                if cost.bridge_step_seconds:
                    bridged.append(label)
            if optimizer.tuned_on and optimizer.tuned_on not in tuned_on:
                tuned_on.append(optimizer.tuned_on)

        sentences = []
        if own_lengths:
            seconds = self.run_set.seconds
            sentences.append(f"Each had the steps that fit {seconds:g} s: {listing(own_lengths)}.")
        if bridged:
            sentences.append(
                f"A step of {listing(bridged)} counted as one of the built-in AdamW, times its "
                "cost relative to PyTorch's AdamW."
            )
        if tuned_on:
            sentences.append(f"The settings were tuned on {listing(tuned_on)}, not here.")
        return sentences

    def to_dict(self, summary: str) -> dict[str, Any]:
        """Its entry in the JSON output, where `summary` is its headline."""
        if self.target is None:
            target_source = None
        elif self.question.target is None:
            target_source = "baseline"
        else:
            target_source = "given"
        return {
            "name": self.run_set.name,
            "metric": self.question.metric,
            "goal": self.question.goal,
            "baseline": self.question.baseline,
            "target": self.target,
            "target_source": target_source,
            "summary": summary,
            "rows": [asdict(row) for row in self.rows],
            "warnings": [warning.to_json() for warning in self.warnings],
            "expected_best": {
                label: search.expected_best for label, search in self.searches.items()
            },
            "speedup_fit": self.law,
        }
