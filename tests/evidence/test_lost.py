"""No command replaces a user's file or another recipe's study, or removes a run that is needed."""

import json
import shutil

import pandas as pd
import pytest
from support import ROOT, SHARED, table, write_files, write_recipe

import optbench

LOG = "optimizer,seed,step,val_loss\n" + "".join(
    f"{name},{seed},{step},{2 - gain * step + seed / 100}\n"
    for name, gain in (("adamw", 0.01), ("mine", 0.012))
    for seed in range(3)
    for step in (0, 50, 100)
)
TARGETS = "workload,metric,goal,target\nlog,val_loss,min,1.2\nstudy,val_loss,min,9\n"
SCORE = ["score", "log.csv", "--targets", "targets.csv", "--out", "out"]
LION = {"lion": {"learning_rate": 0.001}}
UNUSED = ["clean", "--remove", "unused", "--permanently"]
FLAKY = """
import os
import optax

def make(learning_rate):
    if os.path.exists("outage"):
        raise RuntimeError("out of memory")
    return optax.sgd(learning_rate)
"""


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.fixture(autouse=True)
def _quick_timing(monkeypatch):
    monkeypatch.setattr("optbench.backends.jax.training.timing._SECONDS_PER_ROUND", 0)
    monkeypatch.setattr("optbench.backends.jax.training.timing._MOST_ROUNDS", 1)


@pytest.fixture
def sketched(monkeypatch, tmp_path):
    """With `drawn`, reports are really written, but without their figures."""
    monkeypatch.setattr("optbench.report.figures.of_workload", lambda *_: ())
    write_files(tmp_path, {"log.csv": LOG, "targets.csv": TARGETS})


def test_out_refuses_a_users_files_and_its_own_input(cli, drawn, tmp_path):
    theirs = {"comparison.csv": LOG, "comparison.tex": "Three weeks.", "index.html": "<h1>Mine"}
    write_files(tmp_path / "paper", theirs)
    before = contents(tmp_path)
    refused = cli("compare", "paper/comparison.csv", "--out", "paper", status=2)
    assert "comparison.csv, comparison.tex and index.html" in refused.err
    assert contents(tmp_path) == before


def test_its_own_report_is_replaced_until_it_is_edited(cli, drawn, sketched, tmp_path):
    out = tmp_path / "out"
    cli("compare", "log.csv", "--out", out)
    cli("compare", "log.csv", "--out", out, "--baseline", "mine")
    assert json.loads((out / "comparison.json").read_text())["workloads"][0]["baseline"] == "mine"
    (out / "index.html").unlink()  # as an interrupted write leaves it
    cli("compare", "log.csv", "--out", out)
    with (out / "comparison.tex").open("a") as file:
        file.write("% my caption")
    before = contents(out)
    assert "comparison.tex" in cli("compare", "log.csv", "--out", out, status=2).err
    assert contents(out) == before
    (out / "comparison.tex").rename(out / "table.tex")
    cli("compare", "log.csv", "--out", out)
    assert contents(out).keys() == {*before, "table.tex"}


@pytest.mark.parametrize("kind", ["manifest", "link", "dangling link", "folder"])
def test_nothing_else_that_is_in_the_way_is_replaced(cli, drawn, sketched, tmp_path, kind):
    (out := tmp_path / "out").mkdir()
    if kind == "manifest":
        (out / ".manifest.json").write_text('{"files": {"a": "b"}}')
    elif kind == "folder":
        (out / "index.html").mkdir()
    else:
        (out / "index.html").symlink_to(tmp_path / ("log.csv" if kind == "link" else "gone"))
    (entry,) = out.iterdir()
    before = entry.lstat().st_ino
    assert entry.name in cli("compare", "log.csv", "--out", out, status=2).err
    assert list(out.iterdir()) == [entry] and entry.lstat().st_ino == before


