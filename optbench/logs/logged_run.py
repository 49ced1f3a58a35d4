"""A run as a format reads it, and the same run once it has its label."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from optbench.common.errors import InputError
from optbench.logs.columns import is_metric

Array = NDArray[np.float64]


class Curve(NamedTuple):
    """One metric in the order of writing. A value that was logged as NaN is infinite here."""

    steps: Array
    values: Array

    @classmethod
    def of(cls, steps: ArrayLike, values: ArrayLike) -> "Curve":
        logged = np.asarray(values, float)
        return cls(np.asarray(steps, float), np.where(np.isfinite(logged), logged, np.inf))

    def then(self, later: "Curve") -> "Curve":
        return Curve(np.append(self.steps, later.steps), np.append(self.values, later.values))


@dataclass(eq=False)
class LoggedRun:
    """A run, or one file's share of it. Runs with the same `place` and `keys` are one.

    A format must give `place` and `curves`. It gives the rest only where the log states it.
    """

    # Its folder or its file without the suffix, and then any name that the log gives. Its label
    # and seed are taken from this path, unless `keys` or `settings` state them.
    place: Path
    curves: dict[str, Curve]
    keys: dict[str, str] = field(default_factory=dict)  # the `columns.KEYS` that the log states
    settings: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, InputError] = field(default_factory=dict)  # columns that are no numbers
    in_epochs: bool = False
    appends: bool = False  # whether it follows the run's earlier files, whatever its steps
    repeats_its_folder: bool = False  # whether the runs beside it are known to be its repeats
    # For a table in which an empty cell has a meaning: the step of each row. Every curve then has
    # an entry for each row, which is NaN where the cell is empty.
    row_steps: Array | None = None

    # How it ended. `endings.py` guesses whatever these leave open.
    exit_code: int | None = None  # of its process, which outranks all that the log suggests
    finished: bool | None = None  # whether the log says that its training came to an end
    status: str | None = None  # `failed`, `unfinished` or `diverged`, if the log says so
    has_patience: bool = False  # whether early stopping was set up for it
    out_of_patience: bool = False  # whether early stopping ended it

    # Where it was read from. The pipeline fills in what a format leaves empty.
    file: Path = Path()
    tool: str = ""
    origin: str = ""  # the names of its files or folder, for the report

    @property
    def span(self) -> tuple[float, float]:
        """The first and the last step at which it has a metric."""
        metrics = [curve for name, curve in self.curves.items() if is_metric(name)]
        steps = np.concatenate([curve.steps for curve in metrics])
        return steps.min(), steps.max()


@dataclass(eq=False)
class LabelledRun:
    """A logged run with its place in the comparison."""

    run: LoggedRun
    name: str  # what messages call it: usually its path below the folder that holds all runs
    workload: str  # empty if nothing names it
    label: str
    seed: str | None  # None if nothing names it, so that it has no pair
    trial: str
    label_is_fixed: bool  # whether its label was stated outright, and so is left alone
    phase: str = "final"
    default_workload: str = ""  # the name of its file or folder, for runs that name no workload
    more_seeds: str = ""  # what to tell a user whose verdict lacks seeds

    @property
    def row(self) -> tuple[str, str]:
        """The workload and label that it shares with the other seeds of its optimizer."""
        return self.workload, self.label

    @property
    def identity(self) -> tuple[str, str, str | None, str]:
        return self.workload, self.label, self.seed, self.trial
