import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax
from support import ROOT, specs, table, train, write_recipe

import optbench
from optbench.backends.jax.devices.cpu_lowering import cpu_options, cpu_rewrites
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training.objective import Objective, Passes
from optbench.backends.jax.training.precision import initial_scale, next_scale
from optbench.backends.jax.training.stack import Stack
from optbench.common.metrics import METRICS, Metric
from optbench.data.load import Datasets
from optbench.recipe.schema import Component, LossScale

ONE = Placement(jax.devices()[:1])
LINEAR = {"type": "mlp", "hidden": []}
CNN = {"type": "cnn", "channels": [4], "hidden": [], "batch_norm": True}
DIGITS = Datasets().get(Component(type="digits"), Component(type="mlp"))


def run(folder, **changes):
    return optbench.run(write_recipe(folder, **changes), results=folder / "results", devices=1)


def standardised(images):
    return (images - DIGITS.mean) / DIGITS.std


def log_probabilities(params, images):
    head = params["head"]
    return log_softmax(
        standardised(images).reshape(len(images), -1) @ head["kernel"] + head["bias"], -1
    )


def test_103_examples_score_as_one_batch_and_the_weights_load(tmp_path):
    results = run(tmp_path, model=LINEAR, train={"eval_examples": 103})
    params, last = optbench.load_params(results, "adamw"), results.metrics.iloc[-1]
    for name, split, count in (("val", DIGITS.val, 103), ("test", DIGITS.test, 300)):
        images, labels = split.take(np.arange(count))
        logp = log_probabilities(params, images)
        assert last[f"{name}_loss"] == pytest.approx(
            -logp[np.arange(count), labels].mean(), rel=1e-5
        )
        assert last[f"{name}_accuracy"] == pytest.approx((logp.argmax(1) == labels).mean())


def test_a_metric_is_declared_in_one_place(tmp_path, monkeypatch):
    def confidence(outputs, targets, losses):
        return jnp.exp(-losses)

    monkeypatch.setitem(METRICS, "confidence", Metric(confidence, "max", needs_classes=True))
    optimizers = {"sgd": {"learning_rate": {"grid": [1e-6, 0.1]}}}
    results = run(tmp_path, model=LINEAR, metric="test_confidence", optimizers=optimizers)
    (found,) = optbench.compare(results).to_dict()["workloads"]
    images, labels = DIGITS.test.take(np.arange(300))
    logp = log_probabilities(optbench.load_params(results, "sgd"), images)
    assert found["rows"][0]["mean"] == pytest.approx(np.exp(logp[range(300), labels]).mean(), 1e-5)
    assert (found["goal"], found["rows"][0]["hyperparameters"][0]["learning_rate"]) == ("max", 0.1)
    assert optbench.compare(results, metric="val_confidence").findings[0].question.goal == "max"


def test_each_row_holds_the_rate_loss_and_norm_of_the_update_that_led_to_it(tmp_path):
    settings = {
        "model": LINEAR,
        "optimizers": {"sgd": {"learning_rate": 0.1}},
        "train": {"steps": 5, "eval_every": 1, "order": "fixed", "schedule": {"warmup": 4}},
    }
    metrics = run(tmp_path, **settings).metrics
    np.testing.assert_allclose(metrics.learning_rate, [np.nan, 0, 0.025, 0.05, 0.075, 0.1])
    compiler, found = specs(tmp_path, **settings)
    params = ONE.get(train(compiler, found["sgd"], ONE, 0).params)
    for row in metrics[1:].itertuples():
        images, labels = DIGITS.train.take(np.arange(16) + 16 * (row.step - 1))
        logp = log_probabilities(params, images)
        error = (np.exp(logp) - np.eye(10)[labels]) / 16
        grads = {"bias": error.sum(0), "kernel": standardised(images).reshape(16, -1).T @ error}
        assert row.train_loss == pytest.approx(-logp[np.arange(16), labels].mean(), rel=1e-5)
        assert row.grad_norm == pytest.approx(
            np.sqrt(sum((g**2).sum() for g in grads.values())), rel=1e-5
        )
        params = {"head": {k: params["head"][k] - row.learning_rate * grads[k] for k in grads}}


