"""A frozen layer trains the rest as if it were a constant of the model."""

import functools

import jax
import numpy as np
import pytest
from support import specs, write_files
from training.agreement import FOUR, ONE, optimizer

from optbench.backends.jax.optim.registry import OPTIMIZERS
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.start import start_stack
from optbench.data.load import Datasets

PLUGINS = """
import flax.linen as nn
import numpy as np
import optax

FIXED = np.random.default_rng(0).normal(0, 0.2, (64, 12)).astype("f")

class Net(nn.Module):
    constant: bool

    @nn.compact
    def __call__(self, x, train):
        first = FIXED if self.constant else self.param("z", lambda key: FIXED)
        x = nn.tanh(nn.Dense(8, name="hidden")(x.reshape(-1, 64) @ first))
        return nn.Dense(10, name="head")(x)

def slow(learning_rate):
    return optax.lookahead(optax.adamw(learning_rate, eps=1e-3, weight_decay=0.5), 3, 0.5)
"""
CASES = {kind: optimizer(kind, l2=0.01)[kind] | {"type": kind} for kind in OPTIMIZERS}
CASES |= {
    "lookahead": {"type": "net.py:slow", "learning_rate": 0.01},
    "line search": {"type": "optax:lbfgs", "learning_rate": 0.1},
    "modifiers": CASES["adamw"] | {"with": ["cautious", "hyperball", "average"]},
    "pytorch": {"type": "torch.optim:AdamW", "learning_rate": 0.01, "weight_decay": 0.1},
}
# These draw for each tensor in turn, so one more tensor gives the others other numbers.
RANDOM = {"sophia_h", "schedule_free_sophia", "kron"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """All the cases train the same two models, so they share a folder and a compiler."""
    folder = tmp_path_factory.mktemp("freezing")
    write_files(folder, {"net.py": PLUGINS})
    return functools.partial(train_in, folder, Compiler(Datasets()))


def train_in(folder, compiler, settings, constant, placement=ONE):
    groups = [] if constant else [{"match": "z", "frozen": True}]
    _, found = specs(
        folder,
        model={"type": "net.py:Net", "constant": constant},
        roles={} if constant else {"z": "linear"},
        train={"clip": {"global_norm": 0.5}},
        optimizers={"it": settings | {"groups": groups}},
    )
    stack = start_stack([found["it"]], compiler.step(found["it"], placement))
    return stack.weights()[0], stack.advance_to(4).weights()[0], stack.state_bytes


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_frozen_tensor_is_as_good_as_a_constant(trained, case):
    if case == "pytorch":
        pytest.importorskip("torch")
    before, after, size = trained(CASES[case], constant=False)
    np.testing.assert_array_equal(after.pop("params/z"), before["params/z"])
    assert np.abs(after["params/hidden/kernel"] - before["params/hidden/kernel"]).max() > 1e-5
    if case not in RANDOM:
        _, expected, least = trained(CASES[case], constant=True)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), after, expected)
        assert size - least < 0.1 * before["params/z"].nbytes or case == "pytorch"


def test_a_probe_on_each_device_leaves_it_alone(trained):
    settings = CASES["sophia_h"] | {"probe_per_device": True}
    before, after, _ = trained(settings, False, FOUR)
    moved = {name for name in after if not np.array_equal(after[name], before[name])}
    assert moved == after.keys() - {"params/z"}
