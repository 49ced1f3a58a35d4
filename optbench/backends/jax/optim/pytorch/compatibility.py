"""Where a PyTorch optimizer departs from the shared rules, and whether its runs can be trusted."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from optbench.backends.jax.optim.decay import UNEXEMPTED
from optbench.backends.jax.optim.groups import first_and_more
from optbench.backends.jax.optim.optax_functions import COUPLED
from optbench.backends.jax.optim.pytorch import generators
from optbench.backends.jax.optim.pytorch.building import Form, Setup, Treatment
from optbench.backends.jax.optim.pytorch.probe import HINT, STEADY, STEPS, ClassProbe, same
from optbench.backends.jax.optim.pytorch.snapshot import UnstorableError
from optbench.recipe.arguments import SettingError

_DECAY = 0.5
_CHANGES: dict[type, Callable[[Any], Any]] = {
    float: lambda x: 0.9 * x or 0.1,
    int: lambda x: x + 1,
    bool: lambda x: not x,
}


def check_compatibility(setup: Setup, scheduled: bool) -> tuple[Form, list[str]]:
    """How to call a class, and its exceptions to the shared rules. One that fails is refused."""
    with warnings.catch_warnings(action="ignore"), generators.borrowed():
        probe = ClassProbe(setup)
        probe.find_form()
        probe.take_what_matters()
        if same(probe.end[probe.own], probe.start[probe.own]) and probe.own.any():
            raise SettingError(f"it changed no weight in {STEPS} steps", HINT, "type")
        exceptions = _follow_rate(probe, scheduled) + _decay_notes(probe)
        _check_groups(probe)
        _check_resume(probe)
        _check_neighbours(probe)
    idle = probe.alike(probe.end, probe.start)
    if idle:
        exceptions.append(f"may never train {_some(idle)}, which {STEPS} trial steps did not move")
    if probe.form.handed in ("names", "module"):
        exceptions.append("may go by the tensors' names, which are this model's")
    return probe.form, exceptions


def _some(tensors: Sequence[Treatment]) -> str:
    return first_and_more([f"`{tensor.piece.name}`" for tensor in tensors])


def _follow_rate(probe: ClassProbe, scheduled: bool) -> list[str]:
    """Adapt the probe's form to how the class reads its rate, and return any exceptions."""
    form = probe.form
    own = probe.own
    slowed = probe.tried(form, shares=[1.0, 1.0] + [0.5] * (STEPS - 2))
    if same(slowed[own], probe.end[own]):
        probe.form = replace(form, holds_rate=True)
        halved = probe.tried(probe.form, replace(probe.setup, rate=probe.setup.rate / 2))
        if same(halved[own], probe.end[own]):
            return ["ignores `learning_rate` and the schedule"]
        if scheduled:
            return ["reads its rate only at the start, and so has no schedule"]
        return []

    def distance_after_zero_rate(form: Form) -> Any:
        end = probe.tried(form, shares=(0.0, *STEADY[1:]))
        return (end - probe.start)[own].norm()

    # A warm-up's first rate is zero, which breaks some classes.
    skipping = replace(form, skips_zero=True)
    plain = distance_after_zero_rate(form)
    skipped = distance_after_zero_rate(skipping)
    if skipped.isfinite() and not 1e-2 * skipped <= plain <= 1e2 * skipped:
        probe.form = skipping
    # An optimizer inside the class has groups that no schedule reaches.
    idle = probe.alike(probe.end, probe.start)
    unscheduled = [tensor for tensor in probe.alike(slowed, probe.end) if tensor not in idle]
    if unscheduled and scheduled:
        return [f"trains {_some(unscheduled)} without the schedule"]
    return []


def _with_decays(setup: Setup, decays: Sequence[float]) -> Setup:
    """The setup with these decays on the tensors that have one, at a rate at which they show."""
    tensors = []
    for tensor, decay in zip(setup.tensors, decays, strict=True):
        if tensor.decay:
            tensor = tensor._replace(decay=decay)
        tensors.append(tensor)
    return replace(setup, tensors=tensors, rate=max(setup.rate, 1e-2))


def _shrinking(probe: ClassProbe, setup: Setup) -> list[bool]:
    """For each tensor, whether it gets smaller where there is no gradient."""
    changes = probe.tried(probe.form, setup, slope=0.0) - probe.start
    flags = []
    for change, start in zip(probe.parts(changes), probe.parts(probe.start), strict=True):
        # The change must point at zero, and be more than rounding.
        least = max(0.9 * change.norm(), 1e-6 * start.norm()) * start.norm()
        flags.append(bool(-(change @ start) > least))
    return flags


