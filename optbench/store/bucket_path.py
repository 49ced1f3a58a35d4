"""An object or a prefix in a bucket, with as much of `Path` as a bucket can honour."""

import contextlib
import json
import mimetypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

from optbench.common.errors import StorageError
from optbench.recipe.urls import Url
from optbench.store.bucket import Bucket, ConflictError
from optbench.store.providers import Failure

_MOST_CONFLICTS = 10


class Status(NamedTuple):
    size: int
    version: str  # changes with the content


class Claim(NamedTuple):
    """Who must hold which lock for a write to be made."""

    lock: "BucketPath"
    holder: str

    def confirm(self) -> None:
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            if json.loads(self.lock.read_bytes())["holder"] == self.holder:
                return
        raise StorageError(
            "this command no longer holds the study's lock, so it has stopped writing",
            "another command took over while this one was paused or cut off; repeat this one "
            "to wait for it",
            str(self.lock.parent),
        )


@dataclass(frozen=True, order=True, repr=False)
class BucketPath:
    """It has no `__fspath__`, so that it can never be taken for a local file."""

    url: Url
    bucket: Bucket = field(compare=False)
    claim: Claim | None = field(default=None, compare=False)  # passed on to all that is below it

    def __str__(self) -> str:
        return str(self.url)

    def __repr__(self) -> str:
        return f"BucketPath({str(self)!r})"

    def _at(self, key: PurePosixPath | str) -> Self:
        return replace(self, url=self.url._replace(key=str(key)))

    def __truediv__(self, name: str) -> Self:
        return self._at(PurePosixPath(f"{self.url.key}/{name}"))

    @property
    def name(self) -> str:
        return PurePosixPath(self.url.key).name

    @property
    def parent(self) -> Self:
        return self._at(self.url.key.rpartition("/")[0] or self.url.key)

    def resolve(self) -> Self:
        return self

    def reach(self) -> None:
        """Raise `InputError` unless the bucket is there and may be read. This path need not be."""
        bucket = self.bucket
        if not bucket.reached and not self._listed():
            try:
                bucket.ask(bucket.name, self._look_for_bucket)
            except FileNotFoundError:
                raise bucket.error(self.url.key, Failure("no bucket", "")) from None
        bucket.reached = True

    def _look_for_bucket(self, client: Any) -> None:
        # Credentials that are good for one prefix may not ask this.
        with contextlib.suppress(PermissionError):
            client.info(self.bucket.name)

    def _ask(self, method: str, *args: Any, **options: Any) -> Any:
        key = self.url.key
        return self.bucket.ask(key, lambda x: getattr(x, method)(key, *args, **options))

    def _info(self) -> dict[str, Any]:
        try:
            return self._ask("info")
        except FileNotFoundError:
            return {}

    def status(self) -> Status | None:
        """The object's size and version, or None if there is no such object."""
        info = self._info()
        if info.get("type") != "file":
            return None
        return self._status_in(info)

    def _status_in(self, info: dict[str, Any]) -> Status:
        return Status(int(info["size"]), str(info[self.bucket.provider.version]))

    def exists(self) -> bool:
        return bool(self._info())

    def is_file(self) -> bool:
        return self.status() is not None

    def is_dir(self) -> bool:
        return self._info().get("type") == "directory"

    def _listed(self) -> dict[Self, bool]:
        """What lies directly below, and whether each is a folder."""
        try:
            found = self._ask("ls", detail=True)
        except FileNotFoundError:
            return {}
        kinds = {self._below(x["name"].rstrip("/")): x["type"] == "directory" for x in found}
        return {self / name: folder for name, folder in kinds.items() if name}

    def _below(self, key: str) -> str | None:
        """A key's path from here. Any name is allowed in a bucket, even one that climbs out."""
        name = key.removeprefix(f"{self.url.key}/")
        if name == key or {"", ".", ".."} & {*name.split("/")}:
            return None
        return name

    def files(self) -> dict[str, Status]:
        """Every object below, by its path from here."""
        try:
            found = self._ask("find", detail=True)
        except FileNotFoundError:
            return {}
        files = {}
        for key, info in found.items():
            name = self._below(key)
            if name and info["type"] == "file":
                files[name] = self._status_in(info)
        return files

    def glob(self, pattern: str) -> Iterator[Self]:
        """As `Path.glob`. fsspec's own takes a failed listing for an empty one."""
        first, slash, rest = pattern.partition("/")
        if not first:
            yield self
        elif first == "**":
            yield from self.glob(rest or "*")
            for path, is_folder in self._listed().items():
                if is_folder:
                    yield from path.glob(pattern)
        elif has_magic(first):
            for path, is_folder in self._listed().items():
                if fnmatchcase(path.name, first) and (is_folder or not slash):
                    yield from path.glob(rest)
        elif rest or (self / first).exists():
            yield from (self / first).glob(rest)

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        return self._ask("cat_file", start=start, end=end, **self.bucket.provider.reading)

    def _put(self, data: bytes, **options: Any) -> None:
        content_type = mimetypes.guess_type(self.name)[0] or "application/octet-stream"
        self._ask("pipe_file", data, **self.bucket.provider.writing(content_type), **options)

    def swap(self, version: str | None, data: bytes) -> bool:
        """Write only over this version, or with None only where nothing is. Says if it did."""
        if version is None:
            only = {"mode": "create"}
        else:
            only = self.bucket.provider.only_over(version)
        try:
            self._put(data, **only)
        except (ConflictError, FileNotFoundError):
            return False
        return True

    def write_bytes(self, data: bytes) -> None:
        """The object appears whole or not at all."""
        if self.claim is None:
            self._put(data)
        else:
            self._change_under(self.claim, lambda version: self.swap(version, data))

    def unlink(self, missing_ok: bool = True) -> None:
        """Delete the object. A bucket does not tell whether there was one."""
        if self.claim is None:
            with contextlib.suppress(FileNotFoundError):
                self._ask("rm_file")
        else:
            self._change_under(self.claim, self._delete)

    def _delete(self, version: str | None) -> bool:
        """Delete only this version. Says whether the object is gone."""
        if version is None:
            return True
        key = self.url.key
        try:
            self.bucket.ask(key, lambda client: self.bucket.provider.delete(client, key, version))
        except ConflictError:
            return False
        except FileNotFoundError:
            pass
        return True

    def _change_under(self, claim: Claim, change: Callable[[str | None], bool]) -> None:
        """Make a change that names the object's version, and says whether that still held.

        The version is read before the lock is. So however long this process then sleeps, it
        cannot replace or delete what a later holder of the lock has written.
        """
        for _ in range(_MOST_CONFLICTS):
            version = None
            status = self.status()
            if status:
                version = status.version
            claim.confirm()
            if change(version):
                return
        hint = "stop whatever else writes there, then repeat the command"
        raise StorageError("cannot write: the object keeps changing", hint, str(self))


Location = Path | BucketPath
