"""Hugging Face's GPT-2 and Llama-family models, against `transformers`."""

import json

import numpy as np
import pytest
from models.download import DISTIL, SMOL
from models.pretrained import cached, logit_error
from support import table, write_recipe

from optbench.data.text.tokenizer import load_tokenizer

REAL = {SMOL: ("llama", 134_515_008), DISTIL: ("gpt", 81_912_576 - (1024 - 32) * 768)}
LLAMA = {
    **{"hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2},
    **{"num_attention_heads": 6, "num_key_value_heads": 2},
}
GPT = {"n_embd": 24, "n_layer": 2, "n_head": 3, "n_positions": 48}
LLAMA_3 = {
    **{"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0},
    **{"high_freq_factor": 4.0, "original_max_position_embeddings": 32},
}
TINY = {
    "grouped heads": ("llama", LLAMA),
    "tied, wide heads": ("llama", {**LLAMA, "tie_word_embeddings": True, "head_dim": 10}),
    "llama 3": ("llama", {**LLAMA, "head_dim": 16, "rope_parameters": LLAMA_3}),
    "mistral": ("mistral", {**LLAMA, "sliding_window": 32}),
    "qwen2": ("qwen2", LLAMA),
    "gpt2": ("gpt2", GPT),
    "exact gelu": ("gpt2", {**GPT, "activation_function": "gelu"}),
    "scaled gpt2": ("gpt2", {**GPT, "scale_attn_by_inverse_layer_idx": True, "n_inner": 30}),
}


def saved(folder, kind, settings):
    """A random model in bfloat16 and several files, and token ids for it."""
    torch, transformers = (pytest.importorskip(x) for x in ("torch", "transformers"))
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, vocab_size=50, **ends, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    for tensor in model.parameters():
        torch.nn.init.normal_(tensor, std=0.4)
    model.to(torch.bfloat16).save_pretrained(folder / "model", max_shard_size=8000)
    for name, seed in (("train", 0), ("val", 1)):
        np.random.default_rng(seed).integers(45, size=900, dtype="u2").tofile(folder / name)
    data = {"type": "tokens", "train": "train", "val": "val", "vocab_size": 45}
    return {"model": "gpt" if kind == "gpt2" else "llama", "data": data}


@pytest.mark.slow
@pytest.mark.parametrize("case", TINY)
def test_each_architecture_gives_the_logits_of_transformers(tmp_path, case):
    error, size = logit_error(tmp_path, tmp_path / "model", **saved(tmp_path, *TINY[case]))
    assert error < 1e-4 and size > 1


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_a_real_model_gives_the_logits_of_transformers(tmp_path, name):
    data = {"type": "tokens", "train": "ids", "val": "ids", "vocab_size": 49_152}
    tokenizer = load_tokenizer(cached(name))
    text = "The optimizer with the lowest loss on one workload need not win on the next. " * 40
    np.minimum(tokenizer.encode(text).ids, 49_151).astype("u2").tofile(tmp_path / "ids")
    error, size = logit_error(tmp_path, name, model=REAL[name][0], data=data)
    print(f"{name}: {error:.1e} in logits of up to {size:.0f}")
    assert error < 1e-3 and size > 10


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL)
def test_a_few_steps_of_fine_tuning_lower_the_loss(cli, tmp_path, monkeypatch, name):
    monkeypatch.setattr("optbench.study.study.Study._measure_costs", lambda _: None)  # it is slow
    (tmp_path / "words.txt").write_text(
        "".join(
            f"Run {n} of optimizer {n % 7} ended at step {n * 37 % 1000}.\n" for n in range(200)
        )
    )
    recipe = write_recipe(
        tmp_path,
        init_from=cached(name),
        model=REAL[name][0],
        data={"type": "text", "path": "words.txt", "tokenizer": name},
        train={"steps": 3, "batch_size": 2, "eval_every": 3, "eval_examples": 4},
        optimizers={"adamw": {"learning_rate": 1e-4}},
    )
    cli("run", recipe)
    before, after = table(tmp_path).val_loss
    print(f"{name}: {before:.3f} to {after:.3f}")
    assert after < before - 0.1 and before < 5  # untrained, it would be 10.8
    assert list(table(tmp_path, "runs").parameters) == [REAL[name][1]]


def test_the_fine_tuning_recipe_trains_only_the_last_blocks(cli):
    data = f"--set=data={{type: prose, tokenizer: {cached(DISTIL)}}}"
    (workload,) = cli("run", "finetune_lm", data, "--dry-run", "--format=json").json["workloads"]
    for optimizer in workload["optimizers"]:
        trained = {
            x["path"].split("/")[0] for x in optimizer["tensors"] if x["learning_rate_scale"]
        }
        assert trained == {"block_4", "block_5", "final_norm"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"type": "prose"}, f"write `tokenizer: {DISTIL}`"),
        ({"type": "prose", "tokenizer": SMOL}, "are not this model's"),
    ],
)
def test_another_tokenizer_is_refused_before_tokenising(cli, tmp_path, monkeypatch, data, message):
    cached(SMOL)
    monkeypatch.setattr("optbench.data.load._load", None)
    recipe = write_recipe(tmp_path, init_from=cached(DISTIL), model="gpt", data=data)
    assert message in " ".join(cli("run", recipe, status=2).err.split())


@pytest.mark.parametrize(
    ("changes", "config", "message"),
    [
        ({"model": {"type": "llama", "heads": 3}}, {}, "need `heads: 6`, and the model has `3`"),
        ({"model": "gpt"}, {}, "write `model: llama`"),
        ({}, {"model_type": "mistral", "sliding_window": 16}, "a context of 32 is beyond the 16"),
        ({}, {"model_type": "gemma"}, "the architecture `gemma`"),
        ({}, {"rope_scaling": {"type": "yarn"}}, "the rotary scaling `yarn`"),
        ({}, {"attention_bias": True}, "`attention_bias: True`"),
        ({}, {"num_hidden_layers": 1}, "9 tensors surplus: block_1/"),
        ({}, {"tie_word_embeddings": True}, "1 tensor surplus: head/kernel"),
        (
            {"data": {"type": "tokens", "train": "train", "val": "val", "vocab_size": 60}},
            {},
            "50 outputs are too few for 60 classes",
        ),
        ({"init_from": "nobody/nothing"}, {}, "neither a path nor in Hugging Face's cache"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(cli, tmp_path, changes, config, message):
    recipe = saved(tmp_path, *TINY["grouped heads"]) | {"init_from": "model"} | changes
    path = tmp_path / "model/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    assert message in " ".join(cli("run", write_recipe(tmp_path, **recipe), status=2).err.split())
    assert not (tmp_path / "results").exists()


def test_a_new_embedding_may_have_another_vocabulary(cli, tmp_path):
    saved(tmp_path, *TINY["gpt2"])
    start = {"path": "model", "new": "tokens/*"}
    recipe = write_recipe(tmp_path, model="gpt", data="prose", init_from=start)
    tensors = cli("run", recipe, "--dry-run", "--format", "json").json["workloads"][0]
    shapes = {x["path"]: x["shape"] for x in tensors["optimizers"][0]["tensors"]}
    assert shapes["tokens/embedding"][0] > 50 and shapes["positions/embedding"] == [32, 24]
