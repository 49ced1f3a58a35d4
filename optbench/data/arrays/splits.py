"""Data given as arrays: an `.npz` file, a plug-in's result, or another source's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.common.warnings import warn
from optbench.data.arrays.conversion import as_array, converted, is_images
from optbench.data.arrays.image_inputs import channel_statistics, check_images
from optbench.data.arrays.labels import count_classes, count_tokens
from optbench.data.arrays.npz import read_npz
from optbench.data.arrays.weights import weighted_targets
from optbench.data.dataset import ArraySplit, Dataset, fingerprint

KEYS = ("x_train", "y_train", "x_val", "y_val", "x_test", "y_test")
_INPUT_KEYS = ("x_train", "x_val", "x_test")
WEIGHTS = ("weights_train", "weights_val", "weights_test")
_LAYOUT = "give x_train, y_train, x_val and y_val, and optionally x_test and y_test"

# By key. An entry of a dictionary of inputs has a key such as `x_train/mask`.
Flat = dict[str, np.ndarray]


def arrays(*, path: Path, crop: int = 0, flip: bool = False) -> Dataset:
    """An .npz file with x_train, y_train, x_val, y_val and optionally x_test, y_test."""
    remedy = "write it with np.savez(path, x_train=..., y_train=..., x_val=..., y_val=...)"
    found = read_npz(path, _is_read, remedy)
    # Entries such as `x_train/mask` make a dictionary, unless the file has `x_train` itself.
    dictionaries = set(_INPUT_KEYS) - found.keys()
    for key in list(found):
        dictionary, slash, entry = key.partition("/")
        if slash and dictionary in dictionaries:
            found.setdefault(dictionary, {})[entry] = found.pop(key)
    return from_arrays(found, str(path), crop=crop, flip=flip)


def _is_read(key: str) -> bool:
    return key in KEYS or key in WEIGHTS or key.partition("/")[0] in _INPUT_KEYS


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
        given = {}
        for key, value in _flat(arrays, splits, origin).items():
            given[key] = as_array(key, value, origin)
        _check_size(given, origin)
        weights = _take_weights(given, splits, origin)
        # Each is let go once it has been converted, to save memory.
        data = {key: converted(key, given.pop(key), origin) for key in list(given)}
        _check_agreement(data, splits, origin)
        return _dataset(data, weights, splits, origin, crop, flip, num_classes)


def _check_size(given: Flat, origin: str) -> None:
    """Judge by what the arrays will take, since a broadcast one takes nothing until converted."""
    size = 0
    for key, array in given.items():
        if is_images(key, array):
            size += array.size
        else:
            size += 4 * array.size
    limits.ARRAY_BYTES.check(size, origin)


def _take_weights(given: Flat, splits: list[str], origin: str) -> Flat:
    """Move the weights out of `given`, and fill in the targets that they mask. By split."""
    weights = {}
    for split in splits:
        if f"weights_{split}" in given:
            weights[split] = given.pop(f"weights_{split}")
    if not weights:
        return {}
    targets = {split: given[f"y_{split}"] for split in splits}
    targets, weights = weighted_targets(targets, weights, origin)
    for split in splits:
        given[f"y_{split}"] = targets[split]
    return weights


def _dataset(
    data: Flat,
    weights: Flat,
    splits: list[str],
    origin: str,
    crop: int,
    flip: bool,
    num_classes: int | None,
) -> Dataset:
    _settle_axes(data, splits)
    x = data.get("x_train")  # None if the inputs are a dictionary
    y = data["y_train"]
    if x is not None:
        _check_one_array(x, y, crop, flip, origin)
    elif crop or flip:
        hint = "remove `crop` and `flip`, or give the images as one array"
        raise InputError("`x_train` is a dictionary, which cannot be augmented", hint, origin)

    labels = {f"y_{split}": data[f"y_{split}"] for split in splits}
    token_inputs = [array for key, array in data.items() if key[0] == "x" and _may_be_tokens(array)]
    has_labels = y.dtype == np.int32
    tokens_per_example = None
    if has_labels and y.ndim == 2 and any(array.shape == y.shape for array in token_inputs):
        tokens_per_example = y.shape[1]
        if x is None:
            num_classes = count_tokens(labels, origin)
        else:
            # A language model embeds its inputs in the vocabulary that it predicts.
            num_classes = count_tokens(data, origin)
    elif has_labels and num_classes is None:
        num_classes = count_classes(labels, origin)

    mean = std = None
    if x is not None and x.dtype == np.uint8:
        mean, std = channel_statistics(x)
    made = {}
    for split in splits:
        made[split] = ArraySplit(_inputs(data, split), data[f"y_{split}"], weights.get(split))
    _warn_of_copies(made, origin)
    names = []  # which matter only where they are a dictionary's keys
    if x is None:
        names = list(data)
    return Dataset(
        train=made["train"],
        val=made["val"],
        test=made.get("test"),
        num_classes=num_classes,
        fingerprint=fingerprint(
            "arrays", num_classes, crop, flip, *data.values(), *names, *weights.values()
        ),
        tokens_per_example=tokens_per_example,
        mean=mean,
        std=std,
        crop=crop,
        flip=flip,
        input_tokens=max((int(array.max()) + 1 for array in token_inputs), default=0),
    )


def _settle_axes(data: Flat, splits: list[str]) -> None:
    """Give grey images a channel axis, and take the needless axis from a column of labels."""
    x = data.get("x_train")
    if x is not None and x.dtype == np.uint8 and x.ndim == 3:
        for split in splits:
            data[f"x_{split}"] = data[f"x_{split}"][..., None]
    y = data["y_train"]
    if y.dtype == np.int32 and y.shape[1:] == (1,):
        for split in splits:
            data[f"y_{split}"] = data[f"y_{split}"][:, 0]


def _check_one_array(x: np.ndarray, y: np.ndarray, crop: int, flip: bool, origin: str) -> None:
    if x.dtype == np.uint8 or crop or flip:
        check_images(x, crop, origin)
    if y.ndim > 2 and (crop or flip):
        raise InputError(
            f"`y_train` has shape {y.shape}, and would not move with a cropped or flipped image",
            "remove `crop` and `flip`",
            origin,
        )
    if y.dtype == np.int32 and y.ndim > 1 and y.shape != _positions(x):
        raise InputError(
            f"`y_train` has shape {y.shape}, which is neither a label per example nor a label "
            f"per position of `x_train`, of shape {x.shape}",
            "turn one-hot rows into labels with y.argmax(-1); for regression, use floats",
            origin,
        )


def _split_names(arrays: Mapping[str, Any], origin: str) -> list[str]:
    if not isinstance(arrays, Mapping):
        raise InputError(
            f"expected a mapping of arrays, but got {type(arrays).__name__}", _LAYOUT, origin
        )
    if {"x_test", "y_test"} & set(arrays):
        splits = ["train", "val", "test"]
    else:
        splits = ["train", "val"]
    missing = [key for key in KEYS[: 2 * len(splits)] if key not in arrays]
    if missing:
        found = ", ".join(map(str, arrays)) or "nothing"
        raise InputError(f"lacks {', '.join(missing)}; it has {found}", _LAYOUT, origin)
    read = (*KEYS, *WEIGHTS[: len(splits)])
    unused = [str(key) for key in arrays if key not in read]
    if unused:
        warn("data", f"{origin}: ignoring {unused}; only {', '.join(read)} are read")
    return splits


def _flat(arrays: Mapping[str, Any], splits: list[str], origin: str) -> dict[str, Any]:
    """The values that are read, with each entry of a dictionary under a key of its own."""
    flat = {}
    for split in splits:
        _check_entries(arrays, split, origin)
        inputs = arrays[f"x_{split}"]
        if isinstance(inputs, Mapping):
            for name in sorted(inputs, key=str):
                flat[f"x_{split}/{name}"] = inputs[name]
        else:
            flat[f"x_{split}"] = inputs
        flat[f"y_{split}"] = arrays[f"y_{split}"]
    for key in WEIGHTS[: len(splits)]:
        if arrays.get(key) is not None:
            flat[key] = arrays[key]
    return flat


def _check_entries(arrays: Mapping[str, Any], split: str, origin: str) -> None:
    """Refuse inputs that are an empty dictionary, or have other keys than the training split's."""
    entries: dict[str, list[str] | None] = {}
    for key in ("x_train", f"x_{split}"):
        entries[key] = None
        if isinstance(arrays[key], Mapping):
            entries[key] = sorted(map(str, arrays[key]))
    own = entries[f"x_{split}"]
    if own != entries["x_train"] or own == []:
        held = [f"`{key}` has {names or 'no entries'}" for key, names in entries.items()]
        hint = "give every split a dictionary with the same keys, or one array"
        raise InputError(", but ".join(held), hint, origin)


