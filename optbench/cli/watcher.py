"""A small process that speaks for the command when that has crashed, or can run no Python.

It sleeps on three channels: the signals that the command gets, its news of what it is working on,
and the stacks that `faulthandler` writes.
"""

import contextlib
import json
import os
import re
import select
import signal
import socket
import time
from pathlib import Path
from typing import Any

from optbench.backends.running import Frame, plugin_frame
from optbench.backends.stopping import POLL_SECONDS, insisted, whereabouts
from optbench.common.phrases import listing

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
SHOW_STACKS = signal.SIGURG  # which nothing else here uses, and which is harmless by default
STOPPING = "Stopping once the native code that is running returns; a second signal does not wait"
_SILENCE_SECONDS = 2
_FATAL = re.compile(r"Fatal Python error: (.+)")
_THREAD = re.compile(r"(Current thread|Thread) (0x[0-9a-f]+)")
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_LAST_LINE = b"Extension modules"
_HINT = (
    "hint: what was saved is intact. Fix the cause, or take that optimizer out of the recipe, "
    "and repeat the command"
)


def say_plainly(message: str) -> None:
    """Print on stderr with no lock, which a stuck thread might hold."""
    if os.isatty(2):  # progress bars hide the cursor, and leave it at the end of a line
        message = f"\x1b[?25h\n{message}"
    with contextlib.suppress(OSError):
        os.write(2, f"{message}\n".encode(errors="backslashreplace"))


def read_stacks(dump: str) -> tuple[dict[int, list[Frame]], int | None]:
    """Each thread's frames, from the innermost, and the thread in which the dump was made."""
    stacks: dict[int, list[Frame]] = {}
    stack: list[Frame] = []
    current = None
    for line in dump.splitlines():
        thread = _THREAD.match(line)
        frame = _FRAME.match(line)
        if thread:
            stack = []
            stacks[int(thread[2], 16)] = stack
            if thread[1] == "Current thread":
                current = int(thread[2], 16)
        elif frame:
            stack.append(Frame(_unescaped(frame[1]), int(frame[2]), _unescaped(frame[3])))
    return stacks, current


def _unescaped(text: str) -> str:
    escape = r"\\x([0-9a-f]{2})|\\u([0-9a-f]{4})|\\U([0-9a-f]{8})"
    return re.sub(escape, lambda found: chr(int(found[0][2:], 16)), text)


class Watcher:
    """`command` is the process that it watches, and `grace` the seconds that it may be silent."""

    def __init__(
        self, command: int, grace: float, signals: socket.socket, news: int, dumps: int
    ) -> None:
        self._command = command
        self._grace = grace
        self._socket = signals
        self._news = news
        self._dumps = dumps
        self._told: dict[str, Any] = {"work": []}
        self._unread = b""  # the start of a line of news
        self._dump = b""
        self._signals: list[float] = []  # when each came
        self._heard = 0.0  # when the command last showed that it can run Python
        self._announced = False

    def watch(self) -> None:
        for number in (*STOP_SIGNALS, signal.SIGHUP):  # these may go to the whole process group
            signal.signal(number, signal.SIG_IGN)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # a reader of the data must not wait for this
        while self._listen():
            if self._signals and self._is_frozen():
                self._end_command()
                return
        if "ended" not in self._told:
            self._report(self._account_of_death())

    def _listen(self) -> bool:
        """Take in what has come. False once the command has ended or crashed."""
        channels: list[Any] = [self._news, self._dumps, self._socket]
        timeout = None
        if self._signals:
            timeout = POLL_SECONDS
        ready, _, _ = select.select(channels, [], [], timeout)
        if self._news in ready:  # first, so that a crash is laid to the latest work
            return self._read_news()
        if self._dumps in ready:
            self._dump += os.read(self._dumps, 2**16)
            return _LAST_LINE not in self._dump
        if self._socket in ready:
            self._read_signals()
        return True

    def _read_news(self) -> bool:
        news = os.read(self._news, 2**16)
        *lines, self._unread = (self._unread + news).split(b"\n")
        for key, value in map(json.loads, lines):
            self._told[key] = value
        self._heard = time.monotonic()
        return bool(news) and "ended" not in self._told

    def _read_signals(self) -> None:
        with contextlib.suppress(OSError):
            if set(self._socket.recv(64)) & set(STOP_SIGNALS):
                if not self._signals:
                    self._heard = time.monotonic()
                self._signals.append(time.monotonic())
                self._socket.send(b"!")

    def _is_frozen(self) -> bool:
        silence = time.monotonic() - self._heard
        if silence < _SILENCE_SECONDS:
            return False
        if "alive" not in self._told and not self._announced:
            self._announced = True
            say_plainly(STOPPING)
        return insisted(self._signals) or silence > self._grace

    def _stacks(self) -> tuple[dict[int, list[Frame]], int | None]:
        """The stacks that the command has dumped, with what is still on its way."""
        while select.select([self._dumps], [], [], 0)[0]:
            more = os.read(self._dumps, 2**16)
            if not more:
                break
            self._dump += more
        return read_stacks(self._dump.decode(errors="replace"))

    def _end_command(self) -> None:
        os.kill(self._command, SHOW_STACKS)
        time.sleep(0.5)
        names = [name for _, name, _ in self._told["work"]]
        account = whereabouts(names, self._stacks()[0].values(), "did not stop")
        say_plainly(f"warning: {account}")
        self._leave_word(account)
        if os.getppid() == self._command:  # otherwise that number may be another's by now
            os.kill(self._command, signal.SIGKILL)

    def _account_of_death(self) -> str | None:
        stacks, current = self._stacks()
        fatal = _FATAL.search(self._dump.decode(errors="replace"))
        stack = stacks.get(current or 0, [])
        frame = plugin_frame(stack)
        names = self._suspects(current, frame)
        during = ""
        if names:
            during = f" while running {listing(names)}"
        if fatal:
            place = frame or next(iter(stack), None)
            where = ""
            if place:
                where = f", at {place}"
            return f"native code crashed ({fatal[1].lower()}){during}{where}"
        if names:
            return f"the process was killed, ran out of memory or was ended by a plug-in{during}"
        return None

    def _suspects(self, thread: int | None, frame: Frame | None) -> list[str]:
        """The work of the thread that crashed. XLA's own threads serve any run."""
        work = self._told["work"]
        own = [name for key, name, _ in work if key == thread]
        of_file = [name for _, name, kind in work if frame and kind.startswith(f"{frame.file}:")]
        return sorted(set(own or of_file or [name for _, name, _ in work]))

    def _report(self, account: str | None) -> None:
        if account is None:
            return
        hint = ""
        if "note" in self._told:
            hint = f"\n\n{_HINT}"
        say_plainly(f"error: {account}{hint}")
        self._leave_word(account)

    def _leave_word(self, account: str) -> None:
        """Add it to the note that the command kept in its study, for `status` and the next run."""
        if "note" not in self._told:
            return
        from optbench.store.atomic import read_sealed, write_sealed

        path = Path(self._told["note"])
        note = read_sealed(path)
        if note and note["pid"] == self._command:
            write_sealed(path, note | {"crash": account})
