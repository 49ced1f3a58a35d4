"""A printed remedy is accepted when it is pasted into a shell, and does what it says."""

import re
import shlex
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SHARED, table, write_recipe

import optbench
from optbench import InputError, load_recipe
from optbench.analysis import remedies
from optbench.analysis.run_sets.studies import run_sets_of
from optbench.recipe import keys
from optbench.recipe.additions import load_with
from optbench.recipe.bundled import find_recipe
from optbench.store.results import load_results

TOO_LOW = {"type": "sgd", "learning_rate": {"grid": [0.001, 0.01, 0.1]}}
LONGER = {"grid": [0.001, 0.01, 0.1, 1]}
AWKWARD = ["sgd_0.9", "b1=0.9", 'it\'s "new"', "two  spaces", "`$HOME`\\", "0.10", "null", "μ: #1"]


def remedies_in(outcome, code):
    """The arguments that a shell makes of each remedy, by workload."""
    found = {}
    for workload in outcome.json["workloads"]:
        for warning in workload["warnings"]:
            if warning["code"] == code:
                found[workload["name"]] = pasted(warning["message"])
    return found


def pasted(text):
    return shlex.split(re.search(r"`(--set [^`]*)`", text)[1])


def overrides_in(remedy):
    words = pasted(remedy)
    assert set(words[::2]) == {"--set"}
    return words[1::2]


def trials(folder):
    return table(folder, "runs").query("phase == 'tune'").groupby(["workload", "optimizer"]).size()


@pytest.mark.parametrize(
    ("label", "variants", "names"),
    [
        ("sgd", {"vary": {"model.dropout": [0.1, 0.2]}}, ["dropout_0.1", "dropout_0.2"]),
        (
            "sgd_0.9",
            {"workloads": {"plain": {}, "it's = 0.1": {"model": {"dropout": 0.1}}}},
            ["plain", "it's = 0.1"],
        ),
    ],
)
def test_a_longer_grid_is_searched_when_pasted(cli, tmp_path, label, variants, names):
    recipe = write_recipe(tmp_path, optimizers={label: TOO_LOW}, **variants)
    shown = cli("run", recipe).out
    found = remedies_in(cli("compare", "--format", "json"), "edge_optimum")
    assert list(found) == names and pasted(shown) == found[names[0]]
    before = set(table(tmp_path, "runs").query("phase == 'tune'").run_id)
    cli("run", recipe, *found[names[1]])
    assert before < set(table(tmp_path, "runs").run_id)
    assert trials(tmp_path).to_dict() == {(names[0], label): 3, (names[1], label): 4}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A study in which every awkward name is a label and a workload. All share their runs."""
    folder = tmp_path_factory.mktemp("awkward")
    optimizers = dict.fromkeys([*AWKWARD, "sgd", "sgd.learning_rate"], TOO_LOW)
    workloads = {name: {} for name in AWKWARD}
    recipe = write_recipe(folder, optimizers=optimizers, workloads=workloads)
    return recipe, optbench.run(recipe, results=folder, devices=1).path


def changes(recipe, overrides):
    """The optimizers' settings that these overrides change, by workload and label."""
    before, after = (load_recipe(recipe, own).workloads for own in ((), overrides))
    return {
        (name, label): entry.settings
        for name, workload in after.items()
        for label, entry in workload.optimizers.items()
        if before[name].optimizers.get(label) != entry
    }


def test_a_remedy_changes_just_its_optimizer_whatever_the_names(cli, awkward):
    recipe, study = awkward
    workloads = cli("compare", study, "--format", "json").json["workloads"]
    for workload, label in zip([*workloads, workloads[0]], [*AWKWARD, "sgd"], strict=True):
        (warning,) = [
            x
            for x in workload["warnings"]
            if (x["code"], x["optimizer"]) == ("edge_optimum", label)
        ]
        expected = {(workload["name"], label): {"type": "sgd", "learning_rate": LONGER}}
        assert changes(recipe, overrides_in(warning["message"])) == expected


