"""What `init_from` settles about a workload before its data is loaded: model and tokenizer."""

from collections.abc import Iterator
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
    doubts: list[str]


def settle_start(workload: Workload, source: InitFrom) -> Start:
    stored = read_weights(source)
    settled, stated = dict(stored.model), workload.model.model_dump()
    if not settled:
        return Start(workload.model, stored.digest, list(_doubts(workload, stored.trained_with)))
    del settled["context"]  # the longest allowed, which the task checks
    if any(x == "embedding" or fnmatchcase("tokens/embedding", x) for x in source.new):
        del settled["num_classes"]  # a new embedding may have any vocabulary
    else:
        _check_tokenizer(workload.data, source.path)
    for key, value in settled.items():
        if key in stated and stated[key] != value and not (key == "tie_embeddings" and source.new):
            message = f"these weights need `{key}: {value}`, and the model has `{stated[key]}`"
            raise SettingError(message, f"write `model: {settled['type']}`; the rest is filled in")
    return Start(Component.model_validate(settled | stated), stored.digest, [])


def _doubts(workload: Workload, then: dict[str, Any]) -> Iterator[str]:
    """Other heads, or another text's words, leave every shape as it was."""
    if not then:
        return
    now = workload.to_dict()
    old, new = outline(then["model"]), outline(now["model"])
    changed = sorted(x for x in (old.keys() | new.keys()) - _FREE if old.get(x) != new.get(x))
    if changed:
        was = [f"`{key}: {then['model'].get(key, 'its default')}`" for key in changed]
        yield f"The first weights were trained with {listing(was)}, unlike this model"
    if _is_text(workload.data) and _vocabulary(then["data"]) != _vocabulary(now["data"]):
        yield (
            "The first weights were trained on other data, whose token ids may mean other things. "
            "Give both the same `tokenizer`"
        )


def _is_text(data: Component) -> bool:
    return data.type in SOURCES and "unit" in parameters(SOURCES[data.type])


def _vocabulary(data: dict[str, Any]) -> Any:
    """What decides a text's token ids."""
    return data.get("tokenizer") or (data["type"], {k: data[k] for k in data.keys() - _FREE})


def _check_tokenizer(data: Component, model: str) -> None:
    """Another tokenizer's ids would train without a complaint, from a meaningless start."""
    if not _is_text(data):
        return  # the data is ids already, and only their range can be checked
    hint = f"write `tokenizer: {model}` under `data`; or start `tokens/*` afresh with `new`"
    if not isinstance(name := data.arguments.get("tokenizer"), str):
        raise SettingError("the model needs its own tokenizer, and the data names none", hint)
    if name != model and model_file(model, "tokenizer.json"):
        ours, theirs = (load_tokenizer(x).get_vocab() for x in (name, model))
        wrong = sum(theirs.get(token) != number for token, number in ours.items())
        if wrong:
            message = f"{wrong:,} of the {len(ours):,} tokens of `{name}` are not this model's"
            raise SettingError(message, hint)
