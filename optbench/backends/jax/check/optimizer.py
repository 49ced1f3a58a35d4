"""Testing one optimizer on small problems, before hours are spent on it."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax

from optbench.backends.control import Control
from optbench.backends.jax.check.effects import effects
from optbench.backends.jax.check.given_gradients import START, Subject
from optbench.backends.jax.check.outcome import Finding, Outcome, attempt
from optbench.backends.jax.check.rig import LANGUAGE_MODEL, Rig, stored_checkpoint
from optbench.backends.jax.devices.compile_cache import repairing_cache
from optbench.backends.jax.devices.placement import DataParallel
from optbench.backends.jax.devices.startup import configure_jax
from optbench.backends.jax.training.chain_factory import StateChangeError, seed_key, stand_in_extras
from optbench.backends.jax.training.precision import all_finite
from optbench.backends.jax.training.start import start_stack
from optbench.backends.jax.training.timing import adamw_like, step_seconds
from optbench.common.errors import InputError, describe_crash
from optbench.recipe import plugins
from optbench.recipe.schema import OptimizerSettings
from optbench.store.spec import RunSpec

_RATES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_STEPS = 60
_FLAT_STEPS = 12


def check_optimizer(settings: OptimizerSettings, cost: bool = True) -> Iterator[Outcome]:
    """Each check's outcome as it becomes known. A failure's detail says what to fix."""
    configure_jax(cpu_devices=2)
    plugins.forget()
    with repairing_cache():
        yield from _outcomes(Rig(settings), cost)


def _outcomes(rig: Rig, cost: bool) -> Iterator[Outcome]:
    name = "state keeps its shape"
    try:
        chains = rig.compiler.chains(rig.spec(rig.settings))
    except InputError:
        raise
    except StateChangeError as error:
        yield Outcome(name, False, describe_crash(error))
        return
    except (Exception, SystemExit) as error:
        detail = describe_crash(error)
        if isinstance(error, TypeError) and "'LearningRate'" in detail:
            detail += "; `learning_rate` is a schedule: pass it to optax.scale_by_learning_rate"
        yield Outcome("builds and updates", False, detail)
        return
    if chains.bridge:
        yield Outcome("runs on JAX's gradients", True, "; ".join(chains.bridge.description))
    else:
        detail = "structure, shapes and dtypes"
        if not chains.traced:
            detail += "; it branches on a hyperparameter, so each trial will compile anew"
        yield Outcome(name, True, detail)
    checks: dict[str, Callable[[Rig], Finding]] = {
        "descends": _descends,
        "finite on zero gradients": _finite_on_zero_gradients,
        "survives a checkpoint": _survives_a_checkpoint,
        "every setting has an effect": _every_setting_matters,
        "replicas stay equal": _replicas_stay_equal,
    }
    if cost:
        checks["cost"] = _cost
    for name, check in checks.items():
        yield attempt(name, functools.partial(check, rig))


def _descends(rig: Rig) -> tuple[bool, str]:
    start = rig.loss(0)
    losses = {rate: rig.loss(_STEPS, learning_rate=rate) for rate in _RATES}
    finite_rates = [rate for rate in _RATES if math.isfinite(losses[rate])]
    rate = min(finite_rates, key=lambda rate: losses[rate], default=_RATES[0])
    change = f"{start:.2f} to {losses[rate]:.2f} in {_STEPS} steps at rate {rate:g}"
    if losses[rate] < 0.8 * start:
        # The other checks go on at a rate that works, and is not on the edge of divergence.
        rig.settings = rig.settings.model_copy(update={"learning_rate": rate / 3})
        return True, f"loss {change}"
    remedy = "the updates are too small or are noise: check that they use the gradient and the rate"
    if not all(loss <= start for loss in losses.values()) and losses[rate] >= start:
        remedy = (
            "updates are added to the parameters, so they must point down the slope: end the "
            "chain with optax.scale_by_learning_rate, which flips the sign"
        )
    return False, f"at best, loss {change}; {remedy}"


def _finite_on_zero_gradients(rig: Rig) -> tuple[bool, str]:
    if rig.bridged:
        finite, distance = _flat_through_pytorch(rig)
    else:
        finite, distance = _flat_in_jax(rig)
    if not finite:
        return False, "NaN or infinity on a flat loss: add an epsilon wherever you divide by a norm"
    detail = f"{_FLAT_STEPS} steps on a flat loss"
    if distance > 0 and not (rig.settings.weight_decay or rig.settings.l2):
        detail += "; but the weights moved, so a library's default decay may be on: pass it 0"
    return True, detail


def _flat_through_pytorch(rig: Rig) -> tuple[Any, Any]:
    """Whether the weights stay finite on a flat loss, and how far they move."""
    slopes = [optax.tree.zeros_like(START)] * _FLAT_STEPS
    end = Subject(rig.settings, curvature=0).weights(slopes)[-1]
    return all_finite(end), optax.tree.norm(optax.tree.sub(end, START))


def _flat_in_jax(rig: Rig) -> tuple[Any, Any]:
    """Whether all stays finite on a flat loss, and how far the weights move."""
    chains = rig.chains()

    def flat(params: Any) -> jax.Array:
        return 0 * optax.tree.sum(params)

    def train(params: Any) -> tuple[jax.Array, jax.Array]:
        chain = chains.chain(seed_key(0), {})
        zeros = optax.tree.zeros_like(params)
        extras = stand_in_extras(flat, params, zeros)

        def step(_: int, carry: Any) -> Any:
            current, state = carry
            updates, state = chain.update(zeros, state, current, **extras)
            return optax.apply_updates(current, updates), state

        after = jax.lax.fori_loop(0, _FLAT_STEPS, step, (params, chain.init(params)))
        return all_finite(after), optax.tree.norm(optax.tree.sub(after[0], params))

    return jax.jit(train)(rig.start().state.params)  # type: ignore[no-any-return]


def _survives_a_checkpoint(rig: Rig) -> tuple[bool, str]:
    arrays = stored_checkpoint(rig.start().advance_to(7))
    # A rig of its own traces the optimizer again, as a new process would.
    resumed = Rig(rig.settings, datasets=rig.datasets).start()
    fits = resumed.restore({resumed.runs[0]: arrays})
    ends = []
    for stack in (resumed, rig.start()):
        stack.advance_to(23)
        if rig.bridged:  # PyTorch's state may share its memory in another way, and yet be the same
            ends.append(stack.weights()[0].values())
        else:
            ends.append(stack.checkpoints()[0].values())
    if fits and all(map(_same, *ends)):
        return True, "a resumed run equals an unbroken one"
    return False, (
        "a resumed run differs: keep all that changes in the optax state, and draw random "
        "numbers from `key`, not from NumPy or Python"
    )


def _same(a: Any, b: Any) -> bool:
    return np.asarray(a).tobytes() == np.asarray(b).tobytes()


def _every_setting_matters(rig: Rig) -> tuple[bool, str]:
    found = effects(rig)
    effective = ", ".join(name for name in found if found[name] is True)
    idle = ", ".join(name for name in found if found[name] is False)
    untried = ", ".join(name for name in found if found[name] is None)
    if idle:
        return False, f"changing {idle} changes nothing: use it in the update, or remove it"
    if untried:
        return True, f"{effective}; not tried: {untried}"
    return True, effective


def _replicas_stay_equal(rig: Rig) -> tuple[bool | None, str]:
    devices = jax.devices("cpu")[:2]
    if len(devices) < 2:
        return None, "JAX was started with one CPU device"
    state = rig.start(placement=DataParallel(devices)).advance_to(12).state
    if all(_same(*np.asarray(leaf)) for leaf in jax.tree.leaves((state.params, state.opt_state))):
        return True, "12 steps under pmap on 2 devices"
    return False, "the devices' copies drift apart: average per-device values with `device_mean`"


def _cost(rig: Rig) -> tuple[bool, str]:
    gpt = Rig(rig.settings.model_copy(update={"learning_rate": 1e-4}), LANGUAGE_MODEL)
    spec = gpt.spec(gpt.settings)
    adamw = adamw_like(spec, gpt.compiler)
    timing = step_seconds([spec, adamw], gpt.compiler, gpt.placement, Control())
    seconds, adamw_seconds = timing.seconds
    name = "AdamW"
    if rig.bridged:
        name = "torch.optim.AdamW"
    return True, (
        f"on a small GPT, {1e3 * seconds:.1f} ms a step against {name}'s {1e3 * adamw_seconds:.1f} "
        f"({seconds / adamw_seconds:.2f}×), and {_state_kilobytes(gpt, spec):,.0f} kB of state "
        f"against {_state_kilobytes(gpt, adamw):,.0f}"
    )


def _state_kilobytes(rig: Rig, spec: RunSpec) -> float:
    stack = start_stack([spec], rig.compiler.step(spec, rig.placement))
    return stack.advance_to(2).state_bytes / 1e3  # PyTorch makes its state in a step
