"""One network takes the same steps in linen, NNX and Equinox, however it is placed."""

import importlib.util
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from models import triplets
from support import assert_identical, numbers, specs, train, write_recipe
from training.agreement import FOUR, MESH, ONE, assert_same_steps, optimizer

import optbench
from optbench.backends.jax.devices.stacked import Stacked
from optbench.backends.jax.models.libraries.building import build_network
from optbench.backends.jax.training.precision import cast
from optbench.backends.jax.training.stack import Stack

IMAGES = np.random.default_rng(0).normal(size=(3, 16, 8, 8, 1)).astype(np.float32)
KEY = jax.random.PRNGKey(0)
HOLDERS = ["Nnx", "Equinox", "Batched"]


@pytest.fixture(autouse=True)
def _plug_in(tmp_path):
    (tmp_path / "nets.py").write_text(Path(triplets.__file__).read_text())


def model(name, **arguments):
    return {"type": f"nets.py:{name}", **arguments}


def network(name, **arguments):
    built = build_network(getattr(triplets, name), arguments, {"num_classes": 10})
    built.trace(lambda: jnp.asarray(IMAGES[0]))
    return built, jax.jit(built.init)(KEY, IMAGES[0])


def as_in_linen(params):
    names = {"norm/weight": "norm/scale"}
    flat = flatten_dict(params, sep="/")
    for old, new in names.items():
        flat = {path.replace(old, new): x for path, x in flat.items()}
    return flat


def assert_close(ours, reference, atol=2e-5):
    def close(a, b):
        np.testing.assert_allclose(a, b, atol=atol, strict=True)

    jax.tree.map(close, ours, reference)


@pytest.mark.slow
def test_the_three_libraries_take_the_same_steps(cli, tmp_path):
    optimizers = optimizer("adamw", layer_decay=0.5) | optimizer("muon")
    if importlib.util.find_spec("torch"):
        optimizers["theirs"] = {"type": "torch.optim:Adafactor", "learning_rate": 0.01}
    workloads = {name: {"model": model(name)} for name in ("Linen", "Nnx", "Equinox")}
    cli("run", write_recipe(tmp_path, workloads=workloads, optimizers=optimizers))
    curves = numbers(tmp_path).set_index(["workload", "optimizer", "step"]).sort_index()
    curves = curves[["train_loss", "grad_norm", "val_loss"]]
    for name in ("Nnx", "Equinox"):
        np.testing.assert_allclose(curves.loc[name], curves.loc["Linen"], rtol=1e-5)
        for label in optimizers:
            ours, reference = (
                as_in_linen(optbench.load_params("results/study", label, workload=workload))
                for workload in (name, "Linen")
            )
            assert np.abs(reference["blocks_1/kernel"] - triplets.kernel("blocks_1")).max() > 0.005
            assert_close(ours, reference)


