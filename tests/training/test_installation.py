"""Two builds of cuDNN are pointed out, and only optbench's own compile cache is repaired."""

import warnings

import jax
import pytest

from optbench.backends.jax.check import installation
from optbench.backends.jax.devices import compile_cache, cudnn, hardware
from optbench.backends.jax.devices.startup import Devices
from optbench.backends.options import Options


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes up the metadata of these builds of cuDNN, on a machine with a GPU."""
    monkeypatch.setattr(hardware, "gpu_file", lambda: "/dev/nvidia0")

    def make_up(*builds):
        for build in builds:
            folder = tmp_path / f"nvidia_cudnn_{build}-9.1.dist-info"
            folder.mkdir()
            (folder / "METADATA").write_text(f"Name: nvidia-cudnn-{build}\nVersion: 9.1\n")
        monkeypatch.setattr("sys.path", [str(tmp_path)])

    cudnn.warn_of_clash.cache_clear()
    yield make_up
    cudnn.warn_of_clash.cache_clear()


def test_doctor_names_the_clash_and_its_remedy(install):
    install("cu12", "cu13")
    passed, detail = installation.driver_and_plugin("gpu")
    assert passed is False and "nvidia-cudnn-cu12 9.1 and nvidia-cudnn-cu13 9.1" in detail
    assert "pip uninstall" in detail and "`cuda12` extra again" in detail
    assert "pip uninstall" in installation.driver_and_plugin(None)[1]


@pytest.mark.parametrize("build", ["cu12", "cu13"])
def test_one_build_is_no_clash(install, caplog, build):
    install(build)
    cudnn.warn_of_clash()
    assert installation.driver_and_plugin("gpu")[0] is True and not caplog.text


def test_a_run_on_a_gpu_is_warned_once(install, caplog):
    jax.devices()  # JAX looks for its plug-ins on the real path
    install("cu12", "cu13")
    Devices.start(Options(devices=2))
    Devices.start(Options(devices=2))
    assert caplog.text.count("pip uninstall torch nvidia-cudnn-cu12 nvidia-cudnn-cu13") == 1


def test_a_machine_without_a_gpu_is_not_warned(install, monkeypatch, caplog):
    install("cu12", "cu13")
    monkeypatch.setattr(hardware, "gpu_file", lambda: None)
    cudnn.warn_of_clash()
    assert not caplog.text


@pytest.mark.parametrize("action", ["reading", "writing"])
@pytest.mark.parametrize("users_choice", [True, False])
def test_entries_are_removed_only_from_our_own_cache(
    tmp_path, monkeypatch, caplog, action, users_choice
):
    monkeypatch.setenv("OPTBENCH_CACHE", str(tmp_path))
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", str(tmp_path) if users_choice else None)
    try:
        compile_cache.enable_compile_cache()
        entry = tmp_path / jax.config.jax_compilation_cache_dir / "jit_step-123-cache"
        entry.write_bytes(b"cut")
        with compile_cache.repairing_cache():
            text = f"Error {action} persistent compilation cache entry for 'jit_step': EOFError"
            warnings.warn(text, stacklevel=1)
    finally:
        jax.config.update("jax_compilation_cache_dir", before)
    assert entry.exists() == users_choice
    assert (f"delete {tmp_path}/jit_step-*" in caplog.text) == users_choice
