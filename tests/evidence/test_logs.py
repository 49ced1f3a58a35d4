"""Only whole, real runs are read from logs, and none of them is dropped."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from analysis.studies import optbench
from logs.reading import compared, means, only, write

from optbench.analysis.run_sets.load import for_comparison
from optbench.analysis.run_sets.question import Request
from optbench.logs import cut_off
from optbench.logs.sweeps import swept

WRITTEN = Path(__file__).parents[1] / "logs" / "written"
NOISE = [0.0113, -0.0071, 0.0032, -0.0124, 0.0057]


def loaded(folder):
    ((run_set, _),), _ = for_comparison([folder], None, Request())
    return run_set


def counts(workload):
    return {label: (x["seeds"], x["unfinished"]) for label, x in workload["rows"].items()}


def csv(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows])


def falling(final, steps=(100, 200, 300)):
    return [(step, round(final + (steps[-1] - step) / 997, 4)) for step in steps]


def seeds(adamw=1.0, lion=1.2, count=3):
    """The label, seed and final loss of each run."""
    for label, final, sign in (("adamw", adamw, 1), ("lion", lion, -1)):
        for seed in range(count):
            yield label, seed, round(final + sign * NOISE[seed], 4)


def own_table():
    rows = [(x, seed, *point) for x, seed, final in seeds(count=5) for point in falling(final)]
    return csv("optimizer,seed,step,val_loss", rows)


@pytest.mark.parametrize("end", ["1.", "1", "1.1e", "1.1e-0", '"1.19'])
def test_a_torn_last_line_of_our_own_table_is_left_out(tmp_path, end):
    workload = only(write(tmp_path, {"a.csv": own_table().removesuffix("1.1943\n") + end}))
    assert counts(workload) == {"adamw": (5, 0), "lion": (4, 1)}
    assert workload["rows"]["lion"]["verdict"] == "worse"
    assert "the last line seems to be cut off" in workload["said"]


def test_a_run_whose_only_line_is_cut_off_is_unfinished(tmp_path):
    workload = only(write(tmp_path, {"a.csv": own_table() + "lion,5,10"}))
    assert counts(workload) == {"adamw": (5, 0), "lion": (5, 1)}


def test_a_torn_label_is_no_optimizer(tmp_path):
    rows = [(*point, seed, x) for x, seed, final in seeds() for point in falling(final)]
    text = csv("step,val_loss,seed,optimizer", rows).removesuffix("on\n")
    assert counts(only(write(tmp_path, {"a.csv": text}))) == {"adamw": (3, 0), "lion": (2, 1)}


@pytest.mark.parametrize(
    ("name", "above", "cell", "is_cut_off"),
    [
        ("val_loss", "0.5210 0.4377 0.4109", "0.41", True),
        ("val_loss", "0.5213 0.4377 0.4109", "0.4", True),
        ("val_loss", "0.5213 0.4377 0.4109", "0.412", False),
        ("val_loss", "2.10 2.12 2.08", "2.0", False),
        ("val_loss", "2.1 2.3", "2", False),
        ("val_loss", "3.1e-05 1.2e-05", "1.1", True),
        ("val_loss", "3.1e-05 1.2e-05", "0.00011", False),
        ("val_loss", "0.5213 0.4377", "nan", False),
        ("val_acc", "0.9375 0.96875", "1.0", False),
        ("lr", "0.000512 0.000128", "0.0", False),
        ("train_seconds", "1031.25 1145.75", "12", True),
        ("optimizer", "adamw sgd lion", "adam", False),
    ],
)
def test_a_short_last_cell_is_cut_off_only_if_its_column_says_so(name, above, cell, is_cut_off):
    assert cut_off.is_cut_off_cell(cell, above.split(), name) == is_cut_off


def test_rounded_losses_are_almost_never_taken_to_be_torn():
    columns = np.random.default_rng(0).uniform(0.1, 3, (2000, 8)).round(4).astype(str)
    assert sum(cut_off.is_cut_off_cell(x[-1], list(x[:-1]), "val_loss") for x in columns) <= 4


def mlflow_run(name, label, seed, points, status=3):
    folder = f"mlruns/1/{name}"
    files = {
        f"{folder}/meta.yaml": f"run_id: {name}\nrun_name: {label}-{seed}\nstatus: {status}\n",
        f"{folder}/params/optimizer": label,
        f"{folder}/params/seed": str(seed),
    }
    if points:
        files[f"{folder}/metrics/val_loss"] = "".join(f"17 {x} {step}\n" for step, x in points)
    return files


def run_id(label, seed):
    return f"{label[0].encode().hex()}{seed}e" * 8


def log_files(format, label, seed, points):
    """A run's files, with its log last."""
    if format == "mlflow":
        return mlflow_run(run_id(label, seed), label, seed, points)
    lines = {
        "metrics.csv": [f"{step},{x}" for step, x in [("step", "val_loss"), *points]],
        "log.jsonl": [json.dumps({"step": step, "val_loss": x}) for step, x in points],
        "train.txt": [f"step:{step}/300 val_loss:{x}" for step, x in points],
    }
    return {f"{label}/seed{seed}/{format}": "\n".join(lines[format]) + "\n"}


