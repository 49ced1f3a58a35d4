"""Hugging Face's GPT-2 and Llama-family models, as the built-in `gpt` and `llama`. Needs no JAX."""

import json
import re
from typing import Any

import numpy as np

from optbench.common.errors import InputError
from optbench.data.files.hub import model_file
from optbench.store.arrays import Arrays

_GELUS = {
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "gelu_fast": "gelu",
    "gelu": "gelu_exact",
    "relu": "relu",
}
_LAYERS = {
    "gpt": {
        "wte": "tokens",
        "wpe": "positions",
        "ln_f": "final_norm",
        "lm_head": "head",
        "ln_1": "attention_norm",
        "attn.c_attn": "qkv",
        "attn.c_proj": "attention_out",
        "ln_2": "mlp_norm",
        "mlp.c_fc": "mlp_in",
        "mlp.c_proj": "mlp_out",
    },
    "llama": {
        "embed_tokens": "tokens",
        "norm": "final_norm",
        "lm_head": "head",
        "input_layernorm": "attention_norm",
        "post_attention_layernorm": "mlp_norm",
        "self_attn.q_proj": "query",
        "self_attn.k_proj": "key",
        "self_attn.v_proj": "value",
        "self_attn.o_proj": "attention_out",
        "mlp.gate_proj": "mlp_gate",
        "mlp.up_proj": "mlp_in",
        "mlp.down_proj": "mlp_out",
    },
}
_NAME = re.compile(r"(?:transformer\.|model\.)?(?:(?:h|layers)\.(\d+)\.)?(.+)\.(weight|bias)")
# Older checkpoints hold masks and frequencies, which are computed and not learnt.
_BUFFER = re.compile(r"\.attn\.(masked_)?bias$|\.inv_freq$")


def read_json(model: str, name: str, required: bool = True) -> dict[str, Any]:
    path = model_file(model, name)
    if not path:
        if required:
            raise InputError(f"has no {name}", "name a GPT-2 or Llama-family model", model)
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot be read: {error}", "fetch it again", str(path)) from None


def _unsupported(what: str) -> InputError:
    hint = "write the model as a plug-in, and save its weights under that plug-in's names"
    return InputError(f"this model has {what}, which no built-in model has", hint)


def _require(config: dict[str, Any], **usual: Any) -> None:
    for key, value in usual.items():
        if config.get(key, value) not in (value, None):
            raise _unsupported(f"`{key}: {config[key]}`")


def architecture(config: dict[str, Any]) -> dict[str, Any]:
    """A recipe's `model`, whose `context` is the longest that the weights allow, if any."""
    _require(config, quantization_config=None)
    kind = config.get("model_type")
    if kind not in ("gpt2", "llama", "mistral", "qwen2"):
        raise _unsupported(f"the architecture `{kind}`")
    try:
        if kind == "gpt2":
            own = _gpt(config)
        else:
            own = _llama(config)
        tied = config.get("tie_word_embeddings", kind == "gpt2")
        return own | {"tie_embeddings": tied, "num_classes": config["vocab_size"]}
    except KeyError as error:
        raise InputError(f"its config.json lacks {error}", "fetch it again") from None


def _gpt(config: dict[str, Any]) -> dict[str, Any]:
    _require(config, layer_norm_epsilon=1e-5, scale_attn_weights=True, add_cross_attention=False)
    _require(config, tie_word_embeddings=True)  # an untied `gpt` has a bias that GPT-2 lacks
    activation = config.get("activation_function", "gelu_new")
    if activation not in _GELUS:
        raise _unsupported(f"the activation `{activation}`")
    style = "gpt2"
    if config.get("scale_attn_by_inverse_layer_idx"):
        style = "sophia"
    return {
        "type": "gpt",
        "layers": config["n_layer"],
        "width": config["n_embd"],
        "heads": config["n_head"],
        "context": config["n_positions"],
        "mlp_width": config.get("n_inner") or 4 * config["n_embd"],
        "activation": _GELUS[activation],
        "bias": True,
        "style": style,
    }


def _llama(config: dict[str, Any]) -> dict[str, Any]:
    _require(config, hidden_act="silu", attention_bias=False, mlp_bias=False)
    kind = config["model_type"]
    heads = config["num_attention_heads"]
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    _require(config | rope, partial_rotary_factor=1)
    scaling = rope.get("rope_type") or rope.get("type") or "default"
    if scaling not in ("default", "llama3"):
        raise _unsupported(f"the rotary scaling `{scaling}`")
    rope_scaling = None
    if scaling == "llama3":
        keys = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
        rope_scaling = [rope[key] for key in keys]
    # Within its window, sliding attention is ordinary attention.
    context = None
    if kind == "mistral" or config.get("use_sliding_window"):
        context = config.get("sliding_window", 4096)
    return {
        "type": "llama",
        "layers": config["num_hidden_layers"],
        "width": config["hidden_size"],
        "heads": heads,
        "kv_heads": config.get("num_key_value_heads") or heads,
        "head_size": config.get("head_dim") or config["hidden_size"] // heads,
        "context": context,
        "mlp_width": config["intermediate_size"],
        "norm_eps": config.get("rms_norm_eps", 1e-6),
        "rope_base": rope.get("rope_theta") or config.get("rope_theta", 10_000),
        "rope_scaling": rope_scaling,
        "qkv_bias": kind == "qwen2",
    }


def renamed(tensors: Arrays, model: dict[str, Any]) -> Arrays:
    """The tensors in our names and layout. An unknown one keeps its name, to be called surplus."""
    layers = _LAYERS[model["type"]]
    result = {}
    for name, array in tensors.items():
        if _BUFFER.search(name):
            continue
        found = _NAME.fullmatch(name)
        if not found or found[2] not in layers:
            result[name] = array
            continue
        block, their_layer, leaf = found.groups()
        layer = layers[their_layer]
        if leaf == "weight" and layer in ("tokens", "positions"):
            leaf = "embedding"
        elif leaf == "weight" and layer.endswith("norm"):
            leaf = "scale"
        elif leaf == "weight":
            leaf = "kernel"
            inputs_first = block and model["type"] == "gpt"  # only GPT-2's blocks store them so
            if not inputs_first:
                array = array.T
        path = f"{layer}/{leaf}"
        if block:
            path = f"block_{block}/{path}"
        result[path] = array
    head = result.get("head/kernel")
    tokens = result.get("tokens/embedding", ())
    if model["tie_embeddings"] and head is not None and np.array_equal(head.T, tokens):
        del result["head/kernel"]
    return result
