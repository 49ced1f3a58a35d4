"""A Hugging Face tokenizer, by its name on the hub, its folder or its tokenizer.json."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optbench.common import limits
from optbench.common.errors import InputError, MissingDataError, logger
from optbench.common.warnings import warn
from optbench.data.files.hub import from_extra, model_file
from optbench.data.files.opening import open_input

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]")


def load_tokenizer(name: str) -> "Tokenizer":
    """The tokenizer of a hub name or an absolute path, set to give all of a text's tokens."""
    tokenizers = from_extra("tokenizers")
    path = _definition(name)
    with open_input(path) as file:
        try:
            tokenizer = tokenizers.Tokenizer.from_buffer(file.read())
        except ValueError as error:
            raise InputError(
                f"is not a tokenizer: {str(error).rpartition('buffer: ')[2]}",
                "name a tokenizer.json of Hugging Face's `tokenizers`, or its folder",
                str(path),
            ) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    # Dropout skips merges at random, so that no two commands would see the same tokens.
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    size = vocabulary_size(tokenizer)
    if not 2 <= size <= limits.VOCABULARY.most:
        hint = f"use a tokenizer with 2 to {limits.VOCABULARY.most:,} ids"
        raise InputError(f"has a vocabulary of {size:,}", hint, str(path))
    return tokenizer


def vocabulary_size(tokenizer: "Tokenizer") -> int:
    """One more than the highest id. If ids are skipped, that exceeds the number of tokens."""
    return max(tokenizer.get_vocab(with_added_tokens=True).values(), default=-1) + 1


def separator_of(name: str, tokenizer: "Tokenizer") -> int | None:
    """The id of the end-of-text token, which goes between documents."""
    model = name
    if _is_file(name):
        model = str(Path(name).parent)
    stated = _stated_end_of_text(name, model, tokenizer)
    if stated is not None:
        return stated

    added = tokenizer.get_added_tokens_decoder()
    configured = _settings(model, "config.json").get("eos_token_id")
    if isinstance(configured, list):
        # A list has the ends of a chat's turns after the end of a text.
        configured = next(iter(configured), None)
    # An id that is no added token is a default that transformers wrote for another tokenizer.
    if type(configured) is int and configured in added:
        return configured

    added_ids = {token.content: number for number, token in added.items()}
    usual = [token for token in _USUAL_ENDS if token in added_ids]
    remedy = 'name one in a tokenizer_config.json beside it, as in {"eos_token": "</s>"}'
    if len(usual) == 1:
        message = "%s names no end-of-text token, so its `%s` goes between documents; to choose, %s"
        logger.warning(message, name, usual[0], remedy)
        return added_ids[usual[0]]
    warn("data", f"{name} names no end-of-text token, so nothing separates documents; {remedy}")
    return None


def _stated_end_of_text(name: str, model: str, tokenizer: "Tokenizer") -> int | None:
    """The id of the `eos_token` that the tokenizer's own settings name, if they name one."""
    for file in ("tokenizer_config.json", "special_tokens_map.json"):
        token = _settings(model, file).get("eos_token")
        if isinstance(token, dict):
            token = token.get("content")
        if token is None:
            continue
        if not isinstance(token, str) or tokenizer.token_to_id(token) is None:
            raise InputError(
                f"`eos_token` of {file} is `{token}`, which the tokenizer does not have",
                "fix that file, or keep tokenizer.json apart from another model's files",
                name,
            )
        return tokenizer.token_to_id(token)
    return None


def _is_file(name: str) -> bool:
    return Path(name).is_absolute() and not Path(name).is_dir()


def _definition(name: str) -> Path:
    """The path of its tokenizer.json."""
    if _is_file(name):
        return Path(name)
    path = model_file(name, "tokenizer.json")
    if path is None:
        raise InputError(
            "has no tokenizer.json",
            "write one with transformers: AutoTokenizer.from_pretrained(...).save_pretrained(DIR)",
            name,
        )
    return path


def _settings(model: str, name: str) -> dict[str, Any]:
    """The keys in one of a model's JSON files, or none if it has no such file."""
    try:
        path = model_file(model, name)
    except MissingDataError:  # the cache may hold a tokenizer without its model's other files
        return {}
    if path is None:
        return {}
    with open_input(path) as file:
        try:
            settings = json.load(file)
        except (ValueError, RecursionError) as error:
            raise InputError(f"is not JSON: {error}", "fix or remove it", str(path)) from None
    if isinstance(settings, dict):
        return settings
    return {}
