"""No verdict from broken evidence, and none lost to a flaw that could not explain it."""

import io
import json
import shlex

import numpy as np
import pandas as pd
import pytest
from analysis import made_up
from analysis.studies import NOISE, OptimizerInfo, answer, bowl, optbench, sound, study
from support import write_files, write_recipe

from optbench import compare

STEPS = (0, 100, 200, 300)


def runs(label, end, seeds=range(5), steps=STEPS, metric="val_loss", start=2.3, **columns):
    """Curves that fall from `start` to about `end`, each with noise of its own."""
    rows = []
    for seed in seeds:
        random = np.random.default_rng([seed, *label.encode()])
        for step in steps:
            value = end + (start - end) * (1 - step / steps[-1]) ** 2
            value += 0.003 * abs(start - end) * random.normal()
            rows.append({"optimizer": label, "seed": seed, "step": step, metric: round(value, 5)})
    return pd.DataFrame(rows).assign(**columns)


@pytest.fixture
def log(tmp_path):
    def write(*parts):
        pd.concat(parts).to_csv(tmp_path / "log.csv", index=False)
        return tmp_path / "log.csv"

    return write


def withheld(workload, label="mine"):
    """The reason, which must also stand in the summary's sentence."""
    row = workload["rows"][label]
    assert (row["verdict"], row["verdict_at_settings"]) == ("inconclusive", "inconclusive")
    assert row["withheld"].partition("because ")[2].removesuffix(".") in workload["summary"]
    return row["withheld"]


def verdict(workload, label="mine"):
    assert workload["rows"][label]["withheld"] is None
    return workload["rows"][label]["verdict"]


def codes(workload):
    return {warning["code"] for warning in workload["warnings"]}


def overall(*sources, label="mine"):
    across = compare(*sources).to_dict()["across"]
    return next(x for x in across["overall"] if x["optimizer"] == label), across["summary"]


@pytest.mark.parametrize("format", ["table", "json", "csv", "markdown", "latex", "html"])
def test_every_format_gives_the_reason_and_its_remedy(log, tmp_path, format):
    elo = {"metric": "val_elo", "start": 1000}
    path = log(runs("adamw", 1802, **elo), runs("mine", 1493, **elo))
    options = ["--out", tmp_path / "out"] if format == "html" else ["--format", format]
    status, text, _ = optbench("compare", path, *options)
    if format == "html":
        text = (tmp_path / "out" / "index.html").read_text()
        assert "no verdict" in text.partition('class="methods"')[2]
    shown = " ".join(x for x in text.splitlines() if not x.startswith("%"))
    assert status == 0 and "mine has no verdict, because nothing says" in shown
    assert "goal max" in shown and "is better" not in shown and "is worse" not in shown
    assert verdict(answer(path, goal="max")) == "worse"


def test_a_display_name_reaches_the_reason(log):
    path = log(runs("adamw", 1.1, steps=(0, 200)), runs("mine", 0.9, steps=(0, 800)))
    _, text, _ = optbench(
        "compare", path, "--format", "markdown", "--display-name", "mine=Ours {x}"
    )
    assert "Ours {x} has no verdict, because it trained for 800" in text.replace("\\", "")


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        ("failed", "crashed on 1 of 6"),
        ("unfinished", "not finish 1 of 6"),
        (np.nan, "diverged on 1"),
    ],
)
def test_lost_seeds_count_only_against_the_side_that_would_win(loss, reason):
    good, bad = 1.8 + NOISE[::-1], 2 + NOISE

    def found(adamw, mine):
        return answer(
            study({"adamw": OptimizerInfo(list(adamw)), "mine": OptimizerInfo(list(mine))})
        )

    assert reason in withheld(found(bad, [*good, loss]))
    assert "the baseline" in withheld(found([*good, loss], bad))
    assert verdict(found(good, [*bad, loss])) == "worse"
    assert verdict(found([*bad, loss], good)) == "better"


