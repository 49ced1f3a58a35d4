"""MNIST-1D (Greydanus and Kobak, ICML 2024), generated from the authors' seed.

The order of the random draws is theirs, on which their published numbers depend.
"""

import numpy as np

from optbench.data.arrays.splits import from_arrays
from optbench.data.dataset import Dataset
from optbench.data.files.array_cache import cached_arrays
from optbench.store.arrays import Arrays

_TEMPLATES = (
    (5, 6, 6.5, 6.75, 7, 7, 7, 7, 6.75, 6.5, 6, 5),
    (5, 3, 3, 3.4, 3.8, 4.2, 4.6, 5, 5.4, 5.8, 5, 5),
    (5, 6, 6.5, 6.5, 6, 5.25, 4.75, 4, 3.5, 3.5, 4, 5),
    (5, 6, 6.5, 6.5, 6, 5, 5, 6, 6.5, 6.5, 6, 5),
    (5, 4.4, 3.8, 3.2, 2.6, 2.6, 5, 5, 5, 5, 5, 5),
    (5, 3, 3, 3, 3, 5, 6, 6.5, 6.5, 6, 4.5, 5),
    (5, 4, 3.5, 3.25, 3, 3, 3, 3, 3.25, 3.5, 4, 5),
    (5, 7, 7, 6.6, 6.2, 5.8, 5.4, 5, 4.6, 4.2, 5, 5),
    (5, 4, 3.5, 3.5, 4, 5, 5, 4, 3.5, 3.5, 4, 5),
    (5, 4, 3.5, 3.5, 4, 5, 5, 5, 5, 4.7, 4.3, 5),
)
_PER_CLASS = 500
_TRAIN = 4000
_CANVAS = 72
_LENGTH = 40


def mnist1d() -> Dataset:
    """MNIST-1D, generated: 5,000 signals of length 40 in 10 classes."""
    # Change the entry's name along with the generator.
    return from_arrays(cached_arrays("decoded", "mnist1d-1", _generate), "mnist1d")


def _generate() -> Arrays:
    random = np.random.RandomState(42)
    templates = np.array(_TEMPLATES)
    templates = (templates - templates[:, :1]) / (6 * templates.std(axis=1, keepdims=True))
    labels = np.repeat(np.arange(len(templates)), _PER_CLASS)
    signals = np.array([_distort(templates[label], random) for label in labels])
    order = random.permutation(len(labels))
    standardised = (signals - signals.mean()) / signals.std()
    x = standardised[order]
    y = labels[order]
    return {"x_train": x[:_TRAIN], "y_train": y[:_TRAIN], "x_val": x[_TRAIN:], "y_val": y[_TRAIN:]}


def _distort(template: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    from scipy.ndimage import gaussian_filter1d

    # The offset keeps the template's own zeros apart from the padding, which alone gets filled.
    padded = np.concatenate([template + 1e-8, np.zeros(36 + int(25 * random.rand()))])
    signal = _resample(padded, _CANVAS) * (1 + 0.4 * (random.rand() - 0.5))
    signal = np.roll(signal, random.choice(48))
    background = gaussian_filter1d(0.25 * random.randn(_CANVAS), sigma=2)
    signal = np.where(signal == 0, background, signal) + 0.02 * random.randn(_CANVAS)
    shear = 0.75 * (random.rand() - 0.5) * np.linspace(-0.5, 0.5, _CANVAS)
    return _resample(signal - shear, _LENGTH)


def _resample(signal: np.ndarray, length: int) -> np.ndarray:
    return np.interp(np.linspace(0, 1, length), np.linspace(0, 1, len(signal)), signal)
