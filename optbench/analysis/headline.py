"""One workload's verdicts in a few sentences, with everything that must be quoted beside them."""

from optbench.analysis import search_noise, wording
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.common.phrases import listing


def headline(finding: Finding) -> str:
    """The verdicts, and then whatever else could have decided them."""
    text = wording.headline(finding.question, finding.rows, finding.reservations)

    unsettled = _unsettled_rows(finding)
    if unsettled:
        # The remedy is an option to type, so it needs the recipe's labels.
        original = finding.original or finding
        remedy = search_noise.cheapest_remedy(original, _unsettled_rows(original))
        text += wording.luck(unsettled, remedy)

    sentences = [text]
    for _, where_it_ends in finding.other_lengths():
        sentences.append(f"But {where_it_ends}.")

    decided = [row for row in finding.rows if row.verdict in ("better", "worse")]
    searched = finding.tuned or finding
    at_edge = [label for label in finding.behind(decided) if searched.edges.get(label)]
    if at_edge:
        sentences.append(f"But {listing(at_edge)} may do better beyond the range searched.")

    sentences += finding.selecting
    sentences += finding.terms
    return " ".join(sentences)


def _unsettled_rows(finding: Finding) -> list[Row]:
    """The rows that have a verdict at the selected settings, but none for the optimizer."""
    return [row for row in finding.rows if row.verdict != row.verdict_at_settings]
