import numpy as np
import pandas as pd
import pytest
from analysis.studies import NOISE, OptimizerInfo, answer, bowl, optbench, sound, study
from scipy import stats

from optbench.analysis.comparison import compare
from optbench.analysis.headline import headline
from optbench.common.errors import InputError
from optbench.report.methods import methods

THEIRS = 1.9 + 2 * NOISE


def log(path, finals=None, steps=(0, 50, 100), metric="val_loss", **columns):
    rows = [
        {"optimizer": label, "seed": seed, "step": step, "train_seconds": step / 7, **columns}
        | {metric: last + 2 * (1 - step / steps[-1]) ** 4}
        for label, values in (finals or {"torch": THEIRS}).items()
        for seed, last in enumerate(values)
        for step in steps
    ]
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


def test_a_log_that_names_the_workload_joins_unpaired_and_untimed(tmp_path):
    workload = answer(study(sound()), study(sound()), log(tmp_path / "t.csv", workload="demo"))
    theirs, ours = workload["rows"]["torch"], workload["rows"]["muon"]
    welch = stats.ttest_ind(THEIRS, 2 + NOISE, equal_var=False)
    assert (theirs["test"], theirs["verdict"], theirs["outside"]) == ("welch", "better", True)
    assert theirs["p"] == pytest.approx(welch.pvalue, rel=1e-6, abs=0)
    assert theirs["delta_ci"] == pytest.approx(list(welch.confidence_interval()))
    assert (theirs["steps_to_target"], theirs["reached"]) == (100, 5)
    assert [name for name in theirs if "second" in name and theirs[name] is not None] == []
    alone = answer(study(sound()))["rows"]["muon"]
    assert ours == alone | {"p_adjusted": pytest.approx(2 * alone["p"], abs=0)}
    ((code, label, message),) = (warning.values() for warning in workload["warnings"])
    assert (code, label) == ("mixed_conditions", "torch")
    assert "cannot check that its data" in message


def test_a_stem_joins_its_own_file_only(tmp_path, caplog):
    files = log(tmp_path / "demo.csv"), log(tmp_path / "other.csv", {"jax": THEIRS})
    frame = compare(study(sound()), *files).to_frame()
    assert list(frame.workload) == ["demo", "demo", "demo", "other"]
    (message,) = caplog.messages
    assert message.startswith("other.csv")
    assert "`workload` column that says `demo`" in message


def test_the_column_outranks_the_stem(tmp_path):
    comparison = compare(study(sound()), log(tmp_path / "demo.csv", workload="other"))
    assert list(comparison.to_frame().workload) == ["demo", "demo", "other"]


def test_a_baseline_from_the_log_is_paired_with_the_log_only(tmp_path):
    rival = 1.95 + NOISE[::-1]
    path = log(tmp_path / "demo.csv", {"torch": THEIRS, "rival": rival})
    rows = answer(study(sound()), path, baseline="torch")["rows"]
    assert [row["test"] for row in rows.values()] == ["welch", "welch", None, "paired"]
    assert rows["rival"]["p"] == pytest.approx(stats.ttest_rel(rival, THEIRS).pvalue)


def test_repeated_searches_are_tested_against_the_seeds_of_a_log(tmp_path):
    finals = 2 + np.append(NOISE, 0.02)
    results = study({"adamw": OptimizerInfo(finals, bowl(), repeats=3)})
    row = answer(results, log(tmp_path / "demo.csv"))["rows"]["torch"]
    welch = stats.ttest_ind(THEIRS, finals.reshape(2, 3).mean(0), equal_var=False)
    assert row["p"] == pytest.approx(welch.pvalue)


def test_another_last_step_is_flagged_wherever_the_verdict_is(tmp_path):
    (finding,) = compare(study(sound()), log(tmp_path / "demo.csv", steps=(0, 200))).findings
    for text in (headline(finding), finding.warnings[0].message, methods(finding)):
        assert "torch ends at step 200 and the study at 100" in text


def test_diverged_and_cut_runs_of_a_log_stay_out_of_its_mean(tmp_path):
    path = log(tmp_path / "demo.csv", {"torch": [*THEIRS, np.inf]})
    path.write_text(path.read_text() + "torch,cut,50,1,0.1\n")
    row = answer(study(sound()), path)["rows"]["torch"]
    assert (row["diverged"], row["unfinished"], row["verdict"]) == (1, 1, "inconclusive")
    assert row["mean"] == pytest.approx(THEIRS.mean())


@pytest.mark.parametrize(("metric", "steps"), [("val_loss", (100,)), ("test_loss", (0, 100))])
def test_a_result_known_only_at_the_end_has_no_time_to_target(tmp_path, metric, steps):
    path = log(tmp_path / "demo.csv", steps=steps, metric=metric)
    rows = answer(study(sound()), path, metric=metric)["rows"]
    assert rows["torch" if len(steps) == 1 else "muon"]["steps_to_target"] is None


