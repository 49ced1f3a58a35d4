"""The brief level of the document: the answer first, and what is repeated said once."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

from optbench.analysis.across import ranking
from optbench.analysis.across.grouping import labels_of
from optbench.analysis.across.section import Section
from optbench.analysis.comparison import Comparison
from optbench.analysis.finding import Finding
from optbench.common.grouping import grouped
from optbench.common.phrases import listing
from optbench.common.warnings import ResultWarning
from optbench.report import columns, remarks, sections
from optbench.report.presentation import PLAIN

Item = TypeVar("Item")
# Warnings about a shipped baseline that were known when it was shipped.
_OF_TUNING = ("not_converged", "tuning_noise", "ranking_flip", "mostly_clipped")
_FEW_WORKLOADS = 3  # with more, the answer would be screens away from the top


def sections_of(comparison: Comparison) -> list[Section]:
    """Any ranking, the workloads that it does not cover, and the other answers across them."""
    across = {section.name: section for section in comparison.across.sections}
    ranked = ranking.ranked(comparison.findings)
    others = [finding for finding in comparison.findings if finding not in ranked]
    content = []
    if ranked:
        content += _ranking(across.pop("ranking"), ranked)
        if not others and "overall" in across:  # the ranking has its verdicts
            content.append(Section("overall", warnings=across.pop("overall").warnings))
    elif across and len(others) > _FEW_WORKLOADS:
        content.append(Section("summary", headline=comparison.across.summary))
    if sections.varies_only_workloads(others):
        content.append(_overview(others))
    elif others:
        content += _workloads(others)
    content += across.values()
    return [section._replace(warnings=_remedies_once(section.warnings)) for section in content]


def _ranking(answer: Section, findings: list[Finding]) -> list[Section]:
    """The ranking and a table for each newcomer. The baselines' own would fill the screen."""
    content = [answer._replace(title="")]
    shipped = ranking.shipped_labels(findings)
    for label in labels_of(findings):
        if label not in shipped:
            table = columns.newcomer(findings, label)
            sentences = remarks.on_newcomer(findings, label)
            content.append(Section("newcomer", tables=[table], remarks=sentences))
    terms = []
    messages = []
    for finding in findings:
        terms += [f"{finding.run_set.name}: {sentence}" for sentence in finding.terms]
        messages += [own.message for own in finding.warnings if own.optimizer not in shipped]
    content.append(Section("terms", remarks=terms, warnings=_each_once(findings, shipped)))
    if any("--set" in message for message in messages):
        hint = "A `--set` of `tune` or `seeds` also trains the baselines further."
        content.append(Section("hint", remarks=[hint]))
    return content


def _each_once(findings: list[Finding], shipped: list[str]) -> list[ResultWarning]:
    """Each warning once, with its workloads. Those on the baselines' tuning are only named."""
    workloads_of: dict[ResultWarning, list[str]] = {}
    known = []
    for finding in findings:
        for warning in finding.unshown_warnings:
            if warning.optimizer in shipped and warning.code in _OF_TUNING:
                known.append(replace(warning, workload=finding.run_set.name))
            else:
                workloads_of.setdefault(warning, []).append(finding.run_set.name)
    warnings = []
    for warning, names in workloads_of.items():
        warnings += sections.located([warning], listing(names))
    for alike in grouped(known, lambda warning: warning.code):
        places = []
        for own in grouped(alike, lambda warning: warning.optimizer):
            names = [str(warning.workload) for warning in own]
            places.append(f"{own[0].optimizer} on {listing(names)}")
        message = f"Of the baselines, {'; '.join(places)}. See the report."
        warnings.append(ResultWarning(alike[0].code, None, message))
    return warnings


def _overview(findings: list[Finding]) -> Section:
    section = sections.overview(findings, PLAIN)
    return section._replace(warnings=[warning for warning in section.warnings if not warning.shown])


def _workloads(findings: list[Finding]) -> list[Section]:
    """A section for each workload, and a last one for what they would all say."""
    common_remarks = _common([remarks.on_tables(finding) for finding in findings])
    common_warnings = _common([finding.unshown_warnings for finding in findings])
    content = []
    for finding in findings:
        section = sections.workload(finding)
        effort, differing = columns.effort(finding)
        content.append(
            section._replace(
                subtitle=effort,
                beside=columns.table(finding, *differing, "seeds needed", *sections.TIME_COLUMNS),
                remarks=[remark for remark in section.remarks if remark not in common_remarks],
                warnings=[own for own in finding.unshown_warnings if own not in common_warnings],
            )
        )
    if common_remarks or common_warnings:
        content.append(
            Section("common", "On every workload", remarks=common_remarks, warnings=common_warnings)
        )
    return content


def _common(by_workload: list[list[Item]]) -> list[Item]:
    """What many workloads would each say in the same words."""
    if len(by_workload) <= _FEW_WORKLOADS:
        return []
    return [item for item in by_workload[0] if all(item in own for own in by_workload)]


def _remedies_once(warnings: Sequence[ResultWarning]) -> list[ResultWarning]:
    """Of warnings in a row that end in the same remedy, only the last keeps it."""
    shortened = []
    for warning, following in zip_longest(warnings, warnings[1:]):
        fault, _, remedy = warning.message.rpartition(". ")
        same_code = following is not None and following.code == warning.code
        if same_code and following.message.endswith(f". {remedy}"):
            shortened.append(replace(warning, message=f"{fault}."))
        else:
            shortened.append(warning)
    return shortened
