"""Whether the smallest model's best settings suit the larger ones."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from optbench.analysis import wording
from optbench.analysis.across.grouping import labels_of, ladders
from optbench.analysis.across.section import Section, by_series, series_of, span_of, titled
from optbench.analysis.finding import Finding
from optbench.analysis.rows import final_values
from optbench.analysis.wording import NOTHING
from optbench.common.grouping import grouped
from optbench.common.metrics import finite
from optbench.common.phrases import listing, magnitude
from optbench.common.warnings import ResultWarning
from optbench.store.records import ENDED

_RATE = "learning_rate"
_FEWEST_RATES = 3
_MOST_NAMED = 4


@dataclass(frozen=True)
class Point:
    workload: str
    parameters: int
    width: int | None
    best_rate: float
    at_edge: bool
    best: float
    sd: float | None
    rates: list[float]
    values: list[float | None]  # the best at each rate, or None where it diverged
    lost: float | None = None
    diverged: bool = False  # at the smallest model's settings


@dataclass(frozen=True)
class Entry:
    """The fields are those of the JSON output, and docs/reference/scaling.md defines them."""

    optimizer: str
    series: str
    workloads: list[str]
    metric: str
    rate_alone: bool  # whether nothing else was searched
    rate_shift: float
    lost: float | None
    points: list[Point]


@dataclass(frozen=True, eq=False)
class _Sweep:
    """Trials with a `rate`, all their `settings` as text, a `unit`, and a `loss` to minimise."""

    finding: Finding
    label: str
    trials: pd.DataFrame
    metric: str
    sign: int
    rate_alone: bool

    @property
    def winners(self) -> pd.DataFrame:
        return self.trials[self.trials.selected]


def _of_study(finding: Finding, label: str) -> _Sweep | None:
    """The trials of an optimizer's search, if that varied the learning rate."""
    search = finding.searches.get(label)
    if not search or _RATE not in search.space:
        return None
    trials = pd.DataFrame(
        {
            "rate": search.settings[_RATE].astype(float),
            "settings": search.settings.astype(str).agg(" ".join, axis=1),
            "unit": search.order.repeat,
            "seed": finding.run_set.runs.seed[search.values.index],
            "loss": search.losses,
            "selected": search.order.selected,
        }
    )
    trials = trials[~search.order.stopped]
    metric = finding.run_set.selection[0]
    return _Sweep(finding, label, trials, metric, search.sign, len(search.space) == 1)


def _of_log(finding: Finding, label: str) -> _Sweep | None:
    """An optimizer's logged runs as trials, if they tried enough rates.

    A trial's rate is the peak of its column. Each seed may have tried every rate.
    """
    run_set = finding.run_set
    question = finding.question
    rate_columns = [column for column in (_RATE, "lr") if run_set.measures(column)]
    if not rate_columns:
        return None
    runs = run_set.runs[(run_set.runs.optimizer == label) & run_set.runs.status.isin(ENDED)]
    if (runs.phase == "tune").any():
        runs = runs[runs.phase == "tune"]
    rates = run_set.curves.groupby("run")[rate_columns[0]].max()
    losses = (question.sign * run_set.last(question.metric)).fillna(np.inf)
    trials = runs[["seed"]].assign(rate=rates, loss=losses, unit=runs.seed).dropna(subset="rate")
    # A seed that tried only some rates would lend them its luck.
    thorough = trials.groupby("unit").rate.transform("nunique") == trials.rate.nunique()
    if thorough.any():
        trials = trials[thorough]
    means = _loss_by_rate(trials)
    if len(means) < _FEWEST_RATES:
        return None
    alone = not trials.duplicated(["rate", "unit"]).any()
    trials = trials.sort_values("loss").drop_duplicates(["rate", "unit"])
    settings = trials.rate.map("{:.3g}".format)  # files may round one rate differently
    trials = trials.assign(settings=settings, selected=trials.rate == means.idxmin())
    return _Sweep(finding, label, trials, question.metric, question.sign, alone)


