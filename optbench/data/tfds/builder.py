"""Opening and preparing a TFDS builder, with no outside contact but the data set's own files."""

import os
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from optbench.common.environment import cache_folder
from optbench.common.errors import InputError, OptbenchError, StorageError, suggest
from optbench.data.files.download import TIMEOUT, offline

EXTRA = "install the `tfds` extra: pip install '.[tfds]' in optbench's checkout"
# What this module sets or overrides in TFDS, which has no public way to stop its requests.
_INTERNALS = (
    "core.utils.gcs_utils._is_gcs_disabled",
    "core.DatasetBuilder._make_download_manager",
    "download.DownloadManager._download",
    "download.DownloadManager.download_kaggle_data",
)
_KNOWN_RELEASES = "tensorflow-datasets>=4.9.10,<4.10"


def import_tfds() -> ModuleType:
    """TFDS, with its look-ups of cloud storage and of the cloud metadata server switched off."""
    os.environ["NO_GCE_CHECK"] = "true"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import tensorflow_datasets

    _check_internals(tensorflow_datasets)
    # A builder's constructor asks a bucket for metadata unless this is set; no argument stops it.
    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


def _check_internals(tfds: ModuleType) -> None:
    """Refuse a TFDS that lacks any of `_INTERNALS`, where setting them would have no effect."""
    for name in _INTERNALS:
        try:
            attrgetter(name)(tfds)
        except AttributeError:
            raise InputError(
                f"tensorflow-datasets {tfds.__version__} has no `{name}`, which optbench needs to "
                "keep it from going online unasked",
                f"install a release that has: pip install '{_KNOWN_RELEASES}'",
            ) from None


def open_builder(name: str, data_dir: Path) -> Any:
    """The builder of a data set, which need not be prepared yet."""
    tfds = import_tfds()
    try:
        with redirect_stdout(sys.stderr):
            return tfds.builder(name, data_dir=data_dir, try_gcs=False)
    except tfds.core.registered.DatasetNotFoundError as error:
        known = tfds.list_builders(with_community_datasets=False)
        hint = suggest(name, known)
        if len(hint) > 200:
            hint = "see https://www.tensorflow.org/datasets/catalog/overview"
        raise InputError(
            f"TFDS has no data set `{name}`, and none is prepared in {data_dir}", hint
        ) from error
    except ImportError as error:
        raise InputError(f"TFDS cannot open `{name}`: {error}", EXTRA) from error
    # Builders are other people's code, and raise what they please.
    except Exception as error:
        raise InputError(
            f"TFDS cannot open `{name}`: {error}",
            f"check the config and version; if the copy in {data_dir} is damaged, delete it",
        ) from error


def prepare(builder: Any, manual_dir: Path | None, origin: str) -> None:
    """Download and convert the data set, unless that has been done."""
    if builder.is_prepared():
        return
    tfds = import_tfds()
    config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
    # Reading ArrayRecord needs no TensorFlow, but it has no wheels for some systems.
    file_format = "array_record" if find_spec("array_record") else "tfrecord"
    tfds.display_progress_bar(sys.stderr.isatty())
    try:
        _guard_downloads(builder, origin)
        # TFDS reports on stdout, which is kept for results.
        with redirect_stdout(sys.stderr):
            builder.download_and_prepare(
                download_dir=cache_folder("tfds_downloads"),
                download_config=config,
                file_format=file_format,
            )
    except OptbenchError:
        raise
    except ImportError as error:
        raise InputError(f"preparing it needs another package: {error}", EXTRA, origin) from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
            raise StorageError(
                f"cannot be prepared: {error}",
                "free some space, or set `data_dir` and OPTBENCH_CACHE to folders that can be "
                "written",
                origin,
            ) from error
        raise InputError(
            f"TFDS could not prepare it: {error}",
            "check the files in `manual_dir`, or set `data_dir` to a prepared copy",
            origin,
        ) from error


def _guard_downloads(builder: Any, origin: str) -> None:
    """Stop a download that is forbidden or hopeless: TFDS would retry it for minutes."""
    reached: set[str] = set()
    make_manager = builder._make_download_manager

    class Guarded(import_tfds().download.DownloadManager):  # type: ignore[misc]
        # TFDS calls this only for a file that is neither in `manual_dir` nor in its cache.
        def _download(self, resource: Any) -> Any:
            _check_download(resource.url, reached, origin)
            return super()._download(resource)

        def download_kaggle_data(self, competition_or_dataset: str) -> Any:
            _check_download(f"Kaggle's {competition_or_dataset}", reached, origin)
            return super().download_kaggle_data(competition_or_dataset)

    def make_guarded(**settings: Any) -> Any:
        manager = make_manager(**settings)
        manager.__class__ = Guarded
        return manager

    # TFDS takes no manager as an argument. Only our builder changes, not the process's others.
    builder._make_download_manager = make_guarded


def _check_download(url: str, reached: set[str], origin: str) -> None:
    import requests

    remedies = (
        "put that file in a folder and name the folder as `manual_dir`; or set `data_dir` to a "
        "prepared copy; or use installed data, with `--set data.type=digits` or "
        "`--set data.type=prose`"
    )
    if offline():
        raise InputError(
            f"needs {url}, and OPTBENCH_OFFLINE forbids downloading it",
            f"unset OPTBENCH_OFFLINE; or {remedies}",
            origin,
        )
    server = "/".join(url.split("/")[:3])
    if url.startswith(("http://", "https://")) and server not in reached:
        try:
            requests.head(url, timeout=TIMEOUT)
        except requests.RequestException as error:
            raise InputError(
                f"needs {url}, and the download failed ({type(error).__name__})",
                f"try again with a network connection; or {remedies}",
                origin,
            ) from error
        reached.add(server)
