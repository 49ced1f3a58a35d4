"""A change in anything that a run's numbers depend on is retrained or named."""

import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from support import (
    as_first_release,
    finish,
    last_losses,
    numbers,
    start,
    table,
    write_files,
    write_recipe,
)

import optbench
from optbench.backends.jax.devices import numerics
from optbench.store.atomic import read_sealed, write_sealed

HEAD = "import glob, importlib.util, os, sys, optax\nfrom pathlib import Path\n"
HEAD += "HERE = Path(__file__).parent\n"
MAKE = "def make(learning_rate):\n    return optax.sgd(lambda n: float({}) * learning_rate(n))\n"
BY_PATH = (
    "spec = importlib.util.spec_from_file_location('far', HERE / 'far/rule.py')\n"
    "rule = importlib.util.module_from_spec(spec); spec.loader.exec_module(rule)\n"
)
CACHED = "import functools\nread = functools.cache(lambda: (HERE / 'f.txt').read_text())\n"
# The plug-in's preamble, its factor, and the file that holds the factor.
WAYS = {
    "a helper on sys.path": (
        "sys.path.append(str(HERE / 'lib'))\nimport rule\n",
        "rule.F",
        "lib/rule.py",
        "F = {}",
    ),
    "a helper loaded by path": (BY_PATH, "rule.F", "far/rule.py", "F = {}"),
    "a file read on import": ("F = open('f.txt').read()\n", "F", "f.txt", "{}"),
    "a file read once": (CACHED, "read()", "f.txt", "{}"),
    "a file opened for writing too": ("", "open('f.txt', 'r+').read()", "f.txt", "{}"),
    "a library": (
        "import fancy\n",
        "fancy.F",
        "site-packages/fancy.py",
        "__version__ = '1.0'; F = {}",
    ),
}


def with_factor(folder, preamble, factor, **changes):
    (folder / "opt.py").write_text(HEAD + preamble + MAKE.format(factor))
    optimizers = {
        "half": {"type": "sgd", "learning_rate": 0.125},
        "mine": {"type": "opt.py:make", "learning_rate": 0.25},
    }
    return write_recipe(folder, optimizers=optimizers, **changes)


def is_half(folder):
    losses = last_losses(folder)
    return losses.mine == pytest.approx(losses.half, rel=1e-5)


