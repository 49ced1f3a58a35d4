"""The files of `optbench score` from releases that listed them in no manifest.

They are known by their form, and by having been written together.
"""

import re
from pathlib import Path

from optbench.store.atomic import plain_bytes
from optbench.store.location import Location

# `scores.json` vouches for the others, so it is the last to be removed.
_FORMS = {
    "profile.png": rb"\x89PNG(?s:.*?Matplotlib.*)",
    "profile.pdf": rb"%PDF(?s:.*?Matplotlib.*)%%EOF\n",
    "profile.data.csv": rb"optimizer,ratio,share\n(.*,[^,\n]*\d\n)*",
    "scores.csv": rb"optimizer,score,warning_messages\r?\n([^,\n]*,.*\n)*",
    "scores.md": rb"(\|.*\|\n)+(\nWarning \(.*\n)*",
    "scores.tex": rb"(\\begin\{tabular|\{\\noindent)(?s:.*)(\\end\{tabular|\\par)\}\n",
    "scores.json": rb'\{\n  "scores": \[(?s:.*)\n  "clock": .*\n  "warnings": (?s:.*)\]\n\}\n',
}
_SECONDS_TO_WRITE = 2


def unlisted_scores(folder: Location) -> list[str]:
    if not _has_its_form(folder / "scores.json"):
        return []
    names = [name for name in _FORMS if _has_its_form(folder / name)]
    if not isinstance(folder, Path):
        return names
    # The two pictures were always written together, so whatever is newer has been edited.
    modified = {name: (folder / name).stat().st_mtime for name in names}
    pictures = [modified[name] for name in ("profile.png", "profile.pdf") if name in modified]
    written = min(pictures, default=modified["scores.json"])
    return [name for name in names if modified[name] <= written + _SECONDS_TO_WRITE]


def _has_its_form(path: Location) -> bool:
    return bool(re.fullmatch(_FORMS[path.name], plain_bytes(path) or b""))
