"""The optimizer that is trained is the one that was named, on any way of writing a model."""

import jax
import numpy as np
import optax
import pytest
from optim.chains import follow, make_chain
from support import last_losses, write_recipe

from optbench.backends.jax.models.roles import Role

MODELS = """
import flax.linen as nn
from flax import nnx

class Block(nn.Module):
    @nn.compact
    def __call__(self, x, _):
        gain = self.param("gain", nn.initializers.ones, (8,))
        return x + gain * nn.Dense(8, name="dense")(nn.LayerNorm(name="norm")(x)), None

SCAN = dict(variable_axes={"params": 0}, split_rngs={"params": True}, length=2)
BLOCKS = {
    "plain": Block,
    "jit": nn.jit(Block),
    "remat": nn.remat(Block),
    "jit of remat": nn.jit(nn.remat(Block)),
    "scan": nn.scan(Block, **SCAN),
    "scan of jit": nn.scan(nn.jit(Block), **SCAN),
    "scan along axis 1": nn.scan(Block, **{**SCAN, "variable_axes": {"params": 1}}),
}

class Net(nn.Module):
    way: str

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(8, name="stem")(x.reshape(len(x), -1))
        for index in range(1 if "scan" in self.way else 2):
            x, _ = BLOCKS[self.way](name=f"block_{index}")(x, None)
        return nn.Dense(10, name="head")(x)

class NnxBlock(nnx.Module):
    def __init__(self, rngs):
        self.dense, self.norm = nnx.Linear(8, 8, rngs=rngs), nnx.LayerNorm(8, rngs=rngs)
        self.gain = nnx.Param(nn.initializers.ones(None, (8,)))

    def __call__(self, x):
        return x + self.gain * self.dense(self.norm(x))

class Nnx(nnx.Module):
    def __init__(self, way, *, rngs):
        # The head is neither made last nor last by name.
        self.head, self.stem = nnx.Linear(8, 10, rngs=rngs), nnx.Linear(64, 8, rngs=rngs)
        self.blocks, self.way = nnx.List([NnxBlock(rngs), NnxBlock(rngs)]), way

    def __call__(self, x, train=False):
        x = self.stem(x.reshape(len(x), -1))
        call = lambda block, x: block(x)
        for block in self.blocks:
            x = (nnx.jit(call) if self.way == "nnx.jit" else call)(block, x)
        return self.head(x)

class Outer(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nnx.bridge.to_linen(Nnx, "nnx")(x)

class Bare(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        init = nn.initializers.lecun_normal()
        x = nn.relu(x.reshape(len(x), -1) @ self.param("w_in", init, (64, 8)))
        return x @ self.param("w_out", init, (8, 10)) + self.param("b", nn.initializers.zeros, 10)

def make(way):
    if way in BLOCKS:
        return Net(way)
    return {"bare": Bare(), "nnx inside": Outer()}.get(way) or nnx.bridge.to_linen(Nnx, way)
"""
ROLES = {
    **{"stem/kernel": "linear", "head/kernel": "head", "dense/kernel": "linear", "gain": "other"},
    **{"stem/bias": "bias", "head/bias": "bias", "dense/bias": "bias"},
    **{"norm/scale": "norm", "norm/bias": "norm"},
}
MUON = {"learning_rate": 0.02, "weight_decay": 0.1}


def recipe_of(folder, way, optimizers=None, **changes):
    (folder / "net.py").write_text(MODELS)
    model = {"type": "net.py:make", "way": way}
    return write_recipe(folder, model=model, optimizers=optimizers or {"muon": MUON}, **changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "way",
    [
        *("plain", "jit", "remat", "jit of remat", "scan", "scan of jit", "scan along axis 1"),
        *("nnx", "nnx.jit", "nnx inside"),
    ],
)
def test_roles_survive(cli, tmp_path, way):
    recipe = recipe_of(tmp_path, way, workloads={"first": {}, "again": {"train": {"steps": 9}}})
    for workload in cli("run", recipe, "--dry-run", "--format", "json").json["workloads"]:
        for tensor in workload["optimizers"][0]["tensors"]:
            (role,) = [role for end, role in ROLES.items() if tensor["path"].endswith(end)]
            assert tensor["role"] == role, tensor["path"]
            assert tensor["rule"] == ("muon" if role == "linear" else "adamw")
            assert tensor["weight_decay"] == 0.1 * (role in ("linear", "head"))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["jit", "scan along axis 1", "nnx"])
