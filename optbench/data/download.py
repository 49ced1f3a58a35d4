"""Finding a named data set: in `OPTBENCH_DATA`, else in the cache, else by a checked download."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optbench.cache import cache_folder
from optbench.data.files import open_input
from optbench.errors import InputError, MissingDataError, StorageError

logger = logging.getLogger("optbench")

# Seconds to wait for a connection, and then for each piece of the answer.
TIMEOUT = (3.05, 30)


@dataclass(frozen=True)
class Download:
    """A published file, and where its content is looked for inside `OPTBENCH_DATA`."""

    name: str
    url: str
    size: int
    sha256: str
    local: str
    offline_types: tuple[str, ...] = ("digits",)


def offline() -> bool:
    """Whether `OPTBENCH_OFFLINE` forbids downloads."""
    return os.environ.get("OPTBENCH_OFFLINE", "").strip().lower() not in ("", "0", "false", "no")


def find_local(download: Download) -> Path | None:
    """The user's own copy, if `OPTBENCH_DATA` has one."""
    if folder := os.environ.get("OPTBENCH_DATA"):
        path = Path(folder).expanduser() / download.local
        if os.path.exists(path):
            return path
    return None


def fetch(download: Download) -> Path:
    """The published file in the cache, with the right checksum, downloading it if need be."""
    path = cache_folder("downloads") / f"{download.name}-{download.url.rpartition('/')[2]}"
    if os.path.exists(path):
        with open_input(path) as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == download.sha256:
                return path
        logger.warning("%s: this cached download is damaged; it must be fetched again", path)
    if offline():
        raise _unavailable(download, "OPTBENCH_OFFLINE forbids downloading it")

    import pooch
    import requests

    # Pooch would print lines of its own on stderr, beside the progress bar.
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        with _Progress(download) as progress:
            downloader = pooch.HTTPDownloader(progress, chunk_size=2**16, timeout=TIMEOUT)
            pooch.retrieve(
                download.url, download.sha256, path.name, path.parent, downloader=downloader
            )
    except requests.HTTPError as error:
        raise _unavailable(download, f"the server refused it: {error}") from error
    except requests.RequestException as error:
        raise _unavailable(download, f"the download failed ({type(error).__name__})") from error
    except ValueError as error:
        raise _unavailable(download, "the download had the wrong checksum") from error
    except OSError as error:
        raise StorageError(
            f"cannot save the download: {error.strerror or error}",
            "free some space, or set OPTBENCH_CACHE to a folder that can be written",
            str(path.parent),
        ) from error
    return path


def _unavailable(download: Download, reason: str) -> InputError:
    folder = os.environ.get("OPTBENCH_DATA")
    searched = f"in OPTBENCH_DATA ({folder}) or in the cache" if folder else "in the cache"
    retry = "unset OPTBENCH_OFFLINE" if offline() else "try again with a network connection"
    others = " or ".join(f"`--set data.type={name}`" for name in download.offline_types)
    return MissingDataError(
        f"`{download.name}` is not {searched}, and {reason}",
        f"{retry}; or get {download.url} elsewhere and set OPTBENCH_DATA to a folder that holds "
        f"{download.local}; or use installed data, with {others}",
    )


class _Progress:
    """The interface that pooch asks of a progress bar, drawn by rich on stderr."""

    def __init__(self, download: Download) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

        self.total = download.size
        self._download = download
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            download.name,
            BarColumn(),
            DownloadColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task(download.name, total=download.size)
        self._received = 0
        self._quarters = 0

    def __enter__(self) -> "_Progress":
        download = self._download
        self._console.print(f"downloading {download.url} ({download.size / 1e6:.1f} MB)")
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def update(self, received: int) -> None:
        self._received = min(self._received + received, self._download.size)
        self._bar.update(self._task, completed=self._received)
        quarters = 4 * self._received // self._download.size
        if quarters > self._quarters and not self._console.is_terminal:
            self._console.print(f"{self._download.name}: {25 * quarters}%")
        self._quarters = quarters

    def reset(self) -> None:
        """Pooch rewinds the bar to fill it again, which a count that stops at the end skips."""

    def close(self) -> None:
        """The bar ends with the `with` block, which also covers failures."""
