"""A study's progress, as text, as a table or as JSON."""

import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict, astuple, fields

from rich.console import Console
from rich.text import Text

from optbench.common.phrases import count
from optbench.report.tables import printable, render
from optbench.report.terminal import print_table
from optbench.store.activity import SILENCE_SECONDS
from optbench.study.status import BegunRun, Row, Status, Writer

_STYLES = {"running": "cyan", "complete": "green", "killed": "red"}
_MOST_RUNS = 16


def export(studies: Sequence[Status], format: str) -> str:
    if format == "json":
        found = [asdict(x) | {"done": x.done, "left": x.left, "exact": x.exact} for x in studies]
        return json.dumps({"studies": found}, indent=2) + "\n"
    header = ["path", "state", *(field.name for field in fields(Row))]
    rows = [[x.path, x.state, *map(str, astuple(row))] for x in studies for row in x.rows]
    return render(header, rows, format)


def print_status(console: Console, status: Status, briefly: bool) -> None:
    """A complete study takes one line if it is shown `briefly`."""
    state = (status.state, _STYLES.get(status.state, "yellow"))
    title = Text.assemble((printable(status.path), "bold"), ": ", state, f", {_counts(status)}")
    console.print(title, soft_wrap=True)
    if briefly and status.state == "complete":
        return
    _print_sentences(console, _account(status))
    if status.rows:
        print_table(console, *_progress(status.rows))
    if status.runs:
        print_table(console, *_runs(status))
    notes = _notes(status)
    if notes:
        console.print()
        for note in notes:
            _print_sentences(console, note)
    line = _resuming(status)
    if line:
        console.print()
        console.print(f"To resume it:\n  {printable(line)}", soft_wrap=True)


def _print_sentences(console: Console, text: str) -> None:
    for line in Text(printable(text)).wrap(console, console.width) if text else ():
        console.print(line.plain.rstrip(), soft_wrap=True)


def _counts(status: Status) -> str:
    if status.left is None:
        return "with no plan yet"
    if status.left:
        left = f" and {'at most ' * (not status.exact)}{status.left:,} left"
    else:
        left = ""
    return f"{count(status.done, 'run')} done{left}"


def _account(status: Status) -> str:
    writer = status.writer
    if writer is None:
        return {
            "running": "A command is working on it, but does not say which runs it is training.",
            "interrupted": "No command is working on it. Repeat its `optbench run` to resume it.",
            "incomplete": "No command is working on it. Repeat its `optbench run`, without "
            "any `--only`, to train what is left.",
        }.get(status.state, "")
    who, ago = f"Process {writer.pid} on {writer.host}", _ago(writer)
    if status.state == "running":
        certain = writer.local and writer.silent_seconds < SILENCE_SECONDS  # it may be suspended
        if certain:
            return f"{who} is working on it."
        return f"{who} was working on it {ago}."
    again = "" if writer.resume else " Repeat its call of `optbench.run` to resume it."
    if status.state == "interrupted":
        return f"{who} stopped {ago}.{again}"
    fate = "is gone" if writer.local else "seems to be gone"
    crash = ""
    if writer.crash:
        crash = f" {writer.crash}"
    return f"{who} {fate}, and was last heard from {ago}.{crash}{again}"


def _ago(writer: Writer) -> str:
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, length = next((x for x in units if writer.silent_seconds >= 2 * x[1]), ("second", 1))
    return f"{count(round(writer.silent_seconds / length), unit)} ago"


def _progress(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    def of(done: int, most: int, exact: bool = True) -> str:
        if not most:
            return "–"
        return f"{done} of {'≤' * (not exact)}{most}"

    columns = {
        "workload": [row.workload for row in rows],
        "optimizer": [row.optimizer for row in rows],
        "trials": [of(row.trials_done, row.trials, row.exact) for row in rows],
        "seeds": [of(row.seeds_done, row.seeds) for row in rows],
    }
    if len(set(columns["workload"])) == 1:
        del columns["workload"]
    for name in ("running", "diverged", "failed", "left"):
        if any(numbers := [getattr(row, name) for row in rows]):
            columns[name] = list(map(str, numbers))
    return list(columns), [list(cells) for cells in zip(*columns.values(), strict=True)]


def _runs(status: Status) -> tuple[list[str], list[list[str]]]:
    several = len({row.workload for row in status.rows}) > 1

    def cells(run: BegunRun) -> list[str]:
        if run.trial is None:
            which = f"seed {run.seed}"
        else:
            which = f"trial {run.trial}"
        return [
            f"{run.workload}: " * several + f"{run.optimizer} {which}",
            f"{run.step:,} of {run.planned_steps:,}",
            "running" if run.running else "at a checkpoint",
        ]

    shown = sorted(status.runs, key=lambda run: not run.running)[:_MOST_RUNS]
    return ["run", "step", "state"], list(map(cells, shown))


def _notes(status: Status) -> list[str]:
    notes = [f"{count(x.runs, 'run')} of {x.optimizer} failed: {x.error}" for x in status.failures]
    for refusal in status.refusals:
        trials = count(refusal.runs, "trial")
        notes.append(f"{refusal.optimizer} refused {trials}, counted as diverged: {refusal.error}")
    hidden = len(status.runs) - _MOST_RUNS
    if hidden > 0:
        notes.insert(0, f"`--format json` lists {count(hidden, 'more run')}.")
    if status.rows and not status.exact:
        notes.append("What is left is an upper bound, since a search may stop before its cap (≤).")
    if any(not row.seeds for row in status.rows):
        notes.append("An optimizer whose trials all diverged has no final seeds.")
    if status.state == "running" and status.left == 0:
        notes.append("Every run has ended. What remains is to time the steps and write the tables.")
    return notes


def _resuming(status: Status) -> str | None:
    writer = status.writer
    if status.state == "running" or not writer or not writer.resume:
        return None
    elsewhere = writer.folder not in ("", os.getcwd())
    return f"cd {shlex.quote(writer.folder)} && " * elsewhere + shlex.join(writer.resume)
