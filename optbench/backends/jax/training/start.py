"""Starting runs on their devices, with the kind of stack that their optimizer needs."""

from collections.abc import Sequence

from optbench.backends.jax.training.compiled import CompiledStep
from optbench.backends.jax.training.stack import Stack
from optbench.store.spec import RunSpec


def start_stack(specs: Sequence[RunSpec], compiled: CompiledStep) -> Stack:
    """These runs at step 0, ready to advance."""
    if compiled.chains.bridge:
        from optbench.backends.jax.training.bridged_run import BridgedRun  # it imports PyTorch

        return BridgedRun(specs, compiled)
    return Stack(specs, compiled)