@pytest.mark.slow
def test_averaged_weights_get_linens_statistics_and_predict_uses_them(cli, tmp_path):
    workloads = {name: {"model": model(name, norm=True)} for name in ("Linen", "Nnx", "Equinox")}
    optimizers = optimizer("schedule_free_sgd")
    recipe = write_recipe(tmp_path, workloads=workloads, optimizers=optimizers)
    cli("run", recipe)
    inputs, outputs = np.arange(128, dtype=np.uint8).reshape(2, 8, 8, 1) % 17, []
    for name in workloads:
        params, stats = (
            optbench.load_params("results/study", *optimizers, workload=name, collection=collection)
            for collection in ("params", "batch_stats")
        )
        outputs.append(optbench.predict(recipe, params, inputs, batch_stats=stats, workload=name))
    assert_close(outputs[1:], [outputs[0]] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", HOLDERS)
def test_batch_statistics_agree_on_every_placement(tmp_path, name):
    # Sophia differentiates twice through the mean over devices.
    kind = "sophia_h" if name == "Batched" else "sgd"
    changes = {"optimizers": optimizer(kind), "train": {"accumulate": 2}}
    compiler, found = specs(tmp_path, model=model(name, norm=True), **changes)
    reference = ONE.get(train(compiler, found[kind], ONE, 4))
    for placement in (FOUR, MESH):
        assert_same_steps(placement.get(train(compiler, found[kind], placement, 4)), reference)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Nnx", "Equinox"])
def test_a_stack_with_dropout_agrees_in_16_bits(tmp_path, name):
    changes = {"optimizers": optimizer("sgd"), "train": {"precision": "pure_float16"}}
    compiler, found = specs(tmp_path, model=model(name, norm=True, dropout=0.3), **changes)
    runs, two = [found["sgd"].model_copy(update={"seed": seed}) for seed in (0, 1)], Stacked(ONE, 2)
    together = two.split(two.get(Stack(runs, compiler.step(runs[0], two)).advance_to(6).state))
    for run, state in zip(runs, together, strict=True):
        assert state.tally.applied > 0
        assert_same_steps(state, ONE.get(train(compiler, run, ONE, 6)), atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Nnx", "Equinox"])
def test_a_run_resumes_exactly(cli, tmp_path, interrupted, name):
    cli("run", interrupted(model(name, norm=True, dropout=0.3), optimizer("sgd")))
    assert_identical(tmp_path, "results", "unbroken")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["ema", "batch"])
def test_batch_normalisation_is_equinoxs_own(mode):
    built, variables = network("Equinox", norm=True, mode=mode)
    module, state = eqx.nn.make_with_state(triplets.Equinox)(10, norm=True, mode=mode, key=KEY)

    @eqx.filter_jit
    @eqx.filter_grad(has_aux=True)
    def theirs(module, x, state):
        def one(x):
            return module(x, state, key=KEY)

        outputs, state = jax.vmap(one, out_axes=(0, None), axis_name="batch")(x)
        return jnp.sin(outputs).mean(), (outputs, state)

    def loss(params, variables, x):
        outputs, moved = built.forward({**variables, "params": params}, x, KEY)
        return jnp.sin(outputs).mean(), (outputs, moved)

    ours = jax.jit(jax.grad(loss, has_aux=True))
    for x in IMAGES:
        expected_grads, (expected, state) = theirs(module, x, state)
        grads, (outputs, moved) = ours(variables["params"], variables, x)
        variables |= moved
        assert_close(outputs, expected)
        assert_close(grads["conv"]["kernel"], expected_grads.conv.weight.transpose(2, 3, 1, 0))
    _, (expected, _) = theirs(eqx.nn.inference_mode(module), x, state)
    assert_close(jax.jit(built.predict)(variables, x), expected)
    # With this batch's statistics alone, evaluation is training.
    outputs, moved = jax.jit(lambda v: built.forward(v, x, KEY, momentum=0.0))(variables)
    assert_close(jax.jit(built.predict)(variables | moved, x), outputs)


@pytest.mark.parametrize("name", HOLDERS)
def test_dropout_follows_the_key_and_activations_stay_narrow(name):
    built, variables = network(name, norm=True, dropout=0.5)
    forward, same = jax.jit(built.forward), IMAGES[0, :1].repeat(4, 0)
    one, again, other = (forward(variables, same, jax.random.PRNGKey(n))[0] for n in (1, 1, 2))
    assert (one == again).all() and not np.allclose(one, other) and not np.allclose(*one[:2])
    plain = jax.jit(network(name, norm=True)[0].predict)(variables, same)
    assert_close(jax.jit(built.predict)(variables, same), plain)

    narrow = {**variables, "params": cast(variables["params"], jnp.bfloat16)}
    inputs = cast(same, jnp.bfloat16)
    outputs, moved = jax.eval_shape(built.forward, narrow, inputs, KEY)
    assert outputs.dtype == jax.eval_shape(built.predict, narrow, inputs).dtype == jnp.bfloat16
    assert [*moved] == ["batch_stats"]
    assert {x.dtype for x in jax.tree.leaves(moved)} == {np.dtype(np.float32)}
