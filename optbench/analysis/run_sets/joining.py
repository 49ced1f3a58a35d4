"""Outside logs in a study's table, where the user has named the study's workload in them."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from optbench.analysis.run_sets import logged
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.common.errors import InputError, logger
from optbench.common.metrics import is_accuracy
from optbench.common.warnings import ResultWarning, warn


def attach(hosts: list[RunSet], logs: Sequence[RunSet]) -> list[tuple[RunSet, list[RunSet]]]:
    """Each study's workload with the logs that name it. The other logs follow, on their own."""
    guests: list[list[RunSet]] = [[] for _ in hosts]
    apart = []
    for log in logs:
        named = [i for i, host in enumerate(hosts) if log.name == host.name]
        named = named or [i for i, host in enumerate(hosts) if log.name in host.aliases]
        if len(named) > 1:
            raise InputError(
                f"`{log.name}` names workloads that are compared apart, in "
                f"{' and '.join(hosts[i].origin for i in named)}",
                "name only the study whose workload these logs share",
                log.origin,
            )
        if named:
            _check_labels([hosts[named[0]], *guests[named[0]]], log)
            guests[named[0]].append(log)
        else:
            apart.append(log)
    if hosts and apart:
        logger.warning(
            "%s: %s is compared apart; if it has a study's data, model and training, join them "
            "with a `workload` column that says %s, or put them in a folder of that name",
            ", ".join(dict.fromkeys(log.origin for log in apart)),
            " and ".join(f"`{log.name}`" for log in apart),
            " or ".join(dict.fromkeys(f"`{host.name}`" for host in hosts)),
        )
    return [*zip(hosts, guests, strict=True), *((log, []) for log in apart)]


def _check_labels(others: list[RunSet], log: RunSet) -> None:
    for other in others:
        for label in log.optimizers:
            if label in other.optimizers:
                raise InputError(
                    f"`{label}` is also an optimizer of {other.name} in {other.origin}",
                    f"give it another label in the `optimizer` column, such as `{label}_log`, or "
                    "rename the folders that give it: runs of two programs are never pooled",
                    log.origin,
                )


def join(host: RunSet, logs: Sequence[RunSet], question: Question) -> RunSet:
    """Move the logs' runs in. It needs the question, which decides how their runs ended."""
    columns = list(dict.fromkeys([question.metric, host.curve_metric(question.metric)]))
    without_curve = [column for column in columns if not host.has_curve(column)]
    host = replace(host, final_only=frozenset(without_curve))
    for log in logs:
        log = _with_metric(log, host, question.metric)
        for column in columns:
            log = _as_fraction(log, column)
        host = _add(host, logged.settle(log, question), columns)
    return host


def _with_metric(log: RunSet, host: RunSet, metric: str) -> RunSet:
    # `value` does not say what it is, so it may stand for the recipe's metric and no other.
    candidates = [metric]
    if host.design and metric == host.design.metric:
        candidates.append("value")
    for column in candidates:
        if column in log.unreadable:
            raise log.unreadable[column]
        if log.measures(column):
            if column != metric:
                warn("assumed", f"{log.origin}: taking `value` to be {metric}", log.name)
            return replace(log, curves=log.curves.assign(**{metric: log.curves[column]}))
    columns = [name for name in log.curves if name != "run" and log.measures(str(name))]
    raise InputError(
        f"has no `{metric}`, on which {host.name} is compared; its columns of numbers are "
        f"{', '.join(map(str, columns))}",
        f"add `--rename THEIRS={shlex.quote(metric)}`, or choose a `--metric` that both have",
        log.origin,
    )


def _as_fraction(log: RunSet, column: str) -> RunSet:
    """A study's accuracy is a fraction, and other programs often log per cent."""
    if not is_accuracy(column) or not log.measures(column):
        return log
    values = log.curves[column].where(np.isfinite(log.curves[column]))
    highest = values.groupby(log.curves.run.map(log.runs.optimizer)).max().dropna()
    if (highest <= 1).all():
        return log
    if not highest.between(1, 100, inclusive="right").all():
        reach = " and ".join(f"{value:g} for {label}" for label, value in highest.items())
        raise InputError(
            f"`{column}` reaches {reach}, so its unit is unclear",
            "write every accuracy as a fraction from 0 to 1, or with a per cent sign",
            log.origin,
        )
    warn("assumed", f"{log.origin}: `{column}` is above 1, so it is read as per cent", log.name)
    return replace(log, curves=log.curves.assign(**{column: log.curves[column] / 100}))


def _add(host: RunSet, log: RunSet, columns: list[str]) -> RunSet:
    """The study's run set with the log's runs in it. The first of `columns` is the metric."""
    offset = _next(host.runs.index)
    metric = columns[0]
    labels = log.runs.optimizer
    longest = logged.last_steps(log, metric).groupby(labels).transform("max")
    runs = log.runs.assign(
        # Another program's seed 0 gives other weights and batches than ours. Numbers that no run
        # has keep the two from being paired, and still pair the log's optimizers with each other.
        seed=_next(host.runs.seed) + pd.factorize(log.runs.seed)[0],
        planned_steps=longest.clip(host.steps),
    )
    # Seconds stay behind: they are from another clock, on a machine that we know nothing of.
    runs = runs.drop(columns=["trial", "clock", "train_seconds", "step_seconds"])
    curves = log.curves[[name for name in ("run", "step", "eval", *columns) if name in log.curves]]
    seen = curves.run[curves[metric].notna() & curves.run.isin(runs.planned_steps.dropna().index)]
    followed = set(labels[seen[seen.duplicated()]])
    # Logs that show no search may still have had one.
    optimizers = {}
    warnings = []
    for label, optimizer in log.optimizers.items():
        known = {"effort_known": bool(optimizer.trials), "followed": label in followed}
        optimizers[label] = optimizer.model_copy(update=known)
        message = (
            f"{label} is from the logs in {log.origin}. optbench cannot check that its data, model "
            "and tuning match the study's. Its seeds are not paired with the study's, and its "
            "seconds are left out. To be sure, run it in the recipe, as a plug-in."
        )
        warnings.append(ResultWarning("mixed_conditions", label, message))
    return replace(
        host,
        optimizers=host.optimizers | optimizers,
        runs=pd.concat([host.runs.astype({"steps": float}), runs.set_axis(runs.index + offset)]),
        curves=pd.concat([host.curves, curves.assign(run=curves.run + offset)], ignore_index=True),
        warnings=(*host.warnings, *warnings, *log.warnings),
    )


def _next(numbers: pd.Index | pd.Series) -> int:
    return int(np.max(numbers.dropna().to_numpy(int), initial=0)) + 1
