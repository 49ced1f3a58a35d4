"""Runs in one stack take the steps that each would take alone, to rounding."""

import time

import jax
import numpy as np
import optax
import pytest
from support import finish, mostly_slow, numbers, start, table, write_files, write_recipe
from training.agreement import CNN, ONE, assert_same_steps, optimizer

from optbench import load_recipe
from optbench.backends.jax.devices.stacked import Stacked
from optbench.backends.jax.optim import soap, sophia
from optbench.backends.jax.optim.registry import OPTIMIZERS
from optbench.backends.jax.stacking import stacked_jobs
from optbench.backends.jax.training.stack import Stack
from optbench.store.run_folder import RunFolder
from optbench.study.plan import Plan

FOUR = Stacked(ONE, 4)
SCALED = {"precision": "float16", "loss_scale": {"initial": 2**19, "growth_interval": 3}}
RATES = {"sgd": {"learning_rate": {"grid": [0.01, 0.03, 0.1, 0.3, 1e30]}, "momentum": 0.9}}


def three_runs(folder, kind, settings=None, **changes):
    """Two seeds at two rates, with a run between them whose weights overflow."""
    # A long axis gives SOAP a factor of low rank, whose eigenbasis is arbitrary.
    settings = settings or optimizer(kind, **({"max_precond_dim": 10} if kind == "soap" else {}))
    plan = Plan(load_recipe(write_recipe(folder, optimizers=settings, seeds=3, **changes)))
    specs, rate = plan.runs(), plan.runs()[0].optimizer.learning_rate
    for index, other in ((1, 3e38), (2, rate / 2)):
        changed = specs[index].optimizer.model_copy(update={"learning_rate": other})
        specs[index] = specs[index].model_copy(update={"optimizer": changed})
    return plan.backend.compiler, specs


def stepped(compiler, specs, placement, steps):
    stack = Stack(specs, compiler.step(specs[0], placement)).advance_to(steps)
    return placement.split(placement.get(stack.state))[: len(specs)]


def assert_stack_agrees(compiler, specs, steps=6, atol=2e-5):
    together = stepped(compiler, specs, FOUR, steps)
    alone = [stepped(compiler, [spec], ONE, steps)[0] for spec in specs]
    for ours, reference in zip(together, alone, strict=True):
        assert [ours.tally[i] for i in range(4)] == [reference.tally[i] for i in range(4)]
    for index in (0, 2):
        assert together[index].tally.step == steps and together[index].tally.applied > 0
        assert_same_steps(together[index], alone[index], atol)
    return together


@pytest.mark.parametrize("kind", mostly_slow(OPTIMIZERS))
def test_every_optimizer_agrees_beside_a_run_that_diverges(tmp_path, kind):
    model = {**CNN, "dropout": 0.3}
    compiler, specs = three_runs(tmp_path, kind, model=model, train={"loss_scale": 1024})
    failed = assert_stack_agrees(compiler, specs)[1].tally
    # Under a loss scale a run skips steps, and is given up only after forty of them.
    assert failed.skipped > 0
    together = stepped(compiler, specs, FOUR, 50)
    assert [bool(state.tally.diverged) for state in together] == [False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["adamw", "sophia_h", "sophia_g", "soap", "shampoo"])
def test_a_neighbours_nans_stay_its_own(tmp_path, kind):
    compiler, specs = three_runs(tmp_path, kind, train={"accumulate": 2})
    diverged = assert_stack_agrees(compiler, specs)[1]
    assert diverged.tally.diverged and diverged.tally.step < 6
    assert not np.isfinite(diverged.params["head"]["kernel"]).all()


