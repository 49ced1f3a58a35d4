from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from optbench.common.errors import InputError
from optbench.data.arrays.splits import from_arrays
from optbench.data.batches import ORDERS, Batches
from optbench.data.dataset import ArraySplit, Dataset, TokenSplit
from optbench.data.randomness import LARGEST_TABLE, Permutation


def dataset_of(split):
    return Dataset(train=split, val=split, test=None, num_classes=None, fingerprint="")


def numbered(count):
    return dataset_of(ArraySplit(np.arange(count), -np.arange(count)))


def pictures(shape=(20, 5, 6, 3), dtype=np.uint8, **augmentation):
    x = np.random.default_rng(0).integers(1, 256, shape).astype(dtype)
    y = np.arange(len(x))
    arrays = {"x_train": x, "y_train": y, "x_val": x[:3], "y_val": y[:3]}
    return from_arrays(arrays, "pictures", **augmentation)


def epochs(order, seed=0):
    x, y = Batches(numbered(23), batch_size=5, order=order, seed=seed).steps(0, 12)
    np.testing.assert_array_equal(y, -x)
    return x.reshape(3, 20)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", ["images", "text"])
def test_a_batch_depends_only_on_seed_and_step(order, kind):
    text = dataset_of(TokenSplit(np.arange(90), 4))
    data = pictures(crop=2, flip=True) if kind == "images" else text
    x, y = Batches(data, batch_size=3, order=order, seed=7).steps(0, 40)
    batches = Batches(data, batch_size=3, order=order, seed=7)
    for start, count in [(39, 1), (5, 17), (0, 1), (6, 1), (13, 27), (5, 2)]:
        part_x, part_y = batches.steps(start, count)
        np.testing.assert_array_equal(part_x, x[start : start + count], strict=True)
        np.testing.assert_array_equal(part_y, y[start : start + count], strict=True)


def test_fixed_order_drops_the_remainder():
    np.testing.assert_array_equal(epochs("fixed"), np.tile(np.arange(20), (3, 1)))


def test_shuffle_is_new_each_epoch_and_repeats_nothing_within_one():
    rows = epochs("shuffle")
    assert [len(set(row)) for row in rows] == [20, 20, 20]
    assert len({tuple(row) for row in rows}) == 3
    assert set(rows.ravel()) == set(range(23))


def test_shuffle_once_replays_one_order():
    rows = epochs("shuffle_once")
    assert len({tuple(row) for row in rows}) == 1
    assert len(set(rows[0])) == 20
    assert list(rows[0]) != sorted(rows[0])


@pytest.mark.parametrize("order", ["shuffle", "shuffle_once", "random"])
def test_seeds_share_no_epoch(order):
    first, second = ({tuple(row) for row in epochs(order, seed)} for seed in (0, 1))
    assert not first & second


def test_random_draws_uniformly_with_replacement():
    x, _ = Batches(numbered(10), batch_size=50, order="random", seed=0).steps(0, 200)
    # Each count is binomial, with a standard deviation of 30.
    np.testing.assert_allclose(np.bincount(x.ravel()), np.full(10, 1000), atol=120)


def test_random_text_windows_begin_at_every_token_that_can():
    data = dataset_of(TokenSplit(np.arange(21), 4))
    x, y = Batches(data, batch_size=8, order="random", seed=0).steps(0, 100)
    assert set(x[..., 0].ravel()) == set(range(17))
    np.testing.assert_array_equal(x, x[..., :1] + np.arange(4))
    np.testing.assert_array_equal(y, x + 1)
    assert x.dtype == y.dtype == np.int32


def test_a_seed_keeps_its_meaning():
    """Stored runs are reused, so a change here needs a new numerics version."""
    assert epochs("shuffle")[1, :5].tolist() == [21, 22, 2, 11, 14]
    assert epochs("random")[1, :5].tolist() == [17, 4, 2, 9, 20]
    assert Permutation(2**33, 0, 0)[np.arange(2)].tolist() == [1803548846, 1303345250]


def test_a_long_permutation_is_complete_and_mixed():
    size = LARGEST_TABLE + 12_345
    order = Permutation(size, 0, 0)[np.arange(size)]
    np.testing.assert_array_equal(np.sort(order), np.arange(size))
    assert abs(np.corrcoef(order, np.arange(size))[0, 1]) < 0.005
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.005
    assert (Permutation(size, 0, 1)[np.arange(1000)] == order[:1000]).sum() < 3


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("crop", "flip"), [(2, True), (1, False), (0, True)])
def test_augmentation_makes_every_crop_and_flip_and_nothing_else(crop, flip, dtype):
    data = pictures((2, 5, 6, 3), dtype, crop=crop, flip=flip)
    before = data.train.x.copy()
    x, y = Batches(data, batch_size=2, order="shuffle", seed=0).steps(0, 600)
    for label, image in enumerate(before):
        padded = np.pad(image, [(crop, crop), (crop, crop), (0, 0)])
        shifts = range(2 * crop + 1)
        allowed = [padded[top : top + 5, left : left + 6] for top in shifts for left in shifts]
        allowed += [np.fliplr(view) for view in allowed if flip]
        assert {seen.tobytes() for seen in x[y == label]} == {view.tobytes() for view in allowed}
    np.testing.assert_array_equal(data.train.x, before)
    np.testing.assert_array_equal(data.val.take(np.arange(2))[0], before)


def test_threads_can_share_a_data_set():
    data = pictures(crop=1, flip=True)

    def read(seed):
        batches = Batches(data, batch_size=4, order="shuffle", seed=seed)
        return [batches.steps(step, 1)[0].tobytes() for step in range(50)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(4))) == [read(seed) for seed in range(4)]


@pytest.mark.parametrize("order", ["shuffle", "shuffle_once", "fixed"])
def test_a_batch_cannot_exceed_the_split(order):
    with pytest.raises(InputError, match="only 10 examples"):
        Batches(numbered(10), batch_size=11, order=order, seed=0)
