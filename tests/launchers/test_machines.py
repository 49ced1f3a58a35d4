"""Several processes and Ray, each in a network namespace that holds only loopback."""

import importlib.util
import itertools
import json
import os
import sys
import types
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import s3_server
from support import (
    ROOT,
    assert_identical,
    isolated,
    last_losses,
    numbers,
    table,
    write_files,
    write_recipe,
)

from optbench.backends.jax.backend import JaxBackend
from optbench.backends.jax.devices import hosts
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.options import Options
from optbench.common.errors import OptbenchError
from optbench.launchers import ray_cluster
from optbench.launchers.ray_cluster import private_settings
from optbench.launchers.shipping import local_type
from optbench.recipe import plugin_sources, plugins

HERE = Path(__file__).parent
needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the `ray` extra")

# The first worker to reach step 30 kills itself. Every worker notes the steps that it takes.
MORTAL = """
import os, signal, jax, optax

def note(count):
    if os.environ.get("RAY_JOB_ID") or os.environ.get("RAY_RAYLET_PID"):
        with open("{folder}/steps", "a") as file:
            print(os.getppid(), count, file=file)
        if count == 30 and not os.path.exists("{folder}/killed"):
            open("{folder}/killed", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

def make(learning_rate):
    def rate(count):
        jax.debug.callback(note, count)
        return learning_rate(count)
    return optax.adam(rate)
"""

NOTES_VARIABLES = """
import os
if os.environ.get("RAY_RAYLET_PID"):
    names = ("XLA_FLAGS", "NVIDIA_TF32_OVERRIDE", "CUDA_VISIBLE_DEVICES")
    with open("{folder}/variables", "w") as file:
        file.write("\\0".join(name + "=" + os.environ[name] for name in names))
"""


def fine_tuning(folder):
    """Recipe keys whose files every machine needs."""
    np.savez(folder / "w.npz", **{"head/kernel": np.eye(8, 10), "head/bias": np.zeros(10)})
    write_files(folder, {"m.py": "def peak(outputs, targets):\n    return outputs.max(1)"})
    return {"init_from": {"path": "w.npz", "new": "layer_0/*"}, "metrics": {"peak": "m.py:peak"}}


@pytest.mark.slow
def test_two_hosts_agree_with_one_device_through_a_preemption(cli, tmp_path):
    sophia = {"learning_rate": 0.01, "gamma": 10, "eps": 0.01, "update_interval": 2}
    optimizers = {"sgd": {"learning_rate": 0.1}, "sophia_h": sophia}
    train = {"steps": 12, "eval_every": 1, "clip": {"global_norm": 0.5}, "select": "best"}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train=train, **fine_tuning(tmp_path))
    cli("run", recipe)
    flags = ["--model-shards", 2, "--checkpoint-seconds", 0, "--format", "json"]
    printed = json.loads(isolated(tmp_path, HERE / "two_hosts.py", recipe, *flags))
    assert len(printed["workloads"][0]["rows"]) == 2 and not (tmp_path / "host1").exists()
    assert set(table(tmp_path, "runs", results="host0").devices) == {4}
    # No host may load a program that the others have to compile.
    assert not list(tmp_path.glob("cache*/compiled"))
    columns = ["grad_norm", "train_loss", "val_loss", "test_loss", "val_peak"]
    np.testing.assert_allclose(
        numbers(tmp_path, "host0")[columns], numbers(tmp_path)[columns], rtol=1e-4
    )


@pytest.mark.slow
@needs_ray
def test_a_ray_study_with_a_killed_worker_equals_the_local_one(cli, tmp_path):
    (tmp_path / "mortal.py").write_text(MORTAL.format(folder=tmp_path))
    optimizers = {"mine": {"type": "mortal.py:make", "learning_rate": {"grid": [0.01, 0.03]}}}
    more = {"train": {"steps": 40}, "seeds": 2, **fine_tuning(tmp_path)}
    recipe = write_recipe(tmp_path, optimizers=optimizers, **more)
    cli("run", recipe)
    flags = ["--executor", "ray", "--results", "ray", "--checkpoint-seconds", 0]
    assert "2 machines" in isolated(tmp_path, HERE / "ray_nodes.py", recipe, *flags)
    pd.testing.assert_frame_equal(numbers(tmp_path, "ray"), numbers(tmp_path), check_exact=True)
    steps = pd.read_csv(tmp_path / "steps", sep=" ", names=["node", "count"])
    assert (tmp_path / "killed").exists() and steps.node.nunique() == 2
    taken = steps["count"].value_counts()
    assert taken[30] > taken[29] == taken[15]  # it went on from its checkpoint, not from the start