def test_scores_replace_only_scores(cli, sketched, tmp_path):
    out = tmp_path / "out"
    cli(*SCORE, "--width", "single")
    cli(*SCORE, "--display-name", "mine=Ours")
    assert "Ours" in (out / "scores.tex").read_text()
    (out / "scores.md").write_text((out / "scores.md").read_text() + "My remark.\n")
    (out / "scores.tex").write_text((out / "scores.tex").read_text().replace("Ours", "Our own"))
    before = contents(out)
    assert "replace scores.md and scores.tex," in cli(*SCORE, status=2).err
    assert contents(out) == before


@pytest.mark.usefixtures("fake")
def test_a_run_gives_its_verdict_beside_a_users_report(cli, drawn, sketched, tmp_path):
    recipe, report = write_recipe(tmp_path), tmp_path / "results/study/report"
    cli("run", recipe)
    theirs = {"index.html": "edited", "scores.csv": "my,scores", "profile.png": "my picture"}
    write_files(report, theirs)
    ran = cli("run", recipe, "--set", "seeds=2", "--format", "json")
    assert ran.json["workloads"][0]["rows"][0]["seeds"] == 2
    assert "warning: results/study/report: no report was written" in ran.err
    assert "optbench compare results/study --out DIR" in cli("compare").err
    assert "no report was written" in cli("score", "results/study", "--targets", "targets.csv").err
    assert contents(report) == {name: text.encode() for name, text in theirs.items()}
    (report / "index.html").unlink()
    assert cli("run", recipe, "--set", "seeds=2").trained == 0 and (report / "index.html").exists()


@pytest.mark.parametrize("name", [*SHARED, "runs/index.json", "runs/costs.json", ".lock"])
def test_a_folder_with_someone_elses_files_is_refused(cli, tmp_path, name):
    recipe, folder = write_recipe(tmp_path), tmp_path / "results/study"
    write_files(folder, {name: '{"mine": 1}', f"runs/{'0' * 16}/params.npz": "mine"})
    if name.endswith(".parquet"):
        pd.DataFrame({"run_id": ["a"], "loss": [1.0]}).to_parquet(folder / name)
    before = contents(tmp_path)
    for flags in ([], ["--dry-run"]):
        assert f"did not write {name}" in cli("run", recipe, *flags, status=2).err
    cli("clean", folder, "--remove", "weights", "--permanently", status=2)
    assert contents(tmp_path) == before


def test_a_users_files_stay_in_a_study_that_is_trained_again(cli, tmp_path):
    recipe, study = write_recipe(tmp_path), tmp_path / "results/study"
    write_files(study, {"runs/Jan01/events": "mine"})
    cli("run", recipe)
    run = f"runs/{table(tmp_path, 'runs').run_id[0]}"
    theirs = ["runs/Jan01/events", ".notes.tmp", f"{run}/plot.png", f"paper/.{'a' * 32}.tmp"]
    write_files(study, dict.fromkeys([*theirs, f"{run}/.{'a' * 32}.tmp"], "mine"))
    assert cli("run", recipe, "--rerun").trained == 1
    assert {name for name, data in contents(study).items() if data == b"mine"} == set(theirs)
    assert len(list(study.glob("earlier/*/*/params.npz"))) == 1


@pytest.mark.usefixtures("fake")
def test_an_edited_file_of_a_study_is_kept_before_it_is_rebuilt(cli, tmp_path):
    recipe, study = write_recipe(tmp_path), tmp_path / "results/study"
    cli("run", recipe)
    runs = table(tmp_path, "runs")
    runs.assign(remark="mine").to_parquet(study / "runs.parquet")
    paths = [study / "study.json", study / "runs/costs.json", *study.glob("runs/*/record.json")]
    for path in paths:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"remark": "mine"}))
    edited = {path.read_bytes() for path in [*paths, study / "runs.parquet"]}
    assert "Keeping a copy of results/study/runs.parquet" in cli("run", recipe).err
    cli(*UNUSED)
    assert edited <= set(contents(study).values())
    assert list(table(tmp_path, "runs")) == list(runs)


