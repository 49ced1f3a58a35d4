"""AlgoPerf's SUBMISSION/study_N/WORKLOAD_jax/trial_N/eval_measurements.csv."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from optbench.logs.formats.csv_table import blocks_of, header_of
from optbench.logs.formats.interface import Format
from optbench.logs.formats.trainer_table import runs_in
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import LoggedRun
from optbench.logs.sheet import sheet_of

_LAYOUT = re.compile(
    r"(?P<optimizer>[^/]+?)(/study_(?P<seed>\d+))?/(?P<workload>[^/]+?)(_jax|_pytorch)?"
    r"/trial_(?P<trial>\d+)$",
    re.IGNORECASE,
)


def keys_of(folder: Path) -> dict[str, str]:
    layout = _LAYOUT.search(folder.absolute().as_posix())
    if layout:
        return layout.groupdict("0")
    return {}


def _read(file: LogFile) -> Iterator[LoggedRun]:
    keys = keys_of(file.path.parent)
    for cells, delimiter in blocks_of(file):
        for run in runs_in(file, sheet_of(file, cells, delimiter), {"score": "train_seconds"}):
            yield replace(run, place=file.path.parent, keys=keys | run.keys)


FORMAT = Format(
    "AlgoPerf",
    lambda file: file.path.name.lower() == "eval_measurements.csv" and bool(header_of(file)),
    _read,
    owns=lambda path: path.parent,
)
