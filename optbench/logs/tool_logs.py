"""The runs that other tools logged, as one table of runs and one of evaluations."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from optbench.common import limits
from optbench.common.errors import logger
from optbench.common.grouping import grouped
from optbench.common.metrics import guess_goal
from optbench.common.phrases import count, natural, some
from optbench.common.warnings import warn
from optbench.logs import columns, names, resumes
from optbench.logs.attribution import attributed
from optbench.logs.formats.interface import Curve, LoggedRun
from optbench.logs.grouping import Placed, placed
from optbench.logs.logs import Logs
from optbench.logs.paths import Pattern
from optbench.logs.patience import note_early_stopping
from optbench.logs.planned import note_early_ends
from optbench.logs.repeats import independent

_SHOWN = 24  # labels


def logs_of(
    runs: Sequence[LoggedRun],
    lost: Sequence[LoggedRun],
    pattern: Pattern | None,
    rename: Mapping[str, str],
    earliest: bool,
) -> Logs:
    """The `lost` runs left no result, and so have no rows among the evaluations."""
    found, root = placed(runs, pattern, rename)
    hint = _more_seeds(found)
    found = independent(found, earliest)
    for item in found:
        note_early_stopping(item.run)
    note_early_ends(found)
    found += attributed(lost, found, pattern, rename)
    found.sort(key=lambda x: (natural(x.workload), names.baseline_first(x.label), natural(x.label)))
    _announce(found, root)
    table = pd.DataFrame(
        {
            "workload": x.workload,
            "optimizer": x.label,
            "phase": "final",
            "seed": x.seed or f"{x.name}#{i}",  # one that no other run has, so that it is unpaired
            "trial": x.trial,
            "said_finished": x.run.finished,
            "said_status": x.run.status,
            "has_patience": x.run.has_patience,
            "ended_by_patience": x.run.out_of_patience,
            "in_epochs": x.run.in_epochs,
        }
        for i, x in enumerate(found)
    )
    unreadable = {name: error for x in found for name, error in x.run.unreadable.items()}
    table = table.assign(origin=root.name, stem=root.name, more_seeds=hint, blank_is_nan=False)
    return Logs(table, _evaluations(found, str(root)), unreadable)


def _more_seeds(found: list[Placed]) -> str:
    if len({(x.workload, x.label) for x in found}) < len(found) or any(x.seed for x in found):
        return "Log at least 5."
    if len(found) == 1:
        return "To compare it, name the folder that holds the other runs too."
    pattern = names.grouping_pattern([x.name for x in found])
    if pattern:
        option = shlex.quote(pattern)
        return (
            f"No run's name holds a seed. To group them, add `--pattern {option}`, or write `*` "
            "for `{seed}` if equal numbers do not mean equal seeds."
        )
    return (
        "No run's name holds a seed. If some are repeats, add a `--pattern` that is like "
        f"`{found[0].name}`, with `{{optimizer}}` for its label and `*` for what varies by chance."
    )


def _announce(found: list[Placed], root: Path) -> None:
    tools = ", ".join(dict.fromkeys(x.run.tool for x in found))
    tools += ", with epochs as steps" * all(x.run.in_epochs for x in found)
    lines = [f"Read {count(len(found), 'run')} in {root.name} ({tools}):"]
    labels = grouped(found, lambda x: (x.workload, x.label))
    for group in labels[:_SHOWN]:
        seeds = sorted({x.seed for x in group if x.seed}, key=natural)
        if seeds:
            named = f"seed{'s' * (len(seeds) > 1)} {some(seeds, 5)}"
        else:
            named = "no seed named"
        if group[0].workload:
            on = f" on {group[0].workload}"
        else:
            on = ""
        where = some([x.name for x in group], 2)
        lines.append(f"  {group[0].label}{on}: {count(len(group), 'run')}, {named} ({where})")
    if len(labels) > _SHOWN:
        lines.append(f"  and {count(len(labels) - _SHOWN, 'other label')}")
    logger.info("%s", "\n".join(lines))


def _trained_until(run: LoggedRun) -> float:
    """The last step with a training figure. An epoch is only ever counted by training."""
    if run.in_epochs:
        return np.inf
    training = [x for name, x in run.curves.items() if columns.is_training(name)]
    return max((curve.steps.max() for curve in training), default=-1)


def _evaluations(found: list[Placed], where: str) -> pd.DataFrame:
    """A row per run and step. Each run's curves are let go once they are in it."""
    notes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    frames, rows, seen = [], 0, set[str]()
    for number, item in enumerate(found):
        if not item.run.curves:
            continue
        curves, trained = {}, _trained_until(item.run)
        for name, curve in item.run.curves.items():
            if len(curve.steps) > 1 and not curve.steps.any():  # it was logged without a step
                curve = Curve.of(range(len(curve.steps)), curve.values)
            kept, note = resumes.standing(*curve, trained, columns.is_whole_loss(name))
            curves[name] = Curve(curve.steps[kept], curve.values[kept])
            judged = guess_goal(name) or name == "value"
            if note and (columns.is_held_out(name) or (judged and note != resumes.COARSE)):
                notes[note, item.workload][item.name] = None
        item.run.curves = {}
        curves = {name: x for name, x in curves.items() if name not in ("step", "run", "eval")}
        steps = np.unique(np.concatenate([curve.steps for curve in curves.values()]))
        rows, seen = rows + len(steps), seen | set(curves)
        limits.LOG_CELLS.check(rows * len(seen), where, so_far=True)
        cells = np.full((len(steps), len(curves) + 2), np.nan)
        cells[:, 0], cells[:, 1] = number, steps
        for column, curve in enumerate(curves.values(), 2):
            cells[np.searchsorted(steps, curve.steps), column] = curve.values
        frames.append(pd.DataFrame(cells, columns=["run", "step", *curves]))
    for (note, workload), runs in notes.items():
        warn("assumed", f"The log of {some(list(runs))} {note}", workload or None)
    return pd.concat(frames, ignore_index=True).astype({"run": int})
