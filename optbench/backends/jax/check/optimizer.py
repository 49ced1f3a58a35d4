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
from optbench.backends.jax.training.chains import StateChangeError, seed_key, stand_in_extras
from optbench.backends.jax.training.precision import all_finite
from optbench.backends.jax.training.start import start_stack
from optbench.backends.jax.training.timing import adamw_like, step_seconds
from optbench.common.errors import InputError, describe_crash
from optbench.recipe import plugins
from optbench.recipe.schema import OptimizerSettings

_RATES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_STEPS = 60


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
    slow = "; it branches on a hyperparameter, so each trial will compile anew"
    bridge = chains.bridge
    if bridge:
        yield Outcome("runs on JAX's gradients", True, "; ".join(bridge.description))
    else:
        detail = "structure, shapes and dtypes" + ("" if chains.traced else slow)
        yield Outcome(name, True, detail)
    checks: dict[str, Callable[[Rig], Finding]] = {
        "descends": _descends,
        "finite on zero gradients": _finite_on_zero_gradients,
        "survives a checkpoint": _survives_a_checkpoint,
        "every setting has an effect": _every_setting_matters,
        "replicas stay equal": _replicas_stay_equal,
        **({"cost": _cost} if cost else {}),
    }
    for name, check in checks.items():
        yield attempt(name, functools.partial(check, rig))


def _descends(rig: Rig) -> tuple[bool, str]:
    start = rig.loss(0)
    losses = {rate: rig.loss(_STEPS, learning_rate=rate) for rate in _RATES}
    rate = min(losses, key=lambda rate: losses[rate] if math.isfinite(losses[rate]) else math.inf)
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
    finite, moved = (_flat_through_pytorch if rig.bridged else _flat_in_jax)(rig)
    if finite:
        hidden = moved > 0 and not (rig.settings.weight_decay or rig.settings.l2)
        note = "; but the weights moved, so a library's default decay may be on: pass it 0"
        return True, "12 steps on a flat loss" + (note if hidden else "")
    return False, "NaN or infinity on a flat loss: add an epsilon wherever you divide by a norm"


def _flat_through_pytorch(rig: Rig) -> tuple[Any, Any]:
    end = Subject(rig.settings, curvature=0).weights([optax.tree.zeros_like(START)] * 12)[-1]
    return all_finite(end), optax.tree.norm(optax.tree.sub(end, START))


def _flat_in_jax(rig: Rig) -> tuple[Any, Any]:
    """Whether all stays finite on a flat loss, and how far the weights move."""
    chains = rig.chains()

    def flat(params: Any) -> jax.Array:
        return 0 * optax.tree.sum(params)

    def train(params: Any) -> tuple[jax.Array, jax.Array]:
        chain, zeros = chains.chain(seed_key(0), {}), optax.tree.zeros_like(params)
        extras = stand_in_extras(flat, params, zeros)

        def step(_: int, carry: Any) -> Any:
            updates, state = chain.update(zeros, carry[1], carry[0], **extras)
            return optax.apply_updates(carry[0], updates), state

        after = jax.lax.fori_loop(0, 12, step, (params, chain.init(params)))
        return all_finite(after), optax.tree.norm(optax.tree.sub(after[0], params))

    return jax.jit(train)(rig.start().state.params)  # type: ignore[no-any-return]


def _survives_a_checkpoint(rig: Rig) -> tuple[bool, str]:
    arrays = stored_checkpoint(rig.start().advance_to(7))
    # A rig of its own traces the optimizer again, as a new process would.
    resumed = Rig(rig.settings, datasets=rig.datasets).start()
    fits = resumed.restore({resumed.runs[0]: arrays})
    stacks = [x.advance_to(23) for x in (resumed, rig.start())]
    # PyTorch's state may share its memory in another way, and yet be the same.
    ends = [(x.weights() if rig.bridged else x.checkpoints())[0].values() for x in stacks]
    if fits and all(map(_same, *ends)):
        return True, "a resumed run equals an unbroken one"
    return False, (
        "a resumed run differs: keep all that changes in the optax state, and draw random "
        "numbers from `key`, not from NumPy or Python"
    )


def _same(a: Any, b: Any) -> bool:
    return np.asarray(a).tobytes() == np.asarray(b).tobytes()


def _every_setting_matters(rig: Rig) -> tuple[bool, str]:
    found = effects(rig).items()
    tried, idle, untried = ([k for k, v in found if v is x] for x in (True, False, None))
    if idle:
        return (
            False,
            f"changing {', '.join(idle)} changes nothing: use it in the update, or remove it",
        )
    return True, ", ".join(tried) + (f"; not tried: {', '.join(untried)}" if untried else "")


def _replicas_stay_equal(rig: Rig) -> tuple[bool | None, str]:
    devices = jax.devices("cpu")[:2]
    if len(devices) < 2:
        return None, "JAX was started with one CPU device"
    state = rig.start(placement=DataParallel(devices)).advance_to(12).state
    if all(_same(*np.asarray(leaf)) for leaf in jax.tree.leaves((state.params, state.opt_state))):
        return True, "12 steps under pmap on 2 devices"
    return False, "the devices' copies drift apart: average per-device values with `device_mean`"


def _cost(rig: Rig) -> tuple[bool, str]:
    big = Rig(rig.settings.model_copy(update={"learning_rate": 1e-4}), LANGUAGE_MODEL)
    specs = [big.spec(big.settings), adamw_like(big.spec(big.settings), big.compiler)]
    ours, theirs = step_seconds(specs, big.compiler, big.placement, Control()).seconds
    runs = (start_stack([x], big.compiler.step(x, big.placement)) for x in specs)
    sizes = [run.advance_to(2).state_bytes / 1e3 for run in runs]  # PyTorch's is made in a step
    name = "torch.optim.AdamW" if rig.bridged else "AdamW"
    return True, (
        f"on a small GPT, {1e3 * ours:.1f} ms a step against {name}'s {1e3 * theirs:.1f} "
        f"({ours / theirs:.2f}×), and {sizes[0]:,.0f} kB of state against {sizes[1]:,.0f}"
    )
