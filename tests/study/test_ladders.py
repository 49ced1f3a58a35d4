"""Studies of several workloads: lengths, warm starts, `tune.workload`, equal time, the dry run."""

import json
import math
import shutil

import pytest
from support import SHARED, table, write_files, write_recipe

from optbench import load_recipe
from optbench.backends.jax.training.timing import Timing
from optbench.study.plan import Plan

TEXT = {"data": "prose", "model": {"type": "gpt", "layers": 1, "width": 8, "context": 8}}
WIDTHS = {"model.hidden": [[4], [8], [16]]}
GRID = {"adamw": {"learning_rate": {"grid": [1e-4, 0.03, 30]}}, "sgd": {"learning_rate": 0.1}}


def settings(runs):
    return [json.loads(text) for text in runs.hyperparameters]


def test_tokens_become_whole_batches(cli, tmp_path):
    lengths = [{"tokens": 1e3}, {"tokens_per_parameter": 0.7}, {"steps": 8}]
    recipe = write_recipe(tmp_path, **TEXT, train={"eval_examples": 8}, vary={"train": lengths})
    tokens, by_size, _ = cli("run", recipe, "--dry-run", "--format", "json").json["workloads"]
    assert tokens["steps"] == math.ceil(1000 / (16 * 8))
    assert by_size["steps"] == math.ceil(0.7 * by_size["parameters"] / (16 * 8))
    tasks = list(Plan(load_recipe(recipe)).tasks.values())
    assert tasks[0].id == tasks[2].id and tasks[0].family == tasks[1].family


@pytest.mark.parametrize("key", ["tokens", "tokens_per_parameter"])
def test_images_have_no_tokens(cli, tmp_path, key):
    err = cli("run", write_recipe(tmp_path), "--set", f"train.{key}=5", status=2).err
    assert f"`train.{key}` needs text" in err


@pytest.mark.slow
def test_a_ladder_starts_each_search_from_the_last_winner_and_resumes(cli, tmp_path):
    recipe = write_recipe(tmp_path, vary=WIDTHS, optimizers={"adamw": {"learning_rate": "auto"}})
    cli("run", recipe, "--set", "vary.model.hidden=[[4], [8]]")
    before = set(table(tmp_path, "runs").run_id)
    found = cli("run", recipe, "--format", "json").json
    runs = table(tmp_path, "runs")
    assert before < set(runs.run_id) and not cli("run", recipe).trained
    rows = [workload["rows"][0] for workload in found["workloads"]]
    first = runs.query("workload == 'hidden_16' and phase == 'tune' and trial < 2")
    winners = [row["hyperparameters"][0] for row in rows]
    assert settings(first)[0] == winners[1] and winners[0] in settings(first)
    assert runs.query("workload != 'hidden_4'").update_size.isna().all()  # the scale is known
    (transfer,) = found["across"]["transfer"]
    assert [x["best_rate"] for x in transfer["points"]] == [x["learning_rate"] for x in winners]
    assert transfer["lost"] is not None


@pytest.mark.usefixtures("fake")
def test_one_workloads_winners_are_applied_to_all(cli, tmp_path):
    tune = {"workload": "hidden_8"}
    recipe = write_recipe(tmp_path, vary=WIDTHS, optimizers=GRID, tune=tune, seeds=2)
    preview = cli("run", recipe, "--dry-run", "--format", "json").json
    found = cli("run", recipe, "--format", "json").json["workloads"]
    runs = table(tmp_path, "runs")
    assert set(runs.workload[runs.phase == "tune"]) == {"hidden_8"}
    assert len(runs) == preview["runs"] == 3 + 3 * 2 * 2
    finals = runs.query("phase == 'final' and optimizer == 'adamw'")
    assert [x["learning_rate"] for x in settings(finals)] == [0.03] * 6
    assert ["tuned on hidden_8" in x["summary"] for x in found] == [True, False, True]
    other = "workloads.hidden_4.optimizers.sgd.learning_rate={grid: [1, 2]}"
    assert (
        "cannot take its settings from hidden_8" in cli("run", recipe, "--set", other, status=2).err
    )


