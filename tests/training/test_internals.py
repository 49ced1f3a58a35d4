"""A library that lacks a private part of today's gives the same numbers, or a clear error."""

import functools
import inspect
import subprocess
import sys
import types
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import specs, train, write_files
from training.agreement import FOUR, ONE, assert_same_steps, optimizer

from optbench.backends.jax.devices import cpu_lowering, placement, stacked, topology
from optbench.backends.jax.models.libraries import (
    device_mean,
    equinox,
    equinox_norm,
    equinox_state,
    seeded,
)
from optbench.backends.jax.models.libraries.building import build_network
from optbench.backends.jax.training import bridged_step, counting
from optbench.backends.jax.training.stack import Stack
from optbench.backends.jax.training.start import start_stack
from optbench.backends.options import Options
from optbench.common.errors import InputError

LINEAR = {"type": "mlp", "hidden": []}
INTERNALS = (
    "jax.extend.core",
    "jax.extend.core.primitives",
    "jax.interpreters",
    "jax.interpreters.mlir",
    "jax.experimental.buffer_callback",
    "jax.experimental.topologies",
    "flax.nnx.pytreelib",
    "flax.nnx.nn.dtypes",
)
OWN_GRADIENT = """
import jax, optax

def make(learning_rate):
    def update(grads, state, params, *, obj_fn, **_):
        again = jax.grad(obj_fn)(optax.tree.add_scale(params, 0.1, grads))
        return optax.tree.scale(-learning_rate(0), again), state

    return optax.GradientTransformationExtraArgs(lambda _: (), update)
"""


@pytest.fixture
def remove_internals(monkeypatch):
    """Call it, and they cannot be imported. What was found out about them is forgotten."""

    def remove():
        for name in INTERNALS:
            monkeypatch.setitem(sys.modules, name, None)
        for name in ("gradient_count", "programs"):
            monkeypatch.delitem(sys.modules, f"optbench.backends.jax.training.{name}", False)
        for module, name in (
            (stacked, "_warn_of_plain_vmap"),
            (bridged_step, "_can_call_back"),
            (device_mean, "_working_form"),
            (cpu_lowering, "_install"),
            (cpu_lowering, "_warn_of_slowness"),
        ):
            monkeypatch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))
        counting.gradient_counter.cache_clear()

    yield remove
    counting.gradient_counter.cache_clear()


def assert_same_checkpoints(ours, reference):
    assert list(ours) == list(reference)
    for name, array in reference.items():
        np.testing.assert_array_equal(ours[name], array, err_msg=name)


