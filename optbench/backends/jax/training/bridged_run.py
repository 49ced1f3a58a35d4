"""A run whose gradients come from JAX and whose update is a PyTorch class's."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import torch

from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.optim.pytorch import generators, snapshot
from optbench.backends.jax.optim.pytorch.stepper import Problem, Stepper
from optbench.backends.jax.training.bridged_step import BridgedStep
from optbench.backends.jax.training.compiled import CompiledStep
from optbench.backends.jax.training.stack import Run, Stack
from optbench.backends.jax.training.step import TrainState
from optbench.store.arrays import Arrays
from optbench.store.spec import RunSpec


class Crossing:
    """Carries vectors between the libraries: on the run's first device, if PyTorch can use it."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        platform = placement.platform
        self._shares_gpu = platform == "gpu" and torch.cuda.is_available()
        self.direct = platform == "cpu" or self._shares_gpu
        self._takes_numpy = platform == "cpu" and placement.axis is None

    def to_torch(self, array: Any) -> torch.Tensor:
        """A copy, since many classes write to their gradients, which JAX would not notice."""
        if not self._shares_gpu:  # on a CPU, copying takes less time than DLPack
            return torch.from_numpy(np.array(self._placement.first(array)))
        shared = torch.from_dlpack(self._placement.first(array))
        copy = shared.clone()
        # JAX may reuse the memory as soon as `shared` is gone.
        torch.cuda.current_stream(copy.device).synchronize()
        return copy

    def to_jax(self, tensor: torch.Tensor) -> Any:
        """For a compiled call. It shares the tensor's memory, so nothing may write to that."""
        if self._takes_numpy:
            return tensor.numpy()
        if not self._shares_gpu:
            return self._placement.put(tensor.numpy())
        with torch.cuda.device_of(tensor):
            array = jax.dlpack.from_dlpack(tensor, device=self._placement.devices[0])
        return self._placement.spread(array)


