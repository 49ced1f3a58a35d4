"""Each format as it is really saved, with its traps, and damaged."""

import json
import pickle
import re
import shutil

import numpy as np
import pytest
from analysis.studies import optbench
from hypothesis import given, settings
from hypothesis import strategies as st
from logs.reading import CASES, curve, means, only, refusal, write

from optbench.common.metrics import guess_goal
from optbench.logs import resumes

TABLES = ["algoperf", "keras", "lightning", "tensorboard_csv", "timm", "wandb"]
TEXTS = [*TABLES, "hf_trainer", "jsonl", "mlflow", "modded_nanogpt"]


def _header(change):
    return lambda text: re.sub(r"(?m)^[a-zA-Z\"].*[a-z].*$", lambda m: change(m[0]), text)


ANY_TEXT = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "no last line end": str.rstrip,
    "empty lines": lambda text: text.replace("\n", "\n\n"),
}
ANY_TABLE = {
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "capitals": _header(str.upper),
    "padded": lambda text: text.replace(",", ",   "),
    "title": lambda text: "Loss per epoch, second try\n\n" + text,
    "Windows-1252": lambda text: f"Résumé ± 1\n{text}".encode("cp1252"),
    "empty rows": lambda text: text.replace("\n", "\n,,\n"),
}
VARIANTS = [(case, name) for case in TEXTS for name in ANY_TEXT]
VARIANTS += [(case, name) for case in TABLES for name in ANY_TABLE]
VARIANTS += [(case, name) for case in ("jsonl", "modded_nanogpt") for name in ("title", "upper")]


def _logs(folder):
    files = sorted(x for x in folder.rglob("*") if x.is_file() and x.name != "targets.csv")
    return [x for x in files if x.suffix in (".csv", ".json", ".txt") or "metrics" in x.parts]


@pytest.mark.parametrize(("case", "variant"), VARIANTS)
def test_every_way_of_saving_a_format_gives_the_same_result(tmp_path, case, variant):
    change = {**ANY_TEXT, **ANY_TABLE, "upper": str.upper}[variant]
    for path in _logs(shutil.copytree(CASES / case, tmp_path / case)):
        write(path.parent, {path.name: change(path.read_text())})
    workload = only(tmp_path / case)
    rows = {label.lower(): row for label, row in workload["rows"].items()}
    assert [(x, row["seeds"]) for x, row in rows.items()] == [("adamw", 3), ("lion", 3)]
    assert [row["mean"] for row in rows.values()] == pytest.approx([2.1, 2.0])
    assert "left_out" not in workload["codes"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"step,loss,note\n1,2,\x81\x8d\n", "is not a text"),
        ("a.csv", 'step,loss,note\n1,2,"a\n2,1,\n', "a.csv:2: has a quote"),
        ("a.csv", "step,loss\n1,2\n2,1,5\n", "a.csv:3: has 3 cells, but the header has 2"),
        ("a.csv", "step,loss\n1,2,5\n2,1,5\n", "a.csv:2: has 3 cells, but the header has 2"),
        ("a.csv", "step,loss\n1,2\nTotal,2\n", "a.csv:3: `step` is `Total`"),
        ("a.csv", "update,loss\n1,2\n", "--rename update=step"),
        ("a.csv", "method,step,loss\nx,1,2\ny,1,3\n", "--rename method=optimizer"),
        ("a.csv", "Relative Time,a - loss\n1.5,2\n", "counts no steps"),
        (
            "a.jsonl",
            '{"step": 1, "loss": 2}\n{"step": 2, "lo\n{"step": 3}\n',
            "a.jsonl:2: is not JSON",
        ),
        ("a.txt", "step:1/2 val_loss:2.x train_time:1s\n", "a.txt:1: `val_loss` is `2.x`"),
        ("a.log", "Epoch 1, loss: 2.5\n", "in no known format"),
        ("a.csv", "fold,step,loss\n0,1,2\n0,2,1\n1,1,3\n1,2,2\n", "while `fold` changes"),
        ("a.txt", "epoch val_loss\n1 2.5\n", "only spaces"),
        ("a.csv", "step,loss\n", "has no row"),
        ("a.wandb", b"\0", "export the chart"),
        ("trainer_state.json", "{", "is not JSON with a `log_history`"),
        ("events.out.tfevents.1", b"\1" * 40, "damaged event file"),
        ("mlflow.db", b"SQLite format 3\0" + b"\1" * 200, "not a database of MLflow's"),
    ],
)
def test_a_log_that_cannot_be_read_is_named(tmp_path, name, content, message):
    write(tmp_path, {f"bad/{name}": content})
    assert message in refusal(tmp_path / "bad" / name)
    assert message in refusal(tmp_path)
    (warning,) = [
        x
        for x in only(write(tmp_path, {"good.csv": curve(1)}))["warnings"]
        if x["code"] == "left_out"
    ]
    assert message in warning["message"] and name in warning["message"]


