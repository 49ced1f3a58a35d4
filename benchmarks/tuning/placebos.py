"""Whether the suite is fooled by an optimizer that is only AdamW or Muon in disguise."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import optbench
from benchmarks.measure import Figure
from benchmarks.tuning import disguises


def own_disguises() -> list[str]:
    """The types in disguises.py. Each name begins with that of the optimizer that it hides."""
    return [f"{disguises.__file__}:{name}" for name in disguises.__all__]


def placebos(folder: Path, types: Sequence[str]) -> Iterator[Figure]:
    """Each type is AdamW in disguise, or Muon if its name begins with that word."""
    fooled = 0
    for kind in types:
        label = kind.rpartition(":")[2]
        original = "adamw"
        if label.startswith("muon"):
            original = "muon"
        # One at a time, so that no correction for several newcomers shields it.
        recipe = optbench.load_recipe("suite", {f"optimizers.{label}": {"type": kind}})
        results = optbench.run(recipe, results=folder)
        comparison = optbench.compare(results, baseline=original).to_dict()
        (overall,) = [row for row in comparison["across"]["overall"] if row["optimizer"] == label]
        gaps = []
        for workload in comparison["workloads"]:
            rows = {row["optimizer"]: row for row in workload["rows"]}
            gaps.append((rows[label]["mean"] - rows[original]["mean"]) / rows[original]["sd"])
        fooled += overall["verdict"] == "better"
        detail = f"{overall['verdict']}; by workload " + ", ".join(f"{gap:.1f}" for gap in gaps)
        mean_gap = sum(gaps) / len(gaps)
        yield Figure(f"{label} above {original}", mean_gap, "seed deviations", detail=detail)
    yield Figure("Disguises that are called better", fooled, f"of {len(types)}", floor=0)
