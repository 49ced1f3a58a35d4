"""Random crops and flips of a batch of images.

Axes: N images, H rows, W columns, C channels.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def decisions(draws: np.ndarray, crop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What each 64-bit draw says: the crop's top and left in the padded image, and a flip."""
    shifts = 2 * crop + 1
    top, left = np.divmod(((draws >> 1) % shifts**2).astype(np.int32), shifts)
    return top, left, (draws & 1).astype(bool)


def augment(images_NxHxWxC: np.ndarray, draws_N: np.ndarray, crop: int, flip: bool) -> np.ndarray:
    """Crop and flip each image as its 64-bit draw says. The input may be overwritten."""
    count, height, width, channels = images_NxHxWxC.shape
    # Columns and channels share an axis, because NumPy is slow on a last axis of length 3.
    rows = images_NxHxWxC.reshape(count, height, width * channels)
    top, left, flipped = decisions(draws_N, crop)
    if crop:
        padded = np.zeros((count, height + 2 * crop, (width + 2 * crop) * channels), rows.dtype)
        padded[:, crop:-crop, crop * channels : -crop * channels] = rows
        views = sliding_window_view(padded, (height, width * channels), axis=(1, 2))
        rows = views[np.arange(count), top, left * channels]
    if flip:
        chosen = np.flatnonzero(flipped)
        mirror = np.arange(width * channels).reshape(width, channels)[::-1].ravel()
        rows[chosen] = rows[chosen].take(mirror, axis=2)
    return rows.reshape(images_NxHxWxC.shape)
