"""μP: the published factors, the coordinate check, and what is refused."""

import jax
import numpy as np
import pytest
from support import specs, write_files, write_recipe

from optbench import load_recipe
from optbench.backends.jax.check.coordinates import LIMIT, slopes
from optbench.backends.jax.optim.groups import named_arrays
from optbench.recipe.schema import OptimizerSettings

GPT = {"type": "gpt", "layers": 1, "context": 8, "bias": True, "tie_embeddings": False}
MLP = {"model": {"type": "mlp", "hidden": [256, 256]}}
MLP["parametrization"] = {"type": "mup", "base": {"hidden": [64, 64]}}


def wide(width=64, **model):
    mup = {"type": "mup", "base": {"width": 16}}
    return {"data": "prose", "model": GPT | model | {"width": width}, "parametrization": mup}


def built(folder, optimizer="adamw", **changes):
    optimizers = {"a": {"type": optimizer, "learning_rate": 0.01, "weight_decay": 0.1}}
    optimizers["a"] |= {"adam_learning_rate": 0.01} if optimizer == "muon" else {}
    compiler, found = specs(folder, optimizers=optimizers, **changes)
    return compiler.task(found["a"].task), compiler.chains(found["a"]).sample


TENSORS = [
    "tokens/embedding",
    "final_norm/scale",
    "block_0/mlp_in/kernel",
    "head/kernel",
    "head/bias",
]


@pytest.mark.parametrize(
    "optimizer, rates",
    [
        ("adamw", [1, 1, 1 / 4, 1 / 4, 1]),
        ("optax:adamw", [1, 1, 1 / 4, 1 / 4, 1]),
        ("sgd", [4, 4, 1, 1 / 4, 1]),
        ("muon", [1, 1, 1, 1 / 4, 1]),
    ],
)
def test_rates_follow_the_published_table_and_decay_stays(tmp_path, optimizer, rates):
    task, chain = built(tmp_path, optimizer, **wide())
    scales = named_arrays(chain.coefficients.learning_rate_scale)
    assert [scales[name] for name in TENSORS] == pytest.approx(rates)
    ones, zeros = (
        jax.tree.map(lambda x, f=f: f(x.shape, "f"), task.shapes) for f in (np.ones, np.zeros)
    )
    updates = named_arrays(jax.jit(lambda: chain.update(zeros, chain.init(ones), ones)[0])())
    shrunk = [float(updates[name].mean()) for name in TENSORS]
    assert shrunk == pytest.approx([-1e-3, 0, -1e-3, -1e-3, 0], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["gpt2", "fairscale"])
def test_the_start_follows_the_published_table_whatever_the_initialiser(tmp_path, style):
    def sizes(width):
        task, _ = built(tmp_path, **wide(width, style=style))
        drawn = named_arrays(jax.jit(task.init)(jax.random.PRNGKey(0))["params"])
        return np.array([np.sqrt(np.mean(drawn[x] ** 2)) for x in TENSORS if "final" not in x])

    np.testing.assert_allclose(sizes(64), sizes(16) * [1, 1 / 2, 1 / 4, 1], rtol=1e-4)


def test_the_base_model_is_the_same_run_with_and_without_it(tmp_path):
    def run_id(width, **changes):
        return specs(tmp_path, **wide(width) | changes)[1]["adamw"].run_id

    assert run_id(16) == run_id(16, parametrization=None)
    assert run_id(32) != run_id(32, parametrization=None)


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_coordinates_keep_their_size_under_mup_alone(cli, optimizer):
    text = " ".join(cli("check", optimizer, "--mup").out.split())
    scaled, unscaled = (
        [abs(float(word.strip(",."))) for word in half.split() if word[0] in "+-"]
        for half in text.split("Without")
    )
    assert text.startswith("pass") and len(scaled) == 3
    assert max(scaled) <= 0.2 < max(unscaled)


