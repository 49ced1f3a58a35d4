"""Checks on integer targets. JAX reads out of bounds silently, so a bad label must stop here."""

from collections.abc import Mapping

import numpy as np

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.common.warnings import warn

_RENUMBER = "number the classes from 0 without gaps: np.unique(labels, return_inverse=True)"


def count_classes(labels: Mapping[str, np.ndarray], origin: str) -> int:
    """The number of classes, given the label arrays by name."""
    _refuse_negative(labels, origin)
    present = np.unique(labels["y_train"])
    count = int(present[-1]) + 1
    if count > 2 * len(present) + 10:
        raise InputError(
            f"`y_train` has label {count - 1:,} but only {len(present):,} distinct labels, so "
            "that label is out of range",
            f"{_RENUMBER}; for regression, store the targets as floats",
            origin,
        )
    for name, array in labels.items():
        if array.max() >= count:
            raise InputError(
                f"`{name}` has label {array.max()}, out of the range of `y_train` "
                f"(0 to {count - 1})",
                "number the classes alike in every split, and shuffle before splitting",
                origin,
            )
    if len(present) == 1:
        raise InputError(
            f"every label in `y_train` is {count - 1}",
            "classification needs two classes or more; shuffle before splitting",
            origin,
        )
    if len(present) < count:
        missing = np.setdiff1d(np.arange(count), present)
        warn(
            "data",
            f"{origin}: `y_train` has no example of {len(missing)} of its {count} classes, the "
            f"first being {missing[0]}; labels count from 0",
        )
    return count


def count_tokens(tokens: Mapping[str, np.ndarray], origin: str) -> int:
    """The size of the vocabulary that covers the token arrays, given by name."""
    _refuse_negative(tokens, origin)
    name = max(tokens, key=lambda name: tokens[name].max())
    count = int(tokens[name].max()) + 1
    if count > limits.VOCABULARY.most:
        raise InputError(
            f"`{name}` has token {count - 1:,}, out of range for a vocabulary",
            f"number the tokens from 0, below {limits.VOCABULARY.most:,}",
            origin,
        )
    return count


def _refuse_negative(arrays: Mapping[str, np.ndarray], origin: str) -> None:
    for name, array in arrays.items():
        if array.min() < 0:
            raise InputError(
                f"`{name}` has the negative label {array.min()}, which is out of range",
                f"{_RENUMBER}; no label stands for an ignored example",
                origin,
            )
