"""Recipes as people type and save them: the clean file's result, or a message with the cause."""

import os
import resource

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import finish, start

from optbench import InputError, load_recipe

CLEAN = """\
data: {type: digits}
model: {type: mlp, hidden: [8]}
train:
  steps: 10000
  batch_size: 16
  schedule: {type: cosine, warmup: 10%}
optimizers:
  adam:
    learning_rate: 0.001
    b2: {uniform: [0.9, 0.99]}
    groups: [{match: linear, weight_decay: 0.1}]
seeds: 2
"""


def load(folder, content, *overrides):
    path = folder / "study.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_recipe(path, overrides)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        *(CLEAN.replace("0.001", form) for form in ("1e-3", "1E-3", "'0.001'", '"1e-3"', ".001")),
        *(CLEAN.replace("10000", form) for form in ("1e4", "10_000", "'10000'", "10000.0")),
        CLEAN.replace("  adam:\n", "  adam:\n    type: Adam\n"),
        CLEAN.replace("{type: digits}", "Digits").replace("10%", "10 %"),
        "%YAML 1.1\n---\n" + CLEAN,
    ],
    ids=range(17),
)
def test_other_spellings_mean_the_same(tmp_path, content):
    assert load(tmp_path, content).to_dict() == load(tmp_path, CLEAN).to_dict()


def test_numbers_are_numbers_and_paths_may_be_any_script(tmp_path):
    folder = tmp_path / "résumé 数据"
    folder.mkdir()
    text = CLEAN.replace("{type: digits}", "{type: text, path: données.txt}")
    recipe = load(folder, text.replace("0.001", "1e-3").replace("adam:", "Adam:")).to_dict()
    assert recipe["data"]["path"] == str(folder / "données.txt")
    assert recipe["train"]["steps"] == 10_000
    assert recipe["optimizers"]["Adam"]["learning_rate"] == 0.001
    assert recipe["optimizers"]["Adam"]["type"] == "adam"


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("  steps", "\tsteps", 4, ["tab"]),
        ("  steps: ", "  steps:\xa0", 5, ["no-break space"]),
        ("learning_rate", "lr", 9, ["optimizers.adam.lr", "did you mean `learning_rate`"]),
        ("learning_rate", "lerning_rate", 9, ["did you mean `learning_rate`"]),
        ("batch_size", "batchsize", 5, ["train.batchsize", "did you mean `batch_size`"]),
        ("cosine", "cosin", 6, ["did you mean `cosine`"]),
        ("warmup", "warmup_steps", 6, ["did you mean `warmup`"]),
        ("weight_decay", "wd", 11, ["groups.0.wd", "did you mean `weight_decay`"]),
        ("0.001", "0,001", 9, ["with a point"]),
        ("weight_decay: 0.1", "weight_decay: 0,1", 11, ["comma"]),
        ("[0.9, 0.99]", "[0.99, 0.9]", 10, ["empty range"]),
        ("0.001", "{loguniform: [1, 2]}", 9, ["did you mean `log_uniform`"]),
        ("0.001", "[0.1, 0.2]", 9, ["grid"]),
        ("0.001", "-1", 9, ["greater than or equal to 0"]),
        ("0.001", ".nan", 9, ["number"]),
        ("10000", "true", 4, ["number"]),
        ("10000", "2.5", 4, ["integer"]),
        ("16", "16\n  accumulate: 3", 3, ["does not divide"]),
        ("16", "16\n  epochs: 3", 3, ["exactly one"]),
        ("seeds: 2", "  adam: {learning_rate: 1}", 12, ["twice", "study.yaml:8"]),
        ("seeds: 2", "seeds: [1, 1]", 12, ["twice"]),
        ("seeds: 2", "baseline: adamw", 12, ["did you mean `adam`"]),
        ("seeds: 2", "name: ../outside", 12, ["folder"]),
        ("seeds: 2", "name: /tmp/outside", 12, ["folder"]),
        ("seeds: 2", "name: ..", 12, ["folder"]),
        ("seeds: 2", "seeds: !!python/object/apply:os.getcwd []", 12, ["tag"]),
        ("seeds: 2", "extends: study.yaml", 12, ["circle"]),
        ("seeds: 2", "extends: sophia", 12, ["sophia_lm"]),
        ("seeds: 2", "  a: {like: b}\n  b: {like: a}", 13, ["circle"]),
    ],
)
def test_an_error_gives_file_line_and_remedy(cli, tmp_path, old, new, line, words):
    (tmp_path / "study.yaml").write_text(CLEAN.replace(old, new))
    error = cli("run", "study.yaml", status=2).err
    assert f"study.yaml:{line}:" in error and "hint:" in error
    assert all(word in error for word in words), error
    assert not (tmp_path / "results").exists()


