"""The channel through which runs are watched and stopped. Needs no JAX."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from optbench.backends.running import Work, at_work
from optbench.backends.stopping import (
    POLL_SECONDS,
    Countdown,
    announced,
    grace_seconds,
    insisted,
    whereabouts_now,
)
from optbench.common.errors import logger


class StoppedError(Exception):
    """The study is stopping, and this run has saved what it had."""


class Control:
    """Shared by the runs of one command. `advanced` hears of every few steps of each."""

    def __init__(
        self,
        checkpoint_seconds: float = 60.0,
        advanced: Callable[[str, int, float | None], None] = lambda run_id, step, loss: None,
    ) -> None:
        self.checkpoint_seconds = checkpoint_seconds
        self.advanced = advanced
        self.stopping = False  # a plain flag, because a signal handler sets it
        self._signals: list[float] = []  # when each came
        self._listening = False
        self._abandoned = False  # once the study no longer waits for its runs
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

    @contextlib.contextmanager
    def saving(self, work: Work) -> Iterator[None]:
        """Around a run's writes, for which a stopping study waits however long they take."""
        if self._abandoned:  # the lock may be another command's by now
            raise StoppedError
        work.saving = True
        try:
            yield
        finally:
            work.saving = False

    def wait_until_saved(self) -> None:
        """Return once no run has anything to lose. One that is still compiling has not."""
        with self._changed:
            self._changed.wait_for(lambda: self._writers == 0 or self._abandoned)

    @contextlib.contextmanager
    def stopping_on_signals(self) -> Iterator[None]:
        """Ctrl-C and SIGTERM ask the runs to save and stop.

        After a second signal or the grace period, `KeyboardInterrupt` is raised wherever the main
        thread is. Ending a process that ignores even that is left to the command line.
        """
        if self._listening or threading.current_thread() is not threading.main_thread():
            yield
            return
        done = threading.Event()
        waiter = threading.Thread(target=self._wait, args=(grace_seconds(), done), daemon=True)
        with contextlib.ExitStack() as stack:
            self._listening = True
            stack.callback(setattr, self, "_listening", False)
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, self._on_signal))
            waiter.start()
            stack.callback(waiter.join, 1)
            stack.callback(done.set)
            yield

    def _on_signal(self, number: int, frame: Any) -> None:
        if self._abandoned:
            raise KeyboardInterrupt
        self._signals.append(time.monotonic())
        self.stopping = True

    def _wait(self, grace: float, done: threading.Event) -> None:
        """Give up on runs that do not stop in time. It polls, as a handler may take no lock."""
        while not (self._signals or done.is_set()):
            done.wait(POLL_SECONDS)
        if not self._signals:
            return
        announced.set()
        logger.info("Stopping once the runs have saved; a second signal does not wait for them")
        countdown = Countdown(grace)
        while not done.wait(POLL_SECONDS):
            if insisted(self._signals) or countdown.seconds_overdue() > 0:
                self._give_up()
                return
        if at_work():  # such as a run that is still being built, for which nothing waits
            logger.info("%s", whereabouts_now("did not stop, with nothing to save"))

    def _give_up(self) -> None:
        logger.warning(
            "%s. What was saved before is intact; the same command resumes it",
            whereabouts_now("did not stop"),
        )
        self._abandoned = True
        # Only a real signal wakes a thread that sleeps, or that waits for a lock.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
