"""What `init_from` settles about a workload before its data is loaded: model and tokenizer."""

from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from optbench.backends.jax.models.stored_weights import read_weights
from optbench.common.phrases import listing
from optbench.data.files.hub import model_file
from optbench.data.registry import SOURCES
from optbench.data.text.tokenizer import load_tokenizer
from optbench.recipe.arguments import SettingError, parameters
from optbench.recipe.resolved import Workload
from optbench.recipe.schema import Component, InitFrom
from optbench.store.sharing import outline

# These may change without changing what a weight or a token means.
_FREE = {"type", "context", "dropout", "fused_attention", "val_fraction", "test_fraction"}


class Start(NamedTuple):
    model: Component  # with the keys that a Hugging Face configuration gives
    digest: str
    warnings: list[str]


def settle_start(workload: Workload, source: InitFrom) -> Start:
    """Read the first weights, and complete the model with what their configuration says."""
    stored = read_weights(source)
    if not stored.model:
        return Start(workload.model, stored.digest, _mismatches(workload, stored.trained_with))
    needed = dict(stored.model)
    del needed["context"]  # the longest allowed, which the task checks
    if any(name == "embedding" or fnmatchcase("tokens/embedding", name) for name in source.new):
        del needed["num_classes"]  # a new embedding may have any vocabulary
    else:
        _check_tokenizer(workload.data, source.path)
    stated = workload.model.model_dump()
    for key, value in needed.items():
        if key == "tie_embeddings" and source.new:
            continue
        if key in stated and stated[key] != value:
            message = f"these weights need `{key}: {value}`, and the model has `{stated[key]}`"
            raise SettingError(message, f"write `model: {needed['type']}`; the rest is filled in")
    return Start(Component.model_validate(needed | stated), stored.digest, [])


def _mismatches(workload: Workload, trained_with: dict[str, Any]) -> list[str]:
    """Warnings of what no shape would show, such as other heads or another text's words."""
    if not trained_with:
        return []
    settings = workload.to_dict()
    old_model = outline(trained_with["model"])
    new_model = outline(settings["model"])
    old_values = []
    for key in sorted((old_model.keys() | new_model.keys()) - _FREE):
        if old_model.get(key) != new_model.get(key):
            old_values.append(f"`{key}: {trained_with['model'].get(key, 'its default')}`")
    warnings = []
    if old_values:
        warnings.append(
            f"The first weights were trained with {listing(old_values)}, unlike this model"
        )
    is_text = _is_text(workload.data)
    if is_text and _vocabulary(trained_with["data"]) != _vocabulary(settings["data"]):
        warnings.append(
            "The first weights were trained on other data, whose token ids may mean other things. "
            "Give both the same `tokenizer`"
        )
    return warnings


def _is_text(data: Component) -> bool:
    return data.type in SOURCES and "unit" in parameters(SOURCES[data.type])


def _vocabulary(data: dict[str, Any]) -> Any:
    """What decides a text's token ids."""
    if data.get("tokenizer"):
        return data["tokenizer"]
    return data["type"], {key: data[key] for key in data.keys() - _FREE}


def _check_tokenizer(data: Component, model: str) -> None:
    """Another tokenizer's ids would train without a complaint, from a meaningless start."""
    if not _is_text(data):
        return  # the data is ids already, and only their range can be checked
    hint = f"write `tokenizer: {model}` under `data`; or start `tokens/*` afresh with `new`"
    name = data.arguments.get("tokenizer")
    if not isinstance(name, str):
        raise SettingError("the model needs its own tokenizer, and the data names none", hint)
    if name == model or not model_file(model, "tokenizer.json"):
        return
    data_ids = load_tokenizer(name).get_vocab()
    model_ids = load_tokenizer(model).get_vocab()
    wrong = sum(model_ids.get(token) != number for token, number in data_ids.items())
    if wrong:
        message = f"{wrong:,} of the {len(data_ids):,} tokens of `{name}` are not this model's"
        raise SettingError(message, hint)