def test_a_seed_that_a_study_planned_and_no_longer_has_is_lost():
    mine = OptimizerInfo(1.8 + NOISE[:4], described={"seeds": [0, 1, 2, 3, 4]})
    workload = answer(study({"adamw": OptimizerInfo(2 + NOISE), "mine": mine}))
    assert "no run with seed 4" in withheld(workload)


@pytest.mark.parametrize(
    ("seeds", "gap"),
    [
        ([0, 2, 4], "seeds 1 and 3"),
        ([2, 3, 4], "seeds 0 and 1"),
        ([0, 1, 2], None),
        ([3, 4, 5], None),
    ],
)
def test_a_log_that_skips_seeds_has_lost_them(log, seeds, gap):
    workload = answer(log(runs("adamw", 1.0), runs("mine", 0.8, seeds)))
    assert gap in withheld(workload) if gap else verdict(workload) == "better"


def test_seeds_with_names_have_gaps_too_and_other_choices_have_none(log):
    both = pd.concat([runs("adamw", 1.0), runs("mine", 0.8, [0, 2, 4])])
    assert "seeds s1 and s3" in withheld(answer(log(both.assign(seed="s" + both.seed.astype(str)))))
    others = runs("adamw", 1.0, [0, 1, 2, 3, 42]), runs("mine", 0.8, [0, 42, 123, 456, 789])
    assert verdict(answer(log(*others))) == "better"


def test_logs_that_end_here_and_there_have_been_cut_short(log):
    mine = [runs("mine", 0.8, [seed], (0, 100, 150 + 20 * seed)) for seed in range(5)]
    assert "not finish 5 of 5" in withheld(answer(log(runs("adamw", 1.0), *mine)))


def test_a_run_that_blows_up_and_stops_has_diverged(log):
    stopped = runs("mine", 0.9, [3, 4], (0, 100))
    stopped.loc[stopped.step == 100, "val_loss"] = [8431.5, 96020.7]
    workload = answer(log(runs("adamw", 1.0), runs("mine", 0.9, range(3)), stopped))
    assert "diverged on 2 of 5" in withheld(workload)
    assert workload["rows"]["mine"]["unfinished"] == 0 and codes(workload) == {"diverged"}


@pytest.mark.parametrize(("last", "diverged"), [(1.4e9, 2), (3.0, 0)])
@pytest.mark.parametrize("loss", ["train_loss", "val_loss"])
def test_a_loss_that_blew_up_counts_under_any_metric(log, loss, last, diverged):
    parts = []
    for label, accuracy in (("adamw", 0.8), ("mine", 0.86)):
        parts.append(runs(label, accuracy, metric="val_accuracy", start=0.1))
        parts.append(runs(label, 0.5, steps=(*STEPS, 350), metric=loss))
    parts[-1].loc[(parts[-1].step == 350) & (parts[-1].seed > 2), loss] = last
    workload = answer(log(*parts), metric="val_accuracy")
    assert workload["rows"]["mine"]["diverged"] == diverged
    assert "diverged" in withheld(workload) if diverged else verdict(workload) == "better"


def copied(label, end, seeds=range(5)):
    return pd.concat([runs(label, end, [0]).assign(seed=seed) for seed in seeds])


@pytest.mark.parametrize("as_folders", [False, True])
def test_copies_of_a_run_count_once(log, tmp_path, as_folders):
    path = log(copied("adamw", 1.0), copied("mine", 0.99))
    if as_folders:
        write_runs(tmp_path / "runs", pd.read_csv(path), "{}/seed{}")
    workload = answer(tmp_path / "runs" if as_folders else path)
    assert "1 distinct run under 5 seeds" in withheld(workload)
    assert workload["rows"]["mine"]["seeds"] == 1 and "copied_seeds" in codes(workload)


