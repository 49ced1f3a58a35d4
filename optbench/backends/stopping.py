"""How long a command that was asked to stop waits, and what it says. Needs no JAX."""

import os
import threading
import time
from collections.abc import Iterable, Sequence

from optbench.backends.running import PACKAGE, Frame, at_work, plugin_frame, stacks
from optbench.common.environment import seconds
from optbench.common.phrases import listing

POLL_SECONDS = 0.1
# `timeout`, `make` and the like pass on a signal that the whole process group has had already.
_ECHO_SECONDS = 0.3
_SLOWDOWN = 3  # a healthy run may take so many times as long as it ever has
_STORE = f"{PACKAGE}store{os.sep}"

announced = threading.Event()  # once the user has been told that the command is stopping


def grace_seconds() -> float:
    return seconds("OPTBENCH_GRACE_SECONDS", 10)


def insisted(signals: Sequence[float]) -> bool:
    """Whether there was a second signal, given the times at which signals came."""
    return bool(signals) and signals[-1] - signals[0] > _ECHO_SECONDS


class Countdown:
    """The grace period. It lasts while anything is written, or a slow run may still be healthy."""

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._deadline = time.monotonic() + grace

    def seconds_overdue(self) -> float:
        """How long ago the grace period ended. It is negative until then."""
        now = time.monotonic()
        works = at_work().values()
        if any(work.saving for work in works) or _main_thread_is_storing():
            self._deadline = max(self._deadline, now + self._grace)
        for work in works:
            if work.longest:
                self._deadline = max(self._deadline, work.heard + _SLOWDOWN * work.longest)
        return now - self._deadline


def _main_thread_is_storing() -> bool:
    stack = stacks().get(threading.main_thread().ident or 0, [])
    return any(frame.file.startswith(_STORE) for frame in stack)


def whereabouts(names: Iterable[str], threads: Iterable[Sequence[Frame]], verb: str) -> str:
    """Such as `adamw seed 0 on digits did not stop (mine.py:12, in step)`."""
    who = listing(sorted(set(names)) or ["the command"])
    places = sorted({str(frame) for frame in map(plugin_frame, threads) if frame})
    if not places:
        return f"{who} {verb}"
    return f"{who} {verb} ({'; '.join(places)})"


def whereabouts_now(verb: str) -> str:
    names = [work.name for work in at_work().values()]
    return whereabouts(names, stacks().values(), verb)
