"""Every format says what the terminal says, and no report outlives its results."""

import csv
import io
import re

import numpy as np
import pytest
from support import write_recipe

import optbench

FORMATS = ("markdown", "latex", "csv", "json")


def letters(text):
    """The words of a message, whatever a format did to its punctuation."""
    return re.sub(r"\\[a-z]+|[^a-zA-Z]", "", text)


def write_log(folder, column="score", workloads=("w",), labels=("adam", "mine")):
    rows = [
        f"{workload},{label},{seed},{step},"
        + ("nan" if (label, seed, step) == ("mine", 0, 2) else str(3 + seed / 9 - step))
        for workload in workloads
        for label in labels
        for seed in range(3)
        for step in (1, 2)
    ]
    (folder / "log.csv").write_text("\n".join([f"workload,optimizer,seed,step,{column}", *rows]))
    return "log.csv"


@pytest.mark.parametrize(
    "layout", [{}, {"workloads": ("a", "b"), "labels": ("mine",)}], ids=["optimizers", "workloads"]
)
@pytest.mark.parametrize("format", FORMATS)
def test_a_guessed_goal_and_a_diverged_seed_reach_every_format(cli, tmp_path, format, layout):
    log = write_log(tmp_path, **layout)
    text = letters(cli("compare", log, "--format", format).out)
    assert letters("nothing says whether score should be high or low") in text
    assert letters("mine diverged on 1 of 3 seeds. Its mean leaves") in text or layout
    for workload in optbench.compare(log).to_dict()["workloads"]:
        assert {"assumed_goal", "diverged"} <= {warning["code"] for warning in workload["warnings"]}
        assert all(letters(warning["message"]) in text for warning in workload["warnings"])
    assert "assum" not in cli("compare", log, "--format", format, "--goal", "min").out


def test_latex_shows_its_warnings_and_keeps_flags_typable(cli, tmp_path):
    lines = cli("compare", write_log(tmp_path), "--format", "latex").out.splitlines()
    (shown,) = [line for line in lines if "nothing says whether" in line and "Warning" in line]
    assert not shown.startswith("%") and r"\texttt{--goal max}" in shown


def test_a_label_stays_text_in_a_warning(cli, tmp_path):
    log = write_log(tmp_path, "val_loss")
    (tmp_path / log).write_text((tmp_path / log).read_text().replace("mine", "`<b>*x"))
    assert "<b>" not in cli("compare", log, "--format", "markdown").out


@pytest.mark.parametrize("format", FORMATS)
def test_so_do_a_scores_warnings(cli, tmp_path, format):
    (tmp_path / "t.csv").write_text("workload,metric,goal,target\nw,score,min,2\nv,score,min,2\n")
    text = cli("score", write_log(tmp_path), "--targets", "t.csv", "--format", format).out
    assert "these scores count steps" in text and "no runs on v" in text


def test_so_do_a_doubt_about_the_data_and_an_optimizers_exception(cli, tmp_path):
    x, y = np.ones((32, 2)), np.arange(32) % 2
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_val=x, y_val=y)
    optimizers = {"sgd": {"learning_rate": 0.1, "schedule": "cosine"}}
    cli(
        "run",
        write_recipe(tmp_path, data={"type": "arrays", "path": "d.npz"}, optimizers=optimizers),
    )
    for format in FORMATS:
        text = cli("compare", "--format", format).out
        assert "is not held out" in text and "uses its own schedule" in text
    (row,) = csv.DictReader(io.StringIO(cli("compare", "--format", "csv").out))
    assert "data" in row["warnings"].split() and row["summary"].startswith("sgd ends at")


def test_a_report_goes_when_its_results_change(cli, drawn, unpainted, tmp_path):
    recipe, report = write_recipe(tmp_path), tmp_path / "results/study/report"
    (tmp_path / "t.csv").write_text("workload,metric,goal,target\nstudy,val_loss,min,9\n")
    (tmp_path / "bad.py").write_text("def loss(outputs, targets): raise RuntimeError('typo')")
    cli("run", recipe)
    cli("score", "results/study", "--targets", "t.csv")
    (report / "notes.txt").write_text("mine")
    drawn_files = set(report.iterdir())
    optbench.run(recipe, devices=1)
    assert set(report.iterdir()) == drawn_files and report / "profile.png" in drawn_files
    optbench.run(optbench.load_recipe(recipe, ["seeds=2"]), devices=1)
    assert list(report.iterdir()) == [report / "notes.txt"]
    cli("compare")
    assert "index.html" not in cli("run", recipe, "--set", "loss=bad.py:loss", status=1).err
    assert list(report.iterdir()) == [report / "notes.txt"]
