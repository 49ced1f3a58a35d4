import shutil

import numpy as np
import pytest

from optbench.common.errors import InputError, MissingDataError
from optbench.data.arrays.cora import cora


def test_cora_is_read_as_it_was_published(real_data, tmp_path, monkeypatch):
    shutil.copytree(real_data / "cora", tmp_path / "cora", copy_function=shutil.copyfile)
    monkeypatch.setenv("OPTBENCH_DATA", str(tmp_path))
    data = cora()
    graph = {name: array[0] for name, array in data.train.x.items()}
    assert (len(graph["feature_values"]), len(graph["edge_values"])) == (49_216, 13_264)
    assert graph["edge_values"].sum() == pytest.approx(2505.3393)
    assert list(data.train.y[0, :10]) == [3, 4, 4, 0, 3, 2, 0, 3, 3, 2]
    splits = (data.train, data.val, data.test)
    assert [split.weights.sum() for split in splits] == [140, 500, 1000]
    # In the wrong order, the test nodes would seldom share a class with the papers that they cite.
    labels = np.select([split.weights[0] > 0 for split in splits], [x.y[0] for x in splits], -1)
    ends = labels[np.stack([graph["edge_rows"], graph["edge_columns"]])]
    cited = (ends >= 0).all(axis=0) & (graph["edge_rows"] != graph["edge_columns"])
    assert (ends[0] == ends[1])[cited].mean() > 0.75
    (tmp_path / "cora/ind.cora.tx").write_bytes(b"another pickle")
    with pytest.raises(InputError, match="is not the published file"):
        cora()


def test_it_counts_as_missing_when_it_cannot_be_fetched():
    with pytest.raises(MissingDataError, match="OPTBENCH_OFFLINE forbids"):
        cora()
