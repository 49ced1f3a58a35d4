"""Each parameter's role, from the Flax layer that owns it. Rank would mislead."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from optbench.models.vit import PatchEmbedding

_KINDS: tuple[tuple[Any, str], ...] = (
    ((nn.LayerNorm, nn.RMSNorm, nn.BatchNorm, nn.GroupNorm, nn.InstanceNorm), "norm"),
    (PatchEmbedding, "embedding"),
    ((nn.Conv, nn.ConvLocal, nn.ConvTranspose), "conv"),
    ((nn.Dense, nn.DenseGeneral, nn.Einsum, nn.recurrent.DenseParams), "linear"),
    (nn.Embed, "embedding"),
)


def trace_roles(init: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any, Any]:
    """Trace `init`, which returns outputs and variables: their shapes, and a role per parameter."""
    owners: dict[tuple[str, ...], str] = {}
    last: list[Any] = []

    def watch(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        result = call(*args, **kwargs)
        module = context.module
        kind = next((kind for layers, kind in _KINDS if isinstance(module, layers)), None)
        if kind and context.method_name in ("__call__", "attend"):
            owners[module.path] = kind
            if kind != "norm":
                last[:] = module.path, getattr(result, "shape", ())
        return result

    with nn.intercept_methods(watch):
        outputs, variables = jax.eval_shape(init)
    # The head is the last layer called, if it is dense and as wide as the outputs.
    if last and owners[last[0]] == "linear" and last[1][-1:] in (outputs.shape[-1:], (1,)):
        owners[last[0]] = "head"

    def role(path: tuple[Any, ...], _: Any) -> str:
        *owner, name = (entry.key for entry in path if hasattr(entry, "key"))
        kind = owners.get(tuple(owner), "other")
        return "bias" if name == "bias" and kind not in ("norm", "other") else kind

    return outputs, variables, jax.tree.map_with_path(role, variables.get("params", {}))
