"""Where a PyTorch optimizer departs from the shared rules, and whether its runs can be trusted."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from optbench.backends.jax.optim.decay import UNEXEMPTED
from optbench.backends.jax.optim.optax_functions import COUPLED
from optbench.backends.jax.optim.pytorch import generators
from optbench.backends.jax.optim.pytorch.building import Form, Setup, Treatment
from optbench.backends.jax.optim.pytorch.probe import HINT, STEADY, STEPS, Rehearsal, same
from optbench.backends.jax.optim.pytorch.snapshot import UnstorableError
from optbench.recipe.arguments import SettingError

_DECAY = 0.5
_CHANGES: dict[type, Callable[[Any], Any]] = {
    float: lambda x: 0.9 * x or 0.1,
    int: lambda x: x + 1,
    bool: lambda x: not x,
}


def examine(setup: Setup, scheduled: bool) -> tuple[Form, list[str]]:
    """How to call it, and its departures. One that cannot work is refused."""
    with warnings.catch_warnings(action="ignore"), generators.borrowed():
        trial = Rehearsal(setup)
        trial.find_form()
        trial.take_what_matters()
        if same(trial.end[trial.own], trial.start[trial.own]) and trial.own.any():
            raise SettingError(f"it changed no weight in {STEPS} steps", HINT, "type")
        exceptions = [*_follow_rate(trial, scheduled), *_decay_notes(trial)]
        _check_groups(trial)
        _check_resume(trial)
        _check_neighbours(trial)
    idle = trial.alike(trial.end, trial.start)
    if idle:
        exceptions.append(f"may never train {_some(idle)}, which {STEPS} trial steps did not move")
    if trial.form.handed in ("names", "module"):
        exceptions.append("may go by the tensors' names, which are this model's")
    return trial.form, exceptions


def _some(tensors: Sequence[Treatment]) -> str:
    first, *others = tensors
    return f"`{first.piece.name}`" + f" and {len(others)} more" * bool(others)


def _follow_rate(trial: Rehearsal, scheduled: bool) -> list[str]:
    form, own = trial.form, trial.own
    slowed = trial.tried(form, shares=(1.0, 1.0, *[0.5] * (STEPS - 2)))
    if same(slowed[own], trial.end[own]):
        trial.form = replace(form, holds_rate=True)
        halved = trial.tried(trial.form, replace(trial.setup, rate=trial.setup.rate / 2))
        if same(halved[own], trial.end[own]):
            return ["ignores `learning_rate` and the schedule"]
        return ["reads its rate only at the start, and so has no schedule"] * scheduled
    # A warm-up's first rate is zero.
    shares, skipping = (0.0, *STEADY[1:]), replace(form, skips_zero=True)
    plain, skipped = (
        (trial.tried(x, shares=shares) - trial.start)[own].norm() for x in (form, skipping)
    )
    if skipped.isfinite() and not 1e-2 * skipped <= plain <= 1e2 * skipped:
        trial.form = skipping
    # An optimizer inside the class has groups that no schedule reaches.
    idle = trial.alike(trial.end, trial.start)
    apart = [x for x in trial.alike(slowed, trial.end) if x not in idle]
    if apart and scheduled:
        return [f"trains {_some(apart)} without the schedule"]
    return []


def _with_decays(setup: Setup, decays: Sequence[float]) -> Setup:
    """At a rate at which they show."""
    pairs = zip(setup.tensors, decays, strict=True)
    tensors = [x._replace(decay=decay * bool(x.decay)) for x, decay in pairs]
    return replace(setup, tensors=tensors, rate=max(setup.rate, 1e-2))


def _shrinking(trial: Rehearsal, setup: Setup) -> list[bool]:
    """Which tensors get smaller where there is no gradient."""
    change = trial.tried(trial.form, setup, slope=0.0) - trial.start
    pairs = zip(trial.parts(change), trial.parts(trial.start), strict=True)
    return [bool(-(d @ p) > max(0.9 * d.norm(), 1e-6 * p.norm()) * p.norm()) for d, p in pairs]


def _decay_notes(trial: Rehearsal) -> list[str]:
    tensors = trial.setup.tensors
    without, decayed = (_with_decays(trial.setup, [x] * len(tensors)) for x in (0, _DECAY))
    if any(_shrinking(trial, without)):
        return ["shrinks weights by a default of its own, beyond the recipe's decay"]
    if not any(tensor.decay for tensor in tensors):
        return []
    notes, pairs = [], zip(_shrinking(trial, decayed), tensors, strict=True)
    if any(shrinks and not tensor.decay for shrinks, tensor in pairs):
        notes.append(UNEXEMPTED)
    penalty = trial.spread([tensor.decay for tensor in decayed.tensors])
    end, where = trial.tried(trial.form, decayed), (penalty > 0) & trial.own
    plain, coupled = (
        (trial.tried(trial.form, without, l2=l2) - end)[where].norm() for l2 in (0, penalty)
    )
    if where.any() and plain == 0:
        return ["takes `weight_decay` and ignores it"]
    return notes + [COUPLED] * bool(coupled < 0.01 * plain)


def _check_groups(trial: Rehearsal) -> None:
    setup, form = trial.setup, trial.form
    own = [x for x in setup.tensors if x.scale and form.gets(x)]
    decays = {x.decay for x in own} - {0}
    one_group = form.handed != "groups" or setup.signature.takes_two_lists
    if one_group and (len(decays) > 1 or any(x.keys for x in own)):
        message = "it takes all its tensors as one group, so `groups` cannot treat them apart"
        raise SettingError(message, "remove the groups", "groups")
    if len(decays) > 1:
        uneven = [_DECAY if x.decay == max(decays) else _DECAY / 2 for x in setup.tensors]
        setups = (_with_decays(setup, x) for x in (uneven, [_DECAY] * len(uneven)))
        if same(*(trial.tried(form, x) for x in setups)):
            message = "it does not read each group's decay, so `groups` cannot give it several"
            raise SettingError(message, "remove `weight_decay` from the groups", "groups")
    if any(tensor.scale != 1 for tensor in own):
        level = [x._replace(scale=1.0) if x in own else x for x in setup.tensors]
        if same(trial.tried(form, replace(setup, tensors=level)), trial.end):
            message = "it has one rate for all its tensors, so it cannot scale some"
            raise SettingError(message, "remove `learning_rate_scale` and `layer_decay`")


def _check_resume(trial: Rehearsal) -> None:
    first, half = trial.stepper(), STEPS // 2 + 1
    trial.advance(first, STEADY[:half])
    hint = "keep tensors, numbers and plain containers of them, on the optimizer or in `state`"
    saved, resumed = first.save(), trial.stepper()
    try:
        resumed.restore(saved)
    except UnstorableError as error:
        raise SettingError(f"its state cannot be stored: it holds {error}", hint, "type") from None
    if same(trial.advance(resumed, STEADY[half:], half), trial.end):
        return
    if not same(trial.tried(trial.form), trial.end):
        message = "two runs of it differ, so it keeps something outside the optimizer"
        hint = "keep no state in globals, and seed a generator with `torch.initial_seed()`"
        raise SettingError(message, hint, "type")
    raise SettingError("its state cannot be stored: a resumed run differs", hint, "type")


def _changed(value: Any, kind: type) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_changed(x, kind) for x in value)
    if type(value) is kind:
        return _CHANGES[kind](value)
    return value


def _check_neighbours(trial: Rehearsal) -> None:
    """Runs share a process, so starting one with other settings must not change another."""
    setup, signature = trial.setup, trial.setup.signature
    defaults = {k: x for k in signature.named if (x := signature.default(k)) is not None}
    given = defaults | setup.arguments
    required = {k: v for k, v in given.items() if k not in defaults}
    others = [{k: _changed(v, kind) for k, v in given.items()} for kind in _CHANGES]
    tensors = [x._replace(decay=x.decay + _DECAY) for x in setup.tensors]
    stepper, stretch = trial.stepper(), STEPS // 4
    for number, arguments in enumerate([*others, required]):
        with contextlib.suppress(Exception):  # the class may not allow these settings
            trial.stepper(replace(setup, tensors=tensors, rate=setup.rate / 2, arguments=arguments))
        trial.advance(stepper, STEADY[:stretch], number * stretch)
    if not same(stepper.weights(), trial.end):
        message = "it keeps a setting on its class or in a global, so its runs disturb each other"
        raise SettingError(message, "keep it on `self`, or in the parameter groups", "type")