def test_a_copy_may_hide_a_seed_unless_both_sides_have_the_same_slip(log):
    adamw = runs("adamw", 1.0)
    hiding = answer(log(adamw, runs("mine", 0.8, range(4)), copied("mine", 0.8, [4])))
    assert "4 distinct runs under 5 seeds" in withheld(hiding)
    both = answer(
        log(adamw, copied("adamw", 1.0, [5]), copied("mine", 0.8, [5]), runs("mine", 0.8))
    )
    assert verdict(both) == "better" and both["rows"]["mine"]["seeds"] == 5


def write_runs(folder, table, name):
    for (label, seed), run in table.groupby(["optimizer", "seed"]):
        text = run[["step", "val_loss"]].to_csv(index=False)
        write_files(folder, {f"{name.format(label, seed)}/metrics.csv": text})


def test_a_copy_among_repeats_that_name_no_seed_is_seen(tmp_path):
    table = pd.concat([runs("adamw", 1.0), runs("mine", 0.8, range(4)), copied("mine", 0.8, [4])])
    write_runs(tmp_path, table, "{}/version_{}")
    assert "4 distinct runs under 5 seeds" in withheld(answer(tmp_path))


def test_an_empty_folder_or_a_status_shows_a_lost_seed(log, tmp_path):
    table = pd.concat([runs("adamw", 1.0), runs("mine", 0.8)], ignore_index=True)
    lost = (table.optimizer == "mine") & (table.seed == 4)
    write_runs(tmp_path / "runs", table[~lost], "{}-seed{}")
    (tmp_path / "runs" / "mine-seed4").mkdir()
    assert "not finish 1 of 5" in withheld(answer(tmp_path / "runs"))
    said = table.assign(status=np.where(lost, "FAILED", "finished"))
    assert "crashed on 1 of 5" in withheld(answer(log(said)))


def test_coarse_accuracies_may_tie_all_the_way(log):
    ends = {"adamw": [0.9, 0.91, 0.89, 0.92, 0.9], "mine": [1.0, 1.0, 0.99, 0.98, 1.0]}
    table = pd.DataFrame(
        {"optimizer": label, "seed": seed, "step": step, "val_accuracy": value}
        for label, own in ends.items()
        for seed, end in enumerate(own)
        for step, value in enumerate([0.5, 0.8, end])
    )
    workload = answer(log(table))
    assert verdict(workload) == "better" and workload["rows"]["mine"]["seeds"] == 5


def test_a_loss_that_grows_with_the_reward_has_not_blown_up(log):
    parts = []
    for label, reward, loss in (("adamw", 98, 0.5), ("mine", 197, 28)):
        parts.append(runs(label, reward, metric="episode_reward", start=10))
        parts.append(runs(label, loss, metric="train_loss", start=0.05))
    assert verdict(answer(log(*parts), metric="episode_reward")) == "better"


def test_runs_that_stop_equally_long_after_their_best_had_early_stopping(log):
    def stopping(label, best, epochs):
        for seed, epoch in enumerate(epochs):
            curve = runs(label, best, [seed], steps=range(epoch + 1))
            after = [curve[-1:].assign(step=epoch + n, val_loss=best + 0.02 * n) for n in (1, 2, 3)]
            yield from (curve, *after)

    parts = [*stopping("adamw", 1.0, [4, 5, 6, 7, 3]), *stopping("mine", 0.7, [8, 9, 10, 7, 11])]
    assert verdict(answer(log(*parts))) == "better"


def test_other_data_under_one_workloads_name_is_compared_apart(log):
    parts = runs("adamw", 1.0, dataset="imagenet"), runs("mine", 0.8, dataset="cifar")
    found = compare(log(*(part.assign(workload="w") for part in parts))).to_dict()["workloads"]
    assert [(x["name"], len(x["rows"])) for x in found] == [("w/imagenet", 1), ("w/cifar", 1)]


def test_final_values_that_merely_tie_keep_their_verdict(log):
    adamw, mine = runs("adamw", 1.0), runs("mine", 0.8)
    mine.loc[mine.step == 300, "val_loss"] = 0.8012
    assert verdict(answer(log(adamw, mine))) == "better"
    assert verdict(answer(log(adamw, mine[mine.step == 300]))) == "better"


