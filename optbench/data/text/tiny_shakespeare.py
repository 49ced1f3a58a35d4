"""Karpathy's tiny Shakespeare, split as nanoGPT splits it."""

import hashlib

from optbench.common import limits
from optbench.common.warnings import warn
from optbench.data.dataset import Dataset
from optbench.data.files.download import Download, fetch, find_local
from optbench.data.files.opening import open_input
from optbench.data.text.corpus import check_settings, from_texts
from optbench.data.text.decoding import read_text
from optbench.data.text.packed_text import pieces
from optbench.data.text.splitting import Unit, check_fractions, split_text

DOWNLOAD = Download(
    name="tiny_shakespeare",
    url="https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt",
    size=1_115_394,
    sha256="86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
    local="tiny_shakespeare/input.txt",
    offline_types=("prose", "digits"),
)


def tiny_shakespeare(
    *,
    tokenizer: str | None = None,
    unit: Unit = "char",
    vocab_size: int | None = None,
    val_fraction: float = 0.1,
    test_fraction: float = 0.0,
    context: int = 32,
) -> Dataset:
    """Tiny Shakespeare, split as in nanoGPT; a download of 1.1 MB."""
    check_fractions(val_fraction, test_fraction)
    check_settings(unit, vocab_size, False, tokenizer, context)
    path = find_local(DOWNLOAD) or fetch(DOWNLOAD)
    with open_input(path) as file, limits.within_memory(str(path), limits.USE_TOKENS):
        limits.TEXT_BYTES.check(path.stat().st_size, str(path))
        content = read_text(file, str(path))
    digest = hashlib.sha256()
    for piece in pieces(content):
        digest.update(piece.encode())
    if digest.hexdigest() != DOWNLOAD.sha256:
        warn(
            "data",
            f"{path} differs from the published tiny Shakespeare, so results are not comparable "
            "with published ones",
        )
    # The characters are cut before they are tokenized, as nanoGPT cuts them.
    texts = split_text(content, val_fraction, test_fraction, unit)
    return from_texts(
        texts, str(path), unit=unit, vocab_size=vocab_size, context=context, tokenizer=tokenizer
    )
