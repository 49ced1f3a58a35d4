"""The coordinate check: under μP, a few steps change each layer's outputs alike at any width."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.extend
import numpy as np

from optbench.backends.jax.backend import JaxBackend
from optbench.backends.jax.check.outcome import Outcome
from optbench.backends.jax.devices.compile_cache import repairing_cache
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.devices.startup import configure_jax
from optbench.backends.jax.optim.mup import growth
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.start import start_stack
from optbench.backends.jax.training.task import Task, Variables
from optbench.backends.locating import located
from optbench.common.errors import InputError
from optbench.recipe import plugins
from optbench.recipe.load import load_recipe, resolve
from optbench.recipe.located import Position
from optbench.recipe.resolved import Recipe
from optbench.recipe.schema import Clip, OptimizerSettings, Schedule
from optbench.recipe.yaml_reader import parse
from optbench.store.spec import RunSpec, TaskSpec

LIMIT = 0.2
_STEPS = 3
_SEEDS = 5
_EXAMPLES = 16
_SHOWN = 4  # layers
_USUAL = """
data: digits
model: mlp
train: {steps: 3, batch_size: 16}
optimizers: {adamw: {learning_rate: 1e-3}}
parametrization: {type: mup, base: {hidden: [128, 128]}}
vary: {model.hidden: [[128, 128], [256, 256], [512, 512], [1024, 1024]]}
"""


def check_coordinates(settings: OptimizerSettings, recipe: str | None) -> Iterator[Outcome]:
    """On the widths of a recipe that has μP, or else on an MLP."""
    configure_jax(cpu_devices=1)
    here = Position("check", Path.cwd())
    if recipe:
        loaded = load_recipe(recipe)
    else:
        loaded = resolve(parse(_USUAL, lambda _: here), "check")
    with repairing_cache():
        scaled, unscaled = slopes(settings, loaded)
    passed = all(abs(slope) <= LIMIT for slope in scaled.values())
    detail = f"the slopes of each layer's change against the width are {_steepest(scaled)}"
    if not passed:
        detail += (
            f"; these should be within ±{LIMIT}, so this rule does not suit the optimizer or model"
        )
        if recipe:
            detail += ", unless the widths are too narrow to show it (try 256 and more)"
    detail += f". Without μP they are {_steepest(unscaled)}"
    yield Outcome("coordinates under μP", passed, detail)


def _steepest(slopes: dict[str, float]) -> str:
    """The steepest few slopes as text, in the order of the layers."""
    by_steepness = sorted(slopes, key=lambda name: -abs(np.nan_to_num(slopes[name], nan=np.inf)))
    shown = by_steepness[:_SHOWN]
    text = ", ".join(f"{name} {slope:+.2f}" for name, slope in slopes.items() if name in shown)
    if len(slopes) > _SHOWN:
        text += f", and {len(slopes) - _SHOWN} flatter ones"
    return text


def slopes(settings: OptimizerSettings, recipe: Recipe) -> list[dict[str, float]]:
    """The slope of each layer's change against the width, on log scales: with μP and without."""
    plugins.forget()
    backend = JaxBackend()
    by_width = _tasks_by_width(recipe, backend)
    with_mup = list(by_width.values())
    without_mup = [_shortened(task, {}) for task in with_mup]
    found = []
    for tasks in (with_mup, without_mup):
        changes = [_changes(settings, task, backend.compiler) for task in tasks]
        found.append(_fitted(list(by_width), changes))
    return found


def _tasks_by_width(recipe: Recipe, backend: JaxBackend) -> dict[float, TaskSpec]:
    """A short task at each width of the recipe's first model that has μP."""
    workloads = [workload for workload in recipe.workloads.values() if workload.mup_base]
    tasks: dict[float, TaskSpec] = {}
    for workload in workloads:
        first = workloads[0]
        if workload.mup_base != first.mup_base or workload.model.type != first.model.type:
            continue
        spec = _shortened(backend.task(workload), workload.mup_base)
        with located(workload):
            tasks.setdefault(_width(backend.compiler.task(spec)), spec)
    if len(tasks) < 2:
        hint = "give it `parametrization: {type: mup, ...}`, and `vary` the model's width"
        raise InputError("the recipe needs two or more widths under μP", hint, "--recipe")
    return tasks


def _shortened(spec: TaskSpec, mup_base: dict[str, Any]) -> TaskSpec:
    train = spec.train.model_copy(update={"schedule": Schedule(), "clip": Clip()})
    changes = {"train": train, "steps": _STEPS, "mup_base": mup_base}
    return spec.model_copy(update=changes | {"id": f"{spec.id} {mup_base}"})


def _width(task: Task) -> float:
    """How many times wider than the base the model is: the median over the axes that grow."""
    ratios = []
    for shape, role in zip(jax.tree.leaves(task.shapes), jax.tree.leaves(task.roles), strict=True):
        ratios += [ratio for ratio in growth(shape, role) if ratio != 1]
    return float(np.median(ratios or [1]))


def _fitted(widths: Sequence[float], changes: list[dict[str, float]]) -> dict[str, float]:
    """Each layer's least-squares slope. One that never moves, such as a frozen one, has none."""
    centred = np.log(widths) - np.log(widths).mean()
    slopes = {}
    for name in changes[0]:
        sizes = [at_width[name] for at_width in changes]
        if any(sizes) or name == "outputs":
            with np.errstate(all="ignore"):
                slopes[name] = float(centred @ np.log(sizes) / (centred @ centred))
    return slopes


def _changes(settings: OptimizerSettings, spec: TaskSpec, compiler: Compiler) -> dict[str, float]:
    """The mean absolute change of each layer's outputs."""
    task = compiler.task(spec)
    placement = Placement(jax.local_devices()[:1])
    inputs, _ = task.dataset.val.take(np.arange(min(_EXAMPLES, len(task.dataset.val))))

    @jax.jit
    def change(before: Variables, after: Variables) -> dict[str, jax.Array]:
        # Running statistics move whatever the optimizer does, and would hide its step.
        before = {**after, "params": before["params"]}
        old = _layer_outputs(task, before, inputs)
        new = _layer_outputs(task, after, inputs)
        return {name: abs(old[name] - new[name]).mean() for name in old}

    found = []
    for seed in range(_SEEDS):
        run = RunSpec(run_id="check", task=spec, optimizer=settings, seed=seed)
        stack = start_stack([run], compiler.step(run, placement))
        before = jax.tree.map(np.array, stack.readout()[0])
        found.append(change(before, stack.advance_to(_STEPS).readout()[0]))
    return {name: float(np.mean([of_seed[name] for of_seed in found])) for name in found[0]}


def _layer_outputs(task: Task, variables: Variables, inputs: Any) -> dict[str, jax.Array]:
    """Only linen shows its layers, and not those inside a transform such as `nn.scan`."""
    seen = {}
    trace = jax.extend.core.get_opaque_trace_state()

    def keep(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        result = call(*args, **kwargs)
        module = context.module
        weighted = isinstance(module, nn.Dense | nn.DenseGeneral | nn.Conv | nn.Embed)
        outermost = trace == jax.extend.core.get_opaque_trace_state()
        if weighted and outermost and context.method_name == "__call__":
            seen["/".join(module.path)] = result
        return result

    with nn.intercept_methods(keep):
        outputs = task.predict(variables, inputs)
    seen.pop("head", None)
    return seen | {"outputs": outputs}