def test_a_log_gets_no_speed_up(tmp_path):
    budgets = {
        f"d{steps}": (steps, {label: OptimizerInfo(1 + 10 / steps**0.5 + NOISE) for label in "ab"})
        for steps in (100, 200, 400)
    }
    rows = answer(study(None, budgets=budgets), log(tmp_path / "d100.csv"))["rows"]
    assert (rows["b"]["speedup"], rows["torch"]["speedup"]) == (pytest.approx(1, 0.01), None)


def test_value_stands_for_the_recipes_metric_only(tmp_path):
    path = log(tmp_path / "demo.csv", metric="value")
    assert answer(study(sound()), path)["rows"]["torch"]["mean"] == pytest.approx(1.9)
    with pytest.raises(InputError, match="has no `test_loss`"):
        compare(study(sound()), path, metric="test_loss")


def test_a_shared_label_and_an_ambiguous_name_are_refused(tmp_path):
    with pytest.raises(InputError, match="`adamw` is also an optimizer of demo"):
        compare(study(sound()), log(tmp_path / "demo.csv", {"adamw": THEIRS}))
    with pytest.raises(InputError, match="compared apart"):
        compare(study(sound()), study(sound(), id="other data"), log(tmp_path / "demo.csv"))


def test_a_score_never_mixes_two_clocks(tmp_path):
    study(sound(), tmp_path / "study")
    targets = tmp_path / "targets.csv"
    targets.write_text("workload,metric,goal,target\ndemo,val_loss,min,2.1\n")
    paths = tmp_path / "study", log(tmp_path / "demo.csv")
    status, _, err = optbench("score", *paths, "--targets", targets)
    assert status == 2
    assert "seconds" in err


def test_the_report_claims_nothing_about_how_a_log_was_made(tmp_path):
    study(sound(), tmp_path / "study")
    paths = tmp_path / "study", log(tmp_path / "demo.csv")
    assert optbench("compare", *paths, "--out", tmp_path / "out")[0] == 0
    page = (tmp_path / "out/index.html").read_text()
    assert "A seed gives adamw and muon the same" in page
    assert "The results of torch are from outside logs (demo.csv)" in page
    assert "did not tune" not in page


def accuracies(path, **finals):
    rows = [
        {"workload": "demo", "optimizer": label, "seed": seed, "step": 100, "val_accuracy": value}
        for label, values in finals.items()
        for seed, value in enumerate(values)
    ]
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("scale", [1, 100])
def test_an_accuracy_in_per_cent_joins_as_a_fraction(tmp_path, caplog, scale):
    ours = study({"adamw": OptimizerInfo(2 + NOISE, logged={"val_accuracy": 0.8})})
    theirs = accuracies(tmp_path / "t.csv", torch=scale * (0.7 + NOISE))
    row = answer(ours, theirs, metric="val_accuracy")["rows"]["torch"]
    assert (row["mean"], row["verdict"]) == (pytest.approx(0.7), "worse")
    assert ("read as per cent" in caplog.text) == (scale == 100)


def test_accuracies_in_two_units_are_never_compared_in_silence(tmp_path):
    ours = study({"adamw": OptimizerInfo(2 + NOISE, logged={"val_accuracy": 0.8})})
    theirs = accuracies(tmp_path / "t.csv", a=0.7 + NOISE, b=70 + NOISE)
    with pytest.raises(InputError, match="unit is unclear"):
        compare(ours, theirs, metric="val_accuracy")
    (warning,) = answer(theirs)["warnings"]
    assert "above 1 for b alone" in warning["message"]


@pytest.mark.parametrize("format", ["table", "markdown", "latex"])
def test_every_table_says_what_is_unpaired_outside_or_timed_apart(tmp_path, format):
    study(sound(), tmp_path / "a")
    study({"lion": OptimizerInfo(1.9 + NOISE, bowl())}, tmp_path / "b")
    paths = [tmp_path / "a", tmp_path / "b", log(tmp_path / "t.csv", workload="demo")]
    text = " ".join(optbench("compare", *paths, "--format", format)[1].split())
    assert "as the seeds differ: torch." in text and "From outside logs: torch." in text
    assert "each was timed apart" in text and "Target: val" in text


def test_a_log_that_counts_from_zero_has_the_studys_length(tmp_path):
    (finding,) = compare(study(sound()), log(tmp_path / "demo.csv", steps=(49, 99))).findings
    assert "ends at" not in " ".join([headline(finding), *(x.message for x in finding.warnings)])


def test_a_warning_says_whose_it_is_if_its_label_is_anothers_display_name(tmp_path):
    study(sound(), tmp_path / "study")
    names = "--display-name", "adamw=torch", "--display-name", "torch=Theirs"
    sources = tmp_path / "study", log(tmp_path / "demo.csv")
    text = optbench("compare", *sources, *names, "--format", "markdown")[1]
    assert "Of Theirs: torch is from the logs" in text
