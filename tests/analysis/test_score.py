import json

import pytest
from analysis.studies import OptimizerInfo, optbench, study

TARGETS = "workload,metric,goal,target,variant_of\nw,loss,min,1,\n"
HEADER = "optimizer,workload,seed,trial,eval,step,train_seconds,value\n"


@pytest.fixture
def run(tmp_path):
    def run(lines, targets=TARGETS, header=HEADER):
        (tmp_path / "logs.csv").write_text(header + "\n".join(lines))
        (tmp_path / "targets.csv").write_text(targets)
        files = [tmp_path / "logs.csv", "--targets", tmp_path / "targets.csv"]
        return optbench("score", *files, "--format", "json")

    return run


def scores(outcome):
    assert outcome[0] == 0, outcome[2]
    return {row["optimizer"]: row["score"] for row in json.loads(outcome[1])["scores"]}


def hit(label, seconds, workload="w", trial=0, position=1, value=1):
    return f"{label},{workload},0,{trial},{position},10,{seconds},{value}"


def test_the_score_is_the_trapezoid_over_a_hundred_ratios(run):
    found = scores(run([hit("a", 10), hit("b", 25), hit("slow", 41), hit("miss", 1, value=2)]))
    assert found == pytest.approx({"a": 1, "b": 49.5 / 99, "miss": 0, "slow": 0})


def test_the_earliest_evaluation_wins_not_the_fastest_trial(run):
    trials = [hit("b", 25, trial=0, position=1), hit("b", 5, trial=1, position=2)]
    assert scores(run([hit("a", 10), *trials]))["a"] == pytest.approx(1)


def test_missing_a_variant_forfeits_its_base(run):
    lines = [hit("a", 10), hit("b", 20), hit("a", 1, "v", value=2), hit("b", 20, "v")]
    assert scores(run(lines, TARGETS + "v,loss,min,1,w\n")) == pytest.approx({"a": 0, "b": 1})


def test_a_workload_with_no_runs_still_counts(run):
    outcome = run([hit("a", 10)], TARGETS + "other,loss,min,1,\n")
    assert scores(outcome) == pytest.approx({"a": 0.5})
    assert "no runs on other" in outcome[2]


def test_a_target_met_at_time_zero_scores(run):
    assert scores(run([hit("a", 0), hit("b", 5)])) == pytest.approx({"a": 1, "b": 0})


def test_logs_without_seconds_are_scored_in_steps_and_say_so(run):
    _, out, err = run([hit("a", 10)], header=HEADER.replace("train_seconds", "time_s"))
    assert json.loads(out)["clock"] == "step"
    assert "count steps" in err


@pytest.mark.parametrize(
    ("line", "targets", "message"),
    [
        (hit("a", "") + "\n" + hit("b", 1), TARGETS, "no `train_seconds`"),
        (hit("a", 1, "elsewhere"), TARGETS, "the results hold elsewhere"),
        (hit("a", 1), TARGETS.replace("min", "down"), "targets.csv:2: the goal is `down`"),
        (hit("a", 1), TARGETS + "w,loss,min,2,\n", "two targets"),
        (hit("a", 1), TARGETS + "v,loss,min,,\n", "no finite target"),
        (hit("a", 1), TARGETS + "v,loss,min,2,v\n", "not a base workload"),
    ],
)
def test_bad_input_is_named(run, line, targets, message):
    status, _, err = run([line], targets)
    assert status == 2
    assert message in err


def test_a_study_is_scored_on_its_final_runs(tmp_path):
    lucky_trial = [({"learning_rate": 0.01}, [0.5, 0.5, 0.5])]
    entrants = {"a": OptimizerInfo([[3, 1, 1]]), "b": OptimizerInfo([[3, 3, 1]], lucky_trial)}
    study(entrants, tmp_path / "w", name="w")
    (tmp_path / "targets.csv").write_text(TARGETS.replace("loss", "val_loss"))
    outcome = optbench(
        "score", tmp_path / "w", "--targets", tmp_path / "targets.csv", "--format", "json"
    )
    assert scores(outcome) == pytest.approx({"a": 1, "b": 66.5 / 99})
    assert (tmp_path / "w/report/profile.pdf").read_bytes().startswith(b"%PDF")
