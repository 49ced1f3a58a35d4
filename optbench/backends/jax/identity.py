"""What makes two workloads or two optimizers the same. It imports no JAX."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from optbench.backends.jax.pretrained import Start, settle_start
from optbench.backends.lengths import lasting, steps_of
from optbench.backends.locating import located
from optbench.common import credentials, limits
from optbench.common.errors import InputError, OptbenchError, describe_crash, logger
from optbench.common.metrics import PERPLEXITIES, is_plain_cross_entropy
from optbench.data.dataset import Dataset
from optbench.data.early_check import checking_early
from optbench.data.load import Datasets
from optbench.recipe import plugin_sources, plugins
from optbench.recipe.resolved import Workload
from optbench.recipe.schema import RUN_LENGTHS, Component
from optbench.store.ids import content_id
from optbench.store.spec import TaskSpec

_ALIASES = {"adam": "adamw"}


class _EarlyError(Exception):
    """Carries another section's error out of the data's loading."""


def identify_workload(
    workload: Workload, datasets: Datasets, try_out: Callable[[Workload, TaskSpec, Dataset], int]
) -> TaskSpec:
    """Load the workload's data, and return its task with its length and its id.

    `try_out` builds the model and counts its parameters. It is given stand-in data first, if the
    real data will take long to prepare.
    """
    start = None
    if workload.init_from:
        with located(workload, "init_from"):
            start = settle_start(workload, workload.init_from)
        workload = replace(workload, model=start.model)
        for warning in start.warnings:
            logger.warning("%s: %s", workload.name, warning)

    def check_early(stand_in: Dataset) -> None:
        try:
            try_out(workload, _task_without_length(workload, stand_in, start), stand_in)
        except InputError as error:
            raise _EarlyError from error

    try:
        with checking_early(check_early):
            dataset = _load_data(workload, datasets)
    except _EarlyError as early:
        raise early.__cause__ or early from None
    _check_sizes(workload, dataset)
    task = _task_without_length(workload, dataset, start)
    warnings = [*datasets.warnings[dataset.fingerprint], *task.warnings]
    task = task.model_copy(update={"warnings": warnings})
    steps = steps_of(workload, task, lambda: try_out(workload, task, dataset))
    return lasting(workload, task, steps)


def _load_data(workload: Workload, datasets: Datasets) -> Dataset:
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
    train = workload.train
    with located(workload, "train", "batch_size"):
        if train.batch_size > len(dataset.train) and train.order != "random":
            message = f"the training split has only {len(dataset.train):,} examples"
            raise InputError(message, "lower `train.batch_size`, or set `train.order: random`")
    weights = getattr(dataset.val, "weights", None)
    with located(workload, "train", "eval_examples"):
        if weights is not None and not weights[: train.eval_examples].any():
            message = f"the first {train.eval_examples:,} validation examples have no weight"
            raise InputError(message, "raise `train.eval_examples`, or remove it")


def _task_without_length(workload: Workload, dataset: Dataset, start: Start | None) -> TaskSpec:
    """The task with a single step, and with its family in the place of its id."""
    metrics = {}
    for name, metric in workload.metrics.items():
        metrics[name] = Component(type=metric.type, **metric.arguments)
    identities = _identify_parts(workload, metrics)
    warnings = []
    if start:
        identities["init_from"] = start.digest
        warnings = start.warnings
    loss_gives_perplexity = _loss_gives_perplexity(workload, dataset.tokens_per_example)
    task = TaskSpec(
        id="",
        data=workload.data,
        fingerprint=dataset.fingerprint,
        model=workload.model,
        loss=workload.loss,
        roles=workload.roles,
        init_from=workload.init_from,
        warnings=warnings,
        metrics=metrics,
        perplexity=workload.metric in PERPLEXITIES or loss_gives_perplexity,
        selection=workload.selection,
        train=workload.train,
        mup_base=_mup_base(workload),
        steps=1,
        steps_per_epoch=max(len(dataset.train) // workload.train.batch_size, 1),
        tokens_per_example=dataset.tokens_per_example,
        identities=identities,
    )
    family = family_id(workload, task, credentials.IN_USE.hidden)
    return task.model_copy(update={"id": family, "family": family})


def _identify_parts(workload: Workload, metrics: dict[str, Component]) -> dict[str, str]:
    """The identities of the model, the loss and the metrics, by their places in the recipe."""
    parts = {"model": workload.model, "loss": workload.loss}
    for name, metric in metrics.items():
        parts[f"metrics.{name}"] = metric
    identities = {}
    for section, part in parts.items():
        with located(workload, *section.split(".")):
            identities[section] = plugins.identity(part.type)
        credentials.IN_USE.add({**part.arguments, "type": identities[section]})
    return identities


def _mup_base(workload: Workload) -> dict[str, Any]:
    """Nothing for the base model. It is the same with and without μP, so the two share runs."""
    arguments = workload.model.arguments
    for key, base_value in workload.mup_base.items():
        if key not in arguments or arguments[key] != base_value:
            return workload.mup_base
    return {}


def _loss_gives_perplexity(workload: Workload, tokens_per_example: int | None) -> bool:
    return bool(tokens_per_example) and is_plain_cross_entropy(workload.loss.model_dump())


def family_id(workload: Workload, task: TaskSpec, hide: Callable[[Any], Any]) -> str:
    """Shared by the tasks that differ only in length. `hide` takes the secrets out of settings."""
    parts = {}
    for section, part in {"model": task.model, **task.scorers}.items():
        parts[section] = hide({**part.arguments, "type": task.identities[section]})
    # Defaults are left out, so that a key added by a later release changes no id.
    train = task.train.model_dump(exclude_defaults=True, exclude={*RUN_LENGTHS, "eval_every"})
    hashed = [task.fingerprint, parts.pop("model"), parts.pop("loss"), train]
    if workload.roles:
        hashed.append(list(workload.roles.items()))

    extras = parts  # only the metrics are left
    if task.mup_base:
        extras["mup"] = task.mup_base
    # Runs that were stored without a perplexity still count where their loss gives it.
    if task.perplexity and not _loss_gives_perplexity(workload, task.tokens_per_example):
        extras["perplexity"] = True
    if task.init_from:
        extras["init_from"] = [task.identities["init_from"], sorted(task.init_from.new)]
    if task.train.select == "best" or task.train.patience:
        extras["selection"] = workload.selection
    if extras:
        hashed.append(extras)
    return content_id(*hashed)


def identify_optimizer(workload: Workload, label: str) -> str:
    """A built-in's name, or the digest of a plug-in's source."""
    settings = workload.optimizers[label].settings
    with located(workload, "optimizers", label):
        identity = plugins.identity(_ALIASES.get(settings["type"], settings["type"]))
    credentials.IN_USE.add({**settings, "type": identity})
    return identity
