"""Every optimizer of optax, and its wrappers, against a plain optax loop."""

import inspect
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optim.chains import make_chain
from support import last_losses, table, write_files, write_recipe

from optbench.backends.jax.optim.calling import find_manner, with_extras
from optbench.backends.jax.optim.functions import optimizer_function
from optbench.backends.jax.training.chain_factory import stand_in_extras
from optbench.common.errors import InputError

STEPS, WARMUP, RATE = 12, 3, 0.05
SCHEDULES = {"constant": "constant", "warm-up": {"type": "cosine", "warmup": WARMUP, "end": 0}}
SHAPE = optax.warmup_cosine_decay_schedule(0, 1, WARMUP, STEPS)
RNG = np.random.default_rng(0)
START = {"b": RNG.normal(size=3), "k": RNG.normal(size=(2, 2, 3)), "w": RNG.normal(size=(4, 3))}
START = optax.tree.cast(START, np.float32)
INPUTS, TARGETS = RNG.normal(size=(STEPS, 32, 4)), RNG.normal(size=3)


def exported(wanted):
    modules = optax, optax.contrib
    found = ((module, name, x) for module in modules for name, x in vars(module).items())
    found = ((module, name, x) for module, name, x in found if not name.startswith("_"))
    functions = ((m, name, x) for m, name, x in found if inspect.isfunction(getattr(x, "func", x)))
    return [f"{m.__name__}:{name}" for m, name, x in functions if wanted(inspect.signature(x))]


def has_a_rate(signature):
    return bool({"learning_rate", "max_learning_rate"} & signature.parameters.keys())


WITH_A_RATE = exported(has_a_rate)
WRAPPERS = exported(lambda x: "GradientTransformation" in str(x) and not has_a_rate(x))
REFUSED = {
    "optax.contrib:dpsgd": "a gradient for each example",
    "optax.contrib:schedule_free": "wraps an optimizer",
    "optax:scale_by_rprop": "a part of one",
    "optax:scale_by_polyak": "a part of one",
    "optax:scale_by_zoom_linesearch": "a part of one",
    "optax:scale_by_backtracking_linesearch": "a part of one",
}
NO_SCHEDULE = {"sm3", "rprop", "optimistic_adam", "polyak_sgd"}
BROKEN_BY_ZERO = {"prodigy", "dadapt_adamw"}
ARGUMENTS = {
    "prodigy": {"estim_lr0": 0.5},
    "dadapt_adamw": {"estim_lr0": 0.5},
    "noisy_sgd": {"eta": 1e-4},
    "galore": {"rank": 2},
    "simplified_ademamix": {"b1": 0.5},
}


@jax.jit  # so that it is traced and differentiated once, for all the cases
def loss(params, step):
    outputs = jnp.asarray(INPUTS)[step] @ (params["w"] + params["k"].reshape(4, 3) / 2)
    return jnp.mean((outputs + params["b"] - TARGETS) ** 2)


def loop(update, state, params=START, first=0, fast=lambda x: x, steps=STEPS):
    def step(carry, number):
        params, state = carry
        value, grads = jax.value_and_grad(loss)(fast(params), number)
        updates, state = update(grads, state, params, value, lambda x: loss(x, number))
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(step, (params, state), jnp.arange(first, steps))[0]


def ours(steps=STEPS, **settings):
    """The weights that would be scored, and the exceptions that the report would give."""

    def attempt(manner):
        chain = make_chain(START, total_steps=STEPS, manner=manner, **settings)

        def update(grads, state, params, _, obj_fn):
            return chain.update(grads, state, params, **stand_in_extras(obj_fn, params, grads))

        params, state = loop(update, chain.init(jax.device_put(START)), steps=steps)
        return chain.eval_params(state, params), chain.exceptions + chain.departures(state)

    return find_manner(optimizer_function(settings["type"]), attempt)


def plain(transformation, name="", **options):
    def update(grads, state, params, value, obj_fn):
        extras = {
            "lbfgs": {"value": value, "grad": grads, "value_fn": obj_fn},
            "sophia": {"obj_fn": obj_fn},
            "sam": {"grad_fn": lambda at, _: jax.grad(obj_fn)(at)},
            **{x: {"value": value} for x in ("momo", "momo_adam", "polyak_sgd")},
        }
        return transformation.update(grads, state, params, **extras.get(name, {}))

    start = jax.device_put(options.get("params", START))
    params, state = loop(update, transformation.init(start), **options)
    free = name.startswith("schedule_free")
    return optax.contrib.schedule_free_eval_params(state, params) if free else params


