"""`optbench init`."""

import shlex

import pytest
from support import table

SHORT = ("--set", "tune.trials=2", "--set", "train.steps=20", "--set", "seeds=2")


def test_the_written_recipe_trains_the_written_optimizer(cli, tmp_path):
    told = cli("init")
    lines = [line.strip() for line in told.err.splitlines() if line.startswith("  ")]
    assert told.out == "" and lines == [
        "optbench check my_optimizer.py:MyOptimizer",
        "optbench run my_recipe.yaml",
        "optbench run suite --with my_optimizer.py:MyOptimizer",
    ]
    rows = cli(*shlex.split(lines[1])[1:], *SHORT, "--format", "json").json["workloads"][0]["rows"]
    assert [row["optimizer"] for row in rows] == ["adamw", "MyOptimizer"]
    runs = table(tmp_path, "runs", "my_recipe").query("optimizer == 'MyOptimizer'")
    assert set(runs.status) == {"finished"} and runs.hyperparameters.str.contains('"b1"').all()


@pytest.mark.slow
def test_both_templates_hold_one_rule(cli):
    pytest.importorskip("torch")
    cli("init")
    assert "  cd 'a b/c'\n" in cli("init", "a b/c", "--torch").err
    mine = "my_optimizer.py:MyOptimizer"
    assert cli("check", mine, "--against", f"a b/c/{mine}").out.count("steps agree") == 3


def test_nothing_is_overwritten(cli, tmp_path):
    (tmp_path / "my_optimizer.py").write_text("mine")
    assert "Kept my_optimizer.py" in cli("init").err
    assert "MyOptimizer" in (tmp_path / "my_recipe.yaml").read_text()
    assert "exist already" in cli("init", "--torch", status=2).err
    assert (tmp_path / "my_optimizer.py").read_text() == "mine"
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / "my_recipe.yaml").symlink_to(tmp_path / "nowhere")
    cli("init", "linked")
    assert not (tmp_path / "nowhere").exists()


def test_what_is_no_folder_is_refused(cli, tmp_path):
    (tmp_path / "file").write_text("")
    for place in ("file", "file/below", "s3://lab/start"):
        assert "hint: name a folder" in cli("init", place, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
