import sys

import numpy as np
import pytest
from support import numbers, table, write_recipe

EVERYTHING = """
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import optbench

def data(slope):
    print("a plug-in's chatter")
    x = np.linspace(-1, 1, 200, dtype="f")[:, None]
    return dict(x_train=x[::2], y_train=slope * x[::2], x_val=x[1::2], y_val=slope * x[1::2])

class Net(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.5)(nn.Dense(self.width)(x))
        return nn.Dense(1)(nn.Dropout(0.1, deterministic=not train)(x))

def loss(outputs, targets, power=1.0):
    return jnp.abs(outputs - targets)[:, 0] ** power

def make(learning_rate, roles, key, total_steps, weight_decay=0.5):
    assert roles["Dense_1"]["kernel"] == "head" and total_steps == 100 and weight_decay == 0

    def update(grads, state, params, *, value, obj_fn):
        return optax.tree.scale(-learning_rate(0), grads), jnp.abs(obj_fn(params) - value)

    return optbench.Optimizer(
        optax.GradientTransformation(lambda params: jnp.zeros(()), update),
        diagnostics=lambda state: {"gap": state},
    )
"""
HELPED = """
import optax
from helper import B1
def make(learning_rate): return optax.adam(learning_rate, B1)
"""
BROKEN = {
    "when imported": "raise RuntimeError('boom')",
    "when built": "def make(learning_rate): raise RuntimeError('boom')",
    "when updating": (
        "import optax\ndef update(*args): raise RuntimeError('boom')\n"
        "def make(learning_rate): return optax.GradientTransformation(lambda p: (), update)"
    ),
}


def with_plugin(folder, source, **settings):
    (folder / "mine.py").write_text(source)
    mine = {"type": "mine.py:make", "learning_rate": 0.01, **settings}
    return write_recipe(folder, optimizers={"adamw": {"learning_rate": 0.01}, "mine": mine})


def test_all_four_kinds_in_one_file(cli, tmp_path):
    (tmp_path / "all.py").write_text(EVERYTHING)
    recipe = write_recipe(
        tmp_path,
        data={"type": "all.py:data", "slope": 3},
        model={"type": "all.py:Net", "width": 16},
        loss={"type": "all.py:loss", "power": 2},
        optimizers={"mine": {"type": "all.py:make", "learning_rate": 0.02}},
        train={"steps": 100},
    )
    (row,) = cli("run", recipe, "--format", "json").json["workloads"][0]["rows"]
    metrics = table(tmp_path)
    assert row["mean"] < 0.1 * metrics.val_loss[0]
    assert metrics.gap.max() < 1e-5  # obj_fn sees this step's batch and dropout mask
    assert row["gradient_evaluations"] == 100  # its own pass is only a forward one


def test_editing_a_plugin_or_its_helper_reruns_only_its_runs(cli, tmp_path):
    (tmp_path / "helper.py").write_text("B1 = 0.9")
    recipe = with_plugin(tmp_path, HELPED)
    assert cli("run", recipe).trained == 2
    assert numbers(tmp_path).groupby("optimizer").val_loss.last().nunique() == 1
    (tmp_path / "helper.py").write_text("B1 = 0.1")
    assert cli("run", recipe).trained == 1
    assert numbers(tmp_path).groupby("optimizer").val_loss.last().nunique() == 2
    assert cli("run", with_plugin(tmp_path, HELPED + "# edited")).trained == 1
    assert len(table(tmp_path, "runs")) == 2 < len(list(tmp_path.glob("results/study/runs/*/")))


@pytest.mark.parametrize("moment", BROKEN)
def test_a_plugin_that_raises_fails_its_own_runs_and_is_retried(cli, tmp_path, moment):
    recipe = with_plugin(tmp_path, BROKEN[moment])
    for trained in (2, 1):
        outcome = cli("run", recipe, status=1)
        assert "mine failed: RuntimeError at" in outcome.err and "mine.py:" in outcome.err
        assert outcome.trained == trained and "Traceback" not in outcome.err
        assert list(table(tmp_path, "runs").status) == ["finished", "failed"]


