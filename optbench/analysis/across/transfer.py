"""Whether the smallest model's best settings suit the larger ones."""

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

_RATE, _FEWEST_RATES, _MOST_NAMED = "learning_rate", 3, 4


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
    metric = finding.run_set.selection[0]
    return _Sweep(finding, label, trials, metric, search.sign, len(search.space) == 1)


def _of_log(finding: Finding, label: str) -> _Sweep | None:
    """A trial's rate is the peak of its column. Each seed may have tried every rate."""
    run_set, question = finding.run_set, finding.question
    column = next(filter(run_set.measures, (_RATE, "lr")), None)
    if not column:
        return None
    runs = run_set.runs[(run_set.runs.optimizer == label) & run_set.runs.status.isin(ENDED)]
    if (runs.phase == "tune").any():
        runs = runs[runs.phase == "tune"]
    rates = run_set.curves.groupby("run")[column].max()
    losses = (question.sign * run_set.last(question.metric)).fillna(np.inf)
    trials = runs[["seed"]].assign(rate=rates, loss=losses, unit=runs.seed).dropna(subset="rate")
    # A seed that tried only some rates would lend them its luck.
    thorough = trials.groupby("unit").rate.transform("nunique") == trials.rate.nunique()
    if thorough.any():
        trials = trials[thorough]
    means = trials.groupby(["rate", "unit"]).loss.min().groupby("rate").mean()
    if len(means) < _FEWEST_RATES:
        return None
    alone = not trials.duplicated(["rate", "unit"]).any()
    trials = trials.sort_values("loss").drop_duplicates(["rate", "unit"])
    settings = trials.rate.map("{:.3g}".format)  # files may round one rate differently
    trials = trials.assign(settings=settings, selected=trials.rate == means.idxmin())
    return _Sweep(finding, label, trials, question.metric, question.sign, alone)


def entries(findings: Sequence[Finding]) -> list[Entry]:
    alike = grouped(findings, lambda x: None if x.run_set.design else x.run_set.curves.step.max())
    every, found = [ladder for group in alike for ladder in ladders(group)], []
    names = [[finding.run_set.name for finding in ladder] for ladder in every]
    series = list(map(series_of, names))
    if len(set(series)) < len(series):  # the names of logs may have other separators
        series = [series_of(re.sub("[_/ ]", "-", x) for x in own) for own in names]
    for ladder, own, title in zip(every, names, series, strict=True):
        for label in labels_of(ladder):
            sweeps = [(_of_study if x.run_set.design else _of_log)(x, label) for x in ladder]
            if len(usable := [x for x in sweeps if x and _is_usable(x)]) > 1:
                found.append(_entry(usable, own, title))
    return found


def _is_usable(sweep: _Sweep) -> bool:
    rates, winners = sweep.trials.rate, sweep.winners
    sound = len(winners) and (winners.rate > 0).all() and np.isfinite(winners.loss).all()
    return bool(sound and rates[rates > 0].nunique() >= _FEWEST_RATES)


def _entry(sweeps: list[_Sweep], names: list[str], series: str) -> Entry:
    first, points = sweeps[0], [_point(sweeps[0])]
    for sweep in sweeps[1:]:
        lost = _lost(first, sweep)
        points.append(replace(_point(sweep), lost=finite(lost), diverged=lost == np.inf))
    shift = points[-1].best_rate / points[0].best_rate
    alone = all(sweep.rate_alone for sweep in sweeps)
    return Entry(first.label, series, names, first.metric, alone, shift, points[-1].lost, points)


