"""A recipe's `expect` block, held against a comparison of its results."""

from dataclasses import dataclass, fields
from typing import Any

from optbench.analysis.comparison import compare
from optbench.analysis.rows import Row
from optbench.common.errors import InputError, suggest
from optbench.recipe.resolved import Recipe
from optbench.recipe.schema import Expectation
from optbench.store.records import ENDED
from optbench.store.results import Results

# Divergence is what these count, so it does not void them.
_COUNTS = ("diverged", "reached", "seeds")


@dataclass(frozen=True)
class Cell:
    recipe: str
    workload: str
    optimizer: str
    metric: str
    statistic: str
    unit: str | None
    published: float
    ours: float | None
    tolerance: float
    ok: bool | None  # None if the recipe was not run
    claim: bool
    source: str
    note: str


def check_expectations(recipe: Recipe) -> None:
    """Refuse an `expect` block that could not be answered, before any training."""
    if not recipe.expect:
        hint = "add one, as the recipes in recipes/papers/ have, or use `optbench run`"
        raise InputError("the recipe has no `expect` block", hint, recipe.source.where())
    for index, cell in enumerate(recipe.expect):
        name = _workload(recipe, cell)
        optimizers = []
        if name in recipe.workloads:
            optimizers = list(recipe.workloads[name].optimizers)
        choices = (
            ("workload", name, list(recipe.workloads)),
            ("optimizer", cell.optimizer, optimizers),
            ("statistic", cell.statistic, [field.name for field in fields(Row)]),
        )
        for key, value, valid in choices:
            if value not in valid:
                where = recipe.source.where("expect", index, key)
                message = f"`expect.{index}.{key}` cannot be `{value}`"
                raise InputError(message, suggest(value, valid), where)


def _workload(recipe: Recipe, cell: Expectation) -> str:
    """The name of the workload that an expectation is about, or "" if that is unclear."""
    if cell.workload:
        return cell.workload
    if len(recipe.workloads) == 1:
        return next(iter(recipe.workloads))
    return ""


def cells(recipe: Recipe, results: Results | None) -> list[Cell]:
    """A cell per expectation. Without results, each is marked as not run."""
    rows_by_metric = {}
    found = []
    for cell in recipe.expect:
        workload = recipe.workloads[_workload(recipe, cell)]
        other_metric = None
        if cell.metric != workload.metric:
            other_metric = cell.metric

        ours = None
        ok = None
        if results is not None:
            if other_metric not in rows_by_metric:
                rows_by_metric[other_metric] = _compared_rows(results, other_metric)
            row = rows_by_metric[other_metric].get((workload.name, cell.optimizer), {})
            ours = _our_value(results, workload.name, cell, row)
            # The last term only forgives binary fractions: 100 × 0.55 is not 55.
            ok = ours is not None and abs(ours - cell.value) <= cell.tolerance + 1e-12 * abs(ours)

        found.append(
            Cell(
                recipe=recipe.name,
                workload=workload.name,
                optimizer=cell.optimizer,
                metric=other_metric or workload.metric,
                statistic=cell.statistic,
                unit=cell.unit,
                published=cell.value,
                ours=ours,
                tolerance=cell.tolerance,
                ok=ok,
                claim=cell.claim,
                source=cell.source,
                note=cell.note,
            )
        )
    return found


def _compared_rows(results: Results, metric: str | None) -> dict[tuple[str, str], dict[str, Any]]:
    """The rows of `compare`'s JSON, by workload and optimizer."""
    rows = {}
    for workload in compare(results, metric=metric).to_dict()["workloads"]:
        for row in workload["rows"]:
            rows[workload["name"], row["optimizer"]] = row
    return rows


def _our_value(
    results: Results, workload: str, cell: Expectation, row: dict[str, Any]
) -> float | None:
    """The row's statistic in the published unit, or None if some seeds are not in it."""
    value = row.get(cell.statistic)
    if not isinstance(value, int | float):
        return None

    runs = results.runs
    is_own = (runs.workload == workload) & (runs.optimizer == cell.optimizer)
    statuses = runs.status[is_own & (runs.phase == "final")]
    # A mean over the seeds that survived is not the figure that was published.
    if cell.statistic in _COUNTS:
        is_whole = statuses.isin(ENDED).all()
    else:
        is_whole = (statuses == "finished").all() and not row.get("diverged")
    if not is_whole:
        return None

    if cell.unit == "percent":
        return value * 100
    if cell.unit == "epochs":
        return value * (1 / results.study["workloads"][workload]["steps_per_epoch"])
    return value
