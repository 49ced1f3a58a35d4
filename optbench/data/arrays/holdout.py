"""A validation split for data sets that publish none, so that tuning never sees the test split."""

import numpy as np

from optbench.common.errors import InputError


def hold_out(arrays: dict[str, np.ndarray], val_examples: int | None) -> dict[str, np.ndarray]:
    """Move the last training examples, by default a tenth, to `x_val` and `y_val`."""
    total = len(arrays["y_train"])
    if val_examples is None:
        count = max(total // 10, 1)
    else:
        count = val_examples
    if not 0 < count < total:
        raise InputError(
            f"`val_examples` is {count:,}, and they are cut from {total:,} training examples",
            f"use 1 to {total - 1:,}",
        )
    cut = dict(arrays)
    for side in "xy":
        cut[f"{side}_train"], cut[f"{side}_val"] = np.split(arrays[f"{side}_train"], [-count])
    return cut
