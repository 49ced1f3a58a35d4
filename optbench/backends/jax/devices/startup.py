"""Starting JAX's devices, and choosing a placement for each run."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import jax

from optbench.backends.jax.devices import hardware, hosts
from optbench.backends.jax.devices.compile_cache import enable_compile_cache
from optbench.backends.jax.devices.hardware import cpu_cores, device_memory, device_name
from optbench.backends.jax.devices.placement import DataParallel, Placement, Sharded, Traits
from optbench.backends.options import Options
from optbench.common.errors import InputError, logger
from optbench.recipe.schema import Train

_MAX_CPU_JOBS = 16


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
    alone = not options.coordinator
    simulated = options.devices or (options.model_shards if alone else 1)
    # Only the first host writes JAX's cache. On a second launch it would load a program that the
    # others are compiling, and on GPUs they would wait for its share of the autotuning.
    configure_jax(simulated, shared=simulated == 1 and alone, cache=alone)


def _start(options: Options) -> list[Any]:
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
    """The devices of one command, and the rule that shares them among its runs."""

    def __init__(self, options: Options, devices: Sequence[Any], memory: int | None) -> None:
        self.options, self.all = options, list(devices)
        self.traits = Traits(memory, options.deterministic)
        self.leads = jax.process_index() == 0
        self._too_large_for_one = False
        if len(self.all) % options.model_shards:
            message = f"{options.model_shards} shards do not divide {len(self.all)} devices"
            raise InputError(message, "change --model-shards or --devices")

    @classmethod
    def start(cls, options: Options) -> "Devices":
        """This machine's, and those of any other hosts."""
        found = _start(options)
        memory = device_memory(jax.local_devices()[: options.devices])
        if options.coordinator:
            memory = hosts.least(memory)
        chose_cpu = os.environ.get("JAX_PLATFORMS") == "cpu"
        if found[0].platform == "cpu" and not chose_cpu and (gpu := hardware.gpu_file()):
            logger.warning(
                "this machine has a GPU (%s) that JAX cannot use, so training is on the CPU; "
                "`optbench doctor` says what to install",
                gpu,
            )
        return cls(options, found, memory)

    @property
    def on_cpu(self) -> bool:
        return bool(self.all[0].platform == "cpu")

    def __str__(self) -> str:
        count, name = len(self.all), device_name(self.all[0])
        if self.options.coordinator:
            return f"{count} devices on {jax.process_count()} hosts ({name})"
        if self.on_cpu:
            if count == 1:
                return name
            return f"{count} simulated devices on {name}"
        return f"{count} × {name}"

    def _one_run_each(self, runs: int) -> bool:
        options = self.options
        if options.coordinator or options.model_shards > 1 or self._too_large_for_one:
            return False
        return options.parallel == "runs" or (options.parallel == "auto" and runs >= len(self.all))

    def _on_one_device(self, runs: int) -> bool:
        return self._one_run_each(runs) or (len(self.all) == 1 and not self.options.coordinator)

    def split_instead(self, runs: int) -> bool:
        """Where it was our choice to give a run one device, give it all. Says whether it was."""
        if self.options.parallel != "auto" or len(self.all) == 1 or not self._one_run_each(runs):
            return False
        logger.info("A run does not fit one device, so each batch is split over all of them")
        self._too_large_for_one = True
        return True

    def stacks(self, runs: int) -> bool:
        """Whether runs may be stacked, in a phase of that many."""
        asked = self.options.stack
        if self._on_one_device(runs):
            # On a CPU a stack is slower than a thread for each run.
            if asked:
                return asked > 1
            return not self.on_cpu and not self.options.jobs
        if (asked or 1) > 1:
            _no_effect("--stack")
        return False

    def lanes(self, runs: int) -> int:
        """How many runs, or stacks of them, go at once in a phase of that many."""
        if not self._one_run_each(runs):
            if (self.options.jobs or 1) > 1:
                _no_effect("--jobs")
            return 1
        alone = self.on_cpu and len(self.all) == 1
        # With one run per core, XLA's worker threads spend about a tenth of the time waiting.
        return self.options.jobs or (
            min(2 * cpu_cores(), _MAX_CPU_JOBS) if alone else len(self.all)
        )

    def placement(self, train: Train, runs: int, lane: int = 0) -> Placement:
        """Where a run goes. `runs` counts finished ones too, so that a resume chooses the same."""
        options, traits, micro = self.options, self.traits, train.batch_size // train.accumulate
        if self._on_one_device(runs):
            return Placement([self.all[lane % len(self.all)]], traits)
        placement: Placement
        if options.coordinator:
            placement = hosts.AcrossHosts(self.all, options.model_shards, traits)
        elif options.model_shards > 1:
            placement = Sharded(self.all, options.model_shards, traits)
        elif options.parallel == "auto":
            count = max(n for n in range(1, len(self.all) + 1) if micro % n == 0)
            placement = (DataParallel if count > 1 else Placement)(self.all[:count], traits)
        else:
            placement = DataParallel(self.all, traits)
        if micro % placement.replicas:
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


def _no_effect(flag: str) -> None:
    logger.warning(
        "%s has no effect on these runs, as each takes all the devices; it applies under "
        "--parallel runs, on one host",
        flag,
    )
