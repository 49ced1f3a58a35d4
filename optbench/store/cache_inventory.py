"""What each file of the cache is for. `OPTBENCH_CACHE` may name a folder that holds other things.

So an entry is known by its whole name, and a new kind is `other` until it has a line here.
"""

import os
import re
from pathlib import Path

from optbench.common.environment import cache_folder
from optbench.store.inventory import File, Inventory, files_at, sort_files

_DIGEST, _SHORT = "[0-9a-f]{64}", "[0-9a-f]{16}"
# By folder: the part, and the names that optbench gives there.
_ENTRIES = {
    "compiled": ("compiled", rf"[0-9a-f]{{12}}/[^/]+-{_DIGEST}-(cache|atime)"),
    "decoded": (
        "decoded",
        rf"((digits|mnist5k|mnist1d)-\d+|cifar100?-{_SHORT}|(tfds|tokens|words-\d+)-{_DIGEST})\.npz",
    ),
    "digests": ("decoded", rf"{_DIGEST}\.npz"),
    "tokens": ("tokens", rf"{_DIGEST}\.(bin|npz)"),
    "downloads": ("downloads", r"tiny_shakespeare-input\.txt|cifar(100?)-cifar-\1-binary\.tar\.gz"),
    "buckets": ("downloads", rf"{_SHORT}/(s3|gs)/.+"),
    # TFDS names these, so its data sets cannot be told from those that the user prepared.
    "tfds": ("tfds", ".+"),
    "tfds_downloads": ("tfds", ".+"),
}


def cache_inventory() -> Inventory:
    root = cache_folder("")
    real_root = root.resolve()
    own_data = None
    if os.environ.get("OPTBENCH_DATA"):
        own_data = Path(os.environ["OPTBENCH_DATA"]).expanduser().resolve()

    def part_of(file: File) -> str:
        folder, _, name = file.name.partition("/")
        part, pattern = _ENTRIES[folder]
        if own_data and (real_root / file.name).is_relative_to(own_data):
            return "other"
        if file.is_temporary and part != "tfds":
            if file.is_abandoned:
                return "leftovers"
            return "other"
        if re.fullmatch(pattern, name):
            return part
        return "other"

    files: list[File] = []
    for folder in _ENTRIES:
        files += files_at(root, folder)
    return sort_files(root, files, part_of)
