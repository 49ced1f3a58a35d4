"""The answers across workloads, on logs whose laws are known, in every output."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from analysis import made_up
from analysis.studies import optbench
from scipy.optimize import curve_fit

from optbench import compare
from optbench.analysis import statistics
from optbench.report import notebook


@pytest.fixture
def across(tmp_path):
    def of(log, **options):
        log.to_csv(tmp_path / "log.csv", index=False)
        return compare(tmp_path / "log.csv", **options).to_dict()["across"]

    return of


def by_optimizer(entries):
    return {entry["optimizer"]: entry for entry in entries}


def gaps(**rivals):
    """A workload for each of the rivals' differences from AdamW."""
    means = {
        f"w{index}": {"adamw": 2} | {label: 2 + gap for label, gap in zip(rivals, own, strict=True)}
        for index, own in enumerate(zip(*rivals.values(), strict=True))
    }
    return made_up.finals(means, np.random.default_rng(0), noise=0.002)


def test_wins_losses_ranks_and_verdicts(across):
    found = across(gaps(good=[-0.1] * 3, bad=[0.2] * 3, flips=[-0.2, -0.2, 0.1]))
    fields = ("wins", "losses", "ahead", "mean_rank", "verdict")
    assert {x["optimizer"]: tuple(x[k] for k in fields) for x in found["overall"]} == {
        "adamw": (None, None, None, pytest.approx(8 / 3), "baseline"),
        "good": (3, 0, 3, pytest.approx(5 / 3), "better"),
        "bad": (0, 3, 0, 4, "worse"),
        "flips": (2, 1, 2, pytest.approx(5 / 3), "mixed"),
    }
    flip = "The order depends on the workload: flips is better on w0 and w1 and worse on w2."
    assert flip in found["summary"]


def test_one_win_is_not_enough_for_one_that_is_mostly_behind(across):
    log = gaps(rival=[-0.1, 0, 0, 0])
    rival = (log.optimizer == "rival") & (log.workload != "w0")
    baseline = log[(log.optimizer == "adamw") & (log.workload != "w0")].val_loss.to_numpy()
    log.loc[rival, "val_loss"] = baseline + np.tile([0.02, -0.01, 0.01, -0.02, 0.005], 3)
    entry = by_optimizer(across(log)["overall"])["rival"]
    assert (entry["wins"], entry["losses"], entry["verdict"]) == (1, 0, "inconclusive")


def test_one_that_diverges_somewhere_is_last_there_and_never_better_overall(across):
    log = gaps(rival=[-0.1] * 3)
    log.loc[(log.optimizer == "rival") & (log.workload == "w0") & (log.seed == 0), "val_loss"] = (
        np.inf
    )
    entry = by_optimizer(across(log)["overall"])["rival"]
    assert (entry["wins"], entry["verdict"]) == (2, "inconclusive")
    assert entry["mean_rank"] == pytest.approx(4 / 3)


def test_ranks_are_over_the_workloads_that_have_everyone(across):
    log = gaps(a=[-0.1, -0.1, 0.1], b=[-0.2, -0.2, 0.0]).query(
        "optimizer != 'b' or workload != 'w2'"
    )
    assert [x["mean_rank"] for x in across(log)["overall"]] == [3, 2, 1]


def test_simes():
    assert statistics.simes([0.01, 0.9, 0.9, 0.9]) == pytest.approx(0.04)
    assert statistics.simes([0.02, 0.02, 0.02, 0.9]) == pytest.approx(0.08 / 3)


LAWS = {"shrinks": [1.4, 1.24, 1.1], "grows": [1, 1.1, 1.3], "holds": [1.2] * 3}


def ladder(laws=LAWS, **options):
    return made_up.ladder(laws, np.random.default_rng(0), **options)


def test_a_ladder_finds_each_trend(across):
    found = across(ladder())
    for label, entry in by_optimizer(found["sizes"]).items():
        assert [x["speedup"] for x in entry["points"]] == pytest.approx(LAWS[label], abs=0.02)
        assert (entry["trend"], entry["extrapolated"]) == (label, False)
    assert [x["parameters"] for x in found["budgets"]] == list(made_up.SIZES)


def test_the_terminal_gives_a_ladders_answer_before_its_many_tables(cli, across, tmp_path):
    summary = across(ladder())["summary"]
    opening = cli("compare", tmp_path / "log.csv").out.split("\n\n")[0]
    assert opening.split() == summary.split()