@pytest.fixture
def vision(cli, tmp_path):
    """A finished study in results/recipe, and an empty folder for a second recipe."""
    for name in ("vision", "signals"):
        (tmp_path / name).mkdir()
    recipe = write_recipe(tmp_path / "vision", "recipe")
    cli("run", recipe)
    return recipe


@pytest.mark.usefixtures("fake")
def test_a_second_recipe_of_one_name_is_refused_and_the_hint_works(cli, tmp_path, vision):
    before = contents(tmp_path / "results")
    expect = [{"optimizer": "adamw", "metric": "val_loss", "value": 2, "tolerance": 9}]
    other = write_recipe(tmp_path / "signals", "recipe", seeds=2, expect=expect)
    named = tmp_path / "named.yaml"
    named.write_text(json.dumps(json.loads(other.read_text()) | {"name": "recipe"}))
    for command in (["run", other], ["run", other, "--dry-run"], ["run", named]):
        assert f"belongs to {vision}" in cli(*command, status=2).err
    assert "--reuse results/recipe" in cli("reproduce", other, status=2).err
    assert "both called" in cli("reproduce", other, named, "--results", "new", status=2).err
    with pytest.raises(optbench.InputError, match="--set name=recipe_2 --reuse results/recipe"):
        optbench.run(other)
    assert contents(tmp_path / "results") == before and not (tmp_path / "new").exists()
    assert cli("run", other, "--set", "name=recipe_2", "--reuse", "results/recipe").trained == 1


@pytest.mark.usefixtures("fake")
def test_an_edited_recipe_keeps_its_study_wherever_the_project_goes(
    cli, tmp_path, vision, monkeypatch
):
    for name in ("vision", "results"):
        shutil.copytree(tmp_path / name, tmp_path / "clone" / name)
    write_recipe(tmp_path / "clone/vision", "recipe", optimizers=LION)
    monkeypatch.chdir(tmp_path / "clone/vision")
    assert cli("run", "recipe.yaml", "--results", "../results").trained == 1
    (tmp_path / "link.yaml").symlink_to(vision)
    monkeypatch.chdir(tmp_path)
    assert cli("run", "link.yaml", "--set", "name=recipe", "--set", "seeds=2").trained == 1


@pytest.mark.usefixtures("fake")
def test_a_moved_recipe_takes_its_study_along(cli, tmp_path, vision):
    moved = vision.rename(tmp_path / "recipe.yaml")
    other = write_recipe(tmp_path / "signals", "recipe", optimizers=LION)
    assert "which was ../../vision/recipe.yaml" in cli("run", other, status=2).err
    assert cli("run", moved, "--set", "seeds=2").trained == 1
    cli("run", write_recipe(tmp_path / "vision", "recipe"), status=2)


@pytest.mark.usefixtures("fake")
def test_a_copy_continues_a_study_only_until_it_is_edited(cli, tmp_path, vision):
    copy = shutil.copy(vision, tmp_path / "signals")
    assert cli("run", copy).trained == 0
    cli("run", write_recipe(tmp_path / "signals", "recipe", seeds=2), status=2)
    assert cli("run", vision).trained == 0


@pytest.mark.usefixtures("fake")
def test_a_recipe_joins_the_study_that_it_extends_only_by_naming_it(cli, tmp_path, vision):
    child = {"extends": "../vision/recipe.yaml", "seeds": 2}
    (tmp_path / "signals/recipe.yaml").write_text(json.dumps(child))
    (tmp_path / "signals/more.yaml").write_text(json.dumps(child | {"name": "recipe"}))
    cli("run", "signals/recipe.yaml", status=2)
    assert cli("run", "signals/more.yaml").trained == 1
    assert cli("run", vision).trained == 0


