"""Training the start of a stored run again, where nothing else can say whether it still holds."""

from typing import Literal

import jax

from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.recording import evaluate
from optbench.backends.jax.training.start import start_stack
from optbench.common.errors import logger
from optbench.store.records import Record
from optbench.store.spec import RunSpec

_MOST_SECONDS = 60
# Shares of the first loss: what rounding can do to it, and the least progress that proves anything.
_ROUNDING = 1e-3
_LEAST_PROGRESS = 0.02
_TOLERANCE = 0.05  # a share of the progress


def replay(
    compiler: Compiler, spec: RunSpec, record: Record
) -> Literal["same", "changed", "unknown"]:
    """Train to its first evaluation, if that is quick and this is the hardware that it had."""
    placement = Placement(jax.local_devices()[:1])
    if len(record.metrics) < 2 or record.device != [placement.device_name] or record.devices != 1:
        return "unknown"
    first = record.metrics[0]["val_loss"]
    row = record.metrics[1]
    then = row["val_loss"]
    # Rounding can move an unstable run anywhere.
    if first is None or then is None or then > first or (row["wall_seconds"] or 0) > _MOST_SECONDS:
        return "unknown"
    try:
        stack = start_stack([spec], compiler.step(spec, placement))
        stack.advance_to(int(row["step"] or 0))
        rows, _ = evaluate(stack, stack.runs)
        now = rows[0]["val_loss"]
    except (Exception, SystemExit):
        logger.debug("a stored run could not be repeated", exc_info=True)
        return "unknown"
    progress = first - then
    if now is None or abs(now - then) > _TOLERANCE * progress + _ROUNDING * abs(first):
        return "changed"
    if progress > _LEAST_PROGRESS * abs(first):
        return "same"
    return "unknown"