def warnings(outcome, code):
    return [w["message"] for w in outcome.json["workloads"][0]["warnings"] if w["code"] == code]


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_a_change_retrains_its_own_runs_and_undoing_it_trains_none(cli, tmp_path, monkeypatch, way):
    preamble, factor, file, text = WAYS[way]
    (tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    recipe = with_factor(tmp_path, preamble, factor)
    for value, trained in ((2.0, 2), (2.0, 0), (0.5, 1), (2.0, 0), (0.5, 0)):
        write_files(tmp_path, {file: text.format(value)})
        os.utime(tmp_path / file, (0, 0))
        outcome = cli("run", recipe, "--format", "json")
        sys.modules.pop("fancy", None)
        assert (outcome.trained, is_half(tmp_path)) == (trained, value == 0.5)
        assert not warnings(outcome, "stale") + warnings(outcome, "mixed_conditions")
    assert ("fancy 1.0" in table(tmp_path, "runs").versions[1]) == (way == "a library")


def test_a_file_that_appears_or_that_native_code_reads_counts(cli, tmp_path):
    factor = "0.5 ** len([open(x).close() for x in glob.glob('*.flag')])"
    cli("run", recipe := with_factor(tmp_path, "", factor))
    (tmp_path / "halve.flag").touch()
    assert cli("run", recipe).trained == 1 and is_half(tmp_path)
    factor = "pq.read_table('f.parquet')['f'][0].as_py()"
    recipe = with_factor(tmp_path, "import pyarrow.parquet as pq\n", factor)
    for value in (2.0, 0.5):
        pd.DataFrame({"f": [value]}).to_parquet(tmp_path / "f.parquet")
        assert cli("run", recipe).trained == 1
    assert is_half(tmp_path)


NET = """
import flax.linen as nn, jax.numpy as jnp, numpy as np
class Net(nn.Module):
    weights: str
    @nn.compact
    def __call__(self, x, train):
        x = x.reshape(len(x), -1) * (np.load("noise.npy") if train else 1)
        return nn.Dense(10, kernel_init=lambda *_: jnp.asarray(np.load(self.weights)))(x)
"""


def test_a_models_files_count_wherever_the_project_is(cli, tmp_path, monkeypatch):
    write_files(tmp_path / "one", {"net.py": NET})
    write_recipe(tmp_path / "one", model={"type": "net.py:Net", "weights": "w.npy"})
    monkeypatch.chdir(tmp_path / "one")
    np.save("w.npy", np.ones((64, 10), "f")), np.save("noise.npy", np.float32(1))
    cli("run", "study.yaml")
    monkeypatch.chdir(shutil.copytree(tmp_path / "one", tmp_path / "two"))
    assert cli("run", "study.yaml").trained == 0
    for name in ("w.npy", "noise.npy"):
        np.save(name, 0 * np.load(name))
        assert f"the model's file `{name}` changed" in cli("run", "study.yaml").err
    assert numbers(tmp_path / "two").val_loss[0] == pytest.approx(np.log(10))
    merged = cli("compare", "results/study", "../one/results/study", "--format", "json")
    assert "the model's file `w.npy`" in warnings(merged, "mixed_conditions")[0]


def test_runs_that_are_stale_are_neither_reused_nor_shown_beside_fresh_ones(cli, tmp_path):
    recipe = with_factor(tmp_path, *WAYS["a file read once"][:2])
    (tmp_path / "f.txt").write_text("2")
    cli("run", recipe)
    (tmp_path / "f.txt").write_text("0.5")
    assert cli("run", recipe, "--results", "new", "--reuse", "results/study").trained == 1
    assert "Out of date" in cli("run", recipe, "--only", "half").err
    assert list(table(tmp_path, "runs").optimizer) == ["half"]


def test_a_checkpoint_is_not_resumed_with_other_inputs(cli, tmp_path, monkeypatch):
    recipe = with_factor(tmp_path, *WAYS["a file read once"][:2], train={"eval_every": 5})
    (tmp_path / "f.txt").write_text("2")
    with monkeypatch.context() as patch:
        patch.setattr("optbench.store.run_folder.RunFolder.finish", lambda *_: 1 / 0)
        cli("run", recipe, "--checkpoint-seconds", 0, status=1)
    (tmp_path / "f.txt").write_text("0.5")
    assert cli("run", recipe).err.count("starts again") == 1 and is_half(tmp_path)


def test_a_file_that_is_rewritten_during_a_run_is_named_and_then_retrained(cli, tmp_path):
    preamble = "F = open('f.txt').read()\nif F == '2': Path('f.txt').write_text('0.5')\n"
    (tmp_path / "f.txt").write_text("2")
    recipe = with_factor(tmp_path, preamble, "F")
    assert "file `f.txt`" in warnings(cli("run", recipe, "--format", "json"), "stale")[0]
    assert cli("run", recipe).trained == 1 and is_half(tmp_path)


def test_what_cannot_be_retrained_for_is_named_in_later_comparisons(cli, tmp_path, monkeypatch):
    recipe = with_factor(tmp_path, "open('needed').close()\n", "os.environ.get('FACTOR', 1)")
    (tmp_path / "needed").touch()
    cli("run", recipe)

    def named():
        assert cli("run", recipe).trained == 0
        return " ".join(warnings(cli("compare", "--format", "json"), "stale"))

    monkeypatch.setenv("FACTOR", "0.5")
    assert cli("run", recipe).trained == 1 and is_half(tmp_path)
    monkeypatch.delenv("FACTOR")
    assert named() == ""
    for path in tmp_path.glob("results/study/runs/*/record.json"):
        write_sealed(path, read_sealed(path) | {"versions": "optax 0.1.0"})
    assert "each optimizer was trained with optax 0.1.0" in named()
    (tmp_path / "needed").unlink()
    assert "which fail now (FileNotFoundError" in named()


@pytest.mark.parametrize("kind", ["opt.py:make", "optax:sgd"])
def test_the_first_releases_runs_are_trained_again_if_they_have_a_plugin(cli, tmp_path, kind):
    (tmp_path / "opt.py").write_text(HEAD + MAKE.format(1))
    optimizers = {"sgd": {"learning_rate": 0.1}, "mine": {"type": kind, "learning_rate": 0.2}}
    recipe = write_recipe(tmp_path, optimizers=optimizers)
    cli("run", recipe)
    before = table(tmp_path, "runs").set_index("optimizer")
    as_first_release(tmp_path / "results/study")

    outcome = cli("run", recipe)
    assert outcome.trained == 1 and "changed: 1 stored run of mine" in outcome.err
    (kept,) = tmp_path.glob("results/study/earlier/*/*/record.json")
    assert kept.parent.parent.name == before.run_id.mine
    assert read_sealed(kept)["wall_seconds"] == before.wall_seconds.mine
    assert cli("run", recipe).trained == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "variable", ["JAX_THREEFRY_PARTITIONABLE=0", "FLAX_FIX_RNG_SEPARATOR=1", "JAX_ENABLE_X64=1"]
)
def test_runs_under_other_settings_of_jax_are_never_paired(cli, tmp_path, variable):
    twins = {"sgd": {"learning_rate": 0.1}, "same": {"type": "sgd", "learning_rate": 0.1000001}}
    recipe = write_recipe(tmp_path, optimizers=twins)
    cli("run", recipe, "--only", "sgd")
    name, value = variable.split("=")
    outcome = finish(start(tmp_path, "run", recipe, env={**os.environ, name: value}))
    assert outcome.trained == 2 and f"`{name}` changed" in outcome.err
    assert last_losses(tmp_path).same == pytest.approx(last_losses(tmp_path).sgd, rel=1e-5)


