"""Watching the layers of an NNX module, which linen's interceptors do not reach."""

import functools
import sys
from collections.abc import Callable
from typing import Any

_KINDS = {
    "norm": ("LayerNorm", "RMSNorm", "BatchNorm", "GroupNorm", "InstanceNorm"),
    "conv": ("Conv", "ConvTranspose"),
    "linear": ("Linear", "LinearGeneral", "Einsum", "LoRA"),
    "embedding": ("Embed",),
}


def watch(module: Any, called: Callable[..., None]) -> None:
    """If this is NNX's bridge, have each layer that it builds report its calls to `called`."""
    nnx = sys.modules.get("flax.nnx")  # a model that uses it has imported it
    if nnx is None or not isinstance(module, nnx.bridge.ToLinen):
        return
    build = module.nnx_class

    def build_watched(*args: Any, **kwargs: Any) -> Any:
        built = build(*args, **kwargs)
        for path, layer in nnx.iter_graph(built):
            if isinstance(layer, nnx.Module):
                _report(nnx, layer, (*module.path, *map(str, path)), called)
        return built

    object.__setattr__(module, "nnx_class", build_watched)


def _report(nnx: Any, layer: Any, path: tuple[str, ...], called: Callable[..., None]) -> None:
    def report(layer: Any, result: Any) -> None:
        shapes = {key: x.shape for key, x in vars(layer).items() if isinstance(x, nnx.Param)}
        called(path, kind_of(layer), shapes, result)

    report_calls(layer, report)


def flax_classes(layer: Any) -> set[str]:
    """The names of those of Flax's classes that a layer is an instance of."""
    return {base.__name__ for base in type(layer).__mro__ if base.__module__.startswith("flax.")}


def kind_of(layer: Any) -> str:
    """`linear`, `conv`, `embedding`, `norm` or `other`."""
    classes = flax_classes(layer)
    for kind, names in _KINDS.items():
        if classes.intersection(names):
            return kind
    return "other"


def report_calls(layer: Any, report: Callable[[Any, Any], None]) -> None:
    """Have a layer give itself and its result to `report` after each call.

    It gets a subclass of its own, which the copies that transforms make of it have too.
    """
    base: Any = type(layer)

    def reporting(name: str) -> Callable[..., Any]:
        @functools.wraps(getattr(base, name), updated=())
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            result = getattr(base, name)(self, *args, **kwargs)
            report(self, result)
            return result

        return method

    methods = {name: reporting(name) for name in ("__call__", "attend") if name in dir(base)}
    if methods:
        object.__setattr__(layer, "__class__", type(base)(base.__name__, (base,), methods))
