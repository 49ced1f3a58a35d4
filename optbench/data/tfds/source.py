"""Image classification and text from TensorFlow Datasets."""

import io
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
from optbench.data.text.corpus import check_settings, from_texts
from optbench.data.text.decoding import read_text
from optbench.data.text.splitting import Unit, cut_position
from optbench.data.text.tokenizer import load_tokenizer
from optbench.data.tfds.builder import open_builder, prepare
from optbench.data.tfds.decode import read_splits
from optbench.data.tfds.features import choose_features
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
    root = _data_folder(data_dir)
    _refuse_address("manual_dir", manual_dir)
    if manual_dir is not None and not manual_dir.is_dir():
        raise InputError(
            "no such folder", "`manual_dir` holds files downloaded by hand", str(manual_dir)
        )
    origin = f"tfds {name}"

    def entry() -> str:
        # Made without importing TFDS, which a rerun should not wait for.
        release = version("tensorflow-datasets")
        files = _listing(root / match["base"])
        settings = (name, feature, label, image_size)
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
        text_keys = {
            "unit": unit != "char",
            "vocab_size": vocab_size is not None,
            "tokenizer": tokenizer is not None,
        }
        _refuse_given(text_keys, "images", origin)
        return _images(arrays, origin, val_examples, crop, flip)
    image_keys = {
        "crop": bool(crop),
        "flip": flip,
        "val_examples": val_examples is not None,
        "image_size": image_size is not None,
    }
    _refuse_given(image_keys, "text", origin)
    return _text(arrays, origin, tokenizer, unit, vocab_size, context)


def _data_folder(data_dir: Path | None) -> Path:
    """The local folder of prepared data sets."""
    if data_dir:
        _refuse_address("data_dir", data_dir)
        return Path(data_dir).expanduser()
    variable = os.environ.get("TFDS_DATA_DIR")
    _refuse_address("TFDS_DATA_DIR", variable)
    return Path(variable or cache_folder("tfds")).expanduser()


def _refuse_address(key: str, place: Path | str | None) -> None:
    found = _ADDRESS.search(str(place or "").replace(os.sep, "/"))
    if found:
        scheme = found[0].strip(":/")
        raise InputError(
            f"`{key}` is a `{scheme}://` address to TFDS, and only local folders are read",
            f"copy the files to this machine, or mount them, and set `{key}` to that folder",
        )


def _listing(folder: Path) -> str:
    """The folder's files, with their sizes and times, which change if it is prepared anew."""
    files = []
    for parent, _, names in os.walk(folder, followlinks=True):
        for name in names:
            path = Path(parent, name)
            if not path.is_file():
                continue
            status = path.stat()
            # `touch` and `cp -p` restore the modification time, but not the time of the change.
            times = status.st_mtime_ns, status.st_ctime_ns
            files.append((str(path), status.st_size, status.st_ino, *times))
    return repr(sorted(files))


def _refuse_given(keys: dict[str, bool], kind: str, origin: str) -> None:
    for key, is_given in keys.items():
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
    texts = {}
    for split, raw in arrays.items():
        texts[split] = str(read_text(io.BytesIO(raw.tobytes()), origin))
    if "val" not in texts:
        whole = texts["train"]
        position = cut_position(whole, 0.9, unit)
        texts["train"] = whole[:position]
        texts["val"] = whole[position:]
    # The order of the splits is in the fingerprint.
    texts = {split: texts[split] for split in ("train", "val", "test") if split in texts}
    return from_texts(
        texts, origin, unit=unit, vocab_size=vocab_size, context=context, tokenizer=tokenizer
    )
