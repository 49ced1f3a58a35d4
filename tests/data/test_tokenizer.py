"""Text through a tokenizer, held against the library's own tokens for each whole document."""

import json
import random

import numpy as np
import pytest
from support import table, write_files, write_recipe

from optbench.common import limits
from optbench.common.environment import cache_folder
from optbench.common.errors import InputError, MissingDataError, StorageError
from optbench.data.early_check import checking_early
from optbench.data.text import token_cache, tokenizing
from optbench.data.text.corpus import from_texts
from optbench.data.text.prose import prose, read_book
from optbench.data.text.tiny_shakespeare import tiny_shakespeare
from optbench.data.text.tokenizer import load_tokenizer
from optbench.data.text.user_text import text

tokenizers = pytest.importorskip("tokenizers")
models, normalizers, pre = tokenizers.models, tokenizers.normalizers, tokenizers.pre_tokenizers

ODD = [
    "  ",
    "\n\n\n",
    " \n ",
    "\t",
    "'s",
    " 1234567",
    "e\u0301",
    "😀",
    "天地，玄黄。" * 9,
    "<|end|>",
]
GPT = {"type": "gpt", "layers": 1, "width": 8, "heads": 1, "context": 4}


@pytest.fixture(scope="module")
def sample():
    choice = random.Random(0).choice
    return "".join(word + choice([" "] * 20 + ODD) for word in read_book()[:40_000].split())


def trained(kind, sample):
    model = models.Unigram() if kind == "unigram" else models.BPE()
    tokenizer = tokenizers.Tokenizer(model)
    if kind.startswith("bytes"):
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=kind != "bytes")
    elif kind == "prepend":  # as Llama 2's, but with tokens that span words
        marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(marks)
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Strip()])
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first")
    trainers = tokenizers.trainers
    trainer = trainers.UnigramTrainer if kind == "unigram" else trainers.BpeTrainer
    options = {"unk_token": "<|end|>"} if kind == "unigram" else {}
    tokenizer.train_from_iterator(
        sample.splitlines(keepends=True),
        trainer(vocab_size=500, special_tokens=["<|end|>"], show_progress=False, **options),
    )
    return tokenizer


@pytest.fixture(scope="module")
def reference(sample):
    return trained("bytes", sample)


@pytest.fixture
def folder(tmp_path, reference):
    (folder := tmp_path / "tokenizer").mkdir()
    reference.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"eos_token": "<|end|>"}')
    return folder


@pytest.fixture
def load(tmp_path, folder, sample):
    def load(content=sample, name="corpus.txt", **settings):
        if isinstance(content, list):
            content, name = "\n".join(json.dumps({"text": row}) for row in content), "rows.jsonl"
        if content is not None:
            (tmp_path / name).write_bytes(content.encode())
        return text(path=tmp_path / name, **{"tokenizer": str(folder), "context": 4} | settings)

    return load


@pytest.fixture
def small_pieces(monkeypatch):
    for name, size in {"PIECE": 200, "OVERLAP": 64, "_BATCH": 5000}.items():
        monkeypatch.setattr(tokenizing, name, size)


@pytest.fixture
def gpt2():
    try:
        return load_tokenizer("distilbert/distilgpt2")
    except MissingDataError:
        pytest.skip("distilbert/distilgpt2 is not in Hugging Face's cache")


def stream(data):
    return np.concatenate([x.tokens for x in (data.train, data.val, data.test) if x]).tolist()


@pytest.mark.parametrize("kind", ["bytes", "bytes with a space", "prepend", "metaspace", "unigram"])
def test_pieces_give_the_tokens_of_the_whole(load, folder, sample, small_pieces, kind):
    trained(kind, sample).save(path := str(folder / "tokenizer.json"))
    tokenizer = tokenizers.Tokenizer.from_file(path)  # saving rounds a Unigram model's scores
    content = sample + "x" * 3000 + " " * 1000 + sample[:999] + "\n" * 500
    content += "天地，玄黄。" * 999 * (kind != "unigram")
    assert stream(load(content)) == tokenizer.encode(content).ids


