"""The documents of a corpus: plain files, and the rows of JSON lines and Parquet files."""

import io
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.data.files.opening import open_input
from optbench.data.text.decoding import read_pieces

Document = Iterable[str]  # in pieces, since a plain file may be larger than memory

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
_ONE_A_LINE = 'write one JSON object on each line, in UTF-8, as in {"text": "..."}'
# Few, because a row may be a whole book.
_PARQUET_ROWS = 64


@dataclass(frozen=True)
class Documents:
    """The documents of some files, in order and without the empty ones."""

    files: list[Path]
    field: str | None = None
    encoding: str | None = None

    def check(self) -> None:
        """Raise what the names and the beginnings of the files show to be wrong."""
        for path in self.files:
            list(islice(self._read(path), 1))
        is_plain = [format_of(path) == "plain" for path in self.files]
        if self.field is not None and all(is_plain):
            raise InputError(
                "`field` applies to JSON lines and Parquet, and `path` names only plain text",
                "remove `field`, or end the files' names in .jsonl or .parquet",
            )
        if self.encoding is not None and not any(is_plain):
            raise InputError(
                "`encoding` applies to plain text, and JSON lines and Parquet are always UTF-8",
                "remove `encoding`",
            )

    def __iter__(self) -> Iterator[Document]:
        for path in self.files:
            yield from self._read(path)

    def _read(self, path: Path) -> Iterator[Document]:
        kind = format_of(path)
        if kind == "plain":
            pieces = _plain(path, self.encoding)
            first = next(pieces, "")
            if first:
                yield chain([first], pieces)
            return
        field = "text" if self.field is None else self.field
        if kind == "parquet":
            texts = _parquet_rows(path, field)
        else:
            texts = _json_rows(path, field)
        for text in texts:
            if text:
                yield [text]


def format_of(path: Path) -> str:
    """`json`, `parquet` or `plain`, by the file's name."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return "parquet"
    if suffix in _CODECS:
        suffix = Path(path.stem).suffix.lower()
    if suffix in JSON_SUFFIXES:
        return "json"
    return "plain"


def _plain(path: Path, encoding: str | None) -> Iterator[str]:
    with open_input(path) as file:
        if path.suffix.lower() in _CODECS:
            hint = f"decompress it; only JSON lines, as in .jsonl{path.suffix}, may be compressed"
            raise InputError("is compressed", hint, str(path))
        yield from read_pieces(file, str(path), encoding)


def _json_rows(path: Path, field: str) -> Iterator[str | None]:
    for number, line in enumerate(_lines(path), 1):
        where = f"{path}:{number}"
        limits.JSON_LINE.check(len(line), where, so_far=True)
        line = line.removeprefix(b"\xef\xbb\xbf").strip()
        if line:
            yield _text_of_line(line, field, where)


def _text_of_line(line: bytes, field: str, where: str) -> str | None:
    """The text in one line of JSON, or None if its field is null."""
    # Parsing a whole file's array would take many times its size, only to refuse it.
    if not line.startswith(b"{"):
        raise InputError("is not a JSON object", _ONE_A_LINE, where)
    try:
        row = json.loads(line.decode())
    except (ValueError, RecursionError) as error:
        detail = str(error)
        if isinstance(error, json.JSONDecodeError):
            detail = error.msg.removesuffix(" at")
        raise InputError(f"is not a JSON object: {detail}", _ONE_A_LINE, where) from None
    if field not in row:
        raise _no_field(field, list(row), where)
    text = row[field]
    if text is None:
        return None
    if not isinstance(text, str):
        raise _not_text(field, f"`{json.dumps(text)[:40]}`", where)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])[1:-1]
        message = f"`{field}` holds {half}, which is half of a character"
        raise InputError(message, "fix or remove that line", where) from None
    return text


def _lines(path: Path) -> Iterator[bytes]:
    import pyarrow as pa

    with open_input(path) as file:
        try:
            stream = pa.input_stream(file, compression=_CODECS.get(path.suffix.lower()))
            with io.BufferedReader(stream, 2**16) as reader:
                while line := reader.readline(limits.JSON_LINE.most + 1):
                    yield line
        except (OSError, pa.ArrowException) as error:
            raise _damaged(f"{path.suffix} data", error, path) from None


def _parquet_rows(path: Path, field: str) -> Iterator[str | None]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with open_input(path) as file:
        try:
            # Without a buffer, a row group's whole column is read at once.
            table = pq.ParquetFile(
                file, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
            )
            schema = table.schema_arrow
            if schema.names.count(field) != 1:
                raise _no_field(field, schema.names, str(path))
            kind = schema.field(field).type
            if pa.types.is_dictionary(kind):
                values = kind.value_type
            else:
                values = kind
            if values not in (pa.string(), pa.large_string(), pa.string_view()):
                raise _not_text(field, f"of type {kind}", str(path))
            for batch in table.iter_batches(_PARQUET_ROWS, columns=[field], use_threads=False):
                yield from batch.column(field).to_pylist()
        except MemoryError:
            raise
        except (OSError, ValueError, pa.ArrowException) as error:
            raise _damaged("Parquet", error, path) from None


def _no_field(field: str, names: list[str], where: str) -> InputError:
    found = ", ".join(f"`{name}`" for name in names[:30]) or "none"
    amount = "more than one" if field in names else "no"
    return InputError(
        f"has {amount} field `{field}`; its fields are {found}",
        "set `field` to the one that holds the text, which every row must have",
        where,
    )


def _not_text(field: str, found: str, where: str) -> InputError:
    hint = "set `field` to one that holds a string in every row"
    return InputError(f"`{field}` is {found}, and not text", hint, where)


def _damaged(what: str, error: Exception, path: Path) -> InputError:
    hint = "check that the file is what its name says, and was written or downloaded to its end"
    return InputError(f"cannot be read as {what}: {str(error).strip()}", hint, str(path))
