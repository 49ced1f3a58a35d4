"""Parquet files, which can be thousands of times larger decoded than on disk."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.logs.columns import is_whole_loss
from optbench.logs.partitions import partitions


def read_parquet(path: Path, data: bytes) -> pd.DataFrame:
    """The cells of the columns that are not nested, by row number."""
    with _undamaged(path):
        table = _flat_table(pa.py_buffer(data), str(path))
        # Without pandas' metadata, columns that were saved as the index stay columns.
        plain = pa.table(list(map(_as_text, table.columns)), table.column_names)
        cells = _with_lost_losses(plain).to_pandas(use_threads=False)
        for name, steps in _ranges(table.schema).items():
            if len(steps) == len(cells) and name not in cells:
                cells[name] = steps
    for name, value in partitions(path).items():
        if name not in cells:
            cells[name] = value
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    return cells


def column_names(path: Path) -> list[str]:
    """Those that `read_parquet` would give, without reading the rows."""
    with _undamaged(path), path.open("rb") as file:
        schema = pq.read_schema(file)
        return [*schema.names, *_ranges(schema), *partitions(path)]


@contextlib.contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow's is an ArrowException too
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(
            f"is a damaged Parquet file ({error})", "write it again", str(path)
        ) from None


def _ranges(schema: pa.Schema) -> dict[str, range]:
    """pandas stores an evenly spaced index as a note, and not as a column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = {}
    for index in indexes:
        if isinstance(index, dict) and index["name"]:
            ranges[str(index["name"])] = range(index["start"], index["stop"], index["step"])
    return ranges


def _with_lost_losses(table: pa.Table) -> pa.Table:
    """NaN as infinity, where it means divergence: seldom, and in every loss at once.

    pandas takes NaN for a missing value, and some writers do mean that by it.
    """
    is_nan = {}
    for i, field in enumerate(table.schema):
        if pa.types.is_floating(field.type) and is_whole_loss(field.name):
            is_nan[i] = pc.is_nan(table[i].cast(pa.float64())).fill_null(False)
    first = next(iter(is_nan.values()), None)
    if not first:
        return table
    is_seldom = 0 < pc.mean(first).as_py() < 1 / 3
    if is_seldom and all(rows == first for rows in is_nan.values()):
        for i in is_nan:
            losses = pc.if_else(first, float("inf"), table[i].cast(pa.float64()))
            table = table.set_column(i, table.column_names[i], losses)
    return table


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Some writers store labels as bytes."""
    if pa.types.is_dictionary(column.type):
        kind = column.type.value_type
    else:
        kind = column.type
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(pa.large_string())
    return column


def _flat_table(data: pa.Buffer, where: str) -> pa.Table:
    file = pq.ParquetFile(data)
    names = dict.fromkeys(x.name for x in file.schema_arrow if not pa.types.is_nested(x.type))
    leaves = {i: leaf for i, leaf in enumerate(file.schema) if leaf.path in names}
    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    rows = sum(group.num_rows for group in groups)
    limits.LOG_ROWS.check(rows, where)
    limits.LOG_COLUMNS.check(len(leaves), where)
    limits.LOG_CELLS.check(rows * len(leaves), where)
    size = 0
    for decoded in _decoded_sizes(data, file.metadata, groups, leaves):
        size += decoded
        limits.LOG_DECODED_BYTES.check(size, where, so_far=True)
    # A thread that cannot start for lack of memory would abort the process.
    table = file.read(list(names), use_threads=False)
    table.validate(full=True)
    return table.select([i for i, x in enumerate(table.schema) if not pa.types.is_nested(x.type)])


def _decoded_sizes(
    data: pa.Buffer,
    metadata: pq.FileMetaData,
    groups: list[pq.RowGroupMetaData],
    leaves: dict[int, pq.ColumnSchema],
) -> Iterator[int]:
    """The bytes that the columns decode to, in parts, beginning with what the metadata tells."""
    coded = []
    prefixed = []
    for i, leaf in leaves.items():
        chunks = [group.column(i) for group in groups]
        yield sum(max(x.total_uncompressed_size, x.num_values * leaf.length) for x in chunks)
        encodings = " ".join({name for chunk in chunks for name in chunk.encodings})
        if leaf.physical_type == "BYTE_ARRAY" and "DELTA" in encodings:
            prefixed.append(leaf.path)
        elif leaf.physical_type == "BYTE_ARRAY" and "DICTIONARY" in encodings:
            coded.append(leaf.path)
    # The metadata counts a repeated text once. Its repeats are counted without being made, or,
    # where the encoding has no dictionary, are made a few at a time.
    file = pq.ParquetFile(data, metadata=metadata, read_dictionary=coded)
    for names, rows in ((coded, 2**16), (prefixed, 2**8)):
        if not names:
            continue
        for batch in file.iter_batches(rows, columns=names, use_threads=False):
            yield sum(map(_text_bytes, batch.columns))


def _text_bytes(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type):
        return column.nbytes
    return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
