"""Conditionals in a stack of runs, where a branch is computed only if some run takes it.

Under `vmap`, a conditional on a run's own state computes every branch at every step. Sophia's
Hessian and SOAP's eigenbasis are such branches, and a plug-in may have any. Sharing the counters
would not do: runs skip different steps, and resume from different ones.

The rewriting uses `jax.extend`, which any JAX may change. So it is imported only when it is used,
and the caller falls back to plain `vmap`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp


@jax.custom_batching.custom_vmap
def in_any_run(flag: jax.Array) -> jax.Array:
    """The flag itself; in a stack, one flag for all the runs, on which the program can branch."""
    return flag


@in_any_run.def_vmap
def _any(size: int, batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return flags.any(0), False


def skipping_untaken_branches(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, whose conditionals remain conditionals under `vmap`."""
    from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
    from jax.extend.core.primitives import closed_call_p, cond_p

    def rewritten(program: Any) -> Any:
        if not isinstance(program, ClosedJaxpr):
            return program
        equations = [rewritten_equation(equation) for equation in program.jaxpr.eqns]
        return program.replace(jaxpr=program.jaxpr.replace(eqns=equations))

    def rewritten_equation(equation: Any) -> Any:
        params = {name: rewritten(value) for name, value in equation.params.items()}
        if equation.primitive is not cond_p or "branches_platforms" in params:
            return equation.replace(params=params)
        branches = [jaxpr_as_fun(rewritten(branch)) for branch in params["branches"]]
        conditional = functools.partial(_where_taken, branches, _shapes(equation.outvars))
        call = jax.make_jaxpr(conditional)(*_shapes(equation.invars))
        return equation.replace(primitive=closed_call_p, params={"call_jaxpr": call})

    def one_run(*args: Any) -> Any:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        results = jaxpr_as_fun(rewritten(program))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return one_run


def _shapes(variables: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(one.aval.shape, one.aval.dtype) for one in variables]


def _where_taken(
    branches: Sequence[Callable[..., Any]], shapes: Sequence[Any], index: jax.Array, *operands: Any
) -> list[jax.Array]:
    """The results of branch number `index`. Each branch runs only if some run takes it."""
    results = [jnp.zeros(result.shape, result.dtype) for result in shapes]
    for number, branch in enumerate(branches):

        def take(results: Any, number: int = number, branch: Any = branch) -> Any:
            pairs = zip(branch(*operands), results, strict=True)
            return [jax.lax.select(index == number, new, old) for new, old in pairs]

        results = jax.lax.cond(in_any_run(index == number), take, lambda kept: kept, results)
    return results
