"""A small made-up folder in the form of each tool's logs, and of each way to misread one.

In most, adamw ends at 2.10, 2.12 and 2.08, and lion at 2.00, 2.03 and 1.97.
"""

import decimal
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from analysis.studies import optbench
from logs.reading import CASES, compared, only, refusal
from scipy import stats

ADAMW, LION = [2.10, 2.12, 2.08], [2.00, 2.03, 1.97]
EPOCH = ["--rename", "epoch=step"]
ALGOPERF = ["--rename", "global_step=step", "--rename", "score=train_seconds"]
# The metric, lion's last step, the files that a shell's glob would name, and options for them.
USUAL = {
    "algoperf": ("validation/loss", None, "logs/*/*/*/*/eval_measurements.csv", ALGOPERF),
    "clock_restarts_on_resume": ("val_loss", 4, "log.csv", EPOCH),
    "hf_trainer": ("eval_loss", 400, "out/*/trainer_state.json", ["--metric", "eval_loss"]),
    "jsonl": ("test_loss", 3, "*/seed*/log.txt", [*EPOCH, "--metric", "test_loss"]),
    "keras": ("val_loss", 3, "*.csv", EPOCH),
    "keras_val_columns_all_nan": ("loss", 3, "log.csv", EPOCH),
    "lightning": ("val_loss", 479, "logs/*/version_*/metrics.csv", []),
    "long_form_tags_mixed": ("val_loss", 479, "log.csv", []),
    "mlflow": ("val_loss", 3, "mlruns", []),
    "modded_nanogpt": ("val_loss", 300, "results/*/*.txt", []),
    "resume_repeats_steps": ("val_loss", 4, "log.csv", EPOCH),
    "tensorboard_csv": ("val_loss", 400, "run-*.csv", []),
    "tensorboard_events": ("val/loss", 400, "runs/*/*/events.*", ["--metric", "val/loss"]),
    "test_row_counts_as_diverged": ("val_loss", 479, "log.csv", []),
    "timm": ("eval_loss", 3, "output/train/*/summary.csv", EPOCH),
    "wandb": ("val/loss", 400, "wandb_export.csv", []),
    "wide_export_padding": ("val_loss", 400, "log.csv", []),
}


@pytest.mark.parametrize("named", ["folder", "files"])
@pytest.mark.parametrize("case", USUAL)
def test_each_case_gives_its_right_result(case, named):
    metric, steps, glob, options = USUAL[case]
    files = [*sorted((CASES / case).glob(glob)), *options]
    workload = only(*([CASES / case] if named == "folder" else files))
    adamw, lion = workload["rows"].values()
    unpaired = case == "modded_nanogpt"
    test = (
        stats.ttest_ind(LION, ADAMW, equal_var=False) if unpaired else stats.ttest_rel(LION, ADAMW)
    )
    assert (workload["metric"], list(workload["rows"])) == (metric, ["adamw", "lion"])
    found = (adamw["mean"], adamw["sd"], lion["mean"], lion["sd"], lion["p"], *lion["delta_ci"])
    right = (2.1, 0.02, 2.0, 0.03, test.pvalue, *test.confidence_interval())
    assert found == pytest.approx(right, rel=1e-4)
    assert (lion["seeds"], lion["diverged"], lion["verdict"]) == (3, 0, "better")
    assert lion["test"] == ("welch" if unpaired else "paired")
    assert steps in (None, lion["steps"])
    assert "changes nothing" not in workload["said"]


@pytest.mark.parametrize(
    ("case", "metric", "unit"),
    [
        ("goal_guessed_backwards", "eval_top1", 1),
        ("goal_guessed_backwards", "test_acc1", 1),
        ("goal_guessed_backwards", "metrics/mAP50(B)", 0.01),
        ("jsonl", "test_acc1", 1),
        ("timm", "eval_top1", 1),
    ],
)
def test_a_higher_score_is_better(case, metric, unit):
    workload = only(CASES / case, "--metric", metric)
    adamw, lion = workload["rows"].values()
    assert (adamw["mean"], lion["mean"]) == pytest.approx((70 * unit, 75 * unit))
    assert (lion["verdict"], round(lion["p"], 3)) == ("better", 0.013)
    assert "assumed_goal" not in workload["codes"]


@pytest.mark.parametrize("file", ["top1.csv", "errrate.csv"])
def test_top_1_and_one_minus_accuracy_have_their_directions(file):
    assert only(CASES / "guessed_goal" / file)["rows"]["r"]["verdict"] == "better"


def test_an_unknown_direction_gives_no_verdict_and_the_summary_says_why():
    workload = only(CASES / "guessed_goal/top1.csv", "--rename", "val_top1=quality")
    assert (workload["goal"], workload["codes"][0]) == ("min", "assumed_goal")
    assert "nothing says whether quality should be high or low" in workload["summary"]


def test_algoperf_is_timed_to_its_targets_and_scored():
    logs, targets = CASES / "algoperf", CASES / "algoperf/targets.csv"
    workload = only(logs, "--targets", targets)
    adamw, lion = workload["rows"].values()
    assert (workload["name"], adamw["seconds_to_target"], lion["seconds_to_target"]) == (
        "toy",
        203,
        103,
    )
    assert (adamw["diverged_trials"], lion["diverged_trials"]) == (0, 1)
    scores = json.loads(optbench("score", logs, "--targets", targets, "--format", "json")[1])
    assert [(x["optimizer"], x["times"]["toy"]) for x in scores["scores"]] == [
        ("lion", 103),
        ("adamw", 203),
    ]


