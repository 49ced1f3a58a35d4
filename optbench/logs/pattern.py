"""`--pattern`, which takes a run's workload, label, seed and trial from its path."""

import re
from dataclasses import dataclass

from optbench.common.errors import InputError, suggest
from optbench.logs.columns import KEYS, column_name

_EXAMPLE = "write, say, `--pattern '{optimizer}/seed{seed}'`"


@dataclass(frozen=True)
class Pattern:
    text: str
    regex: re.Pattern[str]

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        """`{name}` takes a column and `*` anything, both within one part of a path."""
        pieces = []
        fields = []
        for piece in re.split(r"(\{[^{}]*\}|\*)", text.replace("\\", "/").strip().strip("/")):
            if piece in ("*", "{}"):
                pieces.append("[^/]*")
            elif piece.startswith("{") and piece.endswith("}"):
                name = column_name(piece[1:-1])
                if name in fields:
                    hint = "write `*` for one of them"
                    raise InputError(f"`{piece}` comes twice", hint, "--pattern")
                if name not in KEYS:
                    raise InputError(f"`{piece}` is not a column", suggest(name, KEYS), "--pattern")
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
