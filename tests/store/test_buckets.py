"""Everything that takes a path takes a bucket's URL, against a real S3 server."""

import pickle
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from s3_server import KEY, SECRET
from support import SHARED, assert_identical, write_recipe

import optbench
from optbench.common.errors import InputError
from optbench.data.text.user_text import text
from optbench.store.location import fetch, locate
from optbench.store.results import studies_in

TWO = {"adamw": {"learning_rate": 0.01}, "sgd": {"learning_rate": 0.1}}


@pytest.mark.slow
def test_a_study_in_a_bucket_has_a_local_ones_files_and_no_credentials(
    cli, tmp_path, bucket, s3, copied, drawn
):
    recipe = write_recipe(tmp_path)
    local = cli("run", recipe)
    first = cli("run", recipe, "--results", f"{bucket}/a [b]/")
    assert f"Results: {bucket}/a [b]/study (open {bucket}/a [b]/study/report/" in first.err
    assert "Nothing to train" in cli("run", recipe, "--results", f"{bucket}/a [b]").err
    name = f"{copied(bucket)}/a [b]"
    assert first.trained == local.trained == 1
    assert_identical(tmp_path, name, "results")
    ours, theirs = (
        {path.relative_to(root): path for path in root.rglob("*") if path.is_file()}
        for root in (tmp_path / name, tmp_path / "results")
    )
    assert ours.keys() | {Path("study/.lock")} == theirs.keys() | {Path("study/.lock")}
    shown = first.out + first.err + "".join(x.read_text("latin-1") for x in ours.values())
    assert KEY not in shown and SECRET not in shown
    assert s3.info(f"{bucket}/a [b]/study/report/index.html")["ContentType"] == "text/html"


@pytest.mark.slow
@pytest.mark.usefixtures("fake")
def test_compare_and_score_take_urls(cli, tmp_path, bucket, s3, drawn):
    recipe = write_recipe(tmp_path, optimizers=TWO)
    optbench.run(recipe, results=f"{bucket}/results", devices=1)
    s3.get(f"{bucket}/results", str(tmp_path / "results"), recursive=True)
    rows = optbench.compare("results/study").to_dict()["workloads"][0]["rows"]
    for url in (f"{bucket}/results/study", f"{bucket}/results"):
        assert cli("compare", url, "--format", "json").json["workloads"][0]["rows"] == rows
    assert s3.exists(f"{bucket}/results/study/report/index.html")
    (tmp_path / "targets.csv").write_text("workload,metric,goal,target\nstudy,val_loss,min,9\n")
    cli("score", f"{bucket}/results/study", "--targets", "targets.csv", "--out", f"{bucket}/out")
    assert s3.exists(f"{bucket}/out/profile.png") and not list(tmp_path.glob("s3*"))


def test_python_reads_results_and_weights_from_a_bucket(tmp_path, bucket):
    recipe = write_recipe(tmp_path)
    local = optbench.run(recipe, results=tmp_path, devices=1)
    stored = optbench.run(recipe, results=bucket, devices=1)
    assert isinstance(local.path, Path) and str(stored.path) == f"{bucket}/study"
    for given in (stored.path, f"{bucket}/study", pickle.loads(pickle.dumps(stored.path))):
        pd.testing.assert_frame_equal(optbench.load_results(given).metrics, stored.metrics)
    assert [found.path for found in studies_in(locate(bucket))] == [stored.path]
    images = np.ones((2, 8, 8, 1), np.uint8)
    outputs = [
        optbench.predict(recipe, optbench.load_params(results, "adamw"), images)
        for results in (local, f"{bucket}/study")
    ]
    np.testing.assert_array_equal(*outputs)
    with pytest.raises(InputError, match=f"{bucket}/other: no study here"):
        optbench.load_results(f"{bucket}/other")


@pytest.mark.slow
def test_runs_are_reused_from_a_bucket_and_into_one(cli, tmp_path, bucket, s3, copied):
    recipe = write_recipe(tmp_path)
    cli("run", recipe)
    up = cli("run", recipe, "--results", f"{bucket}/a", "--reuse", "results")
    down = cli("run", recipe, "--results", "back", "--reuse", f"{bucket}/a")
    assert up.trained == down.trained == 0 and f"1 run from {bucket}/a/study" in down.err
    assert_identical(tmp_path, "back", "results")
    for name in SHARED:
        s3.put_file(str(tmp_path / "results/study" / name), f"{bucket}/three/{name}")
    extended = write_recipe(tmp_path, seeds=2, reuse=[f"{bucket}/three/study.json"])
    assert "would go to s3://" in cli("run", extended, "--results", f"{bucket}/b", "--dry-run").err
    assert not s3.exists(f"{bucket}/b")
    assert cli("run", extended, "--results", f"{bucket}/b").trained == 1
    assert "no study to reuse" in cli("run", recipe, "--reuse", f"{bucket}/c", status=2).err