def test_the_longest_piece_does_not_grow_with_the_document(load, small_pieces, monkeypatch):
    lengths, encode = [], tokenizing._encode

    def measured(tokenizer, texts, origin):
        lengths.extend(map(len, texts))
        return encode(tokenizer, texts, origin)

    monkeypatch.setattr(tokenizing, "_encode", measured)
    load("one word after another " * 5000)
    assert max(lengths) < 2 * tokenizing.PIECE


def test_gpt2_by_name(load, gpt2, sample, small_pieces):
    sample += "".join(f"{'-' * length}\n{'7' * length} " for length in range(60, 160))
    data = load([sample, "Hello world"], tokenizer="distilbert/distilgpt2")
    assert stream(data) == [*gpt2.encode(sample).ids, 50256, 15496, 995]
    assert data.num_classes == 50257


def test_tiny_shakespeare_has_nanogpts_token_counts(gpt2, real_data, monkeypatch):
    monkeypatch.setenv("OPTBENCH_DATA", str(real_data))
    data = tiny_shakespeare(tokenizer="distilbert/distilgpt2")
    assert (len(data.train.tokens), len(data.val.tokens)) == (301_966, 36_059)


def test_prose_keeps_its_splits(folder, reference, monkeypatch):
    book = "\n".join(read_book().split("\n")[:200])
    monkeypatch.setattr("optbench.data.text.prose.read_book", lambda: book)
    expected = reference.encode("\n".join(list(dict.fromkeys(book.split("\n")))[19::40])).ids
    for _ in ("made", "cached"):
        assert prose(tokenizer=str(folder)).test.tokens.tolist() == expected


def test_a_split_and_a_file_of_the_same_text_share_one_cache_entry(
    load, folder, reference, sample, monkeypatch
):
    whole = stream(load())
    load(sample[:999])
    monkeypatch.delattr(token_cache, "tokenize")
    texts = {"train": sample, "val": sample[:999]}
    data = from_texts(texts, "x", unit="char", vocab_size=None, context=4, tokenizer=str(folder))
    assert data.train.tokens.tolist() == whole == reference.encode(sample).ids


def test_text_that_is_in_memory_needs_no_cache(folder, sample, monkeypatch, caplog):
    texts = {"train": sample[:999], "val": sample[999:1999]}
    settings = {"unit": "char", "vocab_size": None, "context": 4, "tokenizer": str(folder)}
    cached = from_texts(texts, "x", **settings)
    monkeypatch.setenv("OPTBENCH_CACHE", str(folder / "tokenizer.json" / "cache"))
    assert from_texts(texts, "x", **settings).fingerprint == cached.fingerprint
    assert "OPTBENCH_CACHE" in caplog.text


def test_tokens_that_depend_on_distant_text(load, folder, sample, small_pieces, monkeypatch):
    content = sample[:3000].replace("<|end|>", "")
    tokenizer = tokenizers.Tokenizer(models.WordLevel())
    tokenizer.pre_tokenizer = pre.Split(tokenizers.Regex(r"[\s\S]{1,4}"), "isolated")
    runs = [content[start : start + size] for start in range(3000) for size in (1, 2, 3, 4)]
    tokenizer.model = models.WordLevel({x: n for n, x in enumerate(dict.fromkeys(runs))}, "?")
    tokenizer.save(str(folder / "tokenizer.json"))
    assert stream(load(content)) == tokenizer.encode(content).ids
    monkeypatch.setattr(limits, "UNCUT_TEXT", limits.UNCUT_TEXT._replace(most=1000))
    with pytest.raises(InputError, match="must take at once"):
        load("a" * 2000)


def test_documents_are_separated_and_tokens_are_cut_in_order(load, reference, sample, small_pieces):
    rows = [sample[:3000], "", *sample[3000:9000].splitlines()]
    expected = [token for row in rows if row for token in (0, *reference.encode(row).ids)][1:]
    data = load(rows, val_fraction=0.25, test_fraction=0.25)
    assert stream(data) == expected and len(data.train.tokens) == len(expected) // 2
    assert data.num_classes == 500


