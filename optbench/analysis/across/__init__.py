"""What several workloads say together."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from optbench.analysis.across import budgets, critical_batch, overall, ranking, sizes, transfer
from optbench.analysis.across.section import Section
from optbench.analysis.finding import Finding
from optbench.common.warnings import ResultWarning

# By their names in the JSON. Each module finds its entries, and puts them into words.
_PARTS: dict[str, Any] = {
    "ranking": ranking,
    "overall": overall,
    "sizes": sizes,
    "transfer": transfer,
    "critical_batch": critical_batch,
    "budgets": budgets,
}
_NOT_COLUMNS = ("optimizer", "workloads", "points")


@dataclass(frozen=True, eq=False)
class Across:
    entries: dict[str, list[Any]]
    sections: list[Section]  # a single workload has at most a ranking

    @classmethod
    def of(cls, findings: Sequence[Finding]) -> "Across":
        entries = {name: part.entries(findings) for name, part in _PARTS.items()}
        found = [x for x in entries if entries[x] and (len(findings) > 1 or x == "ranking")]
        sections = [_PARTS[name].section(entries[name], findings) for name in found]
        return cls(entries, [section for section in sections if section])

    @property
    def summary(self) -> str:
        return " ".join(section.headline for section in self.sections)

    @property
    def warnings(self) -> list[ResultWarning]:
        return [warning for section in self.sections for warning in section.warnings]

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: list(map(asdict, own)) for name, own in self.entries.items()},
            "summary": self.summary,
            "warnings": [warning.to_json() for warning in self.warnings],
        }


def columns(across: dict[str, Any], workload: str, optimizer: str) -> dict[str, Any]:
    """What the JSON's `across` says of one row of a flat table. The keys are always the same."""
    found: dict[str, Any] = {}
    for name in [name for name, part in _PARTS.items() if part is not budgets]:
        own = (x for x in across[name] if x["optimizer"] == optimizer)
        entry: dict[str, Any] = next((x for x in own if workload in x["workloads"]), {})
        keys = [field.name for field in fields(_PARTS[name].Entry)]
        found |= {f"{name}_{key}": entry.get(key) for key in keys if key not in _NOT_COLUMNS}
    warnings = " ".join(f"[{x['code']}] {x['message']}" for x in across["warnings"])
    return found | {"across_summary": across["summary"], "across_warnings": warnings}