def test_a_rerun_keeps_the_run_that_it_replaces(cli, tmp_path, bucket, copied):
    command = ["run", write_recipe(tmp_path), "--results", bucket]
    cli(*command)
    before = tmp_path / copied(bucket)
    assert cli(*command, "--rerun").trained == 1 and cli(*command).trained == 0
    after = tmp_path / copied(bucket)
    (old,), (kept,) = before.glob("study/runs/*/"), after.glob("study/earlier/*/*/")
    files = {path.name: path.read_bytes() for path in old.iterdir()}
    assert {path.name: path.read_bytes() for path in kept.iterdir()} == files | {"rejected": b""}
    assert_identical(tmp_path, before.name, after.name)


def test_init_from_takes_a_study_or_a_file_in_a_bucket(cli, tmp_path, bucket, s3):
    cli("run", write_recipe(tmp_path, "first"), "--results", bucket)
    s3.get(f"{bucket}/first", str(tmp_path / "first"), recursive=True)
    (weights,) = s3.glob(f"{bucket}/first/runs/*/params.npz")
    trained = [
        cli("run", write_recipe(tmp_path, init_from=source)).trained
        for source in (f"{bucket}/first", "first", f"s3://{weights}")
    ]
    assert trained == [1, 0, 0]  # one run id
    own = write_recipe(tmp_path, init_from=f"{bucket}/study/")
    assert "is this study" in cli("run", own, "--results", bucket, status=2).err
    assert "no such file or study" in cli("run", own, status=2).err


@pytest.mark.usefixtures("fake")
def test_reproduce_stores_in_a_bucket(cli, tmp_path, bucket):
    expect = [
        {"optimizer": "adamw", "metric": "val_loss", "value": 2, "tolerance": 2, "source": "x"}
    ]
    recipe = write_recipe(tmp_path, expect=expect)
    assert "1 cell passed" in cli("reproduce", recipe, "--results", bucket).err
    assert list(optbench.load_results(f"{bucket}/study").runs.status) == ["finished"]


@pytest.mark.slow
def test_token_shards_in_a_bucket_give_the_local_runs(cli, tmp_path, bucket, s3, monkeypatch):
    monkeypatch.setattr("optbench.store.location._PIECE_BYTES", 700)
    ids = np.random.default_rng(0).integers(0, 50, (4, 1000)).astype(np.uint16)
    for name, own in zip(("train_1", "train_0", "val"), ids, strict=False):
        own.tofile(tmp_path / f"{name}.bin")
        s3.pipe_file(f"{bucket}/d/{name}.bin", own.tobytes())

    def run(folder, train="train_*.bin", status=0):
        files = {"train": folder + train, "val": [f"{folder}val.bin"]}
        model = {"type": "gpt", "layers": 1, "width": 8, "heads": 1, "context": 4}
        data = {"type": "tokens", "vocab_size": 50, **files}
        return cli("run", write_recipe(tmp_path, data=data, model=model), status=status)

    first = run(f"{bucket}/d/")
    assert first.trained == 1 and "(2 files, " in first.err and run("").trained == 0
    s3.pipe_file(f"{bucket}/d/.old/train_2.bin", ids[3].tobytes())
    again = run(f"{bucket}/d/", "**/train_?.bin")
    assert again.trained == 0 and "Downloading" not in again.err
    s3.pipe_file(f"{bucket}/d/train_1.bin", ids[3].tobytes())
    changed = run(f"{bucket}/d/")
    assert changed.trained == 1 and changed.err.count("(1 file, ") == 1
    for train, message in (("x*", "no file matches"), ("x", "no such file"), ("", "is a folder")):
        assert message in run(f"{bucket}/d/", train, status=2).err
    s3.pipe_file(f"{bucket}/d/cut.bin", b"123")
    assert f"{bucket}/d/cut.bin: has 3 bytes" in run(f"{bucket}/d/", "cut.bin", status=2).err


def test_text_is_read_from_a_bucket_and_other_data_says_that_it_is_not(cli, tmp_path, bucket, s3):
    (tmp_path / "a.txt").write_text("some words to learn from. " * 50)
    s3.put_file(str(tmp_path / "a.txt"), f"{bucket}/a.txt")
    both = (text(path=Path(x)).fingerprint for x in (f"{bucket}/a.txt", tmp_path / "a.txt"))
    assert len(set(both)) == 1
    recipe = write_recipe(tmp_path, data={"type": "arrays", "path": f"{bucket}/a.npz"})
    assert f"{bucket}/a.npz: only the files of" in cli("run", recipe, status=2).err