def test_runs_that_skip_different_steps_each_refresh_on_their_own(tmp_path):
    compiler, specs = three_runs(tmp_path, "sophia_h", train=SCALED)
    together = assert_stack_agrees(compiler, specs, steps=12, atol=1e-3)
    assert len({int(state.opt_state.updates) for state in together}) > 1
    assert all(together[index].tally.skipped > 0 for index in (0, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "module", "name", "refreshes"),
    [
        ("sophia_h", {"update_interval": 5}, sophia, "rademacher_like", 3),
        ("soap", {"precondition_frequency": 5}, soap, "_power_iteration", 2),
        ("optax.contrib:sophia", {"update_interval": 5}, optax.tree, "random_like", 3),
    ],
)
def test_a_stack_refreshes_no_more_often_than_a_run(
    tmp_path, monkeypatch, kind, settings, module, name, refreshes
):
    real, calls = getattr(module, name), []

    def counted(*args, **kwargs):
        jax.debug.callback(lambda: calls.append(1))
        return real(*args, **kwargs)

    monkeypatch.setattr(module, name, counted)
    given = {"it": {"type": kind, "learning_rate": 0.01, **settings}}
    compiler, specs = three_runs(tmp_path, kind, given, model={"type": "mlp", "hidden": []})
    counts = []
    for group, placement in (([specs[0]], ONE), (specs, FOUR)):
        calls.clear()
        stepped(compiler, group, placement, 12)
        jax.effects_barrier()
        counts.append(len(calls))
    assert counts[0] == counts[1] == refreshes * (2 if kind == "soap" else 1)


def assert_same_study(folder, one, other):
    ours, theirs = (numbers(folder, name) for name in (one, other))
    assert list(ours.run_id) == list(theirs.run_id) and list(ours.step) == list(theirs.step)
    columns = ["learning_rate", "grad_norm", "train_loss", "val_loss", "test_loss"]
    np.testing.assert_allclose(ours[columns], theirs[columns], rtol=2e-3)
    for path in folder.glob(f"{other}/study/runs/*/params.npz"):
        with np.load(path) as a, np.load(folder / one / path.relative_to(folder / other)) as b:
            for name in a:
                np.testing.assert_allclose(a[name], b[name], atol=1e-3)


@pytest.mark.slow
def test_the_command_stores_what_it_would_without_a_stack(cli, tmp_path):
    optimizers = RATES | {"schedule_free_sgd": {"learning_rate": 0.1}}
    recipe = write_recipe(tmp_path, model=CNN, optimizers=optimizers, seeds=3)
    cli("run", recipe, "--results", "alone")
    assert (
        "warning: " not in cli("run", recipe, "--stack", 4, "--format", "json").err.split("Tim")[0]
    )
    assert_same_study(tmp_path, "results", "alone")
    runs, alone = table(tmp_path, "runs"), table(tmp_path, "runs", results="alone")
    assert set(runs.placement) == {"stack"} and list(runs.status).count("diverged") == 1
    same = ["status", "steps", "peak_memory_bytes", "state_bytes", "gradient_evaluations"]
    assert runs[same].equals(alone[same])
    assert cli("run", recipe).trained == 0


@pytest.mark.parametrize(("flags", "placement"), [([], "stack"), (["--stack", 1], "single")])
def test_an_accelerator_stacks_unasked(cli, tmp_path, monkeypatch, flags, placement):
    monkeypatch.setattr("optbench.backends.jax.devices.startup.Devices.on_cpu", False)
    monkeypatch.setattr("optbench.backends.jax.devices.placement.Placement.platform", "gpu")
    monkeypatch.setenv("OPTBENCH_DEVICE_MEMORY", "16")
    cli("run", write_recipe(tmp_path, seeds=3), *flags)
    assert set(table(tmp_path, "runs").placement) == {placement}


def test_seconds_are_timed_on_a_run_alone(cli, tmp_path, monkeypatch):
    widths = []
    monkeypatch.setattr(
        "optbench.backends.jax.training.timing._seconds_per_step",
        lambda spec, compiled, steps: widths.append(compiled.placement.width) or 0.25,
    )
    cli("run", write_recipe(tmp_path, seeds=2), "--stack", 2)
    assert set(widths) == {1} and list(table(tmp_path, "runs").train_seconds) == [5, 5]


