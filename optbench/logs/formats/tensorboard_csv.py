"""TensorBoard's download of one chart: run-RUN-tag-TAG.csv, or RUN.csv."""

import re
from collections.abc import Iterator

from optbench.logs.columns import column_name
from optbench.logs.formats.csv_table import blocks_of, header_of
from optbench.logs.formats.interface import Format
from optbench.logs.formats.trainer_table import runs_in
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import LoggedRun
from optbench.logs.sheet import sheet_of

_NAME = re.compile(r"run[-_](?P<run>.*?)-tag-(?P<tag>.+)", re.IGNORECASE)
_HEADER = ["wall_time", "step", "value"]


def _recognises(file: LogFile) -> bool:
    header = header_of(file)
    return header is not None and list(map(column_name, header.cells)) == _HEADER


def _read(file: LogFile) -> Iterator[LoggedRun]:
    name = _NAME.fullmatch(file.path.stem)
    metric = "value"
    if name:
        metric = name["tag"]
    for cells, delimiter in blocks_of(file):
        cells = cells.iloc[:, 1:].set_axis(["step", metric], axis=1)
        for run in runs_in(file, sheet_of(file, cells, delimiter)):
            if name:
                run.place = file.path.parent / name["run"]
            yield run


FORMAT = Format("TensorBoard's CSV", _recognises, _read)
