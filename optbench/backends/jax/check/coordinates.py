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
_STEPS, _SEEDS, _EXAMPLES = 3, 5, 16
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
    remedy = f"; these should be within ±{LIMIT}, so this rule does not suit the optimizer or model"
    remedy += ", unless the widths are too narrow to show it (try 256 and more)" * bool(recipe)
    found = f"the slopes of each layer's change against the width are {_steepest(scaled)}"
    detail = f"{found}{remedy * (not passed)}. Without μP they are {_steepest(unscaled)}"
    yield Outcome("coordinates under μP", passed, detail)


def _steepest(slopes: dict[str, float]) -> str:
    shown = sorted(slopes, key=lambda name: -abs(np.nan_to_num(slopes[name], nan=np.inf)))[:4]
    others = f", and {len(slopes) - len(shown)} flatter ones" * (len(shown) < len(slopes))
    listed = ", ".join(f"{name} {slopes[name]:+.2f}" for name in slopes if name in shown)
    return listed + others


def slopes(settings: OptimizerSettings, recipe: Recipe) -> list[dict[str, float]]:
    """Of the logarithm of each layer's change on that of the width, with μP and without."""
    plugins.forget()
    backend = JaxBackend()
    compiler, first = backend.compiler, None
    tasks: dict[float, TaskSpec] = {}
    for workload in (workload for workload in recipe.workloads.values() if workload.mup_base):
        first = first or workload
        if (workload.mup_base, workload.model.type) == (first.mup_base, first.model.type):
            spec = _shortened(backend.task(workload), workload.mup_base)
            with located(workload):
                tasks.setdefault(_width(compiler.task(spec)), spec)
    if len(tasks) < 2:
        hint = "give it `parametrization: {type: mup, ...}`, and `vary` the model's width"
        raise InputError("the recipe needs two or more widths under μP", hint, "--recipe")
    found = []
    for specs in (list(tasks.values()), [_shortened(spec, {}) for spec in tasks.values()]):
        changes = [_changes(settings, spec, compiler) for spec in specs]
        found.append(_fitted(list(tasks), changes))
    return found


def _shortened(spec: TaskSpec, mup_base: dict[str, Any]) -> TaskSpec:
    train = spec.train.model_copy(update={"schedule": Schedule(), "clip": Clip()})
    changes = {"train": train, "steps": _STEPS, "mup_base": mup_base}
    return spec.model_copy(update=changes | {"id": f"{spec.id} {mup_base}"})


def _width(task: Task) -> float:
    fans = map(growth, jax.tree.leaves(task.shapes), jax.tree.leaves(task.roles))
    return float(np.median([x for pair in fans for x in pair if x != 1] or [1]))


def _fitted(widths: Sequence[float], changes: list[dict[str, float]]) -> dict[str, float]:
    """A layer that moves at no width, such as a frozen one, has no slope."""
    sizes = {name: [own[name] for own in changes] for name in changes[0]}
    x = np.log(widths) - np.log(widths).mean()
    with np.errstate(all="ignore"):
        return {
            k: float(x @ np.log(y) / (x @ x)) for k, y in sizes.items() if any(y) or k == "outputs"
        }


def _changes(settings: OptimizerSettings, spec: TaskSpec, compiler: Compiler) -> dict[str, float]:
    """The mean absolute change of each layer's outputs."""
    task, placement = compiler.task(spec), Placement(jax.local_devices()[:1])
    inputs, _ = task.dataset.val.take(np.arange(min(_EXAMPLES, len(task.dataset.val))))

    @jax.jit
    def change(before: Variables, after: Variables) -> dict[str, jax.Array]:
        # Running statistics move whatever the optimizer does, and would hide its step.
        before = {**after, "params": before["params"]}
        ends = (_layer_outputs(task, variables, inputs) for variables in (before, after))
        return jax.tree.map(lambda a, b: abs(a - b).mean(), *ends)  # type: ignore[no-any-return]

    found = []
    for seed in range(_SEEDS):
        run = RunSpec(run_id="check", task=spec, optimizer=settings, seed=seed)
        stack = start_stack([run], compiler.step(run, placement))
        before = jax.tree.map(np.array, stack.readout()[0])
        found.append(change(before, stack.advance_to(_STEPS).readout()[0]))
    return {name: float(np.mean([own[name] for own in found])) for name in found[0]}


def _layer_outputs(task: Task, variables: Variables, inputs: Any) -> dict[str, jax.Array]:
    """Only linen shows its layers, and not those inside a transform such as `nn.scan`."""
    seen, trace = {}, jax.extend.core.get_opaque_trace_state()

    def keep(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        result, module = call(*args, **kwargs), context.module
        weighted = isinstance(module, nn.Dense | nn.DenseGeneral | nn.Conv | nn.Embed)
        outermost = trace == jax.extend.core.get_opaque_trace_state()
        if weighted and outermost and context.method_name == "__call__":
            seen["/".join(module.path)] = result
        return result

    with nn.intercept_methods(keep):
        outputs = task.predict(variables, inputs)
    seen.pop("head", None)
    return seen | {"outputs": outputs}