def _inputs(data: Flat, split: str) -> np.ndarray | Flat:
    """A split's one array of inputs, or its dictionary of them."""
    if f"x_{split}" in data:
        return data[f"x_{split}"]
    prefix = f"x_{split}/"
    return {key.removeprefix(prefix): data[key] for key in data if key.startswith(prefix)}


def _check_agreement(data: Flat, splits: list[str], origin: str) -> None:
    """Refuse an array whose length is not its split's, or whose rows are unlike training's."""
    for split in splits:
        y = data[f"y_{split}"]
        for key, array in data.items():
            if not key.startswith((f"x_{split}", f"y_{split}")):
                continue
            if len(array) != len(y):
                raise InputError(
                    f"`{key}` has {len(array):,} examples but `y_{split}` has {len(y):,}",
                    "give both the same length along the first axis",
                    origin,
                )
            train_key = key.replace(split, "train", 1)
            train = data[train_key]
            if array.dtype != train.dtype or array.shape[1:] != train.shape[1:]:
                raise InputError(
                    f"`{key}` is {array.dtype} of shape {array.shape}, but "
                    f"`{train_key}` is {train.dtype} of shape {train.shape}",
                    "prepare every split in the same way",
                    origin,
                )


def _positions(x: np.ndarray) -> tuple[int, ...]:
    """The shape of labels per position: one for each token, or for each vector of features."""
    if x.dtype == np.int32:
        return x.shape
    return x.shape[:-1]


def _may_be_tokens(x: np.ndarray) -> bool:
    return x.dtype == np.int32 or (x.dtype == np.uint8 and x.ndim <= 2)


def _warn_of_copies(splits: dict[str, ArraySplit], origin: str) -> None:
    val = splits["val"]
    for name, other in splits.items():
        if other is val or not all(map(np.array_equal, val.input_arrays, other.input_arrays)):
            continue
        # The splits of one graph have the same inputs, and differ in which targets count.
        if val.weights is None or np.logical_and(val.weights, other.weights).any():
            message = f"`x_val` is a copy of `x_{name}`, so one of them is not held out"
            warn("data", f"{origin}: {message}")
