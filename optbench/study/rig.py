"""A small workload on which `check` trains an optimizer, through the ordinary step."""

from typing import Any

import jax

from optbench.data.load import Datasets
from optbench.recipe.schema import Component, OptimizerSettings, Schedule, Train
from optbench.training.job import Job, TaskSettings
from optbench.training.method import Method
from optbench.training.placement import Placement
from optbench.training.step import TrainState
from optbench.training.trainer import Trainer

CLASSIFIER = {"data": "digits", "model": {"type": "mlp", "hidden": [24]}, "batch_size": 32}
LANGUAGE_MODEL = {"data": "prose", "model": "gpt", "batch_size": 16}
_STEPS = 100


class Rig:
    def __init__(
        self,
        settings: OptimizerSettings,
        workload: dict[str, Any] = CLASSIFIER,
        datasets: Datasets | None = None,
    ) -> None:
        self.settings, self.datasets = settings, datasets or Datasets()
        self.trainer, self.placement = Trainer(self.datasets), Placement(jax.local_devices()[:1])
        data, model = (Component.model_validate(workload[key]) for key in ("data", "model"))
        self._task = TaskSettings(
            id="check",
            data=data,
            fingerprint=self.datasets.get(data, model).fingerprint,
            model=model,
            loss=Component(type="cross_entropy"),
            train=Train(
                steps=_STEPS, batch_size=workload["batch_size"], schedule=Schedule(warmup=3)
            ),
            steps=_STEPS,
            identities={},
        )

    def job(self, settings: OptimizerSettings) -> Job:
        return Job(run_id="check", task=self._task, optimizer=settings, seed=0, final=False)

    def changed(self, **changes: Any) -> OptimizerSettings:
        return OptimizerSettings.model_validate({**self.settings.model_dump(), **changes})

    def method(self, **changes: Any) -> Method:
        return Method(self.trainer.task(self._task), self.changed(**changes))

    def train(
        self,
        steps: int,
        changes: dict[str, Any] | None = None,
        *,
        state: TrainState | None = None,
        placement: Placement | None = None,
    ) -> TrainState:
        placement = placement or self.placement
        program, knobs = self.trainer.program(self.job(self.changed(**changes or {})), placement)
        start = 0 if state is None else int(state.tally.step)
        state = program.start(knobs) if state is None else placement.put(state)
        batches = program.shared.feed(program.shared.batches(0), start, max(steps, 1))
        return program.advance(state, knobs, batches, steps)

    def loss(self, steps: int, **changes: Any) -> float:
        """The validation loss after some steps."""
        program, knobs = self.trainer.program(self.job(self.changed(**changes)), self.placement)
        weights, _ = program.readout(self.train(steps, changes), knobs, 0)
        return program.shared.evaluator.validate(weights)["val_loss"]
