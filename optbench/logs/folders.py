"""The files in a user's folder that may be logs."""

import os
from collections.abc import Iterator
from pathlib import Path

from optbench.common.phrases import natural
from optbench.common.warnings import warn
from optbench.store.report_folder import FIGURE_DATA

_NOT_LOGS = {"__pycache__", "__MACOSX", "node_modules", "site-packages"}
# A study and a report have tables that would read as logs.
_STUDY = ("study.json", "runs/index.json")
_REPORT = {"comparison.tex": "comparison.csv", "scores.tex": "scores.csv"}


def files_in(folder: Path) -> Iterator[Path]:
    """Every file and empty folder once. Links come last, so no run is named after `latest`."""
    waiting = [folder]
    seen = set()
    while waiting:
        for root, folders, names in os.walk(waiting.pop(0), onerror=_warn_of_unlisted):
            here = Path(root)
            real = here.resolve()
            if real in seen or any((here / name).exists() for name in _STUDY):
                folders.clear()
                continue
            seen.add(real)
            if not folders and not names:
                yield here
            visible = [name for name in folders if not name.startswith(".")]
            folders[:] = sorted(set(visible) - _NOT_LOGS, key=natural)
            waiting += [here / name for name in folders if (here / name).is_symlink()]
            for name in _possible_logs(names):
                if not _is_link_within(here / name, folder):
                    yield here / name


def _possible_logs(names: list[str]) -> list[str]:
    """One folder's files, without hidden ones and the tables of a report or a figure."""
    ours = set()
    for name in names:
        if name in _REPORT:
            ours.add(_REPORT[name])
        elif name.endswith(".pdf"):
            ours.add(name.removesuffix(".pdf") + FIGURE_DATA)
    visible = [name for name in names if not name.startswith((".", "~$"))]
    return sorted(set(visible) - ours, key=natural)


def _is_link_within(path: Path, folder: Path) -> bool:
    return path.is_symlink() and Path(os.path.realpath(path)).is_relative_to(folder.resolve())


def _warn_of_unlisted(error: OSError) -> None:
    warn("left_out", f"Left out {error.filename}: cannot be read: {error.strerror}")
