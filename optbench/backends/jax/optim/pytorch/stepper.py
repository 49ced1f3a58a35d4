"""A PyTorch optimizer and its weights, stepped on gradients that come as one vector."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from optbench.backends.jax.optim.pytorch import generators, snapshot
from optbench.backends.jax.optim.pytorch.building import Form, Setup, build
from optbench.store.arrays import Arrays

_HESSIAN_INTERVAL = 10  # as in the training script of Sophia's authors
_HUGE = 1e15  # a product of two of these is near the end of float32


class Problem(NamedTuple):
    """One batch's loss. Weights, gradients and directions are vectors in a `Layout`."""

    loss: float
    grads: torch.Tensor  # at the current weights; the optimizer may overwrite them
    evaluate: Callable[[torch.Tensor], tuple[float, torch.Tensor]]
    hessian_product: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    sampled_grads: Callable[[torch.Tensor], torch.Tensor]
    predictions: int


class _Differentiable(torch.autograd.Function):
    """Gradients whose own derivative is the problem's Hessian product."""

    @staticmethod
    def forward(ctx: Any, grads: Sequence[torch.Tensor], product: Any, *params: Any) -> Any:
        ctx.product = product
        return tuple(grad.clone() for grad in grads)

    @staticmethod
    def backward(ctx: Any, *directions: torch.Tensor) -> Any:
        return None, None, *ctx.product(directions)


class _GradientWatch(torch.overrides.TorchFunctionMode):
    """Tells whether a class reads the gradients that a call of its closure left.

    One that calls it under `no_grad` may want only the loss, which is no gradient evaluation.
    """

    def __init__(self, on_read: Callable[[], None]) -> None:
        super().__init__()
        self._on_read = on_read
        self.unread = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.unread and func == torch.Tensor.grad.__get__:  # type: ignore[union-attr]
            self.unread = False
            self._on_read()
        return func(*args, **(kwargs or {}))


