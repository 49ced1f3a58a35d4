"""Equinox's batch normalisation, over devices and on 16-bit activations."""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from optbench.backends.jax.models.libraries.device_mean import device_mean


class Setting(NamedTuple):
    examples: Hashable | None  # the axis of the runner's `vmap`, if it makes one
    devices: str | None
    afresh: bool  # whether the statistics become those of this batch alone


class _Norm(eqx.nn.BatchNorm):
    """The same rules, computed in float32. Equinox's own call has no place for the devices."""

    setting: Setting = eqx.field(static=True)

    def __call__(
        self, x: jax.Array, state: eqx.nn.State, *, key: Any = None, inference: bool | None = None
    ) -> tuple[jax.Array, eqx.nn.State]:
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        if inference is None:
            inference = self.inference
        if inference:
            outputs, state = super().__call__(wide, state, inference=True)
            return outputs.astype(x.dtype), state

        def per_channel(vector: Any) -> jax.Array:
            return jnp.expand_dims(vector, range(1, x.ndim))

        mean = self._mean(wide)
        moments = mean, self._mean(jnp.square(wide - per_channel(mean)))
        if self.mode == "ema":
            (mean, var), state = self._move_ema(moments, state)
        else:
            (mean, var), state = self._move_batch(moments, state)
        outputs = (wide - per_channel(mean)) / jnp.sqrt(per_channel(var) + self.eps)
        if self.channelwise_affine:
            outputs = outputs * per_channel(self.weight) + per_channel(self.bias)
        return outputs.astype(x.dtype), state

    def _mean(self, x: jax.Array) -> jax.Array:
        if isinstance(self.axis_name, tuple | list):
            names = [*self.axis_name]
        else:
            names = [self.axis_name]
        if self.setting.examples:
            # Ours stands for the name that is meant for the caller's `vmap`.
            names = [self.setting.examples, *filter(_is_bound, names)]
        mean = jax.lax.pmean(x.reshape(len(x), -1).mean(1), tuple(names))
        if self.setting.devices:
            return device_mean(mean, self.setting.devices)
        return mean

    def _blend(self, old: jax.Array, new: jax.Array) -> jax.Array:
        return self.momentum * old + (1 - self.momentum) * new

    def _move_ema(self, moments: Any, state: Any) -> tuple[Any, eqx.nn.State]:
        """This mode normalises with the running statistics, which the first batch replaces."""
        first = state.get(self.ema_first_time_index) | self.setting.afresh
        old = state.get(self.ema_state_index)
        new = jax.tree.map(lambda a, b: jnp.where(first, b, self._blend(a, b)), old, moments)
        state = state.set(self.ema_first_time_index, jnp.array(False))
        return new, state.set(self.ema_state_index, _like(old, new))

    def _move_batch(self, moments: Any, state: Any) -> tuple[Any, eqx.nn.State]:
        count = state.get(self.batch_counter) + 1
        old = state.get(self.batch_state_index)
        if self.setting.afresh:  # evaluation divides by this, to correct the average's bias
            new = jax.tree.map(lambda x: x * (1 - self.momentum**count), moments)
        else:
            new = jax.tree.map(self._blend, old, moments)
        state = state.set(self.batch_counter, count)
        return moments, state.set(self.batch_state_index, _like(old, new))


def _like(old: Any, new: Any) -> Any:
    return jax.tree.map(lambda a, b: b.astype(a.dtype), old, new)


def _is_bound(name: Hashable) -> bool:
    with contextlib.suppress(NameError):
        return jax.lax.axis_size(name) > 0
    return False


@functools.cache
def _subclass(base: Any) -> Any:
    """A user's subclass comes first, so that its `super()` reaches ours."""
    if base is eqx.nn.BatchNorm:
        return _Norm
    return type(base)(base.__name__, (base, _Norm), {})


def adapt(layer: eqx.nn.BatchNorm, setting: Setting) -> None:
    """Change the layer in place."""
    object.__setattr__(layer, "__class__", _subclass(type(layer)))
    object.__setattr__(layer, "setting", setting)
