"""A model under μP: how it differs from its base, and what that does to its start and outputs."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from optbench.backends.jax.models.roles import Role, rank, stacked_axes
from optbench.backends.jax.optim.groups import named_arrays
from optbench.backends.jax.optim.interface import Tree
from optbench.backends.jax.optim.mup import growth
from optbench.recipe.arguments import SettingError


class Widened:
    """`roles` also hold each tensor's shape in the base model, from which its rate follows."""

    def __init__(self, shapes: Tree, roles: Tree, base_shapes: Tree, outputs: int) -> None:
        own = named_arrays(shapes)
        base = named_arrays(base_shapes)
        role_of = named_arrays(roles)
        unlike = _first_unlike(own, base, role_of)
        if unlike:
            message = f"the model and its base have different layers, such as {unlike}"
            hint = "put only widths in `base`; μP does not cover depth"
            raise SettingError(message, hint, "base")
        for path, role in role_of.items():
            grows = own[path].shape != base[path].shape
            if grows and role == "other" and rank(own[path], role) > 1:
                hint = f'state its role, as in `roles: {{"{path}": linear}}`'
                raise SettingError(f"{path} grows with the width, and has no role", hint)
        self.roles = jax.tree.map(
            lambda role, small: Role.of(role, stacked_axes(role), small.shape), roles, base_shapes
        )
        self._divisor = 1.0
        if "head" in role_of.values():
            return
        # Without a head, an embedding that has a row for each output is taken to be tied to them.
        for path, role in role_of.items():
            if role == "embedding" and own[path].shape[0] == outputs:
                self._divisor = own[path].size / base[path].size
                break

    def started(self, drawn: Tree, base: Tree) -> Tree:
        """Each tensor at its size in the base model times μP's factor, whatever its initialiser."""

        def rescaled(tensor: jax.Array, small: jax.Array, role: Role) -> jax.Array:
            inputs, outputs = growth(tensor, role)
            if outputs == 1:
                factor = 1 / inputs
            else:
                factor = 1 / math.sqrt(inputs)
            own = jnp.mean(jnp.square(tensor.astype(jnp.float32)))
            wanted = jnp.mean(jnp.square(small.astype(jnp.float32)))
            ratio = jnp.sqrt(wanted / jnp.where(own > 0, own, 1))
            return (tensor * (factor * ratio)).astype(tensor.dtype)

        return jax.tree.map(rescaled, drawn, base, self.roles)

    def scaled(self, outputs: jax.Array) -> jax.Array:
        """A tied matrix is trained as an embedding, so the outputs take the head's factor."""
        return outputs / self._divisor


def _first_unlike(own: dict[str, Any], base: dict[str, Any], role_of: dict[str, str]) -> str | None:
    """The path of a tensor in which a model and its base differ by more than width, if any."""
    for path in own | base:
        if path not in own or path not in base or own[path].ndim != base[path].ndim:
            return path
    for path, role in role_of.items():
        if any(own[path].shape[axis] != base[path].shape[axis] for axis in stacked_axes(role)):
            return path
    return None
