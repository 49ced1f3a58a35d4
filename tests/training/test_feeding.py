"""Batches made on the device are the host's, and the host's are ready before they are needed."""

import dataclasses
import threading

import jax
import numpy as np
import pytest
from support import specs, train
from training.agreement import CPUS, ONE, assert_same_steps

from optbench.backends.jax.devices.placement import DataParallel, Placement, Sharded, Traits
from optbench.backends.jax.training.feeding import Feeder, make_feeder
from optbench.backends.jax.training.stack import Stack
from optbench.data.batches import ORDERS

ROOMY = Traits(memory=10**9)
KEEPING = Placement(CPUS[:1], ROOMY)
GPT = {"type": "gpt", "layers": 1, "width": 8, "context": 8}
SGD = {"sgd": {"learning_rate": 0.1}}


def colour_images(folder, **augmentation):
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(90, 6, 5, 3), dtype=np.uint8), np.arange(90) % 3
    np.savez(folder / "d.npz", x_train=x[:70], y_train=y[:70], x_val=x[70:], y_val=y[70:])
    return {"data": {"type": "arrays", "path": "d.npz", **augmentation}}


WORKLOADS = {
    "plain": colour_images,
    "crop": lambda folder: colour_images(folder, crop=2),
    "flip": lambda folder: colour_images(folder, flip=True),
    "crop and flip": lambda folder: colour_images(folder, crop=4, flip=True),
    "text": lambda folder: {"data": "prose", "model": GPT},
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_device_makes_the_hosts_batches(tmp_path, workload, order):
    compiler, found = specs(tmp_path, **WORKLOADS[workload](tmp_path), train={"order": order})
    feeder = make_feeder(compiler.task(found["adamw"].task), KEEPING)
    loaded = feeder.feed([(feeder.batches(3), 2)], 11)  # over three epochs of the images
    made = jax.jit(jax.vmap(feeder.assemble, (None, 0)))(KEEPING.put_whole(feeder.resident), loaded)
    assert feeder.resident and sum(x[0].nbytes for x in loaded) <= 16 * 13
    for ours, theirs in zip(made, feeder.batches(3).steps(2, 11), strict=True):
        np.testing.assert_array_equal(ours[:11], theirs)
        assert ours.dtype == jax.dtypes.canonicalize_dtype(theirs.dtype)


@pytest.mark.slow
@pytest.mark.parametrize("workload", ["crop and flip", "text"])
def test_every_placement_trains_on_resident_data_as_on_the_hosts(tmp_path, workload):
    compiler, found = specs(tmp_path, **WORKLOADS[workload](tmp_path), optimizers=SGD)
    reference = ONE.get(train(compiler, found["sgd"], ONE, 6))
    for placement in (KEEPING, DataParallel(CPUS, ROOMY), Sharded(CPUS, 2, ROOMY)):
        assert compiler.step(found["sgd"], placement).shared.feeder.resident
        assert_same_steps(placement.get(train(compiler, found["sgd"], placement, 6)), reference)


def test_large_data_and_autoaugment_stay_on_the_host(tmp_path):
    compiler, found = specs(tmp_path, **colour_images(tmp_path))
    task = compiler.task(found["adamw"].task)
    assert make_feeder(task, KEEPING).resident
    assert not make_feeder(task, Placement(CPUS[:1], Traits(50_000))).resident
    task.dataset = dataclasses.replace(task.dataset, autoaugment=True)
    assert not make_feeder(task, KEEPING).resident


def test_the_next_batches_are_made_while_the_device_works(tmp_path, monkeypatch):
    compiler, found = specs(tmp_path)
    stack = Stack([found["adamw"]], compiler.step(found["adamw"], ONE))
    steps, feed, begun = stack.compiled.steps, Feeder.feed, threading.Event()

    def noted(self, starts, count):
        if starts[0][1] == 5:
            begun.set()
        return feed(self, starts, count)

    # As on a GPU, the call holds its thread; here until the next batches are under way.
    monkeypatch.setattr(Feeder, "feed", noted)
    monkeypatch.setattr(stack.compiled, "steps", lambda *args: begun.wait(60) and steps(*args))
    assert stack.advance(20, most=5) == 5 and stack.runs[0].step == 5
