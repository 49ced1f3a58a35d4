"""Seconds and peak memory of the real command, at a usual size and at ten times that."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.measure import OPTBENCH, command, elsewhere

GPT = {"type": "gpt", "layers": 1, "width": 8, "heads": 1, "context": 8}


def dry_run(folder: Path, data: dict[str, object], model: dict[str, object]) -> list[object]:
    recipe = {
        "data": data,
        "model": model,
        "train": {"steps": 10, "batch_size": 8},
        "optimizers": {"adamw": {"learning_rate": 0.01}},
    }
    (folder / "growth.yaml").write_text(json.dumps(recipe))
    return ["run", folder / "growth.yaml", "--dry-run"]


def log(suffix: str, folder: Path, rows: int) -> list[object]:
    """Ten optimizers with ten seeds each."""
    import numpy as np
    import pandas as pd

    axes = [[f"optimizer_{n}" for n in range(10)], range(10), range(1, rows // 100 + 1)]
    index = pd.MultiIndex.from_product(axes, names=["optimizer", "seed", "step"])
    table, path = index.to_frame(index=False), folder / f"log.{suffix}"
    table["val_loss"] = 1 + 1 / table.step + np.random.default_rng(0).random(rows) / 100
    table["train_seconds"] = 1.5 * table.step
    getattr(table, f"to_{suffix}")(path, index=False)
    return ["compare", path]


def text(unit: str, folder: Path, megabytes: int) -> list[object]:
    """Copies of the installed prose, with an emoji in each."""
    from optbench.data.text.prose import read_book

    megabyte = read_book().encode("ascii", "ignore")[: 10**6 - 4] + "😀".encode()
    (folder / "text.txt").write_bytes(megabyte * megabytes)
    return dry_run(folder, {"type": "text", "path": "text.txt", "unit": unit}, GPT)


def images(folder: Path, count: int) -> list[object]:
    """Images of CIFAR's size."""
    import numpy as np

    x = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    y, cut = np.arange(count) % 10, count // 10
    np.savez(folder / "a.npz", x_train=x[cut:], y_train=y[cut:], x_val=x[:cut], y_val=y[:cut])
    return dry_run(folder, {"type": "arrays", "path": "a.npz"}, {"type": "mlp", "hidden": [8]})


def model(folder: Path, layers: int) -> list[object]:
    return dry_run(folder, {"type": "prose"}, {**GPT, "width": 768, "layers": layers})


# A name, the usual size, its unit, and what writes an input and returns the command's arguments.
CASES: list[tuple[str, int, str, Callable[[Path, int], list[object]]]] = [
    ("CSV log", 200_000, "rows", partial(log, "csv")),
    ("Parquet log", 200_000, "rows", partial(log, "parquet")),
    ("Text, as characters", 20, "MB", partial(text, "char")),
    ("Text, as words", 20, "MB", partial(text, "word")),
    ("Arrays", 50_000, "images", images),
    ("A GPT of width 768", 12, "layers", model),
]


def main() -> None:
    print("| Input | Size | Seconds | Peak memory (MB) |\n|---|---|---|---|")
    for name, usual, unit, write in CASES:
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                seconds, megabytes = command(*OPTBENCH, *elsewhere(write, Path(folder), size))
            print(f"| {name} | {size:,} {unit} | {seconds:.1f} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