def test_sophias_extra_passes_leave_the_statistics_alone(tmp_path):
    frozen = {"learning_rate": 0.0, "update_interval": 1}
    optimizers = {"sgd": {"learning_rate": 0.0}, "sophia_h": frozen, "sophia_g": frozen}
    compiler, found = specs(tmp_path, model=CNN, optimizers=optimizers)
    plain, *others = (
        jax.tree.leaves(train(compiler, spec, ONE, 3).stats) for spec in found.values()
    )
    assert np.abs(plain[0]).max() > 0
    for stats in others:
        np.testing.assert_allclose(stats, plain, rtol=1e-5, atol=1e-7)


def test_schedule_free_is_scored_at_its_average_with_statistics_of_its_own(tmp_path):
    optimizers = {"schedule_free_sgd": {"learning_rate": 2, "b1": 0.5}}
    settings = {"model": CNN, "optimizers": optimizers, "train": {"order": "fixed"}}
    results = run(tmp_path, **settings)
    params = optbench.load_params(results, "schedule_free_sgd")
    stats = optbench.load_params(results, "schedule_free_sgd", collection="batch_stats")
    compiler, found = specs(tmp_path, **settings)
    state = ONE.get(train(compiler, found["schedule_free_sgd"], ONE, 20))
    y, z = (tree["conv_0"]["kernel"] for tree in (state.params, state.opt_state.inner.z))
    np.testing.assert_allclose(params["conv_0"]["kernel"], 2 * y - z, atol=1e-5)
    images = standardised(DIGITS.train.take(np.arange(256))[0]).astype("f")
    features = jax.lax.conv_general_dilated(
        images, 2 * y - z, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    np.testing.assert_allclose(stats["norm_0"]["mean"], features.mean((0, 1, 2)), atol=1e-4)
    assert not np.allclose(
        stats["norm_0"]["var"], state.stats["batch_stats"]["norm_0"]["var"], 0.02
    )
    assert results.metrics.val_loss.iloc[-1] < results.metrics.val_loss.iloc[0]


def test_sampled_labels_give_the_gauss_newton_diagonal(tmp_path):
    compiler, found = specs(tmp_path, model=LINEAR)
    task, params = (
        compiler.task(found["adamw"].task),
        train(compiler, found["adamw"], ONE, 0).params,
    )
    images, labels = DIGITS.train.take(np.arange(16))
    objective = Objective(task, {}, images, labels, jax.random.PRNGKey(0), None, Passes())
    extras = objective.extras(0, None)
    sample = jax.jit(jax.vmap(lambda key: extras["sampled_grad_fn"](params, key)["head"]["bias"]))
    estimate = (
        extras["num_predictions"] * sample(jax.random.split(jax.random.PRNGKey(1), 8000)) ** 2
    )
    p = np.exp(log_probabilities(ONE.get(params), images))
    np.testing.assert_allclose(estimate.mean(0), (p * (1 - p)).mean(0), rtol=0.08)


def test_every_precision_trains_to_about_the_same_loss(tmp_path):
    names = ["float32", "bfloat16", "float16", "pure_float16"]
    workloads = {name: {"train": {"precision": name}} for name in names}
    results = run(tmp_path, workloads=workloads, train={"steps": 200, "eval_every": 100})
    final = results.metrics.groupby("workload", sort=False).val_loss.last()
    assert final.nunique() == 4 and final.max() < 0.5 and np.ptp(final) < 0.05
    sizes = results.runs.set_index("workload").state_bytes
    assert sizes.pure_float16 == pytest.approx(sizes.float16 / 2, rel=0.02)


@pytest.mark.parametrize("kind", ["adamw", "sophia_h"])
def test_an_overflow_skips_the_update_and_is_counted(tmp_path, kind):
    settings = {"precision": "float16", "loss_scale": {"initial": 2**26}, "eval_every": 1}
    results = run(tmp_path, train=settings, optimizers={kind: {"learning_rate": 0.01}})
    metrics, (skipped,) = results.metrics, results.runs.skipped_steps
    assert set(results.runs.status) == {"finished"} and 4 < skipped < 16
    assert metrics.val_loss[:5].nunique() == 1 and metrics.val_loss.iloc[-1] < metrics.val_loss[0]
    assert metrics.loss_scale.iloc[-1] == 2 ** (26 - skipped)


def test_the_step_applies_as_many_updates_as_torchs_scaler(tmp_path):
    oracle = json.loads((ROOT / "tests/optim/oracles/loss_scale.json").read_text())
    scaling = {"loss_scale": {"growth_interval": 3}, "batch_size": 1}
    np.savez(
        tmp_path / "d.npz",
        **dict.fromkeys(["x_train", "y_train", "x_val", "y_val"], np.ones((2, 1))),
    )
    compiler, found = specs(
        tmp_path, data={"type": "arrays", "path": "d.npz"}, loss="squared_error", train=scaling
    )
    compiled = compiler.step(found["adamw"], ONE)
    state, args, seen = Stack([found["adamw"]], compiled).state, compiled.args(found["adamw"]), []
    for finite in oracle["inputs"]["finite"]:
        batches = jnp.full(compiled.shared.feeder.shapes[0].shape, 1.0 if finite else jnp.inf, "f")
        state = compiled.steps(state, args, (batches, batches), np.array([1, 99], "i"), ())
        seen.append((float(state.scale.scale), int(state.opt_state.updates)))
    assert seen == list(zip(*oracle["expected"].values(), strict=True))


def test_patience_waits_for_overflows_in_a_row():
    settings = LossScale(initial=8, patience=2)
    state, scales = initial_scale(settings), []
    for finite in (False, True, False, False, False, False):
        state = next_scale(settings, state, jnp.array(finite))
        scales.append(float(state.scale))
    assert scales == [8, 8, 8, 4, 4, 2]


def test_a_loss_scale_does_not_reach_the_hessian(tmp_path):
    hessians = []
    for scale in (None, 4096):
        compiler, found = specs(
            tmp_path, optimizers={"sophia_h": {"learning_rate": 0.01}}, train={"loss_scale": scale}
        )
        hessians.append(train(compiler, found["sophia_h"], ONE, 1).opt_state.inner.hessian)
    np.testing.assert_allclose(*(h["head"]["kernel"] for h in hessians), rtol=1e-4, atol=1e-8)


def test_divergence_ends_the_run_at_once_and_is_a_result(cli, tmp_path):
    optimizers = {"adamw": {"learning_rate": 0.01}, "sgd": {"learning_rate": 1e30}}
    recipe = write_recipe(tmp_path, optimizers=optimizers)
    (row,) = cli("run", recipe, "--format", "json").json["workloads"][0]["rows"][1:]
    assert (row["diverged"], row["mean"]) == (1, None)
    runs = table(tmp_path, "runs").set_index("optimizer")
    assert runs.status["sgd"] == "diverged" and runs.steps["sgd"] < 5
    assert cli("run", recipe).trained == 0


@pytest.mark.parametrize(
    ("channels", "stride", "padding"),
    [(3, 1, "SAME"), (1, 1, "VALID"), (6, 2, "SAME"), (6, 1, "VALID")],
)
def test_our_lowering_of_convolutions_keeps_their_values(channels, stride, padding):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 7, 9, channels)), rng.normal(size=(3, 2, channels, 5))

    def ours(x, w):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, w, (stride,) * 2, padding, dimension_numbers=layout)

    def by_shifts(x, w):
        pads = jax.lax.padtype_to_pads((7, 9), (3, 2), (stride,) * 2, padding)
        x = jnp.pad(x, ((0, 0), *pads, (0, 0)))
        rows, columns = x.shape[1] - 2, x.shape[2] - 1
        total = sum(x[:, i : i + rows, j : j + columns] @ w[i, j] for i, j in np.ndindex(3, 2))
        return total[:, ::stride, ::stride]

    def derivatives(conv):
        return jax.jit(jax.value_and_grad(lambda x, w: jnp.sum(jnp.sin(conv(x, w))), (0, 1)))

    with jax.default_device(jax.devices("cpu")[0]), cpu_rewrites():
        found, expected = (jax.tree.leaves(derivatives(conv)(x, w)) for conv in (ours, by_shifts))
        text = derivatives(ours).lower(x, w).as_text()
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-4)
    assert (
        text.count("stablehlo.convolution")
        == text.count("[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]")
        > 0
    )