@pytest.mark.parametrize(
    ("adamw", "mine", "expected"),
    [
        ((1.1, 200), (0.9, 800), "it trained for 800 steps and the baseline for 200"),
        ((0.9, 800), (1.1, 200), "the baseline trained for 800 steps and it for 200"),
        ((1.1, 800), (0.9, 200), "better"),
        ((0.9, 200), (1.1, 800), "worse"),
        ((1.1, 99), (0.9, 100), "better"),
        ((1.1, 2), (0.9, 3), "it trained for 3 steps and the baseline for 2"),
        ((1.1, 990), (0.9, 1000), "better"),
        ((1.0, 960), (0.97, 1000), "it trained for 1,000 steps and the baseline for 960"),
    ],
)
def test_only_a_winner_that_trained_longer_is_withheld(log, adamw, mine, expected):
    parts = [runs(x, end, steps=(0, n)) for x, (end, n) in (("adamw", adamw), ("mine", mine))]
    workload = answer(log(*parts))
    assert expected in withheld(workload) if " " in expected else verdict(workload) == expected


def test_stopping_before_both_overfit_is_no_win(log):
    late = runs("adamw", 1.5, steps=(600,), start=1.0)
    workload = answer(log(runs("adamw", 1.0), late, runs("mine", 1.05)))
    assert "over which the baseline got worse" in withheld(workload)


def test_logs_with_equal_clocks_had_equal_time(log):
    parts = [runs("adamw", 1.1, steps=(0, 200)), runs("mine", 0.9, steps=(0, 800))]
    timed = [part.assign(train_seconds=60 * part.step / part.step.max()) for part in parts]
    assert verdict(answer(log(*timed))) == "better"


@pytest.mark.parametrize(("gap", "kept"), [(0.5, True), (0.05, False)])
def test_a_winner_that_got_more_than_equal_time_must_not_owe_its_lead_to_that(gap, kept):
    adamw = OptimizerInfo(2 + NOISE, described={"steps": 100})
    mine = OptimizerInfo(
        2 - gap + NOISE[::-1], described={"steps": 100}, run={"step_seconds": 0.02}
    )
    workload = answer(study({"adamw": adamw, "mine": mine}, settings={"train": {"seconds": 1}}))
    assert verdict(workload) == "better" if kept else "2.00 times as many" in withheld(workload)


@pytest.mark.parametrize(
    ("metric", "adamw", "mine", "expected"),
    [
        ("val_accuracy", 0.92, 84.8, None),
        ("val_accuracy", 84.8, 0.92, None),
        ("val_f1", 0.92, 84.8, None),
        ("val_error", 8.0, 0.15, None),
        ("val_error", 1.3, 0.8, "better"),
        ("val_accuracy", 76.0, 0.1, "worse"),
        ("val_reward", 0.9, 84.8, "better"),
    ],
)
def test_per_cent_is_not_compared_with_fractions(log, metric, adamw, mine, expected):
    ends = {"adamw": adamw, "mine": mine}
    parts = [runs(x, end, steps=(300,), metric=metric, start=0) for x, end in ends.items()]
    workload = answer(log(*parts))
    assert verdict(workload) == expected if expected else "per cent" in withheld(workload)


def trials(label, end, number):
    random = np.random.default_rng(list(label.encode()))
    return pd.DataFrame(
        {"optimizer": label, "seed": seed, "trial": trial, "step": 300}
        | {"val_loss": end + 0.05 * random.normal()}
        for seed in range(5)
        for trial in range(number)
    )


def test_the_best_of_many_trials_is_not_better_than_one(log):
    workload = answer(log(trials("adamw", 1.05, 1), trials("mine", 1.0, 20)))
    assert "best of 20 trials" in withheld(workload)
    assert verdict(answer(log(trials("adamw", 1.0, 20), trials("mine", 0.5, 20)))) == "better"
    assert verdict(answer(log(trials("adamw", 1.0, 20), trials("mine", 1.3, 1)))) == "worse"


