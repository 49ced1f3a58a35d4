"""Dictionaries of inputs and weighted targets: padded sequences, against NumPy."""

import jax
import numpy as np
import pytest
from support import specs, table, train, write_files, write_recipe
from training.agreement import FOUR, MESH, ONE

import optbench
from optbench.backends.jax.devices.placement import Placement, Traits
from optbench.backends.jax.training.feeding import make_feeder
from optbench.backends.jax.training.objective import Passes
from optbench.backends.jax.training.step import objective_at
from optbench.common.errors import InputError
from optbench.data.arrays.splits import from_arrays

TAGGER = """
import flax.linen as nn
import numpy as np

def data(empty=0):
    rng, arrays = np.random.default_rng(0), {}
    for split, count in (("train", 32), ("val", 37), ("test", 11)):
        tokens, lengths = rng.integers(9, size=(count, 6)), rng.integers(7, size=count)
        lengths[: empty if split == "train" else 0] = 0
        real = np.arange(6) < lengths[:, None]
        arrays[f"x_{split}"] = {"tokens": tokens, "real": real, "length": lengths}
        arrays[f"y_{split}"] = np.where(real, tokens % 3, -100)
        arrays[f"weights_{split}"] = real * rng.integers(1, 5, size=(count, 1))
    return arrays

class Tagger(nn.Module):
    vocab_size: int
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        start = nn.initializers.normal(1.0)
        logits = nn.Embed(self.vocab_size, self.num_classes, embedding_init=start, name="table")
        return logits(x["tokens"]) * x["real"][..., None]

def first(outputs, targets):
    return outputs[..., 0]

def averaged(outputs, targets):
    return outputs.mean((1, 2))
"""
RECIPE = {
    "data": "tagger.py:data",
    "model": "tagger.py:Tagger",
    "optimizers": {"sgd": {"learning_rate": 1.0}},
}


@pytest.fixture
def arrays(tmp_path):
    write_files(tmp_path, {"tagger.py": TAGGER})
    scope = {}
    exec(TAGGER, scope)
    return scope["data"]()


def real_targets(arrays, split, rows=slice(None)):
    """The tokens, labels and shares of weight at the positions that count."""
    x, y, weights = (arrays[f"{part}_{split}"] for part in ("x", "y", "weights"))
    counted = weights[rows] > 0
    return (
        x["tokens"][rows][counted],
        y[rows][counted],
        weights[rows][counted] / weights[rows].sum(),
    )


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


@pytest.mark.parametrize("accumulate", [1, 4])
@pytest.mark.parametrize("placement", [ONE, FOUR, MESH], ids=lambda x: x.name)
def test_a_step_follows_the_weighted_mean(tmp_path, arrays, placement, accumulate):
    compiler, found = specs(tmp_path, **RECIPE, train={"order": "fixed", "accumulate": accumulate})
    before, after = (placement.get(train(compiler, found["sgd"], placement, n)) for n in (0, 1))
    start = before.params["table"]["embedding"]
    tokens, labels, shares = real_targets(arrays, "train", slice(16))
    chances, gradient = softmax(start[tokens]), np.zeros_like(start)
    np.add.at(gradient, tokens, shares[:, None] * (chances - np.eye(3)[labels]))
    assert start.shape == (9, 3)
    np.testing.assert_allclose(after.params["table"]["embedding"], start - gradient, atol=1e-6)
    loss = -shares @ np.log(chances[range(len(labels)), labels])
    assert after.tally.loss_sum == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--stack", 2],
        ["--devices", 4, "--parallel", "data"],
        ["--devices", 4, "--model-shards", 2],
    ],
    ids=str,
)
def test_every_metric_is_the_weighted_mean_of_the_whole_split(cli, tmp_path, arrays, flags):
    recipe = write_recipe(tmp_path, **RECIPE, metrics={"first": "tagger.py:first"}, seeds=2)
    cli("run", recipe, *flags)
    params = optbench.load_params(tmp_path / "results/study", "sgd", seed=1)
    last = table(tmp_path).query("seed == 1").iloc[-1]
    for split in ("val", "test"):
        tokens, labels, shares = real_targets(arrays, split)
        logits = params["table"]["embedding"][tokens].astype(float)
        loss = -shares @ np.log(softmax(logits)[range(len(labels)), labels])
        expected = [
            loss,
            np.exp(loss),
            shares @ (logits.argmax(1) == labels),
            shares @ logits[:, 0],
        ]
        found = [last[f"{split}_{name}"] for name in ("loss", "perplexity", "accuracy", "first")]
        assert found == pytest.approx(expected, rel=1e-5)
    outputs = optbench.predict(recipe, params, arrays["x_test"])
    np.testing.assert_allclose(outputs[arrays["weights_test"] > 0], logits)


def test_a_batch_without_weight_has_no_gradient_and_no_loss(cli, tmp_path, arrays):
    recipe = RECIPE | {"data": {"type": "tagger.py:data", "empty": 16}}
    logged = {}
    for every in (1, 2):
        steps = {"steps": 2, "order": "fixed", "eval_every": every}
        cli("run", write_recipe(tmp_path, **recipe, train=steps))
        logged[every] = table(tmp_path)
    each = logged[1]
    assert each.val_loss[0] == each.val_loss[1] > each.val_loss[2] and np.isnan(each.train_loss[1])
    assert logged[2].train_loss[1] == each.train_loss[2] > 0


