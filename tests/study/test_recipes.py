"""The bundled recipes, shortened, and `optbench reproduce`."""

import os

import numpy as np
import pytest
from support import table

from optbench import load_recipe
from optbench.recipe.bundled import bundled_recipes

SMALL_GPT = ["model.layers=1", "model.width=8", "model.context=8", "train.batch_size=4"]
SHORTER = {
    "sophia_lm": SMALL_GPT,
    "llama_lm": [
        *("model.layers=1", "model.width=16", "model.context=8", "train.batch_size=4"),
        "optimizers.muon.adam_learning_rate=0.01",
    ],
    "gptj_chain": [*SMALL_GPT, "train.schedule={warmup: 4, decay_steps: 30}"],
    "bert_style": SMALL_GPT,
    "precision_lm": [*SMALL_GPT, "model.mlp_width=8"],
    "lm_speedup": [
        *SMALL_GPT,
        *(f"workloads.steps_{400 * n}.train.steps={20 * n}" for n in (1, 2, 4, 8)),
    ],
    "size_ladder": [
        *("vary.model.width=[8, 16]", "vary.train.tokens_per_parameter=[1]", "model.context=8"),
        "optimizers.muon.adam_learning_rate=0.01",
    ],
    "rate_transfer": [
        *("vary.model.width=[32]", "model.layers=1", "model.context=8"),
        "optimizers.adamw.learning_rate=0.01",
    ],
    "critical_batch": [
        *(
            "vary.train=[{batch_size: 4, steps: 40}, {batch_size: 8, steps: 40}]",
            "model.width=16",
            "model.context=8",
        ),
        *("optimizers.muon.adam_learning_rate=0.01", "train.eval_every=20"),
    ],
    "equal_time": [
        *("model.layers=1", "model.width=16", "model.context=8", "train.batch_size=4"),
        *("vary.train=[{seconds: 0.2}]", "optimizers.muon=null", "optimizers.soap=null"),
    ],
    "schedule_free": ["model.hidden=[16]"],
    "cifar_cnn": ["data.type=digits", "model.channels=[4]", "model.hidden=[8]"],
    "cifar_vit": ["data.type=digits", "model.layers=1", "model.width=8", "model.patch=4"],
}
SHORT = ["train.steps=40", "train.eval_examples=256", "tune.trials=1", "seeds=1"]


def flags(*overrides):
    return [f"--set={override}" for override in overrides]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [x for x in bundled_recipes() if "/" not in x and x not in ("finetune_lm", "suite")]
)
def test_a_bundled_recipe_lowers_every_runs_loss_when_shortened(cli, tmp_path, name):
    short = SHORT[1:] if name in ("size_ladder", "critical_batch", "equal_time") else SHORT
    outcome = cli("run", name, "--format", "json", *flags(*short, *SHORTER[name]))
    workloads = outcome.json["workloads"]
    expected = load_recipe(name, SHORTER[name]).workloads
    assert {w["name"]: [r["optimizer"] for r in w["rows"]] for w in workloads} == {
        key: list(workload.optimizers) for key, workload in expected.items()
    }
    assert set(table(tmp_path, "runs", name).status) == {"finished"}
    curves = table(tmp_path, study=name).groupby(["workload", "optimizer", "run_id"]).val_loss
    gains = curves.first() - curves.last()
    assert gains[~(gains > 0.02)].to_dict() == {}


@pytest.mark.slow
def test_the_cnn_trains_on_real_cifar(cli, monkeypatch):
    if not os.environ.get("OPTBENCH_TEST_DATA"):
        pytest.skip("needs OPTBENCH_TEST_DATA")
    monkeypatch.setenv("OPTBENCH_DATA", os.environ["OPTBENCH_TEST_DATA"])
    shorter = flags(
        "train.steps=80", "seeds=1", "optimizers.adamw={learning_rate: 3e-3, weight_decay: 0}"
    )
    result = cli("run", "cifar_cnn", "--only", "adamw", "--format", "json", *shorter).json
    assert result["workloads"][0]["rows"][0]["mean"] > 0.25


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["gpu/sophia_lm", "gpu/llama_lm", "gpu/cifar_cnn", "gpu/cifar_vit"]
)
def test_a_full_size_recipe_passes_a_dry_run(cli, tmp_path, name):
    np.arange(500_000).astype("uint8").astype("uint16").tofile(tmp_path / "t.bin")
    data = (
        flags("data.train=t.bin", "data.val=t.bin") if "lm" in name else flags("data.type=digits")
    )
    (workload,) = cli("run", name, "--dry-run", "--format", "json", *data).json["workloads"]
    assert workload["parameters"] > 6e6 and workload["steps"] > 1000


