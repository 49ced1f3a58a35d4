"""Metrics of the user's own, and the perplexity."""

import numpy as np
import pytest
from support import as_first_release, table, write_files, write_recipe

import optbench
from optbench.data.images.digits import digits
from optbench.data.text.prose import prose
from optbench.store.atomic import read_sealed, write_sealed

METRICS = """
import jax.numpy as jnp
import numpy as np

def top(outputs, targets, k: int = 2):
    return (jnp.argsort(-outputs)[:, :k] == targets[:, None]).any(1)

def scalar(outputs, targets):
    return outputs.mean()

def number(outputs, targets):
    return 0.5

def square(outputs, targets):
    return outputs[:, :, None] * outputs[:, None]

def with_numpy(outputs, targets):
    return np.asarray(outputs)[:, 0]

def undefined(outputs, targets):
    return jnp.where(outputs.max() > 5, jnp.nan, outputs[:, 0])
"""
GRID = {"sgd": {"learning_rate": {"grid": [1e-6, 0.1]}}}
TEXT = {"data": "prose", "model": {"type": "gpt", "layers": 1, "width": 8, "context": 8}}


@pytest.fixture(autouse=True)
def _metrics(tmp_path):
    write_files(tmp_path, {"m.py": METRICS})


def test_an_own_metric_tunes_times_and_judges(cli, tmp_path):
    metrics = {"top3": {"type": "m.py:top", "k": 3, "goal": "max"}, "mse": "squared_error"}
    recipe = write_recipe(tmp_path, metrics=metrics, metric="val_top3", target=0.5, optimizers=GRID)
    (found,) = cli("run", recipe, "--format", "json").json["workloads"]
    (row,), rows = found["rows"], table(tmp_path).query("phase == 'final'")
    assert (found["goal"], row["hyperparameters"][0]["learning_rate"]) == ("max", 0.1)
    assert row["steps_to_target"] == rows.step[rows.val_top3 >= 0.5].min()
    params = optbench.load_params(tmp_path / "results/study", "sgd")
    for split in ("val", "test"):
        images, labels = getattr(digits(), split).take(np.arange(300))
        logits = optbench.predict(recipe, params, images)
        ranks = (logits > logits[range(300), labels][:, None]).sum(1)
        assert rows[f"{split}_top3"].iloc[-1] == (ranks < 3).mean()
        error = np.square(logits - np.eye(10)[labels]).mean()
        assert rows[f"{split}_mse"].iloc[-1] == pytest.approx(error, rel=1e-5)
    for metric, goal in (("test_top3", "max"), ("val_mse", "min")):
        (found,) = cli("compare", "--metric", metric, "--format", "json").json["workloads"]
        assert found["goal"] == goal and "assumed_goal" not in str(found["warnings"])


def test_a_changed_metric_is_measured_again_and_a_changed_goal_is_not(cli, tmp_path):
    def trained(**settings):
        recipe = write_recipe(tmp_path, metrics={"top": {"type": "m.py:top", **settings}})
        return cli("run", recipe).trained

    assert [trained(), trained(goal="max"), trained(k=4)] == [1, 0, 1]
    write_files(tmp_path, {"m.py": METRICS.replace("-outputs", "outputs")})
    assert trained() == 1
    assert "whether `val_top` should be high or low" in cli("compare", "--metric=val_top").err


@pytest.mark.parametrize(
    ("metrics", "metric", "message"),
    [
        ({"m": "m.py:scalar"}, "val_loss", "the metric has shape () for 2 examples"),
        ({"m": "m.py:number"}, "val_loss", "return a value per example"),
        ({"m": "m.py:square"}, "val_loss", "were broadcast"),
        ({"m": "m.py:with_numpy"}, "val_loss", "write it with jax.numpy"),
        ({"m": "m.py:tpo"}, "val_loss", "defines no function `tpo`"),
        ({"m": {"type": "m.py:top", "n": 1}}, "val_loss", "unknown key `n`"),
        ({"loss": "m.py:top"}, "val_loss", "cannot be called `loss`"),
        ({"neg_mae": "m.py:top"}, "val_neg_mae", "add `goal: min` or `goal: max`"),
        ({"mae": "m.py:top"}, "val_mea", "did you mean `val_mae`"),
    ],
)
def test_a_bad_metric_is_refused_before_training(cli, tmp_path, metrics, metric, message):
    error = cli("run", write_recipe(tmp_path, metrics=metrics, metric=metric), status=2).err
    assert message in error and "study.yaml:" in error and not (tmp_path / "results").exists()


def test_a_goal_left_from_another_metric_is_refused(cli, tmp_path):
    metrics = {"top": {"type": "m.py:top", "goal": "max"}}
    (tmp_path / "shown.yaml").write_text(cli("show", write_recipe(tmp_path, metrics=metrics)).out)
    error = cli("run", "shown.yaml", "--set", "metric=val_top", status=2).err
    assert "`goal` is min, and that of `top` is max" in error


def test_a_seed_whose_metric_is_nan_is_not_dropped_in_silence(cli, tmp_path):
    optimizers = {"sgd": {"learning_rate": 1e-6}, "adamw": {"learning_rate": 0.1}}
    recipe = write_recipe(
        tmp_path, metrics={"mae": "m.py:undefined"}, metric="val_mae", optimizers=optimizers
    )
    (found,) = cli("run", recipe, "--format", "json").json["workloads"]
    assert [row["diverged"] for row in found["rows"]] == [0, 1]
    assert "a finite loss and no finite val_mae" in found["warnings"][0]["message"]


def test_the_perplexity_is_that_of_the_unsmoothed_loss(cli, tmp_path):
    loss, steps = {"type": "cross_entropy", "label_smoothing": 0.3}, {"eval_examples": 50}
    recipe = write_recipe(tmp_path, **TEXT, loss=loss, train=steps, metric="val_perplexity")
    cli("run", recipe)
    x, y = prose(context=8).val.take(np.arange(50))
    logits = optbench.predict(recipe, optbench.load_params(tmp_path / "results/study", "adamw"), x)
    nats = np.log(np.exp(logits).sum(-1)) - np.take_along_axis(logits, y[..., None], -1)[..., 0]
    last = table(tmp_path).iloc[-1]
    assert last.val_perplexity == pytest.approx(np.exp(nats.mean()), rel=1e-5)
    assert last.val_perplexity < 0.95 * np.exp(last.val_loss)


def test_runs_that_were_stored_without_a_perplexity_have_one(cli, tmp_path):
    recipe = write_recipe(tmp_path, **TEXT, optimizers=GRID, train={"eval_examples": 50})
    cli("run", recipe)
    rows = table(tmp_path)
    np.testing.assert_allclose(rows.val_perplexity, np.exp(rows.val_loss), rtol=1e-6)
    as_first_release(tmp_path / "results/study")
    for path in tmp_path.glob("results/study/runs/*/record.json"):
        record = read_sealed(path)
        bare = [{k: v for k, v in x.items() if "perplexity" not in k} for x in record["metrics"]]
        write_sealed(path, record | {"metrics": bare})
    outcome = cli("run", recipe, "--set", "metric=val_perplexity", "--format", "json")
    assert outcome.trained == 0 and "val_perplexity" not in table(tmp_path)
    mean = outcome.json["workloads"][0]["rows"][0]["mean"]
    assert mean == pytest.approx(rows.query("phase == 'final'").val_perplexity.iloc[-1])
