"""What a check found."""

from collections.abc import Callable
from dataclasses import dataclass

from optbench.common.errors import describe_crash

Finding = tuple[bool | None, str]


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool | None  # None where it could not be tried
    detail: str


def attempt(name: str, check: Callable[[], Finding]) -> Outcome:
    """A crash fails this check, and the next is still made."""
    try:
        return Outcome(name, *check())
    except (Exception, SystemExit) as error:
        return Outcome(name, False, describe_crash(error))
