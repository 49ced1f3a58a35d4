"""Starting JAX's devices, and choosing a placement for each run."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import jax

from optbench.backends.jax.devices import hardware, hosts
from optbench.backends.jax.devices.compile_cache import enable_compile_cache
from optbench.backends.jax.devices.cudnn import warn_of_clash
from optbench.backends.jax.devices.hardware import cpu_cores, device_memory, device_name
from optbench.backends.jax.devices.placement import DataParallel, Placement, Sharded, Traits
from optbench.backends.jobs import Resources
from optbench.backends.options import Options
from optbench.common.errors import InputError, logger
from optbench.recipe.schema import Train

_MAX_CPU_JOBS = 16
_NO_EFFECT = (
    "has no effect on these runs, as each takes all the devices; it applies under "
    "--parallel runs, on one host"
)


def configure_jax(cpu_devices: int, shared: bool = False, cache: bool = True) -> None:
    """Settings that JAX reads when it starts. With `shared`, threads will share one CPU device."""
    if cpu_devices > 1:
        # Refused once JAX has started, as in a notebook; callers count the devices they get.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cpu_devices)
    if shared:
        # A call then runs in the thread that made it, so runs overlap yet compile only once.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if cache:
        enable_compile_cache()


def configure_for(options: Options) -> None:
    """Have JAX take its devices from the options. It does only if nothing has used it before."""
    if options.coordinator:
        # Only the first host writes JAX's cache. On a second launch it would load a program that
        # the others are compiling, and on GPUs they would wait for its share of the autotuning.
        configure_jax(options.devices or 1, cache=False)
    else:
        simulated = options.devices or options.model_shards
        configure_jax(simulated, shared=simulated == 1)


def _start(options: Options) -> list[Any]:
    """Start JAX, and return the devices that the options ask for."""
    configure_for(options)
    if options.coordinator:
        hosts.join(options.coordinator, options.hosts, options.host_id)
        return list(jax.devices())
    available = jax.local_devices()
    if options.devices and options.devices > len(available):
        message = f"{options.devices} devices were asked for, and JAX has {len(available)}"
        hint = "ask for fewer; on a CPU, ask before anything else in the process uses JAX"
        raise InputError(message, hint)
    return available[: options.devices]


class Devices:
    """The devices of one command, and the rule that shares them among its runs.

    `runs` is always the size of a whole phase. It counts finished runs too, so that a resumed
    study chooses the same.
    """

    def __init__(self, options: Options, devices: Sequence[Any], memory: int | None) -> None:
        self.options = options
        self.all = list(devices)
        self.traits = Traits(memory, options.deterministic)
        self.leads = jax.process_index() == 0
        self._too_large_for_one = False
        if len(self.all) % options.model_shards:
            message = f"{options.model_shards} shards do not divide {len(self.all)} devices"
            raise InputError(message, "change --model-shards or --devices")

    @classmethod
    def start(cls, options: Options) -> "Devices":
        """This machine's, and those of any other hosts."""
        warn_of_clash()  # first, since the clash can crash JAX as it starts
        found = _start(options)
        memory = device_memory(jax.local_devices()[: options.devices])
        if options.coordinator:
            memory = hosts.least(memory)
        chose_cpu = os.environ.get("JAX_PLATFORMS") == "cpu"
        if found[0].platform == "cpu" and not chose_cpu and hardware.gpu_file():
            logger.warning(
                "this machine has a GPU (%s) that JAX cannot use, so training is on the CPU; "
                "`optbench doctor` says what to install",
                hardware.gpu_file(),
            )
        return cls(options, found, memory)

    @property
    def on_cpu(self) -> bool:
        return bool(self.all[0].platform == "cpu")

    def __str__(self) -> str:
        count = len(self.all)
        name = device_name(self.all[0])
        if self.options.coordinator:
            return f"{count} devices on {jax.process_count()} hosts ({name})"
        if not self.on_cpu:
            return f"{count} × {name}"
        if count == 1:
            return name
        return f"{count} simulated devices on {name}"

    def _one_run_each(self, runs: int) -> bool:
        options = self.options
        if options.coordinator or options.model_shards > 1 or self._too_large_for_one:
            return False
        return options.parallel == "runs" or (options.parallel == "auto" and runs >= len(self.all))

    def _on_one_device(self, runs: int) -> bool:
        return self._one_run_each(runs) or (len(self.all) == 1 and not self.options.coordinator)

    def split_instead(self, runs: int) -> None:
        """Where it was our choice to give a run one device, give it all from now on."""
        if self.options.parallel == "auto" and len(self.all) > 1 and self._one_run_each(runs):
            logger.info("A run does not fit one device, so each batch is split over all of them")
            self._too_large_for_one = True

    def resources(self, runs: int) -> Resources:
        """How a phase of that many runs shares the devices."""
        options = self.options
        unused_flags = []
        stack = options.stack
        if not self._on_one_device(runs):
            if stack not in (None, 1):
                unused_flags.append("--stack")
            stack = 1
        elif stack is None and (self.on_cpu or options.jobs):
            stack = 1  # on a CPU a stack is slower than a thread for each run
        places = len(self.all)
        if not self._one_run_each(runs):
            places = 1
            if options.jobs not in (None, 1):
                unused_flags.append("--jobs")
        return Resources(
            name=str(self),
            slots=self.lanes(runs),
            places=places,
            on_accelerators=self.traits.memory is not None,
            stack=stack,
            warnings=tuple(f"{flag} {_NO_EFFECT}" for flag in unused_flags),
        )

    def lanes(self, runs: int) -> int:
        """How many runs, or stacks of them, go at once in a phase of that many."""
        if not self._one_run_each(runs):
            return 1
        if self.options.jobs:
            return self.options.jobs
        if self.on_cpu and len(self.all) == 1:
            # With one run per core, XLA's worker threads spend about a tenth of the time waiting.
            return min(2 * cpu_cores(), _MAX_CPU_JOBS)
        return len(self.all)

    def placement(self, train: Train, runs: int, lane: int = 0) -> Placement:
        """Where a run goes. Raises `InputError` if its batches do not divide among the devices."""
        if self._on_one_device(runs):
            return Placement([self.all[lane % len(self.all)]], self.traits)
        micro_batch = train.batch_size // train.accumulate
        placement = self._shared_placement(micro_batch)
        if micro_batch % placement.replicas:
            split = ""
            if train.accumulate > 1:
                split = f" in {train.accumulate} micro-batches"
            raise InputError(
                f"a batch of {train.batch_size}{split} does not divide among "
                f"{placement.replicas} devices",
                f"make `train.batch_size` a multiple of {placement.replicas * train.accumulate}, "
                "or use --parallel runs",
            )
        return placement

    def _shared_placement(self, micro_batch: int) -> Placement:
        """The placement of a run that has all the devices to itself."""
        options = self.options
        if options.coordinator:
            return hosts.AcrossHosts(self.all, options.model_shards, self.traits)
        if options.model_shards > 1:
            return Sharded(self.all, options.model_shards, self.traits)
        if options.parallel != "auto":
            return DataParallel(self.all, self.traits)
        count = max(count for count in range(1, len(self.all) + 1) if micro_batch % count == 0)
        if count == 1:
            return Placement(self.all[:1], self.traits)
        return DataParallel(self.all[:count], self.traits)