def reference(kind, warm):
    module, _, name = kind.partition(":")
    function = getattr(optax.contrib if "contrib" in module else optax, name)
    given = dict(ARGUMENTS.get(name, {}))
    given |= (
        {"weight_decay": 0.0} if "weight_decay" in inspect.signature(function).parameters else {}
    )
    given |= {"key": jax.random.key(0)} if name == "noisy_sgd" else {}
    if not warm:
        return plain(function(RATE, **given), name)
    if name in NO_SCHEDULE:
        return plain(optax.chain(function(RATE), optax.scale_by_schedule(SHAPE)), name)
    if name == "lbfgs":  # the step at a rate of zero is left out
        return plain(function(lambda count: RATE * SHAPE(count + 1)), name, first=1, steps=9)
    least = 1e-12 * (name in BROKEN_BY_ZERO)
    return plain(function(lambda count: RATE * SHAPE(count) + least, **given), name)


def assert_same_path(found, expected):
    gap, way = (optax.tree.norm(optax.tree.sub(expected, x)) for x in (found, START))
    assert gap <= 1e-3 * way + 1e-6


@pytest.fixture(autouse=True)
def _quiet():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`optimistic_adam` is deprecated")
        yield


def test_the_walk_finds_the_optimizers():
    assert {"optax:adamw", "optax:nadam", "optax:polyak_sgd"} < set(WITH_A_RATE)
    assert {"optax.contrib:muon", *REFUSED} < set(WITH_A_RATE)
    assert {"optax:lookahead", "optax.contrib:sam", "optax.contrib:mechanize"} < set(WRAPPERS)


@pytest.mark.slow
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("kind", [kind for kind in WITH_A_RATE if kind not in REFUSED])
def test_an_optimizer_trains_as_in_plain_optax(kind, schedule):
    name, warm = kind.partition(":")[2], schedule == "warm-up"
    given = dict(ARGUMENTS.get(name, {}))
    if warm and name == "lbfgs":  # at the last rates, rounding decides where its search ends
        given["steps"] = 9
    found, notes = ours(type=kind, learning_rate=RATE, schedule=SCHEDULES[schedule], **given)
    assert_same_path(found, reference(kind, warm))
    assert loss(found, 0) < loss(START, 0)
    assert any("takes no schedule" in note for note in notes) == (warm and name in NO_SCHEDULE)


def test_the_rest_are_refused_with_the_reason():
    wrappers = dict.fromkeys([*WRAPPERS, "optax:MultiSteps"], "wraps an optimizer, or is a part")
    for kind, reason in (wrappers | REFUSED).items():
        with pytest.raises(InputError, match=reason):
            optimizer_function(kind)


def test_schedule_free_with_its_own_warm_up_gets_the_peak():
    kind, schedule = "optax.contrib:schedule_free_adamw", SCHEDULES["warm-up"]
    found, notes = ours(type=kind, learning_rate=RATE, warmup_steps=4, schedule=schedule)
    assert_same_path(found, plain(optax.contrib.schedule_free_adamw(RATE, 4), "schedule_free"))
    assert notes == ["sets its own rate over time, in place of the schedule"]


def test_muon_decays_all_that_the_others_do():
    found, notes = ours(type="optax.contrib:muon", learning_rate=RATE, weight_decay=0.5)
    adam = optax.adamw(RATE, weight_decay=0.5, nesterov=True, mask={"b": 0, "k": 1, "w": 0})
    rules = {"muon": optax.contrib.muon(RATE, weight_decay=0.5), "adam": adam}
    assert_same_path(found, plain(optax.partition(rules, {"b": "adam", "k": "adam", "w": "muon"})))
    assert not notes
    own = {"weight_decay": 0.5, "adam_weight_decay": 0.1}
    found, notes = ours(type="optax.contrib:muon", learning_rate=RATE, **own)
    assert_same_path(found, plain(optax.contrib.muon(RATE, **own)))
    assert notes == ["decays all but its matrices by `adam_weight_decay`"]


def test_a_line_search_minimises_the_loss_with_its_penalty():
    found, _ = ours(type="optax:lbfgs", learning_rate=1.0, l2=0.5)
    lbfgs = optax.lbfgs(1.0)

    def update(_, state, params, __, obj_fn):
        def whole(x):
            return obj_fn(x) + 0.25 * (jnp.sum(x["w"] ** 2) + jnp.sum(x["k"] ** 2))

        value, grads = jax.value_and_grad(whole)(params)
        return lbfgs.update(grads, state, params, value=value, grad=grads, value_fn=whole)

    assert_same_path(found, loop(update, lbfgs.init(START))[0])


