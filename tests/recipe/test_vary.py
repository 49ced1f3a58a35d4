"""`vary`, and the keys that name its workloads."""

import pytest
from support import write_recipe

from optbench import InputError, load_recipe

GRID = {"model.hidden": [[8], [16], [32]], "train.batch_size": [4, 8]}


def load(folder, *overrides, **changes):
    return load_recipe(write_recipe(folder, **changes), overrides)


def test_each_combination_is_a_workload_that_starts_from_its_neighbours(tmp_path):
    found = load(tmp_path, vary=GRID).workloads
    assert [(w.model.arguments["hidden"], w.train.batch_size) for w in found.values()] == [
        ([width], batch) for width in (8, 16, 32) for batch in (4, 8)
    ]
    assert found["hidden_8-batch_size_4"].warm_start == []
    assert found["hidden_32-batch_size_4"].warm_start == [
        "hidden_16-batch_size_4",
        "hidden_8-batch_size_4",
    ]
    assert found["hidden_32-batch_size_8"].warm_start == [
        "hidden_32-batch_size_4",
        "hidden_8-batch_size_8",
    ]


@pytest.mark.parametrize(
    "vary, names",
    [
        ({"model": {"hidden": [[4, 4], []]}}, ["hidden_4x4", "hidden_none"]),
        ({"model.hidden.0": [4, 8]}, ["hidden_0_4", "hidden_0_8"]),
        ({"train.eval_every": ["10%", "20%"]}, ["eval_every_10pct", "eval_every_20pct"]),
        ({"train.precision": ["float32", "bfloat16"]}, ["float32", "bfloat16"]),
        (
            {"train": [{"epochs": 0.5, "batch_size": 4}, {"examples": 1e4}]},
            ["epochs_0.5", "examples_10000"],
        ),
        ({"train": [{"steps": 5, "batch_size": 4}, {"steps": 5}]}, ["train_1", "train_2"]),
        (
            {"parametrization": [None, {"type": "mup", "base": {"hidden": [4]}}]},
            ["parametrization_none", "mup"],
        ),
    ],
)
def test_names(tmp_path, vary, names):
    assert list(load(tmp_path, vary=vary).workloads) == names


def test_what_show_prints_loads_back(tmp_path):
    mup = {"type": "mup", "base": {"hidden": [8]}}
    tune = {"workload": "hidden_8-batch_size_4"}
    recipe = load(tmp_path, vary=GRID, parametrization=mup, tune=tune)
    (tmp_path / "shown.yaml").write_text(recipe.to_yaml())
    again = load_recipe(tmp_path / "shown.yaml")
    assert (again.workloads, again.tune) == (recipe.workloads, recipe.tune)


def test_set_changes_a_list_a_combination_or_adds_a_key(tmp_path):
    changes = "vary.model.hidden=[[4]]", "vary.train.batch_size=null", "vary.train.steps=[5, 6]"
    found = load(tmp_path, *changes, "workloads.hidden_4-steps_6.target=1", vary=GRID).workloads
    assert {name: w.target for name, w in found.items()} == {
        "hidden_4-steps_5": None,
        "hidden_4-steps_6": 1,
    }


def test_a_whole_section_does_not_undo_one_of_its_keys(tmp_path):
    vary = {"train.schedule.warmup": [1, 2], "train.schedule": ["cosine", "linear"]}
    found = [x.train.schedule for x in load(tmp_path, vary=vary).workloads.values()]
    assert [(x.warmup, x.type) for x in found] == [
        (warmup, kind) for warmup in (1, 2) for kind in ("cosine", "linear")
    ]


@pytest.mark.parametrize("key", ["train.steps", "train.epochs"])
def test_set_cannot_change_what_vary_would_undo(tmp_path, key):
    with pytest.raises(InputError, match="`vary` sets the run's length"):
        load(tmp_path, f"{key}=1", vary={"train.steps": [5, 6]})


def test_heads_that_grow_with_the_width_belong_in_the_base(tmp_path):
    vary = {"model": [{"width": 16, "heads": 1}, {"width": 64, "heads": 4}]}
    recipe = {"model": {"type": "gpt"}, "parametrization": {"type": "mup", "base": {"width": 16}}}
    with pytest.raises(InputError, match="heads` changes with the width"):
        load(tmp_path, vary=vary, **recipe)
    assert len(load(tmp_path, "parametrization.base.heads=1", vary=vary, **recipe).workloads) == 2
    crossed = {"model.width": [16, 64], "model.heads": [1, 4]}
    assert len(load(tmp_path, vary=crossed, **recipe).workloads) == 4


def test_each_named_workload_is_varied_apart(tmp_path):
    named = {"a": None, "b": {"train": {"batch_size": 4}}, "b-steps_6": {"target": 1}}
    found = load(tmp_path, vary={"train.steps": [5, 6]}, workloads=named).workloads
    assert list(found) == ["a-steps_5", "a-steps_6", "b-steps_5", "b-steps_6"]
    last = found["b-steps_6"]
    assert (last.train.batch_size, last.target, last.warm_start) == (4, 1, ["b-steps_5"])


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"vary": [1]}, "`vary` should be a mapping"),
        ({"vary": {"seeds": [1, 2]}}, "`vary` cannot change `seeds`"),
        ({"vary": {"train.steps": 5}}, "needs a list of values"),
        ({"vary": {"train.steps": []}}, "needs a list of values"),
        ({"vary": {"train.steps": [5, 5]}}, "lists a value twice"),
        ({"vary": {"train.steps": [5], "train": {"steps": [6]}}}, "has the run's length twice"),
        ({"vary": {"train.steps": [5], "train.epochs": [1]}}, "has the run's length twice"),
        ({"vary": GRID | {"train": [{"batch_size": 2}]}}, "has `train.batch_size` twice"),
        ({"vary": GRID, "workloads": {"a": {"train": {"batch_size": 2}}}}, "have no effect"),
        ({"vary": GRID, "workloads": {"hiden_8-batch_size_4": {}}}, "makes no workload"),
        ({"vary": {"train.stepz": [5]}}, "unknown key `train.stepz`"),
        ({"vary": {"train.steps": [*range(1, 41)], "target": [*range(40)]}}, "1,600 workloads"),
        ({"vary": GRID, "workloads": {"x-hidden_8-batch_size_4": {}}}, "makes no workload"),
        ({"vary": GRID, "tune": {"workload": "hidden_8"}}, "`tune.workload` names no workload"),
        ({"workloads": {"a": {"warm_start": "b"}, "b": {}}}, "no workload that comes before a"),
        ({"parametrization": "mup"}, "needs a `base`"),
        ({"parametrization": {"base": {"width": 8}}}, "needs `type: mup`"),
        ({"train": {"tokens": 100}}, "needs exactly one of"),
    ],
)
def test_mistakes_are_named_with_their_line(tmp_path, changes, words):
    with pytest.raises(InputError, match=r"study.yaml:\d") as error:
        load(tmp_path, **changes)
    assert words in str(error.value)


def test_a_varied_secret_is_in_no_workloads_name(tmp_path):
    recipe = write_recipe(tmp_path, vary={"data.api_key": ["s3cr3t-one", "s3cr3t-two"]})
    assert list(load_recipe(recipe).workloads) == ["api_key_1", "api_key_2"]
