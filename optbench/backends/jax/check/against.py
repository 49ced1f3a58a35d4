"""Two optimizers on the same gradients: the first step and tensor at which they part."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from optbench.backends.jax.check.given_gradients import ROLES, START, STEPS, Subject, gradients
from optbench.backends.jax.check.outcome import Finding, Outcome, attempt
from optbench.backends.jax.devices.compile_cache import repairing_cache
from optbench.backends.jax.devices.startup import configure_jax
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.interface import Tree
from optbench.common.errors import InputError
from optbench.common.phrases import listing
from optbench.recipe import plugins
from optbench.recipe.arguments import parameters
from optbench.recipe.schema import OptimizerSettings, Schedule

# Of a step's length. Adam's bias correction alone differs by 1e-4 between float32 and float64.
_TOLERANCE = 1e-3
# Ten times float32's rounding. A gap that so small a change of gradient also makes proves nothing.
_JITTER = 1e-6
_MARGIN = 5
_BLIND = 0.05  # the share of a step beyond which a gap could hide a real fault
_CONDITIONS: dict[str, dict[str, Any]] = {
    "at a constant rate": {},
    "under a warm-up and decay": {"schedule": Schedule(type="cosine", warmup=5, end=0.1)},
    "with weight decay": {"weight_decay": 0.1},
}

Pair = Sequence[OptimizerSettings]


def check_against(settings: OptimizerSettings, other: str) -> Iterator[Outcome]:
    """Compare with the optimizer of type `other`, under each condition that is not stated."""
    configure_jax(cpu_devices=1)
    plugins.forget()
    with repairing_cache():
        pair = [
            _settings_for(settings, settings.type, other),
            _settings_for(settings, other, settings.type),
        ]
        for one in pair:
            Subject(one)  # so that a bad setting is an error, and not a failed check
        for name, changes in _CONDITIONS.items():
            if settings.model_fields_set & changes.keys():
                continue
            changed = [one.model_copy(update=changes) for one in pair]
            yield attempt(name, functools.partial(_compare, changed, optional=bool(changes)))


def _settings_for(given: OptimizerSettings, kind: str, other: str) -> OptimizerSettings:
    """The settings for one of the two, without the arguments that only the other takes."""
    settings = given.model_dump(exclude=set(given.arguments), exclude_unset=True)
    for key, value in given.arguments.items():
        # One that neither names goes to both, and is refused unless `**kwargs` has a use for it.
        if _takes(kind, key) or not _takes(other, key):
            settings[key] = value
    return OptimizerSettings.model_validate(settings | {"type": kind})


def _takes(kind: str, key: str) -> bool:
    function = optimizer_function(kind)
    if key in parameters(function):
        return True
    signature = getattr(function, "torch_class", None)
    return bool(signature and signature.open and signature.reads(key))


def _step_lengths(run: list[Tree], minus: list[Tree] | None = None) -> np.ndarray:
    """Steps × tensors: the length of each of a run's steps, or of its gap to another run's."""

    def steps(weights: list[Tree], path: str) -> np.ndarray:
        rows = np.array([tree[path].ravel() for tree in (START, *weights)], np.float64)
        return np.diff(rows, axis=0)

    columns = []
    for path in ROLES:
        moves = steps(run, path)
        if minus:
            moves -= steps(minus, path)
        columns.append(np.linalg.norm(moves, axis=1))
    return np.stack(columns, axis=1)


def _rounding_noise(subjects: list[Subject], runs: list[list[Tree]]) -> np.ndarray:
    """Steps × tensors: the gap that rounding could have made by then, with a margin."""
    gaps = []
    for subject, run in zip(subjects, runs, strict=True):
        # Both ways, so that one of them flips any sign that rounding might.
        for jitter in (_JITTER, -_JITTER):
            gaps.append(_step_lengths(run, minus=subject.weights(gradients(jitter))))
    largest = np.nan_to_num(np.max(gaps, axis=0))
    noise: np.ndarray = _MARGIN * np.maximum.accumulate(largest, axis=0)
    return noise


def _compare(pair: Pair, optional: bool) -> Finding:
    """Whether the two take the same steps. An `optional` condition may not apply to them."""
    try:
        subjects = [Subject(settings) for settings in pair]
    except InputError as error:
        if optional:
            return None, error.message
        raise
    names = [Path(settings.type).name for settings in pair]
    decay_is_l2 = [bool(one.bridge and one.bridge.decay_is_l2) for one in subjects]
    if optional and decay_is_l2[0] != decay_is_l2[1]:
        name = names[decay_is_l2.index(True)]
        return None, f"{name} adds its decay to the gradient, which for the other is `l2`"

    runs = [subject.weights(gradients()) for subject in subjects]
    lengths = np.array([_step_lengths(run) for run in runs])
    sizes = lengths.max(axis=0)
    gaps = _step_lengths(runs[0], minus=runs[1])
    noise = _rounding_noise(subjects, runs)
    weight_norms = np.array([np.linalg.norm(tensor) for tensor in START.values()])
    last_bits = 4 * np.finfo(np.float32).eps * weight_norms
    allowed = np.maximum(_TOLERANCE * sizes, np.maximum(noise, last_bits))
    parted = ~(gaps <= allowed)  # a NaN parts too
    if parted.any():
        return False, _describe_parting(names, parted, gaps, lengths)

    blind = noise > np.maximum(_BLIND * sizes, _MARGIN * last_bits)
    visible = ~blind & (_TOLERANCE * sizes > last_bits)
    largest_share = (gaps[visible] / sizes[visible]).max(initial=0)
    return _describe_agreement(largest_share, blind)


def _describe_agreement(largest_share: float, blind: np.ndarray) -> Finding:
    """`blind` marks the steps and tensors at which rounding could hide a real fault."""
    closeness = "to rounding"
    if largest_share:
        closeness = f"to {largest_share:.0e} of a step"
    hidden = [path for column, path in enumerate(ROLES) if blind[:, column].any()]
    if not hidden:
        return True, f"{STEPS} steps agree on all {len(ROLES)} tensors, {closeness}"
    first_step = int(blind.any(1).argmax()) + 1
    warning = f"from step {first_step}, rounding alone moves {listing(hidden)} too much to compare"
    if len(hidden) < len(ROLES):
        return True, f"they agree {closeness}, but {warning}"
    return None, warning


def _describe_parting(
    names: list[str], parted: np.ndarray, gaps: np.ndarray, lengths: np.ndarray
) -> str:
    """The first step at which they part, and its worst tensor. `lengths` has both runs' steps."""
    step = int(parted.any(1).argmax())
    paths = list(ROLES)
    with np.errstate(invalid="ignore"):
        shares = gaps[step] / lengths[:, step].max(0)
    worst = int(np.where(parted[step], np.nan_to_num(shares, nan=np.inf), -1).argmax())
    first_length, second_length = lengths[:, step, worst]
    moves = f"{first_length:.3g} for {names[0]} and {second_length:.3g} for {names[1]}"
    if shares[worst] < 0.995:
        apart = f"{100 * shares[worst]:.2g}% apart"
    else:
        apart = "wholly apart"
    # A tensor whose steps are lost in rounding neither parts nor agrees.
    agreeing = [path for path, share in zip(paths, shares, strict=True) if share <= _TOLERANCE]
    if len(agreeing) == 1:
        others = f"{agreeing[0]} still agrees"
    elif agreeing:
        others = f"{listing(agreeing)} still agree"
    elif parted[step].all():
        others = "all others part too"
    else:
        others = "no other is seen to agree"
    return (
        f"they part at step {step + 1}, in {paths[worst]} ({ROLES[paths[worst]]}), where the "
        f"steps are {apart}: their lengths are {moves}; {others}"
    )
