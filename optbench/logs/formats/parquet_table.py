"""A Parquet file with a row per step or epoch."""

from collections.abc import Iterator

from optbench.logs import columns
from optbench.logs.formats.interface import Format
from optbench.logs.formats.trainer_table import runs_in
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import LoggedRun
from optbench.logs.sheet import sheet_of


def names_in(file: LogFile) -> list[str]:
    """Its columns, without reading its rows, since it may be a data set."""
    from optbench.logs.parquet import column_names  # slow to import

    with file.reading():
        return [file.renamed(name) for name in column_names(file.path)]


def _read(file: LogFile) -> Iterator[LoggedRun]:
    from optbench.logs.parquet import read_parquet

    with file.reading():
        cells = read_parquet(file.path, file.path.read_bytes())
    return runs_in(file, sheet_of(file, cells, delimiter=None))


FORMAT = Format(
    "Parquet",
    lambda file: file.ends_in(".parquet", ".pq") and bool(columns.progress(names_in(file))),
    _read,
)
