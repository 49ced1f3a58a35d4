"""Files that look like logs and cannot be read. They are recognised so that they can be named."""

import re
from collections.abc import Callable
from typing import NoReturn

from optbench.logs.formats.interface import Format
from optbench.logs.log_file import LogFile

_PRINTED = re.compile(r"\b(epoch|step|iter\w*)\W{0,3}\d+.{0,200}loss\W{0,3}\d", re.IGNORECASE)
_SPACED = re.compile(r"^[# ]*(epoch|step) +[\w/ ]{0,200}loss[\w/ ]*\s+\d", re.I | re.MULTILINE)


def _unread(recognises: Callable[[LogFile], bool], message: str, hint: str) -> Format:
    def refuse(file: LogFile) -> NoReturn:
        raise file.refusal(message, hint)

    return Format("", recognises, refuse)


FORMATS = (
    _unread(
        lambda file: file.ends_in(".wandb"),
        "is in W&B's private format",
        "export the chart as CSV, and name that",
    ),
    _unread(
        lambda file: file.ends_in(".csv", ".tsv", ".jsonl") and "\0" in file.head[:200],
        "is not UTF-8 text",
        "save it as UTF-8",
    ),
    _unread(
        lambda file: file.ends_in(".csv", ".tsv", ".jsonl") and not file.head.strip(),
        "is empty",
        "wait for the run to write to it, or remove it",
    ),
    _unread(
        lambda file: bool(re.search(r"\.(csv|tsv|jsonl)\.(gz|bz2|xz|zst|zip)$", file.path.name)),
        "is compressed",
        "unpack it if it is a log",
    ),
    _unread(
        lambda file: file.ends_in(".csv", ".txt", ".dat") and bool(_SPACED.search(file.head)),
        "has only spaces between its columns",
        "save it with commas or tabs",
    ),
    _unread(
        lambda file: file.ends_in(".log", ".txt", ".out") and bool(_PRINTED.search(file.head)),
        "is printed text in no known format",
        "log to CSV, JSON lines or TensorBoard",
    ),
)