BOMB = "a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
GRIDS = "".join(f"    x{n}: {{grid: {list(range(50))}}}\n" for n in range(8))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (BOMB, "50,000 values"),
        ("a: " + "[" * 5000 + "]" * 5000, "32 levels"),
        ("a: &a [*a]", "32 levels"),
        ("# padding\n" * 30_000, "256 KiB"),
        (CLEAN.replace("seeds: 2", "seeds: 1e12"), "20,000"),
        (CLEAN.replace("    b2: {uniform: [0.9, 0.99]}\n", GRIDS), "limit is 20,000"),
    ],
    ids=["aliases", "nesting", "self", "size", "seeds", "runs"],
)
def test_a_recipe_past_a_limit_is_refused_within_a_memory_cap(tmp_path, content, words):
    (tmp_path / "study.yaml").write_text(content)
    process = start(tmp_path, "run", "study.yaml")
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (2**31, 2**31))
    assert words in finish(process, status=2).err


def test_a_long_chain_of_extends_is_refused(tmp_path):
    for n in range(30):
        (tmp_path / f"{n}.yaml").write_text(f"extends: {n + 1}.yaml")
    with pytest.raises(InputError, match="16 files"):
        load_recipe(tmp_path / "0.yaml")


def test_a_metric_that_is_no_mapping_is_named(tmp_path):
    (tmp_path / "r.yaml").write_text(CLEAN)
    with pytest.raises(InputError, match=r"`metrics\.mine` should be a mapping") as caught:
        load_recipe(tmp_path / "r.yaml", ["metrics={mine: [1, 2]}"])
    assert caught.value.hint == "its keys are type, goal"


JUNK = st.sampled_from(
    [
        *":-[]{},&*!%'\"#|>?\t\n\0é",
        *("null", "true", "0", "-1", "1e999", "1e-999", "0.5", "{}", "[]", "[[]]", "x", "a:b"),
        *("{grid: []}", "{grid: [null, {}]}", "{type: 3}", "<<: 1", "100%", "x.py:y", ":"),
    ]
)
QUICK = {"derandomize": True, "deadline": None, "suppress_health_check": list(HealthCheck)}


@settings(max_examples=250, **QUICK)
@given(st.lists(st.tuples(st.integers(0, len(CLEAN)), st.integers(0, 6), JUNK), max_size=3))
def test_a_mangled_file_gives_a_result_or_exit_2(cli, tmp_path, edits):
    text = CLEAN
    for at, length, junk in edits:
        text = text[:at] + junk + text[at + length :]
    (tmp_path / "study.yaml").write_text(text)
    assert cli("run", "study.yaml", "--dry-run", status=None).status in (0, 2)


KEYS = [
    *("name", "data", "data.type", "data.crop", "model", "model.hidden", "model.type", "loss"),
    *("train", "train.steps", "train.clip", "train.schedule", "train.schedule.warmup"),
    *("train.loss_scale", "train.eval_every", "optimizers", "optimizers.adam", "metric", "goal"),
    *(f"optimizers.adam.{key}" for key in ("type", "like", "b2", "groups", "groups.0", "clip")),
    *(f"optimizers.adam.{key}" for key in ("groups.0.match", "schedule", "learning_rate", "grid")),
    *("workloads", "workloads.a", "workloads.a.train", "tune", "tune.trials", "seeds", "expect"),
]


@pytest.mark.slow
@settings(max_examples=300, **QUICK)
@given(st.lists(st.tuples(st.sampled_from(KEYS), JUNK), min_size=1, max_size=2))
def test_a_mangled_value_gives_a_result_or_exit_2(cli, tmp_path, changes):
    (tmp_path / "study.yaml").write_text(CLEAN)
    flags = [f"--set={key}={value}" for key, value in changes]
    assert cli("run", "study.yaml", "--dry-run", *flags, status=None).status in (0, 2)


def test_output_is_utf_8_whatever_the_locale(tmp_path):
    (tmp_path / "r.yaml").write_text(f"description: Zoë\n{CLEAN}", encoding="utf-8")
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Zoë" in finish(start(tmp_path, "show", "r.yaml", env=ascii_only, encoding="utf-8")).out
