"""The ids of the bundled recipes and of a wide spread of settings, found without training."""

from pathlib import Path

import numpy as np
from support import write_recipe

from optbench import load_recipe
from optbench.backends.jax.optim.registry import OPTIMIZERS
from optbench.recipe.bundled import bundled_recipes
from optbench.study.plan import Plan
from optbench.study.search.trials import Trial

RATE = {"learning_rate": 0.01}
RANGE = {"log_uniform": [1e-4, 1e-1]}
GPT = {"type": "gpt", "layers": 1, "width": 8, "context": 8}
FILES = {
    "mine.py": "import helper\nfrom optax import sgd as make\n",
    "helper.py": "WIDTH = 3\n",
    "parts.py": "import numpy as np\n"
    "Net = loss = None\n"
    "def data(n=40):\n"
    "    x, y = np.arange(2 * n).reshape(n, 2) / 8, np.arange(n) % 2\n"
    "    return dict(x_train=x, y_train=y, x_val=x, y_val=y)\n",
    "book.txt": "It was the best of lines,\r\nit was the worst of lines.\r\n" * 40,
}


def _each(section, **variants):
    """A workload for each variant of one section."""
    return {"workloads": {name: {section: value} for name, value in variants.items()}}


def _adamw(**variants):
    return {"optimizers": {k: {"type": "adamw", **RATE, **v} for k, v in variants.items()}}


SCHEDULES = {
    "warm": {"warmup": 5},
    "cosine": {"type": "cosine", "warmup": "10%", "end": 0.1},
    "linear": {"type": "linear", "decay_steps": 10},
    "noam": {"type": "noam", "warmup": 4},
    "wsd": {"type": "wsd", "decay_steps": "25%"},
    "from_zero": "linear_from_zero",
}
SETTINGS = {
    "fine-tuning": {
        "data": {"type": "arrays", "path": "weighted.npz"},
        "init_from": {"path": "start.npz", "new": "head"},
        "metrics": {"mse": "squared_error"},
        "train": {"select": "best", "patience": 3},
        "optimizers": {"sgd": {**RATE, "groups": [{"match": "bias", "frozen": True}]}},
    },
    **{f"type {kind}": {"optimizers": {kind: RATE}} for kind in OPTIMIZERS},
    "runner's keys": _adamw(
        decay={"weight_decay": 0.1},
        stated_default={"weight_decay": 0, "b1": 0.9},
        whole={"learning_rate": 1},
        l2={"l2": 1e-4},
        layers={"layer_decay": 0.8},
        groups={
            "groups": [
                {"match": "head", "weight_decay": 0.5, "l2": 0},
                {"match": ["linear", "*/bias"], "learning_rate_scale": 2},
            ]
        },
        clip={"clip": {"value": 1}},
        no_clip={"clip": None},
        **{name: {"schedule": schedule} for name, schedule in SCHEDULES.items()},
    ),
    "schedules": _each("train", **{k: {"schedule": v} for k, v in SCHEDULES.items()}),
    "precisions": _each(
        "train",
        **{name: {"precision": name} for name in ("bfloat16", "float16", "pure_float16")},
        static={"precision": "float16", "loss_scale": 128},
        dynamic={"loss_scale": "dynamic"},
        scaler={
            "loss_scale": {"initial": 8, "growth_interval": 3, "growth_factor": 4}
            | {"backoff_factor": 0.25, "patience": 2}
        },
    ),
    "training": _each(
        "train",
        epochs={"epochs": 1.5},
        examples={"examples": 1000},
        batch={"batch_size": 32},
        accumulate={"accumulate": 4},
        evaluations={"eval_every": "25%", "eval_examples": 64},
        norm={"clip": {"global_norm": 1}},
        value={"clip": {"value": 0.5}},
        **{order: {"order": order} for order in ("shuffle_once", "fixed", "random")},
    ),
    "models": _each(
        "model",
        mlp={"hidden": [4, 4], "dropout": 0.1},
        cnn={"type": "cnn", "channels": [4], "batch_norm": True},
        resnet="resnet",
        vit={"type": "vit", "patch": 2},
    ),
    "losses": _each(
        "loss", square="squared_error", smooth={"type": "cross_entropy", "label_smoothing": 0.1}
    ),
    "arrays": _each(
        "data",
        augmented={"crop": 1, "flip": True},
        file={"type": "arrays", "path": "arrays.npz"},
        quadratic="quadratic",
    ),
    "texts": {
        "model": GPT,
        **_each(
            "data",
            prose="prose",
            characters={"type": "text", "path": "book.txt", "test_fraction": 0.1},
            words={"type": "text", "path": "book.txt", "unit": "word", "vocab_size": 6},
            tokens={"type": "tokens", "train": "t.bin", "val": "t.bin", "vocab_size": 7},
        ),
    },
    "searches": {
        "optimizers": {
            "adamw": {
                "learning_rate": RANGE,
                "b1": {"uniform": [0.5, 0.99]},
                "groups": [{"match": "head", "weight_decay": RANGE}],
                "schedule": {"warmup": {"uniform": [1, 10]}},
            },
            "sgd": {"learning_rate": {"grid": [0.1, 1]}, "nesterov": {"grid": [True, False]}},
            "sophia_h": {
                "learning_rate": {"grid": [0.001, 0.01]},
                "gamma": {"log_uniform": [1, 100]},
                "update_interval": {"uniform": [2, 20]},
                "num_probes": {"log_uniform": [1, 4]},
            },
            "soap": {
                **RATE,
                "precondition_frequency": {"uniform": [2, 20]},
                "max_precond_dim": {"log_uniform": [8, 512]},
            },
            "muon": {**RATE, "ns_steps": {"uniform": [3, 8]}},
            "adafactor": {**RATE, "min_dim_size_to_factor": {"uniform": [4, 64]}},
        },
        "tune": {"trials": 3, "repeats": 2, "seed": 7},
        "seeds": [3, 11, 12],
    },
    "a ladder under mup": {
        "parametrization": {"type": "mup", "base": {"hidden": [8]}},
        "vary": {"model.hidden": [[8], [16]]},
        "optimizers": {"adamw": RATE, "optax:yogi": {**RATE, "with": {"mup": "adam"}}},
    },
    "plug-ins": {
        "data": {"type": "parts.py:data", "n": 48},
        "model": {"type": "parts.py:Net", "width": 5},
        "loss": "parts.py:loss",
        "optimizers": {
            "file": {"type": "mine.py:make", "learning_rate": RANGE, "momentum": 0.9},
            "counts": {
                "type": "mine.py:make",
                **RATE,
                "update_interval": {"uniform": [2, 20]},
                "rank": {"uniform": [2, 20], "integer": True},
                "gain": {"uniform": [2, 20]},
            },
            "library": {"type": "optax:yogi", **RATE},
        },
        "tune": {"trials": 2},
    },
}
# The suite's ids are pinned by the study that it ships.
BUNDLED = [x for x in bundled_recipes() if not x.startswith(("gpu/", "finetune", "suite"))]
# Their data is a download, whose content is in the ids. The pins are of the first 20,000 and
# 5,000 images that `OPTBENCH_TEST_DATA` holds of CIFAR-10.
DOWNLOADS = {"cifar_cnn": "digits", "cifar_vit": "digits", "papers/nanogpt_shakespeare": "prose"}
# These recipes have changed since their runs were pinned, and the pins are of these settings.
AS_PINNED = {
    "sophia_lm": {
        "adamw.learning_rate": {"log_uniform": [3e-3, 1e-1]},
        "sophia_h.learning_rate": {"log_uniform": [1.5e-3, 1e-2]},
        "sophia_h.gamma": {"log_uniform": [3, 3000]},
        "sophia_g.learning_rate": {"log_uniform": [8e-4, 6e-3]},
        "sophia_g.rho": {"log_uniform": [0.1, 10]},
        **{f"{label}.outer_rate_scale": None for label in ("adamw", "sophia_h", "sophia_g")},
    },
    "cifar_vit": {"adamw.outer_rate_scale": None, "lion.outer_rate_scale": None},
}
NEED_DATA = [*DOWNLOADS, "papers/gcnii"]
CASES = [*BUNDLED, *(f"{name} on {data}" for name, data in DOWNLOADS.items()), *SETTINGS]


