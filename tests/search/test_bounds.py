"""Where a search starts, and the bounds that it never crosses."""

import json
import re

import pytest
from support import table, write_recipe

from optbench import load_recipe
from optbench.study.plan import Plan

BLEND = """
import optax
import optbench

@optbench.sensitive(share={})
def make(learning_rate, share=0.3):
    return optax.chain(optax.sgd(learning_rate), optax.scale(share))
"""


def blend(folder, declared, share="auto"):
    """At so low a rate, the larger the share the better."""
    (folder / "blend.py").write_text(BLEND.format(declared))
    optimizer = {"type": "blend.py:make", "learning_rate": 0.05, "share": share}
    return write_recipe(
        folder, optimizers={"blend": optimizer}, tune={"trials": 20, "method": "adaptive"}
    )


def tried(folder, key):
    trials = table(folder, "runs").query("phase == 'tune'")
    return [json.loads(text)[key] for text in trials.hyperparameters]


@pytest.mark.parametrize(
    ("declared", "share", "highest"),
    [
        ("optbench.within(0, 1)", "auto", 1),
        ("optbench.within(0, 1)", {"auto": 0.2, "within": [0.1, 0.7777]}, 0.7777),
        ("(0.1, 1.0)", {"uniform": [0.1, 0.4], "within": [-1, 2]}, 2),
    ],
)
def test_no_trial_crosses_a_bound_and_a_winner_on_it_is_pointed_out(
    cli, tmp_path, declared, share, highest
):
    (found,) = cli("run", blend(tmp_path, declared, share), "--format", "json").json["workloads"]
    assert (
        max(tried(tmp_path, "share")) == highest == found["rows"][0]["hyperparameters"][0]["share"]
    )
    (warning,) = [x for x in found["warnings"] if x["code"] in ("on_bound", "outside_range")]
    assert f"share, {highest:g}, is on its upper bound" in warning["message"]


def test_a_winner_beyond_a_declared_range_is_pointed_out(cli, tmp_path):
    (found,) = cli("run", blend(tmp_path, "(0.1, 1.0)"), "--format", "json").json["workloads"]
    (warning,) = [x for x in found["warnings"] if x["code"] == "outside_range"]
    assert "`share=optbench.within(0.1, 1)`" in warning["message"]


@pytest.mark.usefixtures("fake")
@pytest.mark.parametrize(
    ("key", "space", "first"),
    [
        ("learning_rate", {"auto": 6.125e-4}, 6.125e-4),
        ("learning_rate", {"auto": 1e-4, "within": [2e-5, 3e-4]}, 1e-4),
        ("learning_rate", {"within": [0.5, 2]}, 0.5),
        ("weight_decay", {"auto": 0.1, "within": [0.05, 0.3]}, 0.1),
        ("weight_decay", {"auto": 0.1}, 0.1),
        ("b1", {"auto": 0.93, "within": [0.9, 0.95]}, 0.93),
        ("period", {"auto": 12, "within": [5, 30], "integer": True}, 12),
        ("b1", {"auto": 0}, 0.01),
        ("shift", {"auto": -0.5, "within": [-1, 1]}, -0.5),
    ],
)
def test_a_search_starts_at_the_stated_value_and_stays_within(cli, tmp_path, key, space, first):
    optimizers = {"adamw": {"learning_rate": "auto", key: space}}
    cli("run", write_recipe(tmp_path, optimizers=optimizers, tune={"trials": 16}))
    values = tried(tmp_path, key)
    low, high = space.get("within", (0, 1e30))
    assert values[0] == first and len(set(values)) > 2
    assert all(low <= value <= high and type(value) is type(first) for value in values)


@pytest.mark.parametrize(
    ("share", "words"),
    [
        (2, "`share` is 2, and the optimizer allows only 0 to 1"),
        ({"grid": [0.5, 1.5]}, "`share` is 1.5"),
        ({"auto": 3}, "`share` is 3"),
        ({"auto": 2.5, "within": [2, 3]}, "outside the optimizer's own bounds"),
        ({"auto": 0.9, "within": [0, 0.5]}, r"has 0.9, which is not within \[0, 0.5\]"),
        ({"auto": 0.5, "within": [1, 0]}, "empty range"),
        ({"auto": 0.5, "within": 1}, "needs two numbers"),
        ({"auto": "high"}, "needs a number to start from"),
        ({"auto": 0.5, "whithin": [0, 1]}, "did you mean `within`"),
    ],
)
def test_a_value_beyond_its_bounds_is_refused_before_training(cli, tmp_path, share, words):
    outcome = cli("run", blend(tmp_path, "optbench.within(0, 1)", share), status=2)
    assert re.search(words, " ".join(outcome.err.split())) and not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("length", "words"),
    [(1.0, "write 1 or 100%"), ({"uniform": [0.2, 1]}, "a share of the run at one end")],
)
def test_a_length_that_could_be_steps_or_a_share_is_refused(cli, tmp_path, length, words):
    adamw = {"learning_rate": 0.1, "schedule": {"type": "wsd", "decay_steps": length}}
    assert words in cli("run", write_recipe(tmp_path, optimizers={"adamw": adamw}), status=2).err


def axis(folder, key, optimizer):
    (coverage,) = Plan(
        load_recipe(write_recipe(folder, optimizers={"it": optimizer}))
    ).coverage.values()
    return next(axis for axis in coverage.axes if axis.key == key)


def test_bounds_say_whether_a_setting_is_whole(cli, tmp_path):
    adamw = {"type": "adamw", "schedule": {"warmup": {"auto": 0, "within": [0, 2]}}}
    warmup = axis(tmp_path, "schedule.warmup", adamw)
    assert [warmup.start, *map(warmup.value, warmup.span)] == [1, 1, 2]

    (tmp_path / "blend.py").write_text(BLEND.format("(0.1, 1)").replace("share=0.3", "share=1"))
    share = axis(tmp_path, "share", {"type": "blend.py:make", "share": {"within": [0.2, 0.8]}})
    assert list(map(share.value, share.span)) == [0.2, 0.8]

    adamw["schedule"]["warmup"] = {"within": [50, 100]}
    refusal = cli("run", write_recipe(tmp_path, optimizers={"it": adamw}), status=2).err
    assert "no value within [50, 100]" in refusal