class _Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def test_what_lies_beside_the_logs_is_ignored(tmp_path, drawn, unpainted):
    run = shutil.copytree(CASES / "hf_trainer/out", tmp_path / "out") / "lion-seed0"
    beside = {
        **dict.fromkeys(["training_args.bin", "last.ckpt", "a.pkl"], pickle.dumps(_Trap())),
        "runs/Jan01_12-00-00_box/metrics.csv": curve(7),
        "../notes.txt": "def train(model, step, rate):\n    pass\n",
        "../labels.csv": "image,label\na.png,3\n",
        "../train.jsonl": '{"text": "step 1"}\n',
        "../.ipynb_checkpoints/log.csv": curve(8),
    }
    (write(run, beside).parent / "latest").symlink_to(run)
    assert optbench("compare", tmp_path, "--out", tmp_path)[0] == 0
    workload = only(tmp_path)
    assert (means(workload), workload["warnings"]) == ({"adamw": 2.1, "lion": 2.0}, [])


def test_a_folder_without_logs_is_refused(tmp_path):
    assert "no study here, and no log" in refusal(write(tmp_path, {"a.txt": "hello"}))


@pytest.mark.parametrize(
    ("rows", "final"),
    [
        ("100,3 200,2 300,9 200,2.5 300,1", 1),
        ("100,3 200,2 300,9 400,9 200,2.5 300,1", 1),  # the largest step was abandoned
        ("100,3 200,2 300,1 300,0.5", 1),  # the best model, evaluated at the last step
        ("100,3 200,2 300,1 301,0.5", 1),  # the same under Lightning
        ("100,3 200,2 300,1 0,0.5", 1),  # the same without a step
        ("100,3 200,2 300,1 200,0.5", 1),  # the same at its own step
        ("100,9 200,9 300,9 100,3 200,2 300,1", 1),
    ],
)
def test_the_end_of_training_counts_and_the_rest_is_pointed_out(tmp_path, rows, final):
    workload = only(write(tmp_path, {"a.csv": "step,val_loss\n" + rows.replace(" ", "\n")}))
    assert (workload["rows"]["a"]["mean"], workload["rows"]["a"]["steps"]) == (final, 300)
    assert "assumed" in workload["codes"]


def test_resumes_leave_the_curve_of_an_unbroken_run():
    random = np.random.default_rng(0)
    for _ in range(200):
        steps, values, start = [], [], 0
        for _ in range(random.integers(4)):
            end = random.integers(start, 20)
            saved = random.integers(start, min(end, 17) + 1)
            steps += range(start, end)
            values += [x if x < saved else -1 for x in range(start, end)]
            start = saved
        steps, values = (np.array([*x, *range(start, 20)], float) for x in (steps, values))
        assert list(values[resumes.kept_entries(10 * steps, values).kept]) == list(range(20))


def _state(*history, planned=2):
    return json.dumps(
        {"global_step": history[-1]["step"], "max_steps": planned, "log_history": history}
    )


