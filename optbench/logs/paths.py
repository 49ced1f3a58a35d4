"""The columns that a path or a run's name spells out, by `--pattern` or as `seed=3`."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from optbench.common.errors import InputError, suggest
from optbench.logs.columns import KEYS
from optbench.logs.delimited import column_name

# As Spark, Arrow, DuckDB and Polars name the parts of a table.
_PART = re.compile(r"(part[-.]|[0-9a-f]{32}-|data_)?\d+[-._].*(?<=parquet)$")
_EXAMPLE = "write, say, `--pattern '{optimizer}/seed{seed}'`"


@dataclass(frozen=True)
class Pattern:
    text: str
    regex: re.Pattern[str]

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        """`{name}` takes a column and `*` anything, both within one part of a path."""
        pieces, fields = [], []
        for piece in re.split(r"(\{[^{}]*\}|\*)", text.replace("\\", "/").strip().strip("/")):
            if piece in ("*", "{}"):
                pieces.append("[^/]*")
            elif piece.startswith("{") and piece.endswith("}"):
                name = column_name(piece[1:-1])
                if name not in KEYS or name in fields:
                    fault = "comes twice" if name in fields else "is not a column"
                    if name in fields:
                        hint = "write `*` for one of them"
                    else:
                        hint = suggest(name, KEYS)
                    raise InputError(f"`{piece}` {fault}", hint, "--pattern")
                fields.append(name)
                pieces.append(f"(?P<{name}>[^/]+)")
            elif {"{", "}"} & set(piece):
                raise InputError(f"`{text}` has a brace without its partner", _EXAMPLE, "--pattern")
            else:
                pieces.append(re.escape(piece))
        if not fields:
            raise InputError(f"`{text}` names no column", _EXAMPLE, "--pattern")
        # The greedy start makes the last match count.
        return cls(text, re.compile(f"(?:.*/)?{''.join(pieces)}(?:/.*)?", re.IGNORECASE))

    def columns(self, *names: str) -> dict[str, str]:
        """What it takes from the first of a run's names that it fits."""
        for name in names:
            match = self.regex.fullmatch(name)
            if match:
                return match.groupdict()
        raise InputError(
            f"`{self.text}` does not fit {names[0]}",
            "write `*` for the parts that vary, or leave that run out",
            "--pattern",
        )


def whole_table(path: Path) -> Path:
    """The folder that a Parquet file is one part of, or else the file."""
    depth = len(partitions(path))
    in_parts = depth or (_PART.match(path.name) and path.parent.suffix == ".parquet")
    if in_parts:
        return path.absolute().parents[depth]
    return path


def partitions(path: Path) -> dict[str, str]:
    """The columns of a partitioned Parquet folder, which only its folders' names hold."""
    found = {}
    for part in reversed(path.parent.parts) if _PART.match(path.name) else ():
        pair = re.fullmatch(r"([^=]+)=([^=]*)", part)
        if not pair:
            break
        found[unquote(pair[1])] = unquote(pair[2]).replace("__HIVE_DEFAULT_PARTITION__", "")
    return found
