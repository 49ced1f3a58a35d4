"""The channel through which runs are watched and stopped. Needs no JAX."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class StoppedError(Exception):
    """The study is stopping, and this run has saved what it had."""


class Control:
    """Shared by the runs of one command. `advanced` hears of every few steps of each."""

    def __init__(
        self,
        checkpoint_seconds: float = 60.0,
        advanced: Callable[[str, int, float | None], None] = lambda run_id, step, loss: None,
    ) -> None:
        self.checkpoint_seconds, self.advanced = checkpoint_seconds, advanced
        self.stopping = False  # a plain flag, because a signal handler sets it
        self._writers = 0
        self._changed = threading.Condition()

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

    @contextlib.contextmanager
    def stopping_on_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM ask the runs to save and stop. A second Ctrl-C does not wait."""

        def stop(number: int, frame: Any) -> None:
            if self.stopping and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.stopping = True

        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, stop))
            yield
