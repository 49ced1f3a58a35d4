"""Running a PyTorch optimizer on a made-up loss, to learn how to call it.

Classes agree on little beyond `step`, and few say what they need, so it is found by trying.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from optbench.backends.jax.optim.pytorch.building import Form, Setup, Treatment, by_own_rule
from optbench.backends.jax.optim.pytorch.signature import MODULES
from optbench.backends.jax.optim.pytorch.stepper import Problem, Stepper
from optbench.common.errors import InputError, describe_crash
from optbench.recipe.arguments import SettingError

STEPS = 12  # past a refresh on every tenth
STEADY = (1.0,) * STEPS
_MOST_PARAMETERS = 300_000
HINT = "docs/reference/pytorch.md lists what a class may ask for"
_HOOKS = "it needs hooks in PyTorch's backward pass, and here JAX computes the gradients"


def _shrunk(tensors: Sequence[Treatment]) -> list[Treatment]:
    """A large model's tensors with their long axes cut, so that the probe stays quick."""
    longest = max((size for tensor in tensors for size in tensor.piece.shape), default=1)
    while longest > 8 and sum(tensor.piece.size for tensor in tensors) > _MOST_PARAMETERS:
        longest = 2 ** ((longest - 1).bit_length() - 1)  # the next power of two below it
        tensors = [tensor.cut_to(longest) for tensor in tensors]
    return list(tensors)


class _HookWatch(torch.overrides.TorchFunctionMode):
    """Notes the tensors on which a hook for the backward pass is registered meanwhile."""

    def __init__(self) -> None:
        super().__init__()
        self.hooked: list[torch.Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.register_hook, torch.Tensor.register_post_accumulate_grad_hook):
            self.hooked.append(args[0])
        return func(*args, **(kwargs or {}))


