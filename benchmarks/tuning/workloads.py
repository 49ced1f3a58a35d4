"""The small problems that the measurements train, thousands of times each."""

import json
from pathlib import Path
from typing import Any

_TRAIN = {"eval_every": "100%", "schedule": {"type": "cosine", "warmup": "10%"}}
WORKLOADS: dict[str, dict[str, Any]] = {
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
        "train": {**_TRAIN, "steps": 200, "batch_size": 12, "eval_examples": 384}
        | {"clip": {"global_norm": 1}},
    },
}


def write_recipe(path: Path, workload: str, **keys: Any) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(WORKLOADS[workload] | keys))
    return path