def test_sampled_labels_give_the_weighted_gauss_newton_diagonal(tmp_path, arrays):
    compiler, found = specs(tmp_path, **RECIPE)
    task, state = compiler.task(found["sgd"].task), train(compiler, found["sgd"], ONE, 0)
    batch, key = task.dataset.train.take(np.arange(16)), jax.random.PRNGKey(0)
    extras = objective_at(task, state, batch, key, Passes()).extras(0, None)
    sample = jax.vmap(
        lambda key: extras["sampled_grad_fn"](state.params, key)["table"]["embedding"]
    )
    estimate = extras["num_predictions"] * jax.jit(sample)(jax.random.split(key, 8000)) ** 2
    tokens, _, shares = real_targets(arrays, "train", slice(16))
    chances, exact = softmax(np.array(state.params["table"]["embedding"])[tokens]), np.zeros((9, 3))
    np.add.at(exact, tokens, shares[:, None] * chances * (1 - chances))
    np.testing.assert_allclose(estimate.mean(0), exact, rtol=0.2)


def test_data_that_stays_on_the_device_gives_the_hosts_batches(tmp_path, arrays):
    compiler, found = specs(tmp_path, **RECIPE)
    roomy = Placement(ONE.devices, Traits(memory=2**30))
    feeder = make_feeder(compiler.task(found["sgd"].task), roomy)
    loaded = feeder.feed([(feeder.batches(3), 2)], feeder.steps_per_call)
    made = jax.vmap(feeder.assemble, (None, 0))(roomy.put_whole(feeder.resident), loaded)
    assert feeder.resident
    jax.tree.map(np.testing.assert_array_equal, made, feeder.batches(3).steps(2, len(loaded[0])))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": "tagger.py:averaged"}, "return a value for each target"),
        ({"metrics": {"mean": "tagger.py:averaged"}}, "in `metrics`: its values of shape (2,)"),
        ({"model": {"type": "tagger.py:Tagger", "vocab_size": 2}}, "`vocab_size` is 2, and the"),
        ({"model": "mlp"}, "`mlp` takes one array"),
    ],
)
def test_what_cannot_take_the_data_is_refused(cli, tmp_path, arrays, changes, message):
    assert message in cli("run", write_recipe(tmp_path, **RECIPE | changes), status=2).err


X, Y = np.arange(24.0).reshape(8, 3), np.arange(8) % 2
PLAIN = {"x_train": X, "y_train": Y, "x_val": -X, "y_val": Y}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights_val": np.zeros(8)}, "`weights_val` is 0 everywhere"),
        ({"weights_train": Y - 1}, "negative, NaN or infinite weight, first in row 0"),
        ({"weights_train": [0.3, 0.7]}, "for weights by class"),
        ({"weights_train": np.ones(8), "y_train": Y - 1}, "negative label -1"),
        ({"x_train": {"a": X}}, r"`x_train` has \['a'\], but `x_val` has no entries"),
        ({"x_train": {"a": X}, "x_val": {"a": X[:5]}}, "`x_val/a` has 5 examples"),
        ({"x_train": {"a": X}, "x_val": {"a": X[:, :2]}}, "but `x_train/a` is float32"),
        ({"x_train": {"a": {"b": X}}, "x_val": {"a": {"b": X}}}, "`x_train/a` has dtype object"),
    ],
)
def test_bad_weights_and_dictionaries_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        from_arrays(PLAIN | changes, "data")


def test_weights_and_names_are_in_the_id_and_masked_targets_are_not():
    def identity(**changes):
        return from_arrays(PLAIN | changes, "data").fingerprint

    mask, values = np.arange(8) > 1, Y.astype(float)
    forms = [{"weights_train": x} for x in (mask, mask[:, None] * 1.0, mask.tolist())]
    assert len({identity(**form) for form in forms}) == 1
    assert identity(weights_train=mask, y_train=np.where(mask, Y, -1)) == identity(**forms[0])
    holed = {"y_train": np.where(mask, values, np.nan), "y_val": values}
    named = [{"x_train": {name: X}, "x_val": {name: -X}} for name in "ab"]
    distinct = [{}, forms[0], {"weights_val": mask}, forms[0] | holed, *named]
    assert len({identity(**changes) for changes in distinct}) == len(distinct)


def test_one_graph_may_serve_every_split_unless_its_masks_overlap(caplog):
    graph = PLAIN | {"x_val": X, "weights_train": np.arange(8) < 4}
    from_arrays(graph | {"weights_val": np.arange(8) >= 4}, "data")
    assert not caplog.text
    from_arrays(graph | {"weights_val": np.arange(8) >= 3}, "data")
    assert "not held out" in caplog.text


def test_an_npz_holds_a_dictionary_under_names_with_slashes(cli, tmp_path, arrays):
    cli("run", write_recipe(tmp_path, **RECIPE))
    flat = {f"{k}/{n}": x[n] for k, x in arrays.items() if isinstance(x, dict) for n in x}
    np.savez(tmp_path / "d.npz", **flat, **{k: x for k, x in arrays.items() if k[0] != "x"})
    recipe = RECIPE | {"data": {"type": "arrays", "path": "d.npz"}}
    assert cli("run", write_recipe(tmp_path, **recipe)).trained == 0


def test_the_first_validation_examples_must_have_weight(cli, tmp_path):
    np.savez(tmp_path / "d.npz", **PLAIN, weights_val=np.arange(8) > 3)
    data, steps = {"type": "arrays", "path": "d.npz"}, {"batch_size": 4, "eval_examples": 4}
    error = cli("run", write_recipe(tmp_path, data=data, train=steps), status=2).err
    assert "the first 4 validation examples have no weight" in error
