"""Counting the gradients that an optimizer takes itself, by the functions that it is given.

How often a loop turns, or which branch is taken, is known only on the device. So the weights pass
through a *mark* on their way into the loss, which differentiation carries into every backward pass.
The traced update is then replayed with a counter in place of the marks, and none is compiled.

This uses JAX's internals, so the package reaches it only through `counting.gradient_counter`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal, Primitive, jaxprs_in_params
from jax.interpreters import ad, batching, mlir
from jax.interpreters import partial_eval as pe

from optbench.backends.jax.optim.interface import Tree

# The values that a piece of a program computes, and the gradients that it takes for them.
Counted = tuple[list[Any], Any]

# The identity. Its `kind` says what passes through it, and `copies` how many at once under `vmap`.
_mark = Primitive("count_gradients")
_mark.multiple_results = True
_mark.def_impl(lambda *leaves, **_: leaves)
_mark.def_abstract_eval(lambda *leaves, **_: leaves)
# Marks stay only in a construct that `_replay_equation` does not know, where they count nothing.
mlir.register_lowering(_mark, lambda _, *leaves, **__: leaves)

# A Hessian-vector product counts as two. Taken in reverse twice, its other half is a gradient.
_GRADIENTS = {"weights": 0, "gradient": 1, "product": 2, "half_product": 1}
_TANGENT = {
    "weights": "weights",
    "gradient": "product",
    "product": "product",
    "half_product": "half_product",
}
_TRANSPOSE = {
    "weights": "gradient",
    "gradient": "weights",
    "product": "half_product",
    "half_product": "product",
}


def marked_weights(params: Tree) -> Tree:
    """The same weights. Every backward pass that reaches them counts."""
    return _marked(params, "weights")


def marked_gradient(grads: Tree) -> Tree:
    """The same gradient. It counts if it is used."""
    return _marked(grads, "gradient")


def _marked(tree: Tree, kind: str) -> Tree:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, _mark.bind(*leaves, kind=kind, copies=1))


def _mark_nonzero(leaves: Sequence[Any], kind: str, copies: int) -> list[Any]:
    """The leaves, of which all but JAX's symbolic zeros have passed through one mark."""
    results = list(leaves)
    places = [place for place, leaf in enumerate(leaves) if not isinstance(leaf, ad.Zero)]
    if not places:
        return results
    marked = _mark.bind(*[leaves[place] for place in places], kind=kind, copies=copies)
    for place, leaf in zip(places, marked, strict=True):
        results[place] = leaf
    return results


def _jvp(primals: Any, tangents: Any, *, kind: str, copies: int) -> tuple[Any, Any]:
    values = _mark.bind(*primals, kind=kind, copies=copies)
    return values, _mark_nonzero(tangents, _TANGENT[kind], copies)


def _transpose(cotangents: Any, *leaves: Any, kind: str, copies: int) -> list[Any]:
    marked = _mark_nonzero(cotangents, _TRANSPOSE[kind], copies)
    for place, leaf in enumerate(leaves):
        if not ad.is_undefined_primal(leaf):
            marked[place] = None
    return marked


def _batch(batch: Any, leaves: Any, axes: Any, *, kind: str, copies: int) -> tuple[Any, Any]:
    if any(axis is not None for axis in axes):
        copies *= batch.size
    return _mark.bind(*leaves, kind=kind, copies=copies), axes


ad.primitive_jvps[_mark] = _jvp
ad.primitive_transposes[_mark] = _transpose
batching.fancy_primitive_batchers[_mark] = _batch


