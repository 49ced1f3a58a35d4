"""The dotted keys of `--set`: reading them, and writing ones that can be pasted into a shell."""

import json
import re
import shlex
from collections.abc import Iterable

from optbench.recipe.located import Located

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PART = re.compile(rf"({_QUOTED}(?=\.|\s*=)|[^.=]*)(\.|\s*=)")


class Whole(str):
    """A name that was in quotes, and so is never read as one piece of a longer name."""


def split(override: str) -> tuple[list[str], str] | None:
    """The parts of the key in `KEY=VALUE`, and the value's text. None if it has no such form."""
    parts: list[str] = []
    rest = override.lstrip()
    while found := _PART.match(rest):
        text, separator = found.groups()
        rest = rest[found.end() :]
        if separator != ".":
            text = text.rstrip()
        if not text:
            return None
        parts.append(_unquoted(text))
        if separator != ".":
            return parts, rest
    return None


def _unquoted(text: str) -> str:
    if not re.fullmatch(_QUOTED, text):
        return text
    try:
        return Whole(json.loads(text))
    except ValueError:  # a backslash that escapes nothing
        return Whole(text[1:-1])


def quoted(text: str) -> str:
    """In double quotes, as both a key and a YAML value are read.

    A backtick would end the option in a message, and what cannot be printed cannot be copied.
    """
    written = json.dumps(text, ensure_ascii=False).replace("`", "\\u0060")
    characters = []
    for character in written:
        if character.isprintable():
            characters.append(character)
        else:
            characters.append(json.dumps(character)[1:-1])
    return "".join(characters)


def name_in_key(name: str, neighbours: Iterable[str] = ()) -> str:
    """A label or a workload's name as one part of a key, beside others of its kind."""
    begins_another = any(other.startswith(f"{name}.") for other in neighbours)
    if re.fullmatch(r"[\w+-]+( [\w+-]+)*", name) and not begins_another:
        return name
    return quoted(name)


def set_options(overrides: Iterable[str]) -> str:
    """As they are typed in a shell."""
    return " ".join(f"--set {shlex.quote(override)}" for override in overrides)


def scoped(hint: str | None, name: str, workload: Located) -> str | None:
    """A hint whose `--set` options reach this workload, even in the sections that it restates."""

    def for_workload(option: re.Match[str]) -> str:
        override = option[1]
        if override.partition(".")[0] in workload.restated:
            override = shlex.quote(f"workloads.{name_in_key(name)}.{override}")
        return f"`--set {override}`"

    if not hint:
        return hint
    return re.sub(r"`--set ([\w.]+=\w+)`", for_workload, hint)
