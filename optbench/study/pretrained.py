"""What `init_from` settles about a workload before its data is loaded: model and tokenizer."""

from fnmatch import fnmatchcase

from optbench.data.hub import model_file
from optbench.data.registry import SOURCES
from optbench.data.tokenizer import load_tokenizer
from optbench.models.stored_weights import read_weights
from optbench.recipe.arguments import SettingError, parameters
from optbench.recipe.resolved import Workload
from optbench.recipe.schema import Component, InitFrom


def with_pretrained(workload: Workload, source: InitFrom) -> tuple[Component, str]:
    """The model with the keys that a Hugging Face configuration gives, and the weights' digest."""
    stored = read_weights(source)
    settled, stated = dict(stored.model), workload.model.model_dump()
    if not settled:
        return workload.model, stored.digest
    del settled["context"]  # the longest allowed, which the task checks
    if any(x == "embedding" or fnmatchcase("tokens/embedding", x) for x in source.new):
        del settled["num_classes"]  # a new embedding may have any vocabulary
    else:
        _check_tokenizer(workload.data, source.path)
    for key, value in settled.items():
        if key in stated and stated[key] != value and not (key == "tie_embeddings" and source.new):
            message = f"these weights need `{key}: {value}`, and the model has `{stated[key]}`"
            raise SettingError(message, f"write `model: {settled['type']}`; the rest is filled in")
    return Component.model_validate(settled | stated), stored.digest


def _check_tokenizer(data: Component, model: str) -> None:
    """Another tokenizer's ids would train without a complaint, from a meaningless start."""
    if data.type not in SOURCES or "unit" not in parameters(SOURCES[data.type]):
        return  # the data is ids already, and only their range can be checked
    hint = f"write `tokenizer: {model}` under `data`; or start `tokens/*` afresh with `new`"
    if not isinstance(name := data.arguments.get("tokenizer"), str):
        raise SettingError("the model needs its own tokenizer, and the data names none", hint)
    if name != model and model_file(model, "tokenizer.json"):
        ours, theirs = (load_tokenizer(x).get_vocab() for x in (name, model))
        if wrong := sum(theirs.get(token) != number for token, number in ours.items()):
            message = f"{wrong:,} of the {len(ours):,} tokens of `{name}` are not this model's"
            raise SettingError(message, hint)
