"""A reason to withhold a verdict, and how it is put into words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from optbench.common.phrases import listing


@dataclass(frozen=True)
class Flaw:
    """Something about the runs that could explain one side's lead.

    The reason calls the two sides "it" and "the baseline", so that it holds under display names.
    """

    code: str
    reason: str
    remedy: str
    where: str = ""  # the workloads, if the verdict is over several


def clause(labels: Sequence[str], flaw: Flaw, lacks: str = "verdict") -> str:
    """Why these optimizers have no verdict, and what would give them one."""
    verb = "has"
    reason = flaw.reason
    if len(labels) > 1:
        verb = "have"
        if reason.startswith("it "):
            reason = "each " + reason.removeprefix("it ")
    if flaw.where:
        reason = f"on {flaw.where} {reason}"
    return f"{listing(labels)} {verb} no {lacks}, because {reason} ({flaw.remedy})"


def sentence(label: str, flaw: Flaw) -> str:
    """The value of the field `withheld`."""
    return clause([label], flaw) + "."


def clauses(flaws: Mapping[str, Flaw]) -> list[str]:
    """A clause for each distinct flaw, with all the optimizers that it concerns."""
    labels: dict[Flaw, list[str]] = {}
    for label, flaw in flaws.items():
        labels.setdefault(flaw, []).append(label)
    return [clause(own, flaw) for flaw, own in labels.items()]
