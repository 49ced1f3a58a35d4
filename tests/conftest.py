"""Every test is offline, leaves the user's cache alone, and sees four CPU devices."""

import atexit
import functools
import gc
import importlib.metadata
import inspect
import logging
import os
import re
import shutil
import tempfile
import threading

import pytest
import typer.main

_CACHE = tempfile.mkdtemp(prefix="optbench-tests-")
atexit.register(shutil.rmtree, _CACHE, ignore_errors=True)
# The first process names the folder of compiled programs, and its workers inherit the name.
_COMPILED = os.environ.setdefault("OPTBENCH_TEST_COMPILED", os.path.join(_CACHE, "shared"))
os.makedirs(_COMPILED, exist_ok=True)
os.symlink(os.path.abspath(_COMPILED), os.path.join(_CACHE, "compiled"))
os.environ.pop("OPTBENCH_DATA", None)
os.environ.pop("RAY_ADDRESS", None)
os.environ.update(OPTBENCH_OFFLINE="1", OPTBENCH_CACHE=_CACHE, NO_GCE_CHECK="true", COLUMNS="80")
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
# No test may find a real account's keys, or a server that is not its own.
for _name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[_name]
os.environ.update(AWS_ENDPOINT_URL="http://127.0.0.1:9", AWS_EC2_METADATA_DISABLED="true")
os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
os.environ.update(FSSPEC_CONFIG_DIR=_CACHE)
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Each worker has about one core, and threads would only spin or hand work to each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("JAX_CPU_ENABLE_ASYNC_DISPATCH", "false")
# The tests' programs are tiny, so nearly all their time would go into optimising them.
_HASTY = "--xla_cpu_opt_preset=fast_compile"
if importlib.metadata.version("jaxlib").startswith("0.10."):
    _HASTY = (
        "--xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true "
        "--xla_cpu_parallel_codegen_split_count=1"
    )
os.environ.setdefault("XLA_FLAGS", f"--xla_backend_optimization_level=0 {_HASTY}")
os.environ.setdefault("JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS", "false")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
# glibc would hand freed memory back to the system, and fault it in again a moment later.
for _name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"):
    os.environ.setdefault(_name, str(2**25))
os.environ.setdefault("MALLOC_TOP_PAD_", str(2**26))
os.environ.setdefault("MALLOC_ARENA_MAX", "1")
os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
# At Python's default, a tenth of the time goes into scanning the imported modules for cycles.
gc.set_threshold(50_000)
# CPython maps and unmaps 16 KB whenever its stack crosses a chunk's end, which tracing does all the
# time. A huge frame at the bottom of the stack gets a chunk with room for all the others.
for _entry in (pytest.Function.runtest, threading.Thread.run):
    _entry.__code__ = _entry.__code__.replace(co_stacksize=2**16)
# No test outlives the machine, so none need wait for the disk.
os.fsync = lambda descriptor: None
# Typer would build all the commands from their signatures again for each call.
typer.main.get_command = functools.cache(typer.main.get_command)


def pytest_configure(config):
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        return  # this process only hands out the tests
    # The slow tests start several processes each, which need all the cores.
    if worker and config.option.markexpr == "not slow":
        _take_own_cores(int(worker.removeprefix("gw")))

    from optbench.backends.jax import nnx_import
    from optbench.backends.jax.devices.startup import configure_jax

    configure_jax(cpu_devices=4)
    nnx_import.allow()  # some tests import it before any plug-in does


def _take_own_cores(worker):
    """Threads that stay on one core hand work to each other sooner."""
    if not hasattr(os, "sched_setaffinity"):
        return
    cores = sorted(os.sched_getaffinity(0))
    workers = int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    if workers <= len(cores):
        os.sched_setaffinity(0, cores[worker::workers])


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.freeze()  # or pytest and Python would each scan all the kept programs before they exit


