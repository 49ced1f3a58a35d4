"""One of the user's arrays, in a type that the training step takes. `key` names it."""

from typing import Any

import numpy as np

from optbench.common.errors import InputError


def as_array(key: str, value: Any, origin: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"`{key}` is not an array: {error}", "give rows of numbers, equally long", origin
        ) from error
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"`{key}` has dtype {array.dtype}",
            "use integers or floats; np.unique(names, return_inverse=True) numbers class names",
            origin,
        )
    if array.ndim == 0 or array.size == 0:
        raise InputError(
            f"`{key}` is empty or a single number: its shape is {array.shape}",
            "give each split at least one example, along the first axis",
            origin,
        )
    return array


def is_images(key: str, array: np.ndarray) -> bool:
    return _is_sole_input(key) and array.dtype == np.uint8 and array.ndim in (3, 4)


def _is_sole_input(key: str) -> bool:
    return key.startswith("x") and "/" not in key


def converted(key: str, array: np.ndarray, origin: str) -> np.ndarray:
    """As float32 or int32. Images stay bytes, as do the bytes and flags in a dictionary."""
    is_input = _is_sole_input(key)
    if is_input and array.ndim == 1:
        array = array[:, None]
    if is_images(key, array) or ("/" in key and array.dtype in (np.uint8, np.bool_)):
        return np.ascontiguousarray(array)
    if array.dtype.kind == "f" or (is_input and array.dtype.kind == "b"):
        with np.errstate(over="ignore"):
            array = np.ascontiguousarray(array, np.float32)
        finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
        if not finite.all():
            raise InputError(
                f"`{key}` has NaN or a value that is infinite in float32, first in row "
                f"{finite.argmin()}",
                "drop or fill those rows",
                origin,
            )
        return array
    # Allocated first, as scanning a broadcast array that cannot fit would take minutes.
    converted = np.ascontiguousarray(array, np.int32)
    if not -(2**31) <= int(array.min()) <= int(array.max()) < 2**31:
        raise InputError(
            f"`{key}` has values from {array.min()} to {array.max()}, out of range for int32",
            "number labels and tokens from 0, and store measurements as floats",
            origin,
        )
    return converted
