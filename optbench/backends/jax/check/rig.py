"""A small workload on which `check` or `doctor` trains an optimizer, through the ordinary step."""

import tempfile
from pathlib import Path
from typing import Any

import jax

from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.interface import is_pytorch
from optbench.backends.jax.training.chain_factory import ChainFactory
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.stack import Stack
from optbench.backends.jax.training.start import start_stack
from optbench.data.load import Datasets
from optbench.recipe.schema import Component, OptimizerSettings, Schedule, Train
from optbench.store.arrays import Arrays, load_arrays, save_arrays
from optbench.store.spec import RunSpec, TaskSpec

CLASSIFIER = {"data": "digits", "model": {"type": "mlp", "hidden": [24]}, "batch_size": 32}
LANGUAGE_MODEL = {"data": "prose", "model": "gpt", "batch_size": 16}
_STEPS = 100


class Rig:
    """`workload` gives the `data`, the `model`, and any settings of `train`."""

    def __init__(
        self,
        settings: OptimizerSettings,
        workload: dict[str, Any] = CLASSIFIER,
        datasets: Datasets | None = None,
    ) -> None:
        self.settings = settings
        self.datasets = datasets or Datasets()
        self.compiler = Compiler(self.datasets)
        self.placement = Placement(jax.local_devices()[:1])
        train = dict(workload)
        data = Component.model_validate(train.pop("data"))
        model = Component.model_validate(train.pop("model"))
        self._task = TaskSpec(
            id="check",
            data=data,
            fingerprint=self.datasets.get(data, model).fingerprint,
            model=model,
            loss=Component(type="cross_entropy"),
            train=Train(steps=_STEPS, schedule=Schedule(warmup=3), **train),
            steps=_STEPS,
        )

    @property
    def bridged(self) -> bool:
        return is_pytorch(optimizer_function(self.settings.type))

    def spec(self, settings: OptimizerSettings, seed: int = 0) -> RunSpec:
        return RunSpec(run_id="check", task=self._task, optimizer=settings, seed=seed)

    def _changed(self, changes: dict[str, Any] | None) -> OptimizerSettings:
        return OptimizerSettings.model_validate(self.settings.model_dump() | (changes or {}))

    def chains(self, changes: dict[str, Any] | None = None) -> ChainFactory:
        """A factory of its own, whose constants are these settings' numbers."""
        return ChainFactory(self.compiler.task(self._task), self._changed(changes))

    def start(
        self, changes: dict[str, Any] | None = None, placement: Placement | None = None
    ) -> Stack:
        """A run before its first step, with these changes to the optimizer's settings."""
        spec = self.spec(self._changed(changes))
        return start_stack([spec], self.compiler.step(spec, placement or self.placement))

    def loss(self, steps: int, **changes: Any) -> float:
        """The validation loss after some steps."""
        stack = self.start(changes).advance_to(steps)
        variables = stack.readout()[0]
        return stack.compiled.shared.evaluator.validate(variables)[0]["val_loss"]


def stored_checkpoint(stack: Stack) -> Arrays:
    """A lone run's checkpoint, as it comes back from a file."""
    with tempfile.TemporaryDirectory() as folder:
        save_arrays(Path(folder, "state.npz"), stack.checkpoints()[0])
        return load_arrays(Path(folder, "state.npz"))[0]
