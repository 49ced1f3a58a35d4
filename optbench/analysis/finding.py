"""One workload's answer. The audit and the speed-up add to it, and the report shows it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from optbench.analysis import gradients, remedies, wording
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

    @cached_property
    def gate(self) -> Gate:
        return Gate(self.run_set, self.question, self.rows)

    @property
    def extra_gradients(self) -> dict[str, float]:
        return gradients.ratios(self.rows, self.baseline)

    @property
    def reservations(self) -> list[str]:
        """The clauses without which a verdict must not be quoted."""
        extra = gradients.clauses(self.extra_gradients, self.question.baseline)
        return flaw.clauses(self.withheld) + extra + gradients.uncounted(self.rows, self.baseline)

    def budget(self, label: str | None = None) -> int | None:
        """The length of an optimizer's runs, by default the baseline's, if they have just one."""
        run_set, label = self.run_set, label or self.question.baseline
        if run_set.design:
            return run_set.planned_steps(label)
        finals = run_set.finals
        ends = finals.steps[(finals.optimizer == label) & (finals.status == "finished")].unique()
        if len(ends) == 1 and ends[0] == int(ends[0]):
            return int(ends[0])
        return None

    @property
    def baseline(self) -> Row | None:
        return next((row for row in self.rows if row.optimizer == self.question.baseline), None)

    def baseline_step_seconds(self, row: Row) -> float | None:
        """In the row's own library, since a PyTorch class also pays for the exchange with JAX."""
        baseline = self.baseline
        if baseline is None or bool(row.bridge_step_seconds) == bool(baseline.bridge_step_seconds):
            if not baseline:
                return None
            return baseline.step_seconds
        # AdamW is timed in both libraries, which gives the rate of exchange between their clocks.
        others = []
        if self.run_set.finals.clock.nunique() <= 1:
            others = self.rows
        kinds = ((self.run_set.optimizers[x.optimizer].type, x) for x in (baseline, *others))
        adamw = next((x.step_seconds for kind, x in kinds if kind in ("adam", "adamw")), None)
        if row.bridge_step_seconds and baseline.step_seconds and adamw:
            return row.bridge_step_seconds * (baseline.step_seconds / adamw)
        return None

    @property
    def unshown_warnings(self) -> list[ResultWarning]:
        return [warning for warning in self.warnings if not warning.shown]

    def other_lengths(self) -> Iterator[tuple[str, str]]:
        """Each optimizer that does not end at the stated last step, and where it does end."""
        run_set = self.run_set
        finished = run_set.finals[run_set.finals.status == "finished"]
        if run_set.steps:
            finished = finished[~run_set.stopped_early[finished.index]]
        for label in run_set.optimizers if run_set.steps else ():
            steps = finished.steps[finished.optimizer == label]
            # Lightning and most hand-written loops give the first update the number 0.
            from_zero = run_set.optimizers[label].log and (steps + 1 == run_set.steps).all()
            if (steps != run_set.steps).any() and not from_zero:
                ends = dict.fromkeys(f"{step:,.10g}" for step in (steps.min(), steps.max()))
                where = f"step{'s' * (len(ends) > 1)} {' to '.join(ends)}"
                yield label, f"{label} ends at {where} and the study at {run_set.steps:,}"

    @property
    def selecting(self) -> list[str]:
        """Sentences on where its runs were scored and ended, if not at their last step."""
        run_set, sentences = self.run_set, []
        if run_set.selects_best and len(run_set.finals):
            column, logs = run_set.selection[0], run_set.runs.optimizer[run_set.from_logs].unique()
            unlike = len(logs) and self.question.metric != column
            if unlike:
                but = f", but {listing(list(logs))} at the end of its log"
            else:
                but = ""
            sentences.append(f"Each run is scored at its best {column}{but}.")
        if run_set.design and (early := run_set.stopped_early[run_set.finals.index].sum()):
            sentences.append(
                f"Patience ended {early} of {count(len(run_set.finals), 'run')} early."
            )
        return sentences

    @property
    def terms(self) -> list[str]:
        """Sentences on what the optimizers were given, if not a search and the same steps."""
        entrants, sentences = self.run_set.optimizers.items(), []
        steps = [f"{label} {entrant.steps:,}" for label, entrant in entrants if entrant.steps]
        if steps:
            sentences.append(
                f"Each had the steps that fit {self.run_set.seconds:g} s: {listing(steps)}."
            )
        paces = ((label, pace) for label, entrant in entrants for pace in entrant.paces.values())
        bridged = [label for label, pace in paces if pace.bridge_step_seconds]
        if bridged:
            sentences.append(
                f"A step of {listing(bridged)} counted as one of the built-in AdamW, times its "
                "cost relative to PyTorch's AdamW."
            )
        tuned_on = list(dict.fromkeys(x.tuned_on for _, x in entrants if x.tuned_on))
        if tuned_on:
            sentences.append(f"The settings were tuned on {listing(tuned_on)}, not here.")
        return sentences

    @property
    def headline(self) -> str:
        # A verdict that unlike budgets or a range decided must not be quoted without saying so.
        unlike = [f" But {text}." for _, text in self.other_lengths()]
        lucky = [row for row in self.rows if row.verdict != row.verdict_at_settings]
        luck = ""
        if lucky:
            luck = wording.luck(lucky, remedies.for_luck(self, lucky))
        decided = [row for row in self.rows if row.verdict in ("better", "worse")]
        searched = self.tuned or self
        cramped = [label for label in self.behind(decided) if searched.edges.get(label)]
        if cramped:
            unlike.append(f" But {listing(cramped)} may do better beyond the range searched.")
        unlike += [f" {sentence}" for sentence in (*self.selecting, *self.terms)]
        opening = wording.headline(self.question, self.rows, self.reservations)
        return opening + luck + "".join(unlike)

    def behind(self, rows: list[Row]) -> list[str]:
        """Of each of these rivals and the baseline, the one with the worse result."""
        leads = [(row.optimizer, self.question.sign * (row.delta or 0) < 0) for row in rows]
        return list(dict.fromkeys(self.question.baseline if ahead else x for x, ahead in leads))

    @cached_property
    def edges(self) -> dict[str, list[Edge]]:
        """The ends toward which each search that came to its end still improves."""
        runs = self.run_set.runs
        searching = set(runs.optimizer[(runs.phase == "tune") & (runs.status == "unfinished")])
        searching |= {row.optimizer for row in self.rows if row.converged is False}
        labels = [label for label in self.searches if label not in searching]
        seeds = {}
        if labels:
            seeds = final_values(self.run_set, self.run_set.selection[0])
        noises = {label: seeds[label].groupby("repeat").value.std().mean() for label in labels}
        return {x: edges(self.searches[x], finite(noise) or 0.0) for x, noise in noises.items()}

    def to_dict(self) -> dict[str, Any]:
        source = "baseline" if self.question.target is None else "given"
        return {
            "name": self.run_set.name,
            "metric": self.question.metric,
            "goal": self.question.goal,
            "baseline": self.question.baseline,
            "target": self.target,
            "target_source": None if self.target is None else source,
            "summary": self.headline,
            "rows": [asdict(row) for row in self.rows],
            "warnings": [warning.to_json() for warning in self.warnings],
            "expected_best": {label: s.expected_best for label, s in self.searches.items()},
            "speedup_fit": self.law,
        }
