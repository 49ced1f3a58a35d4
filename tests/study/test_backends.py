"""What a study asks of a backend, and when the JAX backend imports what."""

import subprocess
import sys

import pytest
from fake_backend import FakeBackend
from support import write_files, write_recipe

from optbench import load_recipe
from optbench.backends import registry
from optbench.backends.interface import Backend, Judgement, OptimizerArguments, Staleness
from optbench.backends.jax.backend import JaxBackend
from optbench.backends.lengths import lasting
from optbench.store.records import Record
from optbench.store.spec import TaskSpec
from optbench.store.study_folder import StudyFolder
from optbench.study.plan import Plan
from optbench.study.preflight import check_settings
from optbench.study.stored_runs import StoredRuns


class Least(Backend):
    """It has none of the optional abilities."""

    worker = FakeBackend.worker

    @classmethod
    def accepts(cls, recipe):
        return recipe.name == "least"

    def task(self, workload):
        parts = {key: getattr(workload, key) for key in ("data", "model", "loss", "train")}
        task = TaskSpec(id="", family="least", fingerprint="", steps=1, **parts)
        return lasting(workload, task, workload.train.steps)


@pytest.fixture
def least(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "BACKENDS", [JaxBackend])
    registry.register(Least)
    return load_recipe(write_recipe(tmp_path, "least", optimizers={"anything": {"type": "sgd"}}))


def searched(plan):
    return {axis.key: axis.scale for axis in plan.coverage["least", "anything"].axes}


def test_a_recipe_goes_to_the_backend_that_accepts_it(tmp_path, least):
    assert type(Plan(least).backend) is Least
    assert type(registry.backend_for(load_recipe(write_recipe(tmp_path)))) is JaxBackend


def test_a_search_covers_what_the_backend_says_of_an_optimizer(least):
    class WithMomentum(Least):
        def optimizer_arguments(self, entry, identity):
            standard = ["learning_rate", "inertia"]
            return OptimizerArguments(numbers={"inertia": 0.9}, standard=standard)

    plan = Plan(least)
    check_settings(plan)
    assert searched(plan) == {"learning_rate": "log"}
    plan = Plan(least, backend=WithMomentum())
    assert searched(plan) == {"learning_rate": "log", "inertia": "factor"}


@pytest.mark.parametrize("for_good", [False, True])
def test_a_run_that_the_backend_finds_stale_comes_back_unless_for_good(tmp_path, least, for_good):
    class Changed(Staleness):
        def judge(self, spec, record):
            return Judgement(record, ["the script"], for_good=for_good)

    plan = Plan(least)
    folder = StudyFolder(tmp_path / "results")
    run_id = plan.runs()[0].run_id
    record = Record(status="finished", steps=1, metrics=[{"step": 1, "val_loss": 1.0}])
    folder.run(run_id).save_record(record)
    assert StoredRuns(plan, folder, Changed(), []).record(run_id) is None
    assert len(folder.earlier(run_id)) == 1
    found = StoredRuns(plan, folder, plan.staleness(), []).record(run_id)
    assert (found is None) == for_good


def test_built_ins_are_planned_and_judged_without_jax(tmp_path):
    code = f"""
import sys
from optbench import load_recipe
from optbench.store.records import Record
from optbench.study.plan import Plan
plan = Plan(load_recipe({str(write_recipe(tmp_path))!r}))
record = Record(status="finished", steps=1, metrics=[], inputs={{}})
assert not plan.staleness().judge(plan.runs()[0], record).changes
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("rate", [0.1, "auto"])
def test_the_process_is_prepared_before_an_optimizer_is_imported(tmp_path, rate):
    mark = tmp_path / "imported"
    source = f"import optax\nopen({str(mark)!r}, 'w').close()\n"
    source += "def make(learning_rate): return optax.sgd(learning_rate)"
    write_files(tmp_path, {"opt.py": source})
    optimizers = {"mine": {"type": "opt.py:make", "learning_rate": rate}}
    recipe = load_recipe(write_recipe(tmp_path, optimizers=optimizers))
    was_imported = []
    backend = registry.backend_for(recipe, lambda: was_imported.append(mark.exists()))
    Plan(recipe, backend=backend).staleness()
    assert was_imported[0] is False and mark.exists()


def test_a_tasks_warnings_keep_their_stored_name(least):
    spec = Plan(least).runs()[0]
    spec = spec.model_copy(update={"task": spec.task.model_copy(update={"warnings": ["Mind"]})})
    stored = spec.model_dump(mode="json")
    assert stored["task"]["doubts"] == ["Mind"]
    assert TaskSpec.model_validate(stored["task"]).warnings == ["Mind"]
