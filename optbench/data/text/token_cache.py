"""A corpus's tokens as one file in the cache, written once and mapped from then on."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from optbench.common.environment import cache_folder
from optbench.common.errors import InputError, StorageError, logger
from optbench.data.dataset import fingerprint
from optbench.data.files.array_cache import read_entry, write_entry
from optbench.data.files.file_facts import file_facts
from optbench.data.files.opening import map_array, open_input
from optbench.data.text.documents import Document, Documents, format_of
from optbench.data.text.tokenizer import separator_of, vocabulary_size
from optbench.data.text.tokenizing import LONG, VERSION, token_dtype, tokenize
from optbench.store.arrays import Arrays
from optbench.store.atomic import replacing

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_FOLDER = "tokens"


class _Tally:
    """A digest of the documents that pass through, whatever files they come from."""

    def __init__(self) -> None:
        self.digest, self.characters = hashlib.sha256(), 0

    def over(self, documents: Iterable[Document]) -> Iterator[Document]:
        return map(self._counted, documents)

    def _counted(self, document: Document) -> Iterator[str]:
        for part in document:
            self.digest.update(part.encode("utf-8", "surrogatepass"))
            self.characters += len(part)
            yield part
        self.digest.update(b"\xff")  # which no UTF-8 holds


def cached_tokens(
    documents: Documents,
    name: str,
    tokenizer: "Tokenizer",
    origin: str,
    before_long_work: Callable[[], None],
) -> tuple[np.ndarray, str]:
    """The tokens of all documents, mapped, and their SHA-256."""
    files, before_long_work = documents.files, cache(before_long_work)
    formats = list(map(format_of, files))
    if formats == ["plain"]:
        separator = None
    else:
        separator = separator_of(name, tokenizer)
    dtype = token_dtype(vocabulary_size(tokenizer))

    def survey() -> Arrays:
        if sum(map(os.path.getsize, files)) > LONG:
            before_long_work()
            logger.info("Checking %s", origin)
        return _survey(documents)

    # Reading is far quicker than tokenizing, so a bad last line is found in a pass of its own.
    facts = file_facts(files, repr((VERSION, documents.field, documents.encoding, formats)), survey)
    content, characters = str(facts["sha256"]), int(facts["characters"])
    key = fingerprint(VERSION, content, tokenizer.to_str(), separator)
    path = cache_folder(_FOLDER) / f"{key}.bin"
    digest = _intact_digest(path)
    if digest is None:
        if characters > LONG:
            before_long_work()
        tally, written = _Tally(), hashlib.sha256()
        try:
            with replacing(path) as file:
                for ids in tokenize(
                    tally.over(documents), tokenizer, separator, characters, origin
                ):
                    file.write(raw := np.array(ids, dtype).tobytes())
                    written.update(raw)
                if tally.digest.hexdigest() != content:
                    raise InputError("changed while it was read", "repeat the command", origin)
        except StorageError as error:
            hint = "free some space, or set OPTBENCH_CACHE to a folder that can hold the tokens"
            raise StorageError(error.message, hint, str(path.parent)) from error
        digest = written.hexdigest()
        write_entry(_FOLDER, key, {"sha256": np.array(digest)})
    with open_input(path) as stored:
        return map_array(stored, dtype), digest


def _survey(documents: Documents) -> Arrays:
    tally = _Tally()
    for document in tally.over(documents):
        for _ in document:
            pass
    return {"sha256": np.array(tally.digest.hexdigest()), "characters": np.array(tally.characters)}


def _intact_digest(path: Path) -> str | None:
    """The digest of a file of tokens, if the file is there and is what was written."""
    entry = read_entry(_FOLDER, path.stem)
    if entry is None or not os.path.isfile(path):
        return None

    def scan() -> Arrays:
        with open_input(path) as file:
            return {"sha256": np.array(hashlib.file_digest(file, "sha256").hexdigest())}

    if file_facts([path], "sha256", scan)["sha256"] != entry["sha256"]:
        logger.warning("%s: this cache entry is damaged; rebuilding it", path)
        return None
    return str(entry["sha256"])