def _recipe(folder, case):
    if case not in SETTINGS:
        name, _, data = case.partition(" on ")
        changes = {f"optimizers.{key}": value for key, value in AS_PINNED.get(name, {}).items()}
        if data:
            changes["data.type"] = data
        return load_recipe(name, changes)
    for name, text in FILES.items():
        Path(folder, name).write_bytes(text.encode())
    x, y = np.arange(120).reshape(40, 3) / 4, np.arange(40) % 3
    np.savez(Path(folder, "arrays.npz"), x_train=x, y_train=y, x_val=x, y_val=y)
    np.savez(Path(folder, "weighted.npz"), x_train=x, y_train=y, x_val=x, y_val=y, weights_val=y)
    np.savez(Path(folder, "start.npz"), w=x)
    (np.arange(400) % 7).astype("<u2").tofile(Path(folder, "t.bin"))
    return load_recipe(write_recipe(folder, **SETTINGS[case]))


def ids(folder, case):
    """Each workload's ids, and those of a run of each optimizer whose settings the recipe states.

    A range stands for its middle. Which trials a search chooses is not promised.
    """
    plan = Plan(_recipe(folder, case))
    found = {name: f"{task.id} {task.family}" for name, task in plan.tasks.items()}
    for key, entry in plan.entries.items():
        if key in plan.coverage:
            continue
        middle = {name: space.at(0.5) for name, space in entry.space.items()}
        spec = plan.spec(key, 0, Trial(0, middle), plan.recipe.seeds[0])
        found["/".join(key)] = f"{spec.run_id} {spec.cost_id}"
    return found
