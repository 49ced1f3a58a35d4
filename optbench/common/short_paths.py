"""Paths as other people may see them, with nothing of the folders above a project."""

import os
import re
from collections.abc import Iterable
from pathlib import PurePath

_FILE_SCHEME = re.compile(r"\b(?:file://|sqlite:///)(?=/)")
_QUOTED = r"(?<=(?P<quote>['\"`]))/[^/\n'\"`]+/[^\n'\"`]+(?=(?P=quote))"
_PART = r"[^\s/'\"`,;:()\[\]{}<>]+"
# A folder's name may hold spaces, if the path goes on after it.
_BARE = rf"(?<![\w.~/*)>\]])/{_PART}/(?:{_PART}(?: {_PART}){{0,2}}/)*{_PART}/?"
_PATH = re.compile(f"{_QUOTED}|{_BARE}")
_END = r"(?![\w/-]|\.\w)"  # of a path: no more of a name, a folder or an extension follows


def is_absolute(text: str) -> bool:
    return text.startswith("/") and bool(text.strip("/")) and "\n" not in text


class ShortPaths:
    """A path becomes relative to the first of the `roots` that holds it.

    Any other keeps its last part, and as many more as tell it from the other `known` paths.
    """

    def __init__(self, roots: Iterable[str | PurePath], known: Iterable[str] = ()) -> None:
        self._home = PurePath(os.path.expanduser("~"))
        # Relative to /home, a path would still begin with its user's name.
        above_home = {PurePath("/"), *self._home.parents}
        folders = [PurePath(os.path.abspath(root)) for root in roots]
        self._roots = [folder for folder in folders if folder not in above_home]
        self._known: dict[str, str] = {}
        paths = dict.fromkeys(PurePath(path) for path in known if is_absolute(path))
        for path in paths:
            others = [other for other in paths if other != path]
            self._known[str(path)] = self._shortened(path, others)

    def _shortened(self, path: PurePath, others: list[PurePath]) -> str:
        """The last parts of a path: those below a root, and enough to tell it from `others`."""
        length = 1
        for root in self._roots:
            if path.is_relative_to(root):
                length = len(path.parts) - len(root.parts)
                break
        if not length:
            return "."
        if path == self._home:
            return "~"
        is_own = bool(self._roots) and path.is_relative_to(self._roots[0])
        while not is_own and length < len(path.parts) - 1:
            if all(other.parts[-length:] != path.parts[-length:] for other in others):
                break
            length += 1
        short = PurePath(*path.parts[-length:])
        if path.is_relative_to(self._home) and length > len(path.parts) - len(self._home.parts):
            return str("~" / path.relative_to(self._home))
        return str(short)

    def of(self, path: str) -> str:
        """One path, which is left as it is unless it is absolute."""
        if not is_absolute(path):
            return path
        return self._known.get(str(PurePath(path))) or self._shortened(PurePath(path), [])

    def within(self, text: str) -> str:
        """The text with every absolute path in it shortened."""
        if "/" not in text:
            return text
        text = _FILE_SCHEME.sub("", text)
        # These are replaced as they are, since a pattern cannot tell where every path ends.
        for path in sorted(self._known, key=len, reverse=True):
            text = _replaced(text, path, _END, self._known[path])
        for root in self._roots:
            text = _replaced(text, f"{root}/", "", "")
            text = _replaced(text, str(root), _END, ".")
        text = _replaced(text, str(self._home), _END, "~")
        return _PATH.sub(lambda found: self.of(found[0]), text)


def _replaced(text: str, path: str, end: str, short: str) -> str:
    if not is_absolute(path):
        return text
    return re.sub(rf"(?<![\w.~/]){re.escape(path)}{end}", lambda _: short, text)