def test_a_logged_sweep_is_not_better_than_one_setting(tmp_path):
    def write(label, rate, end):
        for seed, run in runs(f"{label}{rate}", end, range(3)).groupby("seed"):
            folder = f"logs/{label}_{rate}/seed{seed}"
            settings = f"optimizer: {label}\nlr: {rate}\nseed: {seed}\n"
            curve = run[["step", "val_loss"]].to_csv(index=False)
            write_files(
                tmp_path, {f"{folder}/hparams.yaml": settings, f"{folder}/metrics.csv": curve}
            )

    write("adamw", 1e-5, 1.3)
    for rate, end in {1e-5: 1.3, 1e-4: 1.1, 1e-3: 1.0, 1e-2: 1.45}.items():
        write("lion", rate, end)
    workload = answer(tmp_path / "logs")
    assert "the baseline had one setting against 4" in withheld(workload, "lion lr=0.001")
    assert verdict(workload, "lion lr=0.01") == "worse" and "unequal_tuning" in codes(workload)
    write("adamw", 1e-3, 1.2)
    workload = answer(tmp_path / "logs", baseline="adamw lr=0.001")
    assert verdict(workload, "lion lr=0.001") == "better"


def test_one_sided_tuning_withholds_only_better():
    assert "one setting against 8" in withheld(
        answer(study(sound(adamw=OptimizerInfo(2 + NOISE)))), "muon"
    )
    fixed = answer(study(sound(muon=OptimizerInfo(2.3 + NOISE[::-1]))))
    assert verdict(fixed, "muon") == "worse" and "unequal_tuning" in codes(fixed)


def test_a_label_for_each_rate_is_a_sweep_too(cli, tmp_path, fake):
    rivals = {f"adamw{x}": {"type": "adamw", "learning_rate": x / 100} for x in (1, 2, 3)}
    optimizers = {"sgd": {"learning_rate": 1e-4}, **rivals}
    recipe = write_recipe(tmp_path, optimizers=optimizers, train={"steps": 100}, seeds=5)
    summary = cli("run", recipe, "--format", "json").json["workloads"][0]["summary"]
    assert "have no verdict, because the baseline had one setting against 3" in summary


def test_a_search_that_changed_nothing_or_crashed_did_not_tune_the_baseline():
    idle = OptimizerInfo(2 + NOISE, [(settings, 2.0) for settings, _ in bowl()])
    assert "one setting" in withheld(answer(study(sound(adamw=idle))), "muon")
    crashed = OptimizerInfo(2 + NOISE, [*bowl(), ({"learning_rate": 0.002}, "failed")])
    assert "crashed in 1 tuning trial" in withheld(answer(study(sound(adamw=crashed))), "muon")


def test_the_remedy_for_an_untuned_baseline_gives_a_verdict(cli, tmp_path):
    rival = {"type": "adamw", "b2": 0.9, "learning_rate": {"grid": [0.01, 0.03]}}
    optimizers = {"sgd": {"learning_rate": 1e-4}, "mine": rival}
    recipe = write_recipe(tmp_path, optimizers=optimizers, seeds=3)
    row = cli("run", recipe, "--format", "json").json["workloads"][0]["rows"][1]
    options = shlex.split(row["withheld"].split("`")[1])
    rows = cli("run", recipe, *options, "--format", "json").json["workloads"][0]["rows"]
    assert rows[0]["trials"] > 1 and rows[1]["withheld"] is None


@pytest.mark.parametrize("others", [["adamw"], ["adamw", "lion"]])
@pytest.mark.parametrize("end", [0.8, 1.2])
def test_an_optimizer_that_lacks_workloads_has_no_overall_verdict(log, others, end):
    parts = [runs(x, 1.0, workload=name) for name in ("cifar", "a", "b", "c") for x in others]
    path = log(*parts, runs("mine", end, workload="cifar"))
    entry, summary = overall(path)
    assert verdict(answer(path)) == ("better" if end < 1 else "worse")
    assert entry["verdict"] == "inconclusive"
    assert "lacks a result on 3 of the 4 workloads" in entry["withheld"]
    assert entry["withheld"].removesuffix(".") in summary


