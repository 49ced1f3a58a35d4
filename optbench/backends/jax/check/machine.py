"""Testing this machine's devices: short runs in every form, against the CPU's numbers."""

import functools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from optbench.backends.jax.check.installation import driver_and_plugin
from optbench.backends.jax.check.outcome import Finding, Outcome, attempt
from optbench.backends.jax.check.rig import Rig, stored_checkpoint
from optbench.backends.jax.devices import fused_attention
from optbench.backends.jax.devices.compile_cache import repairing_cache
from optbench.backends.jax.devices.hardware import device_memory, device_name
from optbench.backends.jax.devices.placement import DataParallel, Placement, Sharded, Traits
from optbench.backends.jax.devices.stacked import Stacked
from optbench.backends.jax.devices.startup import configure_jax
from optbench.backends.jax.devices.topology import keep_libtpu_offline
from optbench.backends.jax.models.kernels import Attention
from optbench.backends.jax.training.stack import Stack
from optbench.common.errors import InputError, describe_crash
from optbench.common.phrases import size
from optbench.data.load import Datasets
from optbench.data.memory import total_memory
from optbench.recipe.schema import OptimizerSettings

_CNN = {
    "data": {"type": "digits", "crop": 1, "flip": True},
    "model": {"type": "cnn", "channels": [8], "hidden": [], "batch_norm": True},
    "batch_size": 32,
}
_GPT = {"data": "prose", "model": {"type": "gpt", "layers": 1, "heads": 1}, "batch_size": 16}
# Adam would hide a gradient of the wrong size.
_SGD = OptimizerSettings.model_validate({"type": "sgd", "learning_rate": 0.05, "momentum": 0.9})
_STEPS = 8
_STACK = 4
# Of the distance that the weights move. Each is several times what rounding gives on a CPU.
_TOLERANCES = {"float32": 0.005, "bfloat16": 0.1, "float16": 0.03}


def check_machine() -> Iterator[Outcome]:
    """Each check's outcome as it becomes known."""
    keep_libtpu_offline()
    chosen = os.environ.get("JAX_PLATFORMS")
    if chosen and "cpu" not in chosen:
        jax.config.update("jax_platforms", f"{chosen},cpu")
    configure_jax(cpu_devices=2)
    try:
        machine = _Machine(jax.local_devices())
    except InputError:
        raise
    except Exception as error:
        yield Outcome("devices", False, describe_crash(error))
        yield attempt("driver and plug-in", lambda: driver_and_plugin(None))
        return
    checks: dict[str, Callable[[], Finding]] = {
        "devices": machine.devices,
        "driver and plug-in": lambda: driver_and_plugin(machine.one.platform),
        "one device": lambda: machine.agrees(machine.one),
        "a stack of runs": lambda: machine.agrees(machine.stacked),
        "batches split by pmap": lambda: machine.agrees_on_several(DataParallel),
        "weights split on a mesh": lambda: machine.agrees_on_several(Sharded, 2),
        "bfloat16": lambda: machine.agrees_in("bfloat16"),
        "float16": lambda: machine.agrees_in("float16"),
        "fused attention": machine.fuses,
        "resume": machine.resumes,
        "throughput": machine.throughput,
    }
    with repairing_cache():
        for name, check in checks.items():
            yield attempt(name, check)


def _moved(rig: Rig, placement: Placement) -> np.ndarray:
    """How the last run's weights change over a few steps. Its neighbours have other seeds."""
    specs = [rig.spec(rig.settings, seed) for seed in reversed(range(placement.width))]
    # An accelerator multiplies float32 with fewer digits unless it is told otherwise.
    matmul_precision = "default"
    if specs[0].task.train.precision == "float32":
        matmul_precision = "highest"
    with jax.default_matmul_precision(matmul_precision):
        stack = Stack(specs, rig.compiler.step(specs[0], placement))
        before = stack.checkpoints()[-1]
        after = stack.advance_to(_STEPS).checkpoints()[-1]
    names = [name for name in after if name.startswith("params")]
    return np.concatenate([(after[name] - before[name]).ravel() for name in names])


