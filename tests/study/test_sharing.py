"""Three files are a whole study: it can be extended and reused, and nothing replaces its runs."""

import shutil

import pandas as pd
import pytest
from promises.surface import HERE
from support import SHARED, as_first_release, last_losses, numbers, table, write_recipe

import optbench

OPTIMIZERS = {
    "sgd": {"learning_rate": {"grid": [0.1, 0.3, 1e30]}},
    "sophia_h": {"learning_rate": 0.01},  # it has a column of its own
}
LION = ["--set", "optimizers.lion.learning_rate=0.003"]


def send(source, target):
    target.mkdir(parents=True, exist_ok=True)
    for name in SHARED:
        shutil.copy(source / name, target)


@pytest.fixture
def recipe(cli, tmp_path):
    """A finished study in `lab`, and its three files in `results`."""
    path = write_recipe(tmp_path, optimizers=OPTIMIZERS, seeds=2)
    cli("run", path, "--results", "lab")
    send(tmp_path / "lab/study", tmp_path / "results/study")
    return path


def test_a_received_study_needs_no_training_and_keeps_every_cell(cli, tmp_path, recipe):
    assert "Nothing to train" in cli("run", recipe).err
    for name in ("runs", "metrics"):
        pd.testing.assert_frame_equal(table(tmp_path, name), table(tmp_path, name, results="lab"))


def test_so_does_one_of_the_first_release(cli, tmp_path):
    send(HERE / "format_1", tmp_path / "results/format_1")
    assert cli("run", HERE / "format_1.yaml").trained == 0
    before, after = (optbench.load_results(x / "format_1") for x in (HERE, tmp_path / "results"))
    pd.testing.assert_frame_equal(after.runs[before.runs.columns], before.runs)
    assert after.runs.drop(columns=before.runs.columns).isna().all(axis=None)
    pd.testing.assert_frame_equal(after.metrics, before.metrics)


@pytest.mark.slow
@pytest.mark.parametrize("only", [[], ["--only", "lion"]])
def test_it_can_be_extended(cli, tmp_path, recipe, only):
    assert cli("run", recipe, *LION, *only).trained == 2
    cli("run", recipe, *LION, "--results", "lab")
    pd.testing.assert_frame_equal(numbers(tmp_path), numbers(tmp_path, "lab"))
    assert table(tmp_path, "runs").query("phase == 'final'").step_seconds.notna().all()


@pytest.mark.usefixtures("fake")
def test_its_runs_outlive_another_recipe_of_the_same_name(cli, tmp_path, recipe):
    cli("run", recipe, "--set", "train.steps=5", "--only", "sophia_h")
    assert cli("run", recipe).trained == 0


@pytest.mark.usefixtures("fake")
def test_files_copied_over_a_study_add_their_runs_to_it(cli, tmp_path, recipe):
    cli("run", recipe, *LION, "--results", "mine", "--only", "lion")
    send(tmp_path / "lab/study", tmp_path / "mine/study")
    assert cli("run", recipe, *LION, "--results", "mine").trained == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARED)
@pytest.mark.usefixtures("fake")
def test_an_incomplete_copy_is_kept(cli, tmp_path, recipe, name):
    (tmp_path / "results/study" / name).unlink()
    assert "the files are kept in" in cli("run", recipe, "--only", "sophia_h").err
    (kept,) = tmp_path.glob("results/study/received/*")
    shutil.copy(tmp_path / "lab/study" / name, kept)
    assert cli("run", recipe).trained == 0


@pytest.mark.usefixtures("fake")
def test_a_damaged_record_is_restored_from_the_tables(cli, tmp_path, recipe):
    next(tmp_path.glob("lab/study/runs/*/record.json")).write_text("{")
    assert cli("run", recipe, "--results", "lab").trained == 0
    pd.testing.assert_frame_equal(table(tmp_path), table(tmp_path, results="lab"))


def test_rerun_keeps_what_it_replaces_and_never_brings_it_back(cli, tmp_path, recipe, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("optbench.backends.jax.training.loop.evaluate", lambda run: 1 / 0)
        for results in ("lab", "results"):
            cli("run", recipe, "--rerun", "--only", "sophia_h", "--results", results, status=1)
    assert len(list(tmp_path.glob("lab/study/earlier/*/*/params.npz"))) == 2
    (received,) = tmp_path.glob("results/study/received/*")
    assert (optbench.load_results(received).runs.status != "failed").all()
    assert cli("run", recipe).trained == 2
    for marker in tmp_path.glob("lab/study/earlier/*/*/rejected"):
        marker.unlink()
    assert cli("run", recipe, "--results", "lab").trained == 0


@pytest.mark.slow
@pytest.mark.parametrize("source", ["results/study", "results/study/study.json", "results", "lab"])
def test_reuse_trains_only_the_newcomer(cli, tmp_path, recipe, source):
    before = sorted(tmp_path.glob(f"{source.partition('/')[0]}/**/*"))
    flags = [*LION, "--results", "new", "--reuse", source]
    (planned,) = cli("run", recipe, *flags, "--dry-run", "--format", "json").json["workloads"]
    assert [x["stored_runs"] for x in planned["optimizers"]] == [5, 2, 0]
    assert not (tmp_path / "new").exists()
    outcome = cli("run", recipe, *flags)
    assert outcome.trained == 2 and "warning" not in outcome.err
    assert sorted(tmp_path.glob(f"{source.partition('/')[0]}/**/*")) == before
    assert cli("run", recipe, *LION, "--results", "new").trained == 0  # it has its own copies
    assert last_losses(tmp_path, "new").sgd == last_losses(tmp_path).sgd
    if source == "lab":
        assert optbench.load_params(tmp_path / "new/study", "sgd")


@pytest.mark.usefixtures("fake")
def test_the_reuse_key_is_relative_to_its_recipe(cli, tmp_path, recipe):
    (tmp_path / "recipes").mkdir()
    renamed = {"baseline": {"type": "sgd", **OPTIMIZERS["sgd"]}}
    path = write_recipe(
        tmp_path / "recipes", "other", optimizers=renamed, reuse=["../results/study"]
    )
    outcome = cli("run", path)
    assert outcome.trained == 0 and "Reusing 4 runs from" in outcome.err
    assert optbench.load_recipe(path).to_dict()["reuse"] == [str(tmp_path / "results/study")]


def test_an_adaptive_search_is_reused_whole(tmp_path):
    recipe = write_recipe(tmp_path, optimizers={"sgd": {}}, tune={"trials": 16})
    first = optbench.run(recipe, results=tmp_path / "lab", devices=1)
    as_first_release(first.path)
    send(first.path, tmp_path / "sent")
    again = optbench.run(recipe, results=tmp_path / "new", reuse=tmp_path / "sent", devices=1)
    pd.testing.assert_frame_equal(again.metrics, first.metrics)


@pytest.mark.usefixtures("fake")
def test_a_study_that_cannot_be_reused_is_named(cli, tmp_path, recipe):
    error = cli("run", recipe, "--results", "new", "--reuse", "nowhere", status=2).err
    assert "--reuse: there is no study to reuse in nowhere" in error
    assert not (tmp_path / "new").exists()
    flags = ["--set", "train.steps=5", "--dry-run", "--reuse", "lab/study"]
    assert "nothing in lab/study can be reused" in cli("run", recipe, *flags).err
