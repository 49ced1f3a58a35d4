"""A PyTorch class on a made-up problem. It has no traced program, so its steps stand for one."""

import hashlib
import itertools
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from optbench.backends.jax.optim.pytorch import generators
from optbench.backends.jax.optim.pytorch.bridge import Bridge
from optbench.backends.jax.optim.pytorch.building import Setup, Treatment
from optbench.backends.jax.optim.pytorch.probe import STEPS, Rehearsal
from optbench.backends.jax.optim.pytorch.stepper import Problem, Stepper
from optbench.backends.jax.training.fingerprints import Numbers, Probe, Program
from optbench.recipe.schema import OptimizerSettings
from optbench.recipe.spaces import substitute

_MOST_STEPS = 5000
_LONGEST_AXIS = 8
_MOST_DRAWS = 8


class BridgedProbe(Probe):
    """A few steps on tensors like the model's, and then a run of `steps` on tiny ones."""

    def __init__(
        self, bridge: Bridge, settings: OptimizerSettings, numbers: Numbers, steps: int
    ) -> None:
        super().__init__(numbers)
        self._bridge, self._settings, self._steps = bridge, settings, min(steps, _MOST_STEPS)

    def _setup_at(self, numbers: Numbers) -> Setup:
        return self._bridge.setup(substitute(self._settings, numbers))

    def _find_program(self, numbers: Numbers) -> Program:
        setup, digest = self._setup_at(numbers), hashlib.sha256()

        def note(weights: torch.Tensor) -> None:
            digest.update(weights.nan_to_num().numpy().tobytes())

        draw, path = self._first_path(setup, 1.0)
        for weights in path:
            note(weights)
        try:
            self._run(replace(setup, tensors=_tiny(setup)), self._steps, 1.0, note, draw)
        except Exception as error:  # the steps before it still count
            digest.update(type(error).__name__.encode())
        return Program(digest.hexdigest()[:16])

    def _find_results(self, numbers: Numbers, scale: float) -> list[float]:
        _, path = self._first_path(self._setup_at(numbers), scale)
        lengths = [(after - before).norm() for before, after in itertools.pairwise(path)]
        cosine = torch.cosine_similarity(path[-2] - path[0], path[0], dim=0)
        return [float(x) for x in (*lengths[:-1], (path[-1] - path[0]).norm(), 2 + cosine)]

    def _first_path(self, setup: Setup, scale: float) -> tuple[int, list[torch.Tensor]]:
        """A class may fail on some weights, as a factorisation may. So others are drawn then."""
        for draw in itertools.count():
            path: list[torch.Tensor] = []
            try:
                self._run(setup, STEPS, scale, path.append, draw)
                break
            except Exception:
                if draw + 1 == _MOST_DRAWS:
                    raise
        return draw, path

    def _run(
        self,
        setup: Setup,
        steps: int,
        scale: float,
        note: Callable[[torch.Tensor], None],
        draw: int,
    ) -> None:
        """Note the weights at the start and after each step, and then those for evaluation."""
        with warnings.catch_warnings(action="ignore"), generators.borrowed():
            trial = Rehearsal(setup)
            used = trial.spread([0.1 * scale] * len(trial.setup.tensors))
            # NumPy promises never to change this generator's stream.
            drawn = np.random.RandomState(draw).standard_normal((STEPS + 1, len(used)))
            start, *minima = used * torch.from_numpy(drawn).float()
            stepper = Stepper(trial.setup, self._bridge.form, start, 0)
            weights = stepper.weights()
            note(weights)
            for number in range(steps):
                stepper.step(number + 1, 1.0, _quadratic(minima[number % STEPS], weights))
                weights = stepper.weights()
                note(weights)
            note(stepper.evaluation_weights())


def _quadratic(minimum: torch.Tensor, weights: torch.Tensor) -> Problem:
    def evaluate(at: torch.Tensor) -> tuple[float, torch.Tensor]:
        gap = at - minimum
        return float(gap @ gap) / 2, gap

    return Problem(*evaluate(weights), evaluate, lambda _, x: x.clone(), lambda x: x.clone(), 1)


def _tiny(setup: Setup) -> list[Treatment]:
    """One tensor of each role and rank, cut short."""
    kinds = {(x.piece.role, len(x.piece.shape), bool(x.scale)): x for x in setup.tensors}
    tensors = []
    for tensor in kinds.values():
        shape = tuple(min(size, _LONGEST_AXIS) for size in tensor.piece.shape)
        tensors.append(tensor._replace(piece=tensor.piece._replace(shape=shape)))
    return tensors
