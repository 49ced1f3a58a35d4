"""Steps that fit: recomputed blocks, narrow logits, fused attention, and refusals with a remedy."""

import functools
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import specs, table, write_recipe
from training.agreement import CPUS, ONE, assert_same_steps, optimizer

from optbench.backends.jax.devices import fused_attention
from optbench.backends.jax.devices.placement import DataParallel, Placement, Sharded, Traits
from optbench.backends.jax.devices.stacked import Stacked
from optbench.backends.jax.models.kernels import Attention, Kernels, using
from optbench.backends.jax.models.losses import MANY_CLASSES, cross_entropy, sampled_labels
from optbench.backends.jax.training import memory
from optbench.backends.jax.training.compiled import Recompute
from optbench.backends.jax.training.stack import Stack

RNG = np.random.default_rng(0)
GPT = {"type": "gpt", "layers": 1, "width": 16, "context": 64}
TEXT = {"data": "prose", "model": GPT, "train": {"steps": 4, "eval_examples": 8}}
MODELS = {
    "gpt": {"data": "prose", "model": {**GPT, "context": 8, "dropout": 0.2}},
    "vit": {"model": {"type": "vit", "layers": 1, "width": 8, "dropout": 0.2}},
    "resnet": {"model": {"type": "resnet", "blocks": [1], "width": 4}},
}


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_recomputing_changes_no_step(tmp_path, model):
    compiler, found = specs(tmp_path, **MODELS[model], optimizers=optimizer("sophia_h"))
    spec, two = found["sophia_h"], DataParallel(CPUS[:2])
    never, always = (
        Stack([spec], compiler.step(spec, two, level)).advance_to(3)
        for level in (Recompute.NEVER, Recompute.ALWAYS)
    )
    assert_same_steps(two.get(always.state), two.get(never.state))
    assert list(always.checkpoints()[0]) == list(never.checkpoints()[0])


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_over_many_classes_has_optaxs_value_and_derivatives(smoothing):
    logits, direction = 3 * RNG.normal(size=(2, 2, 5, MANY_CLASSES)).astype("f")
    labels = RNG.integers(MANY_CLASSES, size=(2, 5))
    smoothed = optax.smooth_labels(np.eye(MANY_CLASSES, dtype="f")[labels], smoothing)

    def derivatives(losses):
        def total(x):
            return jnp.sum(losses(x) ** 2)

        forward = jax.jvp(total, (logits,), (direction,))
        return jax.tree.leaves((forward, jax.jvp(jax.grad(total), (logits,), (direction,))))

    ours = derivatives(lambda x: cross_entropy(x, labels, smoothing))
    theirs = derivatives(lambda x: optax.softmax_cross_entropy(x, smoothed))
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def test_the_backward_pass_keeps_no_logits_in_float32(tmp_path):
    RNG.integers(5000, size=999).astype("u2").tofile(tmp_path / "a.bin")
    RNG.integers(5000, size=999).astype("u2").tofile(tmp_path / "b.bin")
    data = {"type": "tokens", "train": "a.bin", "val": "b.bin", "vocab_size": 5000}
    model = GPT
    compiler, found = specs(
        tmp_path, data=data, model=model, train={"precision": "bfloat16", "batch_size": 2}
    )
    task = compiler.task(found["adamw"].task)
    inputs, targets = task.dataset.train.take(np.arange(2))

    def loss(params):
        outputs, _ = task.forward(params, {}, inputs, jax.random.PRNGKey(0))
        return task.losses(outputs, targets).mean()

    kept = jax.tree.leaves(jax.eval_shape(lambda params: jax.vjp(loss, params)[1], task.shapes))
    assert [x.dtype.name for x in kept if x.size >= 2 * 64 * 5000] == ["bfloat16"]


@pytest.mark.parametrize("length", [1, 7, 37])
def test_labels_sampled_in_chunks_invert_the_softmax(length):
    logits = np.full((2, length, MANY_CLASSES), -50, "f")
    pairs = np.sort(
        RNG.permuted(np.tile(np.arange(MANY_CLASSES), (2, length, 1)), axis=-1)[..., :2]
    )
    np.put_along_axis(logits, pairs, 0, -1)
    draws = RNG.uniform(0.01, 0.99, (2, length)).astype("f")
    expected = np.where(draws < 0.5, pairs[..., 0], pairs[..., 1])
    np.testing.assert_array_equal(sampled_labels(jnp.bfloat16(logits), draws), expected)