def test_a_data_plugin_that_raises_stops_the_study_before_it_begins(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def data(): raise RuntimeError('boom')")
    error = cli("run", write_recipe(tmp_path, data="mine.py:data"), status=1).err
    assert "mine.py:1: boom" in error and not (tmp_path / "results").exists()


def test_a_plugins_arguments_may_have_any_names(cli, tmp_path):
    source = (
        "import optax\ndef make(learning_rate, keys, items, arguments, copy):\n"
        "    return optax.adam(learning_rate, keys, items, arguments['eps'] * copy[0])"
    )
    own = {"keys": 0.9, "items": 0.999, "arguments": {"eps": 1e-8}, "copy": [1.0]}
    cli("run", with_plugin(tmp_path, source, **own))
    losses = numbers(tmp_path).groupby("optimizer").val_loss.last()
    assert losses["mine"] == pytest.approx(losses["adamw"], rel=1e-5)


def test_running_out_of_memory_suggests_accumulation(cli, tmp_path):
    source = "import numpy\ndef make(learning_rate): numpy.empty(2**57)"
    assert "train.accumulate" in cli("run", with_plugin(tmp_path, source), status=1).err


def test_a_plugin_that_cannot_be_traced_is_compiled_per_trial(cli, tmp_path):
    source = (
        "import optax\ndef make(learning_rate, b1): return optax.adam(learning_rate, float(b1))"
    )
    assert "compiles anew" in cli("run", with_plugin(tmp_path, source, b1={"grid": [0.1, 0.9]})).err
    assert numbers(tmp_path).query("phase == 'tune' and step == 20").val_loss.nunique() == 2


def test_optaxs_own_optimizers_work_as_they_are(cli, tmp_path):
    rate = {"learning_rate": 0.03}
    optimizers = {
        "schedule_free_adamw": rate,
        "theirs": {"type": "optax.contrib:schedule_free_adamw", **rate},
        "yogi": {"type": "optax:yogi", **rate},
        "sophia": {"type": "optax.contrib:sophia", **rate},
        "momo": {"type": "optax.contrib:momo", "learning_rate": 1},
    }
    cli("run", write_recipe(tmp_path, optimizers=optimizers))
    losses = numbers(tmp_path).pivot(index="step", columns="optimizer", values="val_loss")
    assert (losses.iloc[-1] < losses.iloc[0]).all()
    np.testing.assert_allclose(losses.theirs, losses.schedule_free_adamw, rtol=1e-4)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("((o - t[:, None]) ** 2).mean()", "a loss per example"),
        ("o[:, None] - t[:, None]", "broadcast"),
    ],
)
def test_a_loss_of_the_wrong_shape_is_refused(cli, tmp_path, body, words):
    (tmp_path / "loss.py").write_text(f"def loss(o, t): return {body}")
    assert words in cli("run", write_recipe(tmp_path, loss="loss.py:loss"), status=2).err


def test_reading_results_never_runs_their_code(cli, tmp_path):
    marked = "from optax import sgd as make\nopen('ran', 'w').close()"
    cli("run", with_plugin(tmp_path, marked))
    (tmp_path / "ran").unlink()
    (tmp_path / "mine.py").write_text(marked + "\n")
    cli("compare")
    cli("show", "study.yaml")
    assert not (tmp_path / "ran").exists()


def test_a_file_edited_while_its_study_runs_changes_no_number(cli, tmp_path):
    original = "import optax\ndef make(learning_rate): return optax.sgd(learning_rate)\n"
    recipe = with_plugin(tmp_path, original)
    cli("run", recipe, "--results", "calm")
    edit = original.replace("sgd", "adam")
    with_plugin(tmp_path, original + f"open(__file__, 'w').write({edit!r})")
    cli("run", recipe)
    assert numbers(tmp_path).val_loss.equals(numbers(tmp_path, "calm").val_loss)


@pytest.mark.parametrize("kind", ["own_package.rules:make", "wrapper.py:make"])
def test_editing_a_local_package_is_noticed_within_one_process(cli, tmp_path, monkeypatch, kind):
    (tmp_path / "src/own_package").mkdir(parents=True)
    (tmp_path / "src/own_package/__init__.py").touch()
    (tmp_path / "wrapper.py").write_text("from own_package.rules import make")
    monkeypatch.syspath_prepend(tmp_path / "src")
    monkeypatch.delitem(sys.modules, "own_package", raising=False)
    recipe = write_recipe(tmp_path, optimizers={"mine": {"type": kind, "learning_rate": 0.01}})
    losses = set()
    for rule in ("sgd", "adam"):
        (tmp_path / "src/own_package/rules.py").write_text(f"from optax import {rule} as make")
        assert cli("run", recipe).trained == 1
        losses.add(numbers(tmp_path).val_loss.iloc[-1])
    assert len(losses) == 2


def test_one_output_for_two_classes_gives_no_false_accuracy(cli, tmp_path):
    x, y = np.ones((32, 2)), np.arange(32) % 2
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_val=x, y_val=y)
    (tmp_path / "loss.py").write_text("def loss(o, t): return (o[:, 0] - t) ** 2")
    data, model = {"type": "arrays", "path": "d.npz"}, {"type": "mlp", "num_classes": 1}
    recipe = write_recipe(tmp_path, data=data, model=model)
    assert "too few for 2 classes" in cli("run", recipe, status=2).err
    cli("run", recipe, "--set", "loss=loss.py:loss")
    assert "val_accuracy" not in table(tmp_path)


def test_an_optimizer_that_goes_nan_under_loss_scaling_has_diverged(cli, tmp_path):
    source = "import optax\ndef make(learning_rate): return optax.trace(float('nan'))"
    flags = ["--set", "train.precision=float16", "--set", "train.steps=60"]
    cli("run", with_plugin(tmp_path, source), *flags)
    assert list(table(tmp_path, "runs").status) == ["finished", "diverged"]