@pytest.mark.usefixtures("fake")
def test_a_users_file_does_not_take_a_bundled_recipes_study(cli, tmp_path, monkeypatch):
    (bundled := tmp_path / "installed").mkdir()
    for module in ("recipe.bundled", "study.origin"):
        monkeypatch.setattr(f"optbench.{module}.bundled_folder", lambda: bundled)
    write_recipe(bundled, "demo")
    cli("run", "demo")
    bundled = bundled.rename(tmp_path / "upgraded")
    own = write_recipe(tmp_path, "demo", seeds=2)
    assert "the bundled recipe demo.yaml" in cli("run", own, status=2).err
    assert cli("run", "demo", "--set", "seeds=2").trained == 1


@pytest.mark.parametrize("whole", [True, False], ids=["earlier release", "three files"])
@pytest.mark.usefixtures("fake")
def test_a_study_that_names_no_recipe_is_known_by_what_it_holds(cli, tmp_path, whole):
    stored = ROOT / "tests/promises/format_1"
    study = shutil.copytree(stored, tmp_path / "results/format_1")
    if not whole:
        shutil.rmtree(study / "runs")
    before = contents(study)
    recipe = shutil.copy(stored.with_suffix(".yaml"), tmp_path)
    for change in ("data=mnist1d", "model.hidden=[3]"):
        assert "other data, models" in cli("run", recipe, "--set", change, status=2).err
    cli("run", write_recipe(tmp_path, "lion", optimizers=LION), "--set", "name=format_1", status=2)
    assert contents(study) == before
    cli("run", recipe, "--set", "train.batch_size=4", "--only", "sgd")
    assert all(b"format_1.yaml" not in (study / name).read_bytes() for name in SHARED)


@pytest.fixture
def flaky(cli, tmp_path):
    """A search over two rates, and a stored final run at the one that will win."""
    (tmp_path / "flaky.py").write_text(FLAKY)
    search = {"type": "flaky.py:make", "learning_rate": {"grid": [0.01, 0.3]}}
    recipe = write_recipe(tmp_path, optimizers={"flaky": search, **LION})
    cli("run", recipe, "--set", "optimizers.flaky.learning_rate=0.3")
    return recipe


def test_clean_keeps_all_runs_while_trials_have_failed(cli, tmp_path, flaky):
    (tmp_path / "outage").touch()
    cli("run", flaky, status=1)
    assert "all its runs are kept, since 2 runs failed" in cli(*UNUSED, status=1).err
    (tmp_path / "outage").unlink()
    assert cli("run", flaky).trained == 2
    cli(*UNUSED)


def test_clean_keeps_all_runs_while_only_has_left_out_a_search(cli, flaky):
    cli("run", flaky, "--only", "lion")
    assert "runs of flaky are still to be trained" in cli(*UNUSED, status=1).err
    assert cli("run", flaky).trained == 2


def test_clean_keeps_what_a_failed_rerun_set_aside(cli, tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path)
    cli("run", recipe)
    monkeypatch.setattr("optbench.backends.jax.training.loop.evaluate", lambda run: 1 / 0)
    cli("run", recipe, "--rerun", status=1)
    assert "1 run failed" in cli("clean", "--remove", "earlier", "--permanently", status=1).err
    assert len(list(tmp_path.glob("results/study/earlier/*/*/params.npz"))) == 1


def test_clean_keeps_the_weights_that_an_unfinished_study_starts_from(cli, tmp_path):
    cli("run", write_recipe(tmp_path, "pretrain"))
    optimizers = {"sgd": {"learning_rate": 0.1}, **LION}
    recipe = write_recipe(tmp_path, init_from="results/pretrain", optimizers=optimizers)
    cli("run", recipe, "--only", "sgd")
    command = ["clean", "results/pretrain", "--remove", "weights", "--permanently"]
    assert "results/study starts from them" in cli(*command, status=1).err
    assert cli("run", recipe).trained == 1
    cli(*command)
    assert not list(tmp_path.glob("results/pretrain/runs/*/params.npz"))
