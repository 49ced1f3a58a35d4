"""Reading a user's `.npz` file, whose headers are checked before anything is allocated."""

import io
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from optbench.common import limits
from optbench.common.errors import InputError
from optbench.data.files.opening import open_input

_HEADER_BYTES = 2**14  # NumPy refuses a header of more than 10,000


def read_npz(path: Path, wanted: Callable[[str], bool], remedy: str) -> dict[str, Any]:
    """The arrays that are wanted. Other members may be pickles, so they are named, with None."""
    with open_input(path) as file, limits.within_memory(str(path), limits.FEWER_EXAMPLES):
        if not zipfile.is_zipfile(file):
            raise InputError("is not an .npz archive, or is cut short", remedy, str(path))
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                declared = 0
                for member in archive.zip.namelist():
                    if wanted(member.removesuffix(".npy")):
                        declared += _declared_bytes(archive.zip, member)
                limits.ARRAY_BYTES.check(declared, str(path))
                arrays = dict.fromkeys(archive.files)
                for key in filter(wanted, archive.files):
                    arrays[key] = archive[key]
                return arrays
        except (InputError, MemoryError):
            raise
        # Damage surfaces as the errors of zipfile, zlib, tokenize, ast and NumPy alike.
        except Exception as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    "holds Python objects, which are never unpickled",
                    "store numeric arrays whose rows are equally long",
                    str(path),
                ) from error
            raise InputError(f"cannot be read as an .npz: {error}", remedy, str(path)) from error


def _declared_bytes(archive: zipfile.ZipFile, member: str) -> int:
    with archive.open(member) as file:
        head = io.BytesIO(file.read(_HEADER_BYTES))
    if np.lib.format.read_magic(head) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(head)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(head)
    return abs(math.prod(shape)) * dtype.itemsize