class _Machine:
    """Each public method is one check."""

    def __init__(self, devices: list[Any]) -> None:
        self._all = devices
        self._memory = device_memory(devices)
        self._datasets = Datasets()
        # With a memory, even a CPU keeps the data, which tests the batches that are made there.
        self._traits = Traits(self._memory or total_memory())
        self.one = Placement(devices[:1], self._traits)
        self.stacked = Stacked(self.one, _STACK)
        self._rigs = {"CNN": self._rig(_CNN), "GPT": self._rig(_GPT)}
        cpu = Placement(jax.devices("cpu")[:1])
        self._expected = functools.cache(lambda name: _moved(self._rigs[name], cpu))

    def _rig(self, workload: dict[str, Any], settings: OptimizerSettings = _SGD) -> Rig:
        return Rig(settings, workload, self._datasets)

    def devices(self) -> Finding:
        name = device_name(self._all[0])
        if self.one.platform == "cpu":
            return True, f"{name}, as {len(self._all)} simulated devices"
        memory = ""
        if self._memory:
            memory = f", with {size(self._memory)} for JAX on each"
        runtime = " ".join(self._all[0].client.platform_version.split())
        return True, f"{len(self._all)} × {name}{memory} ({runtime})"

    def _compare(self, rigs: dict[str, Rig], placement: Placement, precision: str) -> Finding:
        """Whether a few steps on this placement move the weights as the CPU's float32 does."""
        errors = {}
        for name, rig in rigs.items():
            found = _moved(rig, placement)
            expected = self._expected(name)
            errors[name] = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        limit = _TOLERANCES[precision]
        figures = " and ".join(f"{error:.1g} for a {name}" for name, error in errors.items())
        detail = f"{_STEPS} steps differ from the CPU's float32 by {figures} (limit {limit:g})"
        return all(error <= limit for error in errors.values()), detail

    def agrees(self, placement: Placement) -> Finding:
        return self._compare(self._rigs, placement, "float32")

    def agrees_on_several(self, kind: Any, *shards: int) -> Finding:
        if len(self._all) < 2:
            return None, "it needs two devices"
        count = max(n for n in (2, 4, 8) if n <= len(self._all))
        passed, detail = self.agrees(kind(self._all[:count], *shards, self._traits))
        return passed, f"on {count} devices, {detail}"

    def agrees_in(self, precision: str) -> Finding:
        workload = {**_GPT, "precision": precision}
        if precision == "float16":
            workload["loss_scale"] = 1024  # low enough never to skip a step
        return self._compare({"GPT": self._rig(workload)}, self.one, precision)

    def fuses(self) -> Finding:
        reason = fused_attention.why_not(self.one)
        if reason:
            return None, reason
        attention = Attention(1024, 64, True, jnp.dtype("bfloat16"))
        error = fused_attention.disagreement(self._all[0], attention)
        detail = f"cuDNN differs from the plain form by {error:.1g}"
        if not error <= fused_attention.TOLERANCE:
            return False, f"{detail}; set OPTBENCH_FUSED_ATTENTION=0"
        sophia = OptimizerSettings(type="sophia_h", learning_rate=1e-3)
        moved = _moved(self._rig({**_GPT, "precision": "bfloat16"}, sophia), self.stacked)
        if np.isfinite(moved).all():
            return True, f"{detail}, and a stack of Sophia-H runs trains"
        return False, f"{detail}, and a stack of Sophia-H runs fails"

    def resumes(self) -> Finding:
        placement = Placement(self._all[:1], self._traits._replace(deterministic=True))
        rig = self._rigs["GPT"]
        checkpoint = stored_checkpoint(rig.start(placement=placement).advance_to(3))
        resumed = rig.start(placement=placement)
        resumed.restore({resumed.runs[0]: checkpoint})
        restored = resumed.runs[0].step == 3
        found = resumed.advance_to(_STEPS).checkpoints()[0]
        expected = rig.start(placement=placement).advance_to(_STEPS).checkpoints()[0]
        if restored and all(found[name].tobytes() == expected[name].tobytes() for name in expected):
            return True, "under --deterministic, a resumed run equals an unbroken one"
        return False, "under --deterministic, a resumed run differs from an unbroken one"

    def throughput(self) -> Finding:
        if self.one.platform == "cpu":
            side = 1024
            dtype = "float32"
        else:
            side = 8192
            dtype = "bfloat16"
        flops = _product_flops(self._all[0], side, dtype)
        rig = self._rig(_GPT)
        alone = _tokens_per_second(rig, self.one)
        stacked = _tokens_per_second(rig, self.stacked)
        return True, (
            f"{flops / 1e9:,.0f} GFLOP/s in {dtype}; a tiny GPT takes {alone:,.0f} tokens a second "
            f"alone, and {stacked:,.0f} in a stack of {_STACK}"
        )


def _product_flops(device: Any, side: int, dtype: str) -> float:
    """The operations per second of a product of square matrices, as the median of nine."""
    matrix = jnp.full((side, side), 1 / side, dtype, device=device)
    seconds = []
    for _ in range(9):
        began = time.perf_counter()
        (matrix @ matrix).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 / statistics.median(seconds)


def _tokens_per_second(rig: Rig, placement: Placement) -> float:
    """Of all the runs that the placement trains together, after a first step that compiles."""
    spec = rig.spec(rig.settings)
    stack = Stack([spec] * placement.width, rig.compiler.step(spec, placement))
    first_seconds = stack.advance_to(1).runs[0].seconds
    run = stack.advance_to(spec.task.steps).runs[0]
    tokens = placement.width * (run.step - 1) * stack.compiled.task.predictions_per_batch
    return tokens / (run.seconds - first_seconds)
