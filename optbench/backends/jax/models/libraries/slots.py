"""Between the arrays as a module holds them and the variables that the runner trains and stores."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from optbench.backends.jax.models.libraries.library import Arrays, Part, Place
from optbench.backends.jax.models.libraries.network import Variables
from optbench.recipe.arguments import SettingError


def names_of(place: Place) -> tuple[str, ...]:
    """An item of a list is named as in linen, `blocks_0`, which `layer_decay` understands."""
    names: list[str] = []
    for step in place:
        if isinstance(step, tuple):
            name = "_".join(map(str, step))
        else:
            name = str(step).replace("/", "_")
        if names and isinstance(step, int):
            names[-1] += f"_{name}"
        else:
            names.append(name)
    return tuple(names)


class Slot(NamedTuple):
    """One array. The runner has it with its axes in `order`, and then reshaped to `shape`."""

    path: tuple[str, ...]  # begins with the collection
    held: jax.ShapeDtypeStruct
    order: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, path: tuple[str, ...], held: Any, part: Part, stacked: tuple[int, ...]) -> "Slot":
        """In Flax's layout, which the optimizers assume: the stack, the window, inputs, outputs."""
        own = [axis for axis in range(held.ndim) if axis not in stacked]
        flipped = part.outputs_first and part.role != "bias"
        if flipped:  # from outputs, inputs, window
            own = own[2:] + own[1::-1]
        order = (*stacked, *own)
        shape = tuple(held.shape[axis] for axis in order)
        if part.outputs_first and part.role == "bias":  # a convolution's is (outputs, 1, 1)
            shape = shape[: len(stacked) + 1]
        if flipped:  # another layout gets another name, or a square matrix could pass for either
            path = (*path[:-1], path[-1].replace("weight", "kernel"))
        return cls(path, held, order, shape)

    @property
    def _is_key(self) -> bool:
        return jnp.issubdtype(self.held.dtype, jax.dtypes.prng_key)

    @property
    def _is_counter(self) -> bool:
        """A flag or a count among the statistics is stored as a float, since they get averaged."""
        return self.path[0] == "batch_stats" and not jnp.issubdtype(self.held.dtype, jnp.inexact)

    def stored(self, array: Any) -> jax.Array:
        if self._is_key:
            return jax.random.key_data(array)
        # Also drops a weak type, and the type that a 16-bit step may have left a statistic in.
        if self._is_counter:
            dtype = jnp.float32
        else:
            dtype = self.held.dtype
        return jax.lax.convert_element_type(array, dtype).transpose(self.order).reshape(self.shape)

    def restored(self, array: Any) -> jax.Array:
        if self._is_key:
            return jax.random.wrap_key_data(array)
        if self._is_counter:
            array = jnp.round(array).astype(self.held.dtype)
        else:
            array = jnp.asarray(array)
        array = array.reshape([self.held.shape[axis] for axis in self.order])
        return array.transpose([self.order.index(axis) for axis in range(len(self.order))])


class Slots:
    def __init__(self, slots: Mapping[Place, Slot]) -> None:
        self._slots = slots
        _refuse_clashes(slot.path for slot in slots.values())

    def nested(self, values: Mapping[Place, Any]) -> dict[str, Any]:
        """Values for some of the arrays, in dictionaries by collection and path."""
        return unflatten_dict({self._slots[place].path: x for place, x in values.items()})

    def variables(self, arrays: Arrays) -> Variables:
        return self.nested({place: self._slots[place].stored(x) for place, x in arrays.items()})

    def adopted(self, tensors: dict[str, Any]) -> dict[str, Any]:
        result = dict(tensors)
        for place, slot in self._slots.items():
            theirs = "/".join(names_of(place))
            ours = "/".join(slot.path).removeprefix("params/")
            if theirs not in tensors or tensors[theirs].shape != slot.held.shape:
                continue
            if ours not in tensors or tensors[ours].shape != slot.shape:
                result[ours] = result.pop(theirs).transpose(slot.order).reshape(slot.shape)
        return result

    def arrays(self, variables: Variables) -> Arrays:
        flat = flatten_dict(variables)
        return {place: slot.restored(flat[slot.path]) for place, slot in self._slots.items()}


def _refuse_clashes(paths: Iterable[tuple[str, ...]]) -> None:
    ordered = sorted(paths)
    for path, following in itertools.pairwise(ordered):
        if following[: len(path)] == path:
            message = f"two parts of the model would both be named {'/'.join(path[1:])}"
            hint = "rename one; the first item of a list `blocks` is called blocks_0"
            raise SettingError(message, hint, "type")
