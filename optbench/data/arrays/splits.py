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
WEIGHTS = ("weights_train", "weights_val", "weights_test")
_LAYOUT = "give x_train, y_train, x_val and y_val, and optionally x_test and y_test"

# By key. An entry of a dictionary of inputs has a key such as `x_train/mask`.
Flat = dict[str, np.ndarray]


def arrays(*, path: Path, crop: int = 0, flip: bool = False) -> Dataset:
    """An .npz file with x_train, y_train, x_val, y_val and optionally x_test, y_test."""
    remedy = "write it with np.savez(path, x_train=..., y_train=..., x_val=..., y_val=...)"
    found = read_npz(path, lambda x: x in (*KEYS, *WEIGHTS) or _entry_of(x) in KEYS[::2], remedy)
    dictionaries = {*KEYS[::2]} - found.keys()
    for key in [key for key in found if _entry_of(key) in dictionaries]:
        found.setdefault(_entry_of(key), {})[key.partition("/")[2]] = found.pop(key)
    return from_arrays(found, str(path), crop=crop, flip=flip)


def _entry_of(key: str) -> str:
    if "/" in key:
        return key.partition("/")[0]
    return ""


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
        given = {key: as_array(key, x, origin) for key, x in _flat(arrays, splits, origin).items()}
        # A broadcast array takes no memory until it is converted.
        size = sum(x.size * (1 if is_images(key, x) else 4) for key, x in given.items())
        limits.ARRAY_BYTES.check(size, origin)
        weights = {x: given.pop(f"weights_{x}") for x in splits if f"weights_{x}" in given}
        if weights:
            targets = {split: given[f"y_{split}"] for split in splits}
            targets, weights = weighted_targets(targets, weights, origin)
            given |= {f"y_{split}": targets.pop(split) for split in splits}
        data = {key: converted(key, given.pop(key), origin) for key in list(given)}
        _check_agreement(data, splits, origin)
        return _dataset(data, weights, splits, origin, crop, flip, num_classes)


def _dataset(
    data: Flat,
    weights: Flat,
    splits: list[str],
    origin: str,
    crop: int,
    flip: bool,
    num_classes: int | None,
) -> Dataset:
    x = data.get("x_train")
    if x is not None and x.dtype == np.uint8 and x.ndim == 3:
        data |= {f"x_{split}": data[f"x_{split}"][..., None] for split in splits}
    if _is_column(data["y_train"]):
        data |= {f"y_{split}": data[f"y_{split}"][:, 0] for split in splits}
    x, y = data.get("x_train"), data["y_train"]
    if x is not None:
        _check_one_array(x, y, crop, flip, origin)
    elif crop or flip:
        hint = "remove `crop` and `flip`, or give the images as one array"
        raise InputError("`x_train` is a dictionary, which cannot be augmented", hint, origin)

    labels = {f"y_{split}": data[f"y_{split}"] for split in splits}
    integers = {key: x for key, x in data.items() if key[0] == "x" and _may_be_tokens(x)}
    tokens_per_example = None
    if y.dtype == np.int32 and y.ndim == 2 and y.shape in [x.shape for x in integers.values()]:
        # A language model embeds its inputs in the vocabulary that it predicts.
        num_classes = count_tokens(labels if x is None else data, origin)
        tokens_per_example = y.shape[1]
    elif y.dtype == np.int32 and num_classes is None:
        num_classes = count_classes(labels, origin)

    if x is not None and x.dtype == np.uint8:
        mean, std = channel_statistics(x)
    else:
        mean, std = (None, None)
    made = {s: ArraySplit(_inputs(data, s), data[f"y_{s}"], weights.get(s)) for s in splits}
    _warn_of_copies(made, origin)
    names = []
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
        input_tokens=max((int(x.max()) + 1 for x in integers.values()), default=0),
    )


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
    flat, entries = dict[str, Any](), {}
    for split in splits:
        x = arrays[f"x_{split}"]
        if isinstance(x, Mapping):
            entries[split] = sorted(map(str, x))
        else:
            entries[split] = None
        if entries[split] != entries["train"] or entries[split] == []:
            held = [f"`x_{s}` has {entries[s] or 'no entries'}" for s in {"train": 0, split: 0}]
            hint = "give every split a dictionary with the same keys, or one array"
            raise InputError(", but ".join(held), hint, origin)
        if isinstance(x, Mapping):
            flat |= {f"x_{split}/{name}": x[name] for name in sorted(x, key=str)}
        else:
            flat[f"x_{split}"] = x
        flat[f"y_{split}"] = arrays[f"y_{split}"]
    return flat | {k: arrays[k] for k in WEIGHTS[: len(splits)] if arrays.get(k) is not None}


def _inputs(data: Flat, split: str) -> np.ndarray | Flat:
    entries = {k.partition("/")[2]: x for k, x in data.items() if _entry_of(k) == f"x_{split}"}
    return entries or data[f"x_{split}"]


def _check_agreement(data: Flat, splits: list[str], origin: str) -> None:
    for split in splits:
        y = data[f"y_{split}"]
        for key in (key for key in data if key[1:].startswith(f"_{split}")):
            array, model = data[key], key.replace(split, "train", 1)
            if len(array) != len(y):
                raise InputError(
                    f"`{key}` has {len(array):,} examples but `y_{split}` has {len(y):,}",
                    "give both the same length along the first axis",
                    origin,
                )
            if (array.dtype, array.shape[1:]) != (data[model].dtype, data[model].shape[1:]):
                raise InputError(
                    f"`{key}` is {array.dtype} of shape {array.shape}, but "
                    f"`{model}` is {data[model].dtype} of shape {data[model].shape}",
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


def _is_column(y: np.ndarray) -> bool:
    return y.dtype == np.int32 and y.shape[1:] == (1,)


def _warn_of_copies(splits: dict[str, ArraySplit], origin: str) -> None:
    val = splits["val"]
    for name, other in splits.items():
        if other is val or not all(map(np.array_equal, val.input_arrays, other.input_arrays)):
            continue
        # The splits of one graph have the same inputs, and differ in which targets count.
        if val.weights is None or np.logical_and(val.weights, other.weights).any():
            message = f"`x_val` is a copy of `x_{name}`, so one of them is not held out"
            warn("data", f"{origin}: {message}")
