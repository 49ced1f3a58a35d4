"""The same gradients through a built-in and through pytorch-optimizer, in float64."""

import functools
import inspect

import jax
import numpy as np
import pytest
from optim.chains import make_chain

SHAPES = {"bias": (4,), "conv": (2, 2, 3, 5), "head": (6, 4), "tall": (7, 3), "wide": (3, 8)}
ROLES = {"bias": "bias", "conv": "conv", "head": "head", "tall": "linear", "wide": "linear"}
HIDDEN = ("conv", "tall", "wide")
STEPS = 30


def draw(seed, scale=1.0):
    rng = np.random.default_rng(seed)
    return {name: scale * rng.normal(size=shape) for name, shape in SHAPES.items()}


# Norms lie on both sides of 1, where MARS clips.
PARAMS, GRADS = draw(0), [draw(step + 1, 0.05 + 0.2 * (step % 3)) for step in range(STEPS)]


def path_of(params=PARAMS, gradients=GRADS, roles=ROLES, **settings):
    """A built-in's parameters at the start and after each step, along a first axis."""
    with jax.enable_x64():
        chain = make_chain(params, roles, **settings)

        def step(carry, grads):
            updates, state = chain.update(grads, carry[1], carry[0])
            moved = jax.tree.map(lambda p, u: p + u, carry[0], updates)
            return (moved, state), moved

        stacked = jax.tree.map(lambda *x: np.stack(x), *gradients)
        path = jax.jit(lambda p: jax.lax.scan(step, (p, chain.init(p)), stacked)[1])(params)
        return jax.tree.map(lambda p, rest: np.concatenate([p[None], rest]), params, path)


def assert_same(ours, theirs, atol):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=atol), ours, theirs)


def library():
    reason = "needs the torch-tests extra, whose pytorch-optimizer is the reference"
    return pytest.importorskip("pytorch_optimizer", reason=reason)


def iterate_in_float64(monkeypatch, optimizer):
    """The library orthogonalises in bfloat16, whose rounding would hide a wrong rule."""
    import torch
    from pytorch_optimizer.optimizer.utils.matrix import zero_power_via_newton_schulz_5 as iterate

    exact = functools.partial(iterate, dtype=torch.float64)
    for ancestor in optimizer.__mro__:
        monkeypatch.setattr(inspect.getmodule(ancestor), iterate.__name__, exact, raising=False)


def torch_path(build, before_step=None, as_matrices=True):
    """The same for `build(tensors by name)`. PyTorch's matrices are outputs × inputs."""
    import torch

    def turned(x):
        return as_matrices and x.ndim > 1

    def to_torch(x):
        return torch.tensor(x.reshape(-1, x.shape[-1]).T.copy() if turned(x) else x)

    tensors = {name: to_torch(x).requires_grad_() for name, x in PARAMS.items()}
    optimizer, path = build(tensors), {name: [x] for name, x in PARAMS.items()}
    for count, grads in enumerate(GRADS, 1):
        for name, tensor in tensors.items():
            tensor.grad = to_torch(grads[name]).reshape(tensor.shape)
        if before_step:
            before_step(optimizer, count)
        optimizer.step()
        for name, tensor in tensors.items():
            x = tensor.detach().numpy().copy()
            path[name].append((x.T if turned(x) else x).reshape(SHAPES[name]))
    return {name: np.stack(points) for name, points in path.items()}
