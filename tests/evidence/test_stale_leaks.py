"""What is sent to others holds no secret, no hash of one and no absolute path."""

import hashlib
import json
import shutil

import pandas as pd
import pytest
from support import SHARED, last_losses, table, write_files, write_recipe

import optbench
from optbench.common.credentials import hidden_in, is_secret
from optbench.common.short_paths import ShortPaths
from optbench.store.atomic import read_sealed, write_sealed

TOKEN, PIN = "tok_made_up_4f9a1c", "4821"
PLUGINS = """
import os
import flax.linen as nn
import optax

def make(learning_rate, token="", **others):
    os.environ.get("TRACKER_PIN")
    open(os.path.join(os.path.dirname(__file__), "login.txt")).read()
    return optax.sgd(learning_rate)

def pooled(learning_rate, token):
    return optax.chain(optax.scale({"all": 1.0, "half": 0.5}[token]), optax.sgd(learning_rate))

def broken(learning_rate, token=""):
    raise ValueError(f"{token} and {os.environ['LAB_' + 'CODE']} are not in {__file__}")

class Net(nn.Module):
    hub_token: str = ""

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(10)(x.reshape(len(x), -1))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my secret_project"
    write_files(folder, {"code/mine.py": PLUGINS, "code/login.txt": "hunter2"})
    monkeypatch.setenv("TRACKER_PIN", PIN)
    monkeypatch.setenv("LAB_CODE", "opensesame")
    return folder


def tracked(token=TOKEN, function="make", **others):
    return {"type": f"code/mine.py:{function}", "learning_rate": 0.1, "token": token, **others}


def shared_text(study):
    texts = [(study / "study.json").read_text()]
    texts += [pd.read_parquet(study / name).to_csv() for name in SHARED[1:]]
    texts += [path.read_bytes().decode("latin-1") for path in study.glob("report/*")]
    return "\n".join(texts)


def assert_clean(text, tmp_path):
    digests = [hashlib.sha256(x.encode()).hexdigest()[:12] for x in (PIN, "hunter2")]
    for leak in (TOKEN, "hunter2", "opensesame", "secret_project", tmp_path.name, *digests):
        assert leak not in text


def send(source, target):
    target.mkdir(parents=True)
    for name in SHARED:
        shutil.copy(source / name, target)


def test_the_shared_files_and_the_report_hold_none(cli, tmp_path, project, drawn):
    optimizers = {"mine": tracked("x"), "broken": tracked(function="broken")}
    recipe = write_recipe(project, optimizers=optimizers, seeds=2)
    overrides = [
        f"optimizers.mine.token={TOKEN}",
        "optimizers.mine.server=https://me:hunter2@example.org/runs",
        f"optimizers.mine.table={project}/code/login.txt",
        "optimizers.mine.pad_token=zero",
    ]
    cli("run", recipe, *(word for x in overrides for word in ("--set", x)), status=1)
    text = shared_text(tmp_path / "results/study")
    assert_clean(text, tmp_path)
    assert "TRACKER_PIN" not in text and "<html" in text
    runs = table(tmp_path, "runs").set_index("optimizer")
    settings = json.loads(runs.hyperparameters["mine"].iloc[0])
    assert (settings["type"], settings["table"]) == ("code/mine.py:make", "code/login.txt")
    assert (settings["token"], settings["pad_token"]) == ("(hidden)", "zero")
    error = "ValueError at code/mine.py:15: (hidden) and $LAB_CODE are not in code/mine.py"
    assert runs.error["broken"].iloc[0] == error


def test_no_id_depends_on_a_secret(cli, tmp_path, project):
    described = []
    for token in (TOKEN, "another"):
        model = {"type": "code/mine.py:Net", "hub_token": token}
        recipe = write_recipe(project, model=model, optimizers={"mine": tracked(token)})
        assert cli("run", recipe).trained == (token == TOKEN)
        described.append((tmp_path / "results/study/study.json").read_text())
    assert described[0] == described[1]
    send(tmp_path / "results/study", tmp_path / "sent/study")
    assert cli("run", recipe, "--results", "sent").trained == 0
    assert cli("run", recipe, "--results", "new", "--reuse", "sent/study").trained == 0


def test_labels_that_differ_only_in_a_secrets_name_keep_their_own_runs(cli, tmp_path, project):
    optimizers = {x: tracked(x, "pooled") for x in ("all", "half")}
    assert cli("run", write_recipe(project, optimizers=optimizers)).trained == 2
    assert last_losses(tmp_path)["all"] < last_losses(tmp_path)["half"]


@pytest.fixture
def old_study(cli, tmp_path, project, monkeypatch):
    """A recipe, and its study as the releases that hid nothing stored it."""

    def store(**train):
        model = {"type": "code/mine.py:Net", "hub_token": TOKEN}
        recipe = write_recipe(project, model=model, optimizers={"mine": tracked()}, train=train)
        with monkeypatch.context() as patch:
            patch.setattr("optbench.common.credentials.Secrets.add", lambda *_: None)
            patch.setattr("optbench.store.sharing._with_strings", lambda settings, _: settings)
            cli("run", recipe)
        path = tmp_path / "results/study/study.json"
        content = read_sealed(path)
        digest = hashlib.sha256(PIN.encode()).hexdigest()[:12]
        content["run_groups"][0]["variables"] = {"the optimizer's variable `TRACKER_PIN`": digest}
        write_sealed(path, content)
        assert TOKEN in path.read_text() and str(project) in path.read_text()
        return recipe

    return store


@pytest.mark.parametrize("train", [{}, {"steps": None, "seconds": 0.002}])
def test_an_old_study_keeps_its_runs_and_is_cleaned(cli, tmp_path, old_study, train):
    recipe, study = old_study(**train), tmp_path / "results/study"
    (old_id,), losses = table(tmp_path, "runs").run_id, last_losses(tmp_path)
    send(study, tmp_path / "sent/study")
    for results in ("results", "sent"):
        assert cli("run", recipe, "--results", results).trained == 0
        assert_clean(text := shared_text(tmp_path / results / "study"), tmp_path)
        assert old_id not in text and last_losses(tmp_path, results).equals(losses)
    assert optbench.load_params(study, "mine")["Dense_0"]["kernel"].shape == (64, 10)
    assert cli("run", recipe, "--rerun").trained == 1


def test_a_report_of_an_old_study_is_clean(cli, tmp_path, old_study, drawn):
    old_study()
    cli("compare", tmp_path / "results/study", "--out", "paper")
    text = "".join(x.read_bytes().decode("latin-1") for x in tmp_path.glob("paper/*"))
    assert_clean(text, tmp_path)
    assert "mine.py:make" in text


@pytest.mark.parametrize(
    "key",
    [
        "token",
        "hf_token",
        "apiKey",
        "api_key",
        "wandb.api_key",
        "password",
        "db_passwd",
        "client_secret",
        "pin",
        "aws_secret_access_key",
        "credentials.user",
        "webhook_url",
    ],
)
def test_these_are_secrets(key):
    assert is_secret(key, "abc") and not is_secret(key, True) and not is_secret(key, "")


@pytest.mark.parametrize(
    "key",
    [
        "tokens",
        "tokens_per_parameter",
        "tokenizer",
        "pad_token",
        "eos_token",
        "cls_token",
        "key_size",
        "key",
        "label_key",
        "pin_memory",
        "token_dim",
        "author",
        "flops_per_token",
    ],
)
def test_these_are_not(key):
    assert not is_secret(key, "abc") and not is_secret(key, 16)


@pytest.mark.parametrize(
    "text",
    [
        "postgres://me:s3cr3t@db:5432/runs",
        "https://me:s3cr3t/s3cr3t@example.org/x",
        "https://example.org/x?a=1&token=s3cr3t",
        "https://example.org/x?X-Amz-Signature=s3cr3t&b=2",
        "{type: a.py:make, api_key: 's3cr3t s3cr3t'}",
        "Authorization: Bearer s3cr3t",
        "login --password s3cr3t",
    ],
)
def test_a_secret_is_found_in_text(text):
    assert "s3cr3t" not in hidden_in(text) == hidden_in(hidden_in(text))


def test_paths_outside_the_project_stay_distinct(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    known = ["/home/me/work/x.npz", "/data/a/x.npz", "/data/b/x.npz", "/home/me/x.npz", "/d/y.npz"]
    paths = ShortPaths(["/home/me/work", "/home"], known)
    assert list(map(paths.of, known)) == ["x.npz", "a/x.npz", "b/x.npz", "~/x.npz", "y.npz"]
    text = "no '/mnt/Jo Doe/a b.txt', file:///srv/jo/c.txt or /Users/Jo Doe/d.py:3 at 5 MB/s"
    assert paths.within(text) == "no 'a b.txt', c.txt or d.py:3 at 5 MB/s"
    assert paths.within("s3://lab/a/b and */attn/kernel") == "s3://lab/a/b and */attn/kernel"


def test_an_errors_path_is_relative_to_the_recipe_and_not_the_shell(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PWD", str(tmp_path))
    project = tmp_path / "someone" / "project"
    write_files(project, {"mine.py": "def make(learning_rate):\n    raise KeyError('no')\n"})
    optimizers = {"sgd": {"learning_rate": 0.1}, "x": {"type": "mine.py:make", "learning_rate": 1}}
    cli("run", write_recipe(project, optimizers=optimizers), status=1)
    (error,) = table(tmp_path, "runs").error.dropna().unique()
    assert "mine.py:2" in error and "someone" not in error and "PWD" not in error
