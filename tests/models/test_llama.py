"""The Llama's sizes and start. test_pretrained.py holds its outputs against `transformers`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import specs, train, write_recipe
from training.agreement import FOUR, MESH, ONE, assert_same_steps, optimizer

from optbench.backends.jax.models import kernels
from optbench.backends.jax.models.llama import Llama

TOKENS = np.arange(16).reshape(2, 8)
SMALL = {"type": "llama", "layers": 1, "width": 16, "heads": 4, "kv_heads": 2, "context": 8}


def count(tree):
    return sum(math.prod(x.shape) for x in jax.tree.leaves(tree))


def shapes(*args, **kwargs):
    return jax.eval_shape(Llama(*args, **kwargs).init, jax.random.PRNGKey(0), TOKENS)["params"]


@pytest.mark.parametrize(
    ("sizes", "more", "published"),
    [
        ((50_304, 12, 768, 12), {}, 123_587_328),  # EPFL's three, whose MLP is the default
        ((50_304, 24, 768, 12), {}, 208_540_416),
        ((50_304, 12, 2048, 16), {}, 719_636_480),
        ((49_152, 30, 576, 9), {"kv_heads": 3}, 134_515_008),  # SmolLM2-135M
    ],
)
def test_the_published_models_have_their_parameter_counts(sizes, more, published):
    assert count(shapes(*sizes, **more)) == published


def test_marins_130m_has_its_count_of_matrices_in_blocks():
    params = shapes(128_256, 32, 512, 8, mlp_width=2048)
    blocks = [tree for name, tree in params.items() if name.startswith("block_")]
    assert count([x for x in jax.tree.leaves(blocks) if x.ndim == 2]) == 134_217_728


def test_the_output_projections_start_smaller():
    block = Llama(20, 8, 128).init(jax.random.PRNGKey(0), TOKENS)["params"]["block_3"]
    found = {name: float(x["kernel"].std()) for name, x in block.items() if "kernel" in x}
    expected = {name: 0.005 if name.endswith("_out") else 0.02 for name in found}
    assert found == pytest.approx(expected, rel=0.03) and len(found) == 7


def test_every_kernel_and_format_gives_the_same_gradient():
    start = jax.jit(Llama(20).init)(jax.random.PRNGKey(0), TOKENS)
    params = jax.tree.map(lambda x: 5 * np.asarray(x), start)

    def gradient(chosen=None, dtype=jnp.float32, **settings):
        def loss(params):
            with kernels.using(chosen or kernels.Kernels()):
                own = jax.tree.map(lambda x: x.astype(dtype), params)
                logits = Llama(20, **settings).apply(own, TOKENS)
            assert logits.dtype == dtype
            return jnp.square(logits.astype(jnp.float32)).mean()

        return jax.jit(jax.grad(loss))(params)["params"]["block_0"]["key"]["kernel"]

    plain = gradient()
    for other, tolerance in (
        (gradient(kernels.Kernels(recompute=True)), 1e-5),
        (gradient(fused_attention=True), 1e-4),
        (gradient(dtype=jnp.bfloat16), 0.5),
    ):
        assert np.linalg.norm(other - plain) <= tolerance * np.linalg.norm(plain)


@pytest.mark.slow
def test_it_takes_the_same_steps_on_every_placement(tmp_path):
    compiler, found = specs(tmp_path, data="prose", model=SMALL, optimizers=optimizer("muon"))
    one, *others = (x.get(train(compiler, found["muon"], x, 3)) for x in (ONE, FOUR, MESH))
    for other in others:
        assert_same_steps(other, one)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"heads": 3, "kv_heads": 1}, "3 heads do not divide a width of 16"),
        ({"kv_heads": 3}, "4 heads cannot share 3 key heads"),
        ({"width": 12}, "a head of size 3 cannot be rotated"),
        ({"rope_scaling": [8]}, "`rope_scaling`"),
    ],
)
def test_impossible_sizes_are_refused(cli, tmp_path, changes, message):
    recipe = write_recipe(tmp_path, data="prose", model=SMALL | changes)
    assert message in cli("run", recipe, status=2).err
