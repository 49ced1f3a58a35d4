"""A JSON object on each line, as DeiT, MAE and OpenMMLab write, and W&B's exported history."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from optbench.common import limits
from optbench.logs import columns, cut_off
from optbench.logs.formats.interface import Format
from optbench.logs.formats.trainer_table import runs_in
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import LoggedRun
from optbench.logs.sheet import sheet_of

_OBJECT = re.compile(r'(?:^|\r)[ \t]*(\{[ \t]*"[^\r\n]*\})[ \t\r]*(?=$|\r)', re.MULTILINE)
_RECORD = re.compile(r'^\s*\{\s*"|"\s*:\s*[-\d"]')
_KEY = re.compile(r'"([^"]{1,80})"\s*:\s*"?-?\d')


def _recognises(file: LogFile) -> bool:
    if not file.ends_in(".jsonl", ".ndjson", ".json", ".txt", ".log"):
        return False
    lines = _OBJECT.findall(file.head[:20_000])[:20]
    # One object alone in a .json file is a summary or settings.
    enough = len(lines) > file.ends_in(".json")
    return enough and bool(columns.progress({file.ours(x) for x in _KEY.findall("".join(lines))}))


def table_of(records: dict[int, dict[str, Any]]) -> pd.DataFrame:
    """Objects as rows. `{"val": {"loss": 1}}` gives the column `val/loss`."""
    rows = [
        _flat(record) if not _SCALARS.issuperset(map(type, record.values())) else record
        for record in records.values()
    ]
    return pd.DataFrame(rows, index=list(records))


_SCALARS = {int, float, str, type(None)}


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and prefix.count("/") < 4:
            flat |= _flat(value, f"{prefix}{key}/")
        elif type(value) in _SCALARS:
            flat[prefix + key] = value
    return flat


# pandas would take NaN for a missing value, and cannot hold an integer of any length.
DECODER = json.JSONDecoder(
    parse_constant=lambda _: float("inf"), parse_int=lambda x: int(x) if len(x) < 19 else x
)


def _read(file: LogFile) -> Iterator[LoggedRun]:
    lines, records = file.text().split("\n"), {}
    limits.LOG_ROWS.check(len(lines), str(file.path))
    for number, line in enumerate(lines, 1):
        if _RECORD.search(line, 0, 60):  # any other line is a title or printed text
            try:
                records[number] = dict(DECODER.decode(line))
            except (ValueError, TypeError, RecursionError):
                if number < len(lines):  # the last line may still be being written
                    raise file.refusal("is not JSON", "fix or delete this line", number) from None
                cut_off.warn_of_last_line(file.path)
    if records:
        yield from runs_in(file, sheet_of(file, table_of(records)))


FORMAT = Format("JSON lines", _recognises, _read)
