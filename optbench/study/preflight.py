"""The checks that need the model, the optimizers and the devices, made before any training."""

import contextlib
from collections.abc import Container, Iterable, Iterator, Sequence

from optbench.backends.faults import is_objection
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.interface import is_pytorch
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.task import Task
from optbench.backends.options import Options
from optbench.backends.running import running, trying
from optbench.common.errors import InputError, OptbenchError, describe_crash, logger, suggest
from optbench.data.dataset import Dataset
from optbench.launchers.executor import Executor
from optbench.recipe.resolved import Workload
from optbench.store.spec import RunSpec, TaskSpec
from optbench.study.identity import located
from optbench.study.plan import Plan
from optbench.study.search.trials import Trial


@contextlib.contextmanager
def _crashes_deferred() -> Iterator[None]:
    """A plug-in's crash is left to fail its own runs, so that the others still train."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit):
        logger.debug("a plug-in failed before training", exc_info=True)


def check_settings(plan: Plan, compiler: Compiler, trained: Container[str] = ()) -> None:
    """Raise `InputError`, with file and line, for a setting that cannot work.

    An optimizer whose first runs are among the `trained` ids has shown that it works.
    """
    planned: dict[tuple[str, str], list[RunSpec]] = {}
    for spec in plan.first_runs():
        planned.setdefault((spec.workload, spec.label), []).append(spec)
    proven = {key for key, specs in planned.items() if all(x.run_id in trained for x in specs)}
    for key, coverage in plan.coverage.items():
        # A search starts without decay, which some optimizers cannot take from the runner.
        decays = {axis.key: 0.1 for axis in coverage.axes if axis.scale == "decay"}
        if decays:
            planned[key].append(plan.spec(key, 0, Trial(0, planned[key][0].point | decays)))
    for workload in plan.recipe.workloads.values():
        with _crashes_deferred():
            with located(workload), running(f"the model of {workload.name}"):
                task = compiler.task(plan.tasks[workload.name])
            _check_metric(workload, task)
            for label in [label for label in workload.optimizers if label in plan.labels]:
                if (workload.name, label) in proven:
                    continue
                with located(workload, "optimizers", label):
                    _check_optimizer(compiler, planned[workload.name, label])


def accepted(compiler: Compiler, specs: Iterable[RunSpec]) -> RunSpec:
    """The first run whose values the optimizer does not refuse. If none, the first one's error."""
    errors: list[BaseException] = []
    for spec in specs:
        try:
            with trying(spec):
                compiler.own_chains(spec)
        except (Exception, SystemExit) as error:
            errors.append(error)
        else:
            return spec
    raise errors[0]


def check_task(workload: Workload, spec: TaskSpec, data: Dataset) -> int:
    """The checks that need only the shape of the data. Returns the model's size."""
    try:
        with located(workload):
            task = Task(spec, data)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        if workload.train.tokens_per_parameter:
            raise OptbenchError(f"{workload.name}: {describe_crash(error)}") from error
        return 0  # its runs will fail, and the others still train
    _check_metric(workload, task)
    return task.parameters


def check_devices(plan: Plan, executor: Executor, options: Options) -> None:
    if options.coordinator:
        flag = "--coordinator"
    else:
        flag = "--model-shards" * (options.model_shards > 1)
    for spec in distinct_steps([x for x in plan.first_runs() if flag and x.label in plan.labels]):
        with (
            _crashes_deferred(),
            located(plan.recipe.workloads[spec.workload], "optimizers", spec.label),
        ):
            if is_pytorch(optimizer_function(spec.optimizer.type, spec.identity)):
                message = f"a PyTorch class needs all the weights on one device, unlike {flag}"
                hint = f"drop {flag}, or leave this optimizer out with --only"
                raise InputError(message, hint)
    for workload in plan.recipe.workloads.values():
        with located(workload, "train", "batch_size"):
            for runs in filter(None, plan.sizes.values()):
                executor.check(workload.train, runs)


def check_memory(plan: Plan, executor: Executor, specs: Sequence[RunSpec]) -> None:
    """Raise `TooLargeError` if one of these runs, or a later one like it, would not fit."""
    logger.info("Compiling each optimizer's step, to see that it fits")
    for workload in plan.recipe.workloads.values():
        steps = distinct_steps([spec for spec in specs if spec.workload == workload.name])
        with located(workload, "train", "batch_size"):
            for runs in filter(None, plan.sizes.values()):
                executor.check_memory(steps, runs)


def distinct_steps(specs: Sequence[RunSpec]) -> list[RunSpec]:
    """A run for each step that these compile."""
    return list({spec.cost_id: spec for spec in specs}.values())


def _check_metric(workload: Workload, task: Task) -> None:
    splits = ["val", *(["test"] if task.dataset.test is not None else [])]
    known = ["train_loss", *(f"{split}_{name}" for split in splits for name in task.metrics)]
    if workload.metric not in known:
        message = f"this workload does not measure `{workload.metric}`"
        raise InputError(message, suggest(workload.metric, known), workload.source.where("metric"))


def _check_optimizer(compiler: Compiler, specs: list[RunSpec]) -> None:
    trials, traced = [spec for spec in specs if spec.phase == "tune"], True
    rehearsed = trials or specs[:1]
    objections: list[InputError] = []
    for spec in reversed(rehearsed):  # the last trial of each structure is rehearsed
        with _crashes_deferred(), trying(spec):
            try:
                traced &= compiler.chains(spec).traced
            except InputError as error:
                if not is_objection(error):
                    raise
                objections.append(error)
    if len(objections) == len(rehearsed):  # otherwise they are only bad trials
        raise objections[0]
    if not traced and len(trials) > 1:
        logger.info("%s cannot take traced numbers, so each trial compiles anew", specs[0].label)