def test_what_every_workload_would_say_is_said_once(cli, tmp_path):
    log = ladder()
    log.loc[log.optimizer == "holds", "seed"] += 100
    log.to_csv(tmp_path / "log.csv", index=False)
    before, after = cli("compare", tmp_path / "log.csv").out.split("On every workload")
    assert "Welch" not in before and after.count("Welch's test") == 1


def test_the_noise_floor_does_not_widen_with_the_seeds(across):
    def width(seeds):
        (entry,) = across(ladder({"rival": [1.2] * 3}, seeds=seeds, noise=0.005))["sizes"]
        return np.mean([np.log(x["noise_floor"][1] / x["noise_floor"][0]) for x in entry["points"]])

    assert width(80) == pytest.approx(width(10), rel=0.25)


def test_a_sure_change_within_the_noise_floor_is_no_trend(across):
    found = across(ladder({"rival": [1.2, 1.3, 1.4]}, seeds=80, noise=0.03))
    (entry,) = found["sizes"]
    assert entry["change_ci"][0] > 1 and entry["trend"] == "inconclusive"
    assert "is too noisy to show a trend for rival" in found["summary"]


def test_a_speed_up_beyond_every_budget_is_marked(across):
    found = across(ladder({"fast": [20, 20, 20]}, noise=1e-4))
    assert found["sizes"][0]["extrapolated"] and "fast (extrapolated)" in found["summary"]


def test_sizes_are_held_against_each_other_at_like_budgets(across):
    log = ladder({"rival": [1.2] * 3}, ratios=(5, 10, 20, 40, 80), noise=1e-4)
    log.loc[(log.optimizer == "rival") & (log.workload == "1e+06x5"), "val_loss"] -= 0.1
    found = across(log.query("workload != '1e+08x5'"))
    (entry,) = found["sizes"]
    assert "That rests on 9 of 14 workloads" in found["summary"]
    assert entry["points"][0]["workloads"] == ["1e+06x10", "1e+06x20", "1e+06x40"]
    assert entry["trend"] == "holds"


def fading(ratios):
    """The speed-up falls with the tokens per parameter, alike at every size."""
    random = np.random.default_rng(0)
    logs = [
        made_up.ladder({"rival": [1.6 * (ratio / 5) ** -0.2]}, random, 5, 1e-4, [size], [ratio])
        for size, own in zip(made_up.SIZES, ratios, strict=True)
        for ratio in own
    ]
    return pd.concat(logs).assign(batch_size=lambda log: 2 ** np.log10(log.parameters))


@pytest.mark.parametrize("in_tokens", [True, False])
def test_a_batch_that_grows_with_the_model_does_not_shift_the_budgets(across, in_tokens):
    log = fading([(5, 10, 20, 40, 80)] * 3)
    (entry,) = across(log if in_tokens else log.assign(step=log.step / log.batch_size))["sizes"]
    assert (entry["trend"], entry["change"]) == ("holds", pytest.approx(1, abs=0.01))


def test_sizes_that_share_no_budget_have_no_trend(across):
    found = across(fading([(5, 10, 20), (13, 26, 52), (33, 66, 132)]))
    (entry,) = found["sizes"]
    assert (entry["trend"], entry["change"], entry["shared_budgets"]) == ("inconclusive", None, 0)
    assert "no budget that is surely the same" in found["warnings"][0]["message"]


def test_a_size_at_which_a_rival_diverged_is_named(across):
    log = ladder()
    log.loc[(log.optimizer == "holds") & (log.parameters == 10**8), "val_loss"] = np.inf
    found = across(log)
    assert "holds has no trend, because on 1e+08x5 it diverged on 5 of 5" in found["summary"]
    assert by_optimizer(found["sizes"])["holds"]["trend"] == "inconclusive"
    assert "holds has no speed-up at 100M" in found["warnings"][0]["message"]