def with_count(function: Callable[[], Any]) -> tuple[Any, jax.Array]:
    """What the function returns, and the marked gradients that it takes to get there."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    results, count = _replay(traced, [])
    return jax.tree.unflatten(jax.tree.structure(shapes), results), count


def _replay(program: Any, arguments: Sequence[Any]) -> Counted:
    """Run a jaxpr without its marks, and return its results and its count of gradients."""
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip(jaxpr.constvars, getattr(program, "consts", ()), strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))
    # A gradient that nothing uses is never computed.
    needed, _, _ = pe.dce_jaxpr_consts(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)

    def read(variable: Any) -> Any:
        if isinstance(variable, Literal):
            return variable.val
        return values[variable]

    total = jnp.int32(0)
    for equation in needed.eqns:
        results, count = _replay_equation(equation, [read(x) for x in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
        if count is not None:
            total += count
    return [read(x) for x in needed.outvars], total


def _replay_equation(equation: Any, operands: list[Any]) -> Counted:
    primitive = equation.primitive
    params = equation.params
    if primitive is _mark:
        return operands, _GRADIENTS[params["kind"]] * params["copies"]
    if primitive.name in _CONSTRUCTS and _has_marks(equation):
        return _CONSTRUCTS[primitive.name](equation, operands)
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(params))
    if not primitive.multiple_results:
        results = [results]
    return results, None


def _has_marks(equation: Any) -> bool:
    if equation.primitive is _mark:
        return True
    programs = jaxprs_in_params(equation.params)
    return any(_has_marks(inner) for program in programs for inner in program.eqns)


def _call(equation: Any, operands: list[Any]) -> Counted:
    return _replay(equation.params.get("jaxpr") or equation.params["call_jaxpr"], operands)


def _cond(equation: Any, operands: list[Any]) -> Counted:
    index, *arguments = operands
    branches = [jax.tree_util.Partial(_replay, branch) for branch in equation.params["branches"]]
    results, count = jax.lax.switch(index, branches, arguments)
    return results, count


def _scan(equation: Any, operands: list[Any]) -> Counted:
    params = equation.params
    body = equation.params["jaxpr"]
    # JAX's versions describe the three kinds of operand differently, but the shapes always tell.
    carried = _unstacked(equation.outvars, body.out_avals)
    whole = _unstacked(equation.invars, body.in_avals)
    constants = operands[: whole - carried]
    start = operands[whole - carried : whole]

    def turn(carry: list[Any], row: list[Any]) -> tuple[list[Any], Any]:
        results, count = _replay(body, [*constants, *carry, *row])
        return results[:carried], (results[carried:], count)

    options = {name: params[name] for name in ("length", "reverse", "unroll")}
    end, (outputs, counts) = jax.lax.scan(turn, start, operands[whole:], **options)
    return [*end, *outputs], counts.sum(dtype=jnp.int32)


def _unstacked(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    """How many of a scan's variables have no axis that its body lacks."""
    return sum(x.aval.ndim == shape.ndim for x, shape in zip(outside, inside, strict=True))


def _while(equation: Any, operands: list[Any]) -> Counted:
    params = equation.params
    for_test = operands[: params["cond_nconsts"]]
    for_body = operands[len(for_test) :][: params["body_nconsts"]]
    start = operands[len(for_test) + len(for_body) :]

    # The test may take gradients too, so it is made where its count can be kept.
    def tested(carry: list[Any], total: Any) -> tuple[Any, list[Any], Any]:
        (more,), count = _replay(params["cond_jaxpr"], [*for_test, *carry])
        return more, carry, total + count

    def turn(state: tuple[Any, list[Any], Any]) -> tuple[Any, list[Any], Any]:
        more, carry, total = state
        results, count = _replay(params["body_jaxpr"], [*for_body, *carry])
        if jnp.ndim(more):  # under `vmap`, the rows that have ended keep their values
            results = [_where_rows(more, new, old) for new, old in zip(results, carry, strict=True)]
        return tested(results, total + count)

    _, end, total = jax.lax.while_loop(lambda state: jnp.any(state[0]), turn, tested(start, 0))
    return end, total


def _where_rows(flags: jax.Array, new: jax.Array, old: jax.Array) -> jax.Array:
    spread = jax.lax.broadcast_in_dim(flags, jnp.shape(new), tuple(range(flags.ndim)))
    return jax.lax.select(spread, new, old)


def _linear_solve(equation: Any, operands: list[Any]) -> Counted:
    """Such as conjugate gradients. Of its four programs, only `solve` runs."""
    lengths = equation.params["const_lengths"]
    constants = operands[lengths.matvec + lengths.vecmat :][: lengths.solve]
    return _replay(equation.params["jaxprs"].solve, [*constants, *operands[sum(lengths) :]])


_CALLS = ("jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call")
_CONSTRUCTS: dict[str, Callable[[Any, list[Any]], Counted]] = {
    "cond": _cond,
    "scan": _scan,
    "while": _while,
    "custom_linear_solve": _linear_solve,
    **dict.fromkeys(_CALLS, _call),
}
