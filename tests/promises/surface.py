"""Today's public surface, and the numbers of every built-in."""

import dataclasses
import hashlib
import inspect
import json
from pathlib import Path

import jax
import numpy as np
import typer
from support import specs, train

import optbench
from optbench.analysis.across import budgets, critical_batch, overall, ranking, sizes, transfer
from optbench.analysis.expectations import Cell
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.models.registry import LOSSES, MODELS
from optbench.backends.jax.optim.chain import SUPPLIED
from optbench.backends.jax.optim.registry import OPTIMIZERS
from optbench.backends.jax.training.chain_factory import stand_in_extras
from optbench.backends.jax.training.stack import Stack
from optbench.cli.main import app
from optbench.data.batches import ORDERS, Batches
from optbench.data.registry import SOURCES
from optbench.recipe import schema
from optbench.recipe.arguments import parameters
from optbench.recipe.bundled import bundled_recipes
from optbench.store import cleaning
from optbench.store.tables import METRIC_COLUMNS, RUN_COLUMNS
from optbench.study import status

HERE = Path(__file__).parent
# By where a recipe writes their keys, which is public, and not by class, which is not.
SECTIONS = {
    "study": schema.StudySection,
    "workload": schema.WorkloadSection,
    "train": schema.Train,
    "schedule": schema.Schedule,
    "clip": schema.Clip,
    "loss_scale": schema.LossScale,
    "optimizers": schema.OptimizerSettings,
    "groups": schema.Group,
    "tune": schema.Tune,
    "expect": schema.Expectation,
    "init_from": schema.InitFrom,
    "parametrization": schema.Parametrization,
    "metrics": schema.MetricSettings,
}
BUILT_INS = {
    "optimizer": OPTIMIZERS,
    "model": MODELS,
    "loss": LOSSES,
    "data": SOURCES,
}
HOUSEKEEPING = {
    "status": (status.Row, status.BegunRun, status.Failure, status.Writer, status.Status),
    "clean": (cleaning.Usage, cleaning.Share),
}


def pinned(name):
    return json.loads((HERE / f"{name}.json").read_text())


def arguments(function):
    """A built-in's recipe keys, with their defaults."""
    hidden = (*SUPPLIED, "parent", "name", "outputs", "targets", "num_classes", "mup_base")
    return {k: p.default for k, p in parameters(function).items() if k not in hidden}


def _shown(default):
    return "(required)" if default is inspect.Parameter.empty else default


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: [o for p in c.params for o in p.opts if o[0] == "-"] for name, c in commands.items()
    }


def public_names():
    whole = optbench.compare(HERE / "format_1").to_dict()
    (workload,) = whole["workloads"]
    functions = {name: getattr(optbench, name) for name in optbench.__all__}
    return {
        "python": optbench.__all__,
        **{f"python {k}": list(inspect.signature(f).parameters) for k, f in functions.items()},
        **{f"command {name}": options for name, options in flags().items()},
        **{f"recipe {name}": list(section.model_fields) for name, section in SECTIONS.items()},
        **{
            f"{kind} {name}": [
                f"{key}={_shown(default)}" for key, default in arguments(function).items()
            ]
            for kind, registry in BUILT_INS.items()
            for name, function in registry.items()
        },
        "bundled recipes": list(bundled_recipes()),
        "plug-in arguments": [*SUPPLIED, *stand_in_extras(float, 0, 0), "grad_fn"],
        "runs.parquet": list(RUN_COLUMNS),
        "metrics.parquet": list(METRIC_COLUMNS),
        "json workload": list(workload),
        "json row": list(workload["rows"][0]),
        "json warning": list(workload["warnings"][0]),
        "json across": list(whole["across"]),
        **{
            f"json {part.__name__.rpartition('.')[2]} {kind.__name__.lower()}": [
                field.name for field in dataclasses.fields(kind)
            ]
            for part in (overall, sizes, transfer, critical_batch, budgets, ranking)
            for kind in (part.Entry, *([part.Point] if hasattr(part, "Point") else []))
        },
        **{
            f"json {command} {kind.__name__.lower()}": [x.name for x in dataclasses.fields(kind)]
            for command, kinds in HOUSEKEEPING.items()
            for kind in kinds
        },
        "clean --remove": list(dict.fromkeys([*cleaning.STUDY_KINDS, *cleaning.CACHE_KINDS])),
        "json cell": [field.name for field in dataclasses.fields(Cell)],
    }