def twice(log):
    return pd.concat([log, log.assign(workload=log.workload + "b")])


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda log: log.assign(parameters="1M"), "`parameters` is not a whole number"),
        (lambda log: log.assign(batch_size=log.seed + 1), "`batch_size` has several values"),
        (twice, "so they are not one problem"),
    ],
)
def test_logs_that_leave_the_budgets_in_doubt_get_a_reason_and_no_speed_up(tmp_path, change, cause):
    change(ladder({"rival": [1.2]}, sizes=[10**6])).to_csv(tmp_path / "log.csv", index=False)
    for workload in compare(tmp_path / "log.csv").to_dict()["workloads"]:
        assert workload["rows"][1]["speedup"] is None
        assert any(cause in warning["message"] for warning in workload["warnings"])


def test_logs_without_a_size_are_not_budgets(across):
    assert across(ladder().drop(columns="parameters").assign(batch_size=8))["budgets"] == []


def test_the_best_rate_and_what_the_smallest_models_costs(across):
    found = across(made_up.sweeps({"adamw": 1, "mup": 0, "wild": 1.5, "beyond": 3}))
    entries = by_optimizer(found["transfer"])
    assert [x["best_rate"] for x in entries["adamw"]["points"]] == [2**-5, 2**-7, 2**-9]
    assert (entries["adamw"]["rate_shift"], entries["adamw"]["lost"]) == pytest.approx(
        (1 / 16, 0.16)
    )
    assert (entries["mup"]["rate_shift"], entries["mup"]["lost"]) == (1, 0)
    assert entries["wild"]["lost"] is None and entries["wild"]["points"][-1]["diverged"]
    assert [(x["code"], x["optimizer"]) for x in found["warnings"]] == [("edge_optimum", "beyond")]


def test_a_width_at_which_every_rate_diverged_is_named(across):
    log = made_up.sweeps({"adamw": 1})
    found = across(log.assign(val_loss=log.val_loss.where(log.workload != "width_512", np.inf)))
    assert "From 12.3k to 197k parameters, the best rate falls 4×" in found["summary"]
    assert "no best rate on width_512" in found["warnings"][0]["message"]


def test_two_ladders_of_one_log_are_told_apart_by_their_names(across):
    logs = [made_up.sweeps({"adamw": power}) for power in (1, 0)]
    named = [
        x.assign(workload=name + x.workload) for name, x in zip(("sp_", "mup_"), logs, strict=True)
    ]
    found = across(pd.concat(named))["transfer"]
    assert {x["series"]: x["rate_shift"] for x in found} == {"sp-width": 1 / 16, "mup-width": 1}


def test_a_rival_keeps_a_width_that_the_baseline_lacks(across):
    log = made_up.sweeps({"adamw": 1, "b": 1}).query("optimizer == 'b' or workload != 'width_512'")
    assert [x["rate_shift"] for x in across(log)["transfer"]] == [1 / 4, 1 / 16]


def test_two_models_of_unknown_size_are_not_pooled_into_one_critical_batch(across):
    small, large = (made_up.batches({"adamw": x}, np.random.default_rng(0)) for x in (32, 128))
    log = pd.concat([small, large.assign(workload=large.workload + "b")])
    found = across(log.drop(columns="parameters"), target=2.0)
    assert found["critical_batch"][0]["batch_size"] is None
    assert "Add a `parameters` column" in found["warnings"][0]["message"]


def test_a_seed_that_tried_some_rates_lends_them_no_luck(across):
    log = made_up.sweeps({"adamw": 1})
    lucky = log.query("lr == 2**-5").assign(seed=1, val_loss=lambda x: x.val_loss - 1)
    assert across(pd.concat([log, lucky]))["transfer"][0]["rate_shift"] == 1 / 16


def test_a_rate_is_the_same_however_it_was_rounded(across):
    log = made_up.sweeps({"adamw": 0})
    log.loc[log.workload == "width_512", "lr"] = log.lr.map(lambda x: float(f"{x:.3g}"))
    found = across(log)
    assert found["transfer"][0]["lost"] == 0 and "stays" in found["summary"]


def test_nothing_is_said_to_be_lost_where_a_log_searched_more_than_the_rate(across):
    log = made_up.sweeps({"adamw": 1})
    other = log.assign(trial=log.trial + 100, val_loss=log.val_loss + 0.3)
    (entry,) = across(pd.concat([log, other]))["transfer"]
    assert (entry["rate_shift"], entry["lost"]) == (1 / 16, None)


