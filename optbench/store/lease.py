"""A lock in a bucket: an object that its holder keeps rewriting, always conditionally.

No clocks are compared. A rival takes over once it has itself watched the object stay the same
for as long as the holder asked. Safety does not rest on that time either, since each write
confirms its `Claim`.
"""

import contextlib
import itertools
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace

from optbench.common.environment import seconds
from optbench.common.errors import InputError, OptbenchError
from optbench.store.bucket_path import BucketPath, Claim, Location

LOCK = ".lock"
_RENEWALS = 5  # in each lease, so that a slow one or two do not lose it
_LOOKS = 20  # likewise, of a rival


def claimed(folder: Location) -> Location:
    """The folder, in which writes are made only while `leased` holds it, from any machine."""
    if not isinstance(folder, BucketPath):
        return folder
    return replace(folder, claim=Claim(folder / LOCK, uuid.uuid4().hex))


class _Lease:
    def __init__(self, claim: Claim) -> None:
        self._lock, self._holder = claim
        self.seconds = seconds("OPTBENCH_LEASE_SECONDS", 30)
        self._beats = itertools.count()

    def _look(self) -> tuple[str | None, str | None, float]:
        """The lock's version, its holder, and the seconds that they asked for."""
        # In this order, so that what is read is never older than the version that a swap names.
        status = self._lock.status()
        if status is None:
            return None, None, 0
        try:
            content = json.loads(self._lock.read_bytes())
            return status.version, content["holder"], float(content["seconds"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return status.version, None, 0  # such as the empty one of a folder that was uploaded

    def _write(self, version: str | None, holder: str | None) -> bool:
        # S3's version is a digest of the content, so no content may ever come twice.
        beat = f"{self._holder}-{next(self._beats)}"
        content = {"holder": holder, "seconds": self.seconds, "beat": beat}
        return self._lock.swap(version, json.dumps(content).encode())

    def acquire(self, waiting: Callable[[float], None]) -> None:
        # Looks are counted, not seconds, so that an outage that stops both sides costs no lease.
        last_version = None
        unchanged_looks = 0
        told = False
        while True:
            version, holder, length = self._look()
            if holder == self._holder:  # even if the answer to our write was lost
                return
            if version == last_version:
                unchanged_looks += 1
            else:
                unchanged_looks = 0
            last_version = version
            is_free = holder is None or unchanged_looks >= _LOOKS
            if is_free and self._write(version, self._holder):
                return
            if holder is not None and not told:
                waiting(length)
                told = True
            time.sleep((length or self.seconds) / _LOOKS)

    def refuse_careless_server(self) -> None:
        """Some servers that speak S3 accept a precondition and ignore it."""
        if self._write(None, self._holder) or self._write("1", self._holder):
            raise InputError(
                "this server ignores conditional writes, so it cannot keep two commands apart",
                "upgrade it; use gs:// for Google's buckets; or store the results in a folder",
                str(self._lock.parent),
            )

    def _pass_to(self, holder: str | None) -> None:
        """Write this holder into the lock, if it is still ours."""
        with contextlib.suppress(OptbenchError):  # the study's own requests report it
            version, present, _ = self._look()
            if present == self._holder:
                self._write(version, holder)

    def keep(self, until: threading.Event) -> None:
        """Renew the lease until the event is set, and then free the lock."""
        while not until.wait(self.seconds / _RENEWALS):
            self._pass_to(self._holder)
        self._pass_to(None)


@contextlib.contextmanager
def leased(claim: Claim, waiting: Callable[[float], None]) -> Iterator[None]:
    """Hold the lock. If another has it, `waiting` is told the length of their lease."""
    lease = _Lease(claim)
    done = threading.Event()
    lease.acquire(waiting)
    keeper = threading.Thread(target=lease.keep, args=(done,), name="optbench-lease", daemon=True)
    keeper.start()
    try:
        lease.refuse_careless_server()
        yield
    finally:
        done.set()
        keeper.join(lease.seconds)  # after that it is free anyway
