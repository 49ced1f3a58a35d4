import codecs
import re

import numpy as np
import pytest

from optbench.common.errors import InputError
from optbench.data.text import prose as prose_module
from optbench.data.text.corpus import from_texts
from optbench.data.text.prose import prose, read_book
from optbench.data.text.tiny_shakespeare import tiny_shakespeare
from optbench.data.text.user_text import text

SAMPLE = "".join(f"Line {number}: naïve café, 𝄞 isn't far.\n" for number in range(60))


@pytest.fixture
def load(tmp_path):
    def load(content=SAMPLE, name="corpus.txt", **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return text(path=tmp_path / name, **({"context": 4} | settings))

    return load


def spell(tokens, alphabet):
    return "".join(map(alphabet.__getitem__, tokens.tolist()))


def test_characters_are_split_in_order_and_targets_are_the_next_ones(load):
    content = SAMPLE[:1000]
    data = load(content, val_fraction=0.1, test_fraction=0.2)
    alphabet = sorted(set(content))
    assert (data.num_classes, data.tokens_per_example) == (len(alphabet), 4)
    parts = {data.train: content[:700], data.val: content[700:800], data.test: content[800:]}
    for split, part in parts.items():
        x, y = split.take(np.arange(len(split)))
        assert spell(x.ravel(), alphabet) == part[:-4]
        assert spell(y.ravel(), alphabet) == part[1:-3]


@pytest.mark.parametrize("unit", ["char", "word"])
@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (SAMPLE.encode("utf-8-sig"), None),
        (SAMPLE.encode("utf-8-sig"), "utf-8"),
        (SAMPLE.replace("\n", "\r\n").encode(), None),
        (SAMPLE.replace("\n", "\r").encode(), None),
        (SAMPLE.replace("\n", "\r\n").encode("utf-16"), None),
        (codecs.BOM_UTF16_BE + SAMPLE.encode("utf-16-be"), None),
        (SAMPLE.encode("utf-32"), None),
        (SAMPLE.encode("utf-16-le"), "utf-16-le"),
    ],
    ids=["bom", "named-bom", "crlf", "cr", "utf16-crlf", "utf16-be", "utf32", "named"],
)
def test_how_a_file_was_saved_changes_nothing(load, content, encoding, unit):
    saved = load(content, "корпус.txt", encoding=encoding, unit=unit)
    assert saved.fingerprint == load(unit=unit).fingerprint


def test_the_fingerprint_follows_text_and_settings(load):
    variants = [load(), load(SAMPLE[:-1] + "."), load(val_fraction=0.2), load(unit="word")]
    assert len({data.fingerprint for data in variants}) == 4


def test_words_are_numbered_by_training_frequency():
    texts = {"train": "b a, b\tc-d isn't <unk> b a\n", "val": "a new b\nc-d"}
    data = from_texts(texts, "here", unit="word", vocab_size=None, context=2)
    vocabulary = ["<unk>", "b", "a", "\n", ",", "c-d", "isn't"]
    assert data.num_classes == len(vocabulary)
    assert spell(data.train.tokens, vocabulary) == "ba,bc-disn't<unk>ba\n"
    assert spell(data.val.tokens, vocabulary) == "a<unk>b\nc-d"
    capped = from_texts(texts, "here", unit="word", vocab_size=3, context=2)
    assert (capped.num_classes, capped.val.tokens.tolist()) == (3, [2, 0, 1, 0, 0])


def test_cached_words_follow_text_and_settings(load):
    variants = [{}, {"vocab_size": 5}, {"pretokenized": True}, {"content": SAMPLE + "far."}]
    first, again = ([load(unit="word", **v).fingerprint for v in variants] for _ in range(2))
    assert first == again and len(set(first)) == 4


def test_no_word_is_cut_between_splits(load):
    data = load("alphabetical order " * 51, unit="word", val_fraction=0.13, test_fraction=0.11)
    tokens = np.concatenate([data.train.tokens, data.val.tokens, data.test.tokens])
    assert tokens.tolist() == [1, 2] * 51


def test_wikitext_has_its_published_token_count(real_data):
    data = text(path=real_data / "wikitext-2" / "valid.txt", unit="word", pretokenized=True)
    assert len(data.train.tokens) + len(data.val.tokens) == 217_646


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "too short"),
        ("", {"unit": "word"}, "too short"),
        (SAMPLE[:40], {}, "validation split has 4 tokens"),
        ("a" * 200, {}, "one distinct token"),
        ("café ".encode("latin-1") * 50, {}, "encoding: latin-1"),
        ("plain ".encode("utf-16-le") * 50, {}, "NUL"),
        (SAMPLE, {"encoding": "klingon"}, "unknown text encoding"),
        (SAMPLE, {"val_fraction": 0}, "above 0"),
        (SAMPLE, {"val_fraction": float("nan")}, "above 0"),
        (SAMPLE, {"val_fraction": 0.5, "test_fraction": 0.5}, "below 1"),
        (SAMPLE, {"vocab_size": 10}, "words only"),
        (SAMPLE, {"unit": "word", "vocab_size": 1}, "2 or more"),
        (SAMPLE, {"context": 0}, "1 or more"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_text_is_refused(load, content, settings, message):
    with pytest.raises(InputError, match=message):
        load(content, **settings)


def test_tiny_shakespeare_is_split_as_in_nanogpt(real_data, monkeypatch, caplog):
    monkeypatch.setenv("OPTBENCH_DATA", str(real_data))
    data = tiny_shakespeare(context=64)
    assert (len(data.train.tokens), len(data.val.tokens)) == (1_003_854, 111_540)
    assert (data.num_classes, data.test, caplog.text) == (65, None, "")
    content = (real_data / "tiny_shakespeare" / "input.txt").read_text()
    assert spell(data.val.tokens, sorted(set(content))) == content[1_003_854:]


def test_another_text_under_that_name_gets_a_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "tiny_shakespeare").mkdir()
    (tmp_path / "tiny_shakespeare" / "input.txt").write_bytes(SAMPLE.encode())
    monkeypatch.setenv("OPTBENCH_DATA", str(tmp_path))
    tiny_shakespeare()
    assert "differs from the published" in caplog.text


def test_prose_splits_share_no_paragraph_and_lose_none():
    data, book = prose(), read_book()
    assert len(book.encode()) == 4_154_557
    train, val, test = (
        set(spell(split.tokens, sorted(set(book))).split("\n"))
        for split in (data.train, data.val, data.test)
    )
    assert train | val | test == set(book.split("\n"))
    assert not (train & val or train & test or val & test)


def test_the_first_validation_windows_of_prose_cover_the_book():
    data, book = prose(context=64), read_book()
    assert sorted(data.val.order) == list(range(len(data.val)))
    x, _ = data.val.take(np.arange(200))
    alphabet = sorted(set(book))
    places = [book.find(spell(window, alphabet)) for window in x]
    tenths = np.bincount([10 * place // len(book) for place in places if place >= 0], minlength=10)
    assert tenths.min() >= 8


def test_prose_words_agree_with_a_plain_count():
    data = prose(unit="word", vocab_size=2000)
    assert data.num_classes == 2000
    # After the comma, `the` is the book's commonest token.
    found = sum((split.tokens == 2).sum() for split in (data.train, data.val, data.test))
    book = "\n".join(set(read_book().split("\n")))
    assert found == len(re.findall(r"(?<!\w)(?<!\w[-’])the(?![-’]?\w)", book))


def test_prose_refuses_another_edition(monkeypatch):
    monkeypatch.setattr(prose_module, "SHA256", "0" * 64)
    with pytest.raises(InputError, match="force-reinstall"):
        prose()
