"""What a search reads from a trial's record."""

import math

from optbench.common.metrics import Goal, sign_of
from optbench.store.migrations import value_in
from optbench.store.records import Evaluation, Record
from optbench.study.search.trials import Outcome

_PARTS = 10  # of a curve, each of which keeps an evaluation in its outline


def outline(record: Record) -> list[Evaluation]:
    """The evaluation that gives a run's result, with a few others that show its course."""
    rows = []
    parts = set()
    for row in record.metrics[:-1]:
        part = _PARTS * int(row["step"] or 0) // max(record.steps, 1)
        if row["step"] == record.selected_step:
            rows.append(row)
        elif part not in parts:
            rows.append({name: row[name] for name in row if name.startswith(("step", "val_"))})
        parts.add(part)
    return rows + record.metrics[-1:]


def outcome_of(record: Record | None, selection: tuple[str, Goal]) -> Outcome | None:
    """A trial's results on the validation split, or None until it ends."""
    if record is None or record.status == "unfinished":
        return None
    metric, goal = selection
    sign = sign_of(goal)
    curve = []
    for row in outline(record):
        value = value_in(row, metric)
        if value is not None:
            curve.append((int(row["step"] or 0), sign * value))

    stopped = record.status == "stopped"
    result = record.result(metric)
    loss = math.inf
    if result is not None:
        loss = sign * result
    elif stopped and curve:
        _, loss = curve[-1]
    return Outcome(loss, tuple(curve), stopped, record.update_size)
