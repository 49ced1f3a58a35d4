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
_JITTER, _MARGIN = 1e-6, 5
_BLIND = 0.05  # the share of a step beyond which a gap could hide a real fault
_CONDITIONS: dict[str, dict[str, Any]] = {
    "at a constant rate": {},
    "under a warm-up and decay": {"schedule": Schedule(type="cosine", warmup=5, end=0.1)},
    "with weight decay": {"weight_decay": 0.1},
}

Pair = Sequence[OptimizerSettings]


def check_against(settings: OptimizerSettings, other: str) -> Iterator[Outcome]:
    """An argument in `settings` goes to whichever of the two takes it."""
    configure_jax(cpu_devices=1)
    plugins.forget()
    with repairing_cache():
        pair, stated = _shared_out(settings, other), settings.model_fields_set
        for name, changes in _CONDITIONS.items():
            if not stated & changes.keys():
                changed = [x.model_copy(update=changes) for x in pair]
                yield attempt(name, functools.partial(_compare, changed, bool(changes)))


def _takes(kind: str, key: str) -> bool:
    function = optimizer_function(kind)
    signature = getattr(function, "torch_class", None)
    in_keywords = signature and signature.open and signature.reads(key)
    return key in parameters(function) or bool(in_keywords)


def _shared_out(settings: OptimizerSettings, other: str) -> Pair:
    kinds, given = (settings.type, other), settings.arguments
    named = [{key for key in given if _takes(kind, key)} for kind in kinds]
    runners = settings.model_dump(exclude=set(given), exclude_unset=True)
    # One that neither names goes to both, and is refused there unless `**kwargs` has a use for it.
    own = [
        {k: v for k, v in given.items() if k in a or k not in b} for a, b in (named, named[::-1])
    ]
    pairs = zip(kinds, own, strict=True)
    pair = [OptimizerSettings.model_validate(runners | x | {"type": kind}) for kind, x in pairs]
    for one in pair:
        Subject(one)  # so that a bad setting is an error, and not a failed check
    return pair


def _name(settings: OptimizerSettings) -> str:
    return Path(settings.type).name


def _lengths(first: list[Tree], second: list[Tree] | None = None) -> np.ndarray:
    """Steps × tensors: the length of each step of the first, or of its gap to the second's."""

    def steps(weights: list[Tree], path: str) -> np.ndarray:
        rows = np.array([x[path].ravel() for x in (START, *weights)], np.float64)
        return np.diff(rows, axis=0)

    gaps = (steps(first, path) - (steps(second, path) if second else 0) for path in ROLES)
    return np.stack([np.linalg.norm(gap, axis=1) for gap in gaps], axis=1)


def _compare(pair: Pair, optional: bool) -> Finding:
    try:
        subjects = [Subject(settings) for settings in pair]
    except InputError as error:
        if optional:
            return None, error.message
        raise
    coupled = [bool(x.bridge and x.bridge.decay_is_l2) for x in subjects]
    if optional and coupled[0] != coupled[1]:
        name = _name(pair[coupled.index(True)])
        return None, f"{name} adds its decay to the gradient, which for the other is `l2`"
    ours, theirs = runs = [subject.weights(gradients()) for subject in subjects]
    sizes, gaps = np.maximum(*map(_lengths, runs)), _lengths(ours, theirs)
    # Both ways, so that one of them flips any sign that rounding might.
    controls = [
        _lengths(run, subject.weights(gradients(jitter)))
        for subject, run in zip(subjects, runs, strict=True)
        for jitter in (_JITTER, -_JITTER)
    ]
    noise = _MARGIN * np.maximum.accumulate(np.nan_to_num(np.max(controls, axis=0)), axis=0)
    last_bits = 4 * np.finfo(np.float32).eps * np.array([np.linalg.norm(x) for x in START.values()])
    parted = ~(gaps <= np.maximum(_TOLERANCE * sizes, np.maximum(noise, last_bits)))
    if parted.any():
        return False, _parting(pair, parted, gaps, runs)
    blind = noise > np.maximum(_BLIND * sizes, _MARGIN * last_bits)
    seen = ~blind & (_TOLERANCE * sizes > last_bits)
    share = (gaps[seen] / sizes[seen]).max(initial=0)
    largest = "to rounding"
    if share:
        largest = f"to {share:.0e} of a step"
    hidden = [path for path, lost in zip(ROLES, blind.any(0), strict=True) if lost]
    if not hidden:
        return True, f"{STEPS} steps agree on all {len(ROLES)} tensors, {largest}"
    first = int(blind.any(1).argmax()) + 1
    doubt = f"from step {first}, rounding alone moves {listing(hidden)} too much to compare"
    if len(hidden) < len(ROLES):
        return (True, f"they agree {largest}, but {doubt}")
    return (None, doubt)


def _parting(pair: Pair, parted: np.ndarray, gaps: np.ndarray, runs: list[list[Tree]]) -> str:
    step, names = int(parted.any(1).argmax()), [_name(settings) for settings in pair]
    lengths, paths = np.array([_lengths(run)[step] for run in runs]), list(ROLES)
    with np.errstate(invalid="ignore"):
        shares = gaps[step] / lengths.max(0)
    worst = int(np.where(parted[step], np.nan_to_num(shares, nan=np.inf), -1).argmax())
    moves = " and ".join(
        f"{x:.3g} for {name}" for x, name in zip(lengths[:, worst], names, strict=True)
    )
    if shares[worst] < 0.995:
        apart = f"{100 * shares[worst]:.2g}% apart"
    else:
        apart = "wholly apart"
    # A tensor whose steps are lost in rounding neither parts nor agrees.
    same = [path for path, share in zip(paths, shares, strict=True) if share <= _TOLERANCE]
    others = "all others part too" if parted[step].all() else "no other is seen to agree"
    if same:
        others = f"{listing(same)} still agree{'s' * (len(same) == 1)}"
    return (
        f"they part at step {step + 1}, in {paths[worst]} ({ROLES[paths[worst]]}), where the "
        f"steps are {apart}: their lengths are {moves}; {others}"
    )
