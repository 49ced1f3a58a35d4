"""NNX and Equinox models, as people write them, get the right roles or a clear refusal."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from models import habits
from support import write_recipe

from optbench.backends.jax.models.libraries.building import build_network
from optbench.common.errors import InputError

IMAGES = np.random.default_rng(0).normal(size=(4, 8, 8, 1)).astype(np.float32)
TOKENS = np.arange(10).reshape(2, 5)
KEY = jax.random.PRNGKey(0)


def traced(name, inputs=IMAGES, **arguments):
    sizes = {"num_classes": 10, "vocab_size": 10, "context": 5}
    network = build_network(getattr(habits, name), arguments, sizes)
    return network, network.trace(lambda: jax.tree.map(jnp.asarray, inputs))


def expected_role(path):
    by_name = {"norm": "norm", "gain": "other", "bias": "bias", "embed": "embedding"}
    return next((role for x, role in {**by_name, "head": "head"}.items() if x in path), "linear")


@pytest.mark.parametrize(
    ("name", "way"),
    [
        *((name, way) for name in ("NnxText", "EquinoxText") for way in ("list", "tied", "scan")),
        ("EquinoxText", "stacked late"),
    ],
)
def test_a_transformers_roles(name, way):
    network, found = traced(name, TOKENS, way=way)
    roles, shapes = (flatten_dict(x, sep="/") for x in (found.roles, found.variables["params"]))
    for path, role in roles.items():
        assert role == expected_role(path), path
        assert role.stacked == (0,) * (way == "scan" and "blocks" in path), path
        if name == "EquinoxText" and "query" in path:
            assert shapes[path].shape[-2:] == (8, 6)
    assert ("blocks/gain" if way == "scan" else "blocks_1/gain") in roles
    assert sum(x.size == 80 for x in shapes.values()) == (1 if way == "tied" else 2)
    assert found.variables.keys() == {"params", "state"}
    assert {path[-1] for path in flatten_dict(found.variables["state"])} - {"signs"} == {"mask"}
    assert jax.eval_shape(network.forward, found.variables, TOKENS, KEY)[0].shape == (2, 5, 10)


@pytest.mark.parametrize("name", ["NnxText", "EquinoxText"])
def test_a_stack_has_dropout_and_predicts_without_being_given_its_constants(name):
    network, _ = traced(name, TOKENS, way="scan")
    variables, forward = jax.jit(network.init)(KEY, TOKENS), jax.jit(network.forward)
    one, other = (forward(variables, TOKENS, jax.random.PRNGKey(n))[0] for n in (1, 2))
    assert not np.allclose(one, other)
    predict = jax.jit(network.predict)
    bare = predict({"params": variables["params"]}, TOKENS)
    np.testing.assert_allclose(bare, predict(variables, TOKENS), atol=1e-6)


@pytest.mark.parametrize("name", ["nnx_function", "equinox_function", "with_state"])
def test_a_function_gives_each_seed_its_own_weights(name):
    network, found = traced(name)
    assert sorted(set(jax.tree.leaves(found.roles)) - {"norm"}) == ["bias", "head", "linear"]
    both = jax.jit(jax.vmap(network.init, (0, None)))(jax.random.split(KEY), IMAGES)
    assert not np.allclose(*next(x for x in jax.tree.leaves(both["params"]) if x.ndim == 3))
    first = jax.tree.map(lambda x: x[0], both)
    assert np.abs(jax.jit(network.predict)(first, IMAGES)).max() < 10


@pytest.mark.parametrize("name", ["nnx_function", "with_state"])
def test_tracing_makes_no_weights(name):
    _, found = traced(name, width=10**9)
    assert max(x.size for x in jax.tree.leaves(found.variables)) >= 64 * 10**9


@pytest.mark.parametrize(
    ("name", "arguments", "layer"),
    [
        ("Named", {}, "dense"),
        ("linen_function", {}, "mine"),
        ("linen_without_default", {"key": "given"}, "given"),
    ],
)
def test_a_linen_model_may_have_an_argument_called_key(name, arguments, layer):
    assert [*traced(name, **arguments)[1].roles] == [layer]


def test_what_is_not_trained_is_carried_along():
    network, _ = traced("Counting", inputs := {"x": IMAGES})
    variables = jax.jit(network.init)(KEY, inputs)
    _, moved = jax.jit(network.forward)(variables, inputs, KEY)
    assert [*variables["params"]] == ["head"] and moved["state"]["steps"] == 1
    assert (moved["state"]["features"] == variables["state"]["features"]).all()
    with pytest.raises(InputError, match="needs features"):
        network.predict({"params": variables["params"]}, inputs)


def test_evaluation_gives_no_key_to_a_module_that_can_do_without():
    network, _ = traced("Noisy", inputs := {"x": IMAGES})
    variables = jax.jit(network.init)(KEY, inputs)
    assert jax.jit(network.predict)(variables, inputs).all()
    assert not jax.jit(network.forward)(variables, inputs, KEY)[0].any()


def test_a_layer_built_for_evaluation_and_a_missing_seed_are_pointed_out(caplog):
    traced("Frozen", axis_name="devices")
    assert "builds norm in evaluation mode" in caplog.text and "takes no `rngs`" in caplog.text


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"type": "NnxText"}, "`context` is missing"),
        ({"type": "Frozen", "axis_nam": 1}, "did you mean `axis_name`"),
        ({"type": "with_state", "widht": 1}, "did you mean `width`"),
        ({"type": "linen_without_default"}, "`key` is missing"),
        ({"type": "channels_first"}, "fails on one example, float32[8, 8, 1]"),
        ({"type": "NeedsMask"}, "needs `mask`"),
        ({"type": "Pair"}, "returns a tuple"),
        ({"type": "OwnAxis", "axis_name": "mine"}, "on the whole batch"),
        ({"type": "reads_a_value"}, "Python or NumPy"),
        ({"type": "closure"}, "in a closure"),
        ({"type": "no_module"}, "Equinox module, got dict"),
    ],
)
def test_a_mistake_is_refused_at_its_line(cli, tmp_path, model, words):
    (tmp_path / "nets.py").write_text(Path(habits.__file__).read_text())
    recipe = write_recipe(tmp_path, model={**model, "type": f"nets.py:{model['type']}"})
    error = " ".join(cli("run", recipe, status=2).err.split())
    assert words in error and "study.yaml:" in error and not (tmp_path / "results").exists()


def test_a_pytorch_module_is_refused(cli, tmp_path):
    pytest.importorskip("torch")
    error = cli("run", write_recipe(tmp_path, model="torch.nn:Linear"), status=2).err
    assert "Linear is a PyTorch module" in error


def test_equinox_is_imported_only_by_a_plug_in():
    code = "import sys, optbench.backends.jax.training.task\n"
    code += "import optbench.backends.jax.models.libraries.nnx\n"
    subprocess.run([sys.executable, "-c", f"{code}assert 'equinox' not in sys.modules"], check=True)
