"""Other tools' logs read from a bucket as they do from a folder."""

import pytest
from logs.reading import CASES, only, refusal

from optbench.store import location


@pytest.mark.parametrize("case", ["lightning", "mlflow", "tensorboard_events", "hf_trainer"])
def test_a_folder_of_logs_gives_the_same_rows(bucket, s3, monkeypatch, case):
    s3.put(str(CASES / case), url := f"{bucket}/{case}", recursive=True)
    s3.pipe(f"{url}/last.ckpt", b"weights")
    fetched, download = [], location.download
    monkeypatch.setattr(location, "download", lambda *x: fetched.append(x[0].name) or download(*x))
    assert only(url)["rows"] == only(CASES / case)["rows"]
    assert fetched and "last.ckpt" not in fetched


def test_messages_name_the_url(bucket, s3):
    s3.pipe(f"{bucket}/runs/a.csv", b"step,loss\n1,2\n")
    s3.pipe(f"{bucket}/runs/b.csv", b'step,loss\n1,"2\n')
    assert f"{bucket}/runs/b.csv:2: has a quote" in refusal(f"{bucket}/runs/b.csv")
    assert any(f"{bucket}/runs/b.csv:2" in x["message"] for x in only(f"{bucket}/runs")["warnings"])
    assert "no such file or folder" in refusal(f"{bucket}/rnus")


def test_the_targets_may_be_there_too(bucket, s3):
    s3.put(str(CASES / "algoperf"), f"{bucket}/a", recursive=True)
    workload = only(f"{bucket}/a/logs", "--targets", f"{bucket}/a/targets.csv")
    assert workload["rows"]["lion"]["seconds_to_target"] == 103


@pytest.mark.parametrize(
    ("case", "glob"), [("timm", "output/*/*/summary.csv"), ("mlflow", "mlruns/1/*/")]
)
def test_runs_that_are_named_one_by_one_keep_their_settings(bucket, s3, case, glob):
    s3.put(str(CASES / case), f"{bucket}/{case}", recursive=True)
    urls = [f"{bucket}/{path.relative_to(CASES)}" for path in sorted((CASES / case).glob(glob))]
    assert only(*urls)["rows"] == only(CASES / case)["rows"]


def test_a_compressed_log_is_named(bucket, s3):
    s3.pipe({f"{bucket}/runs/a.csv": b"step,loss\n1,2\n", f"{bucket}/runs/b.csv.gz": b"x"})
    assert "b.csv.gz: is compressed" in only(f"{bucket}/runs")["said"]
