"""`optbench clean`."""

import os
import shutil

import filelock
import pytest
from support import ROOT, SHARED, assert_identical, write_files, write_recipe

from optbench.common.environment import cache_folder
from optbench.data.images import cifar
from optbench.data.text import tiny_shakespeare

STORED = ROOT / "tests" / "promises"
TEMPORARY, DIGEST = f".{'a' * 32}.tmp", "b" * 64
KINDS = ("leftovers", "cache", "downloads", "checkpoints", "weights", "unused", "earlier")
EVERYTHING = [*(word for kind in KINDS for word in ("--remove", kind)), "--permanently"]
REAL_CACHE = cache_folder("")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """One that the other tests do not share."""
    monkeypatch.setenv("OPTBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def names(folder):
    found = (path for path in folder.rglob("*") if not path.is_dir() and path.name != ".lock")
    return {str(path.relative_to(folder)) for path in found}


def parts(cli, *args, **options):
    (study,) = cli("clean", *args, "--format", "json", **options).json["studies"]
    return {part["part"]: part for part in study["parts"]}


def stored(tmp_path, name):
    return shutil.copytree(STORED / name, tmp_path / "results" / name)


def test_each_kind_takes_only_its_own_and_the_study_still_works(cli, tmp_path):
    recipe, study = write_recipe(tmp_path), tmp_path / "results" / "study"
    cli("run", recipe, "--set", "seeds=2")
    shutil.copytree(study, tmp_path / "first")
    cli("run", recipe, "--rerun")
    before, verdict = names(tmp_path), cli("compare", "--format", "json").json
    found = parts(cli)
    assert [found[x]["files"] for x in ("weights", "unused", "earlier")] == [1, 2, 2]
    on_disk = sum(path.stat().st_size for path in study.rglob("*") if path.is_file())
    assert sum(part["bytes"] for part in found.values()) == on_disk and "other" not in found
    assert "unused --permanently" in cli("clean").out
    for kind in KINDS[2:]:
        refused = cli("clean", "--remove", "cache", "--remove", kind, status=2)
        assert "add --permanently" in refused.err
    assert names(tmp_path) == before
    for kind in ("unused", "earlier", "weights"):
        assert parts(cli, "--remove", kind, "--permanently")[kind]["removed"]
        del found[kind]
        assert parts(cli) == found
    assert [path.name for path in study.glob("earlier/*/*/*")] == ["rejected"]
    assert len(list(study.glob("runs/*/"))) == 1
    assert cli("compare", "--format", "json").json == verdict
    assert cli("run", recipe).trained == 0
    # The mark still keeps the replaced run from coming back, while the other seed may.
    for name in SHARED:
        (study / name).unlink()
    shutil.rmtree(study / "runs")
    assert cli("run", recipe, "--set", "seeds=2", "--reuse", "first").trained == 1


def test_a_run_without_its_checkpoint_starts_again(cli, tmp_path, interrupted):
    recipe = interrupted()
    skipped = cli("clean", "--remove", "unused", "--permanently", status=1)
    assert "not known until it is complete" in skipped.err
    cli("clean", "--remove", "leftovers")
    assert parts(cli, "--remove", "checkpoints", "--permanently")["checkpoints"]["files"] == 1
    assert not list(tmp_path.rglob("checkpoint.npz"))
    cli("run", recipe)
    assert_identical(tmp_path, "results", "unbroken")


def test_only_what_optbench_wrote_in_the_study_is_removed(cli, tmp_path):
    study, run = stored(tmp_path, "format_1"), f"runs/{'0' * 16}"
    finished = next(study.glob("runs/*/record.json")).parent.relative_to(study)
    ours = [TEMPORARY, f"{finished}/checkpoint.npz", f"{run}/params.npz"]
    theirs = [".notes.tmp", f"{run}/plot.png", "runs/mine/params.npz", f"mine/{TEMPORARY}"]
    kept = [f"report/{TEMPORARY}", "report/index.html", "received/01234567/runs.parquet"]
    write_files(study, dict.fromkeys([*ours, *theirs, *kept], "x"))
    outside = shutil.copytree(STORED / "format_1", tmp_path / "outside")
    write_files(outside, {f"{'1' * 16}/01234567/params.npz": "x"})
    (study / "earlier").symlink_to(outside)
    (study / "runs" / ("2" * 16)).symlink_to(next(outside.glob("runs/*/params.npz")).parent)
    (study / run / "record.json").symlink_to(outside / "study.json")
    (tmp_path / "results" / "linked").symlink_to(outside)
    before, elsewhere = names(study), names(outside)
    weights = {x for x in names(STORED / "format_1") if x.endswith("params.npz")}
    assert "results/linked: it is a link" in cli("clean", *EVERYTHING, status=1).err
    assert before - names(study) == {*ours, *weights} and names(outside) == elsewhere
    cli("clean", "results/linked", "--remove", "weights", "--permanently")
    assert elsewhere - names(outside) == weights


def test_a_locked_study_is_skipped_even_if_nothing_shows_it(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("optbench.store.activity._is_flocked", lambda path: False)
    busy, idle = stored(tmp_path, "format_1"), stored(tmp_path, "interrupted_1")
    with filelock.FileLock(busy / ".lock"):
        told = cli("clean", "--remove", "weights", "--permanently", status=1)
    assert "results/format_1: a command is working on it" in told.err
    assert names(busy) == names(STORED / "format_1") and not list(idle.rglob("params.npz"))


def test_no_run_is_unused_without_a_plan_to_say_so(cli, tmp_path):
    study = stored(tmp_path, "format_1")
    (study / "runs" / "index.json").write_text("{")
    cli("clean", "--remove", "unused", "--permanently", status=1)
    assert names(study) == names(STORED / "format_1")
    (study / "study.json").write_text('{"format_version": 99}')
    assert "upgrade optbench" in cli("clean", *EVERYTHING, status=2).err
    assert names(study) == names(STORED / "format_1")


def test_a_run_is_set_aside_into_a_folder_that_cleaning_had_to_leave(cli, tmp_path):
    recipe, study = write_recipe(tmp_path), tmp_path / "results" / "study"
    cli("run", recipe)
    shutil.copytree(study, tmp_path / "first")
    cli("run", recipe, "--rerun")
    (mark,) = study.glob("earlier/*/*/rejected")
    mark.rename(mark.with_name(".DS_Store"))
    cli("clean", "--remove", "earlier", "--permanently")
    shutil.copytree(tmp_path / "first", study, dirs_exist_ok=True)
    assert cli("run", recipe, "--rerun").trained == 1
    assert names(mark.parent) == {".DS_Store", "record.json", "params.npz", "rejected"}


def test_the_cache_loses_only_its_own_entries(cli, tmp_path, cache, monkeypatch):
    layouts = [x for x in vars(cifar).values() if isinstance(x, cifar.Layout)]
    downloads = [tiny_shakespeare.DOWNLOAD, *(x.download for x in layouts)]
    fetched = {f"downloads/{x.name}-{x.url.rpartition('/')[2]}" for x in downloads}
    fetched.add(f"buckets/{'0' * 16}/s3/lab/train.bin")
    rebuilt = {f"compiled/{'0' * 12}/jit_f-{DIGEST}-cache", "decoded/digits-1.npz"}
    rebuilt |= {f"tokens/{DIGEST}.bin", f"tokens/{DIGEST}.npz"}
    theirs = {"thesis.tex", "downloads/film.mkv", "decoded/mine-1.npz", "tokens/api.bin"}
    theirs |= {"tfds/mnist/3.0.1/dataset_info.json", f"decoded/{TEMPORARY}"}
    theirs.add(data := f"buckets/{'1' * 16}/s3/lab/train.bin")
    write_files(cache, dict.fromkeys({*fetched, *rebuilt, *theirs, f"tokens/{TEMPORARY}"}, "x"))
    os.utime(cache / "tokens" / TEMPORARY, (0, 0))
    write_files(tmp_path, {f"elsewhere/{DIGEST}.npz": "x"})
    (cache / "digests").symlink_to(tmp_path / "elsewhere")
    monkeypatch.setenv("OPTBENCH_DATA", str((cache / data).parent))
    assert "Freed 5 B" in cli("clean", "--remove", "cache", "--remove", "leftovers").err
    assert names(cache) == fetched | theirs and len(fetched) == 4
    cli("clean", *EVERYTHING)
    assert names(cache) == theirs and names(tmp_path / "elsewhere")
    assert (cache / "compiled" / ("0" * 12)).is_dir()


def test_what_real_commands_cache_is_recognised(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OPTBENCH_CACHE", str(REAL_CACHE))
    cli("run", write_recipe(tmp_path))
    # A copy, because the tests' workers share their compiled programs through a link.
    copy = shutil.copytree(REAL_CACHE, tmp_path / "copy")
    monkeypatch.setenv("OPTBENCH_CACHE", str(copy))
    found = {x["part"]: x for x in cli("clean", "--format", "json").json["cache"]["parts"]}
    assert found["compiled"]["files"] == len(names(copy / "compiled")) and found["decoded"]
    assert cli("clean", "results", "--format", "json").json["cache"] is None


def test_wrong_words_are_refused(cli):
    assert "did you mean `weights`?" in cli("clean", "--remove", "weight", status=2).err
    assert "part of `cache`" in cli("clean", "--remove", "compiled", status=2).err
    assert "cannot remove `results`" in cli("clean", "--remove", "results", status=2).err
    assert "add --remove" in cli("clean", "--permanently", status=2).err
    assert "no study here" in cli("clean", ".", "--remove", "cache", status=2).err
