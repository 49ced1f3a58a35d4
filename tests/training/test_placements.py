"""One device, `pmap` on four and a 2 × 2 mesh take the same steps, to rounding."""

import jax
import numpy as np
import pytest
from support import mostly_slow, numbers, specs, table, train, write_recipe
from training.agreement import CNN, FOUR, MESH, ONE, assert_same_steps, optimizer

from optbench.backends.jax.optim.registry import OPTIMIZERS


def assert_replicas_identical(state):
    for leaf in jax.tree.leaves(state):
        assert all(np.array_equal(copy, leaf[0]) for copy in np.asarray(leaf))


def assert_placements_agree(compiler, spec, atol=2e-5):
    reference = ONE.get(train(compiler, spec, ONE, 5))
    untrained = ONE.get(train(compiler, spec, ONE, 0))
    assert (
        np.abs(reference.params["head"]["kernel"] - untrained.params["head"]["kernel"]).max() > 1e-4
    )
    for placement in (FOUR, MESH):
        state = train(compiler, spec, placement, 5)
        assert_same_steps(placement.get(state), reference, atol)
        if placement is FOUR:
            assert_replicas_identical(state)


@pytest.mark.parametrize("kind", mostly_slow(OPTIMIZERS))
def test_every_optimizer_agrees(tmp_path, kind):
    compiler, found = specs(
        tmp_path, optimizers=optimizer(kind), train={"clip": {"global_norm": 0.5}}
    )
    assert_placements_agree(compiler, found[kind])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sgd", "sophia_h", "sophia_g"])
def test_batch_normalisation_with_accumulation_agrees(tmp_path, kind):
    compiler, found = specs(
        tmp_path, model=CNN, optimizers=optimizer(kind), train={"accumulate": 2}
    )
    assert_placements_agree(compiler, found[kind])


@pytest.mark.slow
def test_a_language_model_agrees(tmp_path):
    model = {"type": "gpt", "layers": 1, "width": 8, "context": 8, "tie_embeddings": False}
    compiler, found = specs(tmp_path, data="prose", model=model, optimizers=optimizer("sophia_g"))
    assert_placements_agree(compiler, found["sophia_g"])


def test_loss_scaling_agrees(tmp_path):
    compiler, found = specs(
        tmp_path, optimizers=optimizer("sgd"), train={"precision": "float16", "loss_scale": 64}
    )
    assert_placements_agree(compiler, found["sgd"], atol=5e-4)


def test_dropout_and_a_probe_per_device_keep_the_replicas_identical(tmp_path):
    own = {"type": "sophia_h", **optimizer("sophia_h", probe_per_device=True)["sophia_h"]}
    model = {"type": "mlp", "hidden": [8], "dropout": 0.3}
    compiler, found = specs(tmp_path, model=model, optimizers={**optimizer("sophia_h"), "own": own})
    shared, separate = (train(compiler, spec, FOUR, 1) for spec in found.values())
    assert_replicas_identical((shared, separate))
    a, b = (
        FOUR.get(state).opt_state.inner.hessian["head"]["kernel"] for state in (shared, separate)
    )
    assert not np.allclose(a, b)


def test_the_mesh_splits_parameters_and_state(tmp_path):
    compiler, found = specs(tmp_path)
    state = train(compiler, found["adamw"], MESH, 1)
    for tree in (state.params, state.opt_state.inner[0].mu):
        assert tree["layer_0"]["kernel"].addressable_data(0).shape == (32, 8)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sgd", "sophia_h", "sophia_g", "schedule_free_adamw"])
def test_four_micro_batches_equal_one_batch(tmp_path, kind):
    states = []
    for accumulate in (1, 4):
        compiler, found = specs(
            tmp_path, optimizers=optimizer(kind), train={"accumulate": accumulate}
        )
        states.append(ONE.get(train(compiler, found[kind], ONE, 6)))
    assert_same_steps(*states)


@pytest.mark.slow
def test_the_command_gives_the_same_curves_however_it_is_placed(cli, tmp_path):
    recipe = write_recipe(tmp_path, model=CNN, optimizers=optimizer("schedule_free_sgd"), seeds=2)
    flags = {
        "single": ["--devices", 2, "--parallel", "runs"],
        "data": ["--devices", 4],
        "mesh": ["--devices", 4, "--model-shards", 2],
    }
    for name, more in flags.items():
        first_line = cli("run", recipe, "--results", name, *more).err.splitlines()[0]
        assert f"{more[1]} simulated devices" in first_line
        runs = table(tmp_path, "runs", results=name)
        assert set(runs.placement) == {name}
        assert set(runs.state_bytes) == set(table(tmp_path, "runs", results="single").state_bytes)
        columns = ["grad_norm", "train_loss", "val_loss", "test_loss"]
        ours, reference = (numbers(tmp_path, folder)[columns] for folder in (name, "single"))
        np.testing.assert_allclose(ours, reference, rtol=1e-4)


def test_a_batch_that_does_not_divide_is_refused(cli, tmp_path):
    recipe = write_recipe(tmp_path, train={"batch_size": 18})
    error = cli("run", recipe, "--devices", 4, "--parallel", "data", status=2).err
    assert "does not divide among 4 devices" in error and "multiple of 4" in error


def test_an_unusable_gpu_is_pointed_out(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setattr("optbench.backends.jax.devices.hardware.gpu_file", lambda: "/dev/nvidia0")
    on_cpu = jax.default_backend() == "cpu"
    assert ("that JAX cannot use" in cli("run", write_recipe(tmp_path)).err) == on_cpu
