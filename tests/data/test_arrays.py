import numpy as np
import pytest

from optbench.common.errors import InputError
from optbench.data.arrays.splits import arrays, from_arrays


def table(**changes):
    random = np.random.default_rng(0)
    made = {
        "x_train": random.normal(size=(12, 4)),
        "y_train": np.arange(12) % 3,
        "x_val": random.normal(size=(6, 4)),
        "y_val": np.arange(6) % 3,
    }
    return {key: value for key, value in (made | changes).items() if value is not None}


def images(*shape):
    x = np.random.default_rng(0).integers(0, 256, (606, *shape), np.uint8)
    return table(x_train=x[:600], y_train=np.arange(600) % 3, x_val=x[600:] // 2)


def with_value(key, value, dtype=None):
    array = table()[key].astype(dtype or table()[key].dtype)
    array[4] = value
    return {key: array}


def test_labels_and_floats_are_narrowed():
    given = table(x_test=np.ones((2, 4)), y_test=[0, 1])
    data = from_arrays(given, "here")
    x, y = data.train.take(np.array([5, 0]))
    np.testing.assert_array_equal(x, given["x_train"][[5, 0]].astype(np.float32), strict=True)
    np.testing.assert_array_equal(y, np.array([2, 0], np.int32), strict=True)
    assert (len(data.train), len(data.val), len(data.test), data.num_classes) == (12, 6, 2, 3)
    assert data.mean is data.std is data.tokens_per_example is None


def test_float_targets_are_regression():
    data = from_arrays(table(y_train=np.ones((12, 2)), y_val=np.ones((6, 2))), "here")
    assert data.num_classes is None
    assert (data.val.y.dtype, data.val.y.shape) == (np.float32, (6, 2))


def test_a_column_of_labels_is_a_label_per_example():
    columns = {key: value[:, None] for key, value in table().items() if key[0] == "y"}
    assert from_arrays(table(**columns), "").fingerprint == from_arrays(table(), "").fingerprint


def test_the_vocabulary_covers_inputs_as_well_as_targets():
    x = np.arange(18 * 5).reshape(18, 5)
    data = from_arrays(
        {"x_train": x[:12], "y_train": x[:12] % 2, "x_val": x[12:], "y_val": x[12:] % 2}, "here"
    )
    assert (data.num_classes, data.tokens_per_example, data.train.x.dtype) == (90, 5, np.int32)


@pytest.mark.parametrize(("shape", "channels"), [((5, 6, 3), 3), ((5, 6), 1)])
def test_image_statistics_are_per_channel_and_from_the_training_split(shape, channels):
    given = images(*shape)
    data = from_arrays(given, "here")
    pixels = given["x_train"].reshape(-1, channels).astype(np.float64)
    assert (data.train.x.dtype, data.val.x.shape) == (np.uint8, (6, 5, 6, channels))
    np.testing.assert_allclose(data.mean, pixels.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(data.std, pixels.std(axis=0), rtol=1e-6)


def test_a_constant_channel_is_not_divided_by_zero():
    given = images(5, 6, 4)
    given["x_train"][..., 3] = 255
    data = from_arrays(given, "here")
    assert (data.mean[3], data.std[3]) == (255, 1)


def test_the_fingerprint_follows_content_and_not_storage(tmp_path):
    np.savez(tmp_path / "a.npz", **table())
    stored = {key: np.asfortranarray(value) for key, value in reversed(table().items())}
    stored["y_val"] = stored["y_val"].astype(">i2")
    np.savez_compressed(tmp_path / "données.npz", **stored)
    plain = arrays(path=tmp_path / "a.npz").fingerprint
    assert arrays(path=tmp_path / "données.npz").fingerprint == plain
    changed = {from_arrays(table(**with_value(key, 0)), "here").fingerprint for key in table()}
    assert len(changed - {plain}) == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x_val": None}, "lacks x_val"),
        ({"x_test": np.ones((2, 4))}, "lacks y_test"),
        ({"y_train": np.arange(11) % 3}, "12 examples but `y_train` has 11"),
        ({"x_val": np.ones((6, 5))}, r"`x_val` is float32 of shape \(6, 5\)"),
        ({"y_val": np.ones(6)}, "`y_val` is float32"),
        ({"x_val": np.ones((0, 4)), "y_val": np.ones(0, int)}, "`x_val` is empty"),
        ({"y_val": np.array(list("abcabc"))}, "`y_val` has dtype"),
        ({"x_val": np.ones((6, 4), complex)}, "`x_val` has dtype"),
        ({"x_val": [[1.0], [1.0, 2.0]]}, "not an array"),
        (with_value("x_train", np.nan), "NaN.*row 4"),
        (with_value("x_val", 1e300), "infinite in float32"),
        (with_value("y_train", -1), "negative label -1"),
        (with_value("y_train", 999), "label 999"),
        (with_value("y_train", 2**32 + 1), "out of range for int32"),
        (with_value("y_val", 3), "`y_val` has label 3"),
        ({"y_train": np.zeros(12, int), "y_val": np.zeros(6, int)}, "every label"),
        ({"y_train": np.eye(12, 3, dtype=int), "y_val": np.eye(6, 3, dtype=int)}, "one-hot"),
        ({"y_train": np.eye(12, 4, dtype=int), "y_val": np.eye(6, 4, dtype=int)}, "one-hot"),
        (images(3, 8, 8), "channels first"),
    ],
)
def test_bad_arrays_are_refused(changes, message):
    with pytest.raises(InputError, match=message) as caught:
        from_arrays(table(**changes), "here")
    assert caught.value.where == "here" and caught.value.hint


def test_a_plug_in_must_return_a_mapping():
    with pytest.raises(InputError, match="got tuple"):
        from_arrays(tuple(table().values()), "here")


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        (table(), {"flip": True}, "`flip` needs images"),
        (images(5, 6), {"crop": 5}, "0 to 4"),
        (images(5, 6), {"crop": -1}, "0 to 4"),
    ],
)
def test_impossible_augmentation_is_refused(given, settings, message):
    with pytest.raises(InputError, match=message):
        from_arrays(given, "here", **settings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_train": np.arange(12) % 3 + 1}, "labels count from 0"),
        ({"x_test": table()["x_val"], "y_test": table()["y_val"]}, "copy of `x_test`"),
        ({"X_test": np.ones(3)}, "X_test"),
    ],
)
def test_doubtful_arrays_get_a_warning(changes, message, caplog):
    from_arrays(table(**changes), "here")
    assert message in caplog.text


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", **table(y_val=np.array([{}] * 6)))
    with pytest.raises(InputError, match="never unpickled"):
        arrays(path=tmp_path / "a.npz")


def test_what_is_not_an_archive_is_named(tmp_path):
    np.save(tmp_path / "one.npy", np.ones(3))
    (tmp_path / "empty.npz").touch()
    cases = {"one.npy": "not an .npz", "empty.npz": "not an .npz", "no": "no such", "": "folder"}
    for name, message in cases.items():
        with pytest.raises(InputError, match=message) as caught:
            arrays(path=tmp_path / name)
        assert caught.value.where == str(tmp_path / name)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_archive_never_gives_other_data(tmp_path, save):
    path = tmp_path / "a.npz"
    save(path, **table())
    intact, expected = path.read_bytes(), arrays(path=path).fingerprint
    refused = 0
    for position in range(0, len(intact), 7):
        damaged = bytearray(intact)
        damaged[position] ^= 0x11
        path.write_bytes(damaged)
        try:
            assert arrays(path=path).fingerprint == expected
        except InputError:
            refused += 1
    assert refused > 100
