"""How large an input may be. docs/reference/limits.md has the same numbers.

Each limit lies beyond what a workstation could hold or finish, so that it stops only mistakes.
"""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from optbench.common.errors import InputError

GB = 10**9


class Limit(NamedTuple):
    most: int
    what: str
    remedy: str

    def check(self, found: int, where: str | None, *, so_far: bool = False) -> None:
        """Refuse more than the limit. With `so_far`, the rest has not been counted."""
        if found <= self.most:
            return
        amount = f"{found:,} {self.what}"
        if so_far:
            amount = f"at least {amount}"
        raise InputError(f"has {amount}, and the limit is {self.most:,}", self.remedy, where)


THIN_LOG = "keep fewer evaluations or columns, or compare a few workloads at a time"
LOG_BYTES = Limit(4 * GB, "bytes", THIN_LOG)
LOG_DECODED_BYTES = Limit(16 * GB, "bytes once decoded", THIN_LOG)
LOG_ROWS = Limit(100_000_000, "rows", THIN_LOG)
LOG_CELLS = Limit(1_000_000_000, "cells", THIN_LOG)
LOG_COLUMNS = Limit(100_000, "columns", "give each evaluation a row, and each metric a column")
LOG_LINE = Limit(10_000_000, "characters in one line", "give each evaluation a line of its own")
_LABELS = "check that `optimizer` and `workload` hold names, and not a run's id or a number"
LOG_WORKLOADS = Limit(10_000, "workloads", _LABELS)
LOG_OPTIMIZERS = Limit(50_000, "optimizers over all workloads", _LABELS)

USE_TOKENS = "use a part of it, or read it as `type: text` with a `tokenizer`, or as `type: tokens`"
TEXT_BYTES = Limit(16 * GB, "bytes", USE_TOKENS)
UNBROKEN_TEXT = Limit(50_000_000, "characters in a row without a space", "set `unit: char`")
UNCUT_TEXT = Limit(
    50_000_000, "characters that the tokenizer must take at once", "store it as shorter documents"
)
JSON_LINE = Limit(GB, "bytes in one line", "give each document a line of its own")
DISTINCT_WORDS = Limit(50_000_000, "distinct words", USE_TOKENS)
# Several times the largest vocabulary in use. An id beyond it is a hash or a sentinel.
VOCABULARY = Limit(2**22, "words in its vocabulary", "set `vocab_size`, say to 50000")

FEWER_EXAMPLES = "use fewer or smaller examples"
ARRAY_BYTES = Limit(256 * GB, "bytes of arrays once loaded", FEWER_EXAMPLES)

# Each layer is traced and compiled on its own, so a mistyped depth would look like a hang.
MODEL_DEPTH = Limit(1_000, "layers", "use a shallower model")
MODEL_MODULES = Limit(10_000, "modules", "use a shallower model, or stack layers with `nn.scan`")
MODEL_PARAMETERS = Limit(10**11, "parameters", "check its sizes for a slip, or make it smaller")


@contextmanager
def within_memory(where: str, remedy: str) -> Iterator[None]:
    """Name the input that is within the limits, and still too large for this machine."""
    try:
        yield
    except MemoryError as error:
        # The frames hold what filled the memory, and even a message needs some.
        traceback.clear_frames(error.__traceback__)
        raise InputError(
            "does not fit in the memory that is available", f"allow more memory; or {remedy}", where
        ) from None
