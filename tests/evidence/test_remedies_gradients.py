"""A run's `gradient_evaluations`, for optimizers that take gradients of their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_identical, specs, table, write_recipe

from optbench.backends.jax.devices.placement import DataParallel, Placement
from optbench.backends.jax.devices.stacked import Stacked
from optbench.backends.jax.training.gradient_count import marked_weights, with_count
from optbench.backends.jax.training.stack import Stack

PLUGINS = """
import jax
import optax

import optbench


def transformation(update):
    return optax.GradientTransformationExtraArgs(lambda _: jax.numpy.zeros((), "int32"), update)


def five_steps(learning_rate):
    def update(grads, count, params, *, value_fn, **_):
        moved = params
        for _ in range(5):
            moved = optax.tree.add_scale(moved, -learning_rate(count), jax.grad(value_fn)(moved))
        return optax.tree.sub(moved, params), count + 1

    return transformation(update)


def declared(learning_rate):
    return optbench.Optimizer(five_steps(learning_rate), gradient_evaluations=lambda n: 5 * n)


def only_looks(learning_rate):
    def update(grads, count, params, *, value, value_fn, **_):
        step = optax.tree.scale(-learning_rate(count), grads)
        lower = value_fn(optax.tree.add(params, step)) < value
        return optax.tree.scale(lower, step), count + 1

    return transformation(update)


def samples(learning_rate, key):
    def update(grads, count, params, *, sampled_grad_fn, **_):
        both = optax.tree.add(grads, sampled_grad_fn(params, key))
        return optax.tree.scale(-learning_rate(count), both), count + 1

    return transformation(update)


def by_device(learning_rate):
    def update(grads, count, params, *, device_mean, **_):
        ahead = optax.tree.add_scale(params, -learning_rate(count), grads)
        there = device_mean(lambda own, index: jax.grad(own)(ahead))
        return optax.tree.scale(-learning_rate(count), there), count + 1

    return transformation(update)


def sam(learning_rate):
    climb = optax.chain(optax.contrib.normalize(), optax.sgd(0.01))
    return optax.contrib.sam(optax.sgd(learning_rate), climb, opaque_mode=True)


def lbfgs(learning_rate):
    inner = optax.lbfgs(learning_rate)

    def update(grads, state, params, **extras):
        updates, after = inner.update(grads, state[0], params, **extras)
        return updates, (after, state[1] + optax.tree.get(after, "num_linesearch_steps"))

    return optbench.Optimizer(
        optax.GradientTransformationExtraArgs(
            lambda params: (inner.init(params), jax.numpy.int32(0)), update
        ),
        diagnostics=lambda state: {"tried": state[1]},
    )
"""
FIVE_CLOSURES = """
import torch


class Five(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr=lr)

    def step(self, closure):
        for _ in range(5):
            loss = super().step(closure)
        return loss


class Looks(Five):
    @torch.no_grad()
    def step(self, closure):
        torch.optim.SGD.step(self)
        for _ in range(3):
            self.shrink()
            loss = closure()
        return loss

    def shrink(self):
        for group in self.param_groups:
            for param in group["params"]:
                param.mul_(1 - group["lr"] / 10)


class Reads(Five):
    @torch.no_grad()
    def step(self, closure):
        for _ in range(3):
            loss = closure()
            torch.optim.SGD.step(self)
        return loss
