"""PyTorch's own Adam runs as a fused kernel, which changes its rounding and nothing else."""

import itertools
from collections.abc import Sequence

import torch

from optbench.backends.jax.optim.pytorch.building import Treatment
from optbench.recipe.schema import OptimizerSettings

_CHOICES = {"fused", "foreach", "differentiable"}


def is_fused(kind: type, settings: OptimizerSettings) -> bool:
    """Whether this is PyTorch's own Adam or AdamW, with no implementation chosen by the recipe."""
    keys = set(settings.arguments)
    for group in settings.groups:
        keys.update(group.model_extra or {})
    # A subclass may do anything.
    return kind in (torch.optim.Adam, torch.optim.AdamW) and not keys & _CHOICES


def merged(tensors: Sequence[Treatment]) -> list[Treatment]:
    """Neighbours that are treated alike as one vector, since the kernel is elementwise."""
    found = []
    for _, alike in itertools.groupby(tensors, key=lambda x: (x.decay, x.scale, x.keys)):
        members = list(alike)
        size = sum(tensor.piece.size + tensor.piece.padding for tensor in members)
        found.append(members[0].with_shape((size,)))
    return found
