"""Random crops and flips of a batch of images.

Axes: N images, H rows, W columns, C channels.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def augment(images_NxHxWxC: np.ndarray, draws_N: np.ndarray, crop: int, flip: bool) -> np.ndarray:
    """Crop and flip each image as its 64-bit draw says. The input may be overwritten."""
    count, height, width, channels = images_NxHxWxC.shape
    # Columns and channels share an axis, because NumPy is slow on a last axis of length 3.
    rows = images_NxHxWxC.reshape(count, height, width * channels)
    if crop:
        shifts = 2 * crop + 1
        top, left = np.divmod(((draws_N >> 1) % shifts**2).astype(np.int64), shifts)
        padded = np.zeros((count, height + 2 * crop, (width + 2 * crop) * channels), rows.dtype)
        padded[:, crop:-crop, crop * channels : -crop * channels] = rows
        views = sliding_window_view(padded, (height, width * channels), axis=(1, 2))
        rows = views[np.arange(count), top, left * channels]
    if flip:
        chosen = np.flatnonzero(draws_N & 1)
        mirror = np.arange(width * channels).reshape(width, channels)[::-1].ravel()
        rows[chosen] = rows[chosen].take(mirror, axis=2)
    return rows.reshape(images_NxHxWxC.shape)