def _point(sweep: _Sweep) -> Point:
    run_set, trials = sweep.finding.run_set, sweep.trials[sweep.trials.rate > 0]
    curve = trials.groupby(["rate", "unit"]).loss.min().groupby("rate").mean()
    rates = sweep.winners.rate.unique()
    best = float(rates[0] if len(rates) == 1 else np.exp(np.log(sweep.winners.rate).mean()))
    if run_set.design:
        width = run_set.design.settings.get("model", {}).get("width")
    else:
        width = None
    return Point(
        workload=run_set.name,
        parameters=run_set.parameters or 0,
        width=width if isinstance(width, int) else None,
        best_rate=best,
        at_edge=not curve.index[0] < best < curve.index[-1],
        best=sweep.sign * float(sweep.winners.loss.mean()),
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
    if own.empty:  # the winner had a seed of its own, and was picked partly for its luck
        own = sweep.sign * final_values(sweep.finding.run_set, sweep.metric)[sweep.label].value
    return float(tried.loss.mean() - own.mean())


def section(found: list[Entry], findings: Sequence[Finding]) -> Section:
    metric = "result"
    if len({entry.metric for entry in found}) == 1:
        metric = found[0].metric
    rows = [
        (entry.series, ["" if index else entry.optimizer, *_cells(point)])
        for entry in found
        for index, point in enumerate(entry.points)
    ]
    tables = by_series(["width", "parameters", "best rate", metric, "lost", "seed sd"], rows)
    note = (
        "Lost is how much worse a model does at the smallest one's settings than at its own. These "
        "are single tuning trials, so read it beside the deviation between seeds."
    )
    warnings = [
        ResultWarning(
            "edge_optimum",
            entry.optimizer,
            f"{entry.optimizer}'s best rate on {listing(edges)} is the highest or lowest that was "
            "tried, so it may move further than it seems to. Try rates beyond it.",
        )
        for entry in found
        if (edges := [point.workload for point in entry.points if point.at_edge])
    ]
    warnings += [
        ResultWarning(
            "left_out",
            entry.optimizer,
            f"{entry.optimizer} has no best rate on {listing(missing)}, where it always diverged "
            f"or tried fewer than {_FEWEST_RATES} rates. Try more rates there.",
        )
        for entry in found
        if (missing := _missing(entry))
    ]
    return Section("transfer", "Transfer", _headline(found), tables, note, warnings)


def _missing(entry: Entry) -> list[str]:
    return [name for name in entry.workloads if name not in [x.workload for x in entry.points]]


def _cells(point: Point) -> list[str]:
    return [
        str(point.width or NOTHING),
        magnitude(point.parameters),
        f"{point.best_rate:.3g}" + " (edge)" * point.at_edge,
        wording.rounded(point.best, point.sd),
        _loss(point),
        wording.rounded(point.sd, point.sd) if point.sd else NOTHING,
    ]


def _loss(point: Point) -> str:
    if point.lost is None:
        if point.diverged:
            return "diverged"
        return NOTHING
    if not point.lost:
        return "0"
    return wording.rounded(point.lost, point.sd or abs(point.best) / 100, "+")


def _move(entry: Entry, span: str) -> str:
    shift, last = entry.rate_shift, entry.points[-1]
    factor = f"{max(shift, 1 / shift):.3g}"
    if factor == "1":
        move = "stays"
    else:
        move = f"{'rises' if shift > 1 else 'falls'} {factor}×"
    own = f" ({span_of(entry.points)})" * (span_of(entry.points) != span)
    cost = f", where the old settings lose {_loss(last).lstrip('+')}" * ((last.lost or 0) > 0)
    cost += ", where the old settings diverge" * last.diverged
    return f"{move} for {titled(entry.optimizer, entry.series)}{own}{cost}"


def _headline(found: list[Entry]) -> str:
    span = span_of(point for entry in found for point in entry.points)
    opening = f"From {span} parameters, the best rate"
    if len(found) <= _MOST_NAMED:
        return f"{opening} {'; '.join(_move(entry, span) for entry in found)}."
    # The extremes of all would pair one optimizer's worst series with another's best.
    ranges = []
    for own in grouped(found, lambda entry: entry.optimizer):
        factors = [max(x.rate_shift, 1 / x.rate_shift) for x in own]
        ends = dict.fromkeys(f"{end(factors):.3g}×" for end in (min, max))
        ranges.append(f"{' to '.join(ends)} for {own[0].optimizer}")
    return f"{opening} moves by {listing(ranges)}."