def test_the_backend_is_imported_without_them():
    script = f"""
import sys
import optbench.backends.jax
import equinox, flax.linen, flax.nnx, optax
sys.modules.update(dict.fromkeys({INTERNALS}))
import optbench.backends.jax.training.loop, optbench.backends.jax.devices.topology
from optbench.backends.jax.models.libraries import equinox, nnx
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_stack_falls_back_to_plain_vmap(remove_internals, caplog):
    def halved_or_tripled(count, weights):
        return jax.lax.cond(count % 2 == 0, lambda: weights / 2, lambda: 3 * weights + 1)

    def results():
        compiled = stacked.Stacked(ONE, 3).compile(halved_or_tripled, common=(1,))
        return compiled(ONE.put(np.arange(3)), ONE.put(np.float32(6))).tolist()

    assert results() == [3, 19, 3] and not caplog.text
    remove_internals()
    assert results() == [3, 19, 3] and "compute every branch" in caplog.text


def test_pytorch_steps_in_turns_without_the_callback(tmp_path, remove_internals):
    pytest.importorskip("torch")
    settings = {"type": "torch.optim:SGD", "learning_rate": 0.1, "momentum": 0.9}

    def trained():
        compiler, runs = specs(tmp_path, model=LINEAR, optimizers={"it": settings})
        return start_stack([runs["it"]], compiler.step(runs["it"], ONE)).advance_to(4)

    usual = trained()
    remove_internals()
    plain = trained()
    assert usual.compiled.loops and not plain.compiled.loops
    assert_same_checkpoints(plain.checkpoints()[0], usual.checkpoints()[0])


def test_gradients_that_cannot_be_counted_have_no_count(tmp_path, remove_internals):
    write_files(tmp_path, {"own.py": OWN_GRADIENT})
    settings = {"type": "own.py:make", "learning_rate": 0.1}

    def started():
        compiler, runs = specs(tmp_path, model=LINEAR, optimizers={"it": settings})
        return Stack([runs["it"]], compiler.step(runs["it"], ONE))

    counted = started().advance_to(2)
    halfway = counted.checkpoints()[0]
    assert counted.advance_to(4).gradient_evaluations(counted.runs[0]) == 8
    remove_internals()
    plain = started()
    assert plain.restore({plain.runs[0]: halfway}) == plain.runs
    assert plain.advance_to(4).gradient_evaluations(plain.runs[0]) is None
    expected = counted.checkpoints()[0]
    del expected["tally/gradients"]
    assert_same_checkpoints(plain.checkpoints()[0], expected)


def test_a_counter_that_misses_a_kind_of_loop_is_not_used(monkeypatch):
    from optbench.backends.jax.training.gradient_count import _CONSTRUCTS

    monkeypatch.delitem(_CONSTRUCTS, "scan")
    assert counting.gradient_counter.__wrapped__() is None


def test_a_plug_in_without_a_digest_is_never_called_the_same(tmp_path, remove_internals):
    write_files(tmp_path, {"own.py": OWN_GRADIENT})
    settings = {"type": "own.py:make", "learning_rate": 0.1}
    remove_internals()
    compiler, runs = specs(tmp_path, model=LINEAR, optimizers={"it": settings})
    probe = compiler.chains(runs["it"]).probes["the optimizer"]
    assert probe.compare(probe.fingerprint()) == "unknown"


def test_products_are_lowered_as_usual_if_the_rewrites_fail(remove_internals, monkeypatch, caplog):
    rows = np.ones((300, 3), "f")

    def gram():
        compiled = ONE.compile(lambda a: jax.lax.dot_general(a, a, (([0], [0]), ([], []))))
        return compiled(ONE.put(rows))

    expected = gram()
    monkeypatch.setattr(cpu_lowering, "_LONG_SUM", None)  # so that the installed rule fails
    remove_internals()
    np.testing.assert_array_equal(gram(), expected)
    assert "will be slow" in caplog.text


def test_an_option_that_xla_lacks_is_left_out(monkeypatch):
    monkeypatch.setattr(placement, "_CPU_QUICK_COMPILE", {"xla_no_such_option": 0})
    assert ONE.compile(jnp.negative, rarely_run=True)(ONE.put(np.float32(2))) == -2


def test_the_mean_over_devices_passes_a_vmap_of_the_same_name(remove_internals):
    values = np.arange(24, dtype="f").reshape(4, 2, 3) / 24

    def derivatives():
        def loss(rows):
            mean = jax.vmap(lambda row: device_mean.device_mean(row, "batch"), axis_name="batch")
            return jnp.sum(jnp.sin(mean(rows)) * rows)

        def to_second_order(rows):
            return jax.jvp(jax.value_and_grad(loss), (rows,), (rows,))

        return jax.tree.leaves(jax.pmap(to_second_order, "batch", devices=FOUR.devices)(values))

    usual = derivatives()
    assert device_mean._working_form() is not device_mean._by_custom_rules
    np.testing.assert_allclose(usual[0], (np.sin(values.mean(0)) * values).sum((1, 2)), rtol=1e-5)
    remove_internals()
    for ours, reference in zip(derivatives(), usual, strict=True):
        np.testing.assert_allclose(ours, reference, rtol=1e-5)
    assert device_mean._working_form() is device_mean._by_custom_rules


@pytest.mark.slow
def test_equinoxs_batch_statistics_agree_over_devices(tmp_path, remove_internals):
    from models import triplets

    (tmp_path / "nets.py").write_text(Path(triplets.__file__).read_text())
    remove_internals()
    model = {"type": "nets.py:Batched", "norm": True}
    compiler, runs = specs(tmp_path, model=model, optimizers=optimizer("sophia_h"))
    alone, split = (x.get(train(compiler, runs["sophia_h"], x, 3)) for x in (ONE, FOUR))
    assert_same_steps(split, alone)


def test_an_nnx_module_keeps_its_plain_arrays(remove_internals, monkeypatch):
    from flax import nnx
    from flax.nnx import pytreelib

    class Scaled(nnx.Module):
        def __init__(self, rngs):
            self.gain = jnp.arange(2.0)
            self.layer = nnx.Linear(3, 2, rngs=rngs)

        def __call__(self, x):
            return self.gain * self.layer(x)

    def outputs():
        network, inputs = build_network(Scaled, {}, {}), jnp.ones((1, 3))
        network.trace(lambda: inputs)
        return network.predict(jax.jit(network.init)(jax.random.PRNGKey(0), inputs), inputs)

    registered = set(pytreelib.DATA_REGISTRY)
    usual = outputs()
    assert registered == pytreelib.DATA_REGISTRY
    monkeypatch.setattr(pytreelib, "DATA_REGISTRY", registered)  # a copy, which the test may fill
    remove_internals()
    np.testing.assert_array_equal(outputs(), usual)


def test_a_topology_that_jax_cannot_describe_is_refused(remove_internals, monkeypatch):
    monkeypatch.setattr(topology, "_has_compiler", lambda: True)
    monkeypatch.setattr(topology, "_start_without_accelerators", lambda: None)
    monkeypatch.setattr(topology, "keep_libtpu_offline", lambda **_: None)
    remove_internals()
    with pytest.raises(InputError, match="does not work with JAX"):
        topology.absent_tpus("v5e:2x2", Options())


ROWS = np.sin(np.arange(12, dtype="f")).reshape(4, 3)
KEY = jax.random.PRNGKey(0)


class Masked(eqx.Module):
    layer: eqx.nn.Linear
    mask: jax.Array

    def __init__(self, key, random=False):
        self.layer = eqx.nn.Linear(3, 2, key=key)
        self.mask = jax.random.bernoulli(key, 0.999, (3,)) if random else jnp.arange(3) > 0

    def __call__(self, x):
        return self.layer(x * self.mask)


def traced(model, **arguments):
    network = build_network(model, arguments, {})
    network.trace(lambda: jnp.asarray(ROWS))
    return network


def predicted_without_state(random):
    network = traced(Masked, random=random)
    return jax.jit(lambda: network.predict({"params": network.init(KEY, ROWS)["params"]}, ROWS))()


@pytest.mark.parametrize("fields", [[], ["invars", "outvars"]], ids=["gone", "without equations"])
def test_seeded_state_is_found_in_a_jaxpr_that_cannot_be_read(monkeypatch, fields):
    usual, make_jaxpr = predicted_without_state(random=False), jax.make_jaxpr

    def changed(function, **options):
        def trace(*args):
            program, shapes = make_jaxpr(function, return_shape=True)(*args)
            kept = {name: getattr(program.jaxpr, name) for name in fields}
            program = types.SimpleNamespace(jaxpr=types.SimpleNamespace(eqns=[], **kept))
            return (program, shapes) if options else program

        return trace

    monkeypatch.setattr(jax, "make_jaxpr", changed)
    np.testing.assert_array_equal(predicted_without_state(random=False), usual)
    with pytest.raises(InputError, match="the model needs mask"):
        predicted_without_state(random=True)
    monkeypatch.setattr(seeded, "_by_vmap", None)
    with pytest.raises(InputError, match=f"with JAX {jax.__version__}"):
        predicted_without_state(random=False)


@pytest.fixture
def change_equinox(monkeypatch):
    """Call it with replacements in the source of Equinox's state and batch normalisation."""
    modules = [inspect.getmodule(x) for x in (eqx.nn.StateIndex, eqx.nn.BatchNorm, equinox_norm)]

    def change(replacements):
        for module in modules:
            source = inspect.getsource(module)
            if module is not equinox_norm:
                for old, new in replacements.items():
                    source = source.replace(old, new)
            copy = types.ModuleType(module.__name__)
            copy.__package__ = module.__package__
            monkeypatch.setitem(sys.modules, module.__name__, copy)
            exec(source, vars(copy))
            for user in (eqx.nn, equinox):
                for name in vars(user).keys() & vars(copy).keys():
                    if getattr(getattr(user, name), "__module__", None) == module.__name__:
                        monkeypatch.setattr(user, name, getattr(copy, name))
        equinox_state.indices_work.cache_clear()

    yield change
    equinox_state.indices_work.cache_clear()


