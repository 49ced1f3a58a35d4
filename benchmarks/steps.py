"""The cost of a step, timed inside one process."""

import statistics
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax

from benchmarks.baselines import textbook_cnn
from benchmarks.measure import HERE, Figure, clocked, in_turn
from optbench import load_recipe
from optbench.backends.control import Control
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.devices.startup import configure_jax
from optbench.backends.jax.models.cnn import CNN
from optbench.backends.jax.training import loop, timing
from optbench.backends.jax.training.compiler import Compiler
from optbench.data.load import Datasets
from optbench.recipe.schema import MAX_SEED
from optbench.store.spec import RunSpec
from optbench.study.plan import Plan

_COMPILER = Compiler(Datasets())
_GPT, _CNN = HERE / "sweep_gpt.yaml", HERE / "sweep_cnn.yaml"


def _spec(recipe: Any, *overrides: str, kind: str = "adamw") -> RunSpec:
    untuned = f"optimizers.it={{type: {kind}, learning_rate: 1e-3, weight_decay: 0.1}}"
    plan = Plan(load_recipe(recipe, [untuned, "optimizers.adamw=null", *overrides]))
    # A tuning seed, so that the run scores no test split and keeps no weights.
    spec = next(spec for spec in plan.runs() if spec.label == "it")
    return spec.model_copy(update={"seed": MAX_SEED + 1})


def _one_device() -> Placement:
    return Placement(jax.local_devices()[:1])


def _runner(spec: RunSpec) -> Callable[[], float]:
    """A whole run through the runner, with its evaluations cut to one example."""

    def run() -> None:
        ((_, record),) = loop.train([spec], 1, _COMPILER, _one_device(), None, Control())
        assert record.status == "finished", record

    run()
    return clocked(run)


def _short(steps: int) -> list[str]:
    return [f"train.steps={steps}", "train.eval_every=100%", "train.eval_examples=1"]


def _same_compiled_step(spec: RunSpec) -> Callable[[], float]:
    compiled = _COMPILER.step(spec, _one_device())
    shared, feeder, put = compiled.shared, compiled.shared.feeder, compiled.placement.put
    count, args = feeder.steps_per_call, put(compiled.args(spec))
    fed = [feeder.feed([(feeder.batches(0), n)], count) for n in range(0, spec.task.steps, count)]

    def bare() -> None:
        state = compiled.start(shared.initial(args.key), args)
        for batches in fed:
            order = put(np.array([count, spec.task.steps], np.int32))
            state = compiled.steps(state, args, batches, order, ())
        jax.block_until_ready(state)

    return clocked(bare)


def _bare_loop(model: nn.Module, steps: int) -> Callable[[], float]:
    rng = np.random.default_rng(0)
    images, labels = jax.device_put((rng.random((64, 32, 32, 3), "f"), rng.integers(10, size=64)))
    first, optimizer = jax.jit(model.init)(jax.random.key(0), images), optax.adamw(1e-3)

    def loss(params: Any, images: jax.Array) -> jax.Array:
        logits = model.apply(params, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(params: Any, state: Any, images: jax.Array) -> Any:
        updates, state = optimizer.update(jax.grad(loss)(params, images), state, params)
        return optax.apply_updates(params, updates), state

    def bare() -> None:
        params, state = first, optimizer.init(first)
        for _ in range(steps):
            params, state = step(params, state, images)
        jax.block_until_ready(params)

    bare()
    return clocked(bare)


def _step_seconds(specs: list[RunSpec]) -> list[float]:
    return timing.step_seconds(specs, _COMPILER, _one_device(), Control()).seconds


def _sophia(name: str, recipe: Any) -> Iterator[Figure]:
    specs = [_spec(recipe, kind=kind) for kind in ("adamw", "sophia_h", "sophia_g")]
    rounds = [_step_seconds(specs) for _ in range(3)]
    for column, label in ((1, "Sophia-H"), (2, "Sophia-G")):
        ratio = statistics.median(seconds[column] / seconds[0] for seconds in rounds)
        detail = f"AdamW takes {1e3 * statistics.median(s[0] for s in rounds):.1f} ms"
        yield Figure(f"{label} step over AdamW's, {name}", ratio, "×", 1.5, 1.15, detail)


def _bridge() -> Iterator[Figure]:
    kinds = "adamw", "torch.optim:AdamW", "torch.optim:AdamW, fused: false"
    specs = [_spec("sophia_lm", kind=kind) for kind in kinds]
    rounds = [_step_seconds(specs) for _ in range(5)]
    fused, plain = (statistics.median(x[column] / x[0] for x in rounds) for column in (1, 2))
    detail = f"which takes {1e3 * statistics.median(x[0] for x in rounds):.1f} ms"
    yield Figure("The demo's step with PyTorch's AdamW, over ours", fused, "×", 1.5, detail=detail)
    yield Figure(
        "The same with its loop in Python, as most classes have", plain, "×", detail=detail
    )


def _share_of_peak() -> Figure:
    """The nanoGPT step's matrix products, counted by hand, against one large product."""
    spec, matrix = _spec("nanogpt_shakespeare"), jax.numpy.ones((2048, 2048))
    tokens, layers, width, context, vocabulary = 12 * 64, 4, 128, 64, 65
    flops = 6 * tokens * (layers * (12 * width**2 + 2 * context * width) + vocabulary * width)
    product = jax.jit(lambda x: x @ x)
    large = clocked(lambda: product(matrix).block_until_ready())
    large()
    _, training, peak = in_turn(
        lambda: flops / _step_seconds([spec])[0],
        lambda: 2 * 2048**3 / statistics.median(large() for _ in range(3)),
        3,
    )
    detail = f"{training / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s"
    share = 100 * training / peak
    return Figure("One nanoGPT run's share of the product rate", share, "%", detail=detail)


def steps(rounds: int) -> Iterator[Figure]:
    # The bare loops are compiled first, by JAX as it comes.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    bare = [_bare_loop(model, 16) for model in (CNN(10), textbook_cnn.CNN())]
    configure_jax(cpu_devices=1, shared=True)
    variants = {
        "CNN with 4 micro-batches": "train.accumulate=4",
        "A plug-in CNN": f"model.type={HERE}/baselines/textbook_cnn.py:CNN",
    }
    for (name, override), plain in zip(variants.items(), bare, strict=True):
        ratio, _, theirs = in_turn(_runner(_spec(_CNN, override, *_short(16))), plain, 15)
        detail = f"which takes {1e3 * theirs / 16:.0f} ms a step"
        yield Figure(f"{name}, time over a bare loop", ratio, "×", 1.2, 1.0, detail)
    spec = _spec(_GPT, *_short(128))
    ratio = in_turn(_runner(spec), _same_compiled_step(spec), 61)[0]
    yield Figure("The runner's time over a bare loop on its step", ratio, "×", 1.05, 1.02)
    yield from _sophia("GPT", _GPT)
    yield from _sophia("CNN", _CNN)
    yield from _bridge()
    yield _share_of_peak()
