import pytest
from support import write_recipe

from optbench import InputError, load_recipe
from optbench.recipe.bundled import bundled_recipes
from optbench.recipe.spaces import Space
from optbench.study.search.halton import trial_points

RANGE = {"log_uniform": [1e-3, 1e-1]}


def resolved(folder, *overrides, **changes):
    return load_recipe(write_recipe(folder, **changes), overrides).to_dict()


def test_extends_merges_deletes_and_keeps_paths_with_their_file(tmp_path):
    (tmp_path / "base").mkdir()
    optimizers = {"a": {"type": "opt.py:make", "learning_rate": 1}, "sgd": {"learning_rate": 1}}
    write_recipe(tmp_path / "base", data={"type": "text", "path": "a.txt"}, optimizers=optimizers)
    child = tmp_path / "child.yaml"
    child.write_text("extends: base/study.yaml\ntrain: {epochs: 2}\noptimizers: {sgd: null}")
    recipe = load_recipe(child).to_dict()
    assert recipe["name"] == "child"
    assert recipe["data"]["path"] == str(tmp_path / "base" / "a.txt")
    assert recipe["optimizers"] == {
        "a": {"type": f"{tmp_path}/base/opt.py:make", "learning_rate": 1}
    }
    assert (recipe["train"]["epochs"], recipe["train"]["batch_size"]) == (2, 16)
    assert "steps" not in recipe["train"]


def test_spaces_clips_and_changed_types_are_replaced_whole(tmp_path):
    recipe = resolved(
        tmp_path,
        "optimizers.adamw.learning_rate={grid: [1, 2]}",
        "train.clip.value=0.05",
        "model.type=cnn",
        train={"clip": {"global_norm": 1}},
        optimizers={"adamw": {"learning_rate": RANGE}},
    )
    assert recipe["optimizers"]["adamw"]["learning_rate"] == {"grid": [1, 2]}
    assert recipe["train"]["clip"] == {"value": 0.05}
    assert recipe["model"] == {"type": "cnn"}


def test_like_follows_overrides_and_workloads(tmp_path):
    recipe = resolved(
        tmp_path,
        "optimizers.adamw.b1=0.5",
        "optimizers.v1.5.groups.0.l2=0.2",
        optimizers={
            "adamw": {"learning_rate": 1, "weight_decay": 0.1},
            "v1.5": {"like": "adamw", "weight_decay": None, "groups": [{"match": "*", "l2": 0.1}]},
        },
        workloads={"one": None, "two": {"optimizers": {"adamw": {"learning_rate": 2}}}},
    )
    assert recipe["workloads"]["two"]["optimizers"]["v1.5"] == {
        "type": "adamw",
        "learning_rate": 2,
        "b1": 0.5,
        "groups": [{"match": "*", "l2": 0.2}],
    }
    assert recipe["workloads"]["one"]["optimizers"]["v1.5"]["learning_rate"] == 1


@pytest.mark.parametrize(
    "override", ["train.stepz=1", "train.clipp=null", "optimizers.sgd=null", "x"]
)
def test_a_mistaken_override_is_named(tmp_path, override):
    with pytest.raises(InputError, match=f"--set {override}"):
        resolved(tmp_path, override)


@pytest.mark.parametrize("name", bundled_recipes())
def test_show_prints_yaml_that_means_the_same(cli, tmp_path, name):
    (tmp_path / "shown.yaml").write_text(cli("show", name).out)
    assert load_recipe("shown.yaml").to_dict() == load_recipe(name).to_dict()


def test_a_larger_search_begins_with_the_smaller_and_covers_the_range():
    space = {"gamma": Space("uniform", (0, 9)), "learning_rate": Space("log_uniform", (1, 256))}
    points = trial_points(space, 9, "seed")
    assert trial_points(dict(reversed(space.items())), 20, "seed")[:9] == points
    assert trial_points(space, 9, "another") != points
    # A Halton sequence puts one point into each of 2^k and of 3^k equal cells.
    assert sorted(int(point["learning_rate"]).bit_length() for point in points[:8]) == [
        *range(1, 9)
    ]
    assert sorted(int(point["gamma"]) for point in points) == [*range(9)]


def test_grids_alone_run_every_point():
    space = {"a": Space("grid", (1, 2, 3)), "b": Space("grid", (True, False))}
    assert len({tuple(point.values()) for point in trial_points(space, 2, "")}) == 6


def test_a_narrow_range_keeps_its_resolution():
    points = trial_points({"b2": Space("uniform", (0.999, 0.9999))}, 16, "")
    assert len({point["b2"] for point in points}) == 16


def test_like_across_types_says_that_it_passes_nothing_on(tmp_path, caplog):
    optimizers = {
        "adamw": {"learning_rate": 1, "weight_decay": 0.1},
        "kin": {"like": "adamw"},
        "other": {"like": "adamw", "type": "lion", "learning_rate": 1},
    }
    assert "weight_decay" not in resolved(tmp_path, optimizers=optimizers)["optimizers"]["other"]
    (message,) = caplog.messages
    assert "other has another `type` than adamw" in message