@pytest.mark.parametrize("widths", [(3, 5), (5, 3)])
@pytest.mark.parametrize("rows", [(300,), (2, 40)], ids=["matrix", "stack"])
def test_our_lowering_of_long_products_keeps_their_values(rows, widths):
    a, b = (np.random.default_rng(n).normal(size=(*rows, n)).astype("f") for n in widths)
    axes = (([len(rows) - 1],) * 2, (range(len(rows) - 1),) * 2)
    product = jax.jit(lambda a, b: jax.lax.dot_general(a, b, axes, precision="highest"))
    with jax.default_device(jax.devices("cpu")[0]), cpu_rewrites():
        np.testing.assert_allclose(product(a, b), a.mT @ b, atol=1e-4)
        assert "optimization_barrier" in product.lower(a, b).as_text(dialect="stablehlo")


def test_only_convolutions_are_compiled_without_ynnpack(monkeypatch):
    monkeypatch.setattr(jax, "__version__", "0.10.2")
    x = np.ones((1, 8, 4, 4), "f")
    convolution, product = (
        jax.jit(function).lower(x)
        for function in (lambda x: jax.lax.conv(x, x, (1, 1), "SAME"), lambda x: x @ x)
    )
    with cpu_rewrites():
        assert cpu_options(convolution) and not cpu_options(product)
    monkeypatch.setenv("OPTBENCH_CPU_REWRITES", "0")
    with cpu_rewrites():
        assert not cpu_options(convolution)


