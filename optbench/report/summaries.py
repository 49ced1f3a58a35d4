"""Figures of the conclusions: differences, speed-up and the performance profile."""

import numpy as np
from matplotlib.figure import Figure

from optbench.analysis.finding import Finding
from optbench.analysis.score import RATIOS, Scores
from optbench.report import canvas
from optbench.report.canvas import Styles


def differences(finding: Finding, styles: Styles) -> Figure | None:
    """Each optimizer's difference from the baseline, with its interval."""
    rows = [(row, row.delta) for row in finding.rows if row.delta is not None]
    if not rows:
        return None
    spans = [row.delta_ci or (delta, delta) for row, delta in rows]
    sizes = np.abs(spans).max(axis=1)
    # One optimizer that blew up must not shrink every other interval to a dot.
    reach = min(30 * (float(np.quantile(sizes, 0.5, method="lower")) or np.inf), 1e100)
    ends = [
        0,
        *(end for span, size in zip(spans, sizes, strict=True) if size <= reach for end in span),
    ]
    margin = 0.08 * ((max(ends) - min(ends)) or 1)
    low, high = min(ends) - margin, max(ends) + margin
    labels = [
        f"{canvas.wrapped(row.optimizer, 36)}\n({row.verdict}"
        + (")" if low <= delta <= high else f", off the scale at {delta:+.2g})")
        for row, delta in rows
    ]
    pitch = 0.14 + canvas.LINE * max(label.count("\n") + 1 for label in labels)
    figure, (ax,) = canvas.panels([""], 1, height=max(0.8, pitch * len(rows)))
    for y, ((row, delta), span) in enumerate(zip(rows, spans, strict=True)):
        colour, inside = styles[row.optimizer]["color"], low <= delta <= high
        ax.plot(np.clip(span, low, high), [y, y], color=colour, lw=2)
        marker = "o" if inside else ">" if delta > 0 else "<"
        ax.plot(np.clip(delta, low, high), y, marker, color=colour, clip_on=False)
    ax.axvline(0, color="#777777", linestyle="--", lw=1)
    ax.set_yticks(range(len(rows)), labels)
    ax.set(xlim=(low, high), ylim=(len(rows) - 0.5, -0.5))
    question = finding.question
    better = "left" if question.goal == "min" else "right"
    metric = canvas.wrapped(question.metric, 24, 1)
    ax.set_xlabel(f"{metric} minus the baseline's ({better} is better)")
    return figure


def budgets(family: list[Finding], styles: Styles) -> Figure:
    """Final results against the budget, with the law fitted to the baseline."""
    points: dict[str, list[tuple[int, float, float]]] = {}
    for finding in sorted(family, key=lambda finding: finding.budget() or 0):
        for row in finding.rows:
            length = finding.budget(row.optimizer)
            if length and row.mean is not None and not row.diverged and abs(row.mean) < 1e100:
                points.setdefault(row.optimizer, []).append((length, row.mean, row.sd or 0.0))
    law, question = family[0].law or {}, family[0].question
    legend = [
        *(canvas.key(label, marker="o", color=styles[label]["color"], ls="") for label in points),
        canvas.key("power law fitted to the baseline", color="#777777", linestyle="--"),
    ]
    figure, (ax,) = canvas.panels([""], 1, legend)
    steps = np.geomspace(law["steps"][0], law["steps"][-1])
    ax.plot(steps, law["a"] * steps ** -law["b"] + law["c"], "--", color="#777777")
    for label, own in points.items():
        x, mean, sd = zip(*own, strict=True)
        ax.errorbar(x, mean, sd, fmt="o", markersize=4, color=styles[label]["color"])
    canvas.log_axis(ax.xaxis, steps[0], steps[-1])
    ax.set_xticks(law["steps"])
    ax.set_xlabel("steps in the run")
    ax.set_ylabel(canvas.wrapped(f"final {question.metric}", 36, 1))
    return figure


def profile(scores: Scores) -> Figure:
    """The share of workloads that each optimizer solves within a factor of the fastest."""
    styles = canvas.styles_for(map(str, scores.scores.index))
    legend = [canvas.key(label, f"{scores.scores[label]:.4f}", **styles[label]) for label in styles]
    figure, (ax,) = canvas.panels([""], 1, legend, height=3.8)
    for rank, (label, style) in enumerate(styles.items()):
        # Each curve is thinner than the one beneath it, so that equal shares all show.
        width = 1 + 3.5 * (1 - (rank + 1) / len(styles))
        ax.step(RATIOS, scores.profile.loc[label], where="post", lw=width, **style)
    clock = "steps" if scores.clock == "step" else "seconds"
    ax.set(xlim=(RATIOS[0], RATIOS[-1]), ylim=(-0.04, 1.04))
    ax.set(xlabel=f"{clock} to target, as a multiple of the fastest", ylabel="share of workloads")
    return figure
