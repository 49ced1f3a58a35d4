"""The settings that many optimizers have, by the names that they go by."""

import re

RATE = "learning_rate"
OUTER_RATE = "outer_rate_scale"
WARMUP = "schedule.warmup"
DECAY_LENGTH = "schedule.decay_steps"

MOMENTA = ("b1", "beta", "beta1", "beta_1", "betas.0", "momentum")
SECOND_FACTORS = ("b2", "beta2", "beta_2", "betas.1")
_FACTOR_NAMES = re.compile(r"(\w+_)?(b\d|betas?[._]?\d?|momentum)|decay|decay_rate")
_SECOND_RATE_NAMES = re.compile(
    r"(adam\w*|aux\w*|sign|scalar|embed\w*|head|second|other)_(learning_rate|lr|rate_ratio)"
)


def looks_like_factor(key: str, low: float, high: float) -> bool:
    """Whether a setting with values from `low` to `high` is a moving average's factor.

    A plug-in need not say that its momentum stays below 1, so its name or its values must.
    """
    if _FACTOR_NAMES.fullmatch(key):
        return 0 <= low < 1 and (high == 0 or 0.5 <= high <= 1)
    return low >= 0.5 and 0.8 <= high < 1


def is_second_rate(key: str) -> bool:
    """Whether the name says that this is a rate, or its scale, for only some of the tensors."""
    if key == OUTER_RATE or key.endswith(".learning_rate_scale"):
        return True
    return bool(_SECOND_RATE_NAMES.fullmatch(key))


def is_weight_decay(key: str) -> bool:
    section = key.partition(".")[0]
    name = key.rpartition(".")[2]
    return name in ("weight_decay", "l2") and section in (name, "groups")
