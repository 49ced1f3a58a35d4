"""A Hugging Face tokenizer, by its name on the hub, its folder or its tokenizer.json."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optbench.data.files import open_input
from optbench.data.hub import from_extra, model_file
from optbench.errors import InputError

if TYPE_CHECKING:
    from tokenizers import Tokenizer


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
    return tokenizer


def vocabulary_size(tokenizer: "Tokenizer") -> int:
    """The highest id and one, which is more than the number of tokens if ids are skipped."""
    return max(tokenizer.get_vocab(with_added_tokens=True).values(), default=-1) + 1


def end_of_text(name: str, tokenizer: "Tokenizer") -> int | None:
    """The id that the files beside tokenizer.json name as the end of a text, if they name one."""
    model = str(Path(name).parent) if _is_file(name) else name
    for file in ("tokenizer_config.json", "special_tokens_map.json"):
        token = _settings(model, file).get("eos_token")
        if (token := token.get("content") if isinstance(token, dict) else token) is not None:
            found = tokenizer.token_to_id(token) if isinstance(token, str) else None
            if found is None:
                raise _not_a_token(f"`eos_token` of {file} is `{token}`", name)
            return found
    # A list holds the ends of a chat's turns too, after the end of a text.
    stated = _settings(model, "config.json").get("eos_token_id")
    number = next(iter(stated), None) if isinstance(stated, list) else stated
    if number is not None and (
        type(number) is not int or number not in tokenizer.get_vocab().values()
    ):
        raise _not_a_token(f"`eos_token_id` of config.json is `{number}`", name)
    return number


def _is_file(name: str) -> bool:
    return Path(name).is_absolute() and not Path(name).is_dir()


def _definition(name: str) -> Path:
    if _is_file(name):
        return Path(name)
    if (path := model_file(name, "tokenizer.json")) is None:
        raise InputError(
            "has no tokenizer.json",
            "write one with transformers: AutoTokenizer.from_pretrained(...).save_pretrained(DIR)",
            name,
        )
    return path


def _settings(model: str, name: str) -> dict[str, Any]:
    if (path := model_file(model, name)) is None:
        return {}
    with open_input(path) as file:
        try:
            settings = json.load(file)
        except (ValueError, RecursionError) as error:
            raise InputError(f"is not JSON: {error}", "mend or remove it", str(path)) from None
    return settings if isinstance(settings, dict) else {}


def _not_a_token(found: str, name: str) -> InputError:
    hint = "mend that file, or keep tokenizer.json apart from another model's files"
    return InputError(f"{found}, which is not one of the tokenizer's tokens", hint, name)
