"""What makes two workloads, two optimizers or two runs the same."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from optbench import limits
from optbench.data.load import Datasets
from optbench.errors import InputError, MissingDataError, OptbenchError, describe_crash
from optbench.recipe import plugin_sources, plugins
from optbench.recipe.located import Key, dotted
from optbench.recipe.resolved import Workload
from optbench.recipe.schema import Component, OptimizerSettings
from optbench.recipe.spaces import substitute, tunable_floats
from optbench.store.ids import content_id
from optbench.training.spec import TaskSpec

_ALIASES = {"adam": "adamw"}


@contextlib.contextmanager
def located(workload: Workload, *path: Key) -> Iterator[None]:
    """Give the recipe's file and line to a complaint about the settings at `path`."""
    try:
        yield
    except InputError as error:
        inner = [part for part in getattr(error, "key", "").split(".") if part]
        section = dotted(path or inner[:1])
        message = f"{error.where}: {error.message}" if error.where else error.message
        where = workload.source.where(*path, *inner)
        kind = MissingDataError if isinstance(error, MissingDataError) else InputError
        raise kind(f"in `{section}`: {message}", error.hint, where) from None


def _by_content(workload: Workload, section: str, component: Component) -> dict[str, Any]:
    with located(workload, section):
        return {**component.arguments, "type": plugins.identity(component.type)}


def identify_workload(workload: Workload, datasets: Datasets) -> TaskSpec:
    train = workload.train
    with located(workload, "data"):
        try:
            with limits.within_memory(workload.data.type, limits.FEWER_EXAMPLES):
                dataset = datasets.get(workload.data, workload.model)
        except Exception as error:
            if isinstance(error, OptbenchError) or not plugin_sources.is_plugin(workload.data.type):
                raise
            raise OptbenchError(f"the data plug-in failed: {describe_crash(error)}") from error
    with located(workload, "train", "batch_size"):
        if train.batch_size > len(dataset.train) and train.order != "random":
            message = f"the training split has only {len(dataset.train):,} examples"
            raise InputError(message, "lower `train.batch_size`, or set `train.order: random`")
    per_epoch = max(len(dataset.train) // train.batch_size, 1)
    steps = train.steps or max(
        round(train.epochs * per_epoch) if train.epochs else 1,
        math.ceil((train.examples or 0) / train.batch_size),
        1,
    )
    if steps >= 2**31:
        raise InputError(
            f"{steps:,} steps are too many", "shorten the run", workload.source.where("train")
        )
    parts = {key: _by_content(workload, key, getattr(workload, key)) for key in ("model", "loss")}
    # Defaults are left out, so that a key added by a later release changes no id.
    family = content_id(
        dataset.fingerprint,
        *parts.values(),
        train.model_dump(
            exclude_defaults=True, exclude={"steps", "epochs", "examples", "eval_every"}
        ),
        *([list(workload.roles.items())] if workload.roles else []),
    )
    return TaskSpec(
        id=content_id(family, steps, train.eval_interval(steps)),
        family=family,
        data=workload.data,
        fingerprint=dataset.fingerprint,
        model=workload.model,
        loss=workload.loss,
        roles=workload.roles,
        train=train,
        steps=steps,
        steps_per_epoch=per_epoch,
        tokens_per_example=dataset.tokens_per_example,
        identities={key: part["type"] for key, part in parts.items()},
    )


def identify_type(workload: Workload, label: str) -> str:
    kind = workload.optimizers[label].settings["type"]
    with located(workload, "optimizers", label):
        return plugins.identity(_ALIASES.get(kind, kind))


def essence(settings: OptimizerSettings, kind: str) -> dict[str, Any]:
    """An optimizer's settings as they enter an id, given `identify_type`'s answer."""
    return {**settings.model_dump(exclude_defaults=True), "type": kind}


def cost_id(task: TaskSpec, optimizer: dict[str, Any]) -> str:
    """Equal for runs whose steps cost the same, because they differ only in real numbers."""
    return content_id(task.id, substitute(optimizer, dict.fromkeys(tunable_floats(optimizer))))
