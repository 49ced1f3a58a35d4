"""A comparison in 80 columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from optbench.analysis.across import ranking
from optbench.analysis.across.grouping import labels_of
from optbench.analysis.across.section import Section
from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.analysis.headline import headline
from optbench.common.grouping import grouped
from optbench.common.phrases import listing
from optbench.common.warnings import ResultWarning
from optbench.report import columns
from optbench.report.tables import numeric_columns, printable

Note = TypeVar("Note")
# Warnings about a shipped baseline that were known when it was shipped.
_OF_TUNING = ("not_converged", "tuning_noise", "ranking_flip", "mostly_clipped")
_FEW_WORKLOADS = 3  # with more, the answer would be screens away from the top
_STYLES = {"better": "green", "worse": "red", "diverged": "red"}


def print_comparison(console: Console, comparison: Comparison) -> None:
    sections, ranked = (
        {x.name: x for x in comparison.across.sections},
        ranking.ranked(comparison.findings),
    )
    others = [finding for finding in comparison.findings if finding not in ranked]
    if ranked:
        _print_ranking(console, sections.pop("ranking"), ranked)
        if others:
            console.print()
        elif overall := sections.pop("overall", None):  # the ranking has its verdicts
            _print_notes(console, overall.warnings, [], "")
    if len(others) > _FEW_WORKLOADS and sections and not ranked:
        _print_wrapped(console, comparison.across.summary, "bold", indent="")
        console.print()
    if others:
        _print_workloads(console, replace(comparison, findings=others))
    for section in sections.values():
        console.print()
        console.print(section.title, style="bold")
        _print_wrapped(console, section.headline, indent="")
        for table in section.tables:
            print_table(console, *table)
        console.print()
        _print_notes(console, section.warnings, [section.note], "")


def _print_ranking(console: Console, section: Section, findings: list[Finding]) -> None:
    """The baselines' own tables would push the answer off the screen, so they are left out."""
    _print_wrapped(console, section.headline, "bold", indent="")
    print_table(console, *section.tables[0])
    console.print()
    _print_wrapped(console, section.note, indent="")
    shipped = ranking.shipped_labels(findings)
    for label in (label for label in labels_of(findings) if label not in shipped):
        print_table(console, *columns.newcomer(findings, label))
        console.print()
        for note in columns.newcomer_notes(findings, label):
            _print_wrapped(console, note)
    for finding in findings:
        _print_notes(console, [], finding.terms, f"{finding.run_set.name}: ")
    for warning in _in_brief(findings, shipped):
        _print_notes(console, [warning], [], "")
    warnings = (x for finding in findings for x in finding.warnings if x.optimizer not in shipped)
    if any("--set" in warning.message for warning in warnings):
        _print_wrapped(console, "A `--set` of `tune` or `seeds` also trains the baselines further.")


def _in_brief(findings: list[Finding], shipped: list[str]) -> Iterator[ResultWarning]:
    """Each warning once, with its workloads. Those on the baselines' tuning are only named."""
    found = [(x.run_set.name, warning) for x in findings for warning in x.unshown_warnings]
    known = [(name, x) for name, x in found if x.optimizer in shipped and x.code in _OF_TUNING]
    for same in grouped((pair for pair in found if pair not in known), lambda pair: pair[1]):
        names, warning = listing([name for name, _ in same]), same[0][1]
        yield replace(warning, message=f"{names}: {warning.message}")
    for alike in grouped(known, lambda pair: pair[1].code):
        places = "; ".join(
            f"{own[0][1].optimizer} on {listing([name for name, _ in own])}"
            for own in grouped(alike, lambda pair: pair[1].optimizer)
        )
        yield ResultWarning(alike[0][1].code, None, f"Of the baselines, {places}. See the report.")


