"""What each thread is working on, so that a hang or a crash can be named. Needs no JAX."""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from optbench.common.phrases import listing

if TYPE_CHECKING:
    from optbench.store.spec import RunSpec

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Frame(NamedTuple):
    file: str
    line: int | None
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.function}"


@dataclass
class Work:
    """What one thread is doing."""

    name: str
    type: str  # the optimizer's
    saving: bool = False
    heard: float = field(default_factory=time.monotonic)  # its last sign of life
    longest: float = 0.0  # the seconds between two of them

    def sign_of_life(self) -> None:
        now = time.monotonic()
        self.longest = max(self.longest, now - self.heard)
        self.heard = now


_WORK: dict[int, Work] = {}  # by thread
# Each is told every change, under the key `work` or `note`.
observers: list[Callable[[str, Any], None]] = []
_TELLING = threading.RLock()  # so that the last thing that they hear is the latest


def at_work() -> dict[int, Work]:
    return _WORK.copy()


@contextlib.contextmanager
def running(name: str, type: str = "") -> Iterator[Work]:
    """Say what this thread does meanwhile."""
    thread = threading.get_ident()
    work = Work(name, type)
    outer = _WORK.get(thread)
    _assign(thread, work)
    try:
        yield work
    finally:
        _assign(thread, outer)


def _assign(thread: int, work: Work | None) -> None:
    if work is None:
        _WORK.pop(thread, None)
    else:
        _WORK[thread] = work
    with _TELLING:
        everything = [(key, own.name, own.type) for key, own in at_work().items()]
        for observer in observers:
            observer("work", everything)


def leave_word_in(note: Path) -> None:
    """Name the study's note of activity, to which the account of a crash is to be added."""
    for observer in observers:
        observer("note", str(note))


def name_of(specs: Sequence["RunSpec"]) -> str:
    """Such as `adamw seed 0 on digits`. The runs of a stack share their workload."""
    names = []
    for spec in specs:
        if spec.phase == "final":
            which = f"seed {spec.seed}"
        else:
            which = f"trial {spec.trial}"
        names.append(f"{spec.label} {which}")
    return f"{listing(names)} on {specs[0].workload}"


def trying(spec: "RunSpec") -> contextlib.AbstractContextManager[Work]:
    """Around building or timing an optimizer, outside any of its runs."""
    return running(spec.label or spec.optimizer.type, spec.optimizer.type)


def stacks() -> dict[int, list[Frame]]:
    """Each thread's frames, from the innermost."""
    found = {}
    for thread, innermost in sys._current_frames().items():
        found[thread] = [
            Frame(frame.f_code.co_filename, line, frame.f_code.co_name)
            for frame, line in traceback.walk_stack(innermost)
        ]
    return found


def plugin_frame(stack: Sequence[Frame]) -> Frame | None:
    """The innermost frame of the user's own code, unless that code is what called optbench."""
    ours = [depth for depth, frame in enumerate(stack) if frame.file.startswith(PACKAGE)]
    if ours:
        called = stack[: ours[-1]]
    else:
        called = stack
    for frame in called:
        known = frame.file.startswith((PACKAGE, _STANDARD_LIBRARY, "<"))
        if not known and "-packages" not in frame.file:
            return frame
    return None
