"""Roles in a module that holds its arrays: from its layers' classes, and from a watched call."""

import functools
from typing import Any

from optbench.backends.jax.models.libraries.library import Library, Part, Place
from optbench.backends.jax.models.nnx_layers import report_calls
from optbench.backends.jax.models.roles import added_axes, is_head


class Calls:
    """What was seen of a module's layers. A class does not tell the head, or a stack's axes."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._called: set[Place] = set()
        self._inner: dict[Place, tuple[int, ...]] = {}  # each array's shape in a single layer
        self._last: tuple[Place, str, tuple[int, ...]] | None = None

    def watch(self, module: Any) -> None:
        for place, layer in list(self._library.layers(module)):
            report_calls(layer, functools.partial(self._note, place))

    def _note(self, place: Place, layer: Any, result: Any) -> None:
        self._called.add(place)
        for within, held in self._library.arrays(layer).items():
            array = (*place, *within)
            shape = held.value.shape
            self._inner[array] = min(shape, self._inner.get(array, shape), key=len)
        kind = self._library.kind(layer)
        if kind not in ("norm", "other"):
            result_shape: tuple[int, ...] = ()
            if hasattr(result, "shape"):
                result_shape = result.shape or (1,)
            self._last = place, kind, result_shape

    def stacked(self, place: Place, part: Part, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The axes along which an array holds several layers."""
        seen = added_axes(shape, self._inner.get(place, shape))
        if part.rank is None or part.rank == len(shape) - len(seen):
            return seen
        return tuple(range(len(shape) - part.rank))

    def roles(
        self, parts: dict[Place, Part], shapes: dict[Place, tuple[int, ...]], outputs: Any
    ) -> dict[Place, str]:
        """Each parameter's role. `shapes` are in Flax's layout, with the outputs last."""
        names = {place: part.role for place, part in parts.items()}
        dense = [place for place, name in names.items() if name == "linear"]
        if self._last:
            last_layer, kind, result_shape = self._last
            if is_head(kind, result_shape, outputs):
                return names | {place: "head" for place in dense if place[:-1] == last_layer}
        # A model may use a layer's weight without calling it. Among several, we cannot tell.
        unseen = [place for place in dense if place[:-1] not in self._called]
        fitting = [place for place in unseen if is_head("linear", shapes[place], outputs)]
        if len(fitting) == 1:
            return names | {fitting[0]: "head"}
        return names | dict.fromkeys(fitting, "other")