class ClassProbe:
    """Short runs of a class on a quadratic loss whose minimum moves.

    They use the class's own default rate, since a trial's may be one that diverges. `start` and
    `end` are the weights before and after a run at a steady rate, in the chosen `form`.
    """

    def __init__(self, setup: Setup) -> None:
        default = setup.signature.default(setup.signature.rate)
        rate = 1e-2
        if isinstance(default, float) and default > 0:
            rate = default
        self.setup = replace(setup, tensors=_shrunk(setup.tensors), rate=rate)
        self._sizes = []  # of each tensor, and then of its padding
        for tensor in self.setup.tensors:
            self._sizes += [tensor.piece.size, tensor.piece.padding]
        used = self.spread([1.0] * len(self.setup.tensors))
        generator = torch.Generator().manual_seed(0)
        noise = 0.1 * torch.randn(STEPS + 2, len(used), generator=generator) * used
        self.start = noise[0]
        self._targets = noise[1] + 0.5 * noise[2:]
        self.form = Form()

    def spread(self, values: Sequence[float]) -> torch.Tensor:
        """A vector with each tensor's value in all its places, and zeros in the padding."""
        padded = []
        for value in values:
            padded += [float(value), 0.0]
        return torch.tensor(padded).repeat_interleave(torch.tensor(self._sizes))

    def parts(self, vector: torch.Tensor) -> Sequence[torch.Tensor]:
        """Each tensor's part of a vector, without the padding."""
        return vector.split_with_sizes(self._sizes)[::2]

    def alike(self, a: torch.Tensor, b: torch.Tensor) -> list[Treatment]:
        """The tensors that should train, and are the same in both vectors."""
        found = zip(self.setup.tensors, self.parts(a), self.parts(b), strict=True)
        return [tensor for tensor, x, y in found if tensor.scale and torch.equal(x, y)]

    def stepper(self, setup: Setup | None = None) -> Stepper:
        return Stepper(setup or self.setup, self.form, self.start, 0)

    def _problem(self, number: int, weights: torch.Tensor, slope: float, l2: Any) -> Problem:
        def evaluate(at: torch.Tensor) -> tuple[float, torch.Tensor]:
            gap = at - self._targets[number]
            return slope * float(gap @ gap) / 2, slope * gap + l2 * at

        loss, grads = evaluate(weights)
        return Problem(
            loss,
            grads,
            evaluate,
            hessian_product=lambda _, direction: slope * direction,
            sampled_grads=torch.clone,
            predictions=1,
        )

    def advance(
        self,
        stepper: Stepper,
        shares: Sequence[float],
        done: int = 0,
        slope: float = 0.1,
        l2: Any = 0,
    ) -> torch.Tensor:
        """The weights after a step at each of these shares of the rate, when `done` are behind."""
        for number, share in enumerate(shares, done):
            stepper.step(number + 1, share, self._problem(number, stepper.weights(), slope, l2))
        return stepper.weights()

    def _run(
        self, form: Form, setup: Setup | None = None, shares: Sequence[float] = STEADY, **loss: Any
    ) -> torch.Tensor:
        with _HookWatch() as watch:
            stepper = Stepper(setup or self.setup, form, self.start, 0)
        if any(hooked is param for hooked in watch.hooked for param in stepper.params):
            raise SettingError(_HOOKS, HINT, "type")
        return self.advance(stepper, shares, **loss)

    def tried(self, form: Form, setup: Setup | None = None, **options: Any) -> torch.Tensor:
        """The weights at the end, which are NaN if it fails."""
        try:
            return self._run(form, setup, **options)
        except Exception:
            return torch.full_like(self.start, math.nan)

    def _candidates(self) -> list[Form]:
        """The ways in which the class might be called, from the plainest."""
        signature = self.setup.signature
        ways: Any = ["groups"]
        if signature.first in MODULES:
            _refuse_if_it_needs_layers(signature.words)
            ways = ["module"]
        elif not signature.wraps:
            ways += ["list", "names"]
        subsets: Any = ["all"]
        if not signature.routes_itself:
            subsets += ["hidden", "matrices"]
        closures = [False]
        if "closure" in signature.step:
            closures.append(True)
        combinations = itertools.product(subsets, ways, (False, True), closures)
        return [
            Form(takes, handed, closure, graph) for takes, handed, graph, closure in combinations
        ]

    def find_form(self) -> Form:
        """The plainest way of calling it that works. If none does, it is refused."""
        failures: list[Exception] = []
        for form in self._candidates():
            try:
                self.end = self._run(form)
            except InputError:
                raise
            except Exception as error:
                failures.append(error)
                continue
            self.form = form
            self._leave_what_it_skips()
            return self.form
        raise SettingError(_reason(failures), HINT, "type") from failures[0]

    def _leave_what_it_skips(self) -> None:
        """Some classes for matrices pass over other tensors, and raise nothing."""
        idle = self.alike(self.end, self.start)
        given = [x for x in self.setup.tensors if x.scale and self.form.gets(x)]
        moves_vectors = any(len(x.piece.shape) < 2 for x in given if x not in idle)
        if not idle or moves_vectors or self.setup.signature.routes_itself:
            return
        for form in (replace(self.form, takes="hidden"), replace(self.form, takes="matrices")):
            end = self.tried(form)
            if end.isfinite().all() and not self.alike(end, self.start):
                self.form = form
                self.end = end
                return

    def ignores_use_muon(self) -> bool:
        """Whether the key changes nothing, where both kinds of tensor have one rate."""
        level = replace(self.setup, arguments={self.setup.signature.second_rate: self.setup.rate})
        form = self.find_form()
        without = [tensor._replace(keys={"use_muon": False}) for tensor in level.tensors]
        return same(self._run(form, level), self._run(form, replace(level, tensors=without)))

    @cached_property
    def own(self) -> torch.Tensor:
        """A mask of the weights that the class's own rule trains."""
        return self.spread(by_own_rule(self.setup, self.form)) > 0

    def take_what_matters(self) -> None:
        """Add a closure or Hessian products to the form, if they change the result.

        A class may run without them, and silently be another method.
        """
        for option in ("closure", "graph"):
            richer = replace(self.form, **{option: True})  # type: ignore[arg-type]
            if richer == self.form:
                continue
            end = self.tried(richer)
            if not end.isfinite().all() or same(end, self.end):
                continue
            if option != "closure" or not self._closure_only_overwrites(richer):
                self.form = richer
                self.end = end

    def _closure_only_overwrites(self, form: Form) -> bool:
        """A class may edit `p.grad`, and then pass on a closure that no training loop gives it."""
        stepper = Stepper(self.setup, form, self.start, 0)
        stepper.closure_keeps_grads = True
        try:
            return same(self.advance(stepper, STEADY), self.end)
        except Exception:
            return False


def _refuse_if_it_needs_layers(words: set[str]) -> None:
    """A class that takes a module gets one that holds the tensors, and has no layers."""
    if any(word.startswith("register_") and "hook" in word for word in words):
        raise SettingError(_HOOKS, HINT, "type")
    if {"Linear", "Conv2d"} & words:
        message = "it looks for PyTorch's layers in the model, which is a JAX model here"
        raise SettingError(message, HINT, "type")


def same(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two vectors are equal to the last bit. A NaN counts as zero."""
    return torch.equal(a.nan_to_num(), b.nan_to_num())


def _reason(failures: list[Exception]) -> str:
    """The usual form's failure, unless that only asks for what a later form was given."""
    texts = [describe_crash(failure) for failure in failures]
    if any("process group" in text for text in texts):
        return "it needs a `torch.distributed` process group; name its single-device class"
    if any("dense gradients" in text for text in texts):
        return "it needs sparse gradients, and these are dense"
    asks = ("closure", "grad_fn", "does not require grad")
    real_faults = [text for text in texts if not any(word in text.lower() for word in asks)]
    fault = (real_faults or texts)[0]
    return f"it fails on this model's tensors, however they are handed to it: {fault}"