def test_a_withheld_loss_or_a_missing_baseline_keeps_it_from_being_better_overall(log):
    wins = [
        runs(x, end, workload=name) for name in "ab" for x, end in (("adamw", 1), ("mine", 0.8))
    ]
    cut = runs("adamw", 1.0, workload="c"), runs("mine", 2.0, steps=(0, 100), workload="c")
    assert "on c the baseline trained for 300" in overall(log(*wins, *cut))[0]["withheld"]
    assert "the baseline lacks a result on 1 of the 3" in overall(log(*wins, cut[1]))[0]["withheld"]


def test_diverging_in_every_trial_of_one_workload_is_not_better_overall(cli, tmp_path):
    optimizers = {
        "adamw": {"learning_rate": {"grid": [1e-4, 3e-4]}},
        "sgd": {"learning_rate": {"grid": [0.2, 0.3]}},
    }
    wild = {"optimizers": {"sgd": {"learning_rate": {"grid": [1e20, 1e30]}}}}
    workloads = {"narrow": {}, "wide": {"model": {"hidden": [32]}}, "fragile": wild}
    train = {"steps": 60}
    recipe = write_recipe(
        tmp_path, optimizers=optimizers, workloads=workloads, train=train, seeds=4
    )
    across = cli("run", recipe, "--format", "json").json["across"]
    entry = across["overall"][1]
    assert entry["wins"] and entry["verdict"] == "inconclusive"
    assert "on fragile it diverged in every tuning trial" in across["summary"]


def test_a_crash_where_it_is_behind_still_keeps_it_from_being_better_overall():
    def workloads(last):
        ahead = {"adamw": OptimizerInfo(2 + NOISE), "mine": OptimizerInfo(1.8 + NOISE[::-1])}
        level = {
            "adamw": OptimizerInfo(2 + NOISE),
            "mine": OptimizerInfo([*(2.001 + NOISE[:4]), last]),
        }
        return study(None, budgets={"a": (100, ahead), "b": (200, ahead), "c": (400, level)})

    assert overall(workloads(2.0))[0]["verdict"] == "better"
    assert "on c it crashed on 1 of 5 seeds" in overall(workloads("failed"))[0]["withheld"]


def test_the_baseline_alone_at_further_lengths_leaves_the_overall_verdict():
    both = {"adamw": OptimizerInfo(2 + NOISE), "mine": OptimizerInfo(1.8 + NOISE[::-1])}
    budgets = {
        "a": (100, both),
        "b": (200, both),
        "c": (400, {"adamw": OptimizerInfo(1.7 + NOISE)}),
    }
    assert overall(study(None, budgets=budgets))[0]["verdict"] == "better"


def test_survivors_get_no_speed_up_and_no_trend(log):
    ladder = made_up.ladder({"mine": [1.1, 1.3, 1.6]}, np.random.default_rng(0))
    assert compare(log(ladder)).to_dict()["across"]["sizes"][0]["trend"] == "grows"
    lost = (ladder.workload == "1e+08x10") & (ladder.optimizer == "mine") & (ladder.seed == 1)
    found = compare(log(ladder[~lost])).to_dict()
    rows = {workload["name"]: workload["rows"][1] for workload in found["workloads"]}
    assert rows["1e+08x10"]["speedup"] is None and rows["1e+08x20"]["speedup"] > 1.5
    (trend,) = found["across"]["sizes"]
    assert trend["trend"] == "inconclusive" and "no run with seed 1" in trend["withheld"]


