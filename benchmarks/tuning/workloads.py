"""The small problems that the measurements train, thousands of times each."""

import json
from pathlib import Path
from typing import Any

_TRAIN = {"schedule": "auto"}
_CLIPPED = {**_TRAIN, "clip": {"global_norm": 1}}
# The search was designed on these.
DESIGNED_ON: dict[str, dict[str, Any]] = {
    "digits": {
        "data": "digits",
        "model": {"type": "mlp", "hidden": [32]},
        "train": {**_TRAIN, "steps": 100},
    },
    "mnist1d": {
        "data": "mnist1d",
        "model": {"type": "mlp", "hidden": [32, 32]},
        "train": {**_TRAIN, "steps": 250},
    },
    "gpt": {
        "data": "prose",
        "model": {"type": "gpt", "layers": 1, "width": 24, "heads": 2, "context": 12}
        | {"bias": True, "tie_embeddings": False},
        "train": {**_CLIPPED, "steps": 200, "batch_size": 12, "eval_examples": 384},
    },
    "autoencoder": {
        "data": {"type": "mnist5k", "size": 14, "target": "image"},
        "model": {"type": "mlp", "hidden": [24, 12, 8, 12, 24]},
        "loss": "squared_error",
        "train": {**_CLIPPED, "steps": 300, "batch_size": 32},
    },
    "cnn": {
        "data": "digits",
        "model": {"type": "cnn", "channels": [8], "hidden": [16]},
        "train": {**_TRAIN, "steps": 120, "batch_size": 16},
    },
    "deep_mlp": {
        "data": {"type": "mnist5k", "size": 14},
        "model": {"type": "mlp", "hidden": [24, 24, 24]},
        "train": {**_TRAIN, "steps": 600, "batch_size": 24},
    },
    "llama": {
        "data": "prose",
        "model": {"type": "llama", "layers": 1, "width": 16, "heads": 2, "context": 8},
        "train": {**_CLIPPED, "steps": 300, "batch_size": 8, "eval_examples": 256},
    },
}
HELD_OUT: dict[str, dict[str, Any]] = {
    "vit": {
        "data": "digits",
        "model": {"type": "vit", "layers": 1, "width": 16, "heads": 2, "patch": 4, "mlp_width": 32},
        "train": {**_CLIPPED, "steps": 200, "batch_size": 16},
    },
    "shifted_mlp": {
        "data": {"type": "mnist5k", "size": 14, "crop": 1},
        "model": {"type": "mlp", "hidden": [32, 16]},
        "train": {**_TRAIN, "steps": 150, "batch_size": 64},
    },
    "deep_gpt": {
        "data": "prose",
        "model": {"type": "gpt", "layers": 2, "width": 12, "heads": 1, "context": 6}
        | {"tie_embeddings": False},
        "train": {**_CLIPPED, "steps": 400, "batch_size": 8, "eval_examples": 384},
    },
}
WORKLOADS = DESIGNED_ON | HELD_OUT


def write_recipe(path: Path, workload: str, **keys: Any) -> Path:
    """A `train` among the keys changes only the keys that it has."""
    keys["train"] = WORKLOADS[workload]["train"] | keys.get("train", {})
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(WORKLOADS[workload] | keys))
    return path