def test_the_parts_of_a_clock_that_restarts_are_added_up():
    workload = only(CASES / "clock_restarts_on_resume", "--rename", "time=train_seconds")
    adamw, lion = workload["rows"].values()
    assert (adamw["seconds_to_target"], lion["seconds_to_target"]) == (91, 122)
    assert lion["step_seconds"] == pytest.approx(40.5)
    assert "clock of lion starts again" in workload["warnings"][0]["message"]


def test_a_column_that_never_has_a_value_is_named():
    folder = CASES / "keras_val_columns_all_nan"
    assert "`val_loss` never has a value" in only(folder)["warnings"][0]["message"]
    assert "never has a value" in refusal(folder, "--metric", "val_loss")


def test_padding_is_a_shorter_run():
    workload = only(CASES / "wide_export_padding")
    assert workload["rows"]["adamw"]["steps"] == 500
    assert "mixed_conditions" in workload["codes"]


def test_a_nan_loss_under_another_name_is_a_divergence_and_a_nan_term_is_none(tmp_path):
    log = CASES / "nan_loss_under_other_name/log.csv"
    workload = only(log, "--metric", "val/accuracy")
    lion = workload["rows"]["lion"]
    assert (lion["diverged"], lion["mean"], lion["sd"]) == pytest.approx((1, 0.76, 0.01414), 1e-3)
    assert "diverged" in workload["codes"]
    terms = ["--rename", "val/loss=val/cls_loss", "--rename", "train/loss=train/box_loss"]
    assert only(log, "--metric", "val/accuracy", *terms)["rows"]["lion"]["diverged"] == 0


@pytest.mark.parametrize(("file", "line"), [("quote.csv", 41), ("quote2.csv", 26)])
def test_an_open_quote_is_named_by_its_line(file, line):
    assert f"{file}:{line}: has a quote that is not closed" in refusal(CASES / "open_quote" / file)


def test_a_note_may_have_several_lines(tmp_path):
    text = (CASES / "open_quote/quote.csv").read_text()
    (tmp_path / "log.csv").write_text(text.replace('"restarted here', '"restarted,\nsee 3.1"'))
    assert only(tmp_path)["rows"]["fast"]["seeds"] == 5


TABLE = pd.DataFrame(
    {"optimizer": label, "seed": seed, "step": step, "val_loss": floor + seed / 8 - step / 4}
    for label, floor in (("a", 3), ("b", 2))
    for seed in range(3)
    for step in range(5)
)


def _with(column, values):
    table = pa.Table.from_pandas(TABLE)
    return table.set_column(table.column_names.index(column), column, values)


def _a_file_for_each_run(path):
    path.mkdir()
    for (label, seed), rows in TABLE.groupby(["optimizer", "seed"]):
        rows.set_axis(pd.RangeIndex(5, name="step")).drop(columns="step").to_parquet(
            path / f"{label}{seed}.parquet"
        )


PARQUET = {
    "categories": TABLE.astype(dict.fromkeys(["optimizer", "seed", "step"], "category")).to_parquet,
    "small types": TABLE.astype({"val_loss": "float16", "seed": "uint8"}).to_parquet,
    "an index": TABLE.set_index(["optimizer", "seed", "step"]).to_parquet,
    "an index that is a range": _a_file_for_each_run,
    "decimals": lambda path: pq.write_table(
        _with("val_loss", pa.array(map(decimal.Decimal, TABLE.val_loss))), path
    ),
    "bytes": lambda path: pq.write_table(
        _with("optimizer", pa.array(TABLE.optimizer).cast("binary")), path
    ),
    "partitioned by seed": lambda path: TABLE.to_parquet(path, partition_cols=["seed"]),
    "partitioned twice": lambda path: TABLE.to_parquet(path, partition_cols=["optimizer", "seed"]),
}


@pytest.mark.parametrize("form", PARQUET)
def test_every_form_of_parquet_reads_like_the_csv(tmp_path, form):
    TABLE.to_csv(tmp_path / "log.csv", index=False)
    PARQUET[form](path := tmp_path / "log.parquet")
    right = only(tmp_path / "log.csv")["rows"]
    assert right["b"]["mean"] == 1.125
    assert only(path)["rows"] == right
    assert only(*sorted(path.rglob("*.parquet")) or [path])["rows"] == right


def test_nan_in_parquet_is_a_divergence_as_in_csv(tmp_path):
    losses = np.where((TABLE.optimizer == "b") & (TABLE.step > 2), np.nan, TABLE.val_loss)
    pq.write_table(_with("val_loss", pa.array(losses, from_pandas=False)), tmp_path / "a.parquet")
    assert only(tmp_path / "a.parquet")["rows"]["b"]["diverged"] == 3


def test_nan_in_parquet_may_also_mean_not_logged(tmp_path):
    training = TABLE.rename(columns={"val_loss": "train_loss"})
    columns = pd.concat([TABLE, training, training.assign(step=training.step + 0.5)])
    table = pa.table(
        {name: pa.array(columns[name].to_numpy(), from_pandas=False) for name in columns}
    )
    pq.write_table(table, tmp_path / "a.parquet")
    assert only(tmp_path / "a.parquet")["rows"]["b"]["mean"] == 1.125


def test_two_tools_share_a_table_once_their_metrics_have_one_name(tmp_path):
    shutil.copytree(CASES / "hf_trainer/out", tmp_path / "ours")
    for path in list((tmp_path / "ours").iterdir()):
        shutil.move(path, path.with_name(path.name.replace("adamw", "sgd").replace("lion", "muon")))
    shutil.copytree(CASES / "keras", tmp_path / "ours", dirs_exist_ok=True)
    (workload,) = compared(tmp_path, "--rename", "eval_loss=val_loss")
    assert [row["mean"] for row in workload["rows"].values()] == pytest.approx([2.1, 2.1, 2, 2])
