"""Choosing which features of a TFDS data set to train on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from optbench.common.errors import InputError, suggest
from optbench.data.tfds.builder import import_tfds

PLUG_IN_HINT = "for other data, write a data plug-in that returns arrays"


@dataclass(frozen=True)
class Features:
    """The keys to read from each example: an image and its label, or a text and no label."""

    input: str
    label: str | None


def choose_features(info: Any, feature: str | None, label: str | None, origin: str) -> Features:
    """The features that the recipe names, or else the only ones that make sense."""
    kinds = import_tfds().features
    available = {}
    if hasattr(info.features, "items"):
        available = dict(info.features.items())
    images = [key for key in available if isinstance(available[key], kinds.Image)]
    texts = [key for key in available if isinstance(available[key], kinds.Text)]
    labels = [key for key in available if isinstance(available[key], kinds.ClassLabel)]
    supervised = [key for key in info.supervised_keys or () if isinstance(key, str)]
    listed = ", ".join(available) or "unnamed"
    unsuitable = InputError(
        f"is neither labelled images nor text: its features are {listed}", PLUG_IN_HINT, origin
    )

    # Beside images a text is usually a file name or an id, so it is read only if asked for.
    if feature:
        inputs = images + texts
    else:
        inputs = images or texts
    if not inputs:
        raise unsuitable
    chosen = _choose("feature", feature, inputs, [*supervised[:1], "text"], origin)
    if chosen in texts:
        if label is not None:
            message = "`label` does not apply to text, whose target is the next token"
            raise InputError(message, "remove it", origin)
        return Features(chosen, None)

    if available[chosen].np_dtype != np.uint8 or len(available[chosen].shape) != 3:
        raise InputError(f"`{chosen}` does not hold 8-bit still images", PLUG_IN_HINT, origin)
    if not labels:
        raise unsuitable
    return Features(chosen, _choose("label", label, labels, supervised[1:], origin))


def _choose(key: str, given: str | None, valid: list[str], usual: list[str], origin: str) -> str:
    """The feature for a recipe's `key`: as given, else the one usual, else the one valid one."""
    if given is not None:
        if given not in valid:
            raise InputError(f"`{given}` cannot be its `{key}`", suggest(given, valid), origin)
        return given
    likely = [name for name in valid if name in usual] or valid
    if len(likely) > 1:
        raise InputError(
            f"has several features that could be its `{key}`",
            f"set `{key}` to one of {', '.join(likely)}",
            origin,
        )
    return likely[0]