@pytest.mark.parametrize("model", MODELS)
def test_a_recomputed_block_keeps_less_for_the_backward_pass(tmp_path, model):
    compiler, found = specs(tmp_path, **MODELS[model])
    task = compiler.task(found["adamw"].task)
    inputs, _ = task.dataset.train.take(np.arange(64))

    def kept(variables, recompute):
        stats, key = {k: x for k, x in variables.items() if k != "params"}, jax.random.PRNGKey(0)
        with using(Kernels(recompute=recompute)):
            return jax.vjp(lambda x: task.forward(x, stats, inputs, key)[0], variables["params"])[1]

    shapes = (jax.eval_shape(functools.partial(kept, recompute=x), task.variables) for x in (0, 1))
    whole, little = (sum(leaf.size for leaf in jax.tree.leaves(tree)) for tree in shapes)
    assert little < 0.6 * whole


@pytest.mark.parametrize(
    ("kind", "room", "level"),
    [
        ("sophia_h", 30, Recompute.NEVER),
        ("sophia_h", 29, Recompute.CURVATURE),
        ("sophia_h", 19, Recompute.ALWAYS),
        ("adamw", 29, Recompute.ALWAYS),
    ],
)
def test_blocks_are_recomputed_only_as_far_as_memory_needs(
    tmp_path, monkeypatch, kind, room, level
):
    def measure(compiler, spec, placement, level):
        peak = dict(zip(Recompute, (30, 20, 10), strict=True))[level]
        return memory.Fit(compiler.step(spec, placement, level), peak, 0, 0)

    monkeypatch.setattr(memory, "_measure", measure)
    monkeypatch.setattr(Placement, "platform", "tpu")
    compiler, found = specs(tmp_path, **TEXT, optimizers=optimizer(kind))
    placement = Placement(CPUS[:1], Traits(room))
    assert memory.fit(compiler, found[kind], placement).compiled.recompute is level


