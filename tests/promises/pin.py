"""Adds new names, numbers and ids to the pins. It never removes or changes one."""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from promises import run_ids, surface

from optbench.store.ids import NUMERICS_VERSION


def extend(name, add):
    path = surface.HERE / f"{name}.json"
    pins = json.loads(path.read_text()) if path.exists() else {}
    add(pins)
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in pins.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def add_names(pins):
    for group, names in surface.public_names().items():
        pins[group] = list(dict.fromkeys([*pins.get(group, []), *names]))


def add_numbers(pins):
    pins.setdefault(f"{NUMERICS_VERSION}: batches", surface.batch_digests())
    for name in surface.CASES:
        with tempfile.TemporaryDirectory() as folder:
            pins.setdefault(f"{NUMERICS_VERSION}: {name}", surface.measure(folder, name))


def add_layouts(pins):
    for name in surface.CHECKPOINTS:
        with tempfile.TemporaryDirectory() as folder:
            pins.setdefault(name, surface.checkpoint_layout(folder, name))


def add_ids(pins):
    for case in [case for case in run_ids.CASES if case not in pins]:
        with tempfile.TemporaryDirectory() as folder:
            pins[case] = run_ids.ids(folder, case)


if __name__ == "__main__":
    extend("surface", add_names)
    extend("numerics", add_numbers)
    extend("checkpoints", add_layouts)
    extend("run_ids", add_ids)
