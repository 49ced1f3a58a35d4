"""PyTorch is an extra, which nothing needs until a recipe names one of its classes."""

import subprocess
import sys

import pytest
from support import write_files, write_recipe

# It stands in for a machine without PyTorch: no file of it can be found.
WITHOUT = """
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
from optbench.cli.main import main
main(sys.argv[1:])
"""
WATCHED = """
import atexit, sys
atexit.register(lambda: print("imported:", "torch" in sys.modules))
from optbench.cli.main import main
main(sys.argv[1:])
"""


def command(folder, script, *args):
    line = [sys.executable, "-c", script, *map(str, args)]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=240)


@pytest.mark.slow
def test_a_study_of_other_optimizers_never_imports_it(tmp_path):
    done = command(tmp_path, WATCHED, "run", write_recipe(tmp_path), "--with", "optax:yogi")
    assert done.returncode == 0 and "imported: False" in done.stdout, done.stderr


@pytest.mark.parametrize("kind", ["torch.optim:AdamW", "mine.py:Mine"])
def test_naming_a_class_says_which_extra_to_install(tmp_path, kind):
    write_files(tmp_path, {"mine.py": "import torch\nclass Mine(torch.optim.SGD): ..."})
    done = command(tmp_path, WITHOUT, "run", write_recipe(tmp_path), "--with", kind)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "optbench's `torch` extra" in " ".join(done.stderr.split())
