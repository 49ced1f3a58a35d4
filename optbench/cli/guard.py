"""Making sure that the command ends when it is asked to, and that a crash is explained.

A study stops in good order by itself (`backends/control.py`), but only while its main thread runs
Python. So a thread here ends a process whose main thread is stuck in native code, and the watcher,
a process of its own, takes over where no Python runs at all. Neither exists in a notebook.
"""

import contextlib
import faulthandler
import json
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

from optbench.backends import running
from optbench.backends.stopping import (
    POLL_SECONDS,
    Countdown,
    announced,
    grace_seconds,
    insisted,
    whereabouts_now,
)
from optbench.cli.watcher import SHOW_STACKS, STOP_SIGNALS, STOPPING, Watcher, say_plainly
from optbench.common.errors import InputError

_SECONDS_TO_ANSWER = 1
_SECONDS_TO_UNWIND = 3  # for a study to free its lock, once it has given up on its runs


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """For a process that has no other thread yet, since it forks."""
    try:
        guard = _Guard(grace_seconds())
    except (OSError, InputError):  # no room for a process; or bad input, which a study reports
        yield
        return
    try:
        yield
    finally:
        guard.close()


class _Guard:
    """Forks the watcher, keeps it informed, and ends a command that does not stop."""

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._signals, their_signals = socket.socketpair()
        their_news, self._news = os.pipe()
        their_dumps, self._dumps = os.pipe()
        self._telling = threading.RLock()
        self._open = True
        command = os.getpid()
        self._watcher = os.fork()
        if self._watcher == 0:
            try:
                self._close_channels()
                Watcher(command, grace, their_signals, their_news, their_dumps).watch()
            finally:
                os._exit(0)
        their_signals.close()
        os.close(their_news)
        os.close(their_dumps)
        self._connect()

    def _connect(self) -> None:
        # Both are written to by handlers in C, which need no help from the interpreter.
        self._signals.setblocking(False)
        signal.set_wakeup_fd(self._signals.fileno(), warn_on_full_buffer=False)
        faulthandler.enable(self._dumps)
        faulthandler.register(SHOW_STACKS, self._dumps)
        for number in STOP_SIGNALS:
            signal.signal(number, _interrupt)
        running.observers.append(self._tell)
        os.register_at_fork(after_in_child=self._leave_child_alone)
        threading.Thread(target=self._listen, name="guard", daemon=True).start()

    def _disconnect(self) -> None:
        self._open = False
        running.observers.remove(self._tell)
        signal.set_wakeup_fd(-1)
        faulthandler.disable()
        faulthandler.unregister(SHOW_STACKS)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _close_channels(self) -> None:
        self._signals.close()
        os.close(self._news)
        os.close(self._dumps)

    def _leave_child_alone(self) -> None:
        """A signal to a plug-in's worker process, or its crash, is not the command's."""
        if self._open:
            self._disconnect()
            self._close_channels()

    def close(self) -> None:
        if not self._open:
            return
        self._disconnect()
        self._tell("ended", True)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._watcher, 0)

    def _tell(self, key: str, value: Any) -> None:
        line = json.dumps([key, value]).encode() + b"\n"
        with self._telling, contextlib.suppress(OSError):  # the watcher may have been killed
            os.write(self._news, line)

    def _heard_signal(self, timeout: float | None) -> bool:
        """Whether a signal came. The watcher sends each back, even if no Python has noticed it."""
        ready, _, _ = select.select([self._signals], [], [], timeout)
        if ready and not self._signals.recv(64):
            raise EOFError
        return bool(ready)

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):  # the watcher has gone
            self._heard_signal(None)
            self._wait_in_vain()
            say_plainly(f"warning: {whereabouts_now('did not stop')}")
            self._tell("ended", True)
            os._exit(130)

    def _wait_in_vain(self) -> None:
        """Return once the command has had every chance to end by itself."""
        signals = [time.monotonic()]
        countdown = Countdown(self._grace)
        while countdown.seconds_overdue() < _SECONDS_TO_UNWIND:
            self._tell("alive", True)
            if self._heard_signal(POLL_SECONDS) and not insisted(signals):
                signals.append(time.monotonic())
            waited = time.monotonic() - signals[-1]
            if waited > _SECONDS_TO_ANSWER and not announced.is_set():
                announced.set()
                say_plainly(STOPPING)
            if insisted(signals) and waited > _SECONDS_TO_UNWIND:
                return


def _interrupt(number: int, frame: Any) -> None:
    """Outside a study's training there is nothing to save."""
    if not announced.is_set():
        announced.set()
        say_plainly(f"Stopping: {whereabouts_now('was interrupted')}")
    raise KeyboardInterrupt
