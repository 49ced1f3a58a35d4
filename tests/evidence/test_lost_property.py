"""Whatever commands are given, in whatever order, no file that optbench did not write changes."""

import itertools
import os
import shutil

import pandas as pd
import pytest
from evidence.test_lost import LOG, TARGETS
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from support import SHARED, write_files, write_recipe

STUDY = "results/study"
OF_A_REPORT = [
    *("index.html", "comparison.csv", "comparison.tex", "scores.json", "scores.tex"),
    *("profile.png", "curves.png", ".manifest.json", ".scores.manifest.json", "notes.txt"),
]
OF_A_STUDY = [*SHARED, ".lock", *(f"runs/{x}.json" for x in ("index", "costs", "origin"))]
OTHERS = [
    *(f"{STUDY}/{x}" for x in (".notes.tmp", "runs/Jan01/params.npz", "earlier/record.json")),
    *(f"{STUDY}/{x}" for x in ("runs/RUN/plot.png", "runs/RUN/.plot.tmp", "received/notes.txt")),
    *("my_optimizer.py", "my_recipe.yaml", "cache/decoded/mine.npz", "cache/compiled/.x.tmp"),
]
PLACES = [
    [f"out/{name}" for name in OF_A_REPORT],
    [f"{STUDY}/report/{name}" for name in OF_A_REPORT],
    [f"{STUDY}/{name}" for name in OF_A_STUDY],
    OTHERS,
]
KINDS = ("leftovers", "cache", "downloads", "checkpoints", "weights", "unused", "earlier")
COMMANDS = [
    "run study.yaml",
    "run study.yaml --rerun",
    "run study.yaml --set seeds=2",
    "run other/study.yaml",
    "reproduce study.yaml",
    "compare",
    "compare log.csv --out out",
    f"compare {STUDY} --out out",
    f"score {STUDY} --targets targets.csv",
    "score log.csv --targets targets.csv --out out",
    "clean --permanently " + " ".join(f"--remove {kind}" for kind in KINDS),
    "init",
    "status",
]
PLANTS = st.tuples(
    st.one_of(*map(st.sampled_from, PLACES)), st.sampled_from(["text", "data", "link", "edit"])
)
ROUNDS = st.tuples(st.lists(PLANTS, max_size=3), st.sampled_from(COMMANDS))


def plant(project, name, kind):
    """Write a file as a user would, in place of any that has its name. Returns its path."""
    runs = sorted(path.name for path in project.glob(f"{STUDY}/runs/{'?' * 16}"))
    path = project / name.replace("RUN", runs[0] if runs else "0" * 16)
    path.parent.mkdir(parents=True, exist_ok=True)
    # An edited file of a study is kept under another name, which test_lost.py checks.
    if kind == "edit" and path.is_file() and not path.is_symlink() and name not in PLACES[2]:
        path.write_bytes(path.read_bytes() + b"\nmy remark")
        return path
    path.unlink(missing_ok=True)
    if kind == "link":
        path.symlink_to(project / "log.csv")
    elif kind == "data" and path.suffix == ".parquet":
        pd.DataFrame({"run_id": ["a"], "seed": [0]}).to_parquet(path)
    elif kind == "data":
        path.write_text('{"name": "mine", "files": {}}')
    else:
        path.write_text("Three weeks of writing.")
    return path


def state(path):
    return path.is_symlink() and os.readlink(path), path.read_bytes()


@pytest.fixture
def new_project(cli, drawn, tmp_path, monkeypatch):
    """Makes a project and enters it. In a used one, every command has left its files."""
    # Figures and good timings take far longer than these runs. The files are really written.
    monkeypatch.setattr("optbench.backends.jax.training.timing._SECONDS_PER_ROUND", 0)
    monkeypatch.setattr("optbench.backends.jax.training.timing._MOST_ROUNDS", 1)
    monkeypatch.setattr("optbench.report.figures.of_workload", lambda *_: ())
    monkeypatch.setattr(
        "optbench.report.canvas.Canvas._encoded", lambda _, kind, **options: kind.encode()
    )
    expect = [{"optimizer": "adamw", "metric": "val_loss", "value": 2, "tolerance": 9}]
    write_files(tmp_path / "new", {"log.csv": LOG, "targets.csv": TARGETS, "other/notes": "mine"})
    write_recipe(tmp_path / "new", expect=expect)
    write_recipe(tmp_path / "new/other", optimizers={"sgd": {"learning_rate": 0.1}})
    monkeypatch.chdir(shutil.copytree(tmp_path / "new", tmp_path / "used"))
    for command in (COMMANDS[0], COMMANDS[6], *COMMANDS[8:10]):
        cli(*command.split())
    numbers = itertools.count()

    def make(kind):
        project = shutil.copytree(tmp_path / kind, tmp_path / str(next(numbers)))
        monkeypatch.chdir(project)
        monkeypatch.setenv("OPTBENCH_CACHE", str(project / "cache"))
        return project

    return make


@pytest.mark.slow
@settings(
    max_examples=20,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking would take many minutes
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(start=st.sampled_from(["used", "new"]), rounds=st.lists(ROUNDS, min_size=4, max_size=8))
@example(
    start="used",
    rounds=[([(name, "edit") for name in PLACES[0] + PLACES[1] + OTHERS], "status")]
    + [([], command) for command in COMMANDS],
)
def test_no_command_changes_a_file_that_optbench_did_not_write(cli, new_project, start, rounds):
    project = new_project(start)
    inputs = ("log.csv", "targets.csv", "study.yaml", "other/study.yaml")
    theirs = {project / name: state(project / name) for name in inputs}
    for plants, command in rounds:
        for name, kind in plants:
            path = plant(project, name, kind)
            theirs[path] = state(path)
        cli(*command.split(), status=None)
        for path, before in theirs.items():
            assert path.exists() and state(path) == before, f"`{command}` changed {path}"
