"""Finding a named data set: in `OPTBENCH_DATA`, else in the cache, else by a checked download."""

import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optbench.common.environment import cache_folder, switch
from optbench.common.errors import InputError, MissingDataError, StorageError, logger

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
    return switch("OPTBENCH_OFFLINE")


def find_local(download: Download) -> Path | None:
    """The user's own copy, if `OPTBENCH_DATA` has one."""
    folder = os.environ.get("OPTBENCH_DATA")
    if folder:
        path = Path(folder).expanduser() / download.local
        if os.path.exists(path):
            return path
    return None


def fetch(download: Download) -> Path:
    """The published file in the cache, with the right checksum, downloading it if need be."""
    import pooch
    import requests

    path = cache_folder("downloads") / f"{download.name}-{download.url.rpartition('/')[2]}"

    def downloader(url: str, *args: Any) -> None:
        """Pooch calls this only if the file is missing or fails its checksum."""
        if os.path.exists(path):
            logger.warning("%s: this cached download is damaged; it must be fetched again", path)
        if offline():
            raise _unavailable(download, "OPTBENCH_OFFLINE forbids downloading it")
        logger.info("Downloading %s (%.1f MB)", url, download.size / 1e6)
        pooch.HTTPDownloader(sys.stderr.isatty(), chunk_size=2**16, timeout=TIMEOUT)(url, *args)

    # Pooch would print lines of its own on stderr, beside the progress bar.
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        pooch.retrieve(download.url, download.sha256, path.name, path.parent, downloader=downloader)
    except requests.HTTPError as error:
        raise _unavailable(download, f"the server refused it: {error}") from error
    except requests.RequestException as error:
        raise _unavailable(download, f"the download failed ({type(error).__name__})") from error
    except ValueError as error:
        raise _unavailable(download, "the download had the wrong checksum") from error
    except OSError as error:
        if offline():  # nothing was to be written, but pooch makes its folder first
            raise _unavailable(download, "OPTBENCH_OFFLINE forbids downloading it") from error
        raise StorageError(
            f"cannot save the download: {error.strerror or error}",
            "free some space, or set OPTBENCH_CACHE to a folder that can be written",
            str(path.parent),
        ) from error
    return path


def _unavailable(download: Download, reason: str) -> InputError:
    folder = os.environ.get("OPTBENCH_DATA")
    searched = "in the cache"
    if folder:
        searched = f"in OPTBENCH_DATA ({folder}) or in the cache"
    if offline():
        retry = "unset OPTBENCH_OFFLINE"
    else:
        retry = "try again with a network connection"
    remedies = [
        retry,
        f"get {download.url} elsewhere and set OPTBENCH_DATA to a folder that holds "
        f"{download.local}",
    ]
    if download.offline_types:
        options = [f"`--set data.type={name}`" for name in download.offline_types]
        remedies.append(f"use installed data, with {' or '.join(options)}")
    message = f"`{download.name}` is not {searched}, and {reason}"
    return MissingDataError(message, "; or ".join(remedies))