def test_fetch_and_glob_see_what_a_folder_would(tmp_path, bucket, s3):
    names = ["a/x.csv", "a/deep/y.csv", "b/x.csv", "b/big.bin", "z.csv"]
    s3.pipe({f"{bucket}/logs/{name}": name.encode() for name in names})
    s3.pipe_file(f"{bucket}/logs2/other.csv", b"")
    logs = locate(f"{bucket}/logs")
    copy = fetch(logs, tmp_path, lambda name: True)
    for pattern in ("*", "*/", "*/x.csv", "**/*.csv", "a/*/y.csv", "a/none", "none/*"):
        theirs = [f"{logs}/{path.relative_to(copy)}" for path in copy.glob(pattern)]
        assert sorted(map(str, logs.glob(pattern))) == sorted(theirs)
    some = fetch(logs, tmp_path / "some", lambda name: name.startswith("a/"))
    assert {path.read_text() for path in some.rglob("*.*")} == set(names[:2])
    assert fetch(logs / "z.csv", tmp_path, bool) == tmp_path / "z.csv"
    assert (tmp_path / "z.csv").read_text() == "z.csv"
    with pytest.raises(InputError, match="no such file or folder"):
        fetch(logs / "none", tmp_path, bool)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "there is no bucket"),
        ({"AWS_ACCESS_KEY_ID": "hush-hush"}, "access was denied (InvalidAccessKeyId)"),
        ({"AWS_SECRET_ACCESS_KEY": "hush-hush"}, "access was denied (SignatureDoesNotMatch)"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "denied (NoCredentialsError)"),
        ({"AWS_ACCESS_KEY_ID": "hush\nhush"}, "the request failed"),
        ({"AWS_ENDPOINT_URL": "http://me:hush@127.0.0.1:9"}, "the request failed"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, "the server does not answer"),
        ({"OPTBENCH_LEASE_SECONDS": "soon"}, "OPTBENCH_LEASE_SECONDS is `soon`"),
    ],
)
def test_a_wrong_bucket_or_key_gets_one_message_before_training(
    cli, tmp_path, bucket, s3, monkeypatch, changes, message
):
    for name, value in changes.items():
        monkeypatch.setenv(name, value)
    url, recipe = f"{bucket}{'' if changes else '-typo'}/results", write_recipe(tmp_path)
    err = cli("run", recipe, "--results", url, status=2).err
    assert err.startswith("error:") and err.count("error:") == err.count("hint:") == 1
    assert message in err and "hush" not in err and not s3.find(bucket)
    with pytest.raises(InputError) as raised:
        optbench.run(recipe, results=url, devices=1)
    assert "hush" not in "".join(traceback.format_exception(raised.value))
    assert list(tmp_path.iterdir()) == [recipe]


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hush@bucket/results",
        "s3://key:hu/sh/hush@bucket/results",
        "S3://hush@bucket",
        "gs://bucket/results?X-Goog-Signature=hush",
    ],
)
def test_credentials_in_a_url_are_refused_and_not_repeated(cli, tmp_path, url):
    recipe = write_recipe(tmp_path)
    data = {"type": "tokens", "train": [url], "val": "v.bin", "vocab_size": 5}
    for command in (
        ["run", recipe, "--results", url],
        ["run", recipe, "--results", url, "--dry-run"],
        ["run", recipe, "--reuse", url],
        ["run", recipe, "--set", f"reuse=[{url}]"],
        ["reproduce", recipe, "--results", url],
        ["show", write_recipe(tmp_path, "a", reuse=[url])],
        ["show", write_recipe(tmp_path, "b", init_from=url)],
        ["show", write_recipe(tmp_path, "c", data=data)],
    ):
        outcome = cli(*command, status=2)
        assert "may not hold credentials" in outcome.err and "hush" not in outcome.out + outcome.err


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://bucket/results", "install optbench's `s3` extra"),
        ("gs://bucket/results", "install optbench's `gcs` extra"),
        ("ftp://me:hush@127.0.0.1/results", "`ftp://` is not a kind of storage"),
        ("s3://", "must begin with a bucket's name"),
        ("s3://bucket/../results", "may not hold `..`"),
    ],
)
def test_a_url_that_cannot_be_used_says_why(cli, tmp_path, monkeypatch, url, message):
    for library in ("s3fs", "gcsfs"):
        monkeypatch.setitem(sys.modules, library, None)
    for flags in (["--results", url], ["--set", f"reuse=['{url}']"]):
        err = cli("run", write_recipe(tmp_path), *flags, status=2).err
        assert message in err and "hush" not in err


def test_local_results_import_no_client(tmp_path):
    optbench.run(write_recipe(tmp_path), results=f"file://{tmp_path}", devices=1)
    script = "import sys, optbench; optbench.compare('study'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"fsspec", "s3fs", "gcsfs", "aiohttp", "botocore"} & {*loaded.split()}
