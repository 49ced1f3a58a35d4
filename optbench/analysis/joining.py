"""Outside logs in a study's table, where the user has named the study's workload in them."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from optbench.analysis import endings
from optbench.analysis.workload import Question, Workload
from optbench.errors import InputError

logger = logging.getLogger("optbench")


def attach(studied: Sequence[Workload], logs: Sequence[Workload]) -> list[Workload]:
    """Give each study's workload the logs that name it. The other logs follow, on their own."""
    hosts, apart = list(studied), []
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
            host = hosts[named[0]]
            _check_labels(host, log)
            hosts[named[0]] = replace(host, guests=(*host.guests, log))
        else:
            apart.append(log)
    if hosts and apart:
        logger.warning(
            "%s: %s is compared apart; if it has a study's data, model and training, join them "
            "with a `workload` column that says %s",
            ", ".join(dict.fromkeys(log.origin for log in apart)),
            " and ".join(f"`{log.name}`" for log in apart),
            " or ".join(dict.fromkeys(f"`{host.name}`" for host in hosts)),
        )
    return hosts + apart


def _check_labels(host: Workload, log: Workload) -> None:
    for other in (host, *host.guests):
        for label in log.optimizers:
            if label in other.optimizers:
                raise InputError(
                    f"`{label}` is also an optimizer of {other.name} in {other.origin}",
                    f"give it another label in the `optimizer` column, such as `{label}_log`: "
                    "runs of two programs are never pooled",
                    log.origin,
                )


def join(workload: Workload, question: Question) -> Workload:
    """Move the guests' runs in. It needs the question, which decides how their runs ended."""
    for log in workload.guests:
        log = _with_metric(log, workload, question.metric)
        for column in {question.metric, workload.curve_metric(question.metric)}:
            log = _as_fraction(log, column)
        log = endings.settle(log, question)
        workload = _add(workload, log, question.metric)
    return replace(workload, guests=())


def _with_metric(log: Workload, host: Workload, metric: str) -> Workload:
    # `value` does not say what it is, so it may stand for the recipe's metric and no other.
    for column in (metric, *(["value"] if metric == host.entry["metric"] else [])):
        if column in log.unreadable:
            raise log.unreadable[column]
        if log.measures(column):
            if column != metric:
                logger.warning("%s: taking `value` to be %s", log.origin, metric)
            return replace(log, curves=log.curves.assign(**{metric: log.curves[column]}))
    columns = [name for name in log.curves if name != "run" and log.measures(str(name))]
    raise InputError(
        f"has no `{metric}`, on which {host.name} is compared; its columns of numbers are "
        f"{', '.join(map(str, columns))}",
        f"add `--rename THEIRS={metric}`, or choose a `--metric` that both have",
        log.origin,
    )


def is_accuracy(metric: str) -> bool:
    return bool({"acc", "accuracy"} & set(re.split(r"[\W_\d]+", metric.lower())))


def _as_fraction(log: Workload, column: str) -> Workload:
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
    logger.warning("%s: `%s` is above 1, so it is read as per cent", log.origin, column)
    return replace(log, curves=log.curves.assign(**{column: log.curves[column] / 100}))


def _add(host: Workload, log: Workload, metric: str) -> Workload:
    offset = _next(host.runs.index)
    # Another program's seed 0 gives other weights and batches than ours. Numbers that no run has
    # keep the two from being paired, and still pair the log's optimizers with each other.
    seeds = _next(host.runs.seed) + pd.factorize(log.runs.seed)[0]
    runs = log.runs.assign(seed=seeds).drop(columns="trial").set_axis(log.runs.index + offset)
    # Seconds stay behind: they are from another clock, on a machine that we know nothing of.
    kept = dict.fromkeys(["run", "step", "eval", metric, host.curve_metric(metric)])
    curves = log.curves[[name for name in kept if name in log.curves]]
    return replace(
        host,
        optimizers=host.optimizers | log.optimizers,
        runs=pd.concat([host.runs.astype({"steps": float}), runs]),
        curves=pd.concat([host.curves, curves.assign(run=curves.run + offset)], ignore_index=True),
        caveats=host.caveats + log.caveats,
        joined=host.joined | dict.fromkeys(log.optimizers, log.origin),
    )


def _next(numbers: pd.Index | pd.Series) -> int:
    return int(np.max(numbers.dropna().to_numpy(int), initial=0)) + 1


def other_lengths(workload: Workload) -> Iterator[tuple[str, str]]:
    """Each joined optimizer that does not end at the study's last step, and where it does end."""
    finished = workload.finals[workload.finals.status == "finished"]
    for label in workload.joined:
        steps = finished.steps[finished.optimizer == label]
        if (steps != workload.entry["steps"]).any():
            ends = dict.fromkeys(f"{step:,.10g}" for step in (steps.min(), steps.max()))
            where = f"step{'s' * (len(ends) > 1)} {' to '.join(ends)}"
            yield label, f"{label} ends at {where} and the study at {workload.entry['steps']:,}"
