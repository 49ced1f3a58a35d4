"""Which runs count as one optimizer, which as its seeds, and which as pairs."""

import re
import shlex

import pytest
from logs.reading import compared, curve, means, only, refusal, write

import optbench
from optbench.common import limits

FINALS = {"adamw": [2.10, 2.12, 2.08], "lion": [2.00, 2.03, 1.97]}
USUAL = {"adamw": 2.1, "lion": 2.0}


def runs(folder, layout, settings=None):
    """`layout` and `settings` may use {o}, {s} and {n}: the optimizer, the seed and a count."""
    for n, (o, s) in enumerate((o, s) for o in FINALS for s in range(3)):
        path = folder / layout.format(o=o, s=s, n=n)
        write(path.parent, {path.name: curve(FINALS[o][s])})
        if settings:
            write(path.parent, {settings[0]: settings[1].format(o=o, s=s, n=n)})
    return folder


@pytest.mark.parametrize(
    "layout",
    [
        "{o}/seed{s}/metrics.csv",
        "seed_{s}/{o}.csv",
        "log_{o}_SEED-0{s}.csv",
        "cifar10/resnet_{o}_seed={s}/logs/history.csv",
        "{o}/seed{s}/version_{n}/metrics.csv",
        "2027010{n}_{o}seed{s}.csv",
        "{o}/2027-01-1{n}/12-00-00/seed{s}.csv",
    ],
)
def test_labels_and_seeds_come_from_the_parts_of_the_paths_that_differ(tmp_path, layout):
    workload = only(runs(tmp_path, layout))
    assert (means(workload), workload["rows"]["lion"]["test"]) == (USUAL, "paired")
    assert "lion: 3 runs, seeds 0, 1 and 2" in workload["said"]


@pytest.mark.parametrize(
    "layout",
    ["{o}/version_{s}/metrics.csv", "{o}/4dea77a{s}-064e.csv", "{o}/2027-01-1{s}_12-00-00/log.csv"],
)
def test_seeds_that_are_not_named_are_not_paired(tmp_path, layout):
    workload = only(runs(tmp_path, layout))
    assert (means(workload), workload["rows"]["lion"]["test"]) == (USUAL, "welch")


