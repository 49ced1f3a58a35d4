"""The JAX backend. Each method imports JAX only when it needs it, which takes a second."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from optbench.backends.interface import Backend, OptimizerArguments, Staleness
from optbench.backends.jax import identity, remote
from optbench.backends.jax.devices import numerics
from optbench.backends.jax.staleness import JaxStaleness, installed_versions
from optbench.backends.jobs import Job, RemainingRuns, StackSizes, Worker
from optbench.backends.options import Options
from optbench.data.dataset import Dataset
from optbench.data.load import Datasets
from optbench.recipe.optimizers import OptimizerEntry
from optbench.recipe.resolved import Recipe, Workload
from optbench.recipe.schema import OptimizerSettings
from optbench.store.device_names import rounds_products
from optbench.store.spec import RunSpec, TaskSpec

if TYPE_CHECKING:
    from optbench.backends.jax.training.compiler import Compiler
    from optbench.backends.jax.training.task import Task


class JaxBackend(Backend):
    """A run is optbench's own training loop, on a recipe's data, model and optimizer."""

    timing_method = (
        "Seconds are steps times the cost of a step, which was measured on {device} after "
        "training, one run at a time: the median of several rounds in which the optimizers took "
        "turns. Compilation and evaluation are not counted."
    )
    seed_fixes = ("initial parameters", "batches")
    measures_updates = True

    def __init__(self, before_import: Callable[[], None] = lambda: None) -> None:
        super().__init__(before_import)
        self.datasets = Datasets()
        # Not the compiler's, whose tasks may yet be given another precision.
        self._planning_tasks: dict[str, Task] = {}

    @functools.cached_property
    def compiler(self) -> "Compiler":
        """Shared by the checks and the runs. Call `before_import` before it builds anything."""
        from optbench.backends.jax.training.compiler import Compiler

        return Compiler(self.datasets)

    def _ready_compiler(self) -> "Compiler":
        self.before_import()
        return self.compiler

    @classmethod
    def accepts(cls, recipe: Recipe) -> bool:
        return True

    def task(self, workload: Workload) -> TaskSpec:
        return identity.identify_workload(workload, self.datasets, self._try_out_model)

    def _try_out_model(self, workload: Workload, task: TaskSpec, data: Dataset) -> int:
        self.before_import()
        from optbench.backends.jax.preflight import try_out_model

        return try_out_model(workload, task, data)

    def former_family(self, workload: Workload, task: TaskSpec) -> str:
        return identity.family_id(workload, task, hide=lambda settings: settings)

    def optimizer_identity(self, workload: Workload, label: str) -> str:
        return identity.identify_optimizer(workload, label)

    def optimizer_arguments(self, entry: OptimizerEntry, identity: str) -> OptimizerArguments:
        self.before_import()
        from optbench.backends.jax.arguments import read_arguments

        return read_arguments(entry.settings["type"], identity)

    def with_shared_settings(
        self,
        arguments: OptimizerArguments,
        settings: OptimizerSettings,
        identity: str,
        task: TaskSpec,
    ) -> OptimizerArguments:
        from optbench.backends.jax.shared_settings import with_shared_settings
        from optbench.backends.jax.training.task import Task

        if task.id not in self._planning_tasks:
            try:
                self._planning_tasks[task.id] = Task(task, self.datasets.get(task.data, task.model))
            except (Exception, SystemExit):  # the checks before training will say why
                return arguments
        return with_shared_settings(arguments, settings, identity, self._planning_tasks[task.id])

    def check(self, workload: Workload, task: TaskSpec, specs: Sequence[RunSpec]) -> None:
        self.before_import()
        from optbench.backends.jax.preflight import check_runs

        check_runs(self.compiler, workload, task, specs)

    def check_options(self, workload: Workload, specs: Sequence[RunSpec], options: Options) -> None:
        self.before_import()
        from optbench.backends.jax.preflight import check_sharding

        check_sharding(workload, specs, options)

    def first_accepted(self, specs: Iterable[RunSpec]) -> RunSpec:
        self.before_import()
        from optbench.backends.jax.preflight import first_accepted

        return first_accepted(self.compiler, specs)

    def staleness(
        self, recipe: Recipe, specs: Sequence[RunSpec], labels: Collection[str]
    ) -> Staleness:
        return JaxStaleness(recipe, specs, labels, self._ready_compiler)

    def versions(self) -> dict[str, str]:
        return installed_versions()

    def matching_precision(self, task: TaskSpec, trained_on: Sequence[list[str]]) -> TaskSpec:
        """If any baseline was trained in full float32, the task is trained so too.

        By default a GPU multiplies float32 in TF32 and a TPU in bfloat16, which would hold back
        some optimizers against such baselines.
        """
        if all(rounds_products(devices) for devices in trained_on):
            return task
        # With a precision of the user's own choice, no baseline counts that was made without it.
        if "jax_default_matmul_precision" in numerics.unusual_settings():
            return task
        return task.model_copy(update={"full_float32": True})

    def rounds_alike(self, spec: RunSpec, devices: Sequence[str]) -> bool:
        """Products in TF32 or in 16 bits differ between kinds of device from the first step."""
        if spec.task.train.precision == "float32":
            return not rounds_products(devices)
        return all("CPU" in name for name in devices)

    def workload_details(self, task: TaskSpec) -> dict[str, Any]:
        built = self._ready_compiler().task(task)
        return {"parameters": built.parameters, "train_examples": len(built.dataset.train)}

    def optimizer_details(
        self, entry: OptimizerEntry, examples: Iterable[RunSpec]
    ) -> dict[str, Any]:
        chains = self._ready_compiler().own_chains(self.first_accepted(examples))
        from optbench.backends.jax.tensors import tensor_rows

        return {"tensors": tensor_rows(chains, entry)}

    def estimate_seconds(self, remaining: Sequence[RemainingRuns]) -> float | None:
        compiler = self._ready_compiler()
        from optbench.backends.jax.estimate import seconds_for

        return seconds_for(remaining, compiler)

    # Running.

    def worker(self, options: Options) -> contextlib.AbstractContextManager[Worker]:
        from optbench.backends.jax.worker import started_worker

        return started_worker(options, self.compiler)

    def jobs(
        self, specs: Sequence[RunSpec], phase_size: int, places: int, sizes_of: StackSizes
    ) -> list[Job]:
        from optbench.backends.jax.stacking import stacked_jobs

        return stacked_jobs(specs, phase_size, places, sizes_of, self._ready_compiler())

    def prepared(self, options: Options) -> contextlib.AbstractContextManager[object]:
        from optbench.backends.jax.devices.compile_cache import repairing_cache
        from optbench.backends.jax.devices.startup import configure_for

        configure_for(options)
        return repairing_cache()

    def leave_accelerators(self) -> dict[str, str]:
        return remote.leave_accelerators()

    def worker_environment(self, on_accelerators: bool) -> dict[str, str]:
        return remote.worker_environment(on_accelerators)

    def process_settings(self) -> dict[str, Any]:
        return numerics.unusual_settings()

    def take_on(self, settings: Mapping[str, Any]) -> None:
        numerics.apply(settings)
