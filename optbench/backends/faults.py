"""Telling an objection to a run's settings from a fault that may pass. Needs no JAX."""

import re
from collections.abc import Iterator

from optbench.common.errors import MissingDataError, OptbenchError, TooLargeError
from optbench.recipe.arguments import SettingError
from optbench.store.records import Record

_PASSING_TYPES = (MemoryError, OSError, EOFError, ImportError, TooLargeError, MissingDataError)
# XLA and PyTorch raise one type for everything, and of a callback's error only the text is kept.
_PASSING_WORDS = re.compile(
    r"out ?of ?memory|MemoryError|\bOOM\b|resource.exhausted|allocat|bad_alloc|no space left"
    r"|disk (is )?full|quota|\[Errno|OSError|timed? ?out|deadline.exceeded|unavailable|connection"
    r"|pre-?empt|can't start new thread|CUDA.error|NCCL|(CUBLAS|CUDNN|CUSOLVER)_STATUS",
    re.IGNORECASE,
)


class SuspectedRefusal(Record):
    """A failed run whose error does not look like a passing fault. It is stored like any other."""


def may_pass(error: BaseException) -> bool:
    """Whether it speaks of the machine, so that the same run may well work later."""
    if type(error) is OptbenchError:  # such as a failure on another host
        return True
    for link in _with_causes(error):
        if isinstance(link, _PASSING_TYPES):
            return True
        if _PASSING_WORDS.search(f"{type(link).__name__} {link}"):
            return True
    return False


def is_objection(error: BaseException) -> bool:
    """Whether the optimizer's own code raised it, rather than optbench's checks of the recipe."""
    return not isinstance(error, SettingError) or error.__cause__ is not None


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or link.__context__
