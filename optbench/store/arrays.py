"""Named arrays and a JSON note in one `.npz` file, which holds no pickles."""

import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from optbench.common.errors import OptbenchError
from optbench.store.atomic import DamagedFileError, reading, replacing
from optbench.store.location import Location

Arrays = dict[str, np.ndarray]
_HEADER = "__header__"


def save_arrays(path: Location, arrays: Mapping[str, np.ndarray], note: Any = None) -> None:
    """Store the arrays and the note together, so that neither can be newer than the other."""
    # NumPy reads bfloat16 and its kin back as raw bytes, so their names are kept beside them.
    exotic = {}
    entries: dict[str, Any] = dict(arrays)
    for name, array in arrays.items():
        if array.dtype.isbuiltin == 2:
            exotic[name] = array.dtype.name
            entries[name] = array.view(f"u{array.itemsize}")
    header = json.dumps({"note": note, "dtypes": exotic, "names": list(arrays)})
    entries[_HEADER] = np.frombuffer(header.encode(), np.uint8)
    with replacing(path) as file:
        np.savez(file, **entries)


def load_arrays(path: Location) -> tuple[Arrays, Any]:
    """The arrays and the note. The archive's checksums reveal damage."""
    import ml_dtypes

    try:
        with reading(path) as file, np.load(file, allow_pickle=False) as archive:
            # NumPy stops reading at the size in an array's header, which may skip the checksum.
            if archive.zip.testzip() is not None:
                raise zipfile.BadZipFile
            header = json.loads(archive[_HEADER].tobytes())
            arrays = {name: archive[name] for name in header["names"]}
        for name, dtype in header["dtypes"].items():
            arrays[name] = arrays[name].view(getattr(ml_dtypes, dtype))
    except (MemoryError, OptbenchError):  # a bucket that does not answer has damaged nothing
        raise
    except Exception as error:  # zipfile and NumPy raise a dozen types for a broken archive
        raise DamagedFileError(path) from error
    return arrays, header["note"]
