"""What is needed of a library whose modules hold their own arrays, as NNX's and Equinox's do."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import jax

from optbench.backends.jax.models.libraries.keywords import Keywords

Place = tuple[Any, ...]  # the attributes, indices and keys that lead to something in a module
Arrays = dict[Place, Any]


class Held(NamedTuple):
    collection: str  # `params`, `batch_stats`, or `state` for all else
    value: Any


class Part(NamedTuple):
    """What a layer's class says of one of its parameters."""

    role: str = "other"
    rank: int | None = None  # in one layer, so that any further axes are those of a stack
    outputs_first: bool = False


class Library(Protocol):
    """An instance serves one model. It is made from a module of it, and keeps no traced array."""

    keywords: Keywords

    def __init__(self, module: Any) -> None: ...

    @staticmethod
    def arrays(module: Any) -> dict[Place, Held]:
        """Those of a module, or of a layer, that belong to a run."""
        ...

    @staticmethod
    def layers(module: Any) -> Iterator[tuple[Place, Any]]: ...

    @staticmethod
    def kind(layer: Any) -> str:
        """`linear`, `conv`, `embedding`, `norm` or `other`."""
        ...

    @staticmethod
    def part(layer: Any, name: str) -> Part: ...

    @staticmethod
    def is_switched_off(layer: Any) -> bool:
        """Whether this is a dropout or a batch normalisation in evaluation mode."""
        ...

    def module(self, arrays: Arrays) -> Any:
        """A new module that holds these."""
        ...

    def check(self, arrays: Arrays, inputs: Any) -> None:
        """Called once, under a trace. It refuses the mistakes particular to this library."""
        ...

    def call(
        self, module: Any, inputs: Any, key: jax.Array | None, train: bool, **batch_norm: Any
    ) -> tuple[Any, Any]:
        """The outputs for a batch, and the module as it has moved."""
        ...


def place_of(keys: tuple[Any, ...]) -> Place:
    """A pytree's path as plain names and numbers."""
    steps = []
    for key in keys:
        for field in ("name", "idx", "key"):
            if hasattr(key, field):
                steps.append(getattr(key, field))
                break
        else:
            steps.append(str(key))
    return tuple(steps)


def without_arrays(leaves: Iterable[tuple[Place, Any, Any]]) -> Arrays:
    """A module's leaves by place, with None for each array, which may belong to a trace."""
    kept = {}
    for place, _, leaf in leaves:
        if isinstance(leaf, jax.Array):
            leaf = None
        kept[place] = leaf
    return kept


@functools.cache
def tracer_class() -> type:
    """The class of arrays under a trace, found from one of them, wherever JAX keeps it."""
    lineage: list[type] = []
    jax.eval_shape(lambda array: lineage.extend(type(array).__mro__), 0.0)
    for base in lineage:
        if base.__name__ == "Tracer":
            return base
    return lineage[0]
