"""Image classification and text from TensorFlow Datasets."""

import os
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np

from optbench.common.environment import cache_folder
from optbench.common.errors import InputError, logger
from optbench.data.arrays.holdout import hold_out
from optbench.data.arrays.splits import from_arrays
from optbench.data.dataset import Dataset, fingerprint
from optbench.data.files.array_cache import read_entry, write_entry
from optbench.data.text.corpus import Unit, check_settings, cut_position, decode, from_texts
from optbench.data.text.tokenizer import load_tokenizer
from optbench.data.tfds.builder import open_builder, prepare
from optbench.data.tfds.decode import choose_features, read_splits
from optbench.store.arrays import Arrays

# No namespace, as in `huggingface:mnist`: such builders go online before they can be stopped.
_NAME = re.compile(r"(?P<base>[a-z]\w*)(/\w[\w.+-]*)?(:\d+\.[\d*]+\.[\d*]+)?", re.ASCII)
# A path keeps one slash of an address's two, and a recipe's folder may have been put before it.
# TFDS also takes `/gs/bucket` for `gs://bucket`.
_ADDRESS = re.compile(
    r"^\w[\w+.-]+://|(^|/)(gs|gcs|s3a?|az|abfss?|hdfs|hf|https?|file):/|^/(gs|s3|az|hf)/"
)
# Raise this when a change to decoding makes the arrays in users' caches wrong.
_DECODER_VERSION = 2


def tfds(
    *,
    name: str,
    data_dir: Path | None = None,
    manual_dir: Path | None = None,
    feature: str | None = None,
    label: str | None = None,
    image_size: int | None = None,
    val_examples: int | None = None,
    crop: int = 0,
    flip: bool = False,
    tokenizer: str | None = None,
    unit: Unit = "char",
    vocab_size: int | None = None,
    context: int = 32,
) -> Dataset:
    """An image-classification or text data set of TensorFlow Datasets, held in memory."""
    match = _NAME.fullmatch(name)
    if not match:
        raise InputError(
            f"`{name}` is not the name of a data set of TFDS's own catalogue",
            "write it in lower case, as name[/config][:version], such as `emnist/letters:3.1.0`",
        )
    if image_size is not None and image_size < 1:
        raise InputError(f"`image_size` is {image_size}", "use 1 or more")
    if tokenizer is not None:  # before a download that may take hours
        check_settings(unit, vocab_size, False, tokenizer, context)
        load_tokenizer(tokenizer)
    place = data_dir or os.environ.get("TFDS_DATA_DIR")
    _refuse_address("data_dir" if data_dir else "TFDS_DATA_DIR", place)
    _refuse_address("manual_dir", manual_dir)
    if manual_dir is not None and not manual_dir.is_dir():
        raise InputError(
            "no such folder", "`manual_dir` holds files downloaded by hand", str(manual_dir)
        )
    root = Path(place or cache_folder("tfds")).expanduser()
    origin = f"tfds {name}"

    def entry() -> str:
        # Made without importing TFDS, which a rerun should not wait for.
        release, files = version("tensorflow-datasets"), _listing(root / match["base"])
        settings = name, feature, label, image_size
        return "tfds-" + fingerprint(_DECODER_VERSION, release, *settings, files)

    arrays = read_entry("decoded", entry())
    if arrays is None:
        builder = open_builder(name, root)
        features = choose_features(builder.info, feature, label, origin)
        prepare(builder, manual_dir, origin)
        # Named before reading, so that a file replaced meanwhile is read again next time.
        prepared = entry()
        arrays = read_splits(builder, features, image_size, origin)
        write_entry("decoded", prepared, arrays)

    if "num_classes" in arrays:
        _refuse("images", origin, unit=unit != "char", vocab_size=vocab_size is not None)
        _refuse("images", origin, tokenizer=tokenizer is not None)
        return _images(arrays, origin, val_examples, crop, flip)
    sizes = {"val_examples": val_examples is not None, "image_size": image_size is not None}
    _refuse("text", origin, crop=bool(crop), flip=flip, **sizes)
    return _text(arrays, origin, tokenizer, unit, vocab_size, context)


def _refuse_address(key: str, place: Path | str | None) -> None:
    found = _ADDRESS.search(str(place or "").replace(os.sep, "/"))
    if found:
        scheme = found[0].strip(":/")
        raise InputError(
            f"`{key}` is a `{scheme}://` address to TFDS, and only local folders are read",
            f"copy the files to this machine, or mount them, and set `{key}` to that folder",
        )


def _listing(folder: Path) -> str:
    """What changes when a data set is prepared anew."""
    files = []
    for parent, _, names in os.walk(folder, followlinks=True):
        for path in filter(Path.is_file, (Path(parent, name) for name in names)):
            status = path.stat()
            # `touch` and `cp -p` restore the modification time, but not the time of the change.
            times = status.st_mtime_ns, status.st_ctime_ns
            files.append((str(path), status.st_size, status.st_ino, *times))
    return repr(sorted(files))


def _refuse(kind: str, origin: str, **given: bool) -> None:
    for key, is_given in given.items():
        if is_given:
            raise InputError(f"`{key}` does not apply to {kind}", "remove it", origin)


def _images(
    arrays: Arrays, origin: str, val_examples: int | None, crop: int, flip: bool
) -> Dataset:
    num_classes = int(arrays.pop("num_classes"))
    if "y_test" in arrays and np.all(arrays["y_test"] == -1):
        logger.warning("%s: the test labels are not published, so there is no test score", origin)
        del arrays["x_test"], arrays["y_test"]
    if "y_val" not in arrays:
        arrays = hold_out(arrays, val_examples)
    elif val_examples is not None:
        raise InputError(
            "has a validation split of its own, so `val_examples` does not apply",
            "remove it; `train.eval_examples` evaluates on part of the split",
            origin,
        )
    for key, labels in arrays.items():
        if key.startswith("y") and not 0 <= labels.min() <= labels.max() < num_classes:
            raise InputError(
                f"`{key}` has labels from {labels.min()} to {labels.max()}, out of range for "
                f"{num_classes} classes",
                "select the labelled examples in a data plug-in",
                origin,
            )
    return from_arrays(arrays, origin, crop=crop, flip=flip, num_classes=num_classes)


def _text(
    arrays: Arrays,
    origin: str,
    tokenizer: str | None,
    unit: Unit,
    vocab_size: int | None,
    context: int,
) -> Dataset:
    texts = {split: decode(raw.tobytes(), origin) for split, raw in arrays.items()}
    if "val" not in texts:
        position = cut_position(texts["train"], 0.9, unit)
        texts["train"], texts["val"] = texts["train"][:position], texts["train"][position:]
    texts = {split: texts[split] for split in ("train", "val", "test") if split in texts}
    return from_texts(
        texts, origin, unit=unit, vocab_size=vocab_size, context=context, tokenizer=tokenizer
    )
