"""Several runs on one device, as one program under `vmap`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.extend.core.primitives import closed_call_p, cond_p

from optbench.backends.jax.devices.placement import Placement


@jax.custom_batching.custom_vmap
def in_any_run(flag: jax.Array) -> jax.Array:
    """The flag itself; in a stack, one flag for all the runs, on which the program can branch."""
    return flag


@in_any_run.def_vmap
def _any(size: int, batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return flags.any(0), False


def _only_where_taken(branches: Sequence[ClosedJaxpr], index: jax.Array, *operands: Any) -> Any:
    results = [jnp.zeros(aval.shape, aval.dtype) for aval in branches[0].out_avals]
    for number, branch in enumerate(branches):

        def take(results: Any, number: int = number, branch: ClosedJaxpr = branch) -> Any:
            pairs = zip(jaxpr_as_fun(branch)(*operands), results, strict=True)
            return [jax.lax.select(index == number, new, old) for new, old in pairs]

        results = jax.lax.cond(in_any_run(index == number), take, lambda kept: kept, results)
    return results


def _keeping_conditionals(program: Any) -> Any:
    """The program with each branch computed only if some run takes it.

    Under `vmap`, a conditional on a run's own state computes every branch at every step. Sophia's
    Hessian and SOAP's eigenbasis are such branches, and a plug-in may have any. Sharing the
    counters would not do: runs skip different steps, and resume from different ones.
    """
    if not isinstance(program, ClosedJaxpr):
        return program

    def rewritten(equation: Any) -> Any:
        params = {name: _keeping_conditionals(value) for name, value in equation.params.items()}
        if equation.primitive is not cond_p or "branches_platforms" in params:
            return equation.replace(params=params)
        branches = [_keeping_conditionals(branch) for branch in params["branches"]]
        given = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in equation.invars]
        call = jax.make_jaxpr(functools.partial(_only_where_taken, branches))(*given)
        return equation.replace(primitive=closed_call_p, params={"call_jaxpr": call})

    equations = [rewritten(equation) for equation in program.jaxpr.eqns]
    return program.replace(jaxpr=program.jaxpr.replace(eqns=equations))


class Stacked(Placement):
    """Each run's arrays are one row of the stack's. Rows without a run repeat the first."""

    name = "stack"

    def __init__(self, alone: Placement, width: int) -> None:
        super().__init__(alone.devices, alone.traits)
        self.width = width

    def join(self, trees: Sequence[Any]) -> Any:
        rows = [*trees, *[trees[0]] * (self.width - len(trees))]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

    def split(self, tree: Any) -> list[Any]:
        leaves, structure = jax.tree.flatten(tree)
        return [
            jax.tree.unflatten(structure, (x[n, ...] for x in leaves)) for n in range(self.width)
        ]

    def _over_runs(self, function: Callable[..., Any], common: Sequence[int]) -> Callable[..., Any]:
        def one(*args: Any) -> Any:
            program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
            results = jaxpr_as_fun(_keeping_conditionals(program))(*jax.tree.leaves(args))
            return jax.tree.unflatten(jax.tree.structure(shapes), results)

        @functools.wraps(function)
        def stacked(*args: Any) -> Any:
            return jax.vmap(one, [None if n in common else 0 for n in range(len(args))])(*args)

        return stacked
