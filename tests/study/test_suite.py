"""The suite and the baselines that it ships."""

import json
import re

import numpy as np
import pytest
from support import ROOT

import optbench
from optbench.report import exports
from optbench.study.baselines import open_baselines
from optbench.study.guides import guides
from optbench.study.plan import Plan

SHIPPED = ROOT / "recipes/baselines/suite"
PAGE = (ROOT / "docs/reference/suite.md").read_text()


@pytest.fixture(scope="module")
def results():
    return optbench.load_results(SHIPPED)


@pytest.fixture(scope="module")
def finals(results):
    rows = results.metrics.query("phase == 'final'")
    return rows.groupby(["workload", "optimizer", "seed"], sort=False).val_loss.last()


@pytest.mark.slow
def test_the_recipe_asks_for_exactly_the_shipped_runs(results):
    plan = Plan(optbench.load_recipe("suite"))
    (study,) = open_baselines(plan.recipe)
    plan.searches.guide_by(guides(plan, [study]))
    records = {run_id: study.trainings(run_id)[-1][0] for run_id in study.result_hashes}
    assert {spec.run_id for spec in plan.runs(records.get)} == set(results.runs.run_id)
    assert len(results.runs.query("phase == 'final' and status == 'finished'")) == 4 * 8 * 10
    assert min(task.steps for task in plan.tasks.values()) >= 200


def test_the_shipped_study_is_small_and_names_no_folder():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) <= 5e6
    assert not re.search(r'"/\w', (SHIPPED / "study.json").read_text())


def test_each_workload_separates_optimizers_and_they_do_not_agree(finals):
    by_optimizer, orders = finals.groupby(["workload", "optimizer"]), set()
    for workload in finals.index.unique("workload"):
        means, noise = by_optimizer.mean()[workload], by_optimizer.std()[workload].median()
        separation = np.ptp(means) / noise
        assert separation > 4
        assert re.search(rf"^\| `{workload}` .* \| {separation:.0f} \|$", PAGE, re.MULTILINE)
        orders.add(tuple(means.sort_values().index))
    assert len(orders) == 4


def test_the_docs_show_the_shipped_results(results, finals):
    study = json.loads(json.dumps(results.study))
    for workload in study["workloads"].values():
        for optimizer in workload["optimizers"].values():
            optimizer["shipped"] = True
    marked = type(results)(results.runs, results.metrics, study)
    table = exports.export(optbench.compare(marked), "markdown").split("\n\n")[2]
    assert len(table.splitlines()) == 2 + 8 and table in PAGE
    for label in ("muon", "soap", "lion", "sophia_h", "adamw"):
        assert f"| {finals['llama', label].mean():.3f} (" in PAGE


@pytest.mark.slow
def test_the_gpu_suite_has_the_same_optimizers_and_passes_a_dry_run(cli):
    images = [f"--set=workloads.{name}.data.type=digits" for name in ("cnn", "vit")]
    plan = cli("run", "gpu/suite", "--dry-run", "--only", "adamw", "--format", "json", *images)
    assert [x["parameters"] > 1e6 for x in plan.json["workloads"]] == [True] * 4
    ours, large = map(optbench.load_recipe, ("suite", "gpu/suite"))
    assert ours.entries == large.entries and large.tuned_baselines is None
