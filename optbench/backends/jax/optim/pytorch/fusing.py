"""PyTorch's own Adam runs as a fused kernel, which changes its rounding and nothing else."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from optbench.backends.jax.optim.pytorch.building import Treatment

_CHOICES = {"fused", "foreach", "differentiable"}


def is_fused(kind: type, arguments: dict[str, Any], group_keys: set[str]) -> bool:
    """Unless the recipe chooses one of its implementations. A subclass may do anything."""
    chosen = (arguments.keys() | group_keys) & _CHOICES
    return kind in (torch.optim.Adam, torch.optim.AdamW) and not chosen


def merged(tensors: Sequence[Treatment]) -> list[Treatment]:
    """Neighbours that are treated alike as one vector, since the kernel is elementwise."""
    found = []
    for _, alike in itertools.groupby(tensors, key=lambda x: (x.decay, x.scale, x.keys)):
        first, *_ = members = list(alike)
        size = sum(x.piece.size + x.piece.padding for x in members)
        found.append(first._replace(piece=first.piece._replace(shape=(size,))))
    return found
