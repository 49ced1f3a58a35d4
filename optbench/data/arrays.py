"""Data given as arrays: an `.npz` file, a plug-in's result, or another source's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from optbench import limits
from optbench.cautions import caution
from optbench.data.dataset import ArraySplit, Dataset, fingerprint
from optbench.data.images import channel_statistics, check_images
from optbench.data.labels import count_classes, count_tokens
from optbench.data.npz import read_npz
from optbench.errors import InputError

KEYS = ("x_train", "y_train", "x_val", "y_val", "x_test", "y_test")
_LAYOUT = "give x_train, y_train, x_val and y_val, and optionally x_test and y_test"


def arrays(*, path: Path, crop: int = 0, flip: bool = False) -> Dataset:
    """An .npz file with x_train, y_train, x_val, y_val and optionally x_test, y_test."""
    return from_arrays(read_npz(path, KEYS), str(path), crop=crop, flip=flip)


def from_arrays(
    arrays: Mapping[str, Any],
    origin: str,
    *,
    crop: int = 0,
    flip: bool = False,
    num_classes: int | None = None,
) -> Dataset:
    """Check arrays and make a data set of them. `origin` names them in messages.

    Integer targets are labels and float targets are regressed on. A source that knows
    `num_classes`, and has checked its labels, passes it; otherwise the labels decide.
    """
    splits = _split_names(arrays, origin)
    with limits.within_memory(origin, limits.FEWER_EXAMPLES):
        given = {key: _as_array(key, arrays[key], origin) for key in KEYS[: 2 * len(splits)]}
        # A broadcast array takes no memory until it is converted.
        size = sum(x.size * (1 if _is_images(key, x) else 4) for key, x in given.items())
        limits.ARRAY_BYTES.check(size, origin)
        data = {key: _convert(key, given.pop(key), origin) for key in list(given)}
        return _dataset(data, splits, origin, crop, flip, num_classes)


def _dataset(
    data: dict[str, np.ndarray],
    splits: list[str],
    origin: str,
    crop: int,
    flip: bool,
    num_classes: int | None,
) -> Dataset:
    _check_agreement(data, splits, origin)

    x = data["x_train"]
    if x.dtype == np.uint8 and x.ndim == 3:
        data |= {f"x_{split}": data[f"x_{split}"][..., None] for split in splits}
    if _is_column(data["y_train"]):
        data |= {f"y_{split}": data[f"y_{split}"][:, 0] for split in splits}
    x, y = data["x_train"], data["y_train"]
    if x.dtype == np.uint8 or crop or flip:
        check_images(x, crop, flip, origin)
    if y.ndim > 2 and (crop or flip):
        raise InputError(
            f"`y_train` has shape {y.shape}, and would not move with a cropped or flipped image",
            "remove `crop` and `flip`",
            origin,
        )

    tokens_per_example = None
    if y.dtype == np.int32 and y.ndim > 1 and y.shape != _positions(x):
        raise InputError(
            f"`y_train` has shape {y.shape}, which is neither a label per example nor a label "
            f"per position of `x_train`, of shape {x.shape}",
            "turn one-hot rows into labels with y.argmax(-1); for regression, use floats",
            origin,
        )
    if x.dtype == y.dtype == np.int32 and x.ndim == y.ndim == 2:
        # A language model embeds its inputs in the vocabulary that it predicts.
        num_classes, tokens_per_example = count_tokens(data, origin), x.shape[1]
    elif y.dtype == np.int32 and num_classes is None:
        num_classes = count_classes({f"y_{split}": data[f"y_{split}"] for split in splits}, origin)

    mean, std = channel_statistics(x) if x.dtype == np.uint8 else (None, None)
    made = {split: ArraySplit(data[f"x_{split}"], data[f"y_{split}"]) for split in splits}
    _warn_of_copies(made, origin)
    return Dataset(
        train=made["train"],
        val=made["val"],
        test=made.get("test"),
        num_classes=num_classes,
        fingerprint=fingerprint("arrays", num_classes, crop, flip, *data.values()),
        tokens_per_example=tokens_per_example,
        mean=mean,
        std=std,
        crop=crop,
        flip=flip,
    )


def _split_names(arrays: Mapping[str, Any], origin: str) -> list[str]:
    if not isinstance(arrays, Mapping):
        raise InputError(
            f"expected a mapping of arrays, but got {type(arrays).__name__}", _LAYOUT, origin
        )
    splits = ["train", "val", "test"] if {"x_test", "y_test"} & set(arrays) else ["train", "val"]
    if missing := [key for key in KEYS[: 2 * len(splits)] if key not in arrays]:
        found = ", ".join(map(str, arrays)) or "nothing"
        raise InputError(f"lacks {', '.join(missing)}; it has {found}", _LAYOUT, origin)
    if unused := [str(key) for key in arrays if key not in KEYS]:
        caution("data", f"{origin}: ignoring {unused}; only {', '.join(KEYS)} are read")
    return splits


def _as_array(key: str, value: Any, origin: str) -> np.ndarray:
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


def _is_images(key: str, array: np.ndarray) -> bool:
    return key.startswith("x") and array.dtype == np.uint8 and array.ndim in (3, 4)


def _convert(key: str, array: np.ndarray, origin: str) -> np.ndarray:
    """One array as float32, int32 or, for images, uint8."""
    is_input = key.startswith("x")
    if is_input and array.ndim == 1:
        array = array[:, None]
    if _is_images(key, array):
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


def _check_agreement(data: dict[str, np.ndarray], splits: list[str], origin: str) -> None:
    for split in splits:
        x, y = data[f"x_{split}"], data[f"y_{split}"]
        if len(x) != len(y):
            raise InputError(
                f"`x_{split}` has {len(x):,} examples but `y_{split}` has {len(y):,}",
                "give both the same length along the first axis",
                origin,
            )
        for side, array in (("x", x), ("y", y)):
            train = data[f"{side}_train"]
            if (array.dtype, array.shape[1:]) != (train.dtype, train.shape[1:]):
                raise InputError(
                    f"`{side}_{split}` is {array.dtype} of shape {array.shape}, but "
                    f"`{side}_train` is {train.dtype} of shape {train.shape}",
                    "prepare every split in the same way",
                    origin,
                )


def _positions(x: np.ndarray) -> tuple[int, ...]:
    """The shape of labels per position: one for each token, or for each vector of features."""
    return x.shape if x.dtype == np.int32 else x.shape[:-1]


def _is_column(y: np.ndarray) -> bool:
    return y.dtype == np.int32 and y.shape[1:] == (1,)


def _warn_of_copies(splits: dict[str, ArraySplit], origin: str) -> None:
    for other in ("train", "test"):
        if other in splits and np.array_equal(splits["val"].x, splits[other].x):
            message = f"`x_val` is a copy of `x_{other}`, so one of them is not held out"
            caution("data", f"{origin}: {message}")
