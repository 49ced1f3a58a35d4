"""Text of the user's own: plain files, JSON lines and Parquet."""

import os
from collections.abc import Iterator

from optbench.common import limits
from optbench.data.dataset import Dataset
from optbench.data.files.patterns import Paths, find_files, name_of
from optbench.data.text.corpus import check_settings, from_documents, from_texts
from optbench.data.text.documents import Documents
from optbench.data.text.packed_text import pack
from optbench.data.text.splitting import Unit, check_fractions, split_text


def text(
    *,
    path: Paths,
    field: str | None = None,
    tokenizer: str | None = None,
    unit: Unit = "char",
    vocab_size: int | None = None,
    pretokenized: bool = False,
    val_fraction: float = 0.1,
    test_fraction: float = 0.0,
    encoding: str | None = None,
    context: int = 32,
) -> Dataset:
    """Plain text, JSON lines or Parquet, read as characters, as words or by a tokenizer.

    The whole is cut in order: training text, then validation text, then test text.
    """
    check_fractions(val_fraction, test_fraction)
    check_settings(unit, vocab_size, pretokenized, tokenizer, context)
    files = find_files(path, "path")
    origin = name_of(files)
    documents = Documents(files, field, encoding)
    if tokenizer is not None:
        with limits.within_memory(origin, "store it as shorter documents"):
            documents.check()
            return from_documents(
                documents,
                origin,
                tokenizer=tokenizer,
                val_fraction=val_fraction,
                test_fraction=test_fraction,
                context=context,
            )
    stored_bytes = sum(os.path.getsize(file) for file in files if os.path.isfile(file))
    limits.TEXT_BYTES.check(stored_bytes, origin)
    with limits.within_memory(origin, limits.USE_TOKENS):
        documents.check()
        content = pack(_joined(documents, origin))
    return from_texts(
        split_text(content, val_fraction, test_fraction, unit),
        origin,
        unit=unit,
        vocab_size=vocab_size,
        context=context,
        pretokenized=pretokenized,
    )


def _joined(documents: Documents, origin: str) -> Iterator[str]:
    """The documents' text, with a line end between one and the next."""
    length = 0
    for index, document in enumerate(documents):
        if index:
            yield "\n"
        for part in document:
            # A compressed file's size says little about its text's.
            length += len(part)
            limits.TEXT_BYTES.check(length, origin, so_far=True)
            yield part