def _loss_by_rate(trials: pd.DataFrame) -> pd.Series:
    """At each rate, the mean over the seeds or searches of their best loss there."""
    best_losses = trials.groupby(["rate", "unit"]).loss.min()
    return best_losses.groupby("rate").mean()


def entries(findings: Sequence[Finding]) -> list[Entry]:
    """An entry for each optimizer that tried several rates at two sizes or more of a ladder."""
    all_ladders = []
    for same_length in grouped(findings, _logged_length):
        all_ladders += ladders(same_length)
    all_names = [[finding.run_set.name for finding in ladder] for ladder in all_ladders]
    all_series = [series_of(names) for names in all_names]
    if len(set(all_series)) < len(all_series):  # the names of logs may have other separators
        all_series = []
        for names in all_names:
            all_series.append(series_of(re.sub("[_/ ]", "-", name) for name in names))

    found = []
    for ladder, names, series in zip(all_ladders, all_names, all_series, strict=True):
        for label in labels_of(ladder):
            sweeps = _usable_sweeps(ladder, label)
            if len(sweeps) > 1:
                found.append(_entry(sweeps, names, series))
    return found


def _logged_length(finding: Finding) -> float | None:
    """The last step of a workload of logs. A study's length is among its settings."""
    if finding.run_set.design:
        return None
    return finding.run_set.curves.step.max()


def _usable_sweeps(ladder: list[Finding], label: str) -> list[_Sweep]:
    """An optimizer's sweeps that tried enough rates, and whose winners did not diverge."""
    usable = []
    for finding in ladder:
        if finding.run_set.design:
            sweep = _of_study(finding, label)
        else:
            sweep = _of_log(finding, label)
        if sweep is None:
            continue
        rates = sweep.trials.rate
        winners = sweep.winners
        if winners.empty or rates[rates > 0].nunique() < _FEWEST_RATES:
            continue
        if (winners.rate > 0).all() and np.isfinite(winners.loss).all():
            usable.append(sweep)
    return usable


def _entry(sweeps: list[_Sweep], names: list[str], series: str) -> Entry:
    smallest = sweeps[0]
    points = [_point(smallest)]
    for sweep in sweeps[1:]:
        lost = _lost(smallest, sweep)
        points.append(replace(_point(sweep), lost=finite(lost), diverged=lost == np.inf))
    return Entry(
        optimizer=smallest.label,
        series=series,
        workloads=names,
        metric=smallest.metric,
        rate_alone=all(sweep.rate_alone for sweep in sweeps),
        rate_shift=points[-1].best_rate / points[0].best_rate,
        lost=points[-1].lost,
        points=points,
    )


def _point(sweep: _Sweep) -> Point:
    """One size's best rate, which is the geometric mean of the winners' if they differ."""
    run_set = sweep.finding.run_set
    curve = _loss_by_rate(sweep.trials[sweep.trials.rate > 0])
    winners = sweep.winners
    if winners.rate.nunique() == 1:
        best_rate = float(winners.rate.iloc[0])
    else:
        best_rate = float(np.exp(np.log(winners.rate).mean()))
    width = None
    if run_set.design:
        width = run_set.design.settings.get("model", {}).get("width")
    if not isinstance(width, int):
        width = None
    return Point(
        workload=run_set.name,
        parameters=run_set.parameters or 0,
        width=width,
        best_rate=best_rate,
        at_edge=not curve.index[0] < best_rate < curve.index[-1],
        best=sweep.sign * float(winners.loss.mean()),
        sd=finite(final_values(run_set, sweep.metric)[sweep.label].value.std()),
        rates=curve.index.tolist(),
        values=[finite(sweep.sign * loss) for loss in curve],
    )


def _lost(smallest: _Sweep, sweep: _Sweep) -> float:
    """How much worse the smallest model's winner does here than this model's own."""
    tried = sweep.trials[sweep.trials.settings.isin(smallest.winners.settings)]
    # A log does not show which of its other settings were the same.
    if tried.empty or not (sweep.rate_alone or sweep.finding.run_set.design):
        return np.nan
    own = sweep.winners[sweep.winners.seed.isin(tried.seed)].loss
    if own.empty:  # the winner had a seed of its own, and was picked partly for that seed
        own = sweep.sign * final_values(sweep.finding.run_set, sweep.metric)[sweep.label].value
    return float(tried.loss.mean() - own.mean())


