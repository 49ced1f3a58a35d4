"""A study's progress: live bars on a terminal, plain lines in a pipe."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from optbench.cli.output import console, say
from optbench.common.phrases import count
from optbench.report.tables import printable
from optbench.store.records import Record
from optbench.store.spec import RunSpec
from optbench.study.progress import Progress, SearchState

_PHASES = {
    "tune": "Tuning",
    "final": "Final runs",
    "check": "Checking the baselines",
    "time": "Timing a step of each optimizer",
}
_HEARTBEAT_SECONDS = 30
_MAX_BARS = 8


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}".removeprefix("0:")


def _loss(value: float | None) -> str:
    if value is not None and abs(value) < 1e6:
        return f"{value:.4f}"
    return f"{value or 0:.3g}"


class Lines(Progress):
    """A line for each run that ends, and one now and then from a long run."""

    def __init__(self, several_workloads: bool) -> None:
        self._several = several_workloads
        self._lock = threading.RLock()
        self._title, self._done, self._total = "", 0, 0
        self._runs: dict[str, RunSpec] = {}
        self._active: dict[str, tuple[int, float | None]] = {}
        self._searches: dict[tuple[str, str], SearchState] = {}
        self._steps_left = self._steps_done = 0
        self._began = self._spoke = time.monotonic()

    def batch(
        self, phase: str, pending: Sequence[RunSpec], stored: int, more: int, later: int
    ) -> None:
        with self._lock:
            next_round, self._title = self._title == _PHASES[phase], _PHASES[phase]
            self._done, self._total = stored, stored + len(pending) + more
            self._runs, self._active, self._searches = {r.run_id: r for r in pending}, {}, {}
            self._steps_left = later + sum(run.task.steps for run in pending)
        if not next_round:
            kept = ""
            if stored:
                kept = f", {stored} stored already"
            runs = f"{'up to ' * bool(more)}{count(len(pending) + more, 'run')}"
            say(self._title + (f": {runs}{kept}" if pending else ""))

    def searching(self, searches: Sequence[SearchState]) -> None:
        with self._lock:
            self._searches = {(search.workload, search.label): search for search in searches}

    def advanced(self, run_id: str, step: int, loss: float | None) -> None:
        with self._lock:
            if run_id not in self._runs:
                return
            if not self._steps_done:
                self._began = time.monotonic()
            # A resumed run's earlier steps were not made now, and must not count as speed.
            before = self._active.get(run_id, (step - 1, None))[0]
            self._steps_done += max(step - before, 0)
            self._steps_left -= step - self._active.get(run_id, (0, None))[0]
            self._active[run_id] = step, loss
        self._heartbeat(run_id, step, loss)

    def _heartbeat(self, run_id: str, step: int, loss: float | None) -> None:
        if time.monotonic() - self._spoke > _HEARTBEAT_SECONDS and (run := self._runs.get(run_id)):
            if loss is None:
                shown = ""
            else:
                shown = f", loss {_loss(loss)}"
            self._line(run, f"step {step:,} of {run.task.steps:,}{shown}")

    def finished(self, run: RunSpec, record: Record) -> None:
        with self._lock:
            self._steps_left -= run.task.steps - self._active.pop(run.run_id, (0, None))[0]
            self._runs.pop(run.run_id, None)
            self._done += 1
            search = self._searches.get((run.workload, run.label))
            if search:
                self._searches[run.workload, run.label] = search.with_trial(record)
        if record.status == "finished":
            if record.selected_step is None:
                best = ""
            else:
                best = f" at step {record.selected_step:,}"
            self._line(run, f"val_loss {_loss(record.result('val_loss'))}{best}")
        else:
            self._line(run, "failed" if record.error else f"diverged at step {record.steps}")

    def _name(self, run: RunSpec) -> str:
        if run.phase == "final":
            which = f"seed {run.seed}"
        else:
            which = f"trial {run.trial}"
        return f"{self._label(run.workload, run.label)} {which}"

    def _label(self, workload: str, label: str) -> str:
        return printable(f"{workload}: {label}" if self._several else label)

    def _time_left(self) -> str:
        elapsed = time.monotonic() - self._began
        if elapsed < 3 or not self._steps_done or self._steps_left <= 0:
            return ""
        return f"about {_clock(elapsed * self._steps_left / self._steps_done)} left"

    def _line(self, run: RunSpec, news: str) -> None:
        self._spoke, left = time.monotonic(), self._time_left()
        say(f"[{self._done}/{self._total}] {self._name(run)}: {news}" + (left and f" ({left})"))


class Bars(Lines):
    """The same facts, redrawn in place."""

    def _line(self, run: RunSpec, news: str) -> None:
        pass

    def __rich__(self) -> Any:
        table = Table.grid(padding=(0, 1))
        table.add_column(min_width=20, max_width=32, no_wrap=True)
        with self._lock:
            if self._total:
                note = "compiling"
                if self._active or self._steps_done:
                    note = self._time_left()
                bar = ProgressBar(self._total, self._done, width=18)
                table.add_row(self._title, bar, f"{self._done}/{self._total} runs", note)
            # Where they do not all fit, the searches that are under way come first.
            searches = list(self._searches.values())
            shown = sorted(searches, key=lambda search: search.ended >= search.most)[:_MAX_BARS]
            for search in (search for search in searches if search in shown):
                table.add_row(
                    Text(f"  {self._label(search.workload, search.label)}"),
                    ProgressBar(search.most, search.ended, width=18),
                    f"{search.ended}/{search.most} trials",
                    "" if search.best is None else f"best {search.selection[0]} {search.best:.4f}",
                )
            for run_id, (step, loss) in list(self._active.items())[:_MAX_BARS]:
                run = self._runs[run_id]
                table.add_row(
                    Text(f"  {self._name(run)}"),
                    ProgressBar(run.task.steps, step, width=18),
                    f"step {step:,}",
                    "" if loss is None else f"loss {_loss(loss)}",
                )
        return table


@contextlib.contextmanager
def showing(several_workloads: bool) -> Iterator[Progress]:
    screen = console(stderr=True)
    if not screen.is_terminal or screen.is_dumb_terminal:
        yield Lines(several_workloads)
        return
    bars = Bars(several_workloads)
    with Live(bars, console=screen, transient=True, redirect_stdout=False):
        yield bars
