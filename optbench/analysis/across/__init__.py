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
        sections = []
        for name, part in _PARTS.items():
            is_shown = len(findings) > 1 or name == "ranking"
            if not entries[name] or not is_shown:
                continue
            section = part.section(entries[name], findings)
            if section:
                sections.append(section)
        return cls(entries, sections)

    @property
    def summary(self) -> str:
        return " ".join(section.headline for section in self.sections)

    @property
    def warnings(self) -> list[ResultWarning]:
        warnings: list[ResultWarning] = []
        for section in self.sections:
            warnings += section.warnings
        return warnings

    def to_dict(self) -> dict[str, Any]:
        """The JSON output's `across`."""
        across: dict[str, Any] = {}
        for name, entries in self.entries.items():
            across[name] = [asdict(entry) for entry in entries]
        across["summary"] = self.summary
        across["warnings"] = [warning.to_json() for warning in self.warnings]
        return across


def columns(across: dict[str, Any], workload: str, optimizer: str) -> dict[str, Any]:
    """What the JSON's `across` says of one row of a flat table. The keys are always the same."""
    cells = {}
    for name, part in _PARTS.items():
        if part is budgets:  # its entries are not about an optimizer
            continue
        own_entry = {}
        for entry in across[name]:
            if entry["optimizer"] == optimizer and workload in entry["workloads"]:
                own_entry = entry
                break
        for field in fields(part.Entry):
            if field.name not in _NOT_COLUMNS:
                cells[f"{name}_{field.name}"] = own_entry.get(field.name)
    warnings = [f"[{warning['code']}] {warning['message']}" for warning in across["warnings"]]
    cells["across_summary"] = across["summary"]
    cells["across_warnings"] = " ".join(warnings)
    return cells
