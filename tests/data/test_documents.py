"""Corpora of several files, JSON lines and Parquet, read as characters or words."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import write_recipe

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.data.files.patterns import find_files
from optbench.data.text import packed_text
from optbench.data.text.user_text import text

ROWS = [f"Row {number}: naïve café,\u2028 𝄞 isn't far.\nMore." for number in range(150)]
GPT = {"type": "gpt", "layers": 1, "width": 8, "heads": 1, "context": 4}


def lines(rows=ROWS, field="text"):
    rows = ({"id": 1, field: row} for row in rows)
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def parquet(column, field="text", **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"id": range(len(column)), field: column}), sink, **options)
    return sink.getvalue().to_pybytes()


@pytest.fixture
def load(tmp_path):
    def load(files, path=None, **settings):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
        paths = tmp_path / path if path else [tmp_path / name for name in files]
        return text(path=paths, context=4, **settings)

    return load


GAPS = [None, *ROWS[:70], "", None, *ROWS[70:], ""]
SAME = {
    "a.jsonl": lines(),
    "a.NDJSON": lines(),
    "windows.json": b"\xef\xbb\xbf" + lines().replace(b"\n", b"\r\n\r\n").rstrip(),
    "gaps.jsonl": lines(GAPS),
    "two_members.jsonl.gz": gzip.compress(lines(ROWS[:9])) + gzip.compress(lines(ROWS[9:])),
    "a.jsonl.zst": pa.compress(lines(), "zstd", asbytes=True),
    "a.json.lz4": pa.compress(lines(), "lz4", asbytes=True),
    "groups.parquet": parquet(GAPS, row_group_size=7),
    "large.parquet": parquet(pa.array(ROWS, pa.large_string())),
    "categories.parquet": parquet(pa.array(GAPS).dictionary_encode()),
}


@pytest.mark.parametrize("unit", ["char", "word"])
@pytest.mark.parametrize("name", SAME)
def test_rows_are_the_text_that_joins_them_by_line_ends(load, name, unit):
    plain = load({"plain.txt": "\n".join(ROWS).encode()}, "plain.txt", unit=unit)
    assert load({name: SAME[name]}, unit=unit).fingerprint == plain.fingerprint


def test_a_pattern_takes_files_of_any_format_in_sorted_order(load, monkeypatch):
    plain = load({"plain.txt": "\n".join(ROWS).encode()}, "plain.txt")
    monkeypatch.setattr(packed_text, "PIECE", 7)
    files = {
        "c/z.txt": ROWS[-1].encode("utf-16"),
        "c/m/deep/b.parquet": parquet(ROWS[50:-1], "body"),
        "c/a.jsonl": lines(ROWS[:50], "body"),
        "c/empty.txt": b"",
        "c/empty.jsonl": b"",
        "c/.hidden": b"no",
    }
    assert load(files, "c/**", field="body").fingerprint == plain.fingerprint


def test_what_exists_is_no_pattern_and_a_list_keeps_its_order(tmp_path):
    folder = tmp_path / "study [1]*"
    folder.mkdir()
    a, b, literal = files = [folder / name for name in ("a.txt", "b.txt", "[ab].md")]
    for file in (*files, folder / "a.md"):
        file.touch()
    assert find_files([literal, folder / "*.txt"], "path") == [literal, a, b]
    assert find_files([b, a], "path") == [b, a]


def test_one_json_file_is_read_by_its_field_as_several_are(load):
    assert load({"a.jsonl": lines()}, "a.jsonl").fingerprint == load({}, "*.jsonl").fingerprint
    assert load({}, "a.jsonl", field="text").fingerprint == load({}, "*.jsonl").fingerprint


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"),
    [
        ("a.jsonl", lines() + b'{"text": "cut', {}, "a.jsonl:151: is not a JSON object: Unterm"),
        ("a.jsonl", b'\n{"text": "caf\xe9"}', {}, "a.jsonl:2: .*utf-8"),
        ("a.jsonl", b'{"text": "\\ud83d"}', {}, "a.jsonl:1: .*half of a character"),
        ("a.jsonl", b'{"text": ' + b"[" * 10**5, {}, "a.jsonl:1: is not a JSON object"),
        ("a.json", json.dumps([{"text": "a"}]).encode(), {}, "one JSON object on each line"),
        ("a.jsonl", lines(field="body"), {}, "no field `text`; its fields are `id`, `body`"),
        ("a.jsonl", lines() + b"{}", {}, "a.jsonl:151: has no field `text`"),
        ("a.jsonl", lines(), {"field": "id"}, "a.jsonl:1: `id` is `1`, and not text"),
        ("a.jsonl", lines([None, ""]), {}, "too short"),
        ("a.jsonl", lines(), {"encoding": "latin-1"}, "`encoding` applies to plain text"),
        ("a.jsonl.gz", gzip.compress(lines())[:-20], {}, "cannot be read as .gz data"),
        ("a.jsonl.zst", SAME["a.jsonl.zst"][:-5], {}, "cannot be read as .zst data"),
        ("a.jsonl.gz", lines(), {}, "cannot be read as .gz data"),
        ("a.parquet", parquet(ROWS, "body"), {}, "no field `text`; its fields are `id`, `body`"),
        ("a.parquet", parquet([["a"]]), {}, "`text` is of type list"),
        ("a.parquet", parquet(pa.array([b"\xff"]).view(pa.string())), {}, "read as Parquet"),
        ("a.parquet", parquet(ROWS)[:-9], {}, "cannot be read as Parquet"),
        ("a.parquet", b"", {}, "cannot be read as Parquet"),
        ("a.txt", b"plain", {"field": "text"}, "`field` applies to JSON lines"),
        ("a.txt.gz", gzip.compress(b"plain"), {}, "decompress"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_files_are_refused(load, name, content, settings, message):
    with pytest.raises(InputError, match=message):
        load({name: content}, **settings)


@pytest.mark.parametrize(
    ("limit", "message"), [("JSON_LINE", "in one line"), ("TEXT_BYTES", "at least")]
)
def test_compression_does_not_hide_a_size(load, monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(most=1000))
    with pytest.raises(InputError, match=message):
        load({"a.jsonl.gz": gzip.compress(lines(["ab" * 5000]))})


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("corpus/*.parquet", "no file matches"),
        ("corpus", "a pattern such as corpus/*"),
        ("corpus/b.jsonl", "no such file"),
        ([], "empty list"),
        (["corpus/a.jsonl", "corpus/*"], "named twice"),
    ],
)
def test_the_command_refuses_bad_paths(cli, tmp_path, path, message):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus" / "a.jsonl").write_bytes(lines())
    recipe = write_recipe(tmp_path, data={"type": "text", "path": path}, model=GPT)
    assert message in cli("run", recipe, status=2).err