class Stepper:
    """One run's optimizer. `passes` counts the gradients that it asked for, beyond one a step."""

    closure_keeps_grads = False  # at unchanged weights; only the probe asks for that

    def __init__(self, setup: Setup, form: Form, weights: torch.Tensor, seed: int) -> None:
        # PyTorch's own threads would fight XLA's, at 20 times the cost, and change the rounding.
        torch.set_num_threads(1)
        self._signature = setup.signature
        self._form = form
        self._seed = seed
        pieces = [tensor.piece for tensor in setup.tensors]
        self._places = []  # each tensor's shape, strides and start in the vector
        start = 0
        for piece in pieces:
            strides = torch.empty(piece.shape, device="meta").stride()
            self._places.append((piece.shape, strides, start))
            start += piece.size + piece.padding
        self._paddings = [weights.new_zeros(piece.padding) for piece in pieces]
        self._flat = weights.clone()
        self.params = [
            torch.nn.Parameter(x.data, requires_grad=bool(tensor.scale))
            for x, tensor in zip(self.split(self._flat), setup.tensors, strict=True)
        ]
        self._addresses = [x.data_ptr() for x in self.params]
        self.passes = 0
        self._share = 1.0  # of the peak rates, as the groups have it now
        self._has_stepped = False
        with generators.borrowed(), generators.seeded(seed, 0, weights.device):
            self.optimizers = build(setup, form, self.params)
            if self._signature.has_modes:
                self.optimizers[0].train()
        self._peaks = [group.get("lr") for group in self._scheduled]

    @property
    def _scheduled(self) -> list[dict[str, Any]]:
        """The parameter groups whose `lr` follows the schedule."""
        optimizers = self.optimizers
        if self._form.holds_rate:
            optimizers = optimizers[1:]
        return [group for optimizer in optimizers for group in optimizer.param_groups]

    def split(self, flat: torch.Tensor) -> list[torch.Tensor]:
        """A view of each tensor in the vector."""
        if flat.storage_offset():
            flat = flat.clone()
        return [flat.as_strided(*place) for place in self._places]

    @torch.no_grad()
    def _joined(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        parts = []
        for tensor, padding in zip(tensors, self._paddings, strict=True):
            parts += [tensor.reshape(-1), padding]
        return torch.cat(parts)

    def weights(self) -> torch.Tensor:
        """A copy. The parameters are views of one vector, until a class replaces their `data`."""
        in_place = [x.data_ptr() for x in self.params] == self._addresses
        if in_place:
            return self._flat.clone()
        return self._joined(self.params)

    @torch.no_grad()
    def set_weights(self, flat: torch.Tensor) -> None:
        for param, values in zip(self.params, self.split(flat), strict=True):
            param.copy_(values)

    def evaluation_weights(self) -> torch.Tensor:
        """The weights to score, which are those after `eval()` if the class has that."""
        training = self.weights()
        if not (self._signature.has_modes and self._has_stepped):  # it may have no average yet
            return training
        self.optimizers[0].eval()
        averaged = self.weights()
        self.optimizers[0].train()
        self.set_weights(training)  # the round trip changes the last bits
        return averaged

    def _set_grads(self, flat: torch.Tensor, problem: Problem) -> None:
        grads: Any = self.split(flat)
        if self._form.graph:
            at = self.weights()

            def product(directions: Sequence[torch.Tensor]) -> list[torch.Tensor]:
                self.passes += 2  # as the built-in Sophia counts them
                return self.split(problem.hessian_product(at, self._joined(directions)))

            with torch.enable_grad():
                grads = _Differentiable.apply(grads, product, *self.params)
        for param, grad in zip(self.params, grads, strict=True):
            if param.requires_grad:
                param.grad = grad
            else:
                param.grad = None

    def _count_pass(self) -> None:
        self.passes += 1

    def _closure(self, problem: Problem, held: contextlib.ExitStack) -> Callable[..., torch.Tensor]:
        """The closure for one step, which sets `grad`. `held` lasts until the end of that step."""
        start = self.weights()
        first = problem.grads.clone()
        watch = _GradientWatch(self._count_pass)
        watching = False

        def closure(*_: Any, **__: Any) -> torch.Tensor:
            nonlocal watching
            now = self.weights()
            watch.unread = False
            # Most classes begin by calling it, for the gradient that is known already.
            if torch.equal(now, start):
                if self.closure_keeps_grads:
                    return first.new_tensor(problem.loss)
                loss = problem.loss
                grads = first.clone()
            else:
                loss, grads = problem.evaluate(now)
                if torch.is_grad_enabled():
                    self._count_pass()
                else:
                    watch.unread = True
            # Watching slows every operation, so it begins only once it is needed.
            if watch.unread and not watching:
                held.enter_context(watch)
                watching = True
            self._set_grads(grads, problem)
            return grads.new_tensor(loss)

        return closure

    def step(self, number: int, share: float, problem: Problem) -> None:
        """Update number `number`, from 1, at this share of each group's peak rate."""
        if share != self._share:  # otherwise a class that adapts its own `lr` may keep it
            for group, peak in zip(self._scheduled, self._peaks, strict=True):
                group["lr"] = peak and peak * share
            self._share = share
        offered = {"bs": problem.predictions, "loss": problem.loss}
        given = {name: value for name, value in offered.items() if name in self._signature.step}
        held = contextlib.ExitStack()
        closure = []
        if self._form.closure:
            closure = [self._closure(problem, held)]
        own, *others = self.optimizers
        with generators.seeded(self._seed, number, self._flat.device), held:
            # The start of this update is the end of the last, as for the built-in Sophia-G.
            if self._signature.samples_labels and number > 1 and number % _HESSIAN_INTERVAL == 1:
                self._set_grads(problem.sampled_grads(self.weights()), problem)
                own.update_hessian()
                self.passes += 1
            self._set_grads(problem.grads, problem)
            try:
                for other in others:
                    other.step()
                if share or not self._form.skips_zero:
                    own.step(*closure, **given)
                    self._has_stepped = True
            except Exception:
                if not self._overflowed(problem):
                    raise
                # A decomposition raises where JAX's would give NaN. That is divergence.
                self.set_weights(torch.full_like(problem.grads, torch.nan))
        for param in self.params:
            param.grad = None

    def _overflowed(self, problem: Problem) -> bool:
        return not all(x.abs().max() < _HUGE for x in (problem.grads, self.weights()))

    @property
    def state_bytes(self) -> int:
        return snapshot.state_bytes(self.params, self.optimizers)

    def save(self) -> Arrays:
        return snapshot.save(self.params, self._state)

    @property
    def _state(self) -> list[Any]:
        return [self.optimizers, self.passes, self._share, self._has_stepped]

    def restore(self, arrays: Arrays) -> None:
        """Raises `snapshot.UnstorableError`, after which this stepper is of no use."""
        state = snapshot.restore(arrays, self.params, self._state)
        self.optimizers, self.passes, self._share, self._has_stepped = state
        storage = self.params[0].untyped_storage()
        if storage.nbytes() == self._flat.nbytes:
            self._flat = self._flat.new_empty(0).set_(storage)
            self._addresses = [x.data_ptr() for x in self.split(self._flat)]
