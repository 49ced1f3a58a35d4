"""The noisy quadratic of DeepOBS, problem P1 (Schneider, Balles and Hennig, ICLR 2019).

Its model and loss are in recipes/papers/quadratic.py. The order of the random draws is the
authors', on which their published numbers depend.
"""

import numpy as np

from optbench.data.arrays.splits import from_arrays
from optbench.data.dataset import Dataset

DIMENSION = 100


def quadratic() -> Dataset:
    """DeepOBS's noisy quadratic, generated: 1,000 rows of noise that are their own targets."""
    arrays = {}
    for split, seed in (("train", 42), ("val", 43)):
        noise = np.random.RandomState(seed).normal(0, 0.6, (1000, DIMENSION))
        arrays[f"x_{split}"] = arrays[f"y_{split}"] = noise
    return from_arrays(arrays, "quadratic")