def _lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("files", "metric"),
    [
        ({"a.csv": "epoch,loss\n0,3\nepoch,lr,loss\n1,0.1,1.5\n"}, "loss"),
        ({"a.csv": "epoch,loss,lr\n0,3,0.1\n1,1.5,0.1\n2,1"}, "loss"),  # it is being written
        ({"a.csv": "epoch,loss\n0,3.25\n1,1.5\n2,0"}, "loss"),
        ({"a.csv": ",loss,val_loss\n0,3,3\n1,1,1.5\n"}, "val_loss"),
        ({"a.csv": "step,loss\n0,3\n0,2\n0,1.5\n"}, "loss"),
        ({"a.csv": "epoch,val_loss\n1,nan\n2,3\n3,nan\n4,1.5\n5,nan\n"}, "val_loss"),
        ({"a.csv": "epoch,val_loss\n1,0\n2,3\n3,0\n4,1.5\n5,0\n"}, "val_loss"),
        ({"a.csv": "step,tag,value\n1,loss/val,1.5\n1,loss/train,3\n2,acc,9\n"}, "loss/val"),
        ({"a.csv": "step,split,loss\n1,val,1.5\n1,train,3\n2,train,2\n"}, "val_loss"),
        ({"a/train.csv": "step,loss\n2,3\n", "a/val.csv": "step,loss\n1,1.5\n"}, "val_loss"),
        ({"a/log.txt": _lines({"_step": 1, "val": {"loss": 1.5}, "x": [1]}) + '{"_st'}, "val/loss"),
        (
            {  # `iter` starts again in each epoch
                "a.log.json": _lines(
                    *(
                        {"mode": "train", "epoch": e, "iter": i, "loss": 9}
                        for e in (1, 2)
                        for i in (5, 10)
                    ),
                    {"mode": "val", "epoch": 2, "iter": 3, "loss": 1.5},
                )
            },
            "val_loss",
        ),
    ],
)
def test_other_shapes_of_table(tmp_path, files, metric):
    workload = only(write(tmp_path, files))
    assert (workload["metric"], *means(workload).values()) == (metric, 1.5)


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("a.csv", "epoch,val_loss,val_acc\n0,2,0.5\n1,nan,0.1\n"),
        ("a.csv", "epoch,val_loss,val_acc\n0,2,0.5\n1,,0.1\n"),
        ("a.csv", "epoch,val_loss,val_acc\n0,nan,0.1\n1,nan,0.1\n"),
        ("a.csv", "epoch,val_loss,val_acc\n0,3,\n1,nan,\n2,2,0.5\n3,nan,\n4,nan,0.1\n"),
        (
            "a/trainer_state.json",
            _state(
                {"loss": 2, "step": 1},
                {"loss": 0.0, "grad_norm": np.nan, "val_acc": 0.1, "step": 2},
            ),
        ),
        ("a.csv", "step,train_loss,val_acc\n0,2,\n1,,0.5\n2,nan,\n3,,0.1\n"),
        (
            "a.jsonl",
            _lines(
                *({"epoch": i, "val_loss": x, "val_acc": 0.1} for i, x in enumerate([2, np.nan]))
            ),
        ),
    ],
)
def test_a_lost_loss_is_a_divergence_whatever_is_compared(tmp_path, name, log):
    write(tmp_path, {name: log, "b.csv": "epoch,val_loss,val_acc\n0,2,0.5\n1,1,0.6\n"})
    rows = only(tmp_path, "--metric", "val_acc")["rows"]
    assert (rows["a"]["diverged"], rows["b"]["diverged"]) == (1, 0)


def test_a_run_that_was_killed_during_an_evaluation_is_unfinished(tmp_path):
    start = "step,loss,val_loss\n1,3,\n1,,3\n2,2,\n"
    logs = {f"a_seed{seed}.csv": start + f"2,,2.{seed}\n" * bool(seed) for seed in range(3)}
    row = only(write(tmp_path, logs))["rows"]["a"]
    assert (row["seeds"], row["unfinished"], row["diverged"]) == (2, 1, 0)


