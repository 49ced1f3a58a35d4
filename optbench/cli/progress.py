"""A study's progress: live bars on a terminal, plain lines in a pipe."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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


@dataclass
class _Count:
    """The runs of a phase."""

    done: int
    total: int


@dataclass
class _Run:
    """A run that has not ended."""

    spec: RunSpec
    phase: str
    step: int = 0  # until it is first heard from
    loss: float | None = None


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}".removeprefix("0:")


def _loss(value: float | None) -> str:
    if value is not None and abs(value) < 1e6:
        return f"{value:.4f}"
    return f"{value or 0:.3g}"


def _outcome(record: Record) -> str:
    if record.status == "finished":
        outcome = f"val_loss {_loss(record.result('val_loss'))}"
        if record.selected_step is not None:
            outcome += f" at step {record.selected_step:,}"
        return outcome
    if record.status == "stopped":
        return f"stopped at step {record.steps:,}"
    if record.error:
        return "failed"
    return f"diverged at step {record.steps}"


class Lines(Progress):
    """A line for each run that ends, and one now and then from a long run."""

    def __init__(self, several_workloads: bool) -> None:
        self._several_workloads = several_workloads
        self._lock = threading.RLock()
        self._counts: dict[str, _Count] = {}  # by phase
        self._runs: dict[str, _Run] = {}
        self._searches: dict[tuple[str, str], SearchState] = {}
        self._later_steps = 0  # of the runs that have not been announced
        self._steps_done = 0
        self._began = time.monotonic()
        self._spoke = time.monotonic()

    def batch(
        self, phase: str, pending: Sequence[RunSpec], stored: int, more: int, later: int
    ) -> None:
        with self._lock:
            is_new = phase not in self._counts
            self._counts[phase] = _Count(stored, stored + len(pending) + more)
            self._later_steps = later
            for spec in pending:
                self._runs.setdefault(spec.run_id, _Run(spec, phase))
        if not is_new:
            return
        if not pending:
            say(_PHASES[phase])
            return
        runs = count(len(pending) + more, "run")
        if more and phase == "tune":  # a search may converge before its cap
            runs = f"up to {runs}"
        if stored:
            runs += f", {stored} stored already"
        say(f"{_PHASES[phase]}: {runs}")

    def searching(self, searches: Sequence[SearchState]) -> None:
        with self._lock:
            self._searches = {(search.workload, search.label): search for search in searches}

    def advanced(self, run_id: str, step: int, loss: float | None) -> None:
        with self._lock:
            run = self._runs.get(run_id)
            if run is None:
                return
            if not self._steps_done:
                self._began = time.monotonic()
            # A resumed run's earlier steps were not made now, and must not count as speed.
            before = run.step or step - 1
            self._steps_done += max(step - before, 0)
            run.step = step
            run.loss = loss
        if time.monotonic() - self._spoke > _HEARTBEAT_SECONDS:
            news = f"step {step:,} of {run.spec.task.steps:,}"
            if loss is not None:
                news += f", loss {_loss(loss)}"
            self._line(run, news)

    def finished(self, run: RunSpec, record: Record) -> None:
        with self._lock:
            ended = self._runs.pop(run.run_id)
            self._counts[ended.phase].done += 1
            key = run.workload, run.label
            if ended.phase == "tune" and key in self._searches:
                self._searches[key] = self._searches[key].with_trial(record)
        self._line(ended, _outcome(record))

    def _name(self, run: RunSpec) -> str:
        label = self._label(run.workload, run.label)
        if run.phase == "final":
            return f"{label} seed {run.seed}"
        return f"{label} trial {run.trial}"

    def _label(self, workload: str, label: str) -> str:
        if self._several_workloads:
            return printable(f"{workload}: {label}")
        return printable(label)

    def _time_left(self) -> str:
        """Such as `about 1:20 left`, or nothing while that cannot be told."""
        elapsed = time.monotonic() - self._began
        if elapsed < 3 or not self._steps_done:
            return ""
        with self._lock:
            steps_left = sum(run.spec.task.steps - run.step for run in self._runs.values())
        steps_left += self._later_steps
        if steps_left <= 0:
            return ""
        return f"about {_clock(elapsed * steps_left / self._steps_done)} left"

    def _line(self, run: _Run, news: str) -> None:
        self._spoke = time.monotonic()
        runs = self._counts[run.phase]
        line = f"[{runs.done}/{runs.total}] {self._name(run.spec)}: {news}"
        time_left = self._time_left()
        if time_left:
            line += f" ({time_left})"
        say(line)


class Bars(Lines):
    """The same facts, redrawn in place."""

    def _line(self, run: _Run, news: str) -> None:
        pass

    def __rich__(self) -> Table:
        table = Table.grid(padding=(0, 1))
        table.add_column(min_width=20, max_width=32, no_wrap=True)
        with self._lock:
            self._add_phases(table)
            self._add_searches(table)
            self._add_runs(table)
        return table

    def _add_phases(self, table: Table) -> None:
        note = "compiling"
        if self._steps_done:
            note = self._time_left()
        for phase, runs in self._counts.items():
            if runs.done < runs.total:
                bar = ProgressBar(runs.total, runs.done, width=18)
                table.add_row(_PHASES[phase], bar, f"{runs.done}/{runs.total} runs", note)
                note = ""  # it is about the whole study

    def _add_searches(self, table: Table) -> None:
        # Where they do not all fit, the searches that are under way come first.
        searches = list(self._searches.values())
        shown = sorted(searches, key=lambda search: search.ended >= search.most)[:_MAX_BARS]
        for search in searches:
            if search not in shown:
                continue
            best = ""
            if search.best is not None:
                best = f"best {search.selection[0]} {search.best:.4f}"
            name = Text(f"  {self._label(search.workload, search.label)}")
            bar = ProgressBar(search.most, search.ended, width=18)
            table.add_row(name, bar, f"{search.ended}/{search.most} trials", best)

    def _add_runs(self, table: Table) -> None:
        under_way = [run for run in self._runs.values() if run.step]
        for run in under_way[:_MAX_BARS]:
            loss = ""
            if run.loss is not None:
                loss = f"loss {_loss(run.loss)}"
            bar = ProgressBar(run.spec.task.steps, run.step, width=18)
            table.add_row(Text(f"  {self._name(run.spec)}"), bar, f"step {run.step:,}", loss)


@contextlib.contextmanager
def showing(several_workloads: bool) -> Iterator[Progress]:
    screen = console(stderr=True)
    if not screen.is_terminal or screen.is_dumb_terminal:
        yield Lines(several_workloads)
        return
    bars = Bars(several_workloads)
    with Live(bars, console=screen, transient=True, redirect_stdout=False):
        yield bars
