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
from optbench.backends.jax.optim.pytorch.probe import STEPS, ClassProbe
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
        self._bridge = bridge
        self._settings = settings
        self._steps = min(steps, _MOST_STEPS)

    def _setup_at(self, numbers: Numbers) -> Setup:
        return self._bridge.setup(substitute(self._settings, numbers))

    def _find_program(self, numbers: Numbers) -> Program:
        setup = self._setup_at(numbers)
        digest = hashlib.sha256()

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
        """The first draw of the problem on which the class works, and the weights on its way.

        A class may fail on some weights, as a factorisation may.
        """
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
            probe = ClassProbe(setup)
            used = probe.spread([0.1 * scale] * len(probe.setup.tensors))
            # NumPy promises never to change this generator's stream.
            drawn = np.random.RandomState(draw).standard_normal((STEPS + 1, len(used)))
            start, *minima = used * torch.from_numpy(drawn).float()
            stepper = Stepper(probe.setup, self._bridge.form, start, 0)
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

    loss, grads = evaluate(weights)
    return Problem(loss, grads, evaluate, lambda _, direction: direction.clone(), torch.clone, 1)


def _tiny(setup: Setup) -> list[Treatment]:
    """One tensor of each role and rank, cut short."""
    one_of_each = {}
    for tensor in setup.tensors:
        kind = tensor.piece.role, len(tensor.piece.shape), bool(tensor.scale)
        one_of_each[kind] = tensor.cut_to(_LONGEST_AXIS)
    return list(one_of_each.values())
