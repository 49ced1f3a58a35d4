"""YAML as people save it, turned into plain values that remember their lines."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from optbench.common.errors import InputError
from optbench.common.text import to_text
from optbench.recipe.located import Located, Position

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000  # after aliases are expanded

_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?(\d+(_\d+)*)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_TAGS = {"str", "int", "float", "bool", "null", "timestamp", "map", "seq", "merge", "value"}
# Values that are words even when they look like numbers, as in `name: 2024`.
_TEXT_KEYS = {
    *("name", "extends", "description", "baseline", "like", "type", "match", "metric"),
    *("path", "val", "workload", "optimizer", "source", "note", "reuse", "tuned_baselines"),
}
COMMA_HINT = "write decimals with a point, as in 0.001, and thousands as 10_000"


def read_file(path: Path) -> Any:
    """The document in a file, whatever its line ends and byte-order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"cannot read: {error.strerror}", "give a recipe file", str(path)
        ) from None
    if len(data) > MAX_BYTES:
        hint = "keep data in its own file, and name that under `data`"
        raise InputError(f"a recipe may have {MAX_BYTES // 1024} KiB at most", hint, str(path))
    try:
        text = re.sub(r"\r\n?", "\n", to_text(data))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        hint = "save the file as UTF-8"
        raise InputError("is not a text file", hint, f"{path}:{line}") from None
    real = path.resolve()
    return parse(text, lambda line: Position(f"{path}:{line + 1}", real.parent, real))


def parse(text: str, position: Callable[[int], Position], key: str = "") -> Any:
    """The document in `text`. `position` names a line, counted from 0."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # A new reader each time, because a %YAML directive would stay on a shared one.
            root = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = 0
        if mark:
            line = mark.line
        hint = "check the indentation, brackets and quotes on this line and the one before"
        if "\t" in "".join(text.split("\n")[line : line + 1]):
            hint = "this line holds a tab; YAML takes only spaces"
        elif "\xa0" in "".join(text.split("\n")[max(line - 1, 0) : line + 1]):
            hint = "this line or the one before holds a no-break space; retype it as a plain one"
        elif text.lstrip().startswith("```"):
            hint = "delete the lines of backticks, which are Markdown's"
        problem = error.problem or error.context
        raise InputError(f"not valid YAML: {problem}", hint, position(line).text) from None
    except RecursionError:
        raise _too_deep(position(0)) from None
    except (YAMLError, ValueError, AssertionError, OverflowError) as error:
        problem = str(error).partition("\n")[0]
        hint = "save the recipe as plain text"
        raise InputError(f"not valid YAML: {problem}", hint, position(0).text) from None
    if root is None:
        return None
    return _Converter(position).convert(root, key, 0)


def _too_deep(position: Position) -> InputError:
    hint = "flatten it, and check that no alias contains itself"
    return InputError(f"a recipe may nest {MAX_DEPTH} levels at most", hint, position.text)


class _Converter:
    def __init__(self, position: Callable[[int], Position]) -> None:
        self._position = position
        self._values = 0

    def _at(self, node: Node) -> Position:
        return self._position(node.start_mark.line)

    def convert(self, node: Node, key: str, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            message = f"a recipe may expand to {MAX_VALUES:,} values at most"
            raise InputError(message, "use fewer aliases", self._at(node).text)
        if depth > MAX_DEPTH:
            raise _too_deep(self._at(node))
        tag = str(node.tag).removeprefix("tag:yaml.org,2002:")
        if tag not in _TAGS:
            raise InputError(f"unknown tag `{tag}`", "remove the tag", self._at(node).text)
        if isinstance(node, MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, SequenceNode):
            return [self.convert(item, key, depth + 1) for item in node.value]
        return self._scalar(node, tag, key)

    def _scalar(self, node: Node, tag: str, key: str) -> Any:
        text = node.value
        if tag == "null":
            return None
        if key in _TEXT_KEYS:
            return text
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        if len(text) > 100 or not _NUMBER.fullmatch(text.strip()):
            return text
        if re.fullmatch(r"0\d+", text):
            message = f"`{text}` has a leading zero, as if a comma had split a number"
            raise InputError(message, COMMA_HINT, self._at(node).text)
        try:
            return int(text)
        except ValueError:
            return float(text)

    def _mapping(self, node: MappingNode, depth: int) -> Located:
        result = Located(self._at(node))
        merged = []
        for key_node, value_node in node.value:
            key = key_node.value
            position = self._at(key_node)
            if not isinstance(key, str):
                raise InputError("a key must be a word", "check the brackets", position.text)
            value = self.convert(value_node, key, depth + 1)
            if key == "<<" and isinstance(value, list):
                merged += value
            elif key == "<<":
                merged.append(value)
            elif key in result:
                message = f"`{key}` appears twice, first at {result.at(key).text}"
                raise InputError(message, "rename or remove one of them", position.text)
            elif key.isdecimal() and value is None and node.flow_style:
                raise InputError(
                    f"a comma splits a number before `{key}`", COMMA_HINT, position.text
                )
            else:
                result.put(key, value, position)
        for other in merged:
            if not isinstance(other, Located):
                raise InputError("`<<` takes mappings", "alias a mapping", result.position.text)
            for key in other:
                if key not in result:
                    result.put(key, other[key], other.at(key))
        return result
