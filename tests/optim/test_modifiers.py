"""What `with` does to a step, against NumPy versions of the papers' rules."""

import jax
import numpy as np
import pytest
from optim.chains import follow, make_chain
from optim.peers import GRADS, HIDDEN, PARAMS, assert_same, library, path_of, torch_path
from support import last_losses, table, write_files, write_recipe

from optbench.common.errors import InputError

RATE, DECAY = 0.02, 0.3


def adam_path(step):
    """`step(name, p, u, g)` gives the next weights, for Adam's direction u."""

    def of(name):
        path, m, v = [PARAMS[name]], 0, 0
        for t, grads in enumerate(GRADS, 1):
            g = grads[name]
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            u = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
            path.append(step(name, path[-1], u, g))
        return np.array(path)

    return {name: of(name) for name in PARAMS}


def ours(modifiers, kind="adamw", **settings):
    return path_of(type=kind, learning_rate=RATE, **{"with": modifiers}, **settings)


@pytest.mark.parametrize("kind", ["adamw", "optax:adamw"])
def test_a_cautious_step_drops_what_disagrees_and_keeps_the_decay(kind):
    def step(name, p, u, g):
        keep = u * g > 0
        return p - RATE * (u * keep / max(keep.mean(), 1e-3) + DECAY * (name != "bias") * p)

    assert_same(ours("cautious", kind, weight_decay=DECAY), adam_path(step), 1e-12)


@pytest.mark.parametrize("kind", ["adamw", "optax:adamw"])
def test_cautious_decay_shrinks_only_what_the_step_shrinks(kind):
    def step(name, p, u, g):
        return p - RATE * (u + DECAY * (name != "bias") * p * (u * p > 0))

    assert_same(ours("cautious_decay", kind, weight_decay=DECAY), adam_path(step), 1e-12)


def test_the_hyperball_holds_hidden_matrices_at_their_first_norm():
    def step(name, p, u, g):
        if name not in HIDDEN:
            return p - RATE * u
        moved = p - 0.05 * np.linalg.norm(p) * u / np.linalg.norm(u)
        return moved * np.linalg.norm(PARAMS[name]) / np.linalg.norm(moved)

    assert_same(ours({"hyperball": 0.05}), adam_path(step), 1e-12)


def test_a_cautious_lion_is_pytorch_optimizers():
    lion = library().Lion
    theirs = torch_path(lambda tensors: lion(tensors.values(), RATE, cautious=True))
    found = ours("cautious", "lion")
    for name, path in found.items():
        steps = np.diff(path, axis=0).reshape(len(GRADS), -1)
        kept = np.count_nonzero(steps, axis=1, keepdims=True)  # it divides by one more than that
        expected = np.diff(theirs[name], axis=0).reshape(steps.shape)
        np.testing.assert_allclose(steps * kept / (kept + 1), expected, atol=1e-12)


def test_an_average_is_scored_and_leaves_the_training_alone():
    path = path_of(type="adamw", learning_rate=RATE)
    weights = 0.8 ** np.arange(len(GRADS))[::-1]
    with jax.enable_x64():
        chain = make_chain(PARAMS, type="adamw", learning_rate=RATE, **{"with": {"average": 0.8}})
        params, state = follow(chain, PARAMS, GRADS)
        for name, scored in chain.eval_params(state, params).items():
            np.testing.assert_allclose(params[name], path[name][-1], atol=1e-12)
            np.testing.assert_allclose(scored, np.average(path[name][1:], 0, weights), atol=1e-6)


def test_an_optimizer_with_an_average_of_its_own_refuses_them():
    with pytest.raises(InputError, match="an average of its own"):
        ours("cautious", "schedule_free_adamw")


def test_a_plug_in_keeps_its_own_argument_of_the_same_name(cli, tmp_path):
    source = "import optax\ndef make(learning_rate, cautious=False, average=1.0):\n"
    source += "    return optax.sgd(lambda n: learning_rate(n) * average * cautious)\n"
    write_files(tmp_path, {"mine.py": source})
    own = {"type": "mine.py:make", "learning_rate": 0.2, "cautious": True, "average": 0.5}
    optimizers = {"sgd": {"learning_rate": 0.1, "momentum": 0}, "mine": own}
    optimizers["modified"] = own | {"with": ["average", "Cautious decay"]}
    cli("run", write_recipe(tmp_path, optimizers=optimizers))
    losses = last_losses(tmp_path)
    assert losses.mine == pytest.approx(losses.sgd) and losses.modified > losses.sgd
    sizes = table(tmp_path, "runs").set_index("optimizer").state_bytes
    assert sizes.modified > sizes.mine