@pytest.mark.usefixtures("fake")
def test_the_trouble_of_a_search_follows_its_winners(cli, tmp_path):
    optimizers = {
        "adamw": {"learning_rate": {"grid": [1e-6, 1e-5, 1e-4]}},
        "sgd": {"learning_rate": {"grid": [1e30, 1e31]}},
    }
    vary, tune = {"train.steps": [10, 20]}, {"workload": "steps_10"}
    recipe = write_recipe(tmp_path, vary=vary, optimizers=optimizers, tune=tune)
    warnings = cli("run", recipe, "--format", "json").json["workloads"][1]["warnings"]
    carried = [(x["code"], x["optimizer"]) for x in warnings if "On steps_10" in x["message"]]
    assert {("diverged", "sgd"), ("edge_optimum", "adamw")} <= set(carried)


@pytest.mark.usefixtures("fake")
def test_a_warm_up_searched_in_steps_is_not_carried_to_a_shorter_run(cli, tmp_path):
    optimizers = {"adamw": {"learning_rate": "auto", "schedule": {"warmup": {"auto": 20}}}}
    vary, tune = {"train.steps": [200, 8]}, {"workload": "steps_200"}
    recipe = write_recipe(tmp_path, vary=vary, optimizers=optimizers, tune=tune)
    assert "may not fit steps_8" in cli("run", recipe, status=2).err


@pytest.mark.usefixtures("fake")
def test_each_setting_of_the_baseline_has_its_own_law(cli, tmp_path):
    twins = [{x: {"type": "adamw", "learning_rate": rate} for x in "ab"} for rate in (3e-3, 6e-3)]
    vary = {"optimizers": twins, "train.steps": [40, 80, 160]}
    recipe = write_recipe(tmp_path, vary=vary, optimizers=twins[0], seeds=2)
    found = cli("run", recipe, "--format", "json").json["workloads"]
    assert [x["rows"][1]["speedup"] for x in found] == pytest.approx([1] * 6, abs=0.05)


NET = """
import flax.linen as nn
class Net(nn.Module):
    num_classes: int
    width: int
    bias: bool = True
    gain: int = 1
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.Dense(self.width, use_bias=self.bias)(x.reshape(len(x), -1))
        return nn.Dense(self.num_classes)(self.gain * x)
"""


@pytest.mark.slow
@pytest.mark.parametrize("key, values", [("bias", [True, False]), ("gain", [1, 2])])
def test_another_key_of_the_model_makes_a_ladder_for_each_value(cli, tmp_path, key, values):
    write_files(tmp_path, {"net.py": NET})
    vary = {"model.width": [4, 8], f"model.{key}": values}
    optimizers = {"adamw": {"learning_rate": {"grid": [1e-3, 1e-2, 0.1]}}}
    recipe = write_recipe(tmp_path, model="net.py:Net", vary=vary, optimizers=optimizers)
    found = cli("run", recipe, "--format", "json").json["across"]["transfer"]
    assert {x["series"]: [point["width"] for point in x["points"]] for x in found} == {
        f"{key}_{value}".lower(): [4, 8] for value in values
    }


@pytest.mark.usefixtures("estimated")
def test_a_dry_run_counts_the_runs_and_estimates_their_time(cli, tmp_path):
    recipe = write_recipe(tmp_path, vary={"train.steps": [20, 30, 40, 50]})
    assert "In all: 4 runs. Training would take about" in cli("run", recipe, "--dry-run").out
    assert not (tmp_path / "results").exists()
    cli("run", recipe)
    found = cli("run", recipe, "--dry-run", "--format", "json").json
    assert (found["runs"], found["runs_left"], found["estimated_seconds"]) == (4, 0, 0)