def _decay_notes(probe: ClassProbe) -> list[str]:
    """The exceptions in how the class decays weights."""
    tensors = probe.setup.tensors
    without = _with_decays(probe.setup, [0] * len(tensors))
    decayed = _with_decays(probe.setup, [_DECAY] * len(tensors))
    if any(_shrinking(probe, without)):
        return ["shrinks weights by a default of its own, beyond the recipe's decay"]
    if not any(tensor.decay for tensor in tensors):
        return []
    notes = []
    pairs = zip(_shrinking(probe, decayed), tensors, strict=True)
    if any(shrinks and not tensor.decay for shrinks, tensor in pairs):
        notes.append(UNEXEMPTED)
    penalty = probe.spread([tensor.decay for tensor in decayed.tensors])
    where = (penalty > 0) & probe.own
    end = probe.tried(probe.form, decayed)
    gap_to_no_decay = (probe.tried(probe.form, without) - end)[where].norm()
    gap_to_l2 = (probe.tried(probe.form, without, l2=penalty) - end)[where].norm()
    if where.any() and gap_to_no_decay == 0:
        return ["takes `weight_decay` and ignores it"]
    if gap_to_l2 < 0.01 * gap_to_no_decay:
        notes.append(COUPLED)
    return notes


def _check_groups(probe: ClassProbe) -> None:
    """Refuse groups that the class would treat alike, though the recipe sets them apart."""
    setup = probe.setup
    form = probe.form
    own = [tensor for tensor in setup.tensors if tensor.scale and form.gets(tensor)]
    decays = {tensor.decay for tensor in own} - {0}
    one_group = form.handed != "groups" or setup.signature.takes_two_lists
    if one_group and (len(decays) > 1 or any(tensor.keys for tensor in own)):
        message = "it takes all its tensors as one group, so `groups` cannot treat them apart"
        raise SettingError(message, "remove the groups", "groups")
    if len(decays) > 1:
        even = [_DECAY] * len(setup.tensors)
        uneven = list(even)
        for index, tensor in enumerate(setup.tensors):
            if tensor.decay != max(decays):
                uneven[index] = _DECAY / 2
        uneven_end = probe.tried(form, _with_decays(setup, uneven))
        if same(uneven_end, probe.tried(form, _with_decays(setup, even))):
            message = "it does not read each group's decay, so `groups` cannot give it several"
            raise SettingError(message, "remove `weight_decay` from the groups", "groups")
    if any(tensor.scale != 1 for tensor in own):
        unscaled = list(setup.tensors)
        for index, tensor in enumerate(setup.tensors):
            if tensor in own:
                unscaled[index] = tensor._replace(scale=1.0)
        if same(probe.tried(form, replace(setup, tensors=unscaled)), probe.end):
            message = "it has one rate for all its tensors, so it cannot scale some"
            hint = "remove `learning_rate_scale`, `outer_rate_scale` and `layer_decay`"
            raise SettingError(message, hint)


def _check_resume(probe: ClassProbe) -> None:
    """Refuse a class whose run would differ after a checkpoint."""
    half = STEPS // 2 + 1
    first = probe.stepper()
    probe.advance(first, STEADY[:half])
    saved = first.save()
    resumed = probe.stepper()
    hint = "keep tensors, numbers and plain containers of them, on the optimizer or in `state`"
    try:
        resumed.restore(saved)
    except UnstorableError as error:
        raise SettingError(f"its state cannot be stored: it holds {error}", hint, "type") from None
    if same(probe.advance(resumed, STEADY[half:], half), probe.end):
        return
    if not same(probe.tried(probe.form), probe.end):
        message = "two runs of it differ, so it keeps something outside the optimizer"
        hint = "keep no state in globals, and seed a generator with `torch.initial_seed()`"
        raise SettingError(message, hint, "type")
    raise SettingError("its state cannot be stored: a resumed run differs", hint, "type")


def _changed(value: Any, kind: type) -> Any:
    """A setting with another value wherever it holds one of this type."""
    if isinstance(value, list | tuple):
        return type(value)(_changed(x, kind) for x in value)
    if type(value) is kind:
        return _CHANGES[kind](value)
    return value


def _check_neighbours(probe: ClassProbe) -> None:
    """Runs share a process, so starting one with other settings must not change another."""
    setup = probe.setup
    defaults = {}
    for name in setup.signature.named:
        default = setup.signature.default(name)
        if default is not None:
            defaults[name] = default
    given = defaults | setup.arguments
    neighbours = []
    for kind in _CHANGES:
        neighbours.append({name: _changed(value, kind) for name, value in given.items()})
    neighbours.append({name: value for name, value in given.items() if name not in defaults})

    tensors = [tensor._replace(decay=tensor.decay + _DECAY) for tensor in setup.tensors]
    stepper = probe.stepper()
    stretch = STEPS // len(neighbours)
    for number, arguments in enumerate(neighbours):
        with contextlib.suppress(Exception):  # the class may not allow these settings
            probe.stepper(replace(setup, tensors=tensors, rate=setup.rate / 2, arguments=arguments))
        probe.advance(stepper, STEADY[:stretch], number * stretch)
    if not same(stepper.weights(), probe.end):
        message = "it keeps a setting on its class or in a global, so its runs disturb each other"
        raise SettingError(message, "keep it on `self`, or in the parameter groups", "type")
