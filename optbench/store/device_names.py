"""What the stored name of a run's device says about its arithmetic."""

from collections.abc import Iterable

# After an accelerator's name, in the record of a run that kept it from rounding its products.
FULL_FLOAT32 = " in full float32"


def rounds_products(names: Iterable[str]) -> bool:
    """Whether any of a run's devices multiplied float32 as it likes: in TF32, or in bfloat16."""
    return any("CPU" not in name and not name.endswith(FULL_FLOAT32) for name in names)
