"""What a format is given, and what it returns."""

import contextlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.common.text import stream_encoding, to_text
from optbench.logs.columns import is_metric
from optbench.logs.delimited import column_name

_HEAD = 2**19  # bytes; modded-nanogpt copies its whole script above the first step


class Curve(NamedTuple):
    """One metric in the order of writing. A value that was logged as NaN is infinite here."""

    steps: NDArray[np.float64]
    values: NDArray[np.float64]

    @classmethod
    def of(cls, steps: ArrayLike, values: ArrayLike) -> "Curve":
        logged = np.asarray(values, float)
        return cls(np.asarray(steps, float), np.where(np.isfinite(logged), logged, np.inf))

    def then(self, later: "Curve") -> "Curve":
        return Curve(np.append(self.steps, later.steps), np.append(self.values, later.values))


@dataclass(eq=False)
class LoggedRun:
    """A run, or one file's share of it. Runs with the same `place` and `keys` are one."""

    place: Path  # its folder or its file without the suffix, and then any name that the log gives
    curves: dict[str, Curve]
    keys: dict[str, str] = field(default_factory=dict)  # the `columns.KEYS` that the log states
    settings: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, InputError] = field(default_factory=dict)
    finished: bool | None = None  # if the log says whether its training came to an end
    status: str | None = None  # `failed` or `unfinished`, if its tool saw it crash or be killed
    has_patience: bool = False  # whether early stopping was set up for it
    out_of_patience: bool = False  # whether early stopping ended it
    in_epochs: bool = False
    appends: bool = False  # whether it follows the run's earlier files, whatever its steps
    repeats_its_folder: bool = False  # whether the runs beside it are known to be its repeats
    file: Path = Path()
    tool: str = ""

    @property
    def span(self) -> tuple[float, float]:
        """The first and the last step at which it has a metric."""
        steps = np.concatenate([x.steps for name, x in self.curves.items() if is_metric(name)])
        return steps.min(), steps.max()


@dataclass(frozen=True, eq=False)
class LogFile:
    """A file that may be a log."""

    path: Path
    rename: Mapping[str, str]
    seen: set[str]  # the names that have been asked for, to tell which renames were idle
    among: Container[Path] = ()  # all the files that are being read

    def ours(self, name: object) -> str:
        """A column's name after `--rename`."""
        self.seen.add(theirs := column_name(name))
        return self.rename.get(theirs, theirs)

    def ends_in(self, *suffixes: str) -> bool:
        return self.path.suffix.lower() in suffixes

    @cached_property
    def head(self) -> str:
        """Its first lines, only to recognise it by."""
        with self.reading(), self.path.open("rb") as file:
            data = file.read(_HEAD)
        return data.decode(stream_encoding(data), "replace").removeprefix("\ufeff")

    def text(self) -> str:
        """Its content, with every kind of line end as a line feed."""
        with self.reading():
            limits.LOG_BYTES.check(self.path.stat().st_size, str(self.path))
            return to_text(self.path.read_bytes()).replace("\r\n", "\n").replace("\r", "\n")

    def refusal(self, message: str, hint: str, line: object = None) -> InputError:
        return InputError(message, hint, f"{self.path}:{line}" if line else str(self.path))

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            with limits.within_memory(str(self.path), limits.THIN_LOG):
                yield
        except OSError as error:
            raise self.refusal(f"cannot be read: {error.strerror}", "check the path") from None
        except UnicodeDecodeError:
            raise self.refusal("is not UTF-8 text", "save it as UTF-8") from None


class Format(NamedTuple):
    tool: str  # empty for files that are recognised only to be refused
    recognises: Callable[[LogFile], bool]
    read: Callable[[LogFile], Iterable[LoggedRun]]
    # The folder in which every other format's file is a second copy of the same run.
    owns: Callable[[Path], Path] | None = None