def test_each_device_gets_a_stack(cli, tmp_path, monkeypatch):
    seen, real = [], Stack.prepare

    def prepare(stack):
        seen.append((stack.placement.devices[0].id, len(stack.runs)))
        while len(seen) < 2:  # so that one device cannot take both
            time.sleep(0.01)
        real(stack)

    monkeypatch.setattr(Stack, "prepare", prepare)
    cli("run", write_recipe(tmp_path, seeds=6), "--stack", 8, "--devices", 2)
    assert sorted(seen) == [(0, 3), (1, 3)]


def test_a_stack_is_pointed_out_where_a_run_takes_all_the_devices(cli, tmp_path):
    flags = ["--stack", 2, "--devices", 2, "--parallel", "data"]
    assert "--stack has no effect" in cli("run", write_recipe(tmp_path, seeds=2), *flags).err
    assert "--stack cannot be 0" in cli("run", "study.yaml", "--stack", 0, status=2).err


def test_only_runs_of_one_program_are_stacked(tmp_path):
    branching = "import optax\ndef make(learning_rate, b1=0.9):\n    assert b1 < 1\n"
    write_files(tmp_path, {"mine.py": branching + "    return optax.adam(learning_rate, b1)"})
    grid = {"learning_rate": {"grid": [0.01, 0.02, 0.03]}}
    optimizers = {
        "sophia_h": {**grid, "update_interval": {"grid": [2, 3]}},
        "mine": {"type": "mine.py:make", "b1": 0.8, **grid},
    }
    plan = Plan(load_recipe(write_recipe(tmp_path, optimizers=optimizers)))
    jobs = stacked_jobs(plan.runs(), 9, 1, lambda kinds: [8] * len(kinds), plan.backend.compiler)
    assert [(len(job.specs), job.width) for job in jobs] == [(3, 4)] * 2 + [(1, 1)] * 3
    assert all(len({x.point.get("update_interval") for x in job.specs}) == 1 for job in jobs)


def test_an_optimizer_that_cannot_be_stacked_trains_all_the_same(cli, tmp_path):
    source = """
import jax, optax
def make(learning_rate):
    def update(grads, state, params=None):
        return jax.pure_callback(lambda g: g, grads, grads), state
    through_numpy = optax.GradientTransformation(lambda params: (), update)
    return optax.chain(through_numpy, optax.sgd(learning_rate))
"""
    write_files(tmp_path, {"mine.py": source})
    optimizers = {"mine": {"type": "mine.py:make", "learning_rate": 0.1}}
    err = cli("run", write_recipe(tmp_path, optimizers=optimizers, seeds=2), "--stack", 2).err
    assert "mine's runs go one at a time" in err
    assert set(table(tmp_path, "runs").status) == {"finished"}


@pytest.mark.slow
def test_a_stacked_sweep_that_is_killed_resumes_in_any_company(cli, tmp_path):
    optimizers = {"sgd": {"learning_rate": {"grid": [0.003, 0.01, 0.02, 3e38]}, "momentum": 0.5}}
    model = {"type": "mlp", "hidden": [], "dropout": 0.2}
    train = {"steps": 1500, "eval_every": 70}
    data = {"type": "digits", "crop": 1}
    recipe = write_recipe(
        tmp_path, data=data, model=model, optimizers=optimizers, train=train, seeds=3
    )
    cli("run", recipe, "--results", "alone")
    command = ["run", recipe, "--checkpoint-seconds", 0]

    def unfinished():
        folders = [RunFolder(path) for path in sorted(tmp_path.glob("results/study/runs/*/"))]
        records = {folder: folder.record(quiet=True) for folder in folders}
        return {f: x.steps for f, x in records.items() if x and x.status == "unfinished"}

    for flags, past in ((["--stack", 4], 100), (["--stack", 4], 300), (["--stack", 2], 700)):
        with start(tmp_path, *command, *flags) as process:
            while process.poll() is None and max(unfinished().values(), default=0) < past:
                time.sleep(0.005)
            process.kill()
        left = unfinished()
        assert len(left) == 3
        if past == 100:  # one starts again, so that the stack's runs are at different steps
            (next(iter(left)).path / "checkpoint.npz").unlink()
    assert len(set(left.values())) > 1
    assert "again" not in finish(start(tmp_path, *command, "--stack", 4)).err
    assert_same_study(tmp_path, "results", "alone")
