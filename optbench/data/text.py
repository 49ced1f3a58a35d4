"""A text file of the user's own."""

from pathlib import Path

from optbench import limits
from optbench.data.corpus import Unit, cut_position, from_texts
from optbench.data.dataset import Dataset
from optbench.data.files import open_input
from optbench.data.packed_text import PackedText, read_text
from optbench.errors import InputError


def text(
    *,
    path: Path,
    unit: Unit = "char",
    vocab_size: int | None = None,
    pretokenized: bool = False,
    val_fraction: float = 0.1,
    test_fraction: float = 0.0,
    encoding: str | None = None,
    context: int = 32,
) -> Dataset:
    """A text file, read as characters or words.

    The file is cut in order: training text, then validation text, then test text.
    """
    if not (val_fraction > 0 and test_fraction >= 0 and val_fraction + test_fraction < 1):
        raise InputError(
            f"`val_fraction` is {val_fraction} and `test_fraction` is {test_fraction}",
            "`val_fraction` must be above 0, `test_fraction` 0 or more, and their sum below 1",
        )
    content = read_corpus(path, encoding)
    val_start = cut_position(content, 1 - val_fraction - test_fraction, unit)
    test_start = cut_position(content, 1 - test_fraction, unit)
    texts = {"train": content[:val_start], "val": content[val_start:test_start]}
    if test_fraction:
        texts["test"] = content[test_start:]
    return from_texts(
        texts,
        str(path),
        unit=unit,
        vocab_size=vocab_size,
        context=context,
        pretokenized=pretokenized,
    )


def read_corpus(path: Path, encoding: str | None = None) -> PackedText:
    with open_input(path) as file, limits.within_memory(str(path), limits.USE_TOKENS):
        limits.TEXT_BYTES.check(path.stat().st_size, str(path))
        return read_text(file, str(path), encoding)