@pytest.mark.slow
def test_two_hosts_resume_from_a_bucket(cli, tmp_path):
    s3_server.require()
    train = {"steps": 40, "eval_every": 1}
    recipe = write_recipe(tmp_path, optimizers={"sgd": {"learning_rate": 0.1}}, train=train)
    cli("run", recipe)
    flags = ["--results", "s3://bucket", "--checkpoint-seconds", 0]
    isolated(tmp_path, s3_server.__file__, HERE / "two_hosts.py", recipe, *flags)
    assert set(table(tmp_path, "runs", results="bucket").devices) == {4}
    np.testing.assert_allclose(
        *(numbers(tmp_path, x).val_loss for x in ("bucket", "results")), 1e-4
    )


@pytest.mark.slow
@needs_ray
def test_a_killed_ray_workers_run_resumes_from_a_bucket(cli, tmp_path):
    s3_server.require()
    (tmp_path / "mortal.py").write_text(MORTAL.format(folder=tmp_path))
    optimizers = {"mine": {"type": "mortal.py:make", "learning_rate": 0.01}}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train={"steps": 40}, seeds=2)
    cli("run", recipe)
    flags = ["--executor", "ray", "--results", "s3://bucket", "--checkpoint-seconds", 0]
    isolated(tmp_path, s3_server.__file__, HERE / "ray_nodes.py", recipe, *flags)
    assert_identical(tmp_path, "bucket", "results")
    taken = pd.read_csv(tmp_path / "steps", sep=" ", names=["node", "count"])[
        "count"
    ].value_counts()
    assert taken[30] > taken[29] == taken[15]


def test_a_ray_that_is_started_here_still_finds_a_buckets_credentials(tmp_path, monkeypatch):
    files = {".aws/credentials": "amazon", ".config/gcloud/credentials.json": "google"}
    write_files(tmp_path / "real", files)
    monkeypatch.setenv("HOME", str(tmp_path / "real"))
    home = Path(private_settings(tmp_path)["HOME"])
    assert {name: (home / name).read_text() for name in files} == files


def test_a_ray_that_is_started_here_still_finds_downloaded_models_and_data(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("OPTBENCH_DATA", "~/data")
    monkeypatch.delenv("HF_HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    settings = private_settings(tmp_path)
    assert settings["HF_HOME"] == "/home/me/.cache/huggingface"
    assert settings["OPTBENCH_DATA"] == "/home/me/data"
    monkeypatch.setenv("HF_HOME", "~/models")
    assert private_settings(tmp_path)["HF_HOME"] == "/home/me/models"


@pytest.fixture
def stand_in(monkeypatch):
    """A Ray with no private parts, which notes the environment that a cluster would inherit."""

    def init(*args, **settings):
        ray.inherited = dict(os.environ)
        raise ConnectionError("it is only a stand-in")

    ray = types.SimpleNamespace(init=init, is_initialized=lambda: False)
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray_cluster._can_stay_on_loopback.cache_clear()
    yield ray
    ray_cluster._can_stay_on_loopback.cache_clear()


def test_rays_private_parts_may_go_away(cli, tmp_path, monkeypatch, stand_in):
    assert ray_cluster.machines_planned() == []
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")
    refusal = cli("run", write_recipe(tmp_path), "--executor", "ray", status=2)
    assert "imported too early" in refusal.err and not hasattr(stand_in, "inherited")


def test_a_plugin_on_rays_driver_leaves_the_accelerators_to_the_workers(
    cli, tmp_path, monkeypatch, stand_in
):
    source = f"""
import json, os, optax
with open({str(tmp_path / "seen")!r}, "w") as file:
    json.dump([os.getenv("XLA_PYTHON_CLIENT_PREALLOCATE"), os.getenv("JAX_PLATFORMS")], file)
def make(learning_rate):
    return optax.sgd(learning_rate)
"""
    (tmp_path / "mine.py").write_text(source)
    monkeypatch.setattr("optbench.backends.jax.remote.has_tpu", lambda: True)
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    optimizers = {"mine": {"type": "mine.py:make", "learning_rate": "auto"}}
    cli("run", write_recipe(tmp_path, optimizers=optimizers), "--executor", "ray", status=1)
    assert json.loads((tmp_path / "seen").read_text()) == ["false", "cpu"]
    guards = {"XLA_PYTHON_CLIENT_PREALLOCATE", "JAX_PLATFORMS"}
    assert guards.isdisjoint(stand_in.inherited) and guards.isdisjoint(os.environ)


@pytest.mark.parametrize(
    "launchers", [["local"], pytest.param(["local", "ray"], marks=[pytest.mark.slow, needs_ray])]
)
def test_another_backend_gets_to_a_report_with_no_jax_in_any_process(
    tmp_path, monkeypatch, launchers
):
    trap = f"open({str(tmp_path / 'imported')!r}, 'w').close()\nraise ImportError"
    write_files(tmp_path / "traps", {f"{name}.py": trap for name in ("jax", "flax", "optax")})
    folders = [tmp_path / "traps", ROOT / "tests", ROOT]  # Ray's workers inherit them
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)))
    rates = {"adaptive": "auto", "halton": {"log_uniform": [0.001, 0.1]}}
    for method, rate in rates.items():
        optimizers = {name: {"learning_rate": rate} for name in ("adamw", "lion")}
        tune = {"method": method, "trials": 16}
        write_recipe(tmp_path, method, optimizers=optimizers, tune=tune, seeds=3)
    isolated(tmp_path, HERE / "without_jax.py", *launchers)
    assert not (tmp_path / "imported").exists()
    for launcher, method in itertools.product(launchers, rates):
        runs = table(tmp_path, "runs", method, launcher)
        assert (runs.phase == "final").sum() == 6 and runs.step_seconds.notna().any()
        assert numbers(tmp_path, launcher, method).equals(numbers(tmp_path, "local", method))
        (workload,) = json.loads((tmp_path / f"{launcher} {method}.json").read_text())["workloads"]
        assert [row["verdict"] for row in workload["rows"]] == ["baseline", "better"]
        assert "lion" in (tmp_path / launcher / method / "report/index.html").read_text()