@pytest.mark.parametrize(
    ("files", "added", "separator", "said"),
    [
        ({"special_tokens_map": {"eos_token": {"content": "</s>"}}}, ["</s>"], [500], ""),
        ({"config": {"eos_token_id": [0, 500]}}, ["</s>"], [0], ""),
        ({"config": {"eos_token_id": 7}}, ["</s>"], [500], "its `</s>` goes between"),
        ({}, ["</s>", "<eos>"], [], "nothing separates documents"),
        ({"tokenizer_config": {"eos_token": None}}, [], [], "nothing separates documents"),
    ],
)
def test_the_end_of_text_is_never_guessed_in_silence(
    load, folder, reference, caplog, files, added, separator, said
):
    (folder / "tokenizer_config.json").unlink()
    for name, settings in files.items():
        (folder / f"{name}.json").write_text(json.dumps(settings))
    tokenizer = tokenizers.Tokenizer.from_str(reference.to_str())
    tokenizer.add_special_tokens(added)
    tokenizer.save(str(folder / "tokenizer.json"))
    row = reference.encode("and God said").ids
    for _ in ("made", "cached"):
        caplog.clear()
        data = load(["and God said"] * 30, tokenizer=str(folder / "tokenizer.json"))
        assert stream(data) == row + (separator + row) * 29
        assert data.num_classes == 500 + len(added)
        assert said in caplog.text and bool(said) == bool(caplog.text)


def test_a_name_needs_only_its_tokenizer_in_the_hubs_cache(load, tmp_path, reference, monkeypatch):
    model = tmp_path / "hub" / "models--some--one"
    write_files(model, {"refs/main": "0" * 40})
    write_files(model / "snapshots" / ("0" * 40), {"tokenizer.json": reference.to_str()})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(model.parent))
    assert load(["and God said"] * 30, tokenizer="some/one").num_classes == 500


def test_stored_truncation_padding_dropout_and_templates_change_nothing(load, folder, reference):
    before = load().fingerprint
    tokenizer = tokenizers.Tokenizer.from_str(reference.to_str())
    tokenizer.enable_truncation(16)
    tokenizer.enable_padding(length=10**5)
    tokenizer.model.dropout = 0.5
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<|end|> $A", special_tokens=[("<|end|>", 0)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    assert load().fingerprint == before


def test_ids_beyond_16_bits(load, folder):
    tokenizer = tokenizers.Tokenizer(models.WordLevel({"a": 0, "b": 1}, "?"))
    tokenizer.pre_tokenizer = pre.Whitespace()
    (folder / "tokenizer.json").write_text(tokenizer.to_str().replace('"b":1', '"b":65536'))
    data = load("a b " * 50)
    assert (data.num_classes, stream(data)) == (65_537, [0, 65_536] * 50)
    with pytest.raises(InputError, match="cannot be tokenized"):
        load("a c " * 50)


def test_the_fingerprint_follows_content_and_settings(load, sample):
    variants = [load(), load(sample + "."), load(val_fraction=0.2), load(context=5)]
    assert len({data.fingerprint for data in variants}) == 4
    assert load(name="moved.txt").fingerprint == load([sample]).fingerprint == load().fingerprint


def test_a_later_command_reads_neither_text_nor_tokens(load, monkeypatch):
    before, _ = load().fingerprint, load(None)
    for name in ("_survey", "tokenize", "hashlib"):
        monkeypatch.delattr(token_cache, name)
    assert load(None).fingerprint == before


@pytest.mark.parametrize("damage", [lambda raw: raw[:-2], lambda raw: b"\7\1" + raw[2:]])
def test_damaged_tokens_are_named_and_rebuilt(load, caplog, damage):
    before, _ = stream(load()), load(None)
    (entry,) = cache_folder("tokens").glob("*.bin")
    entry.write_bytes(damage(entry.read_bytes()))
    assert stream(load(None)) == before and f"{entry}: this cache entry is damaged" in caplog.text


def test_text_that_changes_meanwhile_leaves_nothing_in_the_cache(load, tmp_path, monkeypatch):
    def edit_first(*arguments):
        (tmp_path / "corpus.txt").write_text("other " * 99)
        return tokenizing.tokenize(*arguments)

    monkeypatch.setattr(token_cache, "tokenize", edit_first)
    with pytest.raises(InputError, match="changed while it was read"):
        load()
    assert list(cache_folder("tokens").iterdir()) == []