RIVALS = {"adamw": {"learning_rate": 0.01}, "soap": {"learning_rate": 0.01}}


@pytest.fixture
def clock(monkeypatch):
    """Seconds per step by type, in place of the machine's."""
    costs = {"adamw": 0.01, "soap": 0.04, "lion": 0.005}
    monkeypatch.setattr(
        "optbench.backends.jax.training.timing.step_seconds",
        lambda specs, *_: Timing([costs[x.optimizer.type] for x in specs], "CPU", None),
    )
    return costs


@pytest.fixture
def timed(tmp_path):
    train = {"steps": None, "seconds": 0.4, "schedule": {"type": "linear"}, "eval_every": 1}
    return write_recipe(tmp_path, train=train, optimizers=RIVALS, seeds=2)


def lengths(outcome):
    return {row["optimizer"]: row["steps"] for row in outcome.json["workloads"][0]["rows"]}


def test_each_optimizer_finishes_a_schedule_of_the_steps_that_it_can_afford(
    cli, tmp_path, timed, clock
):
    outcome = cli("run", timed, "--format", "json")
    assert lengths(outcome) == {"adamw": 40, "soap": 10}
    (workload,) = outcome.json["workloads"]
    assert "fit 0.4 s: adamw 40 and soap 10" in workload["summary"]
    assert [warning["code"] for warning in workload["warnings"]] == ["few_seeds"]
    rates = table(tmp_path).groupby("optimizer").learning_rate.last()
    assert rates.to_dict() == pytest.approx({"adamw": 0.01 / 40, "soap": 0.01 / 10}, rel=1e-4)


@pytest.mark.slow
def test_the_lengths_are_fixed_once_and_travel_with_the_study(cli, tmp_path, timed, clock):
    cli("run", timed)
    clock.update({kind: 2 * cost for kind, cost in clock.items()})  # the machine is busy now
    assert not cli("run", timed).trained
    added = cli("run", timed, "--format", "json", "--set", "optimizers.lion.learning_rate=0.01")
    assert lengths(added) == {"adamw": 40, "soap": 10, "lion": 80} and added.trained == 2
    (sent := tmp_path / "sent" / "study").mkdir(parents=True)
    for name in SHARED:
        shutil.copy(tmp_path / "results" / "study" / name, sent)
    assert not cli("run", timed, "--results", "other", "--reuse", sent).trained
    assert not cli("run", timed, "--results", "sent").trained
    apart = cli("run", timed, "--results", "busy", "--format", "json")
    assert lengths(apart) == {"adamw": 20, "soap": 5}
    assert len(cli("compare", "results", "busy", "--format", "json").json["workloads"]) == 2


def test_a_warm_up_is_held_against_the_measured_length(cli, timed, clock):
    warmup = "--set=train.schedule.warmup=1500"
    assert "the run of 40" in cli("run", timed, "--dry-run", warmup, status=2).err
    cli("run", timed, "--dry-run", warmup, "--set=train.seconds=100")


def test_lengths_from_a_bad_timing_are_pointed_out(cli, tmp_path, timed, clock):
    cli("run", timed)
    clock["soap"] /= 2
    (tmp_path / "results/study/runs/costs.json").unlink()
    assert "warning [unequal_time]" in cli("run", timed).out


def test_a_setting_that_changes_the_cost_cannot_be_searched_in_equal_time(cli, timed):
    search = "optimizers.soap.precondition_frequency={grid: [1, 10]}"
    assert "may change the cost" in cli("run", timed, "--set", search, status=2).err


@pytest.mark.slow
def test_equal_time_on_the_real_clock(cli, timed):
    outcome = cli(
        "run", timed, "--format", "json", "--set=train.seconds=0.02", "--set=train.eval_every=50%"
    )
    assert min(lengths(outcome).values()) >= 1 and outcome.trained == 4