@pytest.mark.slow
@needs_ray
def test_workers_keep_helpers_apart_and_take_the_drivers_settings(tmp_path):
    source = "import optax\ndef make(learning_rate):\n    import utils\n    return utils.RULE(0.1)"
    optimizers = {}
    for name in ("sgd", "adam"):
        files = {"opt.py": source, "utils.py": f"from optax import {name} as RULE"}
        write_files(tmp_path / name, files)
        optimizers[f"my_{name}"] = {"type": f"{name}/opt.py:make", "learning_rate": 0.1}
        optimizers[name] = {"learning_rate": 0.1}
    # Only the driver imports this before the built-ins train.
    with (tmp_path / "adam/opt.py").open("a") as file:
        file.write("\nimport jax; jax.config.update('jax_threefry_partitionable', False)")
    # A worker must have the driver's flags, and a task on a CPU may see no GPU.
    flags = f"{os.environ['XLA_FLAGS']} --xla_allow_excess_precision=false"
    driver = {"XLA_FLAGS": flags, "NVIDIA_TF32_OVERRIDE": "0"}
    with (tmp_path / "sgd/opt.py").open("a") as file:
        file.write(NOTES_VARIABLES.format(folder=tmp_path))
    recipe = write_recipe(tmp_path, optimizers=optimizers, seeds=2)
    given = [f"--driver={name}={value}" for name, value in driver.items()]
    printed = isolated(tmp_path, HERE / "ray_nodes.py", recipe, "--executor", "ray", *given)
    on_worker = set((tmp_path / "variables").read_text().split("\0"))
    assert {f"{name}={value}" for name, value in driver.items()} <= on_worker
    assert "CUDA_VISIBLE_DEVICES=" in on_worker
    losses = last_losses(tmp_path)
    assert [losses.my_sgd, losses.my_adam] == pytest.approx([losses.sgd, losses.adam], rel=1e-4)
    assert "stale" not in printed and losses.sgd != pytest.approx(losses.adam, rel=1e-2)


