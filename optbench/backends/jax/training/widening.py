"""A model under μP: how it differs from its base, and what that does to its start and outputs."""

import math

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
        own, base, kinds = map(named_arrays, (shapes, base_shapes, roles))
        unlike = [
            x for x in own | base if x not in own.keys() & base or own[x].ndim != base[x].ndim
        ]
        unlike = unlike or [
            path
            for path, role in kinds.items()
            if any(own[path].shape[axis] != base[path].shape[axis] for axis in stacked_axes(role))
        ]
        if unlike:
            message = f"the model and its base have different layers, such as {unlike[0]}"
            raise SettingError(
                message, "put only widths in `base`; μP does not cover depth", "base"
            )
        for path, role in kinds.items():
            if (
                role == "other"
                and rank(own[path], role) > 1
                and own[path].shape != base[path].shape
            ):
                hint = f'state its role, as in `roles: {{"{path}": linear}}`'
                raise SettingError(f"{path} grows with the width, and has no role", hint)
        self.roles = jax.tree.map(
            lambda role, x: Role.of(role, stacked_axes(role), x.shape), roles, base_shapes
        )
        # Without a head, an embedding that has a row for each output is taken to be tied to them.
        tied = [
            own[path].size / base[path].size
            for path, role in kinds.items()
            if role == "embedding" and own[path].shape[0] == outputs
        ]
        if tied and "head" not in kinds.values():
            self._divisor = tied[0]
        else:
            self._divisor = 1.0

    def started(self, drawn: Tree, base: Tree) -> Tree:
        """Each tensor at its size in the base model times μP's factor, whatever its initialiser."""

        def rescaled(tensor: jax.Array, small: jax.Array, role: Role) -> jax.Array:
            inputs, outputs = growth(tensor, role)
            if outputs == 1:
                factor = 1 / inputs
            else:
                factor = 1 / math.sqrt(inputs)
            own, wanted = (jnp.mean(jnp.square(x.astype(jnp.float32))) for x in (tensor, small))
            ratio = jnp.sqrt(wanted / jnp.where(own > 0, own, 1))
            return (tensor * (factor * ratio)).astype(tensor.dtype)

        return jax.tree.map(rescaled, drawn, base, self.roles)

    def scaled(self, outputs: jax.Array) -> jax.Array:
        """A tied matrix is trained as an embedding, so the outputs take the head's factor."""
        return outputs / self._divisor
