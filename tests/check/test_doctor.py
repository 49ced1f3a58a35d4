"""`optbench doctor`, on simulated devices. tests/tpu has the tests that need the TPU compiler."""

import os
import re
from types import SimpleNamespace

import jax
import pytest
from support import write_recipe

from optbench.backends.jax.check import installation, machine
from optbench.backends.jax.devices import topology
from optbench.backends.jax.training import objective

GPT = {"type": "gpt", "layers": 1, "width": 16, "context": 64}
TEXT = {"data": "prose", "model": GPT, "train": {"steps": 4, "eval_examples": 8}}


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


def marks(out):
    return dict(x[::-1] for x in re.findall(r"^(pass|FAIL|skip)  ([^:]+):", out, re.MULTILINE))


@pytest.mark.slow
def test_this_machine_passes_and_the_output_ends_with_a_block(cli):
    out = cli("doctor").out
    found = marks(out)
    assert len(found) == 11
    assert {name for name, mark in found.items() if mark != "pass"} <= {
        *("driver and plug-in", "fused attention"),
        *(("batches split by pmap", "weights split on a mesh") * (jax.device_count() < 2)),
    }
    block = out.partition("```text\n")[2]
    assert block.endswith("```\n") and f"jax {jax.__version__}" in block and "tokens" in block


@pytest.mark.slow
def test_a_placement_with_wrong_numbers_fails(cli, monkeypatch):
    for name in ("agrees_in", "resumes", "throughput", "fuses"):
        monkeypatch.setattr(machine._Machine, name, lambda *_: (None, "left out"))
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices("cpu"))
    # Each device keeps its own share's gradient.
    monkeypatch.setattr(objective.Objective, "_mean", lambda self, tree: tree)
    out = cli("doctor", status=1).out
    assert [name for name, mark in marks(out).items() if mark == "FAIL"] == [
        "batches split by pmap"
    ]
    assert "FAILED batches split by pmap: " in out


def test_a_jax_that_cannot_start_is_reported(cli, monkeypatch):
    def broken():
        raise RuntimeError("Unable to initialize backend 'cuda'")

    monkeypatch.setattr(jax, "local_devices", broken)
    assert "FAILED devices: RuntimeError" in cli("doctor", status=1).out


@pytest.mark.parametrize(
    ("driver", "plugins", "remedy"),
    [
        ("580.65.06", {}, "`cuda` extra"),
        ("535.104.05", {"jax-cuda13-plugin": jax.lib.__version__}, "`cuda12` extra, in the place"),
        ("580.65.06", {"jax-cuda13-plugin": "0.7.0"}, "of jaxlib's version"),
        ("535.104.05", {"jax-cuda12-plugin": jax.lib.__version__}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_an_unusable_gpu_gets_its_remedy(tmp_path, monkeypatch, driver, plugins, remedy):
    (tmp_path / "version").write_text(
        f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}  Sat"
    )
    monkeypatch.setattr(installation, "_DRIVER", tmp_path / "version")
    monkeypatch.setattr(installation, "gpu_file", lambda: "/dev/nvidia0")
    monkeypatch.setattr(installation, "_installed", lambda pattern: plugins)
    monkeypatch.delenv("JAX_PLATFORMS")
    passed, detail = installation.driver_and_plugin("cpu")
    assert passed is False and driver in detail and remedy in detail


@pytest.fixture
def stand_in_tpus(monkeypatch):
    """Four CPU devices in the place of the compiler's. Gives the environment that it met."""
    met = {}

    def describe(name, platform):
        met.update(os.environ, name=name, platform=platform)
        return SimpleNamespace(devices=jax.devices("cpu"))

    monkeypatch.setattr(topology, "_has_compiler", lambda: True)
    monkeypatch.setattr(topology, "_start_without_accelerators", lambda: None)
    monkeypatch.setattr("jax.experimental.topologies.get_topology_desc", describe)
    return met


@pytest.mark.slow
def test_a_recipe_is_compiled_for_the_placement_that_run_would_choose(cli, tmp_path, stand_in_tpus):
    recipe = write_recipe(tmp_path, **TEXT)
    out = " ".join(cli("doctor", recipe, "--topology", "V5e:2×2", "--with", "sgd").out.split())
    assert "adamw: on 4 devices under pmap, 4 examples at a time" in out
    assert "sgd: on one device, 16 examples at a time" in out and "MB of 16.9 GB" in out
    assert (stand_in_tpus["name"], stand_in_tpus["TPU_SKIP_MDS_QUERY"]) == ("v5e:2x2", "1")
    assert "a mesh of 4" in cli("doctor", recipe, "--topology", "v5e:2x2", "--model-shards", 2).out
    assert not (tmp_path / "results").exists()


def test_a_recipe_that_does_not_fit_exits_with_1(cli, tmp_path, monkeypatch, stand_in_tpus):
    monkeypatch.setenv("OPTBENCH_DEVICE_MEMORY", "0.001")
    out = cli("doctor", write_recipe(tmp_path, **TEXT), "--topology", "v5e:2x2", status=1).out
    assert marks(out) == {"adamw": "FAIL"} and "train.accumulate=" in out


def test_the_compilers_own_refusal_counts_as_not_fitting(cli, tmp_path, monkeypatch, stand_in_tpus):
    def refuse(*args):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Used 32.35G of 15.75G hbm.")

    monkeypatch.setattr(jax.stages.Lowered, "compile", refuse)
    out = cli("doctor", write_recipe(tmp_path), "--topology", "v5e:2x2", status=1).out
    assert "needs 34.7 GB, and a device has 16.9 GB" in " ".join(out.split())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--topology", "v5e:2x4"], "these options are for a recipe"),
        (["sophia_lm", "--topology", "v5e-8"], "such as v5e:2x4"),
        (["sophia_lm", "--topology", "h100:2x4"], "v4, v5e, v5p, v6e"),
        (["sophia_lm", "--topology", "v5e:2x4"], "`tpu` extra"),
        (["cifar_cnn"], "downloads nothing"),
    ],
)
def test_bad_usage_is_refused(cli, monkeypatch, arguments, words):
    monkeypatch.setattr(topology, "_has_compiler", lambda: False)
    assert words in cli("doctor", *arguments, status=2).err