def test_a_copy_is_made_whatever_the_names(awkward):
    recipe, study = awkward
    for run_set in run_sets_of(load_results(study)):
        overrides = overrides_in(remedies.standard_copy(run_set, run_set.name))
        expected = {(run_set.name, f"{run_set.name}_standard"): {"type": "sgd"}}
        assert changes(recipe, overrides) == expected


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1), min_size=1, max_size=3))
@settings(derandomize=True, database=None, deadline=None)
def test_any_names_come_back_from_a_shell(names):
    key = ".".join(map(keys.name_in_key, names))
    (override,) = overrides_in(f"`{keys.set_options([f'{key}=a=b'])}`")
    assert keys.split(override) == (names, "a=b")


def test_unquoted_names_with_dots_are_found_where_they_are_inherited(tmp_path):
    recipe = write_recipe(
        tmp_path,
        optimizers={"sgd_0.9": {**TOO_LOW, "momentum": 0.9}},
        workloads={"v1.0": {}, "v2": {}},
        vary={"model.dropout": [0.1, 0.2]},
    )
    key = "workloads.v1.0-dropout_0.2.optimizers.sgd_0.9"
    found = changes(recipe, [f"{key}.learning_rate=1", f"{key}.momentum=null"])
    assert found == {("v1.0-dropout_0.2", "sgd_0.9"): {"type": "sgd", "learning_rate": 1}}
    with pytest.raises(InputError, match=r"there is no `workloads\.v2-dropout_0\.1` to delete"):
        load_recipe(recipe, ['workloads."v2-dropout_0.1"=null'])


def test_a_key_leads_through_inherited_lists_and_keeps_their_other_items(tmp_path):
    groups = [{"match": "bias", "l2": 0.1}, {"match": "head", "l2": 0.2}]
    original = {**TOO_LOW, "groups": groups, "with": ["cautious", {"average": 0.9}]}
    recipe = write_recipe(tmp_path, optimizers={"a": original}, workloads={"x": {}, "y": {}})
    key = "workloads.y.optimizers.b"
    overrides = [f"{key}={{like: a}}", f"{key}.groups.1.l2=0.3", f"{key}.with.average=0.5"]
    ((where, copy),) = changes(recipe, overrides).items()
    assert where == ("y", "b") and copy["with"] == {"cautious": True, "average": 0.5}
    assert copy["groups"] == [groups[0], {"match": "head", "l2": 0.3}]


def test_a_setting_that_every_workload_overrules_is_refused_with_one_that_works(tmp_path):
    workloads = {"a.1": {"train": {"steps": 5}}, "b": {"train": {"epochs": 1}}}
    recipe = write_recipe(tmp_path, workloads=workloads)
    with pytest.raises(InputError, match="no effect") as refusal:
        load_recipe(recipe, ["train.steps=7"])
    mended = load_recipe(recipe, ["train.steps=7", *overrides_in(refusal.value.hint)])
    assert [workload.train.steps for workload in mended.workloads.values()] == [7, 7]
    assert load_recipe(recipe, ["train.batch_size=7"]).workloads["b"].train.batch_size == 7


def test_an_added_label_is_recorded_as_an_override_that_adds_it(tmp_path):
    recipe = write_recipe(tmp_path)
    added = load_with(str(recipe), ["lion 0.9=lion"], [])
    assert load_recipe(recipe, added.overrides).to_dict() == added.to_dict()


def test_under_one_search_for_all_workloads_a_remedy_reaches_them_all(cli, tmp_path):
    fixed = {"type": "sgd", "learning_rate": 0.001}
    recipe = write_recipe(
        tmp_path,
        optimizers={"fixed": fixed, "sgd": TOO_LOW},
        vary={"train.steps": [10, 20]},
        tune={"workload": "steps_10", "method": "halton", "trials": 2},
    )
    found = remedies_in(cli("run", recipe, "--format", "json"), "edge_optimum")
    _, other = run_sets_of(load_results(tmp_path / "results/study"))
    copies = changes(
        recipe, ["tune.method=null", *overrides_in(remedies.standard_copy(other, "sgd"))]
    )
    assert set(copies) == {("steps_10", "sgd_standard"), ("steps_20", "sgd_standard")}
    cli(
        "run",
        recipe,
        *found["steps_10"],
        *pasted(remedies.tuning_for(other, "fixed", ["learning_rate"])),
    )
    assert trials(tmp_path)["steps_10", "sgd"] == 4 and trials(tmp_path)["steps_10", "fixed"] > 4
    finals = table(tmp_path, "runs").query("phase == 'final' and workload == 'steps_20'")
    assert not finals.hyperparameters.str.contains("0.001").any() and len(finals) == 2


