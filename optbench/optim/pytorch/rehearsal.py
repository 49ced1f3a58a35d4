"""Running a PyTorch optimizer on a made-up loss, to learn how to call it and what it does.

Classes agree on little beyond `step`, and few say what they need, so it is found by trying.
"""

import itertools
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from optbench.errors import InputError, describe_crash
from optbench.optim.optax_functions import COUPLED
from optbench.optim.pytorch import generators
from optbench.optim.pytorch.building import Form, Setup, Treatment, by_own_rule
from optbench.optim.pytorch.signature import MODULES, SECOND_RATE
from optbench.optim.pytorch.snapshot import UnstorableError
from optbench.optim.pytorch.stepper import Problem, Stepper
from optbench.recipe.arguments import SettingError

_STEPS = 12  # past a refresh on every tenth
_STEADY = (1.0,) * _STEPS
_MOST_PARAMETERS = 300_000
_DECAY = 0.5
HINT = "docs/pytorch.md lists what a class may ask for"
_HOOKS = "it needs hooks in PyTorch's backward pass, and here JAX computes the gradients"


def _shrunk(tensors: Sequence[Treatment]) -> list[Treatment]:
    """A large model's tensors with their long axes cut, so that this stays quick."""
    longest = max((size for x in tensors for size in x.piece.shape), default=1)
    while longest > 8 and sum(x.piece.size for x in tensors) > _MOST_PARAMETERS:
        longest = 1 << (longest - 1).bit_length() - 1
        shapes = (tuple(min(size, longest) for size in x.piece.shape) for x in tensors)
        pairs = zip(tensors, shapes, strict=True)
        tensors = [x._replace(piece=x.piece._replace(shape=shape)) for x, shape in pairs]
    return list(tensors)


