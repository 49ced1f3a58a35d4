"""The noisy quadratic of DeepOBS, problem P1 (Schneider, Balles and Hennig, ICLR 2019).

The loss of an example x at the parameters θ is ½ (θ − x)ᵀ Q (θ − x). The order of the random
draws is the authors', on which their published numbers depend.
"""

import numpy as np

from optbench.data.arrays import from_arrays
from optbench.data.dataset import Dataset

DIMENSION = 100


def quadratic() -> Dataset:
    """DeepOBS's noisy quadratic, generated: 1,000 rows of noise that are their own targets."""
    arrays = {}
    for split, seed in (("train", 42), ("val", 43)):
        noise = np.random.RandomState(seed).normal(0, 0.6, (1000, DIMENSION))
        arrays[f"x_{split}"] = arrays[f"y_{split}"] = noise
    return from_arrays(arrays, "quadratic")


def hessian() -> np.ndarray:
    """Q in float64: 90 eigenvalues below 1 and 10 from 30 to 60, in a random basis."""
    random = np.random.RandomState(42)
    eigenvalues = np.concatenate([random.uniform(0, 1, 90), random.uniform(30, 60, 10)])
    angle = 2 * np.pi * random.uniform()
    basis = np.eye(DIMENSION)
    basis[-2:, -2:] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    # Each reflection takes the corner's first axis to a random direction, one dimension up.
    for size in range(3, DIMENSION + 1):
        direction = random.normal(size=size)
        normal = np.eye(size)[0] - direction / np.linalg.norm(direction)
        normal /= np.linalg.norm(normal)
        corner = basis[-size:, -size:]
        corner -= 2 * np.outer(normal, normal @ corner)
    return basis.T @ (eigenvalues[:, None] * basis)
