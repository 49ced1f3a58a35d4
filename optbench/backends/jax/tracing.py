"""Building runs' plug-ins without training, to see what they read and compute now."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from optbench.backends.locating import located
from optbench.backends.running import trying
from optbench.common.errors import InputError, describe_crash
from optbench.recipe.resolved import Recipe
from optbench.store.spec import RunSpec

if TYPE_CHECKING:
    from optbench.backends.jax.training.chain_factory import ChainFactory
    from optbench.backends.jax.training.compiler import Compiler


class Tracer:
    """Gives a run's optimizer on its task, or else the text of the error that prevents it.

    A bad setting in a final run of one of `labels`, which are about to be trained, is raised.
    """

    def __init__(
        self, recipe: Recipe, labels: Collection[str], compiler: Callable[[], "Compiler"]
    ) -> None:
        self._recipe = recipe
        self._labels = labels
        self._compiler = compiler
        self._traced: dict[tuple[str, ...], ChainFactory | str] = {}

    def trace(self, spec: RunSpec) -> "ChainFactory | str":
        """Trials that differ only in real numbers share one trace, where the optimizer allows."""
        shared_key = (spec.workload, spec.label, spec.cost_id)
        if shared_key in self._traced:
            return self._traced[shared_key]
        own_key = (*shared_key, repr(spec.optimizer))
        if own_key not in self._traced:
            chains = self._build(spec, alone=False)
            self._traced[own_key] = chains
            # Code that branches on a number may read other files for it, or refuse it.
            if not isinstance(chains, str) and chains.traced:
                self._traced[shared_key] = chains
        return self._traced[own_key]

    def trace_alone(self, spec: RunSpec) -> "ChainFactory | str":
        """With the run's own numbers. A PyTorch class may refuse them, and take another trial's."""
        key = ("alone", spec.workload, spec.label, repr(spec.optimizer))
        if key not in self._traced:
            self._traced[key] = self._build(spec, alone=True)
        return self._traced[key]

    def _build(self, spec: RunSpec, alone: bool) -> "ChainFactory | str":
        compiler = self._compiler()
        workload = self._recipe.workloads[spec.workload]
        try:
            with located(workload):
                compiler.task(spec.task)
            with located(workload, "optimizers", spec.label), trying(spec):
                if alone:
                    return compiler.new_chains(spec)
                return compiler.own_chains(spec)
        except (Exception, SystemExit) as error:
            # A trial's value may be one that the optimizer refuses.
            must_work = spec.label in self._labels and spec.phase == "final"
            if isinstance(error, InputError) and must_work:
                raise
            return describe_crash(error)