def test_a_search_that_turns_adaptive_keeps_its_trials(cli, tmp_path):
    optimizers = {"sgd": {"learning_rate": {"log_uniform": [1e-3, 1e-1]}}}
    recipe = write_recipe(tmp_path, optimizers=optimizers, tune={"trials": 10})
    (remedy,) = remedies_in(cli("run", recipe, "--format", "json"), "edge_optimum").values()
    before = set(table(tmp_path, "runs").query("phase == 'tune'").run_id)
    cli("run", recipe, *remedy)
    assert before < set(table(tmp_path, "runs").run_id)
    assert table(tmp_path).query("phase == 'final'").learning_rate.max() > 0.1


@pytest.mark.slow
def test_a_remedy_works_beside_shipped_baselines_and_an_added_optimizer(cli, tmp_path):
    study = {"optimizers": {"sgd_0.9": TOO_LOW}, "workloads": {"a.b": {}}}
    cli("run", write_recipe(tmp_path, "lab", **study))
    recipe = write_recipe(tmp_path, tuned_baselines="results/lab", **study)
    command = "run", recipe, "--with", "new 0.5=sgd", "--set", "tune.trials=9", "--format", "json"
    warnings = cli(*command).json["workloads"][0]["warnings"]
    by_code = {(x["code"], x["optimizer"]): x["message"] for x in warnings}
    words = pasted(by_code["edge_optimum", "sgd_0.9"]) + pasted(by_code["not_converged", "new 0.5"])
    cli(*command, *words)
    assert trials(tmp_path)["a.b", "sgd_0.9"] == 4 and trials(tmp_path)["a.b", "new 0.5"] > 9


def test_the_remedies_for_the_suite_apply_to_the_bundled_recipe(tmp_path):
    for name in SHARED:
        shutil.copy(find_recipe("suite").parent / "baselines/suite" / name, tmp_path)
    cnn = next(x for x in run_sets_of(load_results(tmp_path)) if x.name == "cnn")
    overrides = overrides_in(remedies.standard_copy(cnn, "lion"))
    overrides += overrides_in(remedies.larger_cap(cnn.optimizers["lion"].cap))
    recipe = load_with("suite", ["rmsprop"], overrides)
    assert recipe.tune.trials == 192
    assert [x for x, own in recipe.workloads.items() if "lion_standard" in own.optimizers] == [
        "cnn"
    ]


def test_a_grid_beside_a_range_is_lengthened_in_a_copy(cli, tmp_path):
    label = "sgd_0.9"
    optimizers = {label: {**TOO_LOW, "weight_decay": {"log_uniform": [1e-5, 1e-4]}}}
    recipe = write_recipe(tmp_path, optimizers=optimizers, vary={"model.dropout": [0.1]})
    warnings = cli("run", recipe, "--format", "json").json["workloads"][0]["warnings"]
    (message,) = [x["message"] for x in warnings if "_wider" in x["message"]]
    ((where, copy),) = changes(recipe, overrides_in(message)).items()
    assert where == ("dropout_0.1", "sgd_0.9_wider")
    assert copy == {**optimizers[label], "learning_rate": LONGER}


def test_other_data_reaches_a_workload_that_names_its_own(cli, tmp_path):
    recipe = write_recipe(tmp_path, workloads={"v1.0": {"data": {"type": "cifar10"}}, "plain": {}})
    error = cli("run", recipe, "--dry-run", status=2).err
    cli("run", recipe, "--dry-run", *pasted(error))


@pytest.mark.usefixtures("fake")
def test_the_command_that_status_prints_resumes_the_study(cli, tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, "my study", optimizers={"it's 0.9": TOO_LOW})
    label = 'optimizers."it\'s 0.9"'
    command = ["run", recipe, "--set", f"{label}.learning_rate={{grid: [0.01, 0.1]}}"]
    with monkeypatch.context() as patch:
        patch.setattr("optbench.cli.progress.Lines.finished", interrupt)
        cli(*command, status=130)
    line = cli("status").out.partition("To resume it:")[2].strip().splitlines()[0]
    program, *arguments = shlex.split(line)
    cli(*arguments)
    assert program == "optbench" and len(table(tmp_path, "runs", "my study")) == 2 + 1


def interrupt(*_):
    raise KeyboardInterrupt
