import numpy as np
import pandas as pd
import pytest
from analysis.studies import answer, optbench, sound, study
from hypothesis import given, settings
from hypothesis import strategies as st

from optbench.analysis.comparison import compare
from optbench.common.errors import InputError

TABLE = pd.DataFrame(
    {"optimizer": label, "seed": seed, "step": step, "val_loss": round(loss, 4)}
    for label, floor in (("adam", 2.0), ("münz", 1.5))
    for seed in range(3)
    for step in (0, 500, 1000)
    for loss in [floor + (1000 - step) / 999 + 0.0101 * floor * seed]
)
CLEAN = TABLE.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")
SAVED = {
    "semicolons and decimal commas": GERMAN.encode(),
    "thousands dots": GERMAN.replace(";1000;", ";1.000;").encode(),
    "thousands commas": CLEAN.replace(",1000,", ',"1,000",').encode(),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=",").encode(),
    "tabs": TABLE.to_csv(index=False, sep="\t").encode(),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "header case": ("Optimizer, Seed ,STEP,Val Loss\n" + "".join(LINES)).encode(),
    "title": ("sep=,\nOne optimizer, another, and more,,,,\n\n" + CLEAN).encode(),
    "blank rows": CLEAN.replace("\nmünz", "\n\n,,,\nmünz").encode(),
    "reversed": "".join([HEADER, *LINES[::-1]]).encode(),
    "pasted twice": (CLEAN + CLEAN).encode(),
    "index column": TABLE.to_csv().encode(),
    "seeds as floats": TABLE.astype({"seed": float}).to_csv(index=False).encode(),
    "parquet": TABLE.to_parquet(),
    "parquet with an index": TABLE.set_index(["optimizer", "step"]).to_parquet(),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "logs.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return answer(path, **options)

    return read


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_result(read, form):
    clean = read(CLEAN, baseline="adam")
    assert clean["rows"]["münz"]["mean"] == pytest.approx(1.51515, abs=1e-4)
    assert clean["rows"]["münz"]["steps_to_target"] == 500
    assert read(SAVED[form], baseline="adam") == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (CLEAN.replace("step", "update"), "seed, update, val_loss(?s:.*)update=step"),
        (CLEAN.replace("seed", "run_number"), "csv:5: `adam` has step 0 twice.*run_number"),
        (CLEAN + "adam,0,1500,1,5\n", "csv:20: has 5 cells"),
        (CLEAN + "adam,0,1500,oops\n", "csv:20: `val_loss` is `oops`"),
        (CLEAN + 'adam,0,1500,"1,5"\n', "csv:20: .* decimal mark"),
        (CLEAN + ",0,1500,1.5\n", "csv:20: `optimizer` is empty"),
        (CLEAN + "adam,0,,1.5\n", "csv:20: `step`"),
        ('optimizer,step,value\na,1,"1,234"\n', "decimal mark or separate thousands"),
        ("optimizer,step,Value,value\na,1,1,2\n", "two columns are called `value`"),
        ("optimizer,step,val_acc,test_acc\na,1,1,2\n", "--metric"),
        (CLEAN + "Total,6,9000,41.5\n", "csv:20: `Total` looks like a summary"),
        (CLEAN + "\0\0\n", "csv:20: holds a NUL"),
        (b"PK\x03\x04", "save a spreadsheet as CSV"),
        (TABLE.to_parquet()[:-20], "damaged Parquet"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_what_is_ambiguous_or_broken_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_labels_that_differ_only_in_case_are_pointed_out(tmp_path):
    (tmp_path / "logs.csv").write_text(CLEAN.replace("adam", "ADAM", 1), "utf-8")
    assert (
        "'ADAM' and 'adam' count as two optimizers" in optbench("compare", tmp_path / "logs.csv")[2]
    )


def test_labels_stay_text(read):
    labels = ["NA", "null", "007", "1e-3", "#1"]
    content = "optimizer,step,value\n" + "".join(f"{label},1,0.5\n" for label in labels)
    assert list(read(content)["rows"]) == labels


@pytest.mark.parametrize("ending", ["nan", "inf", "-inf", "", "#NUM!"])
def test_a_run_that_ends_without_a_finite_value_diverged(read, ending):
    row = read("".join([HEADER, *LINES[:-1], f"münz,2,1000,{ending}\n"]))["rows"]["münz"]
    assert (row["seeds"], row["diverged"]) == (3, 1)
    assert row["mean"] == pytest.approx(1.5076, abs=1e-4)


def test_a_loss_that_was_never_logged_is_no_divergence(read):
    assert read(TABLE.assign(test_loss="nan").to_csv(index=False)) == read(CLEAN)


def test_a_loss_that_only_some_runs_log_is_no_divergence(read):
    some = TABLE.val_loss.where((TABLE.seed == 0) & (TABLE.optimizer == "adam"))
    assert read(TABLE.assign(test_loss=some).to_csv(index=False, na_rep="nan")) == read(CLEAN)


def test_a_column_of_notes_called_tag_names_no_metrics(read):
    notes = TABLE.step.map({0: "", 500: "best", 1000: "final"})
    noted = TABLE.rename(columns={"val_loss": "value"}).assign(tag=notes)
    assert read(noted.to_csv(index=False), goal="min")["rows"] == read(CLEAN)["rows"]


def test_a_run_cut_short_is_not_averaged_with_finished_ones(read):
    workload = read("".join([HEADER, *LINES[:-1]]))
    assert (workload["rows"]["münz"]["seeds"], workload["rows"]["münz"]["unfinished"]) == (2, 1)
    assert "unfinished" in [warning["code"] for warning in workload["warnings"]]


def test_unlike_lengths_are_reported(read):
    shorter = TABLE[(TABLE.optimizer == "adam") | (TABLE.step < 1000)].to_csv(index=False)
    assert [warning["code"] for warning in read(shorter)["warnings"]] == ["mixed_conditions"]
    assert read(CLEAN)["warnings"] == []


def test_training_and_validation_figures_may_be_on_separate_rows(read):
    training = TABLE.rename(columns={"val_loss": "train_loss"})
    sparse = pd.concat([TABLE, training, training.assign(step=training.step + 7)])
    assert read(sparse.to_csv(index=False)) == read(CLEAN)


def test_each_seed_keeps_its_best_trial(read):
    worse = TABLE.assign(trial=1, val_loss=TABLE.val_loss + 1)
    workload = read(pd.concat([worse, TABLE.assign(trial=2)]).to_csv(index=False))
    assert workload["rows"]["adam"]["mean"] == read(CLEAN)["rows"]["adam"]["mean"]
    assert [warning["code"] for warning in workload["warnings"]] == ["best_of_trials"]


def test_the_goal_follows_the_metrics_name(read):
    workload = read(CLEAN.replace("val_loss", "Top1 Accuracy"))
    assert (workload["goal"], workload["rows"]["münz"]["verdict"]) == ("max", "worse")


def test_a_file_for_each_optimizer_joins(tmp_path):
    for label, rows in TABLE.groupby("optimizer"):
        rows.to_csv(tmp_path / f"{label}.csv", index=False)
    rows = answer(tmp_path / "adam.csv", tmp_path / "münz.csv")["rows"]
    assert rows["münz"]["verdict"] == "better"


def test_our_own_metrics_file_reads_as_outside_logs(tmp_path):
    ours = answer(study(sound(), tmp_path))["rows"]["muon"]
    theirs = answer(tmp_path / "metrics.parquet")["rows"]["muon"]
    for name in ("seeds", "mean", "delta_ci", "p", "steps_to_target", "trials"):
        assert theirs[name] == ours[name]


def test_equal_optimizers_seldom_get_a_verdict_through_compare(tmp_path):
    index = pd.MultiIndex.from_product(
        [range(20), list("abc"), range(5), [10]], names=["workload", "optimizer", "seed", "step"]
    )
    losses = np.random.default_rng(0).normal(2, 0.01, len(index))
    pd.DataFrame({"val_loss": losses}, index).to_csv(tmp_path / "null.csv")
    frame = compare(tmp_path / "null.csv").to_frame()
    assert frame[frame.verdict.isin(["better", "worse"])].workload.nunique() <= 2


PIECES = [*(c.encode() for c in ',;\t\n\r"-.eE0 9'), b"\0", b"\xff", b"nan", b"1e999", b"1e300"]
PIECES += [b"trial", b"eval", b"phase", b"workload", b"run", b"train_seconds", b"\xef\xbb\xbf"]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    form=st.sampled_from(["tabs", "semicolons and decimal commas", "index column", "parquet"]),
    edits=st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from([b"", *PIECES])), max_size=4
    ),
    format=st.sampled_from(["table", "json", "csv", "latex"]),
)
def test_a_mangled_log_gives_a_result_or_a_clean_refusal(tmp_path_factory, form, edits, format):
    content = SAVED[form]
    for place, length, piece in edits:
        start = int(place * len(content))
        content = content[:start] + piece + content[start + length :]
    path = tmp_path_factory.getbasetemp() / "mangled.csv"
    path.write_bytes(content)
    status, out, err = optbench("compare", path, "--format", format)
    assert (status == 0 and out) or (status == 2 and "error: " in err)
