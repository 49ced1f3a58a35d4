"""PSGD Kron (Li, arXiv:1512.04202): momentum whitened by factors that are themselves trained.

Each axis of a tensor has a factor Q, which is upper triangular, or diagonal and kept as a vector.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.scipy.linalg import solve_triangular
from pydantic import Field

from optbench.backends.jax.optim.declarations import Beta, Count, NonNegative, Positive, sensitive
from optbench.backends.jax.optim.factors import product
from optbench.backends.jax.optim.interface import Optimizer, Tree
from optbench.backends.jax.optim.stacks import per_layer

Factors = tuple[jax.Array, ...]
# A step of 1 could leave a factor singular. It is no `Beta`, which is searched by its gap to 1.
RelativeStep = Annotated[float, Field(gt=0, lt=1)]

# A whitened step has an RMS of 1. The authors cap it just above, for when the factors lag.
_MAX_RMS = 1.1


class KronState(NamedTuple):
    updates: jax.Array
    mu: Tree
    factors: Tree


def _rows(tensor: jax.Array, axis: int) -> jax.Array:
    """The tensor as a matrix with a row for each index of this axis."""
    return jnp.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)


def _along_axes(
    apply: Callable[[jax.Array, jax.Array], jax.Array], factors: Factors, tensor: jax.Array
) -> jax.Array:
    """The tensor after `apply(factor, rows)` along each of its axes in turn."""
    for axis, q in enumerate(factors):
        shape = jnp.moveaxis(tensor, axis, 0).shape
        tensor = jnp.moveaxis(apply(q, _rows(tensor, axis)).reshape(shape), 0, axis)
    return tensor


def _times(q: jax.Array, rows: jax.Array) -> jax.Array:
    if q.ndim == 2:
        return product(q, rows)
    return q[:, None] * rows


def _over_transpose(q: jax.Array, rows: jax.Array) -> jax.Array:
    if q.ndim == 2:
        return solve_triangular(q, rows, trans="T")
    return rows / q[:, None]


def _nonzero(size: jax.Array) -> jax.Array:
    return jnp.maximum(size, jnp.finfo(size.dtype).tiny)


def _spectral_bound(gram: jax.Array) -> jax.Array:
    """A lower bound on a Gram matrix's norm, by power iteration from its longest column."""
    # The entries can be so small that their squares underflow.
    scale = _nonzero(jnp.max(jnp.diag(gram)))
    gram = gram / scale
    x = product(gram, gram[:, jnp.argmax(jnp.sum(gram**2, axis=0))])
    return scale * jnp.linalg.norm(product(gram, x / _nonzero(jnp.linalg.norm(x))))


def _balanced(factors: Factors) -> Factors:
    """The same Kronecker product from factors of one size, so that none drifts out of range."""
    sizes = jnp.stack([jnp.max(jnp.abs(q)) for q in factors])
    common = jnp.exp(jnp.mean(jnp.log(sizes)))
    return tuple(q * (common / size) for q, size in zip(factors, sizes, strict=True))