@pytest.mark.parametrize(
    "settings",
    [
        ("hparams.yaml", "optimizer: {o}\nseed: {s}\nsave_dir: out/{n}\n"),
        ("args.json", '{{"opt": "{o}", "random_seed": {s}}}'),
        (".hydra/config.yaml", "optimizer:\n  name: {o}\n  lr: 1e-3\ntrain:\n  seed: {s}\n"),
        ("config.yaml", "optimizer:\n  value: {o}\nseed:\n  value: {s}\n"),
        ("hparams.yaml", "x: !!python/object/apply:os.mkdir [ran]\nopt: {o}\nseed: {s}\n"),
    ],
)
def test_settings_files_name_the_runs_and_run_no_code(tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    workload = only(runs(tmp_path, "exp{n}/results.csv", settings))
    assert (means(workload), workload["rows"]["lion"]["test"]) == (USUAL, "paired")
    assert not workload["warnings"] and not (tmp_path / "ran").exists()


def test_any_setting_may_be_renamed_to_the_label(tmp_path):
    runs(tmp_path, "exp{n}/results.csv", ("args.yaml", "Rule: {o}\nseed: {s}\n"))
    assert means(only(tmp_path, "--rename", "rule=optimizer")) == USUAL


@pytest.mark.parametrize("layout", ["{o}_{s}.csv", "{o}-run{s}/log.csv", "{o}/{s}/metrics.csv"])
def test_names_without_a_seed_are_labels_and_the_hint_groups_them(tmp_path, layout):
    workload = only(runs(tmp_path, layout))
    assert [row["seeds"] for row in workload["rows"].values()] == [1] * 6
    assert not {"better", "worse"} & {row["verdict"] for row in workload["rows"].values()}
    option = shlex.split(re.search(r"`(--pattern .*?)`", workload["warnings"][0]["message"])[1])
    assert only(tmp_path, *option)["rows"]["lion"]["test"] == "paired"
    unpaired = only(tmp_path, option[0], option[1].replace("{seed}", "*"))
    assert (means(unpaired), unpaired["rows"]["lion"]["test"]) == (USUAL, "welch")


def test_versions_that_nothing_names_are_not_pooled(tmp_path):
    assert len(only(runs(tmp_path, "lightning_logs/version_{n}/metrics.csv"))["rows"]) == 6


def test_a_single_run_is_shown_without_a_verdict(tmp_path):
    for source in (
        write(tmp_path, {"mine/metrics.csv": curve(1.5)}),
        tmp_path / "mine/metrics.csv",
    ):
        assert only(source)["summary"] == "mine ends at val_loss 1.500 (1 seed)."


def test_the_limit_on_labels_holds_for_folders_too(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LOG_OPTIMIZERS", limits.LOG_OPTIMIZERS._replace(most=5))
    assert "has 6 optimizers" in refusal(runs(tmp_path, "{o}_{s}.csv"))


def test_two_rates_are_not_two_seeds(tmp_path):
    runs(tmp_path, "version_{n}/metrics.csv", ("hparams.yaml", "optimizer: {o}\nlr: 0.{s}1\n"))
    assert list(only(tmp_path)["rows"])[:2] == ["adamw lr=0.01", "adamw lr=0.11"]


def test_seeds_whose_other_settings_differ_are_pointed_out(tmp_path):
    runs(tmp_path, "{o}/seed{s}/log.csv", ("args.yaml", "update_every: {s}\n"))
    assert "differ in `update_every`" in only(tmp_path)["warnings"][0]["message"]


def test_folders_tell_apart_what_the_settings_do_not(tmp_path):
    runs(tmp_path, "my_{o}/version_{s}/metrics.csv", ("hparams.yaml", "opt: sgd\nseed: {s}\n"))
    assert means(only(tmp_path)) == USUAL


@pytest.mark.parametrize("layout", ["W/{o}/seed{s}.csv", "{o}/W/seed{s}.csv", "W_{o}_seed{s}.csv"])
def test_another_part_that_varies_is_the_workload(tmp_path, layout):
    for name in ("cifar10", "mnist"):
        runs(tmp_path, layout.replace("W", name))
    workloads = compared(tmp_path)
    assert {x["name"]: means(x) for x in workloads} == {"cifar10": USUAL, "mnist": USUAL}
    assert "to be workloads" in workloads[0]["warnings"][0]["message"]


def test_folders_that_each_hold_the_stated_optimizers_are_workloads(tmp_path):
    for name in ("cifar", "mnist"):
        runs(tmp_path, name + "/version_{n}/log.csv", ("args.yaml", "opt: {o}\nseed: {s}\n"))
    assert {x["name"]: means(x) for x in compared(tmp_path)} == {"cifar": USUAL, "mnist": USUAL}


def test_a_path_never_gives_two_stated_optimizers_one_label(tmp_path):
    for name in ("v1", "v2"):
        runs(tmp_path, name + "/version_{n}/log.csv", ("args.yaml", "opt: {o}\nseed: {s}\n"))
    assert list(only(tmp_path)["rows"]) == ["adamw v1", "adamw v2", "lion v1", "lion v2"]


def test_a_second_file_of_a_run_continues_it_or_is_named(tmp_path):
    files = {"a/log.csv": curve(3, [1, 2]), "a/log_resume.csv": curve(1, [3, 4])}
    workload = only(write(tmp_path, files | {"a/checkpoints/1/log.csv": curve(4, [1])}))
    assert means(workload) == {"a": 1}
    assert "has another `val_loss`" in only(write(tmp_path, {"a/results.csv": curve(7)}))["said"]


def test_epochs_beside_steps_are_pointed_out(tmp_path):
    write(tmp_path, {"a.csv": curve(1), "b.csv": curve(2).replace("step", "epoch")})
    assert "b counts epochs" in only(tmp_path)["said"]


def test_another_model_in_the_settings_is_another_workload(tmp_path):
    for model in ("vit", "cnn"):
        settings = ("args.yaml", f"model: {model}\nopt: {{o}}\nseed: {{s}}\n")
        runs(tmp_path, f"2027010{{n}}-{model}/summary.csv", settings)
    assert {x["name"]: means(x) for x in compared(tmp_path)} == {"cnn": USUAL, "vit": USUAL}


def test_folders_that_could_be_read_in_two_ways_are_refused(tmp_path):
    names = [
        f"{a}/{b}/seed{s}.csv" for a in ("red", "blue") for b in ("up", "down") for s in (0, 1)
    ]
    write(tmp_path, {name: curve(1 + i / 7) for i, name in enumerate(names)})
    assert "could be the optimizers" in refusal(tmp_path)
    by_colour = compared(tmp_path, "--pattern", "{workload}/{optimizer}/*")
    assert [(x["name"], *x["rows"]) for x in by_colour] == [
        ("blue", "down", "up"),
        ("red", "down", "up"),
    ]


def test_a_seed_that_was_run_twice_counts_once_and_is_refused_if_that_matters(tmp_path):
    runs(tmp_path, "{o}/seed{s}/version_1/metrics.csv")
    write(tmp_path, {"lion/seed0/version_0/metrics.csv": curve(2.001)})
    workload = only(tmp_path)
    assert (means(workload), workload["codes"]) == (USUAL, ["repeated_seed"])
    write(tmp_path, {"lion/seed0/version_0/metrics.csv": curve(2.5)})
    assert "the first would give another verdict" in refusal(tmp_path)


def test_a_copy_of_a_run_is_no_further_sample(tmp_path):
    runs(tmp_path, "{o}/version_{s}/metrics.csv")
    workload = only(runs(tmp_path, "{o}/version_1{s}/metrics.csv"))
    assert [row["seeds"] for row in workload["rows"].values()] == [3, 3]
    assert "counts once" in workload["said"]


@pytest.mark.parametrize(
    "name", ["{o}_dSb128/version_{s}", "Jan0{s}_12-00-00_box{o}_lr0.S_seed{s}"]
)
def test_what_only_looks_made_up_still_tells_runs_apart(tmp_path, name):
    for size in ("512", "768"):
        runs(tmp_path, name.replace("S", size) + "/log.csv")
    assert [row["seeds"] for x in compared(tmp_path) for row in x["rows"].values()] == [3] * 4


def test_a_false_start_gives_way_to_the_whole_run(tmp_path):
    runs(tmp_path, "{o}/seed{s}/version_0/metrics.csv")
    write(tmp_path, {"lion/seed0/version_1/metrics.csv": curve(9, steps=[1])})
    assert means(only(tmp_path)) == USUAL


def test_a_resumed_run_without_a_seed_is_no_further_sample(tmp_path):
    runs(tmp_path, "{o}/version_{s}/metrics.csv")
    parts = {"2": curve(2.97, steps=[1, 2]), "3": curve(1.97, steps=[3])}
    write(tmp_path, {f"lion/version_{n}/metrics.csv": text for n, text in parts.items()})
    workload = only(tmp_path)
    assert (means(workload), workload["rows"]["lion"]["unfinished"]) == (USUAL, 0)


def test_a_pattern_gives_a_table_the_columns_that_it_lacks(tmp_path):
    for seed in range(3):
        rows = "".join(f"{label},1,{finals[seed]}\n" for label, finals in FINALS.items())
        write(tmp_path, {f"try_{seed}.csv": "optimizer,step,val_loss\n" + rows})
    frame = optbench.compare(tmp_path, pattern="try_{seed}").to_frame()
    assert list(frame["mean"]) == pytest.approx([2.1, 2.0])
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_name(path.name.replace("try", "seed")))
    assert means(only(tmp_path)) == USUAL


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{optimiser}", "did you mean `optimizer`"),
        ("{seed}/{seed}", "comes twice"),
        ("{optimizer", "without its partner"),
        ("*/seed*", "names no column"),
        ("{optimizer}/run{seed}", "does not fit"),
    ],
)
def test_a_wrong_pattern_is_explained(tmp_path, pattern, message):
    assert message in refusal(runs(tmp_path, "{o}/seed{s}.csv"), "--pattern", pattern)
