"""Which workloads differ in one respect alone."""

import itertools
import json
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.common.grouping import grouped

Facts = dict[tuple[str, str], Any]


def all_but(finding: Finding, *train: str, size: bool = False) -> Hashable:
    """A key that workloads share if they differ only in these keys of `train`.

    With `size`, they may also differ in the size of their model.
    """
    run_set = finding.run_set
    question = replace(finding.question, target=None, baseline="")
    if not run_set.design:
        batch_size = None
        if "batch_size" not in train:
            batch_size = run_set.batch_size
        parameters = None
        if not size:
            parameters = run_set.parameters
        return question, batch_size, parameters

    ignored = (*train, "eval_every")
    settings = dict(run_set.design.settings)
    settings["train"] = {
        key: value for key, value in run_set.training.items() if key not in ignored
    }
    if size:
        settings["model"] = settings.get("model", {}).get("type")
    # A label means one optimizer within a study, and may mean another in the next.
    return question, run_set.studies[0].name, json.dumps(settings, sort_keys=True)


def ladders(findings: Iterable[Finding], *train: str) -> list[list[Finding]]:
    """Workloads that differ in the model's size and these keys of `train`, the smallest first."""
    sized = [finding for finding in findings if finding.run_set.parameters]
    sized.sort(key=_size)
    found = []
    for group in grouped(sized, lambda finding: all_but(finding, *train, size=True)):
        for same_settings in _split(group, _settings):
            # Two ladders of logs, such as those with and without μP, may differ in names alone.
            for ladder in _split(same_settings, _words_of_name):
                sizes = {_size(finding) for finding in ladder}
                if len(sizes) == len(ladder) > 1:
                    found.append(ladder)
    return found


def _size(finding: Finding) -> int:
    return finding.run_set.parameters or 0


def _split(group: list[Finding], facts_of: Callable[[Finding], Facts]) -> list[list[Finding]]:
    """Split workloads by the facts that tell one ladder from another.

    A batch or a range may grow with the model, so only a fact that differs at one size counts. So
    does a setting of the model that is no count, unless the size is set by it.
    """
    facts = {finding: facts_of(finding) for finding in group}
    differing = set()
    for one, other in itertools.combinations(group, 2):
        if _size(one) != _size(other):
            continue
        for key in facts[one].keys() | facts[other].keys():
            if facts[one].get(key) != facts[other].get(key):
                differing.add(key)
    model_kinds = set()
    for own in facts.values():
        for (section, name), value in own.items():
            if section == "model" and type(value) in (bool, str, float):
                model_kinds.add((section, name))

    def split_by(keys: set[tuple[str, str]]) -> list[list[Finding]]:
        return grouped(group, lambda finding: repr([facts[finding].get(key) for key in keys]))

    finer = split_by(differing | model_kinds)
    if len(finer) < len(group):
        return finer
    return split_by(differing)


def _words_of_name(finding: Finding) -> Facts:
    words = re.split(r"[-_/ ]", finding.run_set.name)
    return {("name", str(place)): word for place, word in enumerate(words)}


def _settings(finding: Finding) -> Facts:
    """The batch size, the model's settings and the optimizers' ids, as far as they are known."""
    run_set = finding.run_set
    facts: Facts = {("train", "batch_size"): run_set.batch_size}
    if run_set.design:
        for key, value in run_set.design.settings.get("model", {}).items():
            facts["model", key] = value
    for label, optimizer in run_set.optimizers.items():
        if optimizer.id:
            facts["optimizer", label] = optimizer.id
    return facts


def rows_of(findings: Iterable[Finding]) -> list[Row]:
    """The rows of every workload, one after the other."""
    rows = []
    for finding in findings:
        rows += finding.rows
    return rows


def labels_of(findings: Iterable[Finding]) -> list[str]:
    """Every optimizer of these workloads, in the order of first appearance."""
    return list(dict.fromkeys(row.optimizer for row in rows_of(findings)))
