"""Equinox modules. This is imported only for a plug-in that has imported Equinox itself."""

import functools
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from optbench.backends.jax.models.libraries.equinox_norm import (
    Setting,
    adapt,
    follows_our_rules,
    start_statistics,
)
from optbench.backends.jax.models.libraries.equinox_state import (
    indices_work,
    is_index,
    refilled,
    require,
)
from optbench.backends.jax.models.libraries.keywords import Keywords
from optbench.backends.jax.models.libraries.library import (
    Arrays,
    Held,
    Part,
    Place,
    place_of,
    without_arrays,
)
from optbench.common.errors import describe_crash
from optbench.recipe.arguments import SettingError

_EXAMPLES = "optbench_examples"
_KINDS: tuple[tuple[Any, str], ...] = (
    ((eqx.nn.LayerNorm, eqx.nn.RMSNorm, eqx.nn.GroupNorm, eqx.nn.BatchNorm), "norm"),
    ((eqx.nn.Conv, eqx.nn.ConvTranspose), "conv"),
    ((eqx.nn.Linear, eqx.nn.GRUCell, eqx.nn.LSTMCell), "linear"),
    (eqx.nn.Embedding, "embedding"),
)


def _holding(module: Any, state: eqx.nn.State) -> Any:
    """The module with each value of the state in its index, where it is a leaf like any other."""

    def filled(node: Any) -> Any:
        if not is_index(node):
            return node
        return refilled(node, state.get(node))

    return jax.tree.map(filled, module, is_leaf=is_index)


def _leaves(module: Any) -> Iterator[tuple[Place, str | None, Any]]:
    """Each leaf with its place, and with its collection if it is part of the state."""
    layers = dict(Equinox.layers(module))
    for keys, node in jax.tree.leaves_with_path(module, is_leaf=is_index):
        place = place_of(keys)
        if not is_index(node):
            yield place, None, node
            continue
        collection = "state"
        if isinstance(layers.get(place[:-1]), eqx.nn.BatchNorm):
            collection = "batch_stats"
        for within, leaf in jax.tree.leaves_with_path(node):
            yield (*place, *place_of(within[1:])), collection, leaf


def whole(built: Any) -> Any:
    """One module, from a constructor's result, which may be a pair from `make_with_state`."""
    if any(map(is_index, jax.tree.leaves(built, is_leaf=is_index))):
        require(indices_work, "StateIndex")
    if isinstance(built, tuple):
        module = _holding(*built)
    else:
        module = _holding(built, eqx.nn.State(built))
    for _, layer in list(Equinox.layers(module)):
        if isinstance(layer, eqx.nn.BatchNorm):
            require(functools.partial(follows_our_rules, layer), "BatchNorm")
            start_statistics(layer)
    return module


class Equinox:
    def __init__(self, module: eqx.Module) -> None:
        self.keywords = Keywords(module)
        self._per_example = "train" not in self.keywords.named
        self._state = self._name_of_state(module)
        self.keywords.require_only(("key", self._state or "state"))
        self._structure = jax.tree.structure(module)
        self._leaves = without_arrays(_leaves(module))

    def _name_of_state(self, module: eqx.Module) -> str | None:
        """The argument in which the module's call takes its state, if it takes one."""
        unfilled = self.keywords.unfilled(["key"])
        if not any(is_index(layer) for _, layer in self.layers(module)):
            if "state" in unfilled:
                return "state"
            return None
        if "state" not in self.keywords.named and not unfilled:
            message = f"{type(module).__name__} has layers with state, but takes no `state`"
            hint = "write `__call__(self, x, state)`, and return the outputs and the new state"
            raise SettingError(message, hint, "type")
        if "state" in self.keywords.named:
            return "state"
        return unfilled[0]

    @staticmethod
    def arrays(module: Any) -> dict[Place, Held]:
        found = {}
        for place, collection, leaf in _leaves(module):
            if collection and eqx.is_array(leaf):
                found[place] = Held(collection, leaf)
            elif eqx.is_inexact_array(leaf):
                found[place] = Held("params", jnp.asarray(leaf))
            elif isinstance(leaf, jax.Array):
                found[place] = Held("state", leaf)
        return found

    @staticmethod
    def layers(module: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
        def is_child(node: Any) -> bool:
            return node is not module and isinstance(node, eqx.Module)

        yield place, module
        for keys, node in jax.tree.leaves_with_path(module, is_leaf=is_child):
            if is_child(node):
                yield from Equinox.layers(node, (*place, *place_of(keys)))

    @staticmethod
    def kind(layer: Any) -> str:
        return next((kind for classes, kind in _KINDS if isinstance(layer, classes)), "other")

    @staticmethod
    def part(layer: Any, name: str) -> Part:
        kind = Equinox.kind(layer)
        if kind not in ("linear", "conv"):
            return Part(kind)
        window = 0
        if kind == "conv":
            window = layer.num_spatial_dims
        if name in ("weight", "weight_ih", "weight_hh"):
            return Part(kind, window + 2, outputs_first=True)
        if name in ("bias", "bias_n"):
            return Part("bias", window + 1, outputs_first=True)
        return Part()

    @staticmethod
    def is_switched_off(layer: Any) -> bool:
        return isinstance(layer, eqx.nn.Dropout | eqx.nn.BatchNorm) and layer.inference is True

    def module(self, arrays: Arrays) -> Any:
        return jax.tree.unflatten(self._structure, (self._leaves | arrays).values())

    def check(self, arrays: Arrays, inputs: Any) -> None:
        """Equinox's layers take one example with its channels first, which the data is not."""
        try:
            self.call(self.module(arrays), inputs, jax.random.PRNGKey(0), False)
        except (TypeError, ValueError) as error:
            if self._per_example:
                cut = 1
                what = "one example"
            else:
                cut = 0
                what = "a batch"
            given = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape[cut:])}", inputs)
            hint = (
                "a module that takes `train` is given a batch, and any other is given one example. "
                "Images have their channels last, so a convolution needs `x.transpose(2, 0, 1)`"
            )
            message = f"the model fails on {what}, {given} ({describe_crash(error)})"
            raise SettingError(message, hint, "type") from None

    def call(
        self, module: Any, inputs: Any, key: jax.Array | None, train: bool, **batch_norm: Any
    ) -> tuple[Any, Any]:
        module = eqx.nn.inference_mode(module, not train)
        examples = None
        if self._per_example:
            examples = _EXAMPLES
        setting = Setting(examples, batch_norm.get("axis_name"), batch_norm.get("momentum") == 0)
        for _, layer in list(self.layers(module)):
            if isinstance(layer, eqx.nn.BatchNorm):
                adapt(layer, setting)

        def run(inputs: Any, key: jax.Array | None) -> tuple[Any, Any]:
            if not self._state:
                return module(inputs, **self.keywords.of(train, key=key)), None
            given = self.keywords.of(train, key=key, **{self._state: eqx.nn.State(module)})
            result = module(inputs, **given)
            if not (isinstance(result, tuple) and isinstance(result[-1], eqx.nn.State)):
                message = f"the model takes `{self._state}`, but does not return it"
                raise SettingError(message, "return the outputs and the new state", "type")
            if len(result) == 2:
                return result
            return (result[:-1], result[-1])

        if self._per_example:
            if key is None:
                keys = None
            else:
                keys = jax.random.split(key, len(jax.tree.leaves(inputs)[0]))
            outputs, state = jax.vmap(run, out_axes=(0, None), axis_name=_EXAMPLES)(inputs, keys)
        else:
            outputs, state = run(inputs, key)
        if state is not None:
            module = _holding(module, state)
        return outputs, module
