"""`status` and `clean` on a study in a bucket."""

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
