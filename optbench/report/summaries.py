"""Figures of the conclusions: differences, speed-up and the performance profile."""

import numpy as np

from optbench.analysis.finding import Finding
from optbench.analysis.score import RATIOS, Scores
from optbench.analysis.wording import direction
from optbench.report import canvas
from optbench.report.canvas import Canvas
from optbench.report.style import Look


def differences(finding: Finding, look: Look) -> Canvas | None:
    """Each optimizer's difference from the baseline, with its interval."""
    deltas = {row.optimizer: (row, row.delta) for row in finding.rows if row.delta is not None}
    rows = [deltas[label] for label in look.presentation.shown(deltas)]
    if not rows:
        return None
    spans = [row.delta_ci or (delta, delta) for row, delta in rows]
    sizes = np.abs(spans).max(axis=1)
    # One optimizer that blew up must not shrink every other interval to a dot.
    reach = min(30 * (float(np.quantile(sizes, 0.5, method="lower")) or np.inf), canvas.LARGEST)
    ends = [
        0,
        *(end for span, size in zip(spans, sizes, strict=True) if size <= reach for end in span),
    ]
    margin = 0.08 * ((max(ends) - min(ends)) or 1)
    low, high = min(ends) - margin, max(ends) + margin
    labels, room = [], min(0.42 * look.width, 24 * look.em)
    for row, delta in rows:
        name = look.presentation.name(row.optimizer)
        note = f"({row.verdict}{f', off the scale at {delta:+.2g}' * (not low <= delta <= high)})"
        if look.fits(f"{name} {note}", room, look.small, 1):
            parts = [f"{name} {note}"]
        else:
            parts = [name, note]
        labels.append("\n".join(look.wrapped(part, room, look.small) for part in parts))
    # Each row is as tall as its label, so that one long name does not stretch them all.
    pitches = np.array([look.tall(label, look.small) + 0.5 * look.em for label in labels])
    pitches *= max(1, 3 * look.em / pitches.sum())
    places = np.cumsum(pitches) - pitches / 2
    fields = ("optimizer", "delta", "delta_ci_low", "delta_ci_high", "verdict")
    sheet = Canvas(look, fields, height=pitches.sum(), exact=True)
    (ax,) = sheet.axes
    for y, (row, delta), span in zip(places, rows, spans, strict=True):
        style = look.style(row.optimizer)
        ax.plot(np.clip(span, low, high), [y, y], color=style["color"])
        if not low <= delta <= high:
            style["marker"] = ">" if delta > 0 else "<"
        ax.plot(np.clip(delta, low, high), y, clip_on=False, **style)
        values = row.optimizer, delta, *(row.delta_ci or (None, None)), row.verdict
        sheet.record(ax, **dict(zip(fields, values, strict=True)))
    ax.axvline(0, **canvas.reference(look))
    ax.set_yticks(places, labels)
    ax.set(xlim=(low, high), ylim=(pitches.sum(), 0))
    question = finding.question
    way = direction(question, ("left", "right"))
    metric = look.presentation.title(question.metric)
    ax.set_xlabel(f"{metric} minus the baseline's ({way})")
    return sheet


def budgets(family: list[Finding], look: Look) -> Canvas:
    """Final results against the budget, with the law fitted to the baseline."""
    points: dict[str, list[tuple[int, float, float | None]]] = {}
    for finding in sorted(family, key=lambda finding: finding.budget() or 0):
        for row in finding.rows:
            length = finding.budget(row.optimizer)
            if (
                length
                and row.mean is not None
                and not row.diverged
                and abs(row.mean) < canvas.LARGEST
            ):
                points.setdefault(row.optimizer, []).append((length, row.mean, row.sd))
    law, question = family[0].law or {}, family[0].question
    labels, fitted = look.presentation.shown(points), canvas.reference(look)
    keys = [canvas.optimizer_key(look, label, linestyle="") for label in labels]
    keys.append(canvas.key("power law fitted to the baseline", **fitted))
    sheet = Canvas(look, ("optimizer", "mark", "steps", "value", "sd"), keys=keys)
    (ax,) = sheet.axes
    steps = np.geomspace(law["steps"][0], law["steps"][-1])
    values = law["a"] * steps ** -law["b"] + law["c"]
    ax.plot(steps, values, **fitted)
    sheet.record(ax, optimizer=question.baseline, mark="fit", steps=steps, value=values)
    for label in labels:
        x, mean, sd = zip(*points[label], strict=True)
        ax.errorbar(x, mean, [own or 0 for own in sd], **look.style(label, linestyle=""))
        sheet.record(ax, optimizer=label, mark="mean", steps=x, value=mean, sd=sd)
    canvas.log_axis(ax.xaxis, steps[0], steps[-1])
    ax.set_xticks(law["steps"])
    title = look.presentation.title
    unit = look.presentation.titles.get("step", "steps")
    ax.set(xlabel=f"{unit} in the run", ylabel=f"final {title(question.metric)}")
    return sheet


def profile(scores: Scores, look: Look) -> Canvas:
    """The share of workloads that each optimizer solves within a factor of the fastest."""
    labels = list(map(str, scores.scores.index))
    keys = [canvas.optimizer_key(look, label, f"{scores.scores[label]:.4f}") for label in labels]
    sheet = Canvas(look, ("optimizer", "ratio", "share"), keys=keys, height=3.8)
    (ax,) = sheet.axes
    for label in labels:
        # Where shares are equal the lines coincide, and the markers, which do not, tell whose.
        shares, marks = scores.profile.loc[label], canvas.marked(look, label, len(RATIOS))
        ax.step(RATIOS, shares, where="post", **look.style(label, marker=""))
        dots = look.style(label, linestyle="", zorder=3, clip_on=False)
        ax.plot(RATIOS, shares, markevery=marks, **dots)
        sheet.record(ax, optimizer=label, ratio=RATIOS, share=shares)
    clock = "steps" if scores.clock == "step" else "seconds"
    ax.set(xlim=(RATIOS[0], RATIOS[-1]), ylim=(-0.04, 1.04))
    ax.set(xlabel=f"{clock} to target, as a multiple of the fastest", ylabel="share of workloads")
    return sheet
