"""Which of the arrays that a constructor makes depend on its random key."""

from collections.abc import Callable
from typing import Any

import jax

from optbench.common.errors import InputError, describe_crash, logger

Maker = Callable[[jax.Array], list[jax.Array]]


def depend_on_key(make: Maker) -> list[bool]:
    """For each array that `make` returns, whether its key may reach it."""
    try:
        if _by_jaxpr(_known_case) == [True, False]:
            return _by_jaxpr(make)
    except Exception:
        logger.debug("this JAX's programs cannot be read", exc_info=True)
    try:
        return _by_vmap(make)
    except Exception as error:
        message = (
            f"with JAX {jax.__version__}, optbench cannot tell whether the model's state depends "
            f"on the seed ({describe_crash(error)})"
        )
        hint = 'call the module yourself, with `load_params(..., collection="state")`'
        raise InputError(message, hint) from None


def _known_case(key: jax.Array) -> list[jax.Array]:
    return [2 * key + 1, jax.numpy.arange(2) + 1]


def _by_jaxpr(make: Maker) -> list[bool]:
    """Follows the key through the traced program, whose fields are JAX's own."""
    program = jax.make_jaxpr(make)(jax.eval_shape(jax.random.PRNGKey, 0)).jaxpr
    reached = set(map(id, program.invars))  # by identity, since a literal cannot be hashed
    for equation in program.eqns:
        if reached.intersection(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return [id(result) in reached for result in program.outvars]


def _by_vmap(make: Maker) -> list[bool]:
    """Asks `vmap` which arrays it maps. This is public, but not every constructor can be mapped."""
    mapped: list[bool] = []

    @jax.custom_batching.custom_vmap
    def note(key: jax.Array, arrays: list[jax.Array]) -> jax.Array:
        return key

    @note.def_vmap
    def note_mapped(size: int, batched: Any, keys: jax.Array, arrays: Any) -> tuple[Any, bool]:
        mapped[:] = batched[1]
        return keys, True

    keys = jax.eval_shape(lambda: jax.random.split(jax.random.PRNGKey(0)))
    jax.eval_shape(jax.vmap(lambda key: note(key, make(key))), keys)
    return mapped
