"""AutoAugment's operations, its chances, and its place in a batch."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

from optbench.data.batches import Batches
from optbench.data.images import autoaugment as module
from optbench.data.images.cifar import CIFAR10, cifar10
from optbench.data.randomness import Stream, raw_draws

IMAGE = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
GREY = np.full_like(IMAGE, 128)


@pytest.mark.parametrize(
    ("name", "level", "expected"),
    [
        ("invert", 0, 255 - IMAGE),
        ("posterize", -7, IMAGE & 0b11111000),
        ("solarize", -2, np.where(IMAGE < 256 * 7 / 9, IMAGE, 255 - IMAGE)),
        ("brightness", -6, 0.4 * IMAGE),
        ("translate_x", 8, np.hstack([IMAGE[:, 13:], GREY[:, :13]])),
        ("translate_y", -3, np.vstack([GREY[:5], IMAGE[:-5]])),
    ],
)
def test_an_operation_has_the_published_strength(name, level, expected):
    result = module.operate(Image.fromarray(IMAGE), name, level / 9)
    np.testing.assert_allclose(
        np.asarray(result, float), expected, atol=1 if name == "brightness" else 0
    )


def test_operations_come_as_often_as_the_policy_says(monkeypatch):
    seen, count = [], 10_000
    monkeypatch.setattr(module, "operate", lambda picture, *how: seen.append(how) or picture)
    module.autoaugment(
        np.zeros((count, 1, 1, 3), np.uint8), raw_draws(0, Stream.AUGMENTATION, 0, count)
    )
    expected = Counter()
    for name, chance, _ in (step for pair in module.POLICY for step in pair):
        expected[name] += count * chance / 10 / 25
    for name, times in Counter(name for name, _ in seen).items():
        assert abs(times - expected[name]) < 4 * expected[name] ** 0.5
    assert abs(np.mean([np.sign(strength) for _, strength in seen])) < 0.03


def test_batches_depend_on_seed_and_step_alone_and_the_id_on_the_key(tmp_path, monkeypatch):
    monkeypatch.setenv("OPTBENCH_DATA", str(tmp_path))
    (folder := tmp_path / CIFAR10.download.local).mkdir()
    for seed, name in enumerate(CIFAR10.files):
        pixels = np.random.default_rng(seed).integers(30, 200, (10, 3072))
        np.column_stack([np.arange(10), pixels]).astype(np.uint8).tofile(folder / name)
    plain, augmented = cifar10(), cifar10(autoaugment=True)
    assert cifar10(autoaugment=False).fingerprint == plain.fingerprint != augmented.fingerprint

    def steps(data, start=0, count=40, seed=0):
        return Batches(data, batch_size=15, order="fixed", seed=seed).steps(start, count)[0]

    whole = steps(augmented)
    assert np.array_equal(whole[17:19], steps(augmented, 17, 2))
    assert not np.array_equal(whole, steps(augmented, seed=1))
    assert 0.7 < (whole != steps(plain)).any((2, 3, 4)).mean() < 0.95
    assert np.array_equal(augmented.train.x, plain.train.x)
