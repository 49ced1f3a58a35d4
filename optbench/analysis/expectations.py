"""A recipe's `expect` block, held against a comparison of its results."""

from dataclasses import dataclass, fields

from optbench.analysis.comparison import compare
from optbench.analysis.rows import Row
from optbench.common.errors import InputError, suggest
from optbench.recipe.resolved import Recipe
from optbench.recipe.schema import Expectation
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
        workload = recipe.workloads.get(name)
        choices = (
            ("workload", name, list(recipe.workloads)),
            ("optimizer", cell.optimizer, list(workload.optimizers) if workload else []),
            ("statistic", cell.statistic, [field.name for field in fields(Row)]),
        )
        for key, value, valid in choices:
            if value not in valid:
                where = recipe.source.where("expect", index, key)
                message = f"`expect.{index}.{key}` cannot be `{value}`"
                raise InputError(message, suggest(value, valid), where)


def _workload(recipe: Recipe, cell: Expectation) -> str:
    return cell.workload or (next(iter(recipe.workloads)) if len(recipe.workloads) == 1 else "")


def cells(recipe: Recipe, results: Results | None) -> list[Cell]:
    """A cell per expectation. Without results, each is marked as not run."""
    rows: dict[str | None, dict[tuple[str, str], dict]] = {}
    found = []
    for cell in recipe.expect:
        workload = recipe.workloads[_workload(recipe, cell)]
        if cell.metric == workload.metric:
            metric = None
        else:
            metric = cell.metric
        ours = None
        if results is not None:
            if metric not in rows:
                compared = compare(results, metric=metric).to_dict()["workloads"]
                rows[metric] = {(w["name"], r["optimizer"]): r for w in compared for r in w["rows"]}
            row = rows[metric].get((workload.name, cell.optimizer), {})
            runs = results.runs[results.runs.phase == "final"]
            runs = runs[(runs.workload == workload.name) & (runs.optimizer == cell.optimizer)]
            # A mean over the seeds that survived is not the figure that was published.
            allowed = ["finished", *(["diverged"] if cell.statistic in _COUNTS else [])]
            value = row.get(cell.statistic)
            whole = runs.status.isin(allowed).all() and (
                "diverged" in allowed or not row.get("diverged")
            )
            if isinstance(value, int | float) and whole:
                per_epoch = results.study["workloads"][workload.name]["steps_per_epoch"]
                ours = value * {None: 1, "percent": 100, "epochs": 1 / per_epoch}[cell.unit]
        # The last term only forgives binary fractions: 100 × 0.55 is not 55.
        close = ours is not None and abs(ours - cell.value) <= cell.tolerance + 1e-12 * abs(ours)
        found.append(
            Cell(
                recipe=recipe.name,
                workload=workload.name,
                optimizer=cell.optimizer,
                metric=metric or workload.metric,
                statistic=cell.statistic,
                unit=cell.unit,
                published=cell.value,
                ours=ours,
                tolerance=cell.tolerance,
                ok=None if results is None else close,
                claim=cell.claim,
                source=cell.source,
                note=cell.note,
            )
        )
    return found
