"""Plug-ins whose helpers have the same names each get their own."""

import sys

import pytest
from support import as_first_release, last_losses, numbers, write_files, write_recipe

SCALED = "    return optax.sgd(lambda count: {} * learning_rate(count))\n"
HEAD = "import importlib, sys, optax\nfrom pathlib import Path\n"
ADD_LIB = "sys.path.insert(0, str(Path(__file__).parent / 'lib'))\n"
MAKE = "def make(learning_rate):\n"
BY_PATH = """
from importlib.util import module_from_spec, spec_from_file_location
spec = spec_from_file_location("impl", Path(__file__).with_name("impl.py"))
impl = module_from_spec(spec)
spec.loader.exec_module(impl)
"""
THREADED = """
from concurrent.futures import ThreadPoolExecutor
def get():
    import numpy, utils
    return utils
utils = ThreadPoolExecutor(1).submit(get).result(timeout=60)
"""
# Each gives opt.py and its helpers, one of which holds the factor.
WAYS = {
    "in the function": (MAKE + "    import utils\n", {"utils.py": "F = {}"}),
    "by importlib": (
        MAKE + "    utils = importlib.import_module('utils')\n",
        {"utils.py": "F = {}"},
    ),
    "through sys.path": (ADD_LIB + "import utils\n" + MAKE, {"lib/utils.py": "F = {}"}),
    "both in the function": (MAKE + f"    {ADD_LIB}    import utils\n", {"lib/utils.py": "F = {}"}),
    "from a package": (
        MAKE + "    from tools import utils\n",
        {"tools/__init__.py": "", "tools/utils.py": "from .n import F", "tools/n.py": "F = {}"},
    ),
    "by a helper's function": (
        "import step\n" + MAKE + "    utils = step.get()\n",
        {"step.py": "def get():\n    import utils\n    return utils", "utils.py": "F = {}"},
    ),
    "by code that is loaded by path": (
        BY_PATH + MAKE + "    utils = impl.get()\n",
        {"impl.py": "def get():\n    import utils\n    return utils", "utils.py": "F = {}"},
    ),
    "by a library": (
        "import pydoc\nutils = pydoc.locate('utils')\n" + MAKE,
        {"utils.py": "F = {}"},
    ),
    "in a thread of a module that is being imported": (
        "from threaded import utils\n" + MAKE,
        {"threaded.py": THREADED, "utils.py": "F = {}"},
    ),
    "named as a standard one": (MAKE + "    import sched as utils\n", {"sched.py": "F = {}"}),
}


def two_plugins(folder, way):
    source, helpers = WAYS[way]
    optimizers = {}
    for name, factor in (("a", 4), ("b", 0.25)):
        files = {file: text.format(factor) for file, text in helpers.items()}
        write_files(folder / name, {"opt.py": HEAD + source + SCALED.format("utils.F"), **files})
        optimizers[name] = {"type": f"{name}/opt.py:make", "learning_rate": 0.125}
        optimizers[f"like_{name}"] = {"type": "sgd", "learning_rate": 0.125 * factor}
    return write_recipe(folder, optimizers=optimizers)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_each_optimizer_gets_its_own_helper(cli, tmp_path, monkeypatch, way):
    monkeypatch.delitem(sys.modules, "sched", raising=False)
    recipe = two_plugins(tmp_path, way)
    cli("run", recipe)
    losses = last_losses(tmp_path)
    assert [losses.a, losses.b] == pytest.approx([losses.like_a, losses.like_b], rel=1e-5)
    assert cli("run", recipe).trained == 0


KINDS = {
    "data": """
def make():
    import numpy as np, utils
    x = np.linspace(-1, 1, 64, dtype="f")[:, None]
    return dict(x_train=x, y_train=utils.F * x, x_val=x[::2], y_val=utils.F * x[::2])
""",
    "model": """
import flax.linen as nn
class make(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        import utils
        return utils.F * nn.Dense(1)(x)
""",
    "loss": """
def make(outputs, targets):
    import utils
    return utils.F * (outputs - targets) ** 2
""",
}


def test_so_do_a_model_a_loss_and_data_that_are_traced_together(cli, tmp_path):
    for factor, (kind, source) in enumerate(KINDS.items(), 2):
        write_files(tmp_path / kind, {"p.py": source, "utils.py": f"F = {factor}"})
        inlined = source.replace("utils.F", str(factor)).replace(" utils", " math")
        write_files(tmp_path, {f"plain_{kind}.py": inlined})
    cli("run", write_recipe(tmp_path, **{kind: f"{kind}/p.py:make" for kind in KINDS}))
    plain = write_recipe(tmp_path, **{kind: f"plain_{kind}.py:make" for kind in KINDS})
    cli("run", plain, "--results", "plain")
    assert numbers(tmp_path).val_loss.equals(numbers(tmp_path, "plain").val_loss)


def test_the_callers_own_module_is_neither_used_nor_lost(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "utils", own := type(sys)("utils"))
    cli("run", two_plugins(tmp_path, "in the function"))
    cli("run", write_recipe(tmp_path))
    assert sys.modules["utils"] is own and str(tmp_path / "a") not in sys.path


def test_a_helper_does_not_hide_another_plugins_library(cli, tmp_path):
    source = "import optax\n" + MAKE + "    import tqdm\n" + SCALED
    files = {"a/opt.py": source.format("tqdm.F"), "a/tqdm.py": "F = 1"}
    write_files(tmp_path, {**files, "b/opt.py": source.format("callable(tqdm.trange)")})
    optimizers = {x: {"type": f"{x}/opt.py:make", "learning_rate": 0.1} for x in "ab"}
    cli("run", write_recipe(tmp_path, optimizers=optimizers))
    assert last_losses(tmp_path).nunique() == 1


@pytest.mark.parametrize(("flags", "trained"), [([], 2), (["--set", "optimizers.b=null"], 1)])
def test_runs_that_the_first_release_may_have_mixed_up_are_retrained(cli, tmp_path, flags, trained):
    cli("run", recipe := two_plugins(tmp_path, "in the function"))
    as_first_release(tmp_path / "results/study")
    outcome = cli("run", recipe, *flags)
    assert outcome.trained == trained and "module `utils`" in outcome.err


def test_a_newcomer_with_the_same_helpers_name_voids_no_run_of_the_first_release(cli, tmp_path):
    cli("run", recipe := two_plugins(tmp_path, "in the function"), "--set", "optimizers.b=null")
    as_first_release(tmp_path / "results/study")
    assert cli("run", recipe).trained == 1


SHARED_STATE = """
import json, numpy as np
STATE = {}
def data():
    STATE.update(json.load(open("weights.json")))
    x = np.ones((32, 1), "f")
    return dict(x_train=x, y_train=x, x_val=-x, y_val=x)
def loss(outputs, targets):
    return 0 * outputs[:, 0] + STATE["weight"]
"""


def test_data_and_a_loss_in_one_file_share_its_state(cli, tmp_path):
    write_files(tmp_path, {"p.py": SHARED_STATE, "weights.json": '{"weight": 3}'})
    cli("run", recipe := write_recipe(tmp_path, data="p.py:data", loss="p.py:loss"))
    assert last_losses(tmp_path).adamw == 3 and "stale" not in cli("run", recipe).out
    write_files(tmp_path, {"weights.json": '{"weight": 4}'})
    assert "what the loss computes changed" in cli("run", recipe).err
    assert last_losses(tmp_path).adamw == 4