def test_the_report_says_that_blocks_were_recomputed(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_levels", lambda *_: [Recompute.ALWAYS])
    out = cli("run", write_recipe(tmp_path, **MODELS["resnet"])).out
    assert "adamw recomputes the model's blocks in every backward pass" in out


@pytest.mark.slow
def test_a_run_that_would_not_fit_is_refused_with_the_accumulate_that_does(
    cli, tmp_path, monkeypatch
):
    recipe = write_recipe(tmp_path, **TEXT)
    monkeypatch.setenv("OPTBENCH_DEVICE_MEMORY", "0.002")
    error = cli("run", recipe, status=2).err
    assert "adamw does not fit" in error and "a device has 2 MB" in error and "study.yaml:" in error
    assert not (tmp_path / "results").exists()
    count = int(re.search(r"--set train.accumulate=(\d+)", error)[1])
    assert (
        "does not fit"
        in cli("run", recipe, "--set", f"train.accumulate={count // 2}", status=2).err
    )
    cli("run", recipe, "--set", f"train.accumulate={count}")
    assert table(tmp_path, "runs").peak_memory_bytes[0] <= 2e6


def test_a_model_that_cannot_fit_is_told_so(cli, tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, model={"type": "mlp", "hidden": [4096]})
    monkeypatch.setenv("OPTBENCH_DEVICE_MEMORY", "0.001 GB")
    assert "--model-shards" in cli("run", recipe, status=2).err
    monkeypatch.setenv("OPTBENCH_DEVICE_MEMORY", "plenty")
    assert "OPTBENCH_DEVICE_MEMORY cannot be `plenty`" in cli("run", recipe, status=2).err


def test_a_cpus_run_fails_before_it_takes_more_memory_than_there_is(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: 300_000)
    recipe = write_recipe(tmp_path, train={"batch_size": 1024, "steps": 2})
    assert "a device has 0.3 MB" in cli("run", recipe, status=1).err


@pytest.mark.parametrize("accelerator", [False, True])
def test_stored_runs_that_cannot_be_timed_here_still_count(cli, tmp_path, monkeypatch, accelerator):
    cli("run", write_recipe(tmp_path))
    (tmp_path / "results/study/runs/costs.json").unlink()
    for name in ("runs.parquet", "metrics.parquet", "study.json"):
        (tmp_path / "results/study" / name).unlink()
    monkeypatch.setattr(memory, "total_memory", lambda: 1000)
    if accelerator:
        monkeypatch.setenv("OPTBENCH_DEVICE_MEMORY", "1e-6")
    outcome = cli("run", "study.yaml")
    assert "step costs were not measured" in outcome.err and "adamw ends at" in outcome.out


@pytest.mark.slow
def test_runs_too_large_for_one_device_take_them_all(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPTBENCH_DEVICE_MEMORY", "0.002")
    err = cli("run", write_recipe(tmp_path, **TEXT, seeds=4), "--devices", 4).err
    assert "does not fit one device" in err and set(table(tmp_path, "runs").placement) == {"data"}


def test_the_stack_follows_from_the_compilers_figure(tmp_path, monkeypatch):
    compiler, found = specs(tmp_path)
    spec, each = found["adamw"], memory.fit(compiler, found["adamw"], ONE).peak

    def size(runs_that_fit, asked=None):
        placement = Placement(CPUS[:1], Traits(int(runs_that_fit * each)))
        monkeypatch.setattr(memory, "fit", lambda *_: memory.Fit(None, each, 0, 0))
        return memory.survey(compiler, spec, placement, asked)

    assert [size(1000), size(5.5, asked=8), size(1000, asked=8)] == [1, 5, 8]
    monkeypatch.setattr(Placement, "platform", "gpu")
    assert [size(1.5), size(7), size(20), size(1000)] == [1, 1, 8, 64]


def card(capability="9.0", platform="gpu"):
    return SimpleNamespace(platform=platform, compute_capability=capability, process_index=0)


def test_cudnn_is_considered_only_where_it_is_valid(monkeypatch):
    assert fused_attention.why_not(Placement([card()])) is None
    for placement, reason in (
        (ONE, "NVIDIA"),
        (Placement([card("7.5")]), "8.0"),
        (Placement([card("gfx942")]), "NVIDIA"),
        (Placement([card()], Traits(deterministic=True)), "deterministic"),
    ):
        assert reason in fused_attention.why_not(placement)
    monkeypatch.setattr(Sharded, "platform", "gpu")
    mesh = Sharded(CPUS, 2)
    mesh.devices = (card(),) * 4
    assert "--model-shards" in fused_attention.why_not(mesh)
    monkeypatch.setenv("OPTBENCH_FUSED_ATTENTION", "0")
    assert "switches it off" in fused_attention.why_not(Placement([card()]))


def test_cudnn_is_left_out_if_it_fails_on_another_host(monkeypatch):
    monkeypatch.setattr(fused_attention, "_works", lambda *_: True)
    placement, wanted = Placement([card()]), Attention(32, 16, True, jnp.dtype("bfloat16"))
    assert fused_attention.fusing(placement)(wanted)
    fuses = fused_attention.fusing(placement)
    placement.agree = lambda count, save, stop: (count, save, True)
    assert not fuses(wanted) and fused_attention.fusing(placement) is None


def test_cudnn_is_used_only_after_a_trial_against_the_plain_form(monkeypatch, caplog):
    real, works = jax.nn.dot_product_attention, fused_attention._works.__wrapped__
    wanted = Attention(32, 16, True, jnp.dtype("bfloat16"))
    assert not works(CPUS[0], wanted) and "failed a trial" in caplog.text
    for fault, verdict in (({}, True), ({"is_causal": False}, False), ({"scale": 1}, False)):
        monkeypatch.setattr(
            jax.nn,
            "dot_product_attention",
            lambda *qkv, fault=fault, **given: real(
                *qkv, **given | fault | {"implementation": "xla"}
            ),
        )
        assert works(CPUS[0], wanted) == verdict
    assert not works(CPUS[0], wanted._replace(head_size=20))
    assert not works(CPUS[0], wanted._replace(dtype=jnp.dtype("float32")))


@pytest.mark.parametrize(("declared", "calls"), [({}, 2), ({"fused_attention": False}, 0)])
def test_a_gpus_sophia_step_has_cudnn_in_its_gradient_alone(tmp_path, monkeypatch, declared, calls):
    """cuDNN's real primitives, which have no second derivative, are traced alone and in a stack."""
    monkeypatch.setattr(
        "optbench.backends.jax.training.compiled.fusing", lambda placement: lambda _: True
    )
    monkeypatch.setattr(
        "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91000
    )
    model, train = {**GPT, **declared}, {"precision": "bfloat16", "accumulate": 2}
    compiler, found = specs(
        tmp_path, data="prose", model=model, train=train, optimizers=optimizer("sophia_h")
    )
    spec, stacked = found["sophia_h"], Stacked(ONE, 2)
    step = compiler.step(spec, ONE)
    state, args, loaded, *common = step.outline(spec)
    own = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((2, *x.shape), x.dtype), (state, args, loaded)
    )
    for function, given in (
        (step._train_steps, (state, args, loaded)),
        (stacked._over_runs(step._train_steps, (3, 4)), own),
    ):
        program = str(jax.make_jaxpr(function)(*given, *common))
        assert len(re.findall(r"dot_product_attention_(fwd|bwd)_wrapper", program)) == calls
