"""Decoding an image file into the channels that its data set declares, as TensorFlow does."""

import io

import numpy as np

from optbench.common.errors import InputError

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def decode_image(file: bytes, channels: int | None, origin: str) -> np.ndarray:
    """The pixels as uint8, `[H, W, channels]`. With None, the file decides the channels."""
    from PIL import Image

    picture: Image.Image = Image.open(io.BytesIO(file))
    transparent = "transparency" in picture.info
    if channels is None:
        if picture.mode == "P" and transparent:
            channels = 4
        elif picture.mode in ("P", "CMYK"):
            channels = 3
        else:
            channels = len(picture.getbands())
    # Pillow would clip wide values, and misses a transparent colour at some depths of PNG.
    depth = None
    if picture.format == "PNG":
        depth = file[24]  # bits a sample, from the header
    clipped = picture.mode[0] in "IF" and depth != 16
    missed = transparent and channels in (2, 4) and picture.mode != "P" and depth in (2, 4, 16)
    if clipped or missed:
        raise InputError(
            f"has a {picture.format} image whose pixels cannot be converted to 8 bits exactly",
            "convert the images in a data plug-in that returns arrays",
            origin,
        )
    if picture.mode[0] == "I":
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    elif picture.mode == "P":
        # Pillow warns if a palette's transparency is dropped in one step.
        picture = picture.convert("RGBA")
    elif channels == 1:
        # A JPEG stores its grey, which the way through RGB would clip in strong colours.
        picture.draft("L", None)
    return np.atleast_3d(np.asarray(picture.convert(_MODES[channels])))
