"""Flax NNX modules."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from optbench.backends.jax.models.libraries.keywords import Keywords
from optbench.backends.jax.models.libraries.library import (
    Arrays,
    Held,
    Part,
    Place,
    place_of,
    tracer_class,
    without_arrays,
)
from optbench.backends.jax.models.nnx_layers import kind_of
from optbench.recipe.arguments import SettingError, takes_any_keyword

_STREAMS = ("default", "params", "dropout")
_REGISTRY_LOCK = threading.RLock()


def _streams(key: jax.Array) -> nnx.Rngs:
    """The usual streams have their own names, by which a model's transforms may pick them."""
    return nnx.Rngs(**dict(zip(_STREAMS, jax.random.split(key, len(_STREAMS)), strict=True)))


@contextlib.contextmanager
def _traced_arrays_as_data() -> Iterator[None]:
    """NNX takes a plain array for data, but a traced one for a setting, which would be leaked."""
    try:
        from flax.nnx.pytreelib import DATA_REGISTRY as registry
    except ImportError:
        registry = set()  # the classes then stay registered, as NNX has no public way back
    with _REGISTRY_LOCK:
        added = set(tracer_class().__subclasses__() or [tracer_class()]) - registry
        for kind in added:
            nnx.register_data_type(kind)
        try:
            yield
        finally:
            registry.difference_update(added)


def constructed(make: Callable[..., Any], key: jax.Array) -> Any:
    # The placement shards the weights. A layer's own annotations would ask for its author's mesh.
    with nnx.use_eager_sharding(False), _traced_arrays_as_data():
        return make(rngs=_streams(key))


def _leaves(module: Any) -> tuple[Any, list[tuple[Place, Any, Any]]]:
    """The structure; and each leaf's place, its variable if it is in one, and the leaf."""
    graph, state = nnx.split(module)
    flat = list(nnx.to_flat_state(state))
    values = []
    for _, held in flat:
        if isinstance(held, nnx.Variable):
            held = held.get_raw_value()
        values.append(held)
    leaves, structure = jax.tree.flatten_with_path(values)
    found = []
    for keys, leaf in leaves:
        place, variable = flat[keys[0].idx]
        found.append(((*place, *place_of(keys[1:])), variable, leaf))
    return (graph, structure), found


def _collection(variable: Any, leaf: Any) -> str | None:
    """A leaf's collection. None for a constant, and for random state, which each call renews."""
    is_number = isinstance(leaf, np.ndarray | np.generic | int | float)
    varies = isinstance(leaf, jax.Array) or (is_number and isinstance(variable, nnx.Variable))
    if not varies or isinstance(variable, nnx.RngState):
        return None
    real = jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)
    if real and isinstance(variable, nnx.Param):
        return "params"
    if real and isinstance(variable, nnx.BatchStat):
        return "batch_stats"
    return "state"


def _unpromoted(arrays: Any, **_: Any) -> Any:
    return arrays


def _promotes_as_usual(norm: nnx.BatchNorm) -> bool:
    """Whether the layer leaves its format to NNX's default rule."""
    usual = inspect.signature(nnx.BatchNorm.__init__).parameters.get("promote_dtype")
    return usual is not None and norm.dtype is None and norm.promote_dtype is usual.default


class Nnx:
    def __init__(self, module: nnx.Module) -> None:
        self.keywords = Keywords(module)
        self.keywords.require_only(("key", "rngs"))
        call = type(module).__call__  # type: ignore[operator]
        # `Sequential` takes `rngs`, though not by name in every Flax. It may hand other keywords
        # to its first layer, which would refuse `train`.
        self._sequential = call is nnx.Sequential.__call__
        self._takes_train = takes_any_keyword(call) and not self._sequential
        (self._graph, self._structure), leaves = _leaves(module)
        self._random = {at: x.shape for at, v, x in leaves if isinstance(v, nnx.RngState)}
        self._counts = {at for at, v, _ in leaves if isinstance(v, nnx.RngCount)}
        self._leaves = without_arrays(leaves)

    @staticmethod
    def arrays(module: Any) -> dict[Place, Held]:
        _, leaves = _leaves(module)
        found = {}
        for place, variable, leaf in leaves:
            collection = _collection(variable, leaf)
            if collection:
                found[place] = Held(collection, jnp.asarray(leaf))
        return found

    @staticmethod
    def layers(module: Any) -> Iterator[tuple[Place, Any]]:
        return ((at, x) for at, x in nnx.iter_graph(module) if isinstance(x, nnx.Module))

    @staticmethod
    def kind(layer: Any) -> str:
        return kind_of(layer)

    @staticmethod
    def part(layer: Any, name: str) -> Part:
        kind = kind_of(layer)
        rank = None
        if isinstance(layer, nnx.Linear):
            rank = {"kernel": 2, "bias": 1}.get(name)
        if kind not in ("linear", "conv") or name in ("kernel", "lora_a", "lora_b"):
            return Part(kind, rank)
        if name == "bias":
            return Part("bias", rank)
        return Part("other", rank)

    @staticmethod
    def is_switched_off(layer: Any) -> bool:
        if isinstance(layer, nnx.Dropout):
            return bool(layer.deterministic)
        return isinstance(layer, nnx.BatchNorm) and bool(layer.use_running_average)

    def module(self, arrays: Arrays) -> Any:
        random = {}
        for place, shape in self._random.items():
            if place in self._counts:
                random[place] = jnp.zeros(shape, jnp.uint32)
            else:
                random[place] = jnp.broadcast_to(jax.random.key(0), shape)
        leaves = (self._leaves | random | arrays).values()
        return nnx.merge(self._graph, jax.tree.unflatten(self._structure, leaves))

    def check(self, arrays: Arrays, inputs: Any) -> None:
        """A step replaces each `axis_name`, which would be wrong for one of the model's own."""
        module = self.module(arrays)
        if any(isinstance(x, nnx.BatchNorm) and x.axis_name for _, x in self.layers(module)):
            with contextlib.suppress(NameError):  # it is unbound, and so was meant for devices
                self.call(module, inputs, jax.random.PRNGKey(0), True)
                message = "a BatchNorm has an `axis_name` that is not one of devices"
                hint = "remove it, and call the layer on the whole batch, outside any `vmap`"
                raise SettingError(message, hint, "type")

    def call(
        self, module: Any, inputs: Any, key: jax.Array | None, train: bool, **batch_norm: Any
    ) -> tuple[Any, Any]:
        # Through the class, since a module may have an attribute called `train`.
        if train:
            type(module).train(module)
        else:
            type(module).eval(module)
        if key is None:
            seed = jax.random.PRNGKey(0)
        else:
            seed = key
        own, fresh, held = jax.random.split(seed, 3)
        for number, (_, node) in enumerate(list(nnx.iter_graph(module))):
            if isinstance(node, nnx.RngKey):
                keys = jax.random.split(jax.random.fold_in(held, number), node.shape)
                node.set_value(jax.random.wrap_key_data(keys))
            elif isinstance(node, nnx.BatchNorm):
                for name, value in batch_norm.items():
                    setattr(node, name, value)
                if _promotes_as_usual(node):
                    # As in linen. Otherwise its float32 statistics widen all that follows it.
                    node.promote_dtype = _unpromoted
        rngs = _streams(fresh)
        if key is not None:
            key = own
        given = self.keywords.of(train, key=key, rngs=rngs)
        if self._sequential:
            given["rngs"] = rngs
        if self._takes_train:
            given["train"] = train
        return module(inputs, **given), module
