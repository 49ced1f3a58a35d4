"""All that a PyTorch optimizer holds, as JSON and raw arrays.

`state_dict` is not enough: classes keep counters in attributes, and objects in their state. So
everything that the optimizer reaches is written down, with what is shared still shared, and is
read back into a newly built optimizer. Reading runs no code and imports nothing. It makes only
plain data and instances of the optimizer's own classes. Other objects it fills where the new
optimizer has them. All else, such as a function, must be there already, and unchanged.
"""

import collections
import enum
import functools
import inspect
import io
import json
import logging
import random
import sys
import threading
import types
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from optbench.store.arrays import Arrays

PREFIX = "torch/"  # of its arrays' names in a checkpoint
_ABSENT = object()
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
_SEQUENCES = (list, collections.deque, set, frozenset, tuple, torch.Size)
_PLAIN: dict[str, Any] = {kind.__name__: kind for kind in (*_MAPPINGS, *_SEQUENCES, int, float)}


# These hold nothing of an optimizer's state.
_SERVICES = (
    type,
    types.ModuleType,
    logging.Logger,
    io.IOBase,
    weakref.ref,
    functools.partial,
    type(threading.Lock()),
    type(threading.RLock()),
)
# These hold more than their attributes.
_OPAQUE = (*_PLAIN.values(), enum.Enum, torch.Tensor, np.ndarray)


class UnstorableError(Exception):
    """Its message names what could not be restored."""


class _Classes:
    """Those of the optimizer's own files or library, and those that its files import."""

    def __init__(self, optimizer: Any) -> None:
        self._lineage = type(optimizer).__mro__
        packages = {kind.__module__.partition(".")[0] for kind in self._lineage}
        self._packages = packages - {"torch", *sys.stdlib_module_names}

    def is_own(self, module: str) -> bool:
        return module.partition(".")[0] in self._packages

    @functools.cached_property
    def by_name(self) -> dict[str, type]:
        """The classes that reading may make instances of, by their full names."""
        scopes = [vars(module) for name, module in list(sys.modules.items()) if self.is_own(name)]
        # A plug-in that was imported again has a newer module than its class, under one name.
        scopes.append(getattr(self._lineage[0].__init__, "__globals__", {}))  # type: ignore[misc]
        classes = {}
        for scope in scopes:
            for kind in list(scope.values()):
                if not isinstance(kind, type):
                    continue
                if kind.__module__.partition(".")[0] not in sys.stdlib_module_names:
                    classes[_name(kind)] = kind
        classes[_name(types.SimpleNamespace)] = types.SimpleNamespace
        return classes


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_stateless(x: Any) -> bool:
    compiled = callable(x) and hasattr(x, "__wrapped__")
    return isinstance(x, _SERVICES) or inspect.isroutine(x) or compiled


def _mark(x: Any) -> str:
    """A text for a thing that is not stored. A new optimizer's must be the same, or it changed."""
    if _is_stateless(x):
        return f"{type(x).__name__} {getattr(x, '__qualname__', '')}"
    return repr(x)