def _cases():
    small = {"layers": 1, "width": 8}
    text = {"data": "prose", "model": {"type": "gpt", "context": 8, **small}}
    # The usual settings amplify rounding, which differs from one processor to the next. A long
    # axis gives SOAP a factor of low rank, whose eigenbasis is arbitrary.
    steady = {
        "soap": {"eps": 1.0, "max_precond_dim": 10},
        "shampoo": {"matrix_epsilon": 0.01},
        "prodigy": {"estim_lr0": 1},
    }
    steady |= {"sophia_g": {"rho": 10, "update_interval": 2}}
    steady |= {k: {"gamma": 1e3, "eps": 0.01} for k in ("sophia_h", "schedule_free_sophia")}
    for kind in OPTIMIZERS:
        settings = {"learning_rate": 0.01, "weight_decay": 0.1, **steady.get(kind, {})}
        yield kind, {"optimizers": {kind: settings}}
    sgd = {"optimizers": {"sgd": {"learning_rate": 0.1}}}
    yield "gpt", {**sgd, **text}
    yield "gpt fairscale", {**sgd, **text, "model": {**text["model"], "style": "fairscale"}}
    yield "llama", {**sgd, **text, "model": {**text["model"], "type": "llama", "kv_heads": 1}}
    yield "vit", {**sgd, "model": {"type": "vit", **small}}
    yield "cnn", {**sgd, "model": {"type": "cnn", "channels": [4], "dropout": 0.2}}
    yield "resnet", {**sgd, "model": {"type": "resnet", "blocks": [1, 1], "width": 4}}
    yield "squared_error", {**sgd, "loss": "squared_error"}


CASES = dict(_cases())
CHECKPOINTS = {
    **CASES,
    "momentum": {"optimizers": {"sgd": {"learning_rate": 0.1, "momentum": 0.9}}},
    **{name: {"train": {"precision": name}} for name in ("bfloat16", "float16", "pure_float16")},
}


def measure(folder, name):
    """The summed loss and gradient norm of a few steps, and how far the weights moved."""
    compiler, found = specs(folder, **CASES[name])
    (spec,), one = found.values(), Placement(jax.devices("cpu")[:1])
    start, end = (one.get(train(compiler, spec, one, steps)) for steps in (0, 5))
    moved = jax.tree.map(lambda a, b: np.abs(a - b).sum(), start.params, end.params)
    return [
        float(x) for x in (end.tally.loss_sum, end.tally.grad_norm_sum, sum(jax.tree.leaves(moved)))
    ]


def checkpoint_layout(folder, name):
    """A digest of the names, shapes and types by which a stored checkpoint is recognised."""
    compiler, found = specs(folder, **CHECKPOINTS[name])
    (spec,), one = found.values(), Placement(jax.devices("cpu")[:1])
    (arrays,) = Stack([spec], compiler.step(spec, one)).checkpoints()
    layout = [(key, array.shape, array.dtype.name) for key, array in arrays.items()]
    return hashlib.sha256(json.dumps(layout).encode()).hexdigest()[:16]


def batch_digests():
    datasets = {"digits": SOURCES["digits"](crop=1, flip=True), "prose": SOURCES["prose"]()}
    return {
        f"{name} {order}": hashlib.sha256(
            Batches(dataset, batch_size=64, order=order, seed=3).steps(10, 30)[0].tobytes()
        ).hexdigest()[:16]
        for name, dataset in datasets.items()
        for order in ORDERS
    }