PLUG_INS = """
import optax

CLIMB = optax.chain(optax.contrib.normalize(), optax.sgd(0.3))

def lookahead(learning_rate):
    return optax.lookahead(optax.adam(learning_rate), 4, 0.5)

def accumulating(learning_rate):
    return optax.MultiSteps(optax.adam(learning_rate), 3)

def sam(learning_rate):
    return optax.contrib.sam(optax.adam(learning_rate), CLIMB)

def opaque_sam(learning_rate):
    return optax.chain(optax.contrib.sam(optax.adam(learning_rate), CLIMB, opaque_mode=True))

def mechanic(learning_rate):
    return optax.contrib.mechanize(optax.adam(learning_rate), s_init=0.1)

def noisy(learning_rate, key):
    return optax.noisy_sgd(learning_rate, key=key)

def searching(learning_rate):
    lbfgs = optax.lbfgs(learning_rate)

    def update(grads, state, params, *, value, grad, value_fn):
        return lbfgs.update(grads, state, params, value=value, grad=grad, value_fn=value_fn)

    return optax.GradientTransformation(lbfgs.init, update)

def private(learning_rate):
    return optax.contrib.dpsgd(learning_rate, 1.0, 1.0, key=0)
"""
CLIMB = optax.chain(optax.contrib.normalize(), optax.sgd(0.3))


@pytest.fixture
def wrapped(tmp_path):
    write_files(tmp_path, {"wrapped.py": PLUG_INS})

    def train(name, **settings):
        shared = {"learning_rate": RATE, "schedule": SCHEDULES["warm-up"]}
        return ours(type=f"{tmp_path / 'wrapped.py'}:{name}", **shared | settings)[0]

    return train


def adamw(period):
    """With the rate of the last step in each of its updates."""
    rate = lambda count: RATE * SHAPE(period * (count + 1) - 1)  # noqa: E731
    return optax.adamw(rate, weight_decay=0.5, mask={"b": False, "k": True, "w": True})


def test_lookahead_is_scored_at_its_slow_weights(wrapped):
    both, optimizer = optax.LookaheadParams(START, START), optax.adam(lambda n: RATE * SHAPE(n))
    options = {"params": both, "fast": lambda x: x.fast, "steps": 10}
    expected = plain(optax.lookahead(optimizer, 4, 0.5), **options)
    assert_same_path(wrapped("lookahead", steps=10), expected.slow)


def test_multi_steps_decays_once_an_update_and_follows_the_whole_schedule(wrapped):
    assert_same_path(
        wrapped("accumulating", weight_decay=0.5), plain(optax.MultiSteps(adamw(3), 3))
    )


def test_sam_follows_the_whole_schedule_and_is_never_scored_uphill(wrapped):
    expected = plain(optax.contrib.sam(adamw(2), CLIMB), steps=10)
    assert_same_path(wrapped("sam", weight_decay=0.5, steps=10), expected)
    assert_same_path(wrapped("sam", weight_decay=0.5, steps=11), expected)


def test_opaque_sam_gets_its_gradients(wrapped):
    expected = plain(optax.contrib.sam(adamw(1), CLIMB, opaque_mode=True), "sam")
    assert_same_path(wrapped("opaque_sam", weight_decay=0.5), expected)


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("private", {}, "a gradient for each example"),
        ("accumulating", {"with": {"cautious": True}}, "an update at every step"),
        ("sam", {"groups": [{"match": "w", "learning_rate_scale": 0.5}]}, "undoing its climb"),
    ],
)
def test_what_a_wrapper_cannot_bear_is_refused(wrapped, name, settings, reason):
    with pytest.raises(InputError, match=reason):
        wrapped(name, **settings)


def test_another_fault_does_not_drop_an_extra_argument():
    def update(grads, **extras):
        if "obj_fn" in extras:
            raise TypeError("'obj_fn' returned a vector")
        return grads

    with pytest.raises(TypeError, match="returned a vector"):
        with_extras(update, (1,), {"obj_fn": None})


def optimizers(kinds):
    return {kind.partition(":")[2]: {"type": kind, "learning_rate": RATE} for kind in kinds}


@pytest.mark.slow
def test_the_awkward_ones_train_through_the_command(cli, tmp_path):
    write_files(tmp_path, {"wrapped.py": PLUG_INS})
    kinds = [f"optax:{name}" for name in ("lbfgs", "noisy_sgd", "rprop", "polyak_sgd")]
    kinds += [f"wrapped.py:{name}" for name in ("lookahead", "sam", "mechanic", "noisy")]
    prodigy = {"type": "optax.contrib:prodigy", "learning_rate": 1, "estim_lr0": 0.01}
    chosen, train = optimizers(kinds) | {"prodigy": prodigy}, {"schedule": SCHEDULES["warm-up"]}
    outcome = cli("run", write_recipe(tmp_path, optimizers=chosen, train=train))
    assert outcome.status == 0, outcome.err
    first = table(tmp_path).groupby("optimizer").val_loss.first()
    assert (last_losses(tmp_path) < first).all() and len(first) == len(chosen)
    assert "rprop takes no schedule" in outcome.out and "fast" not in outcome.err