def test_the_report_gives_each_parts_share(cli, tmp_path, way):
    frozen = [{"match": "*stem/*", "learning_rate_scale": 0}]
    optimizers = {
        "sgd": {"learning_rate": 0.1},
        "muon": MUON,
        "soap": {"learning_rate": 0.01, "groups": frozen},
    }
    outcome = cli("run", recipe_of(tmp_path, way, optimizers), "--format", "json")
    sgd, muon, soap = (row["parameter_shares"] for row in outcome.json["workloads"][0]["rows"])
    # The stem has 512 + 8, each block 64 + 32, and the head 80 + 10.
    assert sgd is None and muon == pytest.approx({"muon": 640 / 802, "adamw": 162 / 802})
    assert soap == pytest.approx({"soap": 208 / 802, "adamw": 74 / 802, "frozen": 520 / 802})
    for format in ("table", "markdown", "latex"):
        text = " ".join(cli("compare", "--format", format).out.replace("\\", "").split())
        assert "muon (80% muon, 20% adamw)" in text


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", ["muon", "soap", "shampoo"])
def test_stacked_layers_are_updated_as_separate_ones(kind, axis):
    rng = np.random.default_rng(0)

    def draw():
        return [{"w": rng.normal(size=(4, 5)), "b": rng.normal(size=5)} for _ in range(3)]

    def stack(layers):
        return jax.tree.map(lambda *x: np.stack(x, axis), *layers)

    params, *gradients = optax.tree.cast([draw() for _ in range(4)], np.float32)
    settings = {"type": kind, "learning_rate": 0.1, "weight_decay": 0.1}
    apart, _ = follow(make_chain(params, **settings), params, gradients)
    roles = {"w": Role.of("linear", (axis,)), "b": Role.of("bias", (axis,))}
    chain = make_chain(stack(params), roles, **settings)
    together, _ = follow(chain, stack(params), map(stack, gradients))
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, atol=1e-5), together, stack(apart))


def test_a_tuple_of_parameters_and_a_split_between_two_adams_still_train(cli, tmp_path):
    (tmp_path / "p.py").write_text(
        "import flax.linen as nn, jax, jax.numpy as jnp, optax\n"
        "class Net(nn.Module):\n"
        "    @nn.compact\n"
        "    def __call__(self, x, train):\n"
        "        u, v = self.param('uv', lambda key: (jnp.ones(10), jnp.zeros(10)))\n"
        "        return nn.Dense(10)(x.reshape(len(x), -1)) * u + v\n"
        "def make(learning_rate, roles):\n"
        "    parts = {'adamw': optax.adamw(learning_rate), 'adam': optax.adam(learning_rate)}\n"
        "    labels = jax.tree.map(lambda role: 'adamw' if role == 'head' else 'adam', roles)\n"
        "    return optax.partition(parts, labels)\n"
    )
    optimizers = {"mine": {"type": "p.py:make", "learning_rate": 0.01}}
    recipe = write_recipe(tmp_path, model="p.py:Net", optimizers=optimizers)
    (row,) = cli("run", recipe, "--format", "json").json["workloads"][0]["rows"]
    assert row["parameter_shares"] == pytest.approx({"adam": 30 / 670, "adamw": 640 / 670})


def test_bare_matrices_need_stated_roles(cli, tmp_path):
    error = cli("run", recipe_of(tmp_path, "bare"), status=2).err
    assert "reaches no tensor" in error and "roles: {" in error
    assert not (tmp_path / "results").exists()
    partly = cli("run", recipe_of(tmp_path, "bare", roles={"w_in": "linear"}))
    assert "states none for w_out" in " ".join(partly.out.split())
    before = last_losses(tmp_path).muon
    roles = {"w_out": "Head", "w_*": "linear"}
    whole = cli("run", recipe_of(tmp_path, "bare", roles=roles), "--format", "json")
    (row,) = whole.json["workloads"][0]["rows"]
    assert row["parameter_shares"]["muon"] == 512 / 602 and not row["exceptions"]
    both = cli("run", recipe_of(tmp_path, "bare", roles={"w_*": "linear"}))
    assert both.trained == 1 and last_losses(tmp_path).muon != before


@pytest.mark.parametrize(
    ("roles", "words"),
    [
        ({"v_*": "linear"}, "`v_*` gives no tensor its role"),
        ({"*": "linear"}, "calls b linear, but it is not a matrix"),
        ({"w_in": "matrix"}, "embedding"),
    ],
)
def test_a_wrong_statement_of_roles_is_refused_at_its_line(cli, tmp_path, roles, words):
    error = cli("run", recipe_of(tmp_path, "bare", roles=roles), status=2).err
    assert words in error and "study.yaml:" in error


@pytest.mark.parametrize(
    "settings",
    [
        {"type": "muon"},
        {"type": "muon", "groups": [{"match": "*", "learning_rate_scale": 0}]},
        {"type": "soap", "max_precond_dim": 4},
        {"type": "shampoo", "max_precond_dim": 4},
        {"type": "optax.contrib:muon", "groups": [{"match": "head", "learning_rate_scale": 0}]},
    ],
)
def test_an_optimizer_that_reaches_no_tensor_is_refused(cli, tmp_path, settings):
    optimizers = {"mine": {**settings, "learning_rate": 0.01}}
    recipe = write_recipe(tmp_path, model={"type": "mlp", "hidden": []}, optimizers=optimizers)
    error = cli("run", recipe, status=2).err
    assert "optimizers.mine" in error and ("no tensor" in error or "every tensor" in error)
