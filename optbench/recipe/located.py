"""Mappings that remember where each key was written."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Key = str | int


@dataclass(frozen=True)
class Position:
    text: str
    folder: Path  # what a relative path written here is relative to
    file: Path | None = None  # resolved; None for the command line


class Located(dict[str, Any]):
    """A mapping from a recipe, with its own position and that of every key."""

    def __init__(self, position: Position) -> None:
        super().__init__()
        self.position = position
        self.positions: dict[str, Position] = {}
        self.restated: list[str] = []  # of a workload: the keys that are not the whole recipe's

    def put(self, key: str, value: Any, position: Position) -> None:
        self[key] = value
        self.positions[key] = position

    def at(self, key: str) -> Position:
        return self.positions.get(key, self.position)

    def clone(self, without: Iterable[str] = ()) -> "Located":
        """A shallow copy."""
        result = Located(self.position)
        result.restated = self.restated
        for key in self:
            if key not in without:
                result.put(key, self[key], self.at(key))
        return result

    def where(self, *path: Key) -> str:
        """File and line of the deepest part of `path` that was written."""
        node: Any = self
        position = self.position
        for key in path:
            if isinstance(node, Located) and key in node:
                position = node.at(str(key))
                node = node[str(key)]
            elif isinstance(node, list) and str(key).isdecimal() and int(key) < len(node):
                node = node[int(key)]
            else:
                break
        return position.text


def plain(value: Any) -> Any:
    """A deep copy without positions."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def dotted(path: Iterable[Key]) -> str:
    return ".".join(map(str, path))
