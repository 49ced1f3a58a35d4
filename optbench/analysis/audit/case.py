"""What every check is given."""

from dataclasses import dataclass

from optbench.analysis.rows import Row
from optbench.analysis.tuning import Search
from optbench.analysis.workload import Question, Workload


@dataclass(frozen=True)
class Case:
    workload: Workload
    question: Question
    rows: dict[str, Row]
    searches: dict[str, Search]
