"""Runs this folder's recipes with the fake backend, on each launcher that is named."""

import contextlib
import sys
from pathlib import Path

from fake_backend import FakeBackend

from optbench.backends import registry
from optbench.cli.main import main
from optbench.launchers.ray_cluster import connect


def run(recipe, launcher):
    flags = ["--executor", launcher, "--results", launcher, "--format", "json"]
    with open(f"{launcher} {recipe.stem}.json", "w") as file, contextlib.redirect_stdout(file):
        try:
            main(["run", str(recipe), *flags])
        except SystemExit as end:
            assert not end.code


if __name__ == "__main__":
    registry.register(FakeBackend)
    for launcher in sys.argv[1:]:
        # The commands share one cluster, as they do for a user who has started Ray.
        with connect(None, {}) if launcher == "ray" else contextlib.nullcontext():
            for recipe in sorted(Path().glob("*.yaml")):
                run(recipe, launcher)
    assert not {"jax", "jaxlib", "flax", "optax"} & sys.modules.keys()