class BridgedRun(Stack):
    """Always a lone run. The state's `params` follow the weights that PyTorch owns."""

    compiled: BridgedStep

    def __init__(self, specs: Sequence[RunSpec], compiled: CompiledStep) -> None:
        super().__init__(specs, compiled)
        (self._spec,) = specs
        self._crossing = Crossing(self.placement)
        self._stepper = self._new_stepper()

    def _new_stepper(self) -> Stepper:
        settings = self.compiled.chains.resolved(self._spec.optimizer)
        weights = self._crossing.to_torch(self.state.params)
        return self.compiled.bridge.start(settings, weights, self._spec.seed)

    def prepare(self) -> None:
        compiled = self.compiled
        outlines = compiled.outline(self._spec)
        state, args = outlines[:2]
        compiled.steps.prepare(*outlines)
        if compiled.bridge.finishes and not compiled.loops:
            compiled.finish.prepare(state, args, state.params, state.params)
        if compiled.bridge.form.graph:
            compiled.hessian_product.prepare(state.params, *outlines)
        if compiled.bridge.signature.samples_labels:
            compiled.sampled_grads.prepare(*outlines)

    def _report(self, report: Any) -> tuple[float, float, int, int, int]:
        """A step's loss, its share of the peak rate, its number, `applied` and `diverged`."""
        values = np.asarray(self.placement.first(report))
        return *values[:2].view(np.float32).tolist(), *values[2:].tolist()

    def _problem(self, state: TrainState, given: Any, loss: float, grads: Any) -> Problem:
        """This step's batch as PyTorch sees it, with functions that call back into JAX."""
        compiled = self.compiled
        to_jax = self._crossing.to_jax
        to_torch = self._crossing.to_torch

        def at(weights: torch.Tensor) -> tuple[Any, ...]:
            return state._replace(params=to_jax(weights)), *given

        def evaluate(weights: torch.Tensor) -> tuple[float, torch.Tensor]:
            with generators.lent():
                _, grads, report = compiled.steps(*at(weights))
                return self._report(report)[0], to_torch(grads)

        def hessian_product(weights: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
            with generators.lent():
                return to_torch(compiled.hessian_product(to_jax(direction), *at(weights)))

        def sampled_grads(weights: torch.Tensor) -> torch.Tensor:
            with generators.lent():
                return to_torch(compiled.sampled_grads(*at(weights)))

        predictions = compiled.task.predictions_per_batch
        return Problem(loss, to_torch(grads), evaluate, hessian_product, sampled_grads, predictions)

    def _given(self, loaded: Any, count: int, every: int, ticket: int = 0) -> tuple[Any, ...]:
        """The arguments of the compiled step, after the state."""
        order = np.array([self.runs[0].step, every, count, ticket], np.int32)
        return self._args, loaded, self.placement.put(order), self._resident

    def _stepped(self, loaded: Any, count: int, every: int) -> TrainState:
        with generators.borrowed():
            if self.compiled.loops:
                return self._in_one_call(loaded, count, every)
            return self._in_turns(loaded, count, every)

    def _in_one_call(self, loaded: Any, count: int, every: int) -> TrainState:
        """Take the steps in one compiled loop, which calls back for each of PyTorch's updates."""
        stepper = self._stepper
        finishes = self.compiled.bridge.finishes
        failures: list[BaseException] = []

        def update(weights: np.ndarray, grads: np.ndarray, report: np.ndarray) -> np.ndarray:
            loss, share, number, applied, _ = self._report(report)
            if not applied:
                return weights
            # XLA's threads round tiny numbers to zero, which PyTorch's classes do not expect.
            torch.set_flush_denormal(False)
            try:
                if finishes:
                    stepper.set_weights(self._crossing.to_torch(weights))
                stepper.step(number, share, self._problem(self.state, (), loss, grads))
                return stepper.weights().numpy()
            except BaseException as error:  # of which XLA would keep only the text
                failures.append(error)
                return np.full_like(weights, np.nan)
            finally:
                torch.set_flush_denormal(True)

        with self.compiled.ticket_for(update) as ticket:
            given = self._given(loaded, count, every, ticket)
            state: TrainState = jax.block_until_ready(self.compiled.steps(self.state, *given))
        if failures:
            raise failures[0]
        if finishes:
            stepper.set_weights(self._crossing.to_torch(state.params))
        return state

    def _in_turns(self, loaded: Any, count: int, every: int) -> TrainState:
        """Take the steps with a compiled call for each gradient, and PyTorch's update between."""
        compiled = self.compiled
        stepper = self._stepper
        state = self.state
        given = self._given(loaded, count, every)
        for _ in range(count):
            after, grads, report = compiled.steps(state, *given)
            loss, share, number, applied, diverged = self._report(report)
            weights = state.params
            if applied:
                stepper.step(number, share, self._problem(state, given, loss, grads))
                weights = self._crossing.to_jax(stepper.weights())
            if applied and compiled.bridge.finishes:
                weights, opt_state = compiled.finish(state, self._args, weights, grads)
                stepper.set_weights(self._crossing.to_torch(weights))
                after = after._replace(opt_state=opt_state)
            state = after._replace(params=weights)
            if diverged:
                break
        return jax.block_until_ready(state)  # type: ignore[no-any-return]

    def _to_evaluate(self) -> TrainState:
        return self.state._replace(params=self._crossing.to_jax(self._stepper.evaluation_weights()))

    def checkpoints(self) -> list[Arrays]:
        (arrays,) = super().checkpoints()
        del arrays["params"]  # PyTorch's part has them
        return [arrays | self._stepper.save()]

    def restore(self, stored: dict[Run, Arrays]) -> list[Run]:
        ((run, arrays),) = stored.items()
        stepper = self._new_stepper()
        try:
            stepper.restore(arrays)
        except snapshot.UnstorableError:
            return []
        ours = {name: x for name, x in arrays.items() if not name.startswith(snapshot.PREFIX)}
        restored = super().restore({run: {"params": stepper.weights().cpu().numpy(), **ours}})
        if restored:
            self._stepper = stepper
        return restored

    def gradient_evaluations(self, run: Run) -> float:
        return run.step + self._stepper.passes

    @property
    def exceptions(self) -> list[str]:
        found = super().exceptions
        if not self._crossing.direct:
            found.append(
                "takes its step on the host, since PyTorch cannot use this device, which costs time"
            )
        return found

    @property
    def state_bytes(self) -> int:
        size = self._stepper.state_bytes
        if self.state.opt_state.average is not None:
            size += super().state_bytes
        return size