def test_a_crashed_seed_is_a_miss_in_the_score(tmp_path):
    (tmp_path / "targets.csv").write_text("workload,metric,goal,target\ndemo,val_loss,min,2.1\n")
    mine = OptimizerInfo([1.8, 1.81, "failed", "failed", "failed"])
    study({"adamw": OptimizerInfo(2 + NOISE), "mine": mine}, tmp_path / "demo")
    options = ["--targets", tmp_path / "targets.csv", "--format", "csv"]
    scores = pd.read_csv(io.StringIO(optbench("score", tmp_path / "demo", *options)[1]))
    assert dict(zip(scores.optimizer, scores.score, strict=True)) == {"adamw": 1, "mine": 0}


def test_a_rank_is_not_given_to_survivors():
    shipped = {"shipped": True, "shipped_seeds": 5}
    entrants = {
        "adamw": OptimizerInfo(2 + NOISE, described=shipped),
        "sgd": OptimizerInfo(2.2 + NOISE[::-1], described=shipped),
        "mine": OptimizerInfo([*(1.8 + NOISE[:4]), "failed"]),
    }
    across = compare(study(entrants)).to_dict()["across"]
    entry = across["ranking"][-1]
    assert (entry["optimizer"], entry["rank"]) == ("mine", None)
    assert set(entry["against"].values()) == {"inconclusive"}
    assert across["summary"].startswith("mine has no rank, because on demo it crashed on 1 of 5")


def test_more_gradients_per_step_are_named_beside_the_verdict():
    entrants = {
        "sgd": OptimizerInfo(2 + NOISE, run={"gradient_evaluations": 100}),
        "mine": OptimizerInfo(1.8 + NOISE[::-1], run={"gradient_evaluations": 500}),
    }
    results = study(None, budgets={"a": (100, entrants), "b": (100, entrants)})
    workload, clause = answer(results), "mine evaluates 5 times as many gradients per step as sgd."
    assert workload["summary"] == f"Against sgd on val_loss: mine is better; {clause}"
    assert "extra_gradients" in codes(workload) and clause in overall(results)[1]


BRITTLE = """
import torch


class Brittle(torch.optim.Adam):
    def __init__(self, params, lr=1e-3):
        super().__init__(params, lr=lr)

    def step(self, closure=None):
        matrix = next(p for group in self.param_groups for p in group["params"] if p.ndim == 2)
        if not self.state and matrix.flatten()[0] > 0:
            raise torch.linalg.LinAlgError("the input is not positive-definite")
        return super().step(closure)
"""


def test_the_survivors_of_real_crashes_are_not_better(cli, tmp_path):
    pytest.importorskip("torch")
    write_files(tmp_path, {"brittle.py": BRITTLE})
    brittle = {"type": "brittle.py:Brittle", "learning_rate": 0.01}
    optimizers = {"adamw": {"learning_rate": 0.001}, "brittle": brittle}
    model = {"type": "mlp", "hidden": [16]}
    recipe = write_recipe(tmp_path, optimizers=optimizers, model=model, seeds=6)
    (workload,) = json.loads(cli("run", recipe, "--format", "json", status=1).out)["workloads"]
    row = workload["rows"][1]
    assert row["p"] < 0.05 and row["delta"] < 0 and row["verdict"] == "inconclusive"
    assert f"it crashed on {row['failed']} of 6 seeds" in workload["summary"]
    assert "stale" not in codes(workload)  # it has a fingerprint, though it fails on some weights


SCALED_LOSS = """
import os

import optax


def loss(outputs, targets):
    scale = float(os.environ["LOSS_SCALE"])
    return scale * optax.softmax_cross_entropy_with_integer_labels(outputs, targets)
"""


def test_studies_that_computed_other_losses_give_no_verdict(cli, tmp_path, monkeypatch):
    write_files(tmp_path, {"scaled.py": SCALED_LOSS})
    for label, scale in (("adamw", "1"), ("sgd", "0.1")):
        monkeypatch.setenv("LOSS_SCALE", scale)
        settings = {"optimizers": {label: {"learning_rate": 0.01}}, "loss": "scaled.py:loss"}
        cli("run", write_recipe(tmp_path, label, seeds=3, **settings))
    workload = answer("results/adamw", "results/sgd")
    assert "different states of what the loss computes" in withheld(workload, "sgd")
