"""Which labels are the settings of one optimizer's sweep."""

import re
from collections.abc import Iterable

from optbench.common.grouping import grouped

_START = r"(?<![^\W_])(?<!\d\.)"
_END = r"(?![^\W_]|\.\d)"
_NAME = (
    r"(?:base|max|peak)?[-_]?lr0?|blr|learning[-_ ]?rate|wd|weight[-_ ]?decay|eps(?:ilon)?|rho"
    r"|mom(?:entum)?|b(?:eta)?[12]|beta|bs|batch(?:[-_]?size)?|warmup|clip|dropout"
)
_NUMBER = r"(?:\d+(?:[.p]\d+)?|\.\d+)(?:e[-+]?\d+)?"
_SETTING = re.compile(
    # As `run_settings.label_with` writes them, then by a usual name, and then a bare rate.
    # A bare whole number may be a seed or a size.
    rf" [\w/]+=.*|{_START}(?:(?:{_NAME})[-_=: ]?{_NUMBER}|0[.p]\d+|\d(?:\.\d+)?e-\d+){_END}",
    re.IGNORECASE,
)
_SEPARATORS = re.compile(r"[-_/,;@()\[\] ]+")


def swept(labels: Iterable[str]) -> dict[str, str]:
    """The optimizer behind each label that differs from another only in its hyperparameters."""
    bases = {label: _without_settings(label) for label in labels}
    found: dict[str, str] = {}
    for group in grouped(bases, bases.get):
        if len(group) > 1 and bases[group[0]]:
            found |= dict.fromkeys(group, bases[group[0]])
    return found


def _without_settings(label: str) -> str:
    rest = _SETTING.sub("", label)
    return _SEPARATORS.sub(lambda match: match[0][0], rest).strip("-_/,;@([ ")
