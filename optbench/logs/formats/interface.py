"""What a format provides. It is given a `LogFile`, and yields a `LoggedRun` for each run in it."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import LoggedRun


class Format(NamedTuple):
    tool: str  # its name in messages; empty for files that are recognised only to be refused
    recognises: Callable[[LogFile], bool]
    read: Callable[..., Iterable[LoggedRun]]  # takes one `LogFile`, unless `states_all` is set
    # From a file's path to the folder in which any other format's file repeats the same run.
    owns: Callable[[Path], Path] | None = None
    # Whether its files are parts of one table that states every run's `keys`. `read` then takes
    # them all in one call, a fault in any is an error, and no label is guessed from a path.
    states_all: bool = False
