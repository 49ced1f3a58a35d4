"""What NorMuon, Scion, MARS and Kron must do, shown without PyTorch."""

import jax
import numpy as np
import pytest
from optim.chains import follow, make_chain
from optim.peers import GRADS, HIDDEN, PARAMS, ROLES, assert_same, path_of

from optbench import InputError
from optbench.backends.jax.models.roles import Role
from optbench.backends.jax.optim.kron import normal_like
from optbench.backends.jax.optim.parts import parts_of


def steps_of(**settings):
    return jax.tree.map(lambda path: np.diff(path, axis=0), path_of(**settings))


def test_normuon_evens_out_muons_step_along_the_longer_axis_and_keeps_its_norm():
    muon, ours = (steps_of(type=kind, learning_rate=1) for kind in ("muon", "normuon"))
    for name in HIDDEN:
        nu = 0
        for u, found in zip(muon[name], ours[name], strict=True):
            u = u.reshape(-1, u.shape[-1])
            nu = 0.95 * nu + 0.05 * np.mean(u**2, np.argmin(u.shape), keepdims=True)
            even = u / np.sqrt(nu)
            even *= np.linalg.norm(u) / np.linalg.norm(even)
            assert_same(found, even.reshape(found.shape), 1e-12)
    assert_same(ours["head"], muon["head"], 0)


def test_scion_is_muon_without_nesterov_beside_the_momentums_sign():
    ours = steps_of(type="scion", learning_rate=1)
    muon, momentum = steps_of(type="muon", learning_rate=1, nesterov=False), 0
    assert_same([ours[name] for name in HIDDEN], [muon[name] for name in HIDDEN], 0)
    for grads, step in zip(GRADS, ours["head"], strict=True):
        momentum = 0.95 * momentum + grads["head"]
        assert_same(step, -0.2 * np.sign(momentum), 1e-12)


def test_mars_matches_a_numpy_version_of_the_authors_rule():
    ours = path_of(type="mars", learning_rate=0.02, weight_decay=0.1, eps=0.01)
    w, m, v, last, norms = PARAMS["conv"], 0, 0, 0, []
    for t, g in enumerate((grads["conv"] for grads in GRADS), 1):
        c, last = g + 0.025 * 0.95 / 0.05 * (g - last), g
        norms.append(np.linalg.norm(c))
        c = c / max(1, norms[-1])
        m, v = 0.95 * m + 0.05 * c, 0.99 * v + 0.01 * c**2
        w = w - 0.02 * (m / (1 - 0.95**t) / (np.sqrt(v / (1 - 0.99**t)) + 0.01) + 0.1 * w)
    assert min(norms) < 1 < max(norms)
    assert_same(ours["conv"][-1], w, 1e-12)
    adam = path_of(type="adamw", learning_rate=0.02, b2=0.95, eps=0.01)
    assert_same(ours["bias"], adam["bias"], 1e-12)


def test_kron_learns_to_whiten_correlated_gradients():
    rng = np.random.default_rng(0)
    left, right = np.eye(3) + 2, np.diag([0.01, 0.1, 1, 0.3]) @ (np.eye(4) + 1)
    gradients = [{"w": left @ x @ right} for x in rng.normal(size=(10_000, 3, 4))]
    problem = {"params": {"w": np.zeros((3, 4))}, "gradients": gradients, "roles": {"w": "linear"}}
    steps = steps_of(**problem, type="kron", learning_rate=1, b1=0, precond_learning_rate=0.03)
    before = np.linalg.eigvalsh(np.cov([grads["w"].ravel() for grads in gradients], rowvar=False))
    after = np.linalg.eigvalsh(np.cov(steps["w"][8000:].reshape(-1, 12), rowvar=False))
    assert before.max() / before.min() > 1e5 and 0.6 < after.min() < after.max() < 1.2


def test_krons_damping_adds_the_probe_to_the_momentum_that_it_fits():
    g = GRADS[0]["bias"]
    problem = {"params": {"b": 0 * g}, "gradients": [{"b": g}], "roles": {"b": "bias"}}
    with jax.enable_x64():
        v = np.array(normal_like(jax.random.fold_in(jax.random.PRNGKey(0), 1), g))
    a = g + 5 * np.abs(g).mean() * v
    q = 1 - 0.1 * (a**2 - v**2) / np.max(a**2 + v**2)
    step = steps_of(**problem, type="kron", learning_rate=1, damping=5)["b"][0]
    assert_same(step, -(q**2) * g, 1e-12)


def test_kron_keeps_an_idle_tensors_preconditioner_and_trains_a_scalar():
    params = {"idle": np.ones((3, 2), "f"), "scalar": np.float32(1)}
    grads = {"idle": np.zeros((3, 2), "f"), "scalar": np.float32(0.5)}
    chain = make_chain(params, type="kron", learning_rate=0.01)
    moved, state = follow(chain, params, [grads] * 50)
    assert_same(state.inner.factors["idle"], (np.eye(3), np.eye(2)), 0)
    assert (moved["idle"] == 1).all() and moved["scalar"].shape == () and moved["scalar"] < 0.7


@pytest.mark.parametrize("kind", ["normuon", "scion", "mars", "kron"])
def test_stacked_layers_are_updated_as_separate_ones(kind):
    def layers(tree):
        # In the order of a split stack, so that Kron gives each layer the same probe.
        return {"b": list(tree["tall"][:2]), "w": list(tree["conv"][0])}

    def stack(tree):
        return {name: np.stack(tensors, -1) for name, tensors in tree.items()}

    settings = {"type": kind, "learning_rate": 0.1, "weight_decay": 0.1}
    params, gradients = layers(PARAMS), [layers(grads) for grads in GRADS[:5]]
    apart = path_of(params, gradients, None, **settings)
    roles = {"b": Role.of("bias", (1,)), "w": Role.of("linear", (2,))}
    together = path_of(stack(params), list(map(stack, gradients)), roles, **settings)
    assert_same(together, stack(apart), 1e-12)


@pytest.mark.parametrize(
    ("kind", "rest", "share"),
    [
        ("normuon", "adamw", 28),
        ("scion", "signum", 28),
        ("mars", "adamw", 4),
        ("kron", "diagonal", 4),
    ],
)
def test_each_rules_share_is_known(kind, rest, share):
    chain = make_chain(PARAMS, ROLES, type=kind, learning_rate=1)
    shares = parts_of(chain, jax.eval_shape(chain.init, PARAMS), PARAMS).shares
    assert shares == pytest.approx({kind: 1 - share / 133, rest: share / 133})


@pytest.mark.parametrize(
    ("kind", "rest"), [("normuon", "adamw"), ("scion", "signum"), ("mars", "adamw")]
)
def test_a_model_without_a_matrix_is_refused(kind, rest):
    params = {"bias": PARAMS["bias"]}
    chain = make_chain(params, type=kind, learning_rate=1)
    with pytest.raises(InputError, match=f"would be {rest} by another name"):
        parts_of(chain, jax.eval_shape(chain.init, params), params)