class _Writer:
    """Turns objects into nodes: a JSON scalar, or a list of a tag, a number and the contents."""

    def __init__(self, params: Sequence[torch.Tensor], state: list[Any]) -> None:
        self.blocks: list[Any] = []  # of memory, each shared by any number of tensors
        self.tensors: list[torch.Tensor] = []
        self._storages: dict[int, int] = {}
        self._classes = _Classes(state[0][0])
        # Each object is kept, so that no later one can get its id.
        self._seen = {id(x): (number, x) for number, x in enumerate(params)}
        self._addresses = {id(x): number for number, x in enumerate(params)}
        weights = [[self._tensor(x), self.node(vars(x))] for x in params]
        self.weights = self.tensors
        self.tensors = []
        self.root = [weights, self.node(state)]

    def node(self, x: Any) -> Any:
        if type(x) is int and x in self._addresses:  # state that is kept under `id(param)`
            return ["id", self._addresses[x]]
        if x is None or type(x) in (bool, int, float, str):
            return x
        if id(x) in self._seen:
            return ["seen", self._seen[id(x)][0]]
        number = len(self._seen)
        self._seen[id(x)] = number, x
        tag, *contents = self._contents(x)
        return [tag, number, *contents]

    def _block(self, block: Any) -> int:
        self.blocks.append(block)
        return len(self.blocks) - 1

    def _tensor(self, x: torch.Tensor) -> list[Any]:
        self.tensors.append(x)
        storage = x.untyped_storage()
        if storage.data_ptr() not in self._storages:
            whole = torch.empty(0, dtype=torch.uint8, device=x.device).set_(storage)
            self._storages[storage.data_ptr()] = self._block(whole)
        view = [x.storage_offset(), list(x.shape), list(x.stride())]
        return [self._storages[storage.data_ptr()], x.is_cpu, str(x.dtype), view, x.requires_grad]

    def _contents(self, x: Any) -> list[Any]:
        """An object's tag, and then the arguments of the reader's method for that tag."""
        kind = type(x)
        if kind in (torch.Tensor, torch.nn.Parameter) and x.layout is torch.strided:
            return ["tensor", *self._tensor(x)]
        if isinstance(x, np.ndarray | np.generic) and not x.dtype.hasobject:
            return ["array", self._block(np.array(x)), isinstance(x, np.generic)]
        if kind in _MAPPINGS:
            factory = getattr(getattr(x, "default_factory", None), "__name__", None)
            items = [[self.node(key), self.node(value)] for key, value in x.items()]
            return ["mapping", kind.__name__, factory, items]
        if kind in _SEQUENCES:
            return ["sequence", kind.__name__, getattr(x, "maxlen", None), [*map(self.node, x)]]
        if kind is torch.dtype:
            return ["dtype", str(x)]
        if kind is torch.device:
            return ["device", x.type == "cpu"]
        if kind is slice:
            return ["slice", [self.node(end) for end in (x.start, x.stop, x.step)]]
        if kind in _GENERATORS:
            return ["generator", _name(kind), self.node(_GENERATORS[kind][0](x))]
        if isinstance(x, torch.optim.Optimizer | torch.nn.Module):
            return ["object", _name(kind), self.node(vars(x))]
        if _name(kind) in self._classes.by_name:
            if isinstance(x, enum.Enum):
                return ["member", _name(kind), x.name]
            if isinstance(x, tuple):
                return ["record", _name(kind), [*map(self.node, x)]]
        if kind is types.FunctionType and self._classes.is_own(x.__globals__.get("__name__", "")):
            cells = [self.node(cell.cell_contents) for cell in x.__closure__ or ()]
            return ["function", _mark(x), cells]
        if hasattr(x, "__dict__") and not (_is_stateless(x) or isinstance(x, _OPAQUE)):
            return ["object", _name(kind), self.node(vars(x))]
        return ["other", kind.__name__, _mark(x)]


def _set_bits(generator: np.random.Generator, state: Any) -> None:
    generator.bit_generator.state = state


# How each kind's state is read and set, and how one is made.
_GENERATORS: dict[type, tuple[Any, Any, Any]] = {
    torch.Generator: (torch.Generator.get_state, torch.Generator.set_state, torch.Generator),
    random.Random: (random.Random.getstate, random.Random.setstate, random.Random),
    np.random.RandomState: (
        np.random.RandomState.get_state,
        np.random.RandomState.set_state,
        np.random.RandomState,
    ),
    np.random.Generator: (lambda x: x.bit_generator.state, _set_bits, np.random.default_rng),
}


