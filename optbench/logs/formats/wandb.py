"""W&B's export of a chart, which has a column `RUN - METRIC` for each run."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from optbench.common.warnings import warn
from optbench.logs import columns
from optbench.logs.formats.csv_table import blocks_of, header_of
from optbench.logs.formats.interface import Format
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import Curve, LoggedRun
from optbench.logs.numerals import numbers
from optbench.logs.sheet import Sheet

_BANDS = ("__min", "__max")


def _recognises(file: LogFile) -> bool:
    header = header_of(file)
    return header is not None and all(" - " in cell for cell in header.cells[1:])


def _read(file: LogFile) -> Iterator[LoggedRun]:
    for cells, delimiter in blocks_of(file):
        headers = [str(name).strip() for name in cells.columns]
        if not columns.progress([file.renamed(headers[0])]):
            message = f"is charted against `{headers[0]}`, which counts no steps"
            raise file.refusal(message, "export it against Step, or add `--rename THEIRS=step`")
        # W&B lets two runs have one name, so the columns are numbered.
        names = [f"{header} (column {i + 1})" for i, header in enumerate(headers)]
        sheet = Sheet(file.path, cells.set_axis(names, axis=1), delimiter)
        steps = numbers(sheet, names[0], counts=True).to_numpy()
        seen: Counter[str] = Counter()
        for i, header in enumerate(headers[1:], 1):
            run, _, metric = header.rpartition(" - ")
            if metric.lower().endswith(_BANDS) or metric == "_step":
                continue
            values = numbers(sheet, names[i]).to_numpy()
            band = headers[i + 1 : i + 2] == [f"{header}__MIN"]
            if band and not np.array_equal(values, numbers(sheet, names[i + 1]), equal_nan=True):
                warn(
                    "assumed",
                    f"{file.path}: `{run}` is a mean over runs or steps, so it counts as one run; "
                    "switch off the chart's grouping and smoothing, and export it again",
                )
            place = file.path.parent / run.replace("/", "_")
            if headers.count(header) > 1:
                place /= f"version_{seen[header]}"
            seen[header] += 1
            logged = ~np.isnan(values) & np.isfinite(steps)
            yield LoggedRun(place, {file.renamed(metric): Curve.of(steps[logged], values[logged])})


FORMAT = Format("W&B's export", _recognises, _read)
