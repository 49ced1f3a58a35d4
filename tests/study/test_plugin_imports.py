"""Plug-ins whose helpers have the same names each get their own."""

import sys

import numpy as np
import pytest
from support import last_losses, numbers, write_files, write_recipe

from optbench.recipe import plugins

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


def write_two(folder, way):
    """Two plug-ins, in the folders `a` and `b`. Returns the factor that each should find."""
    source, helpers = WAYS[way]
    factors = {"a": 4, "b": 0.25}
    for name, factor in factors.items():
        files = {file: text.format(factor) for file, text in helpers.items()}
        write_files(folder / name, {"opt.py": HEAD + source + SCALED.format("utils.F"), **files})
    return factors


def factor_of(make):
    optimizer = make(lambda count: 1.0)
    updates, _ = optimizer.update(np.ones(1, "f"), optimizer.init(np.ones(1, "f")))
    return -float(updates[0])


@pytest.fixture(autouse=True)
def _no_plugin_is_left(monkeypatch):
    monkeypatch.delitem(sys.modules, "sched", raising=False)
    plugins.forget()
    yield
    plugins.forget()


@pytest.mark.parametrize("way", WAYS)
def test_each_optimizer_gets_its_own_helper(tmp_path, way):
    factors = write_two(tmp_path, way)
    makers = {name: plugins.load(f"{tmp_path / name}/opt.py:make") for name in factors}
    for name in "abab":
        assert factor_of(makers[name]) == factors[name]


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_each_optimizer_trains_with_its_own_helper(cli, tmp_path, way):
    optimizers = {}
    for name, factor in write_two(tmp_path, way).items():
        optimizers[name] = {"type": f"{name}/opt.py:make", "learning_rate": 0.125}
        optimizers[f"like_{name}"] = {"type": "sgd", "learning_rate": 0.125 * factor}
    recipe = write_recipe(tmp_path, optimizers=optimizers)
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
    own = type(sys)("utils")
    monkeypatch.setitem(sys.modules, "utils", own)
    write_two(tmp_path, "in the function")
    assert factor_of(plugins.load(f"{tmp_path}/a/opt.py:make")) == 4
    cli("run", write_recipe(tmp_path), "--dry-run")
    assert sys.modules["utils"] is own and str(tmp_path / "a") not in sys.path


def test_a_helper_does_not_hide_another_plugins_library(tmp_path):
    source = "import optax\n" + MAKE + "    import tqdm\n" + SCALED
    files = {"a/opt.py": source.format("tqdm.F"), "a/tqdm.py": "F = 3"}
    write_files(tmp_path, {**files, "b/opt.py": source.format("callable(tqdm.trange)")})
    makers = {name: plugins.load(f"{tmp_path / name}/opt.py:make") for name in "ab"}
    assert [factor_of(makers[name]) for name in "abab"] == [3, 1, 3, 1]


@pytest.mark.parametrize("name", ["imported", "unused"])
def test_another_plugins_folder_is_not_searched(tmp_path, name):
    own = {"a/p.py": "import imported\ndef get(): ...", "a/imported.py": "", "a/unused.py": ""}
    write_files(tmp_path, {**own, "b/p.py": f"def get():\n    import {name}"})
    plugins.load(f"{tmp_path}/a/p.py:get")
    with pytest.raises(ModuleNotFoundError, match=name):
        plugins.load(f"{tmp_path}/b/p.py:get")()


def test_a_library_finds_a_plugins_helper_after_another_plugin_has_imported(tmp_path):
    calls_other = "import pydoc\ndef get(other):\n    other()\n    return pydoc.locate('late').F"
    files = {"a/p.py": calls_other, "a/late.py": "F = 4"}
    write_files(tmp_path, {**files, "b/p.py": "def get():\n    import own", "b/own.py": ""})
    other = plugins.load(f"{tmp_path}/b/p.py:get")
    with plugins.watched("model", f"{tmp_path}/a/p.py:get"):
        assert plugins.load(f"{tmp_path}/a/p.py:get")(other) == 4


def test_a_folder_that_a_library_adds_for_itself_stays_for_every_plugin(tmp_path, monkeypatch):
    library = "import sys\nsys.path.append(__file__.removesuffix('.py') + '_vendor')"
    installed = {"roomy.py": library, "roomy_vendor/vendored.py": "F = 4"}
    write_files(tmp_path / "site-packages", installed)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    source = "import roomy\ndef get():\n    import vendored\n    return vendored.F"
    write_files(tmp_path, {"a/p.py": source, "b/p.py": source})
    plugins.load(f"{tmp_path}/a/p.py:get")
    assert plugins.load(f"{tmp_path}/b/p.py:get")() == 4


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