@pytest.mark.slow
@needs_ray
def test_ray_starts_an_instance_when_given_no_address_and_honours_jobs(tmp_path):
    (tmp_path / "killed").touch()
    (tmp_path / "mortal.py").write_text(MORTAL.format(folder=tmp_path))
    optimizers = {"mine": {"type": "mortal.py:make", "learning_rate": 0.01}}
    train = {"steps": 200, "eval_every": 1}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train=train, seeds=2)
    flags = ["--executor", "ray", "--jobs", 1]
    isolated(tmp_path, ROOT / "optbench/__main__.py", "run", recipe, *flags)
    assert list(table(tmp_path, "runs").status) == ["finished"] * 2
    counts = pd.read_csv(tmp_path / "steps", sep=" ", names=["node", "count"])["count"]
    assert list(counts[:400]) == [*range(200)] * 2  # one run after the other


@pytest.mark.slow
@needs_ray
@pytest.mark.parametrize(
    "flags", [["--late", "GPU", "--planned"], ["--late", "TPU", "--ray-resource", "tpu"]]
)
def test_runs_wait_for_an_accelerator_that_comes_later(cli, tmp_path, flags):
    source = f"""
import optax, ray
def make(learning_rate):
    if ray.is_initialized() and ray.get_runtime_context().get_task_id():
        assert ray.get_runtime_context().get_assigned_resources()["{flags[1]}"] == 1
    return optax.sgd(learning_rate)
"""
    (tmp_path / "mine.py").write_text(source)
    optimizers = {"mine": {"type": "mine.py:make", "learning_rate": 0.1}}
    recipe = write_recipe(tmp_path, optimizers=optimizers, seeds=2)
    more = ["--executor", "ray", "--stack", 2]
    printed = isolated(tmp_path, HERE / "ray_nodes.py", recipe, *flags, *more)
    assert f"has no {flags[1]} yet" in printed and f"1 {flags[1]}s, 1 for each run" in printed
    assert set(table(tmp_path, "runs").placement) == {"stack"}
    cli("run", recipe, "--results", "local")
    np.testing.assert_allclose(*(numbers(tmp_path, x).val_loss for x in ("results", "local")), 1e-4)


@needs_ray
def test_nothing_is_awaited_from_a_ray_that_cannot_grow():
    from optbench.launchers.ray_launcher import choose_unit

    with pytest.raises(OptbenchError, match="no GPU on this machine"):
        choose_unit(Options(executor="ray", ray_resource="gpu"), [{"CPU": 2}])


def test_a_worker_does_not_train_on_its_cpu_in_the_place_of_a_gpu(monkeypatch):
    monkeypatch.setattr(
        "optbench.backends.jax.devices.startup._start", lambda options: jax.devices("cpu")
    )
    monkeypatch.delenv("JAX_PLATFORMS")
    with pytest.raises(OptbenchError, match="a GPU that its JAX cannot use"):
        JaxBackend().worker(Options(executor="ray", ray_resource="gpu")).__enter__()


@pytest.mark.parametrize(
    ("environment", "devices"),
    [
        ({"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        (
            {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_NTASKS": "2", "SLURM_LOCALID": "0"},
            [0, 1, 2, 3],
        ),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),  # JAX takes the task's own number
        ({"CUDA_VISIBLE_DEVICES": "3", "JAX_LOCAL_DEVICE_IDS": "0"}, None),
    ],
)
def test_a_slurm_task_takes_the_gpus_that_it_was_given(monkeypatch, environment, devices):
    job = {"SLURM_LOCALID": "3", "SLURM_NTASKS": "8", "SLURM_STEP_NUM_NODES": "2"}
    for name, value in (job | environment).items():
        monkeypatch.setenv(name, value)
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: given.update(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    hosts.join("auto", None, None)
    assert given == ({"local_device_ids": devices} if devices else {})


def test_the_deterministic_flag_reaches_a_gpus_compiler(cli, tmp_path, monkeypatch):
    seen, real = [], jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered,
        "compile",
        lambda self, options: seen.append(options) or real(self, options),
    )
    monkeypatch.setattr(Placement, "platform", "gpu")
    cli("run", write_recipe(tmp_path), "--deterministic")
    assert seen and all(options == {"xla_gpu_deterministic_ops": True} for options in seen)


def test_a_worker_without_the_plugin_gets_the_shipped_copy(tmp_path):
    (tmp_path / "shipped_part.py").write_text("VALUE = 7")
    (tmp_path / "mine.py").write_text("import shipped_part\ndef make(): return shipped_part.VALUE")
    kind = f"{tmp_path}/mine.py:make"
    files = plugin_sources.sources(kind)
    (tmp_path / "shipped_part.py").write_text("VALUE = 'another version'")
    assert plugins.load(local_type(kind, files))() == 7
