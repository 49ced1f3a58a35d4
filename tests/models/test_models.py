import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from optbench import load_recipe
from optbench.backends.jax.models.cnn import halve
from optbench.backends.jax.models.losses import cross_entropy, squared_error
from optbench.backends.jax.models.registry import MODELS
from optbench.backends.jax.models.roles import trace_roles
from optbench.backends.jax.models.transformer import attend
from optbench.backends.jax.optim.groups import tensor_paths

KEY, RNG = jax.random.PRNGKey(0), np.random.default_rng(0)
IMAGES = np.zeros((2, 32, 32, 3), "f")


def traced(module, inputs):
    return trace_roles(lambda: module.init_with_output(KEY, inputs))


@pytest.mark.parametrize(
    ("recipe", "inputs", "classes", "parameters"),
    [
        # GPT-2 with nanoGPT's padded vocabulary and no biases.
        ("gpu/sophia_lm", np.zeros((2, 1024), "i"), 50304, 124_373_760),
        ("gpu/sophia_lm_faithful", np.zeros((2, 1024), "i"), 50304, 124_373_760),
        # ViT-CIFAR's "6.3M": blocks, patches, 65 positions, the class token, a norm and the head.
        ("gpu/cifar_vit_faithful", IMAGES, 10, 7 * 888_576 + 18_816 + 66 * 384 + 768 + 3850),
        ("gpu/cifar_cnn", IMAGES, 10, 11_173_962),  # pytorch-cifar's ResNet-18
        ("gpu/cifar_vit", IMAGES, 10, 7 * 888_576 + 18_816 + 24_576 + 768 + 3850),  # "6.3M"
        ("papers/nanogpt_shakespeare", np.zeros((2, 64), "i"), 65, 804_096),
    ],
)
def test_full_size_models_have_the_published_size(recipe, inputs, classes, parameters):
    settings = load_recipe(recipe).to_dict()["model"]
    outputs, variables, _ = traced(MODELS[settings.pop("type")](classes, **settings), inputs)
    assert outputs.shape == ((*inputs.shape, classes) if inputs.ndim == 2 else (2, classes))
    assert sum(math.prod(x.shape) for x in jax.tree.leaves(variables["params"])) == parameters


@pytest.mark.parametrize("kind", ["cnn", "resnet", "vit", "mlp"])
@pytest.mark.parametrize("shape", [(40,), (8, 8, 1), (28, 28), (12, 20, 3)])
def test_models_adapt_to_the_datas_shape(kind, shape):
    assert traced(MODELS[kind](7), np.zeros((3, *shape), "f"))[0].shape == (3, 7)


@pytest.mark.parametrize("style", ["gpt2", "fairscale"])
def test_the_gpt_is_causal(style):
    model = MODELS["gpt"](11, layers=1, width=8, style=style)
    tokens = np.array([[1, 2, 3, 4, 5, 6], [1, 2, 3, 9, 9, 9]])
    logits, _ = jax.jit(model.init_with_output)(KEY, tokens)
    same = np.isclose(logits[0], logits[1], atol=1e-6).all(-1)
    assert same.tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize("causal", [True, False])
def test_attention_equals_jaxs(causal):
    qkv = RNG.normal(size=(2, 5, 3, 3, 4)).astype("f")
    expected = jax.nn.dot_product_attention(*qkv.transpose(2, 0, 1, 3, 4), is_causal=causal)
    for fused in (False, True):
        np.testing.assert_allclose(attend(qkv, causal, fused), expected.reshape(10, 12), atol=1e-5)


def test_pooling_equals_flaxs_with_ties_and_odd_sides():
    x = RNG.integers(3, size=(2, 5, 6, 3)).astype("f")

    def of(pool):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sum(jnp.sin(pool(x)))))(x)

    for ours, theirs in zip(of(halve), of(lambda x: nn.max_pool(x, (2, 2), (2, 2))), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_losses_equal_optaxs():
    logits, labels = RNG.normal(size=(4, 3, 5)).astype("f"), RNG.integers(5, size=(4, 3))
    smoothed = optax.smooth_labels(np.eye(5)[labels], 0.1)
    expected = optax.softmax_cross_entropy(logits, smoothed)
    np.testing.assert_allclose(cross_entropy(logits, labels, 0.1), expected, rtol=1e-5)
    assert squared_error(jnp.array([[1.0], [2.0]]), jnp.array([0.0, 4.0])).tolist() == [1, 4]


def test_roles_come_from_the_owning_layer():
    class Mixed(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Conv(4, (3,), name="a")(nn.Embed(9, 4, name="b")(tokens))
            x = nn.MultiHeadDotProductAttention(2, name="c")(nn.LayerNorm(name="d")(x))
            return nn.Dense(3, name="e")(x * self.param("f", nn.initializers.ones, (4,)))

    roles = traced(Mixed(), np.zeros((1, 5), "i"))[2]
    found = dict(zip(tensor_paths(roles), jax.tree.leaves(roles), strict=True))
    expected = {"a/kernel": "conv", "b/embedding": "embedding", "c/query/kernel": "linear"}
    expected |= {"c/query/bias": "bias", "d/bias": "norm", "e/kernel": "head", "f": "other"}
    assert expected.items() <= found.items()


def test_a_tied_gpt_has_no_head():
    roles = traced(MODELS["gpt"](64, width=64), np.zeros((1, 4), "i"))[2]
    assert set(jax.tree.leaves(roles)) == {"embedding", "linear", "norm"}


def test_attentions_first_and_second_derivatives_equal_jaxs():
    qkv, direction = RNG.normal(size=(2, 1, 4, 3, 2, 3)).astype("f")

    def derivatives(fused):
        grad = jax.grad(lambda x: jnp.sum(jnp.sin(attend(x, True, fused))))
        return jax.jit(lambda: jax.jvp(grad, (qkv,), (direction,)))()

    np.testing.assert_allclose(derivatives(False), derivatives(True), atol=2e-5)
