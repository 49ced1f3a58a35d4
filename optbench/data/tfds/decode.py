"""Decoding a prepared TFDS data set into arrays."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from optbench.common.errors import InputError, OptbenchError, logger
from optbench.data.images.image_files import decode_image
from optbench.data.memory import check_fits
from optbench.data.tfds.builder import EXTRA, import_tfds
from optbench.data.tfds.features import PLUG_IN_HINT, Features
from optbench.store.arrays import Arrays

_SPLIT_NAMES = {
    "train": ("train",),
    "val": ("validation", "valid", "val", "dev"),
    "test": ("test",),
}
_SHRINK = "set a smaller `image_size`; for text, write token files and use `type: tokens`"


def read_splits(builder: Any, features: Features, image_size: int | None, origin: str) -> Arrays:
    """Images as `x_train`, `y_train`, ... and `num_classes`; text as the bytes of `train`, ..."""
    info = builder.info
    if "train" not in info.splits:
        message = f"has no `train` split, only {', '.join(info.splits)}"
        raise InputError(message, PLUG_IN_HINT, origin)
    remedy = f"delete {builder.data_dir}, and it will be prepared again"
    present = {}  # the data set's own name for each of our splits
    for split, names in _SPLIT_NAMES.items():
        found = [name for name in names if name in info.splits]
        if found:
            present[split] = found[0]
    arrays = {}
    for split, name in present.items():
        expected = info.splits[name].num_examples
        try:
            if split == "train":
                needed = _bytes_needed(builder, present.values(), features, image_size, origin)
                check_fits(needed, _SHRINK, origin)
            logger.info("%s: decoding %d examples of `%s`, once", origin, expected, name)
            examples = _examples(builder, name, features, origin)
            if features.label is None:
                texts = [example[features.input] for example in examples]
                arrays[split] = np.frombuffer(b"\n".join(texts), np.uint8)
                count = len(texts)
            else:
                x, y = _images(examples, features, expected, image_size, origin)
                # A data set kept in its source's order may be sorted by class.
                if info.disable_shuffling:
                    order = np.random.RandomState(0).permutation(len(y))
                    x = x[order]
                    y = y[order]
                arrays[f"x_{split}"] = x
                arrays[f"y_{split}"] = y
                count = len(y)
        except OptbenchError:
            raise
        except ImportError as error:
            raise InputError(f"reading it needs another package: {error}", EXTRA, origin) from error
        except MemoryError as error:
            raise InputError("does not fit in memory", _SHRINK, origin) from error
        # The readers of the two formats have error classes of their own.
        except Exception as error:
            raise InputError(f"cannot read split `{name}`: {error}", remedy, origin) from error
        if count != expected:
            raise InputError(
                f"split `{name}` should have {expected:,} examples, but has {count:,}",
                remedy,
                origin,
            )
    if features.label is not None:
        arrays["num_classes"] = np.array(info.features[features.label].num_classes)
    return arrays


def _bytes_needed(
    builder: Any, splits: Iterable[str], features: Features, image_size: int | None, origin: str
) -> float:
    """The least memory that reading the splits takes, judged by the first training examples."""
    info = builder.info
    count = sum(info.splits[name].num_examples for name in splits)
    sample_size = 1 if features.label else 100  # texts vary in length, and images may not
    examples = islice(_examples(builder, "train", features, origin), sample_size)
    first = [example[features.input] for example in examples]
    if not first:
        return 0
    if features.label is None:
        stored = sum(info.splits[name].num_bytes for name in splits)
        # Text is held as bytes, as a string and as tokens.
        return 3 * min(count * sum(map(len, first)) / len(first), stored)
    if info.disable_shuffling:
        count += info.splits["train"].num_examples  # shuffling makes a copy
    if image_size:
        channels = first[0].shape[-1]
        return count * image_size**2 * channels
    return count * first[0].size


def _examples(
    builder: Any, split: str, features: Features, origin: str
) -> Iterable[dict[str, Any]]:
    tfds = import_tfds()
    formats = tfds.core.FileFormat
    if builder.info.file_format == formats.ARRAY_RECORD:
        # TFDS's NumPy decoder ignores the declared channels, and reads a palette as its indices.
        images = {}
        for name, feature in builder.info.features.items():
            if isinstance(feature, tfds.features.Image):
                images[name] = feature
        decoders = {key: tfds.decode.SkipDecoding() for key in images}
        source = builder.as_data_source(split=split, decoders=decoders)
        key = features.input
        if key not in images:
            return source
        channels = images[key].shape[-1]
        return ({**row, key: decode_image(row[key], channels, origin)} for row in source)
    if builder.info.file_format == formats.PARQUET:
        raise InputError(
            "is prepared as Parquet, in which TFDS loses rows",
            f"delete {builder.data_dir}, and it will be prepared again in another format",
            origin,
        )
    import tensorflow as tf

    # On a GPU, TensorFlow would reserve the memory that training needs.
    if tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices([], "GPU")
    # Shard after shard is the order of ArrayRecord, so the format does not change the data.
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return tfds.as_numpy(builder.as_dataset(split=split, read_config=config))


def _images(
    examples: Iterable[dict[str, Any]],
    features: Features,
    expected: int,
    image_size: int | None,
    origin: str,
) -> tuple[np.ndarray, np.ndarray]:
    assert features.label is not None
    images = np.empty(0, np.uint8)
    labels: list[int] = []
    for example in examples:
        image = np.asarray(example[features.input])
        if image_size is not None:
            image = _square(image, image_size)
        if not labels:
            images = np.empty((expected, *image.shape), np.uint8)
        if image.shape != images.shape[1:]:
            raise InputError(
                f"has images of different shapes, {images.shape[1:]} and {image.shape}",
                "set `image_size`, to scale and crop them all to one square",
                origin,
            )
        images[len(labels)] = image
        labels.append(int(example[features.label]))
    return images[: len(labels)], np.array(labels, np.int32)


def _square(image: np.ndarray, size: int) -> np.ndarray:
    """The central square of an image, scaled to `size`."""
    from PIL import Image, ImageOps

    if image.shape[-1] == 1:
        image = image[..., 0]
    picture = Image.fromarray(image)
    scaled = ImageOps.fit(picture, (size, size), Image.Resampling.BICUBIC)
    return np.asarray(scaled).reshape(size, size, -1)
