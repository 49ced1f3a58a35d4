"""A Parquet table that is stored as a folder of parts, such as `runs.parquet/seed=3/0.parquet`."""

import re
from pathlib import Path
from urllib.parse import unquote

# As Spark, Arrow, DuckDB and Polars name the parts of a table.
_PART = re.compile(r"(part[-.]|[0-9a-f]{32}-|data_)?\d+[-._].*(?<=parquet)$")


def whole_table(path: Path) -> Path:
    """The folder that a Parquet file is one part of, or else the file."""
    depth = len(partitions(path))
    in_parts = depth or (_PART.match(path.name) and path.parent.suffix == ".parquet")
    if in_parts:
        return path.absolute().parents[depth]
    return path


def partitions(path: Path) -> dict[str, str]:
    """The columns of a partitioned Parquet folder, which only its folders' names hold."""
    if not _PART.match(path.name):
        return {}
    found = {}
    for folder in reversed(path.parent.parts):
        pair = re.fullmatch(r"([^=]+)=([^=]*)", folder)
        if not pair:
            break
        found[unquote(pair[1])] = unquote(pair[2]).replace("__HIVE_DEFAULT_PARTITION__", "")
    return found
