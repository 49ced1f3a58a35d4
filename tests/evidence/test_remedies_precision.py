"""Runs on an accelerator multiply as precisely as the baselines that they are ranked against.

No accelerator takes part. Programs are lowered for one, or a CPU goes by the name of one.
"""

import re
import shutil

import jax
import numpy as np
import pytest
from support import SHARED, table, write_recipe

import optbench
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.devices.stacked import Stacked
from optbench.recipe.additions import load_with
from optbench.store.results import load_results, write_results
from optbench.study.baselines import match_precision, open_baselines
from optbench.study.guides import guides
from optbench.study.plan import Plan

RECIPE = {"optimizers": {"adamw": {"learning_rate": 0.01}}, "seeds": 3}
NEW = ("--set", "optimizers.new={type: sgd, learning_rate: 0.1}", "--format", "json")
GPU = "NVIDIA H100"


class LoweredError(Exception):
    """Carries the text of a program that cannot be compiled here."""


class Accelerator(Placement):
    platform = "gpu"

    def __init__(self, target):
        super().__init__(jax.devices()[:1])
        self.target = target

    def _jit(self, function, donate, args):
        traced = jax.jit(function).trace(*args)
        raise LoweredError(traced.lower(lowering_platforms=(self.target,)).as_text())


def precisions(compiled, arguments):
    """For each kind of product in the program, whether it has the highest precision."""
    with pytest.raises(LoweredError) as lowered:
        compiled.prepare(*arguments)
    products = re.findall(r"stablehlo\.(dot_general|convolution)(.*)", str(lowered.value))
    return {(kind, rest.count("HIGHEST") == 2) for kind, rest in products}


@pytest.fixture(scope="module")
def suite():
    recipe = load_with("suite", [], [])
    plan, shipped = Plan(recipe), open_baselines(recipe)
    match_precision(plan, shipped)
    plan.searches.guide_by(guides(plan, shipped))
    return plan, shipped[0]


def test_the_suite_keeps_the_ids_of_its_shipped_runs(suite):
    plan, shipped = suite
    specs = plan.runs()
    assert specs and all(x.task.full_float32 and x.run_id in shipped.result_hashes for x in specs)


@pytest.mark.parametrize(
    ("workload", "label", "target"),
    [
        ("cnn", "muon", "cuda"),
        pytest.param("llama", "sophia_h", "tpu", marks=pytest.mark.slow),
        pytest.param("vit", "soap", "cuda", marks=pytest.mark.slow),
        pytest.param("autoencoder", "sophia_g", "tpu", marks=pytest.mark.slow),
    ],
)
def test_every_product_of_the_suite_is_lowered_at_the_highest_precision(
    suite, workload, label, target
):
    plan, _ = suite
    spec = next(x for x in plan.runs() if (x.workload, x.label) == (workload, label))
    step = plan.backend.compiler.step(spec, Accelerator(target))
    evaluator = step.shared.evaluator
    for compiled, given in (step.steps, step.outline(spec)), (evaluator.score, evaluator.outline()):
        found = precisions(compiled, given)
        assert ("dot_general", True) in found and all(highest for _, highest in found)
        assert workload != "cnn" or ("convolution", True) in found


def test_a_recipe_without_baselines_keeps_the_default_precision(tmp_path, monkeypatch):
    """With `monkeypatch` it shares no program, and later tests could not run this one."""
    plan = Plan(optbench.load_recipe(write_recipe(tmp_path)))
    match_precision(plan, [])
    (spec,) = plan.runs()
    step = plan.backend.compiler.step(spec, Accelerator("cuda"))
    assert precisions(step.steps, step.outline(spec)) == {("dot_general", False)}


def test_a_stack_keeps_the_precision_and_a_cpu_needs_none(monkeypatch):
    cpu = Placement(jax.devices()[:1])
    assert cpu.in_full_float32() is cpu
    monkeypatch.setattr(Placement, "platform", "gpu")
    product = Stacked(cpu, 2).in_full_float32().compile(lambda x: x @ x)
    assert "highest" in product.prepare(np.ones((2, 3, 3), np.float32)).as_text()


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    return optbench.run(write_recipe(folder, "lab", **RECIPE), results=folder, devices=1).path


@pytest.fixture
def recipe(tuned, tmp_path, monkeypatch):
    """One with baselines from a CPU, on a machine whose device passes for a GPU."""
    (tmp_path / "shipped").mkdir()
    for name in SHARED:
        shutil.copy(tuned / name, tmp_path / "shipped")
    monkeypatch.setattr(Placement, "platform", "gpu")
    monkeypatch.setattr("optbench.backends.jax.devices.placement.device_name", lambda _: GPU)
    return write_recipe(tmp_path, tuned_baselines="shipped", **RECIPE)


def reship(folder, device=None, early_loss=1.0):
    stored = load_results(folder / "shipped")
    stored.runs["device"] = device or stored.runs.device
    stored.metrics["train_loss"] *= early_loss
    write_results(stored.path, stored.description, stored.runs, stored.metrics)


def devices_of_newcomer(folder):
    return set(table(folder, "runs").query("optimizer == 'new'").device)


def messages(outcome):
    return " ".join(x["message"] for x in outcome.json["workloads"][0]["warnings"])


def test_in_full_float32_a_gpu_must_repeat_the_early_loss(cli, recipe, tmp_path):
    reship(tmp_path, early_loss=1.05)
    outcome = cli("run", recipe, *NEW, "--stack", "1")
    assert devices_of_newcomer(tmp_path) == {f"{GPU} in full float32"}
    assert "in its early training loss" in messages(outcome)


def test_baselines_from_a_gpu_leave_its_precision_alone(cli, recipe, tmp_path):
    reship(tmp_path, device="NVIDIA A100", early_loss=1.05)
    outcome = cli("run", recipe, *NEW, "--stack", "1")
    assert devices_of_newcomer(tmp_path) == {GPU}
    assert "early training loss" not in messages(outcome) and "TF32" not in messages(outcome)


def test_runs_that_were_stored_in_tf32_are_named_and_trained_again(cli, recipe, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("optbench.study.study.match_precision", lambda *_: None)
        assert "Runs of new had" in messages(cli("run", recipe, *NEW, "--stack", "1"))
    outcome = cli("run", recipe, *NEW, "--stack", "1")
    assert outcome.trained == 3 and "TF32" not in messages(outcome)
    assert devices_of_newcomer(tmp_path) == {f"{GPU} in full float32"}
