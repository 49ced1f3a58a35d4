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
    if not 2 <= (size := vocabulary_size(tokenizer)) <= limits.VOCABULARY.most:
        hint = f"use a tokenizer with 2 to {limits.VOCABULARY.most:,} ids"
        raise InputError(f"has a vocabulary of {size:,}", hint, str(path))
    return tokenizer


def vocabulary_size(tokenizer: "Tokenizer") -> int:
    """The highest id and one, which is more than the number of tokens if ids are skipped."""
    return max(tokenizer.get_vocab(with_added_tokens=True).values(), default=-1) + 1


def separator_of(name: str, tokenizer: "Tokenizer") -> int | None:
    """The id of the end-of-text token, which goes between documents."""
    added = {x.content: number for number, x in tokenizer.get_added_tokens_decoder().items()}
    if _is_file(name):
        model = str(Path(name).parent)
    else:
        model = name
    for file in ("tokenizer_config.json", "special_tokens_map.json"):
        token = _settings(model, file).get("eos_token")
        if isinstance(token, dict):
            token = token.get("content")
        if token is not None:
            if not isinstance(token, str) or tokenizer.token_to_id(token) is None:
                raise InputError(
                    f"`eos_token` of {file} is `{token}`, which the tokenizer does not have",
                    "fix that file, or keep tokenizer.json apart from another model's files",
                    name,
                )
            return tokenizer.token_to_id(token)
    # A list has the ends of a chat's turns after the end of a text. An id that is no added token
    # is a default that transformers wrote for another tokenizer.
    stated = _settings(model, "config.json").get("eos_token_id")
    if isinstance(stated, list):
        number = next(iter(stated), None)
    else:
        number = stated
    if type(number) is int and number in added.values():
        return number
    remedy = 'name one in a tokenizer_config.json beside it, as in {"eos_token": "</s>"}'
    if len(usual := [token for token in _USUAL_ENDS if token in added]) == 1:
        logger.warning(
            "%s names no end-of-text token, so its `%s` goes between documents; to choose, %s",
            *(name, usual[0], remedy),
        )
        return added[usual[0]]
    warn("data", f"{name} names no end-of-text token, so nothing separates documents; {remedy}")
    return None


def _is_file(name: str) -> bool:
    return Path(name).is_absolute() and not Path(name).is_dir()


def _definition(name: str) -> Path:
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
