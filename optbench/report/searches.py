"""Figures of the tuning: each trial's result, and what more trials buy."""

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from optbench.analysis.finding import Finding
from optbench.analysis.tuning import Search, is_numeric
from optbench.report import canvas
from optbench.report.canvas import Styles


def _range(searches: list[Search]) -> tuple[float, float] | None:
    """The best value, and the worst that is worth drawing to scale."""
    losses = [np.sort(search.losses[np.isfinite(search.losses)]) for search in searches]
    losses = [own for own in losses if len(own) and own[0] < 1e100]
    if not losses:
        return None
    pooled = np.concatenate(losses)
    best, middle = pooled.min(), np.quantile(pooled, 0.5, method="lower")
    worst = pooled[pooled <= best + max(5 * (middle - best), abs(best) / 4)].max()
    return best, worst if worst - best > 1e-9 * abs(best) else best + (abs(best) or 1) * 0.01


def trials(finding: Finding, styles: Styles) -> Figure | None:
    """The final result of every trial against each tuned hyperparameter."""
    searches = list(finding.searches.values())
    plots = [(search, key) for search in searches for key in search.space]
    if not plots:
        return None
    grey = {"color": "#555555", "linestyle": ""}
    legend = [
        canvas.key("trial", marker="o", markersize=4, **grey),
        canvas.key("best trial", marker="*", markersize=11, **grey),
        canvas.key("end of the range", color="#999999", linestyle=":", lw=1),
    ]
    shared = _range(searches)
    # One scale for all, unless that would put every trial of an optimizer off it.
    scales = {
        s: shared if shared and s.losses.min() <= shared[1] else _range([s]) for s in searches
    }
    if any(scale and (s.losses[s.values.notna()] > scale[1]).any() for s, scale in scales.items()):
        marker = "^" if searches[0].sign > 0 else "v"
        legend.append(canvas.key("off the scale", marker=marker, **grey))
    if any(search.values.isna().any() for search in searches):
        legend.append(canvas.key("diverged", marker="x", **grey))
    columns = 2 if len(plots) in (1, 2, 4) else 3
    figure, axes = canvas.panels([s.optimizer for s, _ in plots], columns, legend, height=1.9)
    for ax, (search, key) in zip(axes, plots, strict=True):
        _draw_trials(ax, search, key, styles[search.optimizer]["color"], scales[search])
        ax.set_xlabel(canvas.wrapped(key, 32, 1))
        ax.set_ylabel(canvas.wrapped(finding.run_set.selection[0], 26, 1))
    return figure


def _draw_trials(
    ax: Axes, search: Search, key: str, colour: str, limits: tuple[float, float] | None
) -> None:
    x, axis, sign, losses = search.settings[key], search.space[key], search.sign, search.losses
    if not is_numeric(x) or x.isna().any():
        codes, names = x.map(str).factorize()
        x = pd.Series(codes, x.index)
        ax.set_xticks(
            range(len(names)), [canvas.wrapped(name, 30 // len(names) + 2, 1) for name in names]
        )
        ax.set_xlim(-0.5, len(names) - 0.5)
    else:
        ends = axis.get("log_uniform") or axis.get("uniform") or [x.min(), x.max()]
        # Invisible, but it keeps the whole range in view.
        ax.plot(ends, [0, 0], " ")
        if "log_uniform" in axis or ("grid" in axis and ends[0] > 0 and ends[1] >= 4 * ends[0]):
            canvas.log_axis(ax.xaxis, *ends)
        for end in ends:
            ax.axvline(end, color="#999999", linestyle=":", lw=1)
    best, worst = limits or (0.0, 1.0)
    span = worst - best
    ceiling = worst + 0.1 * span
    on_scale, lost = losses <= worst, np.isinf(losses)
    off = ~on_scale & ~lost
    ax.plot(x[on_scale], sign * losses[on_scale], "o", color=colour, markersize=4)
    ax.plot(x[off], np.full(off.sum(), sign * ceiling), "^" if sign > 0 else "v", color=colour)
    ax.plot(x[lost], np.full(lost.sum(), sign * ceiling), "x", color=colour)
    if on_scale.any():
        ax.plot(x.iloc[losses.argmin()], sign * losses.min(), "*", color=colour, markersize=11)
    ax.set_ylim(*sorted((sign * (best - 0.08 * span), sign * (worst + 0.17 * span))))
    if limits is None:
        ax.set_yticks([])


def expected_best(finding: Finding, styles: Styles) -> Figure | None:
    """The expected best of n trials, against n."""
    curves = {label: search.expected_best for label, search in finding.searches.items()}
    curves = {label: c for label, c in curves.items() if len(c) > 1 and abs(c[0]) < 1e100}
    if not curves:
        return None
    sign = next(iter(finding.searches.values())).sign
    best = min(sign * curve[-1] for curve in curves.values())
    starts = [sign * curve[0] for curve in curves.values()]
    limits = _range(list(finding.searches.values())) or (best, best)
    worst = min(max(starts), max(limits[1], min(starts) if min(starts) < 10 * abs(best) else best))
    legend = [
        canvas.key(label, "off the scale" if sign * curve[-1] > worst else "", **styles[label])
        for label, curve in curves.items()
    ]
    figure, (ax,) = canvas.panels([""], 1, legend)
    for label, curve in curves.items():
        ax.plot(
            range(1, len(curve) + 1), curve, marker="o" * (len(curve) < 30), ms=3, **styles[label]
        )
    if worst - best > 1e-9 * abs(best):
        span = worst - best
        ax.set_ylim(*sorted((sign * (best - 0.06 * span), sign * (worst + 0.06 * span))))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(10, integer=True))
    ax.set_xlabel("tuning trials")
    ax.set_ylabel(canvas.wrapped(f"expected best {finding.run_set.selection[0]}", 38, 1))
    return figure
