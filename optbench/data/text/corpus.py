"""From text to a data set. Every source of text ends in one of the two functions here.

`from_texts` takes text that is already split, and encodes each split. `from_documents` tokenizes
all the documents first, and splits the tokens. The two give different examples and fingerprints,
so a source that changed from one to the other would change its run ids.
"""

from collections.abc import Mapping

import numpy as np

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.data.dataset import Dataset, TokenSplit, fingerprint
from optbench.data.text.characters import encode_characters
from optbench.data.text.documents import Documents
from optbench.data.text.packed_text import Text
from optbench.data.text.splitting import Unit, share_of
from optbench.data.text.token_cache import CachedTokenizer
from optbench.data.text.words import encode_words

_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


def from_texts(
    texts: Mapping[str, Text],
    origin: str,
    *,
    unit: Unit,
    vocab_size: int | None,
    context: int,
    pretokenized: bool = False,
    tokenizer: str | None = None,
) -> Dataset:
    """A data set from the texts of `train`, `val` and optionally `test`."""
    check_settings(unit, vocab_size, pretokenized, tokenizer, context)
    with limits.within_memory(origin, limits.USE_TOKENS):
        if tokenizer is not None:
            cached = CachedTokenizer(tokenizer, origin, context, has_test="test" in texts)
            streams = {split: cached.text_tokens(text) for split, text in texts.items()}
            size = cached.vocab_size
        elif unit == "word":
            streams, size = encode_words(texts, origin, pretokenized, vocab_size)
        else:
            streams, size = encode_characters(texts)
    digest = fingerprint("text", size, context, *streams.values())
    return _dataset(streams, size, context, digest, origin)


def from_documents(
    documents: Documents,
    origin: str,
    *,
    tokenizer: str,
    val_fraction: float,
    test_fraction: float,
    context: int,
) -> Dataset:
    """A data set from the tokens of all the documents, which may be more than fit in memory."""
    cached = CachedTokenizer(tokenizer, origin, context, has_test=test_fraction > 0)
    tokens, sha256 = cached.document_tokens(documents)
    # The tokens are cut and not the text, so that one cache entry serves any fractions.
    val_start = share_of(len(tokens), 1 - val_fraction - test_fraction)
    test_start = share_of(len(tokens), 1 - test_fraction)
    streams = {"train": tokens[:val_start], "val": tokens[val_start:test_start]}
    if test_fraction:
        streams["test"] = tokens[test_start:]
    digest = fingerprint("tokenized", cached.vocab_size, context, sha256, val_start, test_start)
    return _dataset(streams, cached.vocab_size, context, digest, origin)


def _dataset(
    streams: Mapping[str, np.ndarray], vocab_size: int, context: int, digest: str, origin: str
) -> Dataset:
    splits = {}
    for split, tokens in streams.items():
        check_length(len(tokens), context, split, origin)
        splits[split] = TokenSplit(tokens, context)
    if vocab_size < 2:
        raise InputError("has only one distinct token", "give a text with more variety", origin)
    return Dataset(
        train=splits["train"],
        val=splits["val"],
        test=splits.get("test"),
        num_classes=vocab_size,
        fingerprint=digest,
        tokens_per_example=context,
    )


def check_settings(
    unit: Unit, vocab_size: int | None, pretokenized: bool, tokenizer: str | None, context: int
) -> None:
    """Refuse keys that contradict each other, which needs no text."""
    keys_for_words = {
        "pretokenized": pretokenized,
        "vocab_size": vocab_size is not None,
        "unit": unit == "word",
    }
    for key, is_given in keys_for_words.items():
        if is_given and tokenizer is not None:
            message = f"`{key}` does not apply with `tokenizer`, which has its own vocabulary"
            raise InputError(message, f"remove `{key}` or `tokenizer`")
        if is_given and unit != "word":
            hint = f"set `unit: word`, or remove `{key}`"
            raise InputError(f"`{key}` applies to words only", hint)
    _check_context(context)


def check_length(length: int, context: int, split: str, origin: str) -> None:
    """Refuse a split of `length` tokens that does not hold one window."""
    _check_context(context)
    if length <= context:
        raise InputError(
            f"is too short: the {_SPLIT_NAMES[split]} split has {length:,} tokens, and one "
            f"window of context {context:,} needs {context + 1:,}",
            "give more text, give that split a larger share of it, or lower `model.context`",
            origin,
        )


def _check_context(context: int) -> None:
    if context < 1:
        raise InputError(f"`context` is {context}", "use 1 or more")
