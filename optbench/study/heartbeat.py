"""The note that a working command keeps in its study, for `optbench status` to read."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from optbench.backends.running import leave_word_in
from optbench.common.errors import InputError, OptbenchError, logger
from optbench.store.activity import Activity, read_activity
from optbench.store.atomic import remove
from optbench.store.study_folder import StudyFolder

_SECONDS_IN_A_FOLDER = 2
_SECONDS_IN_A_BUCKET = 15
_PATIENCE_SECONDS = 5


class Heartbeat:
    """It has a thread of its own, so that no run waits for it, and it fails in silence."""

    def __init__(
        self, folder: StudyFolder, advanced: Callable[[str, int, float | None], None]
    ) -> None:
        self._folder = folder
        self._pass_on = advanced
        self._steps: dict[str, int] = {}
        self._last: Activity | None = None  # what is to be left behind

    def advanced(self, run_id: str, step: int, loss: float | None) -> None:
        self._steps[run_id] = step
        self._pass_on(run_id, step, loss)

    def ended(self, run_id: str) -> None:
        self._steps.pop(run_id, None)

    @contextlib.contextmanager
    def beating(self, arguments: Iterable[str]) -> Iterator[None]:
        """The caller holds the lock. Only a command that does not reach its end leaves a note."""
        earlier = read_activity(self._folder)
        if earlier and earlier.crash:
            logger.warning("the last command did not reach its end: %s", earlier.crash)
        if isinstance(self._folder.activity, Path):
            leave_word_in(self._folder.activity.absolute())
        own = Activity.of_this_process(self._folder, list(arguments))
        done = threading.Event()
        thread = threading.Thread(
            target=self._beat, args=(own, done), name="optbench-heartbeat", daemon=True
        )
        thread.start()
        try:
            yield
        except InputError:
            self._last = earlier  # a command that was refused is not the one to repeat
            raise
        except BaseException:
            self._last = own.model_copy(update={"stopped": True, "written": time.time()})
            raise
        finally:
            done.set()
            thread.join(_PATIENCE_SECONDS)  # a bucket may be away

    def _beat(self, own: Activity, done: threading.Event) -> None:
        interval = _SECONDS_IN_A_BUCKET
        if isinstance(self._folder.path, Path):
            interval = _SECONDS_IN_A_FOLDER
        while True:
            self._store(own.model_copy(update={"steps": dict(self._steps), "written": time.time()}))
            if done.wait(interval):
                break
        self._store(self._last)

    def _store(self, note: Activity | None) -> None:
        with contextlib.suppress(OptbenchError):  # the study's own writes report it
            if note:
                note.write(self._folder.activity)
            else:
                remove(self._folder.activity)