def section(found: list[Entry], findings: Sequence[Finding]) -> Section:
    """How the best rates move, in words and in a table for each series."""
    metric = "result"
    if len({entry.metric for entry in found}) == 1:
        metric = found[0].metric
    rows = []
    for entry in found:
        label = entry.optimizer
        for point in entry.points:
            rows.append((entry.series, [label, *_cells(point)]))
            label = ""  # only its first row names it
    tables = by_series(["width", "parameters", "best rate", metric, "lost", "seed sd"], rows)
    note = (
        "Lost is how much worse a model does at the smallest one's settings than at its own. These "
        "are single tuning trials, so read it beside the deviation between seeds."
    )
    return Section("transfer", "Transfer", _headline(found), tables, note, _warnings(found))


def _warnings(found: list[Entry]) -> list[ResultWarning]:
    at_edge = []
    left_out = []
    for entry in found:
        label = entry.optimizer
        edges = [point.workload for point in entry.points if point.at_edge]
        if edges:
            message = (
                f"{label}'s best rate on {listing(edges)} is the highest or lowest that was "
                "tried, so it may move further than it seems to. Try rates beyond it."
            )
            at_edge.append(ResultWarning("edge_optimum", label, message))
        measured = {point.workload for point in entry.points}
        missing = [name for name in entry.workloads if name not in measured]
        if missing:
            message = (
                f"{label} has no best rate on {listing(missing)}, where it always diverged "
                f"or tried fewer than {_FEWEST_RATES} rates. Try more rates there."
            )
            left_out.append(ResultWarning("left_out", label, message))
    return at_edge + left_out


def _cells(point: Point) -> list[str]:
    rate = f"{point.best_rate:.3g}"
    if point.at_edge:
        rate += " (edge)"
    deviation = NOTHING
    if point.sd:
        deviation = wording.rounded(point.sd, point.sd)
    width = str(point.width or NOTHING)
    best = wording.rounded(point.best, point.sd)
    return [width, magnitude(point.parameters), rate, best, _lost_cell(point), deviation]


def _lost_cell(point: Point) -> str:
    if point.lost is None:
        if point.diverged:
            return "diverged"
        return NOTHING
    if not point.lost:
        return "0"
    return wording.rounded(point.lost, point.sd or abs(point.best) / 100, "+")


def _factor(entry: Entry) -> float:
    """How many times the best rate rises or falls."""
    return max(entry.rate_shift, 1 / entry.rate_shift)


def _move(entry: Entry, whole_span: str) -> str:
    """The clause on how one optimizer's best rate moves, and what the old one would cost."""
    factor = f"{_factor(entry):.3g}"
    if factor == "1":
        move = "stays"
    elif entry.rate_shift > 1:
        move = f"rises {factor}×"
    else:
        move = f"falls {factor}×"
    clause = f"{move} for {titled(entry.optimizer, entry.series)}"
    own_span = span_of(entry.points)
    if own_span != whole_span:
        clause += f" ({own_span})"
    largest = entry.points[-1]
    if largest.diverged:
        clause += ", where the old settings diverge"
    elif (largest.lost or 0) > 0:
        clause += f", where the old settings lose {_lost_cell(largest).lstrip('+')}"
    return clause


def _headline(found: list[Entry]) -> str:
    span = span_of(itertools.chain(*(entry.points for entry in found)))
    opening = f"From {span} parameters, the best rate"
    if len(found) <= _MOST_NAMED:
        moves = [_move(entry, span) for entry in found]
        return f"{opening} {'; '.join(moves)}."
    # The extremes of all would pair one optimizer's worst series with another's best.
    ranges = []
    for own in grouped(found, lambda entry: entry.optimizer):
        factors = [_factor(entry) for entry in own]
        ends = dict.fromkeys([f"{min(factors):.3g}×", f"{max(factors):.3g}×"])
        ranges.append(f"{' to '.join(ends)} for {own[0].optimizer}")
    return f"{opening} moves by {listing(ranges)}."