def test_a_log_that_says_how_its_run_ended_is_believed(tmp_path):
    first, second = ({"eval_loss": 3 - step, "step": step} for step in (1, 2))
    states = {
        **dict.fromkeys(["a-seed0", "a-seed1"], _state(first, second)),
        "a-seed2": _state(first, {"train_runtime": 1, "step": 1}),  # early stopping
        **dict.fromkeys(["b-seed0", "b-seed1"], _state(first)),
    }
    write(tmp_path, {f"{name}/trainer_state.json": state for name, state in states.items()})
    rows = only(tmp_path)["rows"].values()
    assert [(row["seeds"], row["unfinished"]) for row in rows] == [(3, 0), (0, 2)]
    alone = only(tmp_path / "b-seed0")
    assert "before the planned end" in alone["warnings"][0]["message"]


def test_a_training_loss_is_not_compared_in_silence(tmp_path):
    workload = only(write(tmp_path, {"a.csv": "iter,loss,accuracy/top1\n1,2,50\n"}))
    assert "`--metric` can choose accuracy/top1" in workload["said"]


def test_ultralytics_clock_is_read_and_durations_are_no_clock(tmp_path):
    def log(*times):
        rows = "".join(f"{i},{time},0.{i}\n" for i, time in enumerate(times, 1))
        return write(tmp_path, {"results.csv": "  epoch,  time,  metrics/mAP50(B)\n" + rows})

    (row,) = only(log(10, 20, 10, 20))["rows"].values()
    assert (row["mean"], row["train_seconds"]) == (0.4, 40)
    (row,) = only(log(10, 9, 11, 10, 12, 9))["rows"].values()
    assert row["train_seconds"] is None


def test_a_mean_of_grouped_runs_in_wandb_is_pointed_out(tmp_path):
    write(
        tmp_path, {"a.csv": '"Step","x - loss","x - loss__MIN","x - loss__MAX"\n"1","2","1","3"\n'}
    )
    assert "is a mean over runs" in only(tmp_path)["said"]


def test_an_event_file_that_is_still_being_written_is_read(tmp_path):
    (events,) = (CASES / "tensorboard_events/runs/adamw/seed0").iterdir()
    write(tmp_path, {f"a/{events.name}": events.read_bytes() + events.read_bytes()[:20]})
    assert means(only(tmp_path)) == {"a": 2.1}


def test_usual_names_have_their_directions():
    higher = "top-1 eval_top5 acc@1 valAcc mAP50-95 AP50 macro_F1 BLEU4 rougeL mIoU neg_mae R2"
    lower = (
        "top1_error err5 error_rate 1-accuracy val/ppl perplexity WER valloss 1_step_mse neg_loss"
    )
    assert {guess_goal(name) for name in higher.split()} == {"max"}
    assert {guess_goal(name) for name in lower.split()} == {"min"}
    assert {
        guess_goal(name) for name in ("value", "neg_log_likelihood", "top_eigenvalue", "dice_ce")
    } == {None}


PIECES = [*(c.encode() for c in ',;\t\n\r"-.e0 9{}[]:/'), b"\0", b"\xff", b"nan", b"NaN", b"1e999"]
PIECES += [b"step", b"epoch", b"seed", b"run", b"value", b"tag", b"null", b"true", b"9" * 400]


@pytest.mark.slow
@pytest.mark.parametrize("case", [*TEXTS, "tensorboard_events"])
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    pick=st.integers(0, 99),
    edits=st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from([b"", *PIECES])),
        min_size=1,
        max_size=4,
    ),
)
def test_a_mangled_file_gives_a_result_or_a_clean_refusal(tmp_path_factory, case, pick, edits):
    folder = shutil.copytree(CASES / case, tmp_path_factory.mktemp("mangled") / case)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    content = (path := files[pick % len(files)]).read_bytes()
    for place, length, piece in edits:
        start = int(place * len(content))
        content = content[:start] + piece + content[start + length :]
    path.write_bytes(content)
    status, out, err = optbench("compare", folder, "--format", "json")
    assert (status == 0 and out) or (status == 2 and "error: " in err)
