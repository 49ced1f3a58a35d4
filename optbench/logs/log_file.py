"""A file that may be a log, with what the user has said about reading it."""

import contextlib
import io
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.common.text import to_text
from optbench.logs.columns import column_name
from optbench.logs.pattern import Pattern

HEAD = 2**19  # bytes; modded-nanogpt copies its whole script above the first step
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")


@dataclass(frozen=True)
class ReadOptions:
    rename: Mapping[str, str] = field(default_factory=dict)  # from their names to ours
    pattern: Pattern | None = None
    earliest: bool = False  # whether the first of two runs with one label and seed counts
    known_workloads: Collection[str] = ()  # a table that is named after one of these belongs to it


@dataclass(frozen=True, eq=False)
class LogFile:
    path: Path
    options: ReadOptions
    seen: set[str]  # collects the names given to `ours`, to tell which renames changed nothing
    among: Container[Path] = ()  # all the files that are being read

    def renamed(self, name: object) -> str:
        """A column's name after `--rename`."""
        theirs = column_name(name)
        self.seen.add(theirs)
        return self.options.rename.get(theirs, theirs)

    def ends_in(self, *suffixes: str) -> bool:
        return self.path.suffix.lower() in suffixes

    @cached_property
    def head(self) -> str:
        """Its first lines, only to recognise it by."""
        with self.reading(), self.path.open("rb") as file:
            data = file.read(HEAD)
        return to_text(data, errors="replace")

    def text(self) -> str:
        """Its content, with every kind of line end as a line feed."""
        return self.decode(self.content())

    def content(self) -> bytes:
        """The bytes of the file, or of a pipe such as `<(zcat logs.csv.gz)`."""
        path = self.path
        with self.reading(), path.open("rb") as file:
            if path.is_file():
                limits.LOG_BYTES.check(path.stat().st_size, str(path))
                return file.read()
            if (path.is_char_device() or path.is_block_device()) and not file.isatty():
                raise self.refusal("is a device, not a file", "name a CSV or Parquet file")
            # A pipe has no size, and may have no end.
            data = io.BytesIO()
            while block := file.read(2**20):
                data.write(block)
                limits.LOG_BYTES.check(data.tell(), str(path), so_far=True)
            return data.getvalue()

    def decode(self, data: bytes) -> str:
        if data.startswith(_ARCHIVES):
            raise self.not_text()
        with self.reading():
            return to_text(data).replace("\r\n", "\n").replace("\r", "\n")

    def refusal(self, message: str, hint: str, line: object = None) -> InputError:
        """The error for a fault in this file, or in one of its lines."""
        where = str(self.path)
        if line:
            where += f":{line}"
        return InputError(message, hint, where)

    def not_text(self) -> InputError:
        return self.refusal(
            "is not a text or Parquet file",
            "unpack an archive first; save a spreadsheet as CSV, and other text as UTF-8",
        )

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Turn a failure to read, decode or hold the file into an error that names it."""
        try:
            with limits.within_memory(str(self.path), limits.THIN_LOG):
                yield
        except OSError as error:
            raise self.refusal(f"cannot be read: {error.strerror}", "check the path") from None
        except UnicodeDecodeError:
            raise self.not_text() from None
