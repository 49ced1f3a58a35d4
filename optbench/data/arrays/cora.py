"""The Cora citation graph with its standard split, as one example whose targets are masked.

From Yang, Cohen and Salakhutdinov, ICML 2016 (kimiyoung/planetoid, MIT), and Sen et al., 2008.
"""

import collections
import hashlib
import io
import pickle
from typing import Any

import numpy as np

from optbench.common.errors import InputError
from optbench.data.arrays.splits import from_arrays
from optbench.data.dataset import Dataset
from optbench.data.files.download import Download, fetch, find_local
from optbench.data.files.opening import open_input

_SOURCE = (
    "https://raw.githubusercontent.com/kimiyoung/planetoid/"
    "af6abf468a772cc055bec88c52e4d6f51b7c37e3/data/"
)
_FILES = {
    "tx": (148_025, "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a"),
    "ty": (28_135, "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad"),
    "allx": (257_305, "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543"),
    "ally": (47_959, "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71"),
    "graph": (59_847, "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d"),
    "test.index": (5_000, "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875"),
}


def cora() -> Dataset:
    """The Cora citation graph, as one example with masked labels; a download of 0.5 MB."""
    import scipy.sparse

    test_nodes = np.array(_read("test.index").split(), int)
    features = scipy.sparse.vstack([_unpickled("allx"), _unpickled("tx")]).tocsr()
    labels = np.concatenate([_unpickled("ally"), _unpickled("ty")]).argmax(1)
    # The test nodes are stored in the order of their index file, which is not sorted.
    nodes = len(labels)
    order = np.argsort(np.concatenate([np.arange(nodes - len(test_nodes)), test_nodes]))
    features = features[order]
    labels = labels[order]
    features = features.multiply(1 / features.sum(1))

    citations = []
    for paper, cited in _unpickled("graph").items():
        citations += [(paper, other) for other in cited]
    ends = np.array(citations).T
    links = scipy.sparse.coo_matrix((np.ones(len(citations)), ends), (nodes, nodes))
    links = (links + links.T > 0) + scipy.sparse.identity(nodes)
    scale = scipy.sparse.diags(np.ravel(links.sum(1)) ** -0.5)
    graph = _entries("feature", features) | _entries("edge", scale @ links @ scale)

    arrays: dict[str, Any] = {}
    members = {"train": np.arange(140), "val": np.arange(140, 640), "test": test_nodes}
    for split, own_nodes in members.items():
        arrays[f"x_{split}"] = graph
        arrays[f"y_{split}"] = labels[None]
        arrays[f"weights_{split}"] = np.isin(np.arange(nodes), own_nodes)[None]
    return from_arrays(arrays, "cora")


def _read(part: str) -> bytes:
    """One file's bytes. The files are pickles, so only exactly the published ones are used."""
    name = f"ind.cora.{part}"
    size, sha256 = _FILES[part]
    download = Download("cora", _SOURCE + name, size, sha256, f"cora/{name}", offline_types=())
    path = find_local(download) or fetch(download)
    with open_input(path) as file:
        content = file.read()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise InputError("is not the published file", f"get it from {download.url}", str(path))
    return content


class _Unpickler(pickle.Unpickler):
    """Knows only the names that the files use, under whatever module Python 2 had them."""

    def find_class(self, module: str, name: str) -> Any:
        import scipy.sparse

        known = {
            "_reconstruct": np.empty(0).__reduce__()[0],
            "ndarray": np.ndarray,
            "dtype": np.dtype,
            "csr_matrix": scipy.sparse.csr_matrix,
            "defaultdict": collections.defaultdict,
            "list": list,
        }
        return known[name]


def _unpickled(part: str) -> Any:
    return _Unpickler(io.BytesIO(_read(part)), encoding="latin1").load()


def _entries(name: str, matrix: Any) -> dict[str, np.ndarray]:
    """A sparse matrix's non-zeros, row by row."""
    entries = matrix.tocsr().sorted_indices().tocoo()
    parts = {"rows": entries.row, "columns": entries.col, "values": entries.data}
    return {f"{name}_{part}": array[None] for part, array in parts.items()}