def test_the_rewrites_reach_only_our_programs_and_can_be_switched_off(monkeypatch):
    a, on_cpu, barriers = np.ones((300, 3), "f"), Placement(jax.devices("cpu")[:1]), []
    real = jax.lax.optimization_barrier
    monkeypatch.setattr(jax.lax, "optimization_barrier", lambda x: barriers.append(x) or real(x))

    def rewritten(compile):
        barriers.clear()
        gram = compile(lambda a: jax.lax.dot_general(a, a, (([0], [0]), ([], []))))
        np.testing.assert_array_equal(gram(on_cpu.put(a)), np.full((3, 3), 300))
        return bool(barriers)

    assert rewritten(on_cpu.compile) and not rewritten(jax.jit)
    monkeypatch.setenv("OPTBENCH_CPU_REWRITES", "0")
    assert not rewritten(on_cpu.compile)


def test_sampled_values_give_the_gauss_newton_diagonal_of_a_squared_error(tmp_path):
    data = {"type": "mnist5k", "size": 14, "target": "image"}
    compiler, found = specs(tmp_path, data=data, model=LINEAR, loss="squared_error")
    task = compiler.task(found["adamw"].task)
    params = ONE.get(train(compiler, found["adamw"], ONE, 0).params)
    images, targets = task.dataset.train.take(np.arange(16))
    objective = Objective(task, {}, images, targets, jax.random.PRNGKey(0), None, Passes())
    extras = objective.extras(0, None)
    sample = jax.jit(jax.vmap(lambda key: extras["sampled_grad_fn"](params, key)["head"]["bias"]))
    squares = sample(jax.random.split(jax.random.PRNGKey(1), 2000)) ** 2
    # The mean of 196 squared errors has the second derivative 2/196 in each output's bias.
    np.testing.assert_allclose(extras["num_predictions"] * squares.mean(0), 2 / 196, rtol=0.15)
