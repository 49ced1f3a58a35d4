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
    waiting, seen = [folder], set()
    while waiting:
        for root, folders, names in os.walk(waiting.pop(0), onerror=_unlisted):
            here = Path(root)
            real = here.resolve()
            if real in seen or any((here / x).exists() for x in _STUDY):
                folders.clear()
                continue
            seen.add(real)
            if not folders and not names:
                yield here
            visible = (x for x in folders if not x.startswith(".") and x not in _NOT_LOGS)
            folders[:] = sorted(visible, key=natural)
            waiting += [here / name for name in folders if (here / name).is_symlink()]
            figures = {x.removesuffix(".pdf") + FIGURE_DATA for x in names if x.endswith(".pdf")}
            for name in sorted(set(names) - set(map(_REPORT.get, names)) - figures, key=natural):
                path = here / name
                if not name.startswith((".", "~$")) and not _is_link_within(path, folder):
                    yield path


def _is_link_within(path: Path, folder: Path) -> bool:
    return path.is_symlink() and Path(os.path.realpath(path)).is_relative_to(folder.resolve())


def _unlisted(error: OSError) -> None:
    warn("left_out", f"Left out {error.filename}: cannot be read: {error.strerror}")
