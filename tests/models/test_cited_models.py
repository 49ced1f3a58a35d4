"""The styles that claim to be somebody's model, against NumPy versions of those models."""

import jax
import numpy as np
import pytest
from scipy.special import erf, softmax

from optbench import load_recipe
from optbench.backends.jax.models.losses import cross_entropy
from optbench.backends.jax.models.registry import MODELS
from optbench.backends.jax.models.roles import trace_roles

KEY = jax.random.PRNGKey(0)
LAYERS, WIDTH, HEADS = 3, 12, 3


def shrunk(recipe, **changes):
    settings = load_recipe(recipe).to_dict()["model"]
    settings |= {"layers": LAYERS, "width": WIDTH, "heads": HEADS, "mlp_width": 20, **changes}
    return MODELS[settings.pop("type")](7, **settings)


def random_params(model, inputs):
    """Large enough for attention's scale and the form of GELU to show."""
    random, shapes = np.random.default_rng(0), jax.eval_shape(model.init, KEY, inputs)["params"]
    return jax.tree.map(lambda x: random.normal(0, 0.6, x.shape), shapes)


def linear(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def norm(p, x):
    x = x - x.mean(-1, keepdims=True)
    return x / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * p["scale"] + p.get("bias", 0)


def attention(p, x, divisor, mask=0):
    q, k, v = (np.split(part, HEADS, 1) for part in np.split(linear(p["qkv"], x), 3, 1))
    heads = [softmax(q[h] @ k[h].T / divisor + mask, 1) @ v[h] for h in range(HEADS)]
    return linear(p["attention_out"], np.hstack(heads))


def sophia_gpt(params, tokens):
    def gelu(x):
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))

    table = params["tokens"]["embedding"]
    x = table[tokens] + params["positions"]["embedding"]
    future = np.triu(np.full((len(x), len(x)), -np.inf), 1)
    for number in range(1, LAYERS + 1):
        p = params[f"block_{number - 1}"]
        x = x + attention(p, norm(p["attention_norm"], x), np.sqrt(WIDTH / HEADS) * number, future)
        x = x + linear(p["mlp_out"], gelu(linear(p["mlp_in"], norm(p["mlp_norm"], x))))
    return norm(params["final_norm"], x) @ table.T


def vit_cifar(params, image):
    def gelu(x):
        return x / 2 * (1 + erf(x / np.sqrt(2)))

    patches = np.array([image[r : r + 4, c : c + 4].ravel() for r in (0, 4) for c in (0, 4)])
    x = np.vstack([params["class_token"]["embedding"], linear(params["patches"], patches)])
    x = x + params["positions"]["embedding"]
    for layer in range(LAYERS):
        p = params[f"block_{layer}"]
        x = x + attention(p, norm(p["attention_norm"], x), np.sqrt(WIDTH))
        x = x + gelu(linear(p["mlp_out"], gelu(linear(p["mlp_in"], norm(p["mlp_norm"], x)))))
    return linear(params["head"], norm(params["final_norm"], x[0]))


TOKENS = np.random.default_rng(1).integers(7, size=(2, 6))
IMAGES = np.random.default_rng(1).normal(size=(2, 8, 8, 3)).astype("f")


@pytest.mark.parametrize(
    ("recipe", "changes", "inputs", "reference"),
    [
        ("gpu/sophia_lm_faithful", {}, TOKENS, sophia_gpt),
        ("gpu/sophia_lm_faithful", {"fused_attention": True}, TOKENS, sophia_gpt),
        ("gpu/cifar_vit_faithful", {}, IMAGES, vit_cifar),
    ],
)
def test_a_faithful_recipe_has_the_cited_forward_pass(recipe, changes, inputs, reference):
    model = shrunk(recipe, **changes)
    params = random_params(model, inputs)
    with jax.default_matmul_precision("highest"):
        outputs = jax.jit(model.apply)({"params": params}, inputs)
    np.testing.assert_allclose(outputs, [reference(params, x) for x in inputs], atol=2e-5)


def test_the_cifar_vit_starts_as_in_pytorch_and_its_token_is_an_embedding():
    model = shrunk("gpu/cifar_vit_faithful", layers=1, width=192, mlp_width=96)
    params = jax.jit(model.init)(KEY, IMAGES)["params"]
    for layer in (*params.values(), *params["block_0"].values()):
        if "embedding" in layer:
            assert np.std(layer["embedding"]) == pytest.approx(1, rel=0.15)
        if "kernel" in layer:
            for values in layer.values():
                largest = np.abs(values).max() * np.sqrt(len(layer["kernel"]))
                assert 1 - 6 / values.size < largest < 1.0001
    roles = trace_roles(lambda: model.init_with_output(KEY, IMAGES))[2]
    assert roles["class_token"] == {"embedding": "embedding"}


def test_the_faithful_smoothing_leaves_the_true_class_nine_tenths():
    smoothing = load_recipe("gpu/cifar_vit_faithful").to_dict()["loss"]["label_smoothing"]
    gradient = jax.grad(cross_entropy)(np.zeros(10, "f"), np.array(0), smoothing)
    np.testing.assert_allclose(0.1 - gradient, [0.9] + [0.1 / 9] * 9, atol=1e-6)
