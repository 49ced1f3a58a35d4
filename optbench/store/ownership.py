"""Whether the files that a study would replace are optbench's own."""

import contextlib
import hashlib
import io
import json
import re
from typing import Literal

from optbench.common.errors import InputError
from optbench.common.phrases import some
from optbench.store.atomic import is_taken, keep_edited, plain_bytes, unsealed
from optbench.store.lease import LOCK
from optbench.store.location import Location, side_by_side
from optbench.store.study_folder import SHARED_FILES, StudyFolder

# A `damaged` file is ours only if it lies beside one that certainly is.
_Owner = Literal["nobody", "optbench", "damaged", "user"]
_TABLES = SHARED_FILES[:2]
_KEY_COLUMNS = {"run_id", "workload", "optimizer", "phase", "trial", "seed", "wall_seconds"}
# Empty in a folder; a lease in a bucket; a process id and a host on a file system without `flock`.
_A_LOCK = re.compile(rb'|\{"holder": .*|\d+\n.*', re.DOTALL)


class ForeignFileError(InputError):
    """A file that optbench did not write, or that was edited since, is in the way."""


def refuse_foreign_files(folder: StudyFolder, hint: str) -> None:
    """Raise if a user's file is in the way. Call this before taking the lock, a file too."""
    paths = [*(folder.path / name for name in (*SHARED_FILES, LOCK)), *folder.notes]
    owners = side_by_side(_owner, paths)
    if "optbench" in owners:
        foreign = {"user"}
    else:
        foreign = {"user", "damaged"}
    names = []
    for path, owner in zip(paths, owners, strict=True):
        if owner in foreign:
            names.append(str(path).removeprefix(f"{folder.path}/"))
    if names:
        message = f"optbench did not write {some(names)}, and has changed nothing here"
        raise ForeignFileError(message, hint, str(folder.path))


def keep_edited_tables(folder: StudyFolder) -> None:
    """Copy each edited table before it is rebuilt from `runs/`.

    Tables that came without `runs/` are kept in `received/` instead.
    """
    if not folder.index.exists():
        return
    study = unsealed(plain_bytes(folder.path / "study.json") or b"") or {}
    for name in _TABLES:
        data = plain_bytes(folder.path / name)
        if data and hashlib.sha256(data).hexdigest() != study.get("tables", {}).get(name):
            keep_edited(folder.path / name, data)


def _owner(path: Location) -> _Owner:
    data = plain_bytes(path)
    if data is None and is_taken(path):
        data = plain_bytes(path)  # another command may have written it just now
        if data is None:
            return "user"
    if data is None:
        return "nobody"
    if path.name == LOCK:
        if _A_LOCK.fullmatch(data):
            return "nobody"  # it proves nothing of the other files
        return "user"
    if not data:
        return "damaged"
    if path.name in _TABLES:
        return _owner_of_table(data)
    return _owner_of_json(data)


def _owner_of_json(data: bytes) -> _Owner:
    if unsealed(data) is not None:
        return "optbench"
    if not data.startswith(b"{"):
        return "user"
    with contextlib.suppress(ValueError, RecursionError):
        if not {"checksum", "format_version"} & json.loads(data).keys():
            return "user"
    return "damaged"


def _owner_of_table(data: bytes) -> _Owner:
    import pyarrow
    import pyarrow.parquet

    try:
        columns = pyarrow.parquet.read_schema(io.BytesIO(data)).names
    except (OSError, ValueError, pyarrow.ArrowException):
        if data.startswith(b"PAR1"):
            return "damaged"
        return "user"
    if set(columns) >= _KEY_COLUMNS:
        return "optbench"
    return "user"