class Normed(eqx.Module):
    norm: eqx.Module

    def __init__(self, key, mode):
        self.norm = eqx.nn.BatchNorm(3, "batch", momentum=0.5, mode=mode)

    def __call__(self, x, state):
        return self.norm(x, state)


def normed_outputs(mode):
    network = traced(Normed, mode=mode)

    def outputs():
        variables = network.init(KEY, ROWS)
        found = [network.predict(variables, ROWS)]
        for rows in (ROWS, ROWS**2):
            trained, moved = network.forward(variables, rows, KEY)
            variables |= moved
            found += [trained, network.predict(variables, ROWS)]
        return found

    return jax.jit(outputs)()


@pytest.mark.parametrize("mode", ["ema", "batch"])
def test_equinox_may_rename_the_fields_of_its_state(change_equinox, mode):
    usual = normed_outputs(mode)
    names = {"marker": "tag", "_state_index": "_moments", "ema_first_time": "is_new"}
    names |= {"batch_counter": "seen", ".init": ".start", "    init: ": "    start: "}
    change_equinox(names)
    assert not hasattr(eqx.nn.StateIndex(0), "marker")
    np.testing.assert_array_equal(normed_outputs(mode), usual)


@pytest.mark.parametrize(
    ("part", "replacements"),
    [
        ("StateIndex", {"str = field(static=True)": "str"}),
        ("BatchNorm", {"momentum = self.momentum": "momentum = 1 - self.momentum"}),
        ("BatchNorm", {"channelwise_affine": "affine"}),
    ],
    ids=["another marker", "another rule", "a lost field"],
)
def test_an_equinox_that_works_in_another_way_is_refused(change_equinox, part, replacements):
    change_equinox(replacements)
    with pytest.raises(InputError, match=f"`{part}` of Equinox {eqx.__version__}"):
        traced(Normed, mode="ema")
