"""Which workloads differ in one respect alone."""

import itertools
import json
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

from optbench.analysis.finding import Finding
from optbench.common.grouping import grouped

Facts = dict[tuple[str, str], Any]


def all_but(finding: Finding, *train: str, size: bool = False) -> Hashable:
    """What is known of a workload, less some keys of `train`, and perhaps the model's size."""
    run_set, question = finding.run_set, replace(finding.question, target=None, baseline="")
    if not run_set.design:
        if "batch_size" in train:
            batch_size = None
        else:
            batch_size = run_set.batch_size
        return question, batch_size, None if size else run_set.parameters
    settings = dict(run_set.design.settings)
    settings["train"] = {
        k: v for k, v in run_set.training.items() if k not in (*train, "eval_every")
    }
    if size:
        settings["model"] = settings.get("model", {}).get("type")
    # A label means one optimizer within a study, and may mean another in the next.
    return question, run_set.studies[0].name, json.dumps(settings, sort_keys=True)


def ladders(findings: Iterable[Finding], *train: str) -> list[list[Finding]]:
    """Workloads that differ in the model's size and these keys of `train`, the smallest first."""
    sized = sorted((x for x in findings if x.run_set.parameters), key=_size)
    groups = grouped(sized, lambda finding: all_but(finding, *train, size=True))
    parts = [part for group in groups for part in _parted(group, _facts)]
    # Two ladders of logs, such as those with and without μP, may differ in their names alone.
    parts = [part for group in parts for part in _parted(group, _words)]
    return [part for part in parts if 1 < len(part) == len(set(map(_size, part)))]


def _size(finding: Finding) -> int:
    return finding.run_set.parameters or 0


def _parted(group: list[Finding], facts_of: Callable[[Finding], Facts]) -> list[list[Finding]]:
    """A batch or a range may grow with the model. What differs at one size parts two ladders.

    So does a setting of the model that is no count, unless the size is set by it.
    """
    facts = {finding: facts_of(finding) for finding in group}
    keys = list(dict.fromkeys(key for own in facts.values() for key in own))
    twins = [(a, b) for a, b in itertools.combinations(group, 2) if _size(a) == _size(b)]
    apart = [k for k in keys if any(facts[a].get(k) != facts[b].get(k) for a, b in twins)]
    kinds = [
        key
        for key in keys
        if key[0] == "model" and any(type(x.get(key)) in (bool, str, float) for x in facts.values())
    ]

    def by(keys: list[tuple[str, str]]) -> list[list[Finding]]:
        return grouped(group, lambda finding: repr([facts[finding].get(key) for key in keys]))

    finer = by(apart + kinds)
    if len(finer) < len(group):
        return finer
    return by(apart)


def _words(finding: Finding) -> Facts:
    words = re.split(r"[-_/ ]", finding.run_set.name)
    return {("name", str(place)): word for place, word in enumerate(words)}


def _facts(finding: Finding) -> Facts:
    run_set = finding.run_set
    if run_set.design:
        model = run_set.design.settings.get("model", {})
    else:
        model = {}
    return {
        ("train", "batch_size"): run_set.batch_size,
        **{("model", key): value for key, value in model.items()},
        **{("optimizer", label): x.id for label, x in run_set.optimizers.items() if x.id},
    }


def labels_of(findings: Iterable[Finding]) -> list[str]:
    return list(dict.fromkeys(row.optimizer for finding in findings for row in finding.rows))
