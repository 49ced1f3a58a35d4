"""What images need beyond other arrays: a check of their axes and crop, and statistics."""

import numpy as np

from optbench.common.errors import InputError

# Few enough images for a pixel's sum of squares to fit 32 bits, and the chunk the CPU's cache.
_CHUNK = 256


def check_images(x: np.ndarray, crop: int, origin: str) -> None:
    """Refuse inputs that are not `[N, H, W, C]` images, and crops that could leave nothing."""
    if x.ndim != 4:
        key = "crop" if crop else "flip"
        raise InputError(
            f"`{key}` needs images, but `x_train` is {x.dtype} of shape {x.shape}",
            "give inputs the shape [examples, height, width, channels], or remove the key",
            origin,
        )
    _, height, width, channels = x.shape
    if height in (1, 3) and channels > 4:
        raise InputError(
            f"`x_train` has shape {x.shape}, which looks like channels first",
            "put channels last: x.transpose(0, 2, 3, 1)",
            origin,
        )
    if not 0 <= crop < min(height, width):
        raise InputError(
            f"`crop` is {crop}, for images of {height}x{width}",
            f"`crop` is the padding on each side, in pixels: use 0 to {min(height, width) - 1}",
        )


def channel_statistics(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of each channel of uint8 images.

    The sums are integers, so the result is the same on every machine.
    """
    channels = images.shape[-1]
    sums = np.zeros((2, images[0].size), np.uint64)
    for start in range(0, len(images), _CHUNK):
        chunk = images[start : start + _CHUNK].reshape(-1, images[0].size).astype(np.uint16)
        sums[0] += chunk.sum(axis=0, dtype=np.uint32)
        sums[1] += (chunk * chunk).sum(axis=0, dtype=np.uint32)
    mean, square = sums.reshape(2, -1, channels).sum(axis=1) / (images.size // channels)
    std = np.sqrt(np.maximum(square - mean**2, 0))
    # A constant channel, such as an opaque alpha, is centred and not scaled.
    return mean.astype(np.float32), np.where(std > 0, std, 1).astype(np.float32)