def _print_workloads(console: Console, comparison: Comparison) -> None:
    if columns.varies_only_workloads(comparison):
        for part in columns.in_two(columns.across_workloads(comparison)):
            print_table(console, *part)
        console.print()
        for finding in comparison.findings:
            prefix = f"{finding.run_set.name}: "
            _print_notes(console, finding.unshown_warnings, columns.asides(finding), prefix)
        return
    findings = comparison.findings
    remarks = _common([columns.remarks(finding) for finding in findings])
    warnings = _common([finding.unshown_warnings for finding in findings])
    for index, finding in enumerate(findings):
        if index:
            console.print()
        shared, differing = columns.effort(finding)
        name = (printable(finding.run_set.name), "bold")
        console.print(Text.assemble(name, f" ({shared})" if shared else ""))
        _print_wrapped(console, headline(finding), indent="")
        print_table(console, *columns.verdicts(finding))
        print_table(console, *columns.speedups(finding))
        names = (*differing, "seeds needed", "steps to target", "seconds to target")
        print_table(console, *columns.table(finding, *names, "ms per step"))
        console.print()
        for note in (columns.target_text(finding), *columns.remarks(finding)):
            _print_wrapped(console, "" if note in remarks else note)
        own = [warning for warning in finding.unshown_warnings if warning not in warnings]
        _print_notes(console, own, columns.exceptions(finding), "")
    if remarks or warnings:
        console.print()
        console.print("On every workload", style="bold")
        _print_notes(console, warnings, remarks, "")


def _common(notes: list[list[Note]]) -> list[Note]:
    """What many workloads would each say in the same words."""
    many = len(notes) > _FEW_WORKLOADS
    return [note for note in notes[0] if many and all(note in own for own in notes)]


def _print_notes(
    console: Console, warnings: Sequence[ResultWarning], notes: list[str], prefix: str
) -> None:
    for note in notes:
        _print_wrapped(console, prefix + note)
    for warning, following in zip_longest(warnings, warnings[1:]):
        message = warning.message
        fault, _, remedy = message.rpartition(". ")
        # Warnings in a row that have one remedy give it once, at the end.
        if (
            following
            and following.code == warning.code
            and following.message.endswith(f". {remedy}")
        ):
            message = f"{fault}."
        _print_wrapped(console, f"warning [{warning.code}]: {prefix}{message}", "yellow")


def print_table(console: Console, header: list[str], cells: list[list[str]]) -> None:
    """Rich narrows the widest column first, so a long label is folded before any number."""
    if len(header) < 2:
        return
    cells = [[printable(cell) for cell in row] for row in cells]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    # Rich would fold the widest column, which matters less if that is so for its heading.
    if max(widths, default=0) >= max(map(cell_len, header)):
        widths = [max(x, cell_len(name)) for x, name in zip(widths, header, strict=True)]
    if sum(widths) + 2 * (len(widths) - 1) > console.width:
        # Intervals and remarks move to a second line, before any label is folded.
        cells = [[label, *(re.sub(r" (?=[\[(])", "\n", c) for c in row)] for label, *row in cells]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name, right in zip(header, numeric_columns(header, cells), strict=True):
        justify: JustifyMethod = "right" if right else "left"
        table.add_column(Text(printable(name)), justify=justify, overflow="fold")
    for label, *others in cells:
        table.add_row(Text(label), *(Text(cell, _STYLES.get(cell, "")) for cell in others))
    console.print()
    for line in console.render_lines(table, pad=False):
        # Rich pads the last column, which shows once the table is pasted or diffed.
        while line and not line[-1].text.strip():
            line.pop()
        last = [segment._replace(text=segment.text.rstrip()) for segment in line[-1:]]
        console.print(Segments([*line[:-1], *last, Segment.line()]))


def _print_wrapped(console: Console, text: str, style: str = "", indent: str = "  ") -> None:
    """Wrap between words, but never inside backticks, which hold something to copy."""
    lines: list[str] = []
    for word in re.findall(r"(?:`[^`]*`|\S)+", printable(text)):
        if lines and cell_len(f"{lines[-1]} {word}") <= console.width:
            lines[-1] += f" {word}"
        else:
            lines.append(indent + word if lines else word)
    if lines:
        console.print(Text("\n".join(lines), style), soft_wrap=True)
