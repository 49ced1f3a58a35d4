"""What makes two workloads, two optimizers or two runs the same."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from optbench.common import credentials, limits
from optbench.common.errors import (
    InputError,
    MissingDataError,
    OptbenchError,
    describe_crash,
    logger,
)
from optbench.common.metrics import PERPLEXITIES, is_plain_cross_entropy
from optbench.data.dataset import Dataset
from optbench.data.early_check import checking_early
from optbench.data.load import Datasets
from optbench.recipe import plugin_sources, plugins
from optbench.recipe.keys import scoped
from optbench.recipe.located import Key, dotted
from optbench.recipe.resolved import Workload
from optbench.recipe.schema import RUN_LENGTHS, Component, OptimizerSettings
from optbench.recipe.spaces import substitute, tunable_floats
from optbench.store.ids import content_id
from optbench.store.spec import TaskSpec
from optbench.study.lengths import lasting, steps_of
from optbench.study.pretrained import Start, settle_start

_ALIASES = {"adam": "adamw"}


@contextlib.contextmanager
def located(workload: Workload, *path: Key) -> Iterator[None]:
    """Give the recipe's file and line to a complaint about the settings at `path`."""
    try:
        yield
    except InputError as error:
        inner = [part for part in getattr(error, "key", "").split(".") if part]
        section = dotted(path or inner[:1])
        if error.where:
            message = f"{error.where}: {error.message}"
        else:
            message = error.message
        where = workload.source.where(*path, *inner)
        hint = scoped(error.hint, workload.name, workload.source)
        if isinstance(error, MissingDataError):
            kind = MissingDataError
        else:
            kind = InputError
        raise kind(f"in `{section}`: {message}", hint, where) from None


def _identify(workload: Workload, section: str, component: Component) -> str:
    with located(workload, *section.split(".")):
        kind = plugins.identity(component.type)
    credentials.IN_USE.add({**component.arguments, "type": kind})
    return kind


class _EarlyError(Exception):
    """Carries another section's error out of the data's loading."""


def identify_workload(
    workload: Workload, datasets: Datasets, try_out: Callable[[Workload, TaskSpec, Dataset], int]
) -> TaskSpec:
    """`try_out` builds the model and counts its parameters.

    It is given stand-in data first, if the real data will take long to prepare.
    """
    start = None
    if workload.init_from:
        with located(workload, "init_from"):
            start = settle_start(workload, workload.init_from)
        workload = replace(workload, model=start.model)
        for doubt in start.doubts:
            logger.warning("%s: %s", workload.name, doubt)

    def rehearsal(stand_in: Dataset) -> None:
        try:
            try_out(workload, _task(workload, stand_in, start), stand_in)
        except InputError as error:
            raise _EarlyError from error

    try:
        with checking_early(rehearsal):
            dataset = _dataset(workload, datasets)
    except _EarlyError as early:
        raise early.__cause__ or early from None
    _check_sizes(workload, dataset)
    task = _task(workload, dataset, start)
    return lasting(
        workload, task, steps_of(workload, task, lambda x: try_out(workload, x, dataset))
    )


def _dataset(workload: Workload, datasets: Datasets) -> Dataset:
    credentials.IN_USE.add(workload.data.model_dump())
    with located(workload, "data"):
        try:
            with limits.within_memory(workload.data.type, limits.FEWER_EXAMPLES):
                return datasets.get(workload.data, workload.model)
        except (Exception, SystemExit) as error:
            if isinstance(error, OptbenchError) or not plugin_sources.is_plugin(workload.data.type):
                raise
            raise OptbenchError(f"the data plug-in failed: {describe_crash(error)}") from error


def _check_sizes(workload: Workload, dataset: Dataset) -> None:
    train, weights = workload.train, getattr(dataset.val, "weights", None)
    with located(workload, "train", "batch_size"):
        if train.batch_size > len(dataset.train) and train.order != "random":
            message = f"the training split has only {len(dataset.train):,} examples"
            raise InputError(message, "lower `train.batch_size`, or set `train.order: random`")
    with located(workload, "train", "eval_examples"):
        if weights is not None and not weights[: train.eval_examples].any():
            message = f"the first {train.eval_examples:,} validation examples have no weight"
            raise InputError(message, "raise `train.eval_examples`, or remove it")