"""
START = jnp.array([1.0, 2.0, 3.0])


def loss(weights):
    return jnp.sum(marked_weights({"w": weights})["w"] ** 4) / 100


gradient = jax.grad(loss)


def descend(weights):
    return weights - gradient(weights)


def product(weights, direction):
    return jax.jvp(gradient, (weights,), (direction,))[1]


def count_to(limit, weights):
    def turn(state):
        return state[0] + 1, descend(state[1])

    return jax.lax.while_loop(lambda state: state[0] < limit, turn, (0, weights))[1]


def until_flat(weights):
    """Halving 3 twice brings the gradient under 0.1, so that is tested three times."""
    return jax.lax.while_loop(lambda w: gradient(w).max() > 0.1, lambda w: w / 2, weights)


PROGRAMS = {
    "a forward pass": (loss, 0),
    "a derivative in one direction": (lambda w: jax.jvp(loss, (w,), (w,))[1], 0),
    "an unused gradient": (lambda w: jax.jit(jax.value_and_grad(loss))(w)[0], 0),
    "a Python loop": (lambda w: descend(descend(w)), 2),
    "jit": (jax.jit(descend), 1),
    "checkpoint": (jax.grad(jax.checkpoint(loss)), 1),
    "linearize": (lambda w: jax.linear_transpose(jax.linearize(loss, w)[1], w)(1.0), 1),
    "scan": (lambda w: jax.lax.scan(lambda w, x: (descend(w) * x, w), w, START, reverse=True), 3),
    "fori_loop": (lambda w: jax.lax.fori_loop(0, 4, lambda _, w: descend(w), w), 4),
    "while_loop": (lambda w: count_to(w.sum(), w), 6),
    "a loop's test": (until_flat, 3),
    "a branch taken": (lambda w: jax.lax.cond(w[0] > 0, descend, jnp.negative, w), 1),
    "a branch not taken": (lambda w: jax.lax.cond(w[0] < 0, descend, jnp.negative, w), 0),
    "vmap": (lambda w: jax.vmap(gradient)(jnp.stack([w, 2 * w])), 2),
    "vmap of a loop": (lambda w: jax.vmap(count_to)(w[:2], jnp.stack([w, 2 * w])), 4),
    "a Hessian-vector product": (lambda w: product(w, w), 2),
    "the same in reverse": (jax.grad(lambda w: gradient(w) @ START), 2),
    "a whole Hessian": (jax.hessian(loss), 6),
    # One product for the first residual, and one in each iteration.
    "conjugate gradients": (
        lambda w: jax.scipy.sparse.linalg.cg(lambda v: product(w, v), w, maxiter=2)[0],
        6,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_keeps_its_result_and_its_gradients_are_counted(name):
    program, expected = PROGRAMS[name]
    result, count = jax.jit(lambda w: with_count(lambda: program(w)))(START)
    assert count == expected
    jax.tree.map(np.testing.assert_array_equal, result, jax.jit(program)(START))


def plugins(folder, *names, learning_rate=0.1):
    (folder / "mine.py").write_text(PLUGINS)
    return {name: {"type": f"mine.py:{name}", "learning_rate": learning_rate} for name in names}


def counts(outcome):
    (workload,) = outcome.json["workloads"]
    return {row["optimizer"]: row["gradient_evaluations"] for row in workload["rows"]}


def test_five_steps_on_each_batch_count_five_in_either_library(cli, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "closures.py").write_text(FIVE_CLOSURES)
    optimizers = {"sgd": {"learning_rate": 0.1}, **plugins(tmp_path, "five_steps")}
    optimizers["five_closures"] = {"type": "closures.py:Five", "learning_rate": 0.1}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train={"steps": 30})
    found = counts(cli("run", recipe, "--format", "json"))
    assert found == {"sgd": 30, "five_steps": 150, "five_closures": 150}


def test_a_closure_under_no_grad_counts_only_if_its_gradient_is_read(cli, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "closures.py").write_text(FIVE_CLOSURES)
    optimizers = {x: {"type": f"closures.py:{x}", "learning_rate": 0.1} for x in ("Looks", "Reads")}
    found = counts(cli("run", write_recipe(tmp_path, optimizers=optimizers), "--format", "json"))
    assert found == {"Looks": 20, "Reads": 60}


def test_every_function_that_an_update_is_given_counts(cli, tmp_path):
    optimizers = plugins(tmp_path, "only_looks", "samples", "by_device", "sam")
    optimizers["sam"]["groups"] = [{"match": "bias", "frozen": True}]
    optimizers["sophia"] = {"type": "optax.contrib:sophia", "learning_rate": 0.001}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train={"accumulate": 2})
    found = counts(cli("run", recipe, "--format", "json"))
    assert found == {"only_looks": 20, "samples": 40, "by_device": 40, "sam": 40, "sophia": 24}


def test_a_line_search_counts_each_length_that_it_tried(cli, tmp_path):
    recipe = write_recipe(tmp_path, optimizers=plugins(tmp_path, "lbfgs", learning_rate=1))
    found = counts(cli("run", recipe, "--format", "json"))
    tried = table(tmp_path).tried.iloc[-1]
    assert tried > 20 and found == {"lbfgs": 20 + tried}


def test_counting_changes_no_weight_and_a_declared_count_adds_nothing_to_the_state(tmp_path):
    compiler, runs = specs(tmp_path, optimizers=plugins(tmp_path, "five_steps", "declared"))
    placement, states = Placement(jax.devices()[:1]), {}
    for label, spec in runs.items():
        (states[label],) = Stack([spec], compiler.step(spec, placement)).advance_to(5).checkpoints()
    assert states["five_steps"].pop("tally/gradients") == 25
    np.testing.assert_equal(states["five_steps"], states["declared"])


@pytest.mark.parametrize(
    "place", [DataParallel, lambda devices: Stacked(Placement(devices[:1]), 2)]
)
def test_the_count_is_the_same_on_any_placement(tmp_path, place):
    compiler, runs = specs(tmp_path, optimizers=plugins(tmp_path, "sam"))
    stack = Stack([runs["sam"]], compiler.step(runs["sam"], place(jax.devices()[:2])))
    assert stack.advance_to(5).gradient_evaluations(stack.runs[0]) == 10


def test_a_resumed_run_keeps_its_count(cli, tmp_path, interrupted):
    cli("run", interrupted(optimizers=plugins(tmp_path, "sam")))
    assert_identical(tmp_path, "results", "unbroken")
    assert list(table(tmp_path, "runs").gradient_evaluations) == [40]


def test_a_checkpoint_without_a_count_resumes_with_one_gradient_a_step(tmp_path):
    compiler, runs = specs(tmp_path, optimizers=plugins(tmp_path, "sam"))
    step = compiler.step(runs["sam"], Placement(jax.devices()[:1]))
    (checkpoint,) = Stack([runs["sam"]], step).advance_to(5).checkpoints()
    del checkpoint["tally/gradients"]
    stack = Stack([runs["sam"]], step)
    assert stack.restore({stack.runs[0]: checkpoint}) == stack.runs
    assert stack.advance_to(8).gradient_evaluations(stack.runs[0]) == 5 + 2 * 3
