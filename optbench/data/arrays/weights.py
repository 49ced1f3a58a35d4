"""Weights on targets. A weight of 0 masks its target, which may then hold anything."""

from collections.abc import Mapping

import numpy as np

from optbench.common.errors import InputError


def weighted_targets(
    targets: Mapping[str, np.ndarray], given: Mapping[str, np.ndarray], origin: str
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """By split: the targets with the masked ones filled in, and weights that have one rank.

    A split without weights gets ones, so that one compiled program can score them all.
    """
    checked = {split: _checked(split, given[split], targets[split], origin) for split in given}
    rank = max(weights.ndim for weights in checked.values())
    filled = {}
    weights = {}
    for split, y in targets.items():
        own = checked.get(split, np.ones(len(y), np.float32))
        own = np.broadcast_to(_with_rank(own, min(rank, y.ndim)), y.shape[:rank])
        # A real target, and not 0, since a loss that is NaN there would spoil the gradient.
        counts = own > 0
        first_real_target = y[counts][:1]
        filled[split] = np.where(_with_rank(counts, y.ndim), y, first_real_target)
        weights[split] = np.ascontiguousarray(own)
    return filled, weights


def _with_rank(array: np.ndarray, rank: int) -> np.ndarray:
    return array.reshape(array.shape + (1,) * (rank - array.ndim))


def _checked(split: str, weights: np.ndarray, y: np.ndarray, origin: str) -> np.ndarray:
    """One split's weights as float32, without trailing axes of length 1."""
    key = f"weights_{split}"
    shape = weights.shape
    while weights.ndim > 1 and weights.shape[-1] == 1:
        weights = weights[..., 0]
    if weights.shape != y.shape[: weights.ndim]:
        raise InputError(
            f"`{key}` has shape {shape}, and `y_{split}` has {y.shape}",
            "give a weight to each example, or to each target; for weights by class, write "
            f"class_weights[y_{split}]",
            origin,
        )
    with np.errstate(over="ignore"):
        weights = weights.astype(np.float32)
    bad = ~np.isfinite(weights) | (weights < 0)
    if bad.any():
        raise InputError(
            f"`{key}` has a negative, NaN or infinite weight, first in row {bad.nonzero()[0][0]}",
            "use 0 to mask a target, and positive numbers for the others",
            origin,
        )
    if not weights.any():
        hint = "a weight of 1, or True, means that the target counts"
        raise InputError(f"`{key}` is 0 everywhere, so the split has no mean", hint, origin)
    return weights
