"""A text's tokens as one file in the cache, written once and mapped from then on."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from optbench.common.environment import cache_folder
from optbench.common.errors import InputError, StorageError, logger
from optbench.data.dataset import fingerprint
from optbench.data.early_check import run_early_check
from optbench.data.files.array_cache import read_entry, warn_of_failed_write, write_entry
from optbench.data.files.file_facts import file_facts
from optbench.data.files.opening import map_array, open_input
from optbench.data.text.documents import Document, Documents, format_of
from optbench.data.text.packed_text import Text, pieces
from optbench.data.text.tokenizer import load_tokenizer, separator_of, vocabulary_size
from optbench.data.text.tokenizing import LONG, VERSION, tokenize
from optbench.store.arrays import Arrays
from optbench.store.atomic import replacing

_FOLDER = "tokens"


class _Content(NamedTuple):
    """What some documents hold, whatever files they come from."""

    sha256: str
    characters: int


class CachedTokenizer:
    """The tokenizer called `name`, for one data set. It tokenizes only what the cache lacks.

    `origin` names the text in messages. `context` and `has_test` are for the early check.
    """

    def __init__(self, name: str, origin: str, context: int, has_test: bool) -> None:
        self._name = name
        self._origin = origin
        self._context = context
        self._has_test = has_test
        self._checked_early = False
        self._tokenizer = load_tokenizer(name)
        self._definition = self._tokenizer.to_str()
        self.vocab_size = vocabulary_size(self._tokenizer)
        self._dtype = np.dtype("<u2" if self.vocab_size <= 2**16 else "<u4")

    def text_tokens(self, text: Text) -> np.ndarray:
        """The tokens of a text that is in memory, taken as one document."""
        content = _survey([pieces(text)])
        try:
            tokens, _ = self._cached([pieces(text)], content, separator=None)
        except StorageError as error:
            # The text fits in memory, so its tokens do too, and the cache would only save time.
            warn_of_failed_write(error)
            return np.concatenate(list(self._tokenize([pieces(text)], content, separator=None)))
        return tokens

    def document_tokens(self, documents: Documents) -> tuple[np.ndarray, str]:
        """The tokens of all the documents, with end-of-text tokens between, and their SHA-256."""
        formats = [format_of(path) for path in documents.files]
        separator = None
        if formats != ["plain"]:  # one plain file is one document
            separator = separator_of(self._name, self._tokenizer)

        def scan() -> Arrays:
            if sum(map(os.path.getsize, documents.files)) > LONG:
                self._check_early()
                logger.info("Checking %s", self._origin)
            found = _survey(documents)
            return {"sha256": np.array(found.sha256), "characters": np.array(found.characters)}

        # Reading is far quicker than tokenizing, so a bad last line is found in a pass of its own.
        question = repr((VERSION, documents.field, documents.encoding, formats))
        facts = file_facts(documents.files, question, scan)
        content = _Content(str(facts["sha256"]), int(facts["characters"]))
        try:
            return self._cached(documents, content, separator)
        except StorageError as error:
            hint = "free some space, or set OPTBENCH_CACHE to a folder that can hold the tokens"
            raise StorageError(error.message, hint, str(cache_folder(_FOLDER))) from error

    def _cached(
        self, documents: Iterable[Document], content: _Content, separator: int | None
    ) -> tuple[np.ndarray, str]:
        """The tokens, mapped, and their SHA-256. The documents are read only on a cache miss."""
        key = fingerprint(VERSION, content.sha256, self._definition, separator)
        path = cache_folder(_FOLDER) / f"{key}.bin"
        sha256 = _intact_digest(path)
        if sha256 is None:
            if content.characters > LONG:
                self._check_early()
            sha256 = _write(path, self._tokenize(documents, content, separator))
        with open_input(path) as file:
            return map_array(file, self._dtype), sha256

    def _tokenize(
        self, documents: Iterable[Document], content: _Content, separator: int | None
    ) -> Iterator[np.ndarray]:
        """The tokens, a piece at a time. It fails at the end if the text was not `content`."""
        tally = _Tally()
        counted = map(tally.counting, documents)
        for ids in tokenize(counted, self._tokenizer, separator, content.characters, self._origin):
            yield np.array(ids, self._dtype)
        if tally.content() != content:
            raise InputError("changed while it was read", "repeat the command", self._origin)

    def _check_early(self) -> None:
        if not self._checked_early:
            self._checked_early = True
            run_early_check(self.vocab_size, self._context, self._has_test)


class _Tally:
    """Adds up the content of the documents that pass through it."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self._characters = 0

    def counting(self, document: Document) -> Iterator[str]:
        for part in document:
            self._digest.update(part.encode("utf-8", "surrogatepass"))
            self._characters += len(part)
            yield part
        self._digest.update(b"\xff")  # which no UTF-8 holds

    def content(self) -> _Content:
        return _Content(self._digest.hexdigest(), self._characters)


def _survey(documents: Iterable[Document]) -> _Content:
    """Read the documents to their end, and return what they hold."""
    tally = _Tally()
    for document in documents:
        for _ in tally.counting(document):
            pass
    return tally.content()


def _write(path: Path, tokens: Iterable[np.ndarray]) -> str:
    """Write a file of tokens, and beside it their SHA-256, which is also returned."""
    digest = hashlib.sha256()
    with replacing(path) as file:
        for piece in tokens:
            raw = piece.tobytes()
            file.write(raw)
            digest.update(raw)
    write_entry(_FOLDER, path.stem, {"sha256": np.array(digest.hexdigest())})
    return digest.hexdigest()


def _intact_digest(path: Path) -> str | None:
    """The SHA-256 of a file of tokens, if the file is there and is what was written."""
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
