import pytest
from support import mostly_slow

from optbench.backends.jax.check.optimizer import check_optimizer
from optbench.backends.jax.optim.registry import OPTIMIZERS
from optbench.recipe.schema import OptimizerSettings

TEMPLATE = """
import jax, jax.numpy as jnp, numpy as np, optax
def make(learning_rate, scale=1.0{unused}):
    def update(grads, state, params=None):
        return jax.tree.map(lambda g: {sign}learning_rate.peak * scale * {step}, grads), {state}
    return optax.GradientTransformation(lambda params: jnp.zeros(1), update)
"""
SOUND = {"unused": "", "sign": "-", "step": "g", "state": "state"}


@pytest.mark.parametrize("kind", mostly_slow([*OPTIMIZERS, "optax:yogi"]))
def test_every_built_in_keeps_the_contract(kind):
    outcomes = list(check_optimizer(OptimizerSettings(type=kind, learning_rate=1e-3), cost=False))
    assert len(outcomes) == 6
    assert [
        outcome for outcome in outcomes if not outcome.passed or "not tried" in outcome.detail
    ] == []


@pytest.mark.parametrize(
    ("fault", "check", "remedy"),
    [
        ({"sign": ""}, "descends", "flips the sign"),
        ({"unused": ", beta=0.9"}, "every setting has an effect", "changing beta changes nothing"),
        ({"unused": ", fast=True"}, "every setting has an effect", "changing fast changes nothing"),
        ({"state": "jnp.append(state, 1)"}, "state keeps its shape", "float32[1] to float32[2]"),
        ({"step": "g / jnp.linalg.norm(g)"}, "finite on zero gradients", "epsilon"),
        ({"step": "g * np.random.uniform(1, 2)"}, "survives a checkpoint", "`key`"),
    ],
)
def test_a_fault_is_caught_with_its_remedy(tmp_path, fault, check, remedy):
    (tmp_path / "mine.py").write_text(TEMPLATE.format(**SOUND | fault))
    settings = OptimizerSettings(type=f"{tmp_path}/mine.py:make", learning_rate=1e-3)
    failure = next(outcome for outcome in check_optimizer(settings) if not outcome.passed)
    assert failure.name == check and remedy in failure.detail


@pytest.mark.slow
def test_the_command_reports_cost_and_fails_with_exit_1(cli, tmp_path):
    out = " ".join(cli("check", "sgd", "--set", "momentum=0.9").out.split())
    assert (
        out.count("pass ") == 7
        and "against AdamW's" in out
        and "421 kB of state against 841" in out
    )
    (tmp_path / "mine.py").write_text(TEMPLATE.format(**SOUND | {"state": "()"}))
    assert "FAIL" in cli("check", "mine.py:make", status=1).out
    assert "did you mean `lion`" in cli("check", "lionn", status=2).err


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        ("optax.adam(3e-3)", "changing learning_rate changes nothing"),
        ("optax.scale(-learning_rate * learning_rate(0))", "`learning_rate` is a schedule"),
    ],
)
def test_a_misused_rate_is_caught(tmp_path, body, remedy):
    (tmp_path / "mine.py").write_text(f"import optax\ndef make(learning_rate): return {body}")
    settings = OptimizerSettings(type=f"{tmp_path}/mine.py:make", learning_rate=1e-3)
    assert remedy in next(o for o in check_optimizer(settings) if not o.passed).detail