def logs(folder, format, **finals):
    """Returns the log of lion's last seed."""
    for label, seed, final in seeds(**finals):
        files = log_files(format, label, seed, falling(final))
        write(folder, files)
    return folder / list(files)[-1]


FORMATS = ["metrics.csv", "log.jsonl", "train.txt", "mlflow"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_whole_file_needs_no_last_line_end(tmp_path, format):
    log = logs(tmp_path, format)
    whole = only(tmp_path)
    log.write_text(log.read_text().rstrip())
    assert only(tmp_path) == whole


@pytest.mark.parametrize(
    ("format", "lost"),
    [*((x, n) for x in FORMATS for n in (5, 8)), ("mlflow", 2), ("log.jsonl", 2)],
)
def test_a_torn_last_line_is_left_out_in_every_format(tmp_path, format, lost):
    log = logs(tmp_path, format)
    log.write_text(log.read_text()[:-lost])
    workload = only(tmp_path)
    assert counts(workload) == {"adamw": (3, 0), "lion": (2, 1)}
    assert "cut off" in workload["said"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("damage", ["empty", "torn", "binary", "removed"])
def test_a_run_without_a_result_is_unfinished(tmp_path, format, damage):
    log = logs(tmp_path, format, lion=0.8, count=4)
    contents = {"empty": b"", "torn": log.read_bytes()[:9], "binary": b"\xff\x00\xfe\n" * 9}
    if damage == "removed":
        log.rename(log.with_name(".gone"))
        write(log.parent, {"../notes" if format == "mlflow" else "notes": "Killed"})
    else:
        log.write_bytes(contents[damage])
    workload = only(tmp_path)
    assert counts(workload) == {"adamw": (4, 0), "lion": (3, 1)}
    assert "counts against lion" in workload["said"]


def trainer_runs(folder, runs, name="20260301-0900{n:02}-resnet18/summary.csv"):
    """`runs` has each run's settings and its log, which may be None."""
    for n, (settings, log) in enumerate(runs):
        path = folder / name.format(n=n)
        write(path.parent, {"args.yaml": json.dumps(settings)})
        if log is not None:
            path.write_text(log)
    return folder


def epochs(final):
    return csv("epoch,eval_loss", falling(final, (0, 1, 2)))


@pytest.mark.parametrize("log", [None, "", "epoch,eval_loss\n"])
def test_settings_say_whose_run_was_lost(tmp_path, log):
    runs = [({"opt": x, "seed": seed, "lr": 0.1}, epochs(final)) for x, seed, final in seeds()]
    runs += [({"opt": "lion", "seed": 3, "lr": 0.1}, log)]
    runs += [({"opt": "adamw", "seed": 0, "lr": 0.1}, log)]  # a false start
    runs += [({"opt": "mine", "seed": seed, "lr": 0.1}, log) for seed in range(2)]
    workload = only(trainer_runs(tmp_path, runs))
    assert counts(workload) == {"adamw": (3, 0), "lion": (3, 1), "mine": (0, 2)}
    assert "its seed has another log" in workload["said"]


def test_a_lightning_run_that_only_began_is_unfinished_in_every_output(tmp_path):
    for label, seed, final in seeds():
        folder = tmp_path / "logs" / label / f"version_{seed}"
        write(folder, {"hparams.yaml": "{}", "metrics.csv": csv("step,val_loss", falling(final))})
    write(tmp_path, {"logs/lion/version_3/hparams.yaml": "{}"})
    assert counts(only(tmp_path / "logs")) == {"adamw": (3, 0), "lion": (3, 1)}
    assert optbench("compare", tmp_path / "logs", "--out", tmp_path / "report")[0] == 0
    write(tmp_path, {"targets.csv": "workload,metric,goal,target\nlogs,val_loss,min,1.3\n"})
    status, out, err = optbench("score", tmp_path / "logs", "--targets", tmp_path / "targets.csv")
    assert (status, "lion" in out) == (0, True), err


@pytest.mark.parametrize(("planned", "lion"), [(9, (0, 3)), (3, (3, 0))])
def test_runs_that_all_stop_before_their_planned_epochs_are_unfinished(tmp_path, planned, lion):
    runs = []
    for label, seed, final in seeds(lion=0.8):
        logged, own = (9, 9) if label == "adamw" else (3, planned)
        log = csv("epoch,val_loss", falling(final, range(logged)))
        runs.append(({"opt": label, "seed": seed, "epochs": own}, log))
    assert counts(only(trainer_runs(tmp_path, runs))) == {"adamw": (3, 0), "lion": lion}


def test_an_optimizer_whose_logs_are_all_empty_keeps_its_row(tmp_path):
    logs(tmp_path, "metrics.csv")
    write(tmp_path, {f"muon/seed{seed}/metrics.csv": "" for seed in range(3)})
    assert counts(only(tmp_path))["muon"] == (0, 3)


def test_an_empty_table_beside_one_optimizers_tables_is_its_run(tmp_path):
    for label, seed, final in seeds():
        rows = [(label, *point) for point in falling(final)]
        write(tmp_path, {f"{label}_seed{seed}.csv": csv("optimizer,step,val_loss", rows)})
    workload = only(write(tmp_path, {"lion_seed3.csv": "", "notes_seed3.csv": ""}))
    assert counts(workload) == {"adamw": (3, 0), "lion": (3, 1)}


@pytest.mark.parametrize(
    ("tool", "glob"),
    [
        ("keras", "sgd_seed0.csv"),
        ("lightning", "sgd/version_0/metrics.csv"),
        ("tensorboard", "sgd/seed0/events*"),
        ("transformers", "sgd*0/**/trainer_state.json"),
    ],
)
def test_a_real_tools_emptied_log_is_an_unfinished_run(tmp_path, tool, glob):
    for path in list(shutil.copytree(WRITTEN / tool, tmp_path / tool).glob(glob)):
        path.write_text("")
    assert counts(only(tmp_path)) == {"adamw": (2, 0), "sgd": (1, 1)}


def test_other_files_are_not_taken_for_lost_runs(tmp_path):
    runs = [({"opt": x, "seed": seed}, epochs(final)) for x, seed, final in seeds()]
    trainer_runs(tmp_path / "runs", runs, "exp{n}/results.csv")
    beside = {
        "configs/lion/args.yaml": '{"opt": "lion", "seed": 7}',
        "runs/exp0/eval/args.yaml": '{"opt": "adamw", "seed": 8}',
        "runs/plots/config.yaml": "dpi: 300\n",
        "runs/exp1/predictions_seed9.csv": "image,label\na.png,3\n",
        "runs/lion_notes.csv": "image,label\na.png,3\n",
    }
    workload = only(write(tmp_path, beside))
    assert (counts(workload), workload["warnings"]) == ({"adamw": (3, 0), "lion": (3, 0)}, [])


@pytest.mark.parametrize(("status", "word"), [(4, "failed"), (5, "unfinished")])
@pytest.mark.parametrize("points", [[], falling(0.5)[:1], falling(0.5)])
def test_a_run_that_mlflow_saw_fail_is_no_result(tmp_path, status, word, points):
    logs(tmp_path, "mlflow")
    write(tmp_path, mlflow_run(run_id("lion", 3), "lion", 3, points, status))
    row = only(tmp_path)["rows"]["lion"]
    assert (row["seeds"], row[word]) == (3, 1)


@pytest.mark.parametrize("text", ["", "\n", "17 1.4 100\n17 nan\n17 1.2 300\n"])
def test_an_empty_or_damaged_metric_of_mlflows_is_an_unfinished_run(tmp_path, text):
    logs(tmp_path, "mlflow")
    name = run_id("lion", 3)
    files = mlflow_run(name, "lion", 3, [])
    files[f"mlruns/1/{name}/metrics/val_loss"] = text
    assert counts(only(write(tmp_path, files))) == {"adamw": (3, 0), "lion": (3, 1)}


def test_mlflows_logged_models_and_parent_runs_are_no_runs(tmp_path):
    logs(tmp_path, "mlflow")
    plain = only(tmp_path)
    for label, seed, final in seeds():
        name = f"models/m-{run_id(label, seed)}"
        files = mlflow_run(name, label, seed, [(300, final)])
        files[f"mlruns/1/{name}/meta.yaml"] = "model_id: m-1\nname: model\nstatus: 2\n"
        write(tmp_path, files)
    parent = f"mlruns/1/{run_id('parent', 0)}"
    write(tmp_path, {f"{parent}/meta.yaml": "run_id: a\nrun_name: lion\nstatus: 3\n"})
    assert only(tmp_path) == plain


@pytest.mark.parametrize("first", ["100,1.5\n200,nan\n", "100,1.5\n200,8431\n"])
@pytest.mark.parametrize("rerun", ["in a new folder", "in the same file"])
def test_running_a_seed_again_does_not_hide_its_divergence(tmp_path, first, rerun):
    log = logs(tmp_path, "metrics.csv", lion=0.8, count=4)
    if rerun == "in a new folder":
        write(log.parent, {"version_1/metrics.csv": log.read_text()})
        log.write_text("step,val_loss\n" + first)
    else:
        log.write_text("step,val_loss\n" + first + log.read_text())
    workload = only(tmp_path)
    row = workload["rows"]["lion"]
    assert row["diverged"] + row["unfinished"] == 1
    assert "if the optimizer was not the cause" in workload["said"]


def test_quoted_numbers_in_json_lines_are_numbers(tmp_path):
    log = logs(tmp_path, "log.jsonl")
    plain = only(tmp_path)
    records = map(json.loads, log.read_text().splitlines())
    quoted = [json.dumps({name: str(x) for name, x in record.items()}) for record in records]
    log.write_text("\n".join(quoted).replace("{", "{ "))
    assert only(tmp_path) == plain


def test_a_row_without_a_step_is_not_dropped_in_silence(tmp_path):
    write(tmp_path, {"a.jsonl": '{"step": 1, "val_loss": 2}\n{"val_loss": 1}\n'})
    assert "a.jsonl:2: `val_loss` has no `step`" in only(tmp_path)["said"]


def trainer_state(losses, planned, closed=False, waited=None):
    history = [{"eval_loss": x, "step": 100 * i} for i, x in enumerate(losses, 1)]
    state = {"global_step": 100 * len(losses), "max_steps": planned, "log_history": history}
    if closed:
        history.append({"train_runtime": 60.0, "train_loss": 1.4, "step": state["global_step"]})
    if waited is not None:
        callback = {
            "args": {"early_stopping_patience": 2},
            "attributes": {"early_stopping_patience_counter": waited},
        }
        state["stateful_callbacks"] = {"EarlyStoppingCallback": callback}
    return json.dumps(state)


def stopped_early():
    """Lion is ahead on three seeds, and early stopping ends its other two far behind."""
    for label, seed, final in seeds(lion=0.9, count=5):
        if label == "lion" and seed > 2:
            yield label, seed, [x + NOISE[seed] for x in (1.6, 1.5, 1.55, 1.62)]
        else:
            yield label, seed, [final + 0.1 * i for i in range(5, -1, -1)]


@pytest.mark.parametrize(("waited", "lion"), [(2, (5, 0)), (1, (3, 2))])
def test_hugging_faces_early_stopping_finishes_a_run(tmp_path, waited, lion):
    for label, seed, losses in stopped_early():
        state = trainer_state(losses, 600, waited=waited if len(losses) < 6 else 0)
        write(
            tmp_path, {f"{label}-seed{seed}/checkpoint-{len(losses)}00/trainer_state.json": state}
        )
    workload = only(tmp_path)
    assert counts(workload) == {"adamw": (5, 0), "lion": lion}
    if waited == 2:
        assert workload["rows"]["lion"]["verdict"] == "inconclusive"
        assert loaded(tmp_path).runs.ended_by_patience.all()


@pytest.mark.parametrize(
    "settings",
    [
        {"patience": 2},
        {"callbacks": {"early_stopping": {"monitor": "val_loss", "patience": 2}}},
        {"callbacks": [{"class_path": "pl.EarlyStopping", "init_args": {"patience": 2}}]},
        {},
        {"scheduler": {"patience": 2}},
    ],
)
def test_early_stopping_is_seen_in_settings_or_in_the_curves(tmp_path, settings):
    runs = [
        ({"opt": label, "seed": seed, **settings}, csv("epoch,val_loss", enumerate(losses)))
        for label, seed, losses in stopped_early()
    ]
    workload = only(trainer_runs(tmp_path, runs))
    assert counts(workload) == {"adamw": (5, 0), "lion": (5, 0)}
    stated = bool(settings) and "scheduler" not in settings
    assert ("assumed" in workload["codes"]) != stated
    # Curves show it only of the runs that it ended, and settings show it of all.
    assert set(loaded(tmp_path).runs.ended_by_patience) == {True, stated}


def test_a_patience_that_was_not_used_up_excuses_nothing(tmp_path):
    runs = []
    for label, seed, final in seeds():
        steps = range(3 if label == "adamw" else 5 if seed == 0 else 9)
        log = csv("epoch,val_loss", falling(final, steps))
        runs.append(({"opt": label, "seed": seed, "patience": 100}, log))
    assert counts(only(trainer_runs(tmp_path, runs)))["lion"] == (2, 1)
    assert not loaded(tmp_path).runs.ended_by_patience.any()


@pytest.mark.parametrize("own", ["", "checkpoint-300/"])
def test_a_checkpoint_of_another_attempt_is_left_out(tmp_path, own):
    for label, seed, final in seeds():
        state = trainer_state([1.6, 1.4, final], 300, closed=not own)
        write(tmp_path, {f"{label}-seed{seed}/{own}trainer_state.json": state})
        if label == "lion":
            stale = trainer_state([1.0, 0.95, 0.9, 0.85, final - 0.4], 500)
            write(tmp_path, {f"lion-seed{seed}/checkpoint-500/trainer_state.json": stale})
    workload = only(tmp_path)
    assert means(workload) == pytest.approx({"adamw": 1.002467, "lion": 1.197533})
    assert workload["rows"]["lion"]["verdict"] == "worse"
    assert "checkpoint-500, which is from another attempt" in workload["said"]


def test_a_checkpoint_that_continues_a_run_counts_and_copies_do_not(tmp_path):
    files = {
        "a/trainer_state.json": trainer_state([1.6, 1.4], 200, closed=True),
        "a/checkpoint-300/trainer_state.json": trainer_state([1.6, 1.4, 1.1], 300),
        "a/last-checkpoint/trainer_state.json": trainer_state([1.6, 1.4], 200),
        "a/best_model/trainer_state.json": trainer_state([1.6], 200),
    }
    assert means(only(write(tmp_path, files))) == {"a": 1.1}


@pytest.mark.parametrize("header", ["epoch,train_loss,eval_loss", "step,loss,eval_loss"])
def test_the_last_epoch_counts_when_it_follows_an_evaluation(tmp_path, header):
    runs = []
    for label, seed, final in seeds(lion=1.1):
        rows = [(4, 1.9, 2.0), (9, 1.4, 1.5), (14, 1.1, 2.3 - final), (15, 0.9, final)]
        runs.append(({"opt": label, "seed": seed}, csv(header, rows)))
    workload = only(trainer_runs(tmp_path, runs))
    assert means(workload) == pytest.approx({"adamw": 1.002467, "lion": 1.097533})
    assert workload["rows"]["lion"]["verdict"] == "worse"
    assert "after its training" not in workload["said"]


@pytest.mark.parametrize("name", ["lr_base", "blr", "max_lr", "eta", "trust"])
def test_a_rate_under_another_name_tells_runs_apart(tmp_path, name):
    runs = []
    for label, rate, loss in (("adamw", 0.001, 1.0), ("adamw", 0.1, 1.5), ("lion", 0.001, 1.2)):
        for seed in range(3):
            settings = {"opt": label, "seed": seed, "lr": None, name: rate}
            runs.append((settings, epochs(loss + loss * NOISE[seed])))
    workload = only(trainer_runs(tmp_path, runs))
    first, second = f"adamw {name}=0.001", f"adamw {name}=0.1"
    assert counts(workload) == {first: (3, 0), second: (3, 0), "lion": (3, 0)}
    assert (workload["baseline"], workload["rows"]["lion"]["verdict"]) == (first, "worse")
    bases = {label: x.variant_of for label, x in loaded(tmp_path).optimizers.items()}
    assert bases == {first: "adamw", second: "adamw", "lion": None}


@pytest.mark.parametrize(
    ("labels", "base"),
    [
        (["lion lr=0.001", "lion lr=1e-3 sched=cosine"], "lion"),
        (["lion_lr0.001", "lion_lr3e-4", "lion"], "lion"),
        (["lion_0.001", "lion_1e-4"], "lion"),
        (["lr_0p01/my-lion", "lr_0p1/my-lion"], "my-lion"),
        (["lion (lr=0.1, wd=0)", "lion (lr=0.3, wd=0)"], "lion"),
        (["lion_1", "lion_2"], None),
        (["lion_v0.1", "lion_v0.2"], None),
        (["lion_lr0.1", "lion8bit_lr0.3"], None),
    ],
)
def test_the_settings_of_a_sweep_are_seen_in_labels(labels, base):
    assert swept([*labels, "adamw_lr0.001"]) == (dict.fromkeys(labels, base) if base else {})


@pytest.mark.parametrize(
    ("setting", "adamw", "lion"),
    [
        ("data_dir", "/data/imagenet", "/data/imagenette"),
        ("data", "coco.yaml", "coco8.yaml"),
        ("data_path", "/full/cifar/train", "/subset/cifar/train"),
        ("train_file", "c4.json", "wiki.json"),
        ("data.root", "a", "b"),
    ],
)
def test_runs_on_other_data_are_compared_apart_unless_joined(tmp_path, setting, adamw, lion):
    data = {"adamw": adamw, "lion": lion}
    runs = [({"opt": x, "seed": i, setting: data[x]}, epochs(final)) for x, i, final in seeds()]
    workloads = compared(trainer_runs(tmp_path, runs))
    assert sorted(list(x["rows"]) for x in workloads) == [["adamw"], ["lion"]]
    assert f"{adamw} and {lion}" in workloads[0]["said"]
    assert f"`--rename {setting}=same_data`" in workloads[0]["said"]
    joined = only(tmp_path, "--rename", f"{setting}=same_data")
    assert joined["rows"]["lion"]["verdict"] == "worse"


@pytest.mark.parametrize("place", ["/scratch/{label}{seed}/imagenet", "/data/imagenet{slash}"])
def test_one_data_set_in_each_jobs_own_folder_is_one_workload(tmp_path, place):
    runs = []
    for label, seed, final in seeds():
        folder = place.format(label=label, seed=seed, slash="/" if label == "lion" else "")
        runs.append(({"opt": label, "seed": seed, "data_dir": folder}, epochs(final)))
    assert only(trainer_runs(tmp_path, runs))["rows"]["lion"]["verdict"] == "worse"


@pytest.mark.parametrize("column", ["dataset", "data", "task", "model"])
@pytest.mark.parametrize("one_table", [True, False])
def test_a_column_that_names_other_data_keeps_runs_apart(tmp_path, column, one_table):
    data = {"adamw": "cifar", "lion": "mnist"}
    rows = [(x, seed, data[x], 1, final) for x, seed, final in seeds()]
    if one_table:
        write(tmp_path, {"a.csv": csv(f"optimizer,seed,{column},step,val_loss", rows)})
    for label, seed, *row in [] if one_table else rows:
        write(tmp_path, {f"{label}_seed{seed}.csv": csv(f"{column},step,val_loss", [row])})
    found = {x["name"]: list(x["rows"]) for x in compared(tmp_path)}
    assert found == {"cifar": ["adamw"], "mnist": ["lion"]}
    assert list(only(tmp_path, "--rename", f"{column}=same_data")["rows"]) == ["adamw", "lion"]