PLUG_IN = """
from flax import nnx
class Net(nnx.Module):
    def __init__(self, num_classes, width, rngs):
        self.first = nnx.Linear(64, width, rngs=rngs)
        self.w = nnx.Param(0.1 * nnx.initializers.normal(1)(rngs(), (width, width)))
        self.last = nnx.Linear(width, num_classes, rngs=rngs)
    def __call__(self, x, train=False):
        return self.last(nnx.relu(nnx.relu(self.first(x.reshape(len(x), -1))) @ self.w[...]))
"""
MODELS = {
    "tied gpt": {"data": "prose", "model": GPT | {"tie_embeddings": True}},
    "llama": {"data": "prose", "model": {"type": "llama", "layers": 1, "context": 8}},
    "plug-in": {"model": "net.py:Net", "roles": {"w": "linear"}},
}


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_other_models_pass_the_coordinate_check(tmp_path, model):
    write_files(tmp_path, {"net.py": PLUG_IN})
    mup, vary = {"type": "mup", "base": {"width": 64}}, {"model.width": [64, 512]}
    recipe = load_recipe(write_recipe(tmp_path, **MODELS[model], parametrization=mup, vary=vary))
    scaled, unscaled = slopes(OptimizerSettings(type="adamw", learning_rate=1e-3), recipe)
    assert max(map(abs, scaled.values())) <= LIMIT < max(map(abs, unscaled.values()))


NORMED = """
import flax.linen as nn
class Net(nn.Module):
    num_classes: int
    width: int
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.Dense(self.width)(x.reshape(len(x), -1))
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(x)
        return nn.Dense(self.num_classes, name="head")(nn.relu(x))
"""


@pytest.mark.slow
def test_running_statistics_do_not_count_as_a_step(tmp_path):
    write_files(tmp_path, {"net.py": NORMED})
    mup, vary = {"type": "mup", "base": {"width": 128}}, {"model.width": [128, 1024]}
    recipe = load_recipe(write_recipe(tmp_path, model="net.py:Net", parametrization=mup, vary=vary))
    scaled, _ = slopes(OptimizerSettings(type="adamw", learning_rate=1e-4), recipe)
    assert abs(scaled["outputs"]) <= LIMIT


@pytest.mark.slow
def test_a_wrong_rule_fails_the_check(cli):
    assert "FAIL" in cli("check", "adamw", "--mup", "--set", "with.mup=sgd", status=1).out


def test_an_optimizer_with_no_known_rule_must_declare_one(cli, tmp_path):
    recipe = write_recipe(tmp_path, **MLP, optimizers={"optax:yogi": {"learning_rate": 0.01}})
    assert "with: {mup: adam}" in " ".join(cli("run", recipe, status=2).err.split())
    declared = "--set=optimizers.optax:yogi.with.mup=adam"
    (workload,) = cli("run", recipe, declared, "--dry-run", "--format", "json").json["workloads"]
    scales = {x["path"]: x["learning_rate_scale"] for x in workload["optimizers"][0]["tensors"]}
    assert (scales["layer_0/kernel"], scales["layer_1/kernel"]) == (1, 1 / 4)


def test_a_pytorch_class_trains_as_its_twin_does(cli, tmp_path):
    pytest.importorskip("torch")
    own = {"learning_rate": 0.01, "weight_decay": 0.5}
    recipe = write_recipe(tmp_path, **MLP, optimizers={"adamw": own, "torch.optim:AdamW": own})
    ours, theirs = cli("run", recipe, "--format", "json").json["workloads"][0]["rows"]
    assert theirs["mean"] == pytest.approx(ours["mean"], rel=1e-4)


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"parametrization": {"type": "mup", "base": {"hidden": [8]}}}, "have different layers"),
        ({"parametrization": {"type": "mup", "base": {"width": 8}}}, "unknown key `width`"),
        ({"optimizers": {"adamw": {"learning_rate": 1, "with": "hyperball"}}}, "no rule for the"),
        (
            {"model": {"type": "net.py:Net", "width": 16}}
            | {"parametrization": {"type": "mup", "base": {"width": 8}}},
            "w grows with the width, and has no role",
        ),
    ],
)
def test_what_it_cannot_cover_is_refused(cli, tmp_path, changes, words):
    write_files(tmp_path, {"net.py": PLUG_IN})
    assert words in cli("run", write_recipe(tmp_path, **MLP | changes), status=2).err