def test_a_cache_that_cannot_be_written_is_named(load, folder, monkeypatch):
    monkeypatch.setenv("OPTBENCH_CACHE", str(folder / "tokenizer.json" / "cache"))
    with pytest.raises(StorageError, match="OPTBENCH_CACHE"):
        load()


def test_the_recipe_is_checked_early_once_and_only_before_long_work(load, monkeypatch):
    seen = []
    with checking_early(lambda data: seen.append((data.num_classes, data.test is not None))):
        load("short " * 99)
        monkeypatch.setattr(token_cache, "LONG", 1000)
        load(test_fraction=0.1)
        load(None)
    assert seen == [(500, True)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"unit": "word"}, "`unit` does not apply with `tokenizer`"),
        ({"vocab_size": 9}, "`vocab_size` does not apply with `tokenizer`"),
        ({"val_fraction": 1}, "below 1"),
        ({"context": 0}, "1 or more"),
        ({"tokenizer": "nobody/nothing"}, "neither a path nor in Hugging Face's cache"),
        ({"content": ["fine"] * 999 + [7]}, "rows.jsonl:1000"),
    ],
    ids=str,
)
def test_errors_come_before_tokenizing(load, monkeypatch, settings, message):
    monkeypatch.delattr(token_cache, "tokenize")
    with pytest.raises(InputError, match=message):
        load(**settings)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", "{}", "is not a tokenizer"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer_config.json", "{", "is not JSON"),
        ("tokenizer_config.json", '{"eos_token": "<no>"}', "does not have"),
    ],
)
def test_a_bad_tokenizer_is_refused(load, folder, name, content, message):
    (folder / name).write_text(content) if content else (folder / name).unlink()
    with pytest.raises(InputError, match=message):
        load(["a row"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": GPT | {"num_classes": 300}}, "in `model`: 300 outputs are too few for 500"),
        ({"init_from": "w.npz"}, "tokens/embedding (stored [3, 3], needed [500,"),
        ({"metrics": {"mae": "m.py:mean"}}, "in `metrics`: the metric has shape ()"),
        ({"metric": "test_loss"}, "does not measure `test_loss`"),
    ],
)
def test_the_rest_of_the_recipe_fails_before_a_long_tokenizing(
    cli, tmp_path, monkeypatch, folder, changes, message
):
    monkeypatch.setattr(token_cache, "LONG", 100)
    monkeypatch.delattr(token_cache, "tokenize")
    write_files(tmp_path, {"t.txt": "never cached " * 99, "m.py": "mean = lambda x, y: x.mean()"})
    np.savez(tmp_path / "w.npz", **{"tokens/embedding": np.eye(3)})
    data = {"type": "text", "path": "t.txt", "tokenizer": folder.name}
    recipe = write_recipe(tmp_path, **{"data": data, "model": GPT} | changes)
    assert message in cli("run", recipe, status=2).err


@pytest.mark.slow
def test_the_command_trains_as_on_the_same_ids_in_shards(cli, tmp_path, folder, reference, sample):
    rows = sample[:4000].splitlines()
    for name, part in {"a": rows[:20], "b": rows[20:]}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(json.dumps({"body": x}) for x in part))
    ids = np.array([x for row in rows if row for x in (0, *reference.encode(row).ids)][1:], "<u2")
    for name, part in zip("012", np.split(ids, [301, len(ids) * 9 // 10]), strict=True):
        part.tofile(tmp_path / f"{name}.bin")
    workloads = {
        "text": {"type": "text", "path": "*.jsonl", "field": "body", "tokenizer": folder.name},
        "ids": {"type": "tokens", "train": "[01].bin", "val": ["2.bin"], "vocab_size": 500},
    }
    workloads = {name: {"data": data} for name, data in workloads.items()}
    cli("run", write_recipe(tmp_path, model=GPT, workloads=workloads))
    one, other = table(tmp_path).groupby("workload").val_loss.apply(list)
    assert one == other and one[-1] < one[0]
