"""Trials that end early, and searches that start from what is known."""

import json
import math

import numpy as np
import pytest
from support import numbers, table, write_recipe

from optbench.study.search.history import History
from optbench.study.search.trials import Outcome

SCALED = """
import optax

def make(learning_rate, factor):
    return optax.chain(optax.adam(learning_rate), optax.scale(factor))
"""
TRAIN = {"steps": 100, "eval_every": 10}


def trials(folder, study="study", label=None):
    runs = table(folder, "runs", study).query("phase == 'tune'")
    runs = runs[runs.optimizer == (label or runs.optimizer)]
    return runs.assign(settings=runs.hyperparameters.map(json.loads)).set_index("trial")


def test_a_few_updates_show_the_scale_of_the_rate(cli, tmp_path):
    (tmp_path / "scaled.py").write_text(SCALED)
    factors = {"plain": 1.0, "small": 1e-3, "large": 1e3}
    optimizers = {
        label: {"type": "scaled.py:make", "learning_rate": "auto", "factor": factor}
        for label, factor in factors.items()
    }
    recipe = write_recipe(tmp_path, optimizers=optimizers, train=TRAIN, tune={"trials": 5})
    rows = cli("run", recipe, "--format", "json").json["workloads"][0]["rows"]
    plain = trials(tmp_path, label="plain")
    # Adam moves a weight by at most about its rate.
    assert 0.2 < plain.update_size[0] / plain.settings[0]["learning_rate"] < 1
    assert plain.status[0] == "finished"
    for row in rows[1:]:
        own = trials(tmp_path, label=row["optimizer"])
        assert (own.status[0], own.steps[0], own.status[2]) == ("stopped", 4, "finished")
        assert row["search_cost"] == pytest.approx(own.steps.sum() / 100) and row["stopped_trials"]
        true_rate = row["hyperparameters"][0]["learning_rate"] * factors[row["optimizer"]]
        assert 0.003 < true_rate < 0.3 and row["diverged_trials"] == 0


def test_a_hopeless_trial_stops_however_the_runs_are_placed(cli, tmp_path):
    adamw = {"learning_rate": "auto", "weight_decay": "auto"}
    recipe = write_recipe(tmp_path, optimizers={"adamw": adamw}, train=TRAIN, tune={"trials": 10})
    cli("run", recipe)
    stopped = trials(tmp_path).query("status == 'stopped' and update_size.isna()")
    assert len(stopped) and stopped.steps.between(20, 90).all()
    last_losses = table(tmp_path).query("phase == 'tune'").groupby("run_id").val_loss.last()
    assert last_losses[stopped.run_id].min() > 2 * last_losses.min()
    assert cli("run", recipe).trained == 0
    cli("run", recipe, "--results", "stacked", "--stack", 2)
    ends = [
        table(tmp_path, "runs", results=name)[["status", "steps"]]
        for name in ("results", "stacked")
    ]
    assert ends[0].equals(ends[1])


def test_a_trial_that_is_interrupted_keeps_the_size_of_its_updates(cli, tmp_path, monkeypatch):
    from optbench.backends.control import Control

    optimizers = {"adamw": {"learning_rate": "auto"}}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train=TRAIN, tune={"trials": 4})
    cli("run", recipe, "--results", "unbroken")
    for step in (1, 10):  # before they are measured, and after
        with monkeypatch.context() as patch:
            controls = []
            patch.setattr(
                "optbench.study.study.Control",
                lambda *args, made=controls: made.append(Control(*args)) or made[0],
            )
            patch.setattr(
                "optbench.cli.progress.Lines.advanced",
                lambda _, run, now, loss, made=controls, at=step: setattr(
                    made[0], "stopping", now >= at
                ),
            )
            cli("run", recipe, status=130)
    cli("run", recipe)
    assert numbers(tmp_path).equals(numbers(tmp_path, "unbroken"))
    sizes = [
        table(tmp_path, "runs", results=name).update_size[0] for name in ("results", "unbroken")
    ]
    assert sizes[0] == sizes[1] > 0


def test_a_rate_that_lags_until_the_decay_is_not_stopped():
    def curve(speed):
        return tuple((step, 1 + 2 * math.exp(-speed * step / 100)) for step in range(0, 101, 10))

    history = History(64, lambda trial: Outcome(curve(5)[-1][1], curve(5)))
    history.try_points([{"x": 1}, {"x": 2}])
    history.try_points([{"x": 3}], own_seeds=True)
    assert history.trials[0].stop is None  # a grid may ask for the same run
    steps, limits = np.transpose(history.trials[-1].stop.limits)
    assert steps[0] == 20 and steps[-1] == 90
    assert (np.interp(steps, *np.transpose(curve(5 / 3))) < limits).all()
    assert np.interp(20, *np.transpose(curve(5 / 8))) > limits[0]


@pytest.mark.usefixtures("fake")
def test_a_new_optimizer_starts_from_a_tuned_baselines_settings(cli, tmp_path):
    adamw = {"learning_rate": "auto", "b1": "auto", "schedule": {"warmup": "auto"}}
    adamw["b1"] = {"uniform": [0.5, 0.9]}
    cli("run", write_recipe(tmp_path, "tuned", optimizers={"adamw": adamw}, tune={"trials": 14}))
    winner = json.loads(table(tmp_path, "runs", "tuned").hyperparameters.iloc[-1])
    lion = {"learning_rate": "auto", "schedule": {"warmup": "auto"}}
    keys = {"optimizers": {"adamw": adamw, "lion": lion}, "tune": {"trials": 14}}
    cli("run", write_recipe(tmp_path, tuned_baselines="results/tuned", **keys))
    assert (
        trials(tmp_path, label="lion").settings[0]["schedule.warmup"] == winner["schedule.warmup"]
    )
    assert list(trials(tmp_path, label="adamw").run_id) == list(trials(tmp_path, "tuned").run_id)


def test_a_search_ends_with_a_result_even_if_its_only_stored_trial_was_stopped(cli, tmp_path):
    optimizers = {"adamw": {"learning_rate": "auto"}}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train=TRAIN, tune={"trials": 3})
    cli("run", recipe)
    assert trials(tmp_path).status[0] == "stopped"
    cli("run", recipe, "--set", "tune.trials=1")
    assert list(table(tmp_path, "runs").status) == ["finished", "finished"]