@pytest.mark.slow
def test_a_setting_that_a_plugins_function_changes_is_no_change(tmp_path):
    factor = "jax.config.update('jax_default_matmul_precision', 'highest') or 1"
    recipe = with_factor(tmp_path, "import jax\n", factor)
    assert [finish(start(tmp_path, "run", recipe)).trained for _ in range(2)] == [2, 0]


def test_two_labels_of_one_file_each_depend_on_their_own_table(cli, tmp_path):
    source = "import functools, optax\nread = functools.cache(lambda name: open(name).read())\n"
    source += "def make(learning_rate, table): return optax.sgd(float(read(table)))"
    write_files(tmp_path, {"opt.py": source, "x.txt": "0.1", "y.txt": "0.2"})
    tables = {"a": "x.txt", "b": "y.txt", "c": "x.txt"}
    optimizers = {
        label: {"type": "opt.py:make", "learning_rate": rate, "table": tables[label]}
        for rate, label in enumerate(tables, 1)
    }
    cli("run", recipe := write_recipe(tmp_path, optimizers=optimizers))
    write_files(tmp_path, {"x.txt": "0.2"})
    assert cli("run", recipe).trained == 2 and last_losses(tmp_path).nunique() == 1


def test_the_installed_jax_has_the_usual_settings():
    assert numerics.unusual_settings() == {}


def test_an_unusual_setting_is_named_for_a_run_of_the_first_release(cli, tmp_path, monkeypatch):
    cli("run", recipe := write_recipe(tmp_path))
    as_first_release(tmp_path / "results/study")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    outcome = cli("run", recipe, "--format", "json")
    assert outcome.trained == 0 and "NVIDIA_TF32_OVERRIDE" in warnings(outcome, "stale")[0]


def test_tokens_count_by_content_whatever_their_dates(cli, tmp_path):
    data = {"type": "tokens", "train": "train.bin", "val": "val.bin", "vocab_size": 16}
    model = {"type": "gpt", "layers": 1, "width": 8, "heads": 1, "context": 8}
    recipe = write_recipe(tmp_path, data=data, model=model)
    for period, trained in ((16, 1), (7, 1), (16, 0)):
        for name, count in (("train.bin", 400), ("val.bin", 80)):
            (np.arange(count) % period).astype("u2").tofile(tmp_path / name)
            os.utime(tmp_path / name, (0, 0))
        assert cli("run", recipe).trained == trained


def test_a_rerun_in_python_sees_an_edit_too(tmp_path):
    recipe = with_factor(tmp_path, *WAYS["a helper on sys.path"][:2])
    for value in (2.0, 0.5):
        write_files(tmp_path, {"lib/rule.py": f"F = {value}"})
        results = optbench.run(recipe, results=tmp_path / "results", devices=1)
    assert is_half(tmp_path)
    assert "module `rule`" in json.dumps(results.study["run_groups"])
