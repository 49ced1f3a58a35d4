"""Each parameter's role, from the Flax layer that owns it. Rank would mislead."""

import contextlib
import itertools
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax

from optbench.backends.jax.models import nnx_layers
from optbench.backends.jax.models.vit import PatchEmbedding
from optbench.common import limits
from optbench.recipe.arguments import SettingError

_KINDS: tuple[tuple[Any, str], ...] = (
    ((nn.LayerNorm, nn.RMSNorm, nn.BatchNorm, nn.GroupNorm, nn.InstanceNorm), "norm"),
    (PatchEmbedding, "embedding"),
    ((nn.Conv, nn.ConvLocal, nn.ConvTranspose), "conv"),
    ((nn.Dense, nn.DenseGeneral, nn.Einsum), "linear"),
    (nn.Embed, "embedding"),
)
Path = tuple[str, ...]
Shapes = Mapping[str, tuple[int, ...]]


class Role(str):
    """`stacked` are the axes along which a transform such as `nn.scan` has stacked its layers.

    Under μP, `base` is the tensor's shape in the base model.
    """

    stacked: tuple[int, ...] = ()
    base: tuple[int, ...] | None = None

    @classmethod
    def of(cls, name: str, stacked: tuple[int, ...], base: tuple[int, ...] | None = None) -> Self:
        role = cls(name)
        role.stacked = stacked
        role.base = base
        return role


def stacked_axes(role: str) -> tuple[int, ...]:
    if isinstance(role, Role):
        return role.stacked
    return ()


def rank(tensor: Any, role: str) -> int:
    """The number of axes that a tensor has in one layer."""
    return len(tensor.shape) - len(stacked_axes(role))


class Traced(NamedTuple):
    """The shapes of a model's outputs and variables, and each parameter's role."""

    outputs: Any
    variables: Any
    roles: Any


def trace_roles(init: Callable[[], tuple[Any, Any]]) -> Traced:
    """Trace `init`, which returns outputs and variables."""
    layers = _Layers(init, thorough=False)
    if layers.missed_some:
        # A jitted block is traced once for all its uses, so the later ones would go unseen.
        with jax.disable_jit():
            layers = _Layers(init, thorough=True)
    return Traced(layers.outputs, layers.variables, layers.roles())


def _kind_of(module: nn.Module) -> str:
    """`linear`, `conv`, `embedding`, `norm` or `other`."""
    for layers, kind in _KINDS:
        if isinstance(module, layers):
            return kind
    # An LSTM keeps each matrix in a layer of this class, which Flax does not export.
    if "DenseParams" in nnx_layers.flax_classes(module):
        return "linear"
    return "other"


def _own_shapes(module: nn.Module) -> Shapes:
    """The shapes of a layer's parameters, without those of the layers inside it."""
    shapes = {}
    for name, param in module.variables.get("params", {}).items():
        if not isinstance(param, Mapping) and hasattr(nn.unbox(param), "shape"):
            shapes[name] = nn.unbox(param).shape
    return shapes


class _Layers:
    """What was seen of a model's layers while it was initialised."""

    def __init__(self, init: Callable[[], tuple[Any, Any]], thorough: bool) -> None:
        self._kinds: dict[Path, str] = {}
        self._shapes: dict[Path, Shapes] = {}  # of each layer's parameters, as the layer sees them
        self._last: tuple[Path, tuple[int, ...]] | None = None
        self._thorough = thorough
        with nn.intercept_methods(self._watch):
            # A new function, since JAX would not trace the same one twice.
            self.outputs, self.variables = jax.eval_shape(lambda: init())
        if self._last:
            path, shape = self._last
            if is_head(self._kinds[path], shape, self.outputs):
                self._kinds[path] = "head"

    def _watch(self, call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if self._thorough and context.method_name == "__call__":
            nnx_layers.watch(module, self._called)
        # Without `jit`, a recurrent layer's scan would be traced once for each position.
        with contextlib.ExitStack() as meanwhile:
            if isinstance(module, nn.RNN):
                meanwhile.enter_context(jax.disable_jit(False))
            result = call(*args, **kwargs)
        if module.scope is not None and context.method_name in ("__call__", "attend"):
            self._called(module.path, _kind_of(module), _own_shapes(module), result)
        return result

    def _called(self, path: Path, kind: str, shapes: Shapes, result: Any) -> None:
        self._kinds[path] = kind
        self._shapes[path] = shapes
        limits.MODEL_MODULES.check(len(self._kinds), None, so_far=True)
        if kind not in ("norm", "other"):
            self._last = path, getattr(result, "shape", ())

    @property
    def missed_some(self) -> bool:
        tensors = jax.tree.leaves_with_path(self.variables.get("params", {}))
        return any(_names(path)[:-1] not in self._kinds for path, _ in tensors)

    def roles(self) -> Any:
        def role(path: tuple[Any, ...], tensor: Any) -> str:
            *owner, name = _names(path)
            kind = self._kinds.get(tuple(owner), "other")
            if name == "bias" and kind not in ("norm", "other"):
                kind = "bias"
            inner = self._shapes.get(tuple(owner), {}).get(name, tensor.shape)
            return Role.of(kind, added_axes(tensor.shape, inner))

        return jax.tree.map_with_path(role, self.variables.get("params", {}))


def is_head(kind: str, shape: tuple[int, ...], outputs: Any) -> bool:
    """The last layer called is the head, if it is dense and as wide as the outputs."""
    return kind == "linear" and shape[-1:] in (outputs.shape[-1:], (1,))


def _names(keys: tuple[Any, ...]) -> Path:
    return tuple(str(entry.key) for entry in keys if hasattr(entry, "key"))


def added_axes(outer: tuple[int, ...], inner: tuple[int, ...]) -> tuple[int, ...]:
    """The first axes whose removal leaves the inner shape."""
    for axes in itertools.combinations(range(len(outer)), max(len(outer) - len(inner), 0)):
        if tuple(size for axis, size in enumerate(outer) if axis not in axes) == inner:
            return axes
    return ()


def with_stated(roles: Any, shapes: Any, stated: Mapping[str, str]) -> Any:
    """The roles with a recipe's `roles` applied, of which the first that matches wins."""
    used = set()
    paths = []

    def role(keys: Any, found: str, tensor: Any) -> str:
        path = jax.tree_util.keystr(keys, simple=True, separator="/")
        paths.append(path)
        matching = [pattern for pattern in stated if fnmatchcase(path, pattern)]
        if not matching:
            return found
        pattern = matching[0]
        used.add(pattern)
        if stated[pattern] in ("linear", "conv") and rank(tensor, found) < 2:
            message = f"`{pattern}` calls {path} {stated[pattern]}, but it is not a matrix"
            raise SettingError(message, "narrow the pattern, or name that tensor first", pattern)
        return Role.of(stated[pattern], stacked_axes(found))

    result = jax.tree.map_with_path(role, roles, shapes)
    unused = [pattern for pattern in stated if pattern not in used]
    if unused:
        globs = dict.fromkeys(re.sub(r"_\d+/", "_*/", path) for path in paths)
        hint = f"the first match wins, and this model has {', '.join(list(globs)[:6])}"
        raise SettingError(f"`{unused[0]}` gives no tensor its role", hint, unused[0])
    return result