def _refit(
    momentum: jax.Array, probe: jax.Array, factors: Factors, rate: float, damping: float
) -> Factors:
    """One step of descent on |Q m|² + |Q⁻ᵀ v|², which is least where QᵀQ whitens m."""
    size = jnp.mean(jnp.abs(momentum))
    a = _along_axes(_times, factors, momentum + damping * size * probe)
    b = _along_axes(_over_transpose, factors, probe)
    # With nothing to whiten, the factors would grow at every refit until they overflowed.
    step = jnp.where(size > 0, rate, 0)

    def moved(q: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
        if q.ndim == 1:
            aa = jnp.sum(a**2, axis=1)
            bb = jnp.sum(b**2, axis=1)
            return q - step * (aa - bb) / _nonzero(jnp.max(aa + bb)) * q
        aa = product(a, a.T)
        bb = product(b, b.T)
        return q - step * product(jnp.triu(aa - bb) / _nonzero(_spectral_bound(aa + bb)), q)

    return _balanced(tuple(moved(q, _rows(a, i), _rows(b, i)) for i, q in enumerate(factors)))


def _whitened(momentum: jax.Array, factors: Factors) -> jax.Array:
    step = _along_axes(lambda q, rows: _times(q.T, _times(q, rows)), factors, momentum)
    return step * (_MAX_RMS / jnp.maximum(jnp.sqrt(jnp.mean(step**2)), _MAX_RMS))


def normal_like(key: jax.Array, tree: Tree) -> Tree:
    """Gaussian probes. One draw compiles far faster than one per tensor."""
    leaves, structure = jax.tree.flatten(tree)
    numbers = jax.random.normal(key, (sum(leaf.size for leaf in leaves),), leaves[0].dtype)
    pieces = jax.lax.split(numbers, [leaf.size for leaf in leaves])
    probes = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
    return jax.tree.unflatten(structure, probes)


@per_layer
@sensitive("b1", learning_rate=(1e-4, 3e-2))
def kron(
    learning_rate: optax.Schedule,
    key: jax.Array,
    b1: Beta = 0.9,
    precond_learning_rate: RelativeStep = 0.1,
    precond_init_scale: Positive = 1.0,
    damping: NonNegative = 3.45e-4,
    precondition_frequency: Count = 1,
    max_precond_dim: Count = 8192,
) -> Optimizer:
    """Momentum times QᵀQ, where Q is a Kronecker product that is fitted to whiten it.

        m = the bias-corrected average of g
        a = Q (m + damping mean|m| v),  b = Q⁻ᵀ v,  for a Gaussian probe v
        Q -= precond_learning_rate triu(aaᵀ - bbᵀ) Q / |aaᵀ + bbᵀ|,  axis by axis
        step = QᵀQ m, scaled down to an RMS of 1.1 if it is larger

    The defaults are those of `kron_torch`; `damping` is the root of float32's epsilon. Vectors
    and axes longer than `max_precond_dim` get a diagonal factor. Every axis keeps a factor of
    its own, where `kron_torch` first merges a kernel's axes into two.

    Q is refitted every `precondition_frequency` updates. The authors refit at each of the first
    500 and then slow to one in 34, but a step is timed at the start of a run, so its cost must
    not change. The factors are balanced at every refit, not a random hundredth of them, which
    changes only rounding. A tensor whose momentum is all zero keeps its preconditioner.
    """

    def is_triangular(tensor: jax.Array, size: int) -> bool:
        return tensor.ndim > 1 and 1 < size <= max_precond_dim

    def route(tensor: jax.Array) -> str:
        if any(is_triangular(tensor, size) for size in tensor.shape):
            return "kron"
        return "diagonal"

    def first_factors(tensor: jax.Array) -> Factors:
        share = precond_init_scale ** (1 / tensor.ndim)
        factors = []
        for size in tensor.shape:
            factor = jnp.full(size, share, tensor.dtype)
            if is_triangular(tensor, size):
                factor = jnp.diag(factor)
            factors.append(factor)
        return tuple(factors)

    def init(params: Tree) -> KronState:
        factors = jax.tree.map(lambda p: first_factors(jnp.atleast_1d(p)), params)
        return KronState(jnp.zeros((), jnp.int32), optax.tree.zeros_like(params), factors)

    def update(grads: Tree, state: KronState, params: Tree) -> tuple[Tree, KronState]:
        count = state.updates + 1
        mu = optax.tree.update_moment(grads, state.mu, b1, 1)
        momenta = jax.tree.map(jnp.atleast_1d, optax.tree.bias_correction(mu, b1, count))

        def refitted() -> Tree:
            probes = normal_like(jax.random.fold_in(key, count), momenta)
            return jax.tree.map(
                lambda m, v, q: _refit(m, v, q, precond_learning_rate, damping),
                momenta,
                probes,
                state.factors,
            )

        factors = jax.lax.cond(count % precondition_frequency == 0, refitted, lambda: state.factors)
        steps = jax.tree.map(_whitened, momenta, factors)
        rate = learning_rate(state.updates)
        updates = jax.tree.map(lambda step, g: -rate * step.reshape(g.shape), steps, grads)
        return updates, KronState(count, mu, factors)

    return Optimizer(
        optax.GradientTransformation(init, update),  # type: ignore[arg-type]
        period=precondition_frequency,
        routes=lambda shapes: jax.tree.map(route, shapes),
    )
