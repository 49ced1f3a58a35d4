"""Which workloads differ in one respect alone."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import TypeVar

from optbench.analysis.finding import Finding

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def all_but(finding: Finding, *train: str, size: bool = False) -> Hashable:
    """What is known of a workload, less some keys of `train`, and perhaps the model's size."""
    run_set, question = finding.run_set, replace(finding.question, target=None)
    if not run_set.design:
        batch_size = None if "batch_size" in train else run_set.batch_size
        return question, batch_size, None if size else run_set.parameters
    settings = dict(run_set.design.settings)
    settings["train"] = {
        k: v for k, v in run_set.training.items() if k not in (*train, "eval_every")
    }
    if size:
        settings["model"] = settings.get("model", {}).get("type")
    # A label means one optimizer within a study, and may mean another in the next.
    return question, run_set.studies[0].name, json.dumps(settings, sort_keys=True)


def labels_of(findings: Iterable[Finding]) -> list[str]:
    return list(dict.fromkeys(row.optimizer for finding in findings for row in finding.rows))
