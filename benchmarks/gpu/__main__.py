"""Times each case on one GPU, and exits with 1 if one misses its floor. It needs no data."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import HERE, Figure, report
from optbench import load_recipe

_TINY = {
    "gpu/sophia_lm": {"layers": 1, "width": 16, "heads": 2, "context": 16},
    "gpu/cifar_cnn": {"blocks": [1], "width": 4},
    "gpu/cifar_vit": {"layers": 1, "width": 16, "heads": 2, "mlp_width": 16, "patch": 8},
}


def _overrides(settings: dict[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in settings.items()]


@dataclass
class Bench:
    """Each side of each case is a process of its own, which has the card to itself."""

    folder: Path
    tiny: bool
    torch_python: str
    micro_batch: int

    def _side(self, command: list[str], case: dict[str, Any]) -> dict[str, Any]:
        platform = {"JAX_PLATFORMS": "cpu" if self.tiny else "cuda"}
        done = subprocess.run(
            [*command, json.dumps(case)],
            cwd=HERE.parent,
            env=os.environ | platform,
            stdout=subprocess.PIPE,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{command[-1]} failed; `optbench doctor` tests this machine's GPU")
        return json.loads(done.stdout.splitlines()[-1])

    def _ours(self, kind: str, recipe: str, settings: dict[str, Any], **more: Any) -> Any:
        case = {"kind": kind, "recipe": recipe, "overrides": _overrides(settings), **more}
        return self._side([sys.executable, "-m", "benchmarks.gpu.jax_side"], case)

    def _race(
        self, recipe: str, settings: dict[str, Any], labels: list[str], **torch: Any
    ) -> tuple[Any, float, str]:
        """Our figures, PyTorch's seconds a step, and the device's name."""
        settings = settings | {"train.precision": "bfloat16"}
        settings |= {f"model.{key}": x for key, x in _TINY[recipe].items()} if self.tiny else {}
        ours = self._ours("steps", recipe, settings, labels=labels, steps=torch["steps"])
        (workload,) = load_recipe(recipe, _overrides(settings)).workloads.values()
        case = {
            "model": workload.model.model_dump(),
            "batch_size": workload.train.batch_size,
            "accumulate": workload.train.accumulate,
            "clip": workload.train.clip.global_norm,
            "label_smoothing": workload.loss.arguments.get("label_smoothing", 0.0),
            "optimizer": labels[0],
            "rounds": ours["rounds"],
            "device": "cpu" if self.tiny else "cuda",
        }
        theirs = self._side([self.torch_python, str(HERE / "gpu/torch_side.py")], case | torch)
        if ours["parameters"] != theirs["parameters"]:
            sys.exit(f"the two models of {recipe} differ: {ours} and {theirs}")
        return ours, theirs["seconds"], ours["device"]

    def gpt(self) -> Iterator[Figure]:
        vocabulary, micro = (1024, 2) if self.tiny else (50304, self.micro_batch)
        rng, files = np.random.default_rng(0), {}
        for split, count in (("train", 10**7), ("val", 10**5)):
            files[f"data.{split}"] = str(self.folder / f"{split}.bin")
            rng.integers(vocabulary, size=count, dtype=np.uint16).tofile(files[f"data.{split}"])
        settings = files | {
            "data.vocab_size": vocabulary,
            "train.batch_size": 4 * micro,
            "train.accumulate": 4,
            "optimizers.sophia_h": {"learning_rate": 3e-4, "weight_decay": 0.2},
        }
        ours, torch, device = self._race(
            "gpu/sophia_lm",
            settings,
            ["adamw", "sophia_h"],
            data=files["data.train"],
            classes=vocabulary,
            steps=10 if self.tiny else 20,
        )
        (adamw, sophia), tokens = ours["seconds"], ours["predictions"]
        detail = f"{tokens / adamw:,.0f} against {tokens / torch:,.0f} on {device}"
        yield Figure("GPT-2, tokens a second over PyTorch", torch / adamw, "×", 0.9, 1.15, detail)
        detail = "; ".join([f"{1e3 * sophia:.0f} ms against {1e3 * adamw:.0f}", *ours["notes"]])
        yield Figure("Sophia-H step over AdamW's, GPT-2", sophia / adamw, "×", 1.6, 1.25, detail)
        yield _deterministic("GPT-2", ours)

    def _images(self, name: str, recipe: str, optimizer: str) -> Iterator[Figure]:
        rng, path = np.random.default_rng(0), self.folder / "images.npz"
        count, batch = (64, 8) if self.tiny else (45_000, 128)
        arrays = {}
        for split, size in (("train", count), ("val", 2 * batch)):
            arrays[f"x_{split}"] = rng.integers(256, size=(size, 32, 32, 3), dtype=np.uint8)
            arrays[f"y_{split}"] = np.arange(size) % 10
        np.savez(path, **arrays)
        settings = {"data.type": "arrays", "data.path": str(path), "train.batch_size": batch}
        settings |= {"data.crop": 4, "data.flip": True}
        steps = count // batch
        ours, torch, device = self._race(
            recipe, settings, [optimizer], data=str(path), classes=10, steps=steps
        )
        (seconds,) = ours["seconds"]
        detail = f"{steps * seconds:.2f} s against {steps * torch:.2f} on {device}"
        yield Figure(f"{name}, epochs a second over PyTorch", torch / seconds, "×", 1, 1.3, detail)
        yield _deterministic(name, ours)

    def resnet(self) -> Iterator[Figure]:
        return self._images("ResNet-18", "gpu/cifar_cnn", "sgd")

    def vit(self) -> Iterator[Figure]:
        return self._images("ViT", "gpu/cifar_vit", "adamw")

    def stack(self) -> Iterator[Figure]:
        runs = 4 if self.tiny else 64
        settings = {"tune.trials": runs} | (
            {"train.steps": 10, "model.layers": 1} if self.tiny else {}
        )
        found = self._ours("stack", "sophia_lm", settings, width=runs)
        (alone, stacked), (cold_alone, cold_stacked) = found["warm"], found["cold"]
        detail = (
            f"{stacked:.1f} s against {alone:.1f} on {found['device']}; with compiling, "
            f"{cold_stacked:.1f} s against {cold_alone:.1f}"
        )
        yield Figure(
            f"{runs} runs stacked, over one at a time", alone / stacked, "×", 8, 30, detail
        )


def _deterministic(name: str, ours: Any) -> Figure:
    ratio = ours["deterministic"] / ours["seconds"][0]
    return Figure(
        f"{name}, a step's time under --deterministic", ratio, "×", detail="over the usual"
    )


def main() -> None:
    cases = ("gpt", "resnet", "vit", "stack")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=cases, help="repeatable")
    parser.add_argument("--tiny", action="store_true", help="only show on a CPU that all this runs")
    parser.add_argument("--micro-batch", type=int, default=16, help="GPT-2's sequences at a time")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), given.tiny, given.torch_python, given.micro_batch)
        figures = (figure for case in given.only or cases for figure in getattr(bench, case)())
        if given.tiny:
            print("Tiny models on a CPU: these figures say nothing about a GPU.", flush=True)
            figures = (figure._replace(floor=None, goal=None) for figure in figures)
        sys.exit(not report(figures))


main()
