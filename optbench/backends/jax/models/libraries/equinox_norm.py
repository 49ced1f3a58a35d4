"""Equinox's batch normalisation, over devices and on 16-bit activations."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from optbench.backends.jax.models.libraries.device_mean import device_mean
from optbench.backends.jax.models.libraries.equinox_state import is_index, refilled


class Setting(NamedTuple):
    examples: Hashable | None  # the axis of the runner's `vmap`, if it makes one
    devices: str | None
    afresh: bool  # whether the statistics become those of this batch alone


class _Fields(NamedTuple):
    """The names under which a layer keeps its two indices."""

    mode: Literal["ema", "batch"]
    progress: str  # in `ema`, whether the first batch is still to come; in `batch`, their count
    moments: str


def _fields(layer: eqx.nn.BatchNorm) -> _Fields:
    """Found by what the indices hold, since their names are Equinox's own."""
    by_size = {}
    for field in dataclasses.fields(eqx.nn.BatchNorm):
        value = getattr(layer, field.name)
        if is_index(value):
            by_size[len(jax.tree.leaves(value))] = field.name
    (progress,) = jax.tree.leaves(getattr(layer, by_size[1]))
    if progress.dtype == bool:
        return _Fields("ema", by_size[1], by_size[2])
    return _Fields("batch", by_size[1], by_size[2])


class _Norm(eqx.nn.BatchNorm):
    """The same rules, computed in float32. Equinox's own call has no place for the devices."""

    setting: Setting = eqx.field(static=True)
    kept_in: _Fields = eqx.field(static=True)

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
        if self.kept_in.mode == "ema":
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

    def _indices(self) -> tuple[Any, Any]:
        return getattr(self, self.kept_in.progress), getattr(self, self.kept_in.moments)

    def _blend(self, old: jax.Array, new: jax.Array) -> jax.Array:
        return self.momentum * old + (1 - self.momentum) * new

    def _move_ema(self, moments: Any, state: Any) -> tuple[Any, eqx.nn.State]:
        """This mode normalises with the running statistics, which the first batch replaces."""
        progress, running = self._indices()
        first = state.get(progress) | self.setting.afresh
        old = state.get(running)
        new = jax.tree.map(lambda a, b: jnp.where(first, b, self._blend(a, b)), old, moments)
        state = state.set(progress, jnp.array(False))
        return new, state.set(running, _like(old, new))

    def _move_batch(self, moments: Any, state: Any) -> tuple[Any, eqx.nn.State]:
        progress, running = self._indices()
        count = state.get(progress) + 1
        old = state.get(running)
        if self.setting.afresh:  # evaluation divides by this, to correct the average's bias
            new = jax.tree.map(lambda x: x * (1 - self.momentum**count), moments)
        else:
            new = jax.tree.map(self._blend, old, moments)
        state = state.set(progress, count)
        return moments, state.set(running, _like(old, new))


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
    object.__setattr__(layer, "kept_in", _fields(layer))


def start_statistics(layer: eqx.nn.BatchNorm) -> None:
    """Fill, in place, those that Equinox leaves empty, with which step 0's loss could overflow."""
    fields = _fields(layer)
    if fields.mode != "ema":
        return
    (first,) = jax.tree.leaves(getattr(layer, fields.progress))
    running = getattr(layer, fields.moments)
    mean, var = jax.tree.leaves(running)
    unset = first[..., None]
    start = (jnp.where(unset, 0, mean), jnp.where(unset, 1, var))
    object.__setattr__(layer, fields.moments, refilled(running, start))


def follows_our_rules(layer: eqx.nn.BatchNorm) -> bool:
    """Whether, in this layer's mode, the installed Equinox computes what `_Norm` does."""
    return _agrees(_fields(layer).mode)


@functools.cache
def _agrees(mode: Literal["ema", "batch"]) -> bool:
    batches = np.sin(np.arange(24, dtype=np.float32) ** 2).reshape(2, 3, 2, 2)

    def results(adapted: bool) -> list[jax.Array]:
        """The outputs of two steps and of an evaluation, and the state at the end."""
        layer = eqx.nn.BatchNorm(2, "examples", eps=0.1, momentum=0.7, mode=mode)
        state = eqx.nn.State(layer)
        if adapted:
            adapt(layer, Setting(examples=None, devices=None, afresh=False))
        step = jax.vmap(layer, in_axes=(0, None), out_axes=(0, None), axis_name="examples")
        found = []
        for batch in batches:
            outputs, state = step(jnp.asarray(batch), state)
            found.append(outputs)
        return found + jax.tree.leaves(layer(jnp.asarray(batches[0, 0]), state, inference=True))

    # Compiled ahead of time, so that it gives numbers even while a model is being traced.
    ours, theirs = jax.jit(lambda: (results(True), results(False))).lower().compile()()
    return all(np.allclose(a, b, atol=1e-4) for a, b in zip(ours, theirs, strict=True))