class Rehearsal:
    """It uses the class's own default rate, since a trial's may be one that diverges."""

    def __init__(self, setup: Setup) -> None:
        default = setup.signature.default(setup.signature.rate)
        rate = default if isinstance(default, float) and default > 0 else 1e-2
        self._setup = replace(setup, tensors=_shrunk(setup.tensors), rate=rate)
        generator, pieces = torch.Generator().manual_seed(0), [x.piece for x in self._setup.tensors]
        self._sizes = [size for piece in pieces for size in (piece.size, piece.padding)]
        self._used = self._spread([1.0] * len(pieces))
        noise = 0.1 * torch.randn(_STEPS + 2, len(self._used), generator=generator) * self._used
        self._start, self._targets = noise[0], noise[1] + 0.5 * noise[2:]
        self.form = Form()

    def _spread(self, values: Sequence[float]) -> torch.Tensor:
        """A vector with each tensor's value in all its places."""
        padded = torch.tensor([x for value in values for x in (float(value), 0.0)])
        return padded.repeat_interleave(torch.tensor(self._sizes))

    def _problem(self, number: int, weights: torch.Tensor, slope: float, l2: Any) -> Problem:
        def evaluate(at: torch.Tensor) -> tuple[float, torch.Tensor]:
            gap = at - self._targets[number]
            return slope * float(gap @ gap) / 2, slope * gap + l2 * at

        return Problem(*evaluate(weights), evaluate, lambda _, v: slope * v, lambda x: x.clone(), 1)

    def _advance(
        self,
        stepper: Stepper,
        shares: Sequence[float],
        done: int = 0,
        slope: float = 0.1,
        l2: Any = 0,
    ) -> torch.Tensor:
        for number, share in enumerate(shares, done):
            stepper.step(number + 1, share, self._problem(number, stepper.weights(), slope, l2))
        return stepper.weights()

    def _run(
        self, form: Form, setup: Setup | None = None, shares: Sequence[float] = _STEADY, **loss: Any
    ) -> torch.Tensor:
        stepper = Stepper(setup or self._setup, form, self._start, 0)
        if any(x._backward_hooks or x._post_accumulate_grad_hooks for x in stepper.params):
            raise SettingError(_HOOKS, HINT, "type")
        return self._advance(stepper, shares, **loss)

    def _tried(self, form: Form, setup: Setup | None = None, **options: Any) -> torch.Tensor:
        """The weights at the end, which are NaN if it fails."""
        try:
            return self._run(form, setup, **options)
        except Exception:
            return torch.full_like(self._start, math.nan)

    def _candidates(self) -> list[Form]:
        signature = self._setup.signature
        module = signature.first in MODULES
        if module and any(
            word.startswith("register_") and "hook" in word for word in signature.words
        ):
            raise SettingError(_HOOKS, HINT, "type")
        if module and {"Linear", "Conv2d"} & signature.words:
            message = "it looks for PyTorch's layers in the model, which is a JAX model here"
            raise SettingError(message, HINT, "type")
        ways: Any = ["module"] if module else ["groups", *["list", "names"] * (not signature.wraps)]
        kinds: Any = ["all", *["hidden", "matrices"] * (not signature.routes_itself)]
        return [
            Form(takes, handed, closure, graph)
            for takes, handed, graph, closure in itertools.product(
                kinds, ways, *[(False, True)] * 2
            )
            if not closure or "closure" in signature.step
        ]

    def find_form(self) -> Form:
        """The plainest way of calling it that works. If none does, it is refused."""
        failures: list[Exception] = []
        for form in self._candidates():
            try:
                self._end = self._run(form)
            except InputError:
                raise
            except Exception as error:
                failures.append(error)
                continue
            self.form = form
            return form
        raise SettingError(_reason(failures), HINT, "type")

    def examine(self, scheduled: bool) -> tuple[Form, list[str]]:
        """How to call it, and the ways in which it departs from the shared rules."""
        with warnings.catch_warnings(action="ignore"), generators.borrowed():
            self.find_form()
            self._take_what_matters()
            if _same(self._end[self._own], self._start[self._own]) and self._own.any():
                raise SettingError(f"it changed no weight in {_STEPS} steps", HINT, "type")
            exceptions = [*self._follow_rate(scheduled), *self._decay_notes()]
            self._check_groups()
            self._check_resume()
        if self.form.handed in ("names", "module"):
            exceptions.append("may go by the tensors' names, which are this model's")
        return self.form, exceptions

    def ignores_use_muon(self) -> bool:
        """Whether the key changes nothing, where both kinds of tensor have one rate."""
        second = {self._setup.signature.second_rate or SECOND_RATE: self._setup.rate}
        level, form = replace(self._setup, arguments=second), self.find_form()
        without = [x._replace(keys={"use_muon": False}) for x in level.tensors]
        return _same(self._run(form, level), self._run(form, replace(level, tensors=without)))

    @cached_property
    def _own(self) -> torch.Tensor:
        return self._spread(by_own_rule(self._setup, self.form)) > 0

    def _take_what_matters(self) -> None:
        """A class may run without a closure or a Hessian, and silently be another method."""
        for option in ("closure", "graph"):
            richer = replace(self.form, **{option: True})  # type: ignore[arg-type]
            end = self._end if richer == self.form else self._tried(richer)
            if end.isfinite().all() and not _same(end, self._end):
                self.form, self._end = richer, end

    def _follow_rate(self, scheduled: bool) -> list[str]:
        def changes(**options: Any) -> bool:
            return not _same(self._tried(self.form, **options)[self._own], self._end[self._own])

        if not changes(shares=(1.0, 1.0, *[0.5] * (_STEPS - 2))):
            halved = replace(self._setup, rate=self._setup.rate / 2)
            self.form = replace(self.form, holds_rate=True)
            if not changes(setup=halved):
                return ["ignores `learning_rate` and the schedule"]
            return ["reads its rate only at the start, and so has no schedule"] * scheduled
        # A warm-up's first rate is zero.
        shares, skipping = (0.0, *_STEADY[1:]), replace(self.form, skips_zero=True)
        plain, skipped = (
            (self._tried(form, shares=shares) - self._start)[self._own].norm()
            for form in (self.form, skipping)
        )
        if skipped.isfinite() and not 1e-2 * skipped <= plain <= 1e2 * skipped:
            self.form = skipping
        return []

    def _with_decay(self, decay: float) -> Setup:
        tensors = [x._replace(decay=decay * bool(x.decay)) for x in self._setup.tensors]
        return replace(self._setup, tensors=tensors, rate=max(self._setup.rate, 1e-2))

    def _shrinking(self, setup: Setup) -> list[bool]:
        """Which tensors get smaller where there is no gradient."""
        change = self._tried(self.form, setup, slope=0.0) - self._start
        pairs = zip(
            *(x.split_with_sizes(self._sizes)[::2] for x in (change, self._start)), strict=True
        )
        return [bool(-(d @ p) > max(0.9 * d.norm(), 1e-6 * p.norm()) * p.norm()) for d, p in pairs]

    def _decay_notes(self) -> list[str]:
        without, decayed, tensors = (
            self._with_decay(0),
            self._with_decay(_DECAY),
            self._setup.tensors,
        )
        if any(self._shrinking(without)):
            return ["shrinks weights by a default of its own, beyond the recipe's decay"]
        if not any(tensor.decay for tensor in tensors):
            return []
        notes, pairs = [], zip(self._shrinking(decayed), tensors, strict=True)
        if any(shrinks and not tensor.decay for shrinks, tensor in pairs):
            notes.append("applies its own weight decay, without the shared exemptions")
        penalty = self._spread([tensor.decay for tensor in decayed.tensors])
        end, where = self._tried(self.form, decayed), (penalty > 0) & self._own
        plain, coupled = (
            (self._tried(self.form, without, l2=l2) - end)[where].norm() for l2 in (0, penalty)
        )
        return notes + [COUPLED] * bool(coupled < 0.01 * plain)

    def _check_groups(self) -> None:
        own = [x for x in self._setup.tensors if x.scale and self.form.gets(x)]
        several = len({x.decay for x in own} - {0}) > 1 or any(x.keys for x in own)
        if (self.form.handed != "groups" or self._setup.signature.takes_two_lists) and several:
            message = "it takes all its tensors as one group, so `groups` cannot treat them apart"
            raise SettingError(message, "remove the groups", "groups")
        if any(tensor.scale != 1 for tensor in own):
            level = [x._replace(scale=1.0) if x in own else x for x in self._setup.tensors]
            if _same(self._tried(self.form, replace(self._setup, tensors=level)), self._end):
                message = "it has one rate for all its tensors, so it cannot scale some"
                raise SettingError(message, "remove `learning_rate_scale` and `layer_decay`")

    def _check_resume(self) -> None:
        first, half = Stepper(self._setup, self.form, self._start, 0), _STEPS // 2 + 1
        self._advance(first, _STEADY[:half])
        hint = "keep tensors, numbers and plain containers of them, on the optimizer or in `state`"
        saved, resumed = first.save(), Stepper(self._setup, self.form, self._start, 0)
        try:
            resumed.restore(saved)
        except UnstorableError as error:
            raise SettingError(
                f"its state cannot be stored: it holds {error}", hint, "type"
            ) from None
        if _same(self._advance(resumed, _STEADY[half:], half), self._end):
            return
        if not _same(self._tried(self.form), self._end):
            message = "two runs of it differ, so it keeps something outside the optimizer"
            hint = "keep no state in globals, and seed a generator with `torch.initial_seed()`"
            raise SettingError(message, hint, "type")
        raise SettingError("its state cannot be stored: a resumed run differs", hint, "type")


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(a.nan_to_num(), b.nan_to_num())


def _reason(failures: list[Exception]) -> str:
    """The usual form's failure, unless that only asks for what a later form was given."""
    texts = [describe_crash(failure) for failure in failures]
    if any("process group" in text for text in texts):
        return "it needs a `torch.distributed` process group; name its single-device class"
    if any("dense gradients" in text for text in texts):
        return "it needs sparse gradients, and these are dense"
    asks = ("closure", "grad_fn", "does not require grad")
    text = next(
        (text for text in texts if not any(word in text.lower() for word in asks)), texts[0]
    )
    return f"it fails on this model's tensors, however they are handed to it: {text}"