@pytest.fixture(autouse=True)
def _shared_programs(request):
    """A test that patches something traces its own programs, so that the patch is in them."""
    import shared_programs

    shared_programs.forget_if_many(slow=bool(request.node.get_closest_marker("slow")))
    with pytest.MonkeyPatch.context() as patch:
        if not _patches_code(request.function):
            shared_programs.share_tracing(patch)
        if not _patches_compiling(request.function):
            shared_programs.share_lowering(patch)
        yield


@functools.cache
def _patches_code(test):
    """Whether it may use `monkeypatch` for more than the environment."""
    if "monkeypatch" not in inspect.signature(test).parameters:
        return False
    uses = re.findall(r"monkeypatch(?!\.(?:setenv|delenv|chdir))", inspect.getsource(test))
    return len(uses) > 1


@functools.cache
def _patches_compiling(test):
    """Whether its patches may concern what becomes of a program once it is traced."""
    if not _patches_code(test):
        return False
    return bool(re.search("lower|compil|placement|rewrit", inspect.getsource(test), re.IGNORECASE))


@pytest.fixture(autouse=True)
def _plain_logger():
    """The command takes over the logger; `caplog` needs it back."""
    yield
    logger = logging.getLogger("optbench")
    logger.handlers, logger.propagate = [], True


@pytest.fixture
def drawn():
    """Ask for this to have `cli` draw its reports, which takes seconds."""


@pytest.fixture
def unpainted(monkeypatch):
    """Reports have all their files, but no picture is painted, which is most of their cost."""
    monkeypatch.setattr("optbench.report.canvas.Canvas._encoded", lambda *_, **__: b"")
    monkeypatch.setattr("optbench.report.files._embedded", lambda *_: ("", 1, 1))


@pytest.fixture
def fake(monkeypatch):
    """For a test that is not about training: its runs are a formula, and take no time."""
    from fake_backend import FakeBackend

    monkeypatch.setattr("optbench.backends.registry.BACKENDS", [FakeBackend])


@pytest.fixture
def estimated():
    """Ask for this to have a dry run time its steps, which takes seconds."""


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, request):
    """Runs the real command, in this process, in an empty folder."""
    from support import Outcome

    from optbench.cli.main import main

    monkeypatch.chdir(tmp_path)
    # What the command prints must not depend on the machine's load. test_timing.py has the warning.
    monkeypatch.setattr("optbench.backends.jax.training.timing._BAD_ERROR", float("inf"))
    if "drawn" not in request.fixturenames:
        monkeypatch.setattr("optbench.report.folder.write_report", lambda *_: None)
    if "estimated" not in request.fixturenames:
        monkeypatch.setattr("optbench.study.estimate.seconds_left", lambda *_: None)

    def run(*args, status=0):
        args = [str(arg) for arg in args]
        if args[0] == "run" and "--devices" not in args:
            args += ["--devices", "1"]
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main(args)
        outcome = Outcome(end.value.code or 0, *capsys.readouterr())
        assert status in (None, outcome.status), outcome.err
        return outcome

    return run


@pytest.fixture
def interrupted(cli, tmp_path, monkeypatch):
    """A recipe whose run stopped at step 10, between two Hessian refreshes."""
    from support import DROPOUT, SOPHIA, table, write_recipe

    from optbench.backends.control import Control

    def prepare(model=DROPOUT, optimizers=SOPHIA, **train):
        recipe = write_recipe(
            tmp_path, model=model, optimizers=optimizers, train={"eval_every": 5, **train}
        )
        cli("run", recipe, "--results", "unbroken")
        with monkeypatch.context() as patch:
            controls = []
            patch.setattr(
                "optbench.study.study.Control",
                lambda *args: controls.append(Control(*args)) or controls[0],
            )
            patch.setattr(
                "optbench.cli.progress.Lines.advanced",
                lambda self, run, step, loss: setattr(controls[0], "stopping", step >= 10),
            )
            cli("run", recipe, status=130)
        assert list(table(tmp_path, "runs").steps) == [10]
        return recipe

    return prepare


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("OPTBENCH_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"may not be skipped here: {report.longrepr}"
    return report
