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
_SCALARS = {int, float, str, type(None)}


def _recognises(file: LogFile) -> bool:
    if not file.ends_in(".jsonl", ".ndjson", ".json", ".txt", ".log"):
        return False
    lines = _OBJECT.findall(file.head[:20_000])[:20]
    # One object alone in a .json file is a summary or settings.
    if len(lines) == 1 and file.ends_in(".json"):
        return False
    names = {file.renamed(key) for key in _KEY.findall("".join(lines))}
    return columns.progress(names) is not None


def table_of(records: dict[int, dict[str, Any]]) -> pd.DataFrame:
    """Objects as rows. `{"val": {"loss": 1}}` gives the column `val/loss`."""
    rows = []
    for record in records.values():
        if not _SCALARS.issuperset(map(type, record.values())):
            record = _flat(record)
        rows.append(record)
    return pd.DataFrame(rows, index=list(records))


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and prefix.count("/") < 4:
            flat |= _flat(value, f"{prefix}{key}/")
        elif type(value) in _SCALARS:
            flat[prefix + key] = value
    return flat


def _integer(text: str) -> int | str:
    """pandas cannot hold an integer of any length."""
    if len(text) < 19:
        return int(text)
    return text


# pandas would take NaN for a missing value.
DECODER = json.JSONDecoder(parse_constant=lambda _: float("inf"), parse_int=_integer)


def _read(file: LogFile) -> Iterator[LoggedRun]:
    lines = file.text().split("\n")
    records = {}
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