def _task(workload: Workload, dataset: Dataset, start: Start | None) -> TaskSpec:
    """All but its length and its id."""
    train, weights = workload.train, start and start.digest
    # The base model is the same with and without μP, so the two share their runs.
    given = workload.model.arguments
    is_base = all(key in given and given[key] == x for key, x in workload.mup_base.items())
    metrics = {name: Component(type=x.type, **x.arguments) for name, x in workload.metrics.items()}
    parts = {"model": workload.model, "loss": workload.loss}
    parts |= {f"metrics.{name}": metric for name, metric in metrics.items()}
    identities = {section: _identify(workload, section, part) for section, part in parts.items()}
    follows = _loss_gives_perplexity(workload, dataset.tokens_per_example)
    task = TaskSpec(
        id="",
        data=workload.data,
        fingerprint=dataset.fingerprint,
        model=workload.model,
        loss=workload.loss,
        roles=workload.roles,
        init_from=workload.init_from,
        doubts=start.doubts if start else [],
        metrics=metrics,
        perplexity=workload.metric in PERPLEXITIES or follows,
        selection=workload.selection,
        train=train,
        mup_base={} if is_base else workload.mup_base,
        steps=1,
        steps_per_epoch=max(len(dataset.train) // train.batch_size, 1),
        tokens_per_example=dataset.tokens_per_example,
        identities=identities | ({"init_from": weights} if weights else {}),
    )
    family = family_id(workload, task, credentials.IN_USE.hidden)
    return task.model_copy(update={"id": family, "family": family})


def _loss_gives_perplexity(workload: Workload, tokens_per_example: int | None) -> bool:
    return bool(tokens_per_example) and is_plain_cross_entropy(workload.loss.model_dump())


def family_id(workload: Workload, task: TaskSpec, hide: Callable[[Any], Any]) -> str:
    """Shared by the tasks that differ only in length. `hide` takes the secrets out of settings."""
    train, start = task.train, task.init_from
    parts = {
        section: hide({**part.arguments, "type": task.identities[section]})
        for section, part in {"model": task.model, **task.scorers}.items()
    }
    model, loss = parts.pop("model"), parts.pop("loss")
    # Runs that were stored without a perplexity still count where their loss gives it.
    follows = _loss_gives_perplexity(workload, task.tokens_per_example)
    # Defaults are left out, so that a key added by a later release changes no id.
    extras = {
        **parts,
        "mup": task.mup_base,
        "perplexity": task.perplexity and not follows,
        "init_from": start and [task.identities["init_from"], sorted(start.new)],
        "selection": (train.select == "best" or train.patience) and workload.selection,
    }
    extras = {key: value for key, value in extras.items() if value}
    return content_id(
        task.fingerprint,
        model,
        loss,
        train.model_dump(exclude_defaults=True, exclude={*RUN_LENGTHS, "eval_every"}),
        *([list(workload.roles.items())] if workload.roles else []),
        *([extras] if extras else []),
    )


def identify_type(workload: Workload, label: str) -> str:
    settings = workload.optimizers[label].settings
    with located(workload, "optimizers", label):
        kind = plugins.identity(_ALIASES.get(settings["type"], settings["type"]))
    credentials.IN_USE.add({**settings, "type": kind})
    return kind


def stated(settings: OptimizerSettings, kind: str) -> dict[str, Any]:
    return {**settings.model_dump(exclude_defaults=True), "type": kind}


def hashed_settings(settings: OptimizerSettings, kind: str) -> dict[str, Any]:
    """An optimizer's settings as they enter an id, given `identify_type`'s answer.

    Ids are shared, and a guess of a secret could be tested against one that hashed it.
    """
    hidden: dict[str, Any] = credentials.IN_USE.hidden(stated(settings, kind))
    return hidden


def cost_id(task: str, optimizer: dict[str, Any]) -> str:
    """Equal for runs whose steps cost the same, because they differ only in real numbers."""
    return content_id(task, substitute(optimizer, dict.fromkeys(tunable_floats(optimizer))))
