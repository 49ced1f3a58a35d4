"""`status` and `clean` on a study in a bucket, and what no command replaces there."""

import pytest
from support import ROOT, write_recipe

from optbench.store.lease import claimed
from optbench.store.location import locate
from optbench.store.study_folder import StudyFolder
from optbench.study.heartbeat import Heartbeat


def test_status_and_clean_take_urls(cli, tmp_path, bucket, s3):
    def states():
        return [x["state"] for x in cli("status", bucket, "--format", "json").json["studies"]]

    def stored(name):
        return [key for key in s3.find(bucket) if key.endswith(name)]

    s3.put(str(ROOT / "tests" / "promises" / "interrupted_1"), f"{bucket}/old", recursive=True)
    recipe = write_recipe(tmp_path)
    cli("run", recipe, "--results", bucket)
    before = s3.find(bucket, detail=True)
    assert states() == ["interrupted", "complete"] and not stored("activity.json")
    assert "10 of 20" in cli("status", f"{bucket}/old").out
    assert "checkpoints --permanently" in cli("clean", bucket).out
    assert s3.find(bucket, detail=True) == before

    folder = StudyFolder(claimed(locate(f"{bucket}/study")))
    with folder.locked(), Heartbeat(folder, print).beating(["run", "study.yaml"]):
        while not folder.activity.exists():
            pass
        assert states() == ["interrupted", "running"]
        cli("clean", bucket, "--remove", "weights", "--permanently", status=1)
    assert [key.split("/")[1] for key in stored("params.npz")] == ["study"]
    cli("clean", bucket, "--remove", "weights", "--permanently")
    assert not stored("params.npz") and cli("run", recipe, "--results", bucket).trained == 0


@pytest.mark.usefixtures("fake")
def test_a_bucket_keeps_a_users_objects_and_each_recipes_study(
    cli, tmp_path, bucket, s3, monkeypatch
):
    recipe = write_recipe(tmp_path)
    s3.pipe(f"{bucket}/theirs/study/study.json", b'{"mine": 1}')
    assert "did not write" in cli("run", recipe, "--results", f"{bucket}/theirs", status=2).err
    assert len(s3.find(bucket)) == 1
    cli("run", recipe, "--results", bucket)
    (tmp_path / "other").mkdir()
    other = write_recipe(tmp_path / "other", seeds=2)
    assert f"belongs to {recipe}" in cli("run", other, "--results", bucket, status=2).err
    # On another machine the same path may hold another recipe, and another path the same.
    monkeypatch.setattr("socket.gethostname", lambda: "elsewhere")
    write_recipe(tmp_path, optimizers={"lion": {"learning_rate": 0.001}})
    cli("run", recipe, "--results", bucket, status=2)
    assert cli("run", other, "--results", bucket).trained == 1


def test_a_report_in_a_bucket_replaces_only_its_own_objects(cli, drawn, bucket, s3, monkeypatch):
    monkeypatch.setattr("optbench.report.figures.of_workload", lambda *_: ())
    command = ["compare", ROOT / "tests/promises/format_1", "--out", f"{bucket}/paper"]
    cli(*command)
    cli(*command, "--metric", "val_accuracy")
    s3.pipe(f"{bucket}/paper/index.html", b"mine")
    before = s3.find(bucket, detail=True)
    assert "index.html" in cli(*command, status=2).err
    assert s3.find(bucket, detail=True) == before