def test_a_curve_that_levels_off_at_the_target_is_not_timed_exactly(across):
    ends = made_up.batches({"adamw": 64}, np.random.default_rng(0), noise=0)
    curves = [
        ends.assign(step=step, val_loss=np.where(step >= ends.step, 1.9999, 3))
        for step in range(2500, 10001, 2500)
    ]
    found = across(pd.concat(curves), target=2.0)
    assert [x["code"] for x in found["warnings"]] == ["left_out", "coarse_evaluation"]


def test_the_critical_batch_is_scipys(across):
    log = made_up.batches({"adamw": 64}, np.random.default_rng(0))
    (entry,) = across(log)["critical_batch"]
    (a, b), _ = curve_fit(
        lambda n, a, b: np.log(a + b / n), log.batch_size, np.log(log.step), (1e3, 1e5)
    )
    found = [entry[key] for key in ("min_steps", "min_examples", "batch_size")]
    assert found == pytest.approx([a, b, b / a], rel=1e-4) and not entry["extrapolated"]


def test_perfect_scaling_has_no_critical_batch(across):
    log = made_up.batches({"adamw": 1e9}, np.random.default_rng(0), noise=0)
    found = across(log)
    assert found["critical_batch"][0]["batch_size"] is None and "no critical" in found["summary"]


def test_a_final_value_alone_does_not_time_a_run_to_a_target_that_it_passed(across):
    log = made_up.batches({"adamw": 64}, np.random.default_rng(0))
    found = across(log.assign(val_loss=np.where(log.batch_size == 8, 1.5, 2)), target=2.0)
    assert [x["batch_size"] for x in found["critical_batch"][0]["points"] if not x["steps"]] == [8]
    assert [warning["code"] for warning in found["warnings"]] == ["left_out"]


@pytest.mark.slow
def test_every_output_has_every_section(tmp_path):
    random, label = np.random.default_rng(0), "<b>&_$"
    batches = made_up.batches({"adamw": 30, label: 60}, random, 2, sizes=(8, 32, 128))
    logs = [
        ladder({label: [1.3, 1.1]}, seeds=2, sizes=(10**7, 10**8), ratios=(5, 10, 20)),
        made_up.sweeps({"adamw": 3, label: 0}, widths=(32, 512)),
        batches,
    ]
    pd.concat(logs).to_csv(path := tmp_path / "log.csv", index=False)
    printed = {
        format: " ".join(optbench("compare", path, "--format", format)[1].split())
        for format in ("table", "markdown", "latex")
    }
    _, out, _ = optbench("compare", path, "--format", "json", "--out", tmp_path / "report")
    found = json.loads(out)["across"]
    page = (tmp_path / "report/index.html").read_text()
    for text in (*printed.values(), page, repr(notebook.compare(path)), found["summary"]):
        for words in (
            "Over 11 workloads",
            "the speed-up over",
            "the best rate",
            "critical batch size is",
        ):
            assert words in text
        assert "edge" in text or text is found["summary"]
    assert label not in page + printed["markdown"] and r"$<$b$>$\&\_\$ &" in printed["latex"]
    for name in ("overall", "sizes", "transfer", "critical_batch"):
        assert (tmp_path / f"report/{name}.png").exists()
    rows = list(csv.DictReader(io.StringIO(optbench("compare", path, "--format", "csv")[1])))
    assert float(rows[-1]["critical_batch_batch_size"]) == found["critical_batch"][1]["batch_size"]
    assert float(rows[1]["sizes_change"]) == found["sizes"][0]["change"]
    assert rows[1]["overall_verdict"] == found["overall"][1]["verdict"]
    assert "[edge_optimum]" in rows[0]["across_warnings"]


def test_a_size_at_which_the_baseline_follows_no_law_is_named(across):
    log = ladder()
    log.loc[(log.optimizer == "adamw") & (log.workload == "1e+07x40"), "val_loss"] += 1
    (warning,) = across(log)["warnings"]
    assert "No power law fits adamw's results at 10M parameters" in warning["message"]


def test_many_moves_of_the_rate_are_summed_up_by_optimizer(across):
    series = {"a": {"adamw": 1, "new": 1}, "b": {"adamw": 0, "new": 0.5}, "c": {"adamw": 1}}
    logs = (made_up.sweeps(powers) for powers in series.values())
    named = [x.assign(workload=f"{n}-" + x.workload) for n, x in zip(series, logs, strict=True)]
    summary = across(pd.concat(named))["summary"]
    assert "moves by 1× to 16× for adamw and 4× to 16× for new." in summary
