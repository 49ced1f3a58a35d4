"""A CSV file with a row per step or epoch, as Lightning, Keras, timm and Ultralytics write."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import pandas as pd

from optbench.common.errors import InputError
from optbench.common.metrics import guess_goal
from optbench.logs import columns, delimited
from optbench.logs.formats.interface import Format
from optbench.logs.formats.trainer_table import runs_in
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import LoggedRun
from optbench.logs.sheet import sheet_of


@lru_cache(maxsize=1)  # several formats ask about one file in turn
def header_of(file: LogFile) -> delimited.Header | None:
    """Its header, if that names a column of progress, or else, in a .csv file, a metric."""
    if not file.ends_in(".csv", ".tsv", ".txt", ".log", ".tab", "") or file.head.startswith("PAR1"):
        return None
    header = delimited.find_header(file, file.head, [columns.PROGRESS, ["optimizer"]])
    if header is None:
        return None
    names = [file.renamed(cell) for cell in header.cells]
    named_as_a_table = file.ends_in(".csv", ".tsv")
    if columns.progress(names):
        is_log = named_as_a_table or header.fits_below or "optimizer" in names
    else:
        is_log = named_as_a_table and header.fits_below and header.names_a_metric
    if not is_log:
        return None
    return header


def blocks_of(file: LogFile) -> Iterator[tuple[pd.DataFrame, str]]:
    """The cells under each of the file's headers, with their delimiter."""
    header = header_of(file)
    assert header is not None
    is_empty = True
    for cells in delimited.read_blocks(file, header):
        yield cells, header.delimiter
        is_empty = False
    if is_empty:
        raise _no_rows(file)


def _no_rows(file: LogFile) -> InputError:
    return file.refusal("has no row with a step and a value", "wait for the run, or remove it")


def _read(file: LogFile) -> list[LoggedRun]:
    runs: list[LoggedRun] = []
    for cells, delimiter in blocks_of(file):
        sheet = sheet_of(file, cells, delimiter)
        # Keras' `history`, saved through pandas, has a row for each epoch and no column for it.
        if all(guess_goal(name) or name in ("lr", "learning_rate") for name in sheet.cells):
            sheet = replace(sheet, cells=sheet.cells.assign(epoch=range(len(cells))))
        # Only Ultralytics is known to write its running time under so plain a name.
        aliases = {}
        if any(name.startswith("metrics/") for name in sheet.cells):
            aliases = {"time": "train_seconds"}
        runs += runs_in(file, sheet, aliases)
    if not any(run.curves for run in runs):
        raise _no_rows(file)
    return runs


FORMAT = Format("CSV", lambda file: header_of(file) is not None, _read)