def decays(cli, name, coefficient, *overrides):
    """Each optimizer's coefficients, by role."""
    plan = cli("run", name, "--dry-run", "--format", "json", *flags(*overrides)).json
    return {
        entry["optimizer"]: {(tensor["role"], tensor[coefficient]) for tensor in entry["tensors"]}
        for entry in plan["workloads"][0]["optimizers"]
    }


def test_the_faithful_gpt_decays_only_its_dense_layers(cli):
    found = decays(
        cli, "gpu/sophia_lm_faithful", "weight_decay", "data.type=prose", "model.layers=2"
    )
    exempt = {("embedding", 0), ("norm", 0)}
    assert found == {"adamw": {("linear", 0.1), *exempt}, "sophia_g": {("linear", 0.2), *exempt}}


def test_the_faithful_vit_decays_every_tensor(cli):
    found = decays(cli, "gpu/cifar_vit_faithful", "l2", "data.type=digits", "model.layers=1")
    assert found["adam"] == {
        (role, 5e-5) for role in ("embedding", "linear", "head", "norm", "bias")
    }


@pytest.mark.parametrize(
    "model",
    [
        "{type: gpt, layers: 1000000}",
        "{type: vit, layers: 1001}",
        "{type: resnet, blocks: [500, 501]}",
        f"{{type: mlp, hidden: {[1] * 1001}}}",
        f"{{type: cnn, hidden: {[1] * 1001}}}",
        f"{{type: cnn, channels: {[1] * 1001}}}",
    ],
    ids=lambda model: model[:20],
)
def test_too_deep_a_model_is_refused(cli, model):
    data = "prose" if "gpt" in model else "digits"
    error = cli(
        "run",
        "schedule_free",
        *flags(f"data.type={data}", "metric=val_loss", f"model={model}"),
        status=2,
    ).err
    assert "the limit is 1,000" in " ".join(error.split())


@pytest.mark.slow
def test_a_wrong_rate_misses_and_missing_data_is_not_run(cli, tmp_path):
    (tmp_path / "wrong.yaml").write_text(
        "extends: sophia_toy\noptimizers: {gradient_descent: {learning_rate: 0.01}}"
    )
    outcome = cli("reproduce", "nanogpt_shakespeare", "wrong.yaml", "--format", "json", status=1)
    assert [cell["ok"] for cell in outcome.json["cells"]] == [None, None, True, True, False, True]
    assert "miss: wrong, gradient_descent, steps_to_target" in outcome.err
    assert "nanogpt_shakespeare was not run" in outcome.err
    (tmp_path / "wrong.yaml").write_text("extends: sophia_toy")
    out = cli("reproduce", "nanogpt_shakespeare", "wrong.yaml").out
    assert (out.count("not run"), out.count("pass")) == (2, 4) and "a claim" in out
    cli("reproduce", "nanogpt_shakespeare", "wrong.yaml", "--require-all", status=1)
    for name in ("csv", "markdown", "latex"):
        assert "307" in cli("reproduce", "wrong.yaml", "--format", name).out


def test_a_mistaken_expectation_is_refused_before_training(cli, tmp_path):
    (tmp_path / "r.yaml").write_text(
        "extends: sophia_toy\nexpect: [{optimizer: sophiah, value: 1, tolerance: 0}]"
    )
    assert "did you mean `sophia_h`" in cli("reproduce", "r.yaml", status=2).err
    assert "no `expect` block" in cli("reproduce", "sophia_lm", status=2).err


def test_the_toy_recipe_expects_what_numpy_computes():
    sharp = 8 * np.poly1d([1, -1]) ** 2 * np.poly1d([1.3, 2, 1])

    def steps(direction):
        theta, previous = np.array([0.25, 0]), np.zeros(2)
        for step in range(1, 1001):
            grad = np.array([sharp.deriv()(theta[0]), theta[1] - 4])
            curvature = np.array([sharp.deriv(2)(theta[0]), 1])
            theta, previous = theta - direction(grad, curvature, previous), curvature
            if sharp(theta[0]) + (theta[1] - 4) ** 2 / 2 <= 1e-3:
                return step
        return 0

    assert {cell.optimizer: cell.value for cell in load_recipe("sophia_toy").expect} == {
        "sophia_simplified": steps(lambda g, h, _: np.clip(g / np.maximum(h, 1e-12), -1, 1)),
        "sophia_h": steps(lambda g, _, h: 0.5 * np.clip(g / np.maximum(h, 1e-12), -1, 1)),
        "gradient_descent": steps(lambda g, *_: g / 68.8),
        "sign_descent": steps(lambda g, *_: 0.1 * np.sign(g)),
    }