class _Reader:
    """`old` is whatever the new optimizer has in a node's place. It is filled where it can be."""

    def __init__(self, arrays: Arrays, params: Sequence[torch.Tensor], optimizer: Any) -> None:
        self._arrays = arrays
        self._device = params[0].device
        self._classes = _Classes(optimizer)
        self._made: dict[int, Any] = dict(enumerate(params))
        self._storages: dict[int, Any] = {}
        self._filled: set[int] = set()

    def node(self, node: Any, old: Any = _ABSENT) -> Any:
        if not isinstance(node, list):
            return node
        tag, number, *contents = node
        if tag == "id":
            return id(self._made[number])
        if tag != "seen":
            self._made[number] = getattr(self, f"_read_{tag}")(number, old, *contents)
        if number not in self._made:
            raise UnstorableError("a tuple that contains itself")
        return self._made[number]

    def _reusable(self, old: Any, kind: Any) -> bool:
        """Whether `old` is of this class, and not yet filled. If so, it is now taken."""
        if isinstance(kind, str):
            fits = _name(type(old)) == kind
        else:
            fits = type(old) is kind
        if fits and id(old) not in self._filled:
            self._filled.add(id(old))
            return True
        return False

    def _class(self, name: str) -> Any:
        if name not in self._classes.by_name:
            raise UnstorableError(f"a {name.rpartition('.')[2]}")
        return self._classes.by_name[name]

    def tensor(self, block: int, on_cpu: bool, dtype: str, view: Any, needs_grad: bool) -> Any:
        device = self._read_device(0, None, on_cpu)
        if block not in self._storages:
            whole = torch.tensor(self._arrays[f"{PREFIX}{block}"], device=device)
            self._storages[block] = whole.untyped_storage()
        empty = torch.empty(0, dtype=self._read_dtype(0, None, dtype), device=device)
        return empty.set_(self._storages[block], *view).requires_grad_(needs_grad)

    def _read_tensor(self, number: int, old: Any, *contents: Any) -> Any:
        return self.tensor(*contents)

    def _read_array(self, number: int, old: Any, block: int, scalar: bool) -> Any:
        array = np.array(self._arrays[f"{PREFIX}{block}"])
        if scalar:
            return array[()]
        return array

    def _read_mapping(self, number: int, old: Any, name: str, factory: Any, items: Any) -> Any:
        if not self._reusable(old, _PLAIN[name]):
            if factory and factory not in _PLAIN:
                raise UnstorableError("a defaultdict with a function of its own")
            old = _PLAIN[name]()
            if factory:
                old.default_factory = _PLAIN[factory]
        self._made[number] = old
        before = dict(old)
        old.clear()
        for key, value in items:
            key = self.node(key)
            old[key] = self.node(value, before.get(key, _ABSENT))
        return old

    def _read_sequence(self, number: int, old: Any, name: str, maxlen: Any, items: Any) -> Any:
        kind: Any = _PLAIN[name]
        before = {}
        if type(old) is kind:
            before = dict(enumerate(old))
        values = (self.node(item, before.get(place, _ABSENT)) for place, item in enumerate(items))
        if kind is collections.deque:
            return kind(values, maxlen)
        if kind is not list:
            return kind(values)
        if not self._reusable(old, list):
            old = []
        self._made[number] = old  # before its items are read, since they may contain it
        old[:] = list(values)
        return old

    def _read_dtype(self, number: int, old: Any, name: str) -> Any:
        return vars(torch)[name.removeprefix("torch.")]

    def _read_device(self, number: int, old: Any, on_cpu: bool) -> torch.device:
        if on_cpu:
            return torch.device("cpu")
        return self._device

    def _read_slice(self, number: int, old: Any, ends: list[Any]) -> slice:
        return slice(*map(self.node, ends))

    def _read_generator(self, number: int, old: Any, name: str, state: Any) -> Any:
        _, set_state, make = next(x for kind, x in _GENERATORS.items() if _name(kind) == name)
        if self._reusable(old, name):
            generator = old
        else:
            generator = make()
        set_state(generator, self.node(state))
        return generator

    def _read_member(self, number: int, old: Any, name: str, member: str) -> Any:
        enumeration: Any = type(old)
        if _name(enumeration) != name:
            enumeration = self._class(name)
        return enumeration[member]

    def _read_record(self, number: int, old: Any, name: str, items: list[Any]) -> Any:
        return tuple.__new__(self._class(name), map(self.node, items))

    def _read_object(self, number: int, old: Any, name: str, attributes: Any) -> Any:
        if not self._reusable(old, name):
            kind = self._class(name)
            if kind is types.SimpleNamespace:
                old = kind()
            else:
                old = object.__new__(kind)
        self._made[number] = old
        self.node(attributes, vars(old))
        return old

    def _read_function(self, number: int, old: Any, mark: str, cells: list[Any]) -> Any:
        self._made[number] = self._read_other(number, old, "function", mark)
        for cell, contents in zip(old.__closure__ or (), cells, strict=False):
            cell.cell_contents = self.node(contents, cell.cell_contents)
        return old

    def _read_other(self, number: int, old: Any, name: str, mark: str) -> Any:
        if _mark(old) != mark:
            raise UnstorableError(f"a {name} that changes")
        return old


def save(params: Sequence[torch.Tensor], state: list[Any]) -> Arrays:
    """A checkpoint of the parameters and of `state`, which begins with a list of the optimizers."""
    written = _Writer(params, state)
    arrays = {}
    for number, block in enumerate(written.blocks):
        if not isinstance(block, np.ndarray):
            block = block.cpu().numpy().copy()
        arrays[f"{PREFIX}{number}"] = block
    arrays[f"{PREFIX}json"] = np.frombuffer(json.dumps(written.root).encode(), np.uint8)
    return arrays


def restore(arrays: Arrays, params: Sequence[torch.Tensor], state: list[Any]) -> Any:
    """The saved state, given that of a newly built optimizer. The parameters are set in place."""
    reader = _Reader(arrays, params, state[0][0])
    weights, saved = json.loads(arrays[f"{PREFIX}json"].tobytes())
    for param, (tensor, attributes) in zip(params, weights, strict=True):
        param.data = reader.tensor(*tensor).detach()
        reader.node(attributes, vars(param))
    return reader.node(saved, state)


def state_bytes(params: Sequence[torch.Tensor], optimizers: list[Any]) -> int:
    """The size of the tensors that the optimizers keep, beside the weights."""
    written = _Writer(params, [optimizers])
    weights = {x.data_ptr() for x in written.weights}
    kept = {x.data_ptr(): x.nbytes for x in written.tensors if x.data_ptr() not in weights}
    return sum(kept.values())
