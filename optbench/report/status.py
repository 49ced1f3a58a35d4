"""A study's progress, as text, as a table or as JSON."""

import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict, astuple, fields

from rich.console import Console
from rich.text import Text

from optbench.common.phrases import count
from optbench.report.durations import in_largest_unit
from optbench.report.tables import printable, render
from optbench.report.terminal import print_table
from optbench.store.activity import SILENCE_SECONDS
from optbench.study.status import Row, Status

_STYLES = {"running": "cyan", "complete": "green", "killed": "red"}
_MOST_RUNS = 16


def export(studies: Sequence[Status], format: str) -> str:
    if format == "json":
        found = []
        for status in studies:
            counts = {"done": status.done, "left": status.left, "exact": status.exact}
            found.append(asdict(status) | counts)
        return json.dumps({"studies": found}, indent=2) + "\n"
    header = ["path", "state", *(field.name for field in fields(Row))]
    rows = []
    for status in studies:
        rows += [[status.path, status.state, *map(str, astuple(row))] for row in status.rows]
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
    if not text:
        return
    for line in Text(printable(text)).wrap(console, console.width):
        console.print(line.plain.rstrip(), soft_wrap=True)


def _counts(status: Status) -> str:
    if status.left is None:
        return "with no plan yet"
    done = f"{count(status.done, 'run')} done"
    if not status.left:
        return done
    if status.exact:
        return f"{done} and {status.left:,} left"
    return f"{done} and at most {status.left:,} left"


def _account(status: Status) -> str:
    """Which process is or was working on a study, and what became of it."""
    writer = status.writer
    if writer is None:
        return {
            "running": "A command is working on it, but does not say which runs it is training.",
            "interrupted": "No command is working on it. Repeat its `optbench run` to resume it.",
            "incomplete": "No command is working on it. Repeat its `optbench run`, without "
            "any `--only`, to train what is left.",
        }.get(status.state, "")
    who = f"Process {writer.pid} on {writer.host}"
    silence, unit = in_largest_unit(writer.silent_seconds)
    ago = f"{count(round(silence), unit)} ago"
    if status.state == "running":
        certain = writer.local and writer.silent_seconds < SILENCE_SECONDS  # it may be suspended
        if certain:
            return f"{who} is working on it."
        return f"{who} was working on it {ago}."
    if status.state == "interrupted":
        sentences = [f"{who} stopped {ago}."]
    else:
        fate = "seems to be gone"
        if writer.local:
            fate = "is gone"
        sentences = [f"{who} {fate}, and was last heard from {ago}."]
        if writer.crash:
            sentences.append(writer.crash)
    if not writer.resume:
        sentences.append("Repeat its call of `optbench.run` to resume it.")
    return " ".join(sentences)


def _progress(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The table of each optimizer's runs, without the counts that are zero for all."""

    def of(done: int, most: int, exact: bool = True) -> str:
        if not most:
            return "–"
        if exact:
            return f"{done} of {most}"
        return f"{done} of ≤{most}"

    columns = {
        "workload": [row.workload for row in rows],
        "optimizer": [row.optimizer for row in rows],
        "trials": [of(row.trials_done, row.trials, row.exact) for row in rows],
        "seeds": [of(row.seeds_done, row.seeds) for row in rows],
    }
    if len(set(columns["workload"])) == 1:
        del columns["workload"]
    for name in ("running", "diverged", "failed", "left"):
        numbers = [getattr(row, name) for row in rows]
        if any(numbers):
            columns[name] = list(map(str, numbers))
    return list(columns), [list(cells) for cells in zip(*columns.values(), strict=True)]


def _runs(status: Status) -> tuple[list[str], list[list[str]]]:
    """The table of the runs that have begun, with those that are running first."""
    several_workloads = len({row.workload for row in status.rows}) > 1
    cells = []
    for run in sorted(status.runs, key=lambda run: not run.running)[:_MOST_RUNS]:
        if run.trial is None:
            name = f"{run.optimizer} seed {run.seed}"
        else:
            name = f"{run.optimizer} trial {run.trial}"
        if several_workloads:
            name = f"{run.workload}: {name}"
        state = "at a checkpoint"
        if run.running:
            state = "running"
        cells.append([name, f"{run.step:,} of {run.planned_steps:,}", state])
    return ["run", "step", "state"], cells


def _notes(status: Status) -> list[str]:
    notes = []
    for failure in status.failures:
        notes.append(f"{count(failure.runs, 'run')} of {failure.optimizer} failed: {failure.error}")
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
    """The command line that resumes a study, if one is known and needed."""
    writer = status.writer
    if status.state == "running" or not writer or not writer.resume:
        return None
    command = shlex.join(writer.resume)
    if writer.folder in ("", os.getcwd()):
        return command
    return f"cd {shlex.quote(writer.folder)} && {command}"
