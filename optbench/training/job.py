"""The unit of work, and the channel through which it is watched and stopped. Needs no JAX."""

import contextlib
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path

from optbench.errors import OptbenchError
from optbench.recipe.schema import Component, OptimizerSettings, Settings, Train


class TaskSettings(Settings):
    """A workload, with its run length in steps."""

    id: str
    data: Component
    fingerprint: str
    model: Component
    loss: Component
    train: Train
    steps: int
    identities: dict[str, str]  # the planned versions of the `model` and the `loss`


class Job(Settings):
    """All that defines a run. It travels as JSON to other machines."""

    run_id: str
    task: TaskSettings
    optimizer: OptimizerSettings
    identity: str | None = None  # the planned version of the optimizer
    seed: int
    final: bool


class StoppedError(Exception):
    """The study is stopping, and this run has saved what it had."""


class Control:
    """Shared by the runs of one command."""

    def __init__(self, checkpoint_seconds: float = 60.0) -> None:
        self.checkpoint_seconds = checkpoint_seconds
        self.stopping = False  # a plain flag, because a signal handler sets it
        self._writers = 0
        self._changed = threading.Condition()

    def advanced(self, run_id: str, step: int, loss: float | None) -> None:
        """Called after every few steps of a run."""

    @contextlib.contextmanager
    def unsaved_work(self) -> Iterator[None]:
        """Marks the part of a run that a stopping study must wait for."""
        with self._changed:
            self._writers += 1
        try:
            yield
        finally:
            with self._changed:
                self._writers -= 1
                self._changed.notify_all()

    def wait_until_saved(self) -> None:
        """Return once no run has anything to lose. One that is still compiling has not."""
        with self._changed:
            self._changed.wait_for(lambda: self._writers == 0)


def describe_crash(error: BaseException) -> str:
    """One line on a failed run: what was raised, where in the user's code, and any remedy."""
    text = str(error).strip()
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "Out of memory" in text:
        return (
            "out of memory. Raise `train.accumulate`, which splits each batch and keeps the "
            "update; or lower `--jobs`, or use `--model-shards`"
        )
    if isinstance(error, OptbenchError):
        return f"{error.message}; {error.hint}" if error.hint else error.message
    package = str(Path(__file__).parent.parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<", str(Path(traceback.__file__).parent)))
        and "-packages" not in frame.filename
    ]
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {text.partition(chr(10))[0][:400]}"
