"""The rules that no recorded trajectory covers, against NumPy, optax or an invariant."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optim.chains import follow, make_chain

from optbench import InputError
from optbench.backends.jax.optim.declarations import sensitive_settings
from optbench.backends.jax.optim.groups import coefficients
from optbench.backends.jax.optim.registry import OPTIMIZERS
from optbench.backends.jax.optim.schedules import make_schedule
from optbench.backends.jax.optim.sophia import hutchinson
from optbench.recipe.arguments import parameters
from optbench.recipe.schema import OptimizerSettings, Schedule

RNG = np.random.default_rng(0)


def tree(scale=1.0):
    return {
        "b": scale * RNG.normal(size=4).astype("f"),
        "w": scale * RNG.normal(size=(5, 4)).astype("f"),
    }


PARAMS, GRADS = tree(), [tree(0.3) for _ in range(12)]
MATRICES = {"b": False, "w": True}


def assert_close(ours, theirs, atol=2e-6):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=atol, rtol=1e-5), ours, theirs)


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"type": "nadamw"}, optax.nadamw(0.01, weight_decay=0.1, mask=MATRICES)),
        ({"type": "lamb"}, optax.lamb(0.01, weight_decay=0.1, mask=MATRICES)),
        ({"type": "optax:lamb"}, optax.lamb(0.01, weight_decay=0.1, mask=MATRICES)),
        ({"type": "optax:adamw"}, optax.adamw(0.01, weight_decay=0.1, mask=MATRICES)),
        ({"type": "optax:adamw", "weight_decay": 0}, optax.adam(0.01)),
        ({"type": "ademamix"}, optax.contrib.ademamix(0.01, weight_decay=0.1, mask=MATRICES)),
        (
            {"type": "adafactor"},
            optax.adafactor(0.01, weight_decay_rate=1e-3, weight_decay_mask=MATRICES),
        ),
        (
            {"type": "prodigy", "estim_lr0": 1.0},
            optax.contrib.prodigy(
                0.01, estim_lr0=1.0, weight_decay=0.1, weight_decay_mask=MATRICES
            ),
        ),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_decay_sits_where_optax_puts_it(settings, reference):
    chain = make_chain(PARAMS, **{"learning_rate": 0.01, "weight_decay": 0.1, **settings})
    assert_close(follow(chain, PARAMS, GRADS)[0], follow(reference, PARAMS, GRADS)[0])


@pytest.mark.parametrize("key", ["weight_decay", "l2"])
def test_decay_shrinks_weights_by_the_rate_and_spares_biases(key):
    ones, zeros = ({"b": np.full(2, x), "w": np.full((2, 2), x)} for x in (1.0, 0.0))
    params, _ = follow(
        make_chain(ones, type="sgd", learning_rate=0.1, **{key: 0.01}), ones, [zeros] * 100
    )
    assert_close(params, {"b": ones["b"], "w": ones["w"] * (1 - 0.1 * 0.01) ** 100}, 1e-5)


def test_exemptions_go_by_role_never_by_name_or_rank():
    roles = {
        "fc_bias.master": "linear",
        "w_beta": "linear",
        "q": "bias",
        "x": "other",
        "y": "other",
    }
    shapes = {name: np.zeros((2,) if name == "x" else (2, 2)) for name in roles}
    chain = make_chain(shapes, roles, type="sgd", learning_rate=1, weight_decay=0.1)
    assert chain.coefficients.weight_decay == {
        "fc_bias.master": 0.1,
        "w_beta": 0.1,
        "q": 0,
        "x": 0,
        "y": 0.1,
    }


def test_layer_decay_and_groups_scale_the_rate():
    roles = {
        "block_0": {"w": "linear"},
        "block_1": {"w": "linear"},
        "in": "embedding",
        "out": "head",
    }
    groups = [
        {"match": ["block_1/*"], "learning_rate_scale": 3.0},
        {"match": ["linear"], "l2": 1.0},
    ]
    settings = {"weight_decay": 0.0, "l2": 0.0, "layer_decay": 0.5, "groups": groups}
    typed = OptimizerSettings(type="sgd", learning_rate=1, **settings)
    found = coefficients(typed, jax.tree.map(lambda _: np.zeros((2, 2)), roles), roles)
    assert jax.tree.leaves(found.learning_rate_scale) == [0.25, 1.5, 0.125, 1]
    assert jax.tree.leaves(found.l2) == [1, 0, 0, 0]


@pytest.mark.parametrize("kind", ["adamw", "lamb", "muon", "schedule_free_adamw"])
def test_a_rate_scale_equals_a_scaled_rate_decay_included(kind):
    extra = {"type": kind, "weight_decay": 0.1}
    scaled = make_chain(
        PARAMS, learning_rate=0.01, groups=[{"match": "w", "learning_rate_scale": 2}], **extra
    )
    doubled = make_chain(PARAMS, learning_rate=0.02, **extra)
    assert_close(
        follow(scaled, PARAMS, GRADS)[0]["w"], follow(doubled, PARAMS, GRADS)[0]["w"], 1e-5
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"type": "sgd", "groups": [{"match": "conv", "l2": 1}]}, "matches nothing"),
        ({"type": "sgd", "groups": [{"match": "*"}, {"match": "w", "l2": 1}]}, "first match"),
        ({"type": "optax:lamb", "groups": [{"match": "w", "weight_decay": 1}]}, "decay_rates"),
        ({"type": "sgd", "schedule": {"warmup": 31}}, "longer than the run"),
        (
            {
                "type": "optax.contrib:schedule_free_sgd",
                "groups": [{"match": "w", "learning_rate_scale": 2}],
            },
            "corrupt",
        ),
        ({"type": "adamw", "b2": 1.5}, "less than 1"),
        ({"type": "adamw", "beta1": 0.5}, "did you mean `b1`"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        make_chain(PARAMS, learning_rate=1, **settings).init(PARAMS)


def rates(total, **settings):
    schedule = make_schedule(Schedule(**settings), 2.0, total)
    return np.asarray(schedule(np.arange(total))) / 2


def test_schedules_follow_their_formulas():
    s = np.arange(100)
    warm = s / 10
    expected = {
        "constant": np.minimum(warm, 1),
        "cosine": optax.warmup_cosine_decay_schedule(0, 1, 10, 100)(s),
        "linear": np.minimum(warm, (100 - s) / 90),
        "linear_from_zero": np.where(s < 10, warm, 1 - s / 100),
        "noam": np.minimum((s + 1) / 10, np.sqrt(10 / (s + 1))),
        "wsd": np.minimum(np.minimum(warm, 1), (100 - s) / 20),
    }
    for kind, values in expected.items():
        np.testing.assert_allclose(rates(100, type=kind, warmup="10%"), values, atol=1e-6)


@pytest.mark.parametrize("kind", ["constant", "cosine", "linear", "linear_from_zero", "wsd"])
@pytest.mark.parametrize("warmup", [0, "10%", 3])
def test_a_three_step_schedule_is_finite_and_moves(kind, warmup):
    values = rates(3, type=kind, warmup=warmup)
    assert np.isfinite(values).all() and 0 < values.max() <= 1


def test_muon_orthogonalises_hidden_weights_and_gives_the_rest_to_adamw():
    shapes = {
        "conv": (3, 3, 2, 6),
        "linear": (8, 2, 4),
        "head": (5, 4),
        "embedding": (5, 4),
        "bias": (4,),
    }
    params = {role: np.zeros(shape, "f") for role, shape in shapes.items()}
    grads = {role: RNG.normal(size=shape).astype("f") for role, shape in shapes.items()}
    roles = {role: role for role in shapes}
    chain = make_chain(
        params, roles, type="muon", learning_rate=1, adam_learning_rate=0.01, ns_steps=8
    )
    moved, _ = follow(chain, params, [grads])
    for role in ("head", "embedding", "bias"):
        np.testing.assert_allclose(moved[role], -0.01 * np.sign(grads[role]), rtol=1e-3)
    for role, rows in (("conv", 18), ("linear", 8)):
        u, _, vt = np.linalg.svd(grads[role].reshape(rows, -1), full_matrices=False)
        aligned = -u.T @ moved[role].reshape(rows, -1) @ vt.T
        np.testing.assert_allclose(aligned, np.eye(len(aligned)), atol=0.35)


def test_shampoo_matches_a_numpy_version():
    chain = make_chain(
        PARAMS, type="shampoo", learning_rate=0.01, precondition_frequency=3, matrix_epsilon=1e-3
    )

    def root(factor):
        damped = factor + 1e-3 * np.linalg.norm(factor, 2) * np.eye(len(factor))
        u, values, _ = np.linalg.svd(damped)
        return u @ np.diag(values**-0.25) @ u.T

    w, m, v, left, right = PARAMS["w"].astype(float), 0, 0, 0, 0
    for t, g in enumerate((grads["w"].astype(float) for grads in GRADS), 1):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g**2
        left, right = 0.99 * left + 0.01 * g @ g.T, 0.99 * right + 0.01 * g.T @ g
        if t % 3 == 1:
            roots = root(left), root(right)
        adam, direction = m / (1 - 0.9**t) / np.sqrt(v / (1 - 0.99**t)), roots[0] @ m @ roots[1]
        w = w - 0.01 * direction * np.linalg.norm(adam) / np.linalg.norm(direction)
    np.testing.assert_allclose(follow(chain, PARAMS, GRADS)[0]["w"], w, atol=2e-5)


def test_many_probes_find_the_hessians_diagonal():
    root = RNG.normal(size=(40, 40)).astype("f")
    hessian = root @ root.T / 40

    def loss(p):
        x = jnp.concatenate([p["a"], p["b"]])
        return x @ hessian @ x / 2

    found = hutchinson(loss, {"a": jnp.ones(33), "b": jnp.ones(7)}, jax.random.PRNGKey(0), 4000)
    np.testing.assert_allclose(
        np.concatenate([found["a"], found["b"]]), np.diag(hessian), atol=0.07
    )


@pytest.mark.parametrize(
    ("kind", "passes"), [("sophia_h", 3), ("schedule_free_sophia", 3), ("sophia_g", 2)]
)
def test_sophia_really_skips_the_hessian_between_refreshes(kind, passes):
    calls = []

    def loss(params, key=None):
        jax.debug.callback(lambda: calls.append(1))
        return jnp.sum(params["w"] ** 2)

    chain = make_chain(PARAMS, type=kind, learning_rate=0.01, update_interval=5)
    follow(chain, PARAMS, GRADS, obj_fn=loss, sampled_grad_fn=jax.grad(loss), num_predictions=1)
    jax.effects_barrier()
    assert len(calls) == passes
    assert chain.optimizer.gradient_evaluations(12) == 12 + passes * (
        1 if kind == "sophia_g" else 2
    )


@pytest.mark.parametrize("off", [None, False])
def test_sophias_clip_can_be_switched_off_and_its_momentum_narrowed(off):
    settings = {"learning_rate": 1, "eps": 0.01, "clip_threshold": off, "mu_dtype": "bfloat16"}
    chain = make_chain(PARAMS, type="sophia_h", **settings)
    params, state = follow(chain, PARAMS, GRADS[:1], obj_fn=lambda p: jnp.sum(p["w"]))
    np.testing.assert_allclose(params["w"], PARAMS["w"] - GRADS[0]["w"] / 0.01, rtol=1e-4)
    assert state.inner.mu["w"].dtype == jnp.bfloat16
    assert chain.diagnostics(state) == {"unclipped_share": 1}


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_built_in_declares_a_start_for_its_rate_and_only_arguments_that_it_has(kind):
    declared = sensitive_settings(OPTIMIZERS[kind])
    assert declared["learning_rate"] and set(declared) <= set(parameters(OPTIMIZERS[kind]))
