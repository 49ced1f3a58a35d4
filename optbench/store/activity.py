"""runs/activity.json, and whether a command is working on a study now.

The lock itself cannot be asked: even a moment's hold would turn a writer away.
"""

import contextlib
import os
import socket
import time
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from optbench.store.atomic import DamagedFileError
from optbench.store.lease import LOCK
from optbench.store.records import Stored
from optbench.store.study_folder import StudyFolder

# After this long without a note, a command on another machine counts as dead.
SILENCE_SECONDS = 60


class Activity(Stored):
    """A note from the command that holds the lock. It may be absent, and no result needs it."""

    study: str  # where the note was written
    host: str
    pid: int
    pid_space: str = ""  # in which `pid` has its meaning
    born: float  # tells the process from a later one with its number
    arguments: list[str]  # after `optbench`; none for a call from Python
    folder: str = ""  # in which they were given
    written: float
    steps: dict[str, int]  # of the runs in training, by id
    stopped: bool = False
    crash: str | None = None  # what was running, if the process died of a crash or was killed

    @classmethod
    def of_this_process(cls, study: StudyFolder, arguments: list[str]) -> Self:
        folder = ""
        with contextlib.suppress(OSError):  # it may have been deleted
            folder = os.getcwd()
        return cls(
            study=str(study.path.resolve()),
            host=socket.gethostname(),
            pid=os.getpid(),
            pid_space=_pid_space(),
            born=_birth(psutil.Process()),
            arguments=arguments,
            folder=folder,
            written=time.time(),
            steps={},
        )

    @property
    def is_local(self) -> bool:
        return (self.host, self.pid_space) == (socket.gethostname(), _pid_space())

    def is_alive(self) -> bool:
        if self.stopped:
            return False
        if self.is_local:
            try:
                process = psutil.Process(self.pid)
                if process.status() == psutil.STATUS_ZOMBIE:
                    return False
                return abs(_birth(process) - self.born) < 1
            except (psutil.NoSuchProcess, ValueError, OverflowError):
                return False
            except psutil.Error:  # another user's
                pass
        return time.time() - self.written < SILENCE_SECONDS


class Presence(NamedTuple):
    working: bool
    activity: Activity | None  # of the command that is working, or else of the last one


def read_activity(folder: StudyFolder) -> Activity | None:
    try:
        note = Activity.read(folder.activity)
    except DamagedFileError:
        return None
    # A copy of a study has the original's note. Another machine may mount it under any path.
    if note and note.is_local and note.study != str(folder.path.resolve()):
        return None
    return note


def presence(folder: StudyFolder) -> Presence:
    activity = read_activity(folder)
    if activity and activity.is_alive():
        return Presence(True, activity)
    if isinstance(folder.path, Path) and _is_flocked(folder.path / LOCK):
        return Presence(True, None)  # it holds the lock, but has written no note
    return Presence(False, activity)


def _birth(process: psutil.Process) -> float:
    """When a process started, as a number that stays the same while it lives."""
    if psutil.LINUX:  # it counts from the boot, whose date moves whenever the clock is set
        return process.create_time() - psutil.boot_time()
    return process.create_time()


def _pid_space() -> str:
    """What tells apart two containers, or two boots of one machine, with the same host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _is_flocked(path: Path) -> bool:
    """Whether a process on this machine has locked the file. Only Linux can tell."""
    try:
        status = path.stat()
        locks = Path("/proc/locks").read_text()
    except OSError:
        return False
    file = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    return file in locks.split()
