"""The small handwritten digits that install with scikit-learn."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from optbench.data.arrays import from_arrays
from optbench.data.dataset import Dataset

_HELD_OUT = 300


def digits(*, crop: int = 0, flip: bool = False) -> Dataset:
    """Handwritten digits, installed: 1,797 images of 8x8 pixels."""
    table = _read_table()
    # Neighbouring rows look alike, so a plain cut would give the splits different handwriting.
    table = table[np.random.RandomState(0).permutation(len(table))]
    arrays = {}
    parts = np.split(table, [-2 * _HELD_OUT, -_HELD_OUT])
    for name, rows in zip(("train", "val", "test"), parts, strict=True):
        arrays[f"x_{name}"] = rows[:, :-1].reshape(-1, 8, 8, 1)
        arrays[f"y_{name}"] = rows[:, -1]
    return from_arrays(arrays, "digits", crop=crop, flip=flip)


def _read_table() -> np.ndarray:
    """A row per image: 64 pixels from 0 to 16, then the label."""
    # Importing scikit-learn takes a second, so read its file where that is in the usual place.
    spec = find_spec("sklearn")
    if spec is not None and spec.origin is not None:
        path = Path(spec.origin).parent / "datasets" / "data" / "digits.csv.gz"
        if path.is_file():
            return np.loadtxt(path, np.uint8, delimiter=",")
    from sklearn.datasets import load_digits

    return np.column_stack(load_digits(return_X_y=True)).astype(np.uint8)
