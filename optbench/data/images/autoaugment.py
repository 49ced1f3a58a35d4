"""AutoAugment's CIFAR-10 policy (Cubuk et al., arXiv:1805.09501).

The figures are those of DeepVoltaire/AutoAugment, the version that ViT-CIFAR trains with.
"""

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

# An image gets one pair. Each operation has a chance, in tenths, and a level from 0 to 9.
POLICY = (
    (("invert", 1, 0), ("contrast", 2, 6)),
    (("rotate", 7, 2), ("translate_x", 3, 9)),
    (("sharpness", 8, 1), ("sharpness", 9, 3)),
    (("shear_y", 5, 8), ("translate_y", 7, 9)),
    (("autocontrast", 5, 0), ("equalize", 9, 0)),
    (("shear_y", 2, 7), ("posterize", 3, 7)),
    (("color", 4, 3), ("brightness", 6, 7)),
    (("sharpness", 3, 9), ("brightness", 7, 9)),
    (("equalize", 6, 0), ("equalize", 5, 0)),
    (("contrast", 6, 7), ("sharpness", 6, 5)),
    (("color", 7, 7), ("translate_x", 5, 8)),
    (("equalize", 3, 0), ("autocontrast", 4, 0)),
    (("translate_y", 4, 3), ("sharpness", 2, 6)),
    (("brightness", 9, 6), ("color", 2, 8)),
    (("solarize", 5, 2), ("invert", 0, 0)),
    (("equalize", 2, 0), ("autocontrast", 6, 0)),
    (("equalize", 2, 0), ("equalize", 6, 0)),
    (("color", 9, 9), ("equalize", 6, 0)),
    (("autocontrast", 8, 0), ("solarize", 2, 8)),
    (("brightness", 1, 3), ("color", 7, 0)),
    (("solarize", 4, 5), ("autocontrast", 9, 0)),
    (("translate_y", 9, 9), ("translate_y", 7, 9)),
    (("autocontrast", 9, 0), ("solarize", 8, 3)),
    (("equalize", 8, 0), ("invert", 1, 0)),
    (("translate_y", 7, 9), ("autocontrast", 9, 0)),
)
_GREY = (128, 128, 128)
_FULL_SHIFT = 150 / 331  # of a side


def autoaugment(images_NxHxWx3: np.ndarray, draws_N: np.ndarray) -> np.ndarray:
    """Change each image as its 64-bit draw says. The input is overwritten."""
    # The lower half of a draw is enough to keep the crop and the flip independent of this.
    for image, draw in zip(images_NxHxWx3, (draws_N >> 32).tolist(), strict=True):
        draw, pair = divmod(draw, len(POLICY))
        picture = Image.fromarray(image)
        for name, chance, level in POLICY[pair]:
            draw, roll = divmod(draw, 10)
            draw, backwards = divmod(draw, 2)
            if roll < chance:
                if backwards:
                    level = -level
                picture = operate(picture, name, level / 9)
        image[...] = np.asarray(picture)
    return images_NxHxWx3


def operate(picture: Image.Image, name: str, strength: float) -> Image.Image:
    """One operation, at a strength from -1 to 1. Those that have no direction ignore the sign."""

    def warp(*matrix: float, resample: Image.Resampling = Image.Resampling.NEAREST) -> Image.Image:
        affine = Image.Transform.AFFINE
        return picture.transform(picture.size, affine, matrix, resample, fillcolor=_GREY)

    match name:
        case "translate_x":
            return warp(1, 0, strength * _FULL_SHIFT * picture.width, 0, 1, 0)
        case "translate_y":
            return warp(1, 0, 0, 0, 1, strength * _FULL_SHIFT * picture.height)
        case "shear_y":
            return warp(1, 0, 0, 0.3 * strength, 1, 0, resample=Image.Resampling.BICUBIC)
        case "rotate":
            return picture.rotate(30 * strength, fillcolor=_GREY)
        case "posterize":
            return ImageOps.posterize(picture, round(8 - 4 * abs(strength)))
        case "solarize":
            return ImageOps.solarize(picture, int(np.ceil(256 * (1 - abs(strength)))))
        case "brightness" | "color" | "contrast" | "sharpness":
            return getattr(ImageEnhance, name.title())(picture).enhance(1 + 0.9 * strength)
        case _:
            return getattr(ImageOps, name)(picture)
