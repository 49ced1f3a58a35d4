"""Trajectories recorded from the original implementations, each named in its file's `source`.

The files must never be regenerated from the code that they test.
"""

import functools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optim.chains import make_chain

from optbench.backends.jax.training.precision import initial_scale, next_scale
from optbench.recipe.schema import LossScale

ORACLES = {p.stem: json.loads(p.read_text()) for p in Path(__file__).parent.glob("oracles/*.json")}
FIXED = {"r": 0, "precondition_1d": 0, "merge_dims": 0, "normalize_grads": 0, "correct_bias": 1}


def settings_of(oracle):
    """The source's hyperparameters as a recipe would state them."""
    given = dict(oracle["hyperparameters"])
    assert all(given.pop(key, value) == value for key, value in FIXED.items())
    kind = oracle["algorithm"].replace("sophia_h_schedule_free", "schedule_free_sophia")
    rate, decay = given.pop("lr"), "l2" if kind in ("sgd", "adam") else "weight_decay"
    if by_name := given.pop("weight_decay_by_param", None):
        given["groups"] = [{"match": name, "l2": value} for name, value in by_name.items()]
    elif given.pop("no_decay", None) is None:
        given["groups"] = [{"match": "*", decay: given.pop("weight_decay")}]
    for kind_of_clip in ("global_norm", "value"):
        if limit := given.pop(f"clip_{kind_of_clip}", None):
            given["clip"] = {kind_of_clip: limit}
    given["schedule"] = {"warmup": given.pop("warmup_steps", 0)}
    if length := given.pop("anneal_steps", None):
        given["schedule"] |= {
            "type": "cosine",
            "decay_steps": length,
            "end": given.pop("end_lr") / rate,
        }
    if kind == "schedule_free_sgd":
        given["b1"] = given.pop("momentum")
    given.pop("batch_size", None)
    return {"type": kind, "learning_rate": rate, **given}


def arrays(tree):
    return {name: jnp.array(value) for name, value in tree.items()}


@functools.cache
def loss_of(problem_as_json):
    """Traced and differentiated once, for all the oracles that share the problem."""
    problem = json.loads(problem_as_json)

    @jax.jit
    def loss(p, rows=None, labels=None):
        if problem["kind"] == "separable":
            a, c, q, s = (arrays(problem[name]) for name in "acqs")
            gap = {k: p[k] - c[k] for k in p}
            terms = [
                a[k] * gap[k] ** 2 / 2 + q[k] * gap[k] ** 4 / 4 + s[k] * jnp.cos(p[k]) for k in p
            ]
            return sum(term.sum() for term in terms)
        rows = slice(None) if rows is None else rows
        x, y = jnp.array(problem["x"])[rows], jnp.array(problem["y"])[rows]
        out = jnp.tanh(x @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"]
        if problem["kind"] == "mlp_regressor":
            return 0.5 * ((out - y) ** 2).sum(1).mean()
        labels = y if labels is None else labels
        return optax.softmax_cross_entropy_with_integer_labels(out, labels).mean()

    return loss


@pytest.mark.parametrize("bits", [64, 32])
@pytest.mark.parametrize("name", sorted(ORACLES.keys() - {"loss_scale"}))
def test_the_chain_follows_the_original(name, bits):
    oracle = ORACLES[name]
    problem, tolerance = oracle["problem"], oracle["atol"] if bits == 64 else 2e-5
    with jax.enable_x64(bits == 64), jax.default_matmul_precision("highest"):
        loss, params = loss_of(json.dumps(problem)), arrays(problem["init"])
        assert loss(params) == pytest.approx(oracle["initial_loss"], rel=1e-6)
        chain = make_chain(params, **settings_of(oracle))

        @jax.jit
        def step(params, state, rows, labels):
            updates, state = chain.update(
                jax.grad(loss)(params, rows),
                state,
                params,
                obj_fn=loss,
                sampled_grad_fn=lambda p, key: jax.grad(loss)(p, labels=labels),
                num_predictions=oracle["hyperparameters"].get("batch_size"),
            )
            params = optax.apply_updates(params, updates)
            return params, state, chain.eval_params(state, params)

        state, batches = chain.init(params), problem.get("batches")
        sampled = oracle.get("inputs", {}).get("sampled_labels")
        for done in range(30):
            rows = batches and np.array(batches[done % len(batches)])
            labels = sampled and np.array(sampled[done // 3 - 1])
            params, state, averaged = step(params, state, rows, labels)
            expected = oracle["expected"].get(str(done + 1), {})
            for key, ours in (("params", params), ("eval_params", averaged)):
                for tensor, values in expected.get(key, {}).items():
                    np.testing.assert_allclose(ours[tensor], values, rtol=0, atol=tolerance)


def test_the_loss_scale_follows_torch():
    oracle = ORACLES["loss_scale"]
    given = dict(oracle["hyperparameters"])
    settings = LossScale(initial=given.pop("init_scale"), **given)
    state, scales = initial_scale(settings), []
    for finite in oracle["inputs"]["finite"]:
        state = next_scale(settings, state, jnp.array(finite))
        scales.append(float(state.scale))
    assert scales == oracle["expected"]["scale"]
