"""The small handwritten digits that install with scikit-learn."""

import numpy as np

from optbench.data.arrays.splits import from_arrays
from optbench.data.dataset import Dataset
from optbench.data.files.array_cache import cached_arrays
from optbench.store.arrays import Arrays

_HELD_OUT = 300


def digits(*, crop: int = 0, flip: bool = False) -> Dataset:
    """Handwritten digits, installed: 1,797 images of 8x8 pixels."""
    # Cached, because importing scikit-learn takes a second.
    table = cached_arrays("decoded", "digits-1", _read_table)["table"]
    # Neighbouring rows look alike, so a plain cut would give the splits different handwriting.
    table = table[np.random.RandomState(0).permutation(len(table))]
    arrays = {}
    parts = np.split(table, [-2 * _HELD_OUT, -_HELD_OUT])
    for name, rows in zip(("train", "val", "test"), parts, strict=True):
        arrays[f"x_{name}"] = rows[:, :-1].reshape(-1, 8, 8, 1)
        arrays[f"y_{name}"] = rows[:, -1]
    return from_arrays(arrays, "digits", crop=crop, flip=flip)


def _read_table() -> Arrays:
    """A row per image: 64 pixels from 0 to 16, then the label."""
    from sklearn.datasets import load_digits

    return {"table": np.column_stack(load_digits(return_X_y=True)).astype(np.uint8)}
