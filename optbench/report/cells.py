"""Each column that a table of optimizers can have, as the text of one row's cell."""

import json
from collections.abc import Callable, Collection
from typing import Any

from optbench.analysis import wording
from optbench.analysis.rows import Row
from optbench.analysis.statistics import MOST_SEEDS
from optbench.analysis.wording import NOTHING, short


def _bytes(size: float | None) -> str:
    if size is None:
        return NOTHING
    for unit in ("B", "kB", "MB"):
        if size < 999.5:
            return f"{short(size)} {unit}"
        size /= 1000
    return f"{short(size)} GB"


def _seeds(row: Row) -> str:
    notes = []
    if row.diverged:
        notes.append(f"{row.diverged} diverged")
    if row.failed:
        notes.append(f"{row.failed} more failed")
    if row.unfinished:
        notes.append(f"{row.unfinished} more unfinished")
    if notes:
        return f"{row.seeds} ({', '.join(notes)})"
    return str(row.seeds)


def _seeds_needed(row: Row) -> str:
    """What would settle an inconclusive verdict, if more runs could."""
    if row.verdict != "inconclusive" or row.p is None:
        return NOTHING
    if row.diverged or row.withheld or row.within_rounding:
        return NOTHING
    if row.within_search_noise:
        return "more searches"
    if row.seeds_needed:
        needed = f"{row.seeds_needed:,}"
    else:
        needed = f">{MOST_SEEDS:,}"
    if row.unit == "search":
        return f"{needed} searches"
    return needed


def _trials(row: Row) -> str:
    if row.trials is None:
        return NOTHING
    if row.trials and row.repeats > 1:
        return f"{row.repeats} × {row.trials}"
    return str(row.trials)


def _reached(row: Row) -> str:
    if row.reached is None:
        return NOTHING
    return f"{row.reached} of {row.seeds}"


def _to_target(row: Row, median: float | None) -> str:
    # With more than half of the seeds there, a missing median means that it was not measured.
    missed = row.reached is not None and 2 * row.reached <= row.seeds and row.mean_steps_to_target
    if median is None and missed:
        return "not reached"
    return short(median)


def _mean_steps(row: Row) -> str:
    if row.mean_steps_to_target is None:
        return NOTHING
    return f"{row.mean_steps_to_target:,.1f}"


def _seconds_to_target(row: Row) -> str:
    if not row.step_seconds:
        return NOTHING
    text = _to_target(row, row.seconds_to_target)
    if row.bridge_step_seconds and row.seconds_to_target:
        text += " (PyTorch)"
    return text


def _speedup_in_seconds(row: Row) -> str:
    if not row.speedup_in_seconds:
        return NOTHING
    return f"{row.speedup_in_seconds:.2f}×"


def _milliseconds(row: Row) -> str:
    text = NOTHING
    if row.step_seconds is not None:
        text = short(1000 * row.step_seconds)
    if row.bridge_step_seconds:
        text += " (PyTorch)"
    if row.shipped_cost_ratio:
        text += " (scaled)"
    return text


# By the column's heading.
CELLS: dict[str, Callable[[Row], str]] = {
    "seeds": _seeds,
    "seeds needed": _seeds_needed,
    "trials": _trials,
    "converged": lambda row: {None: NOTHING, True: "yes", False: "no"}[row.converged],
    "reached": _reached,
    "steps to target": lambda row: _to_target(row, row.steps_to_target),
    "mean steps": _mean_steps,
    "seconds to target": _seconds_to_target,
    "speed-up in steps [95% CI]": wording.speedup,
    "in seconds": _speedup_in_seconds,
    "ms per step": _milliseconds,
    "examples/s": lambda row: short(row.examples_per_second),
    "tokens/s": lambda row: short(row.tokens_per_second),
    "gradient evaluations": lambda row: short(row.gradient_evaluations),
    "optimizer state": lambda row: _bytes(row.state_bytes),
    "peak memory": lambda row: _bytes(row.peak_memory_bytes),
    "skipped steps": lambda row: short(row.skipped_steps),
}


def settings_text(settings: dict[str, Any], keys: Collection[str] | None = None) -> str:
    """Hyperparameters as `key=value`, all of them or only `keys`."""
    pairs = []
    for key, value in settings.items():
        if keys is not None and key not in keys:
            continue
        if isinstance(value, float):
            pairs.append(f"{key}={value:.10g}")
        else:
            pairs.append(f"{key}={plain(value)}")
    return ", ".join(pairs)


def chosen_settings(row: Row, searched: Collection[str]) -> str:
    """The values of the searched settings that each of an optimizer's searches selected."""
    if not searched:
        return ""
    return "; ".join(settings_text(winner, searched) for winner in row.hyperparameters)


def plain(value: Any) -> str:
    """A text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)
