"""The checks that build the model and the optimizers, made before any training."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from optbench.backends.faults import is_objection
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.optim.interface import is_pytorch
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.task import Task
from optbench.backends.locating import located
from optbench.backends.options import Options
from optbench.backends.running import running, trying
from optbench.common.errors import InputError, OptbenchError, describe_crash, logger, suggest
from optbench.common.grouping import grouped
from optbench.data.dataset import Dataset
from optbench.recipe.resolved import Workload
from optbench.store.spec import RunSpec, TaskSpec


@contextlib.contextmanager
def _crashes_deferred() -> Iterator[None]:
    """A plug-in's crash is left to fail its own runs, so that the others still train."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit):
        logger.debug("a plug-in failed before training", exc_info=True)


def check_runs(
    compiler: Compiler, workload: Workload, task: TaskSpec, specs: Sequence[RunSpec]
) -> None:
    """Raise `InputError`, with file and line, for a setting that cannot work."""
    with _crashes_deferred():
        with located(workload), running(f"the model of {workload.name}"):
            built = compiler.task(task)
        _check_metric(workload, built)
        for runs in grouped(specs, lambda spec: spec.label):
            with located(workload, "optimizers", runs[0].label):
                _check_optimizer(compiler, runs)


def check_sharding(workload: Workload, specs: Sequence[RunSpec], options: Options) -> None:
    """Refuse a PyTorch class, if a flag would spread its weights over several devices."""
    if options.coordinator:
        flag = "--coordinator"
    elif options.model_shards > 1:
        flag = "--model-shards"
    else:
        return
    for spec in specs:
        with _crashes_deferred(), located(workload, "optimizers", spec.label):
            if is_pytorch(optimizer_function(spec.optimizer.type, spec.identity)):
                message = f"a PyTorch class needs all the weights on one device, unlike {flag}"
                raise InputError(message, f"drop {flag}, or leave this optimizer out with --only")


def try_out_model(workload: Workload, spec: TaskSpec, data: Dataset) -> int:
    """Make the checks that need only the shape of the data, and return the model's size."""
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


def first_accepted(compiler: Compiler, specs: Iterable[RunSpec]) -> RunSpec:
    """The first run whose values the optimizer takes. If none, raises the first one's error."""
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


def _check_metric(workload: Workload, task: Task) -> None:
    measured = ["train_loss"]
    measured += [f"val_{name}" for name in task.metrics]
    if task.dataset.test is not None:
        measured += [f"test_{name}" for name in task.metrics]
    if workload.metric not in measured:
        message = f"this workload does not measure `{workload.metric}`"
        hint = suggest(workload.metric, measured)
        raise InputError(message, hint, workload.source.where("metric"))


def _check_optimizer(compiler: Compiler, specs: list[RunSpec]) -> None:
    """Build one optimizer's trials, or its first final run if it has none."""
    trials = [spec for spec in specs if spec.phase == "tune"]
    to_build = trials or specs[:1]
    objections: list[InputError] = []
    takes_traced_numbers = True
    for spec in reversed(to_build):  # so the last trial of each structure is the one built
        with _crashes_deferred(), trying(spec):
            try:
                takes_traced_numbers &= compiler.chains(spec).traced
            except InputError as error:
                if not is_objection(error):
                    raise
                objections.append(error)
    if len(objections) == len(to_build):  # otherwise they are only bad trials
        raise objections[0]
    if not takes_traced_numbers and len(trials) > 1:
        logger.info("%s cannot take traced numbers, so each trial compiles anew", specs[0].label)
