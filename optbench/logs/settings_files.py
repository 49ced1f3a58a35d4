"""The files in which other tools keep a run's settings. No tag in them is ever constructed."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from optbench.common.text import to_text
from optbench.common.warnings import warn
from optbench.store.location import Location

_NAMES = ("settings", "flags", "config", "params", "opt", "args", "hparams")
_FILE = re.compile(rf"(?:\w+[_-])?({'|'.join(_NAMES)})\.(?:json|ya?ml)", re.IGNORECASE)
_MOST_BYTES = 2**20
_MOST_SETTINGS = 10_000
_DEEPEST = 4


def settings_files(folder: Location) -> list[str]:
    """Their names in a run's folder. A later one outranks an earlier one."""
    matches = filter(None, (_FILE.fullmatch(path.name) for path in folder.glob("*.*")))
    ranked = sorted((_NAMES.index(match[1].lower()), match[0]) for match in matches)
    return [*(name for _, name in ranked), ".hydra/config.yaml"]


def settings_in(folder: Path) -> dict[str, str]:
    """What the files in a run's folder say."""
    settings: dict[str, str] = {}
    for name in settings_files(folder):
        settings |= read_settings(folder / name)
    return settings


def read_settings(path: Path) -> dict[str, str]:
    """Each value as text, under its dotted name. A file that is not there has none."""
    flat: dict[str, str] = {}
    try:
        if path.is_file() and path.stat().st_size <= _MOST_BYTES:
            text = to_text(path.read_bytes())
            with warnings.catch_warnings(action="ignore"):
                if path.suffix == ".json":
                    content = json.loads(text)
                else:
                    content = YAML(typ="base").load(text)
            _flatten(content, (), flat)
    except (OSError, ValueError, TypeError, YAMLError, RecursionError):
        warn("left_out", f"{path} cannot be read, so the run is named without its settings")
    return flat


def _flatten(content: Any, names: tuple[str, ...], flat: dict[str, str]) -> None:
    if isinstance(content, dict):
        for name, value in content.items():
            if len(names) < _DEEPEST and len(flat) < _MOST_SETTINGS:
                _flatten(value, (*names, str(name)), flat)
    elif names and isinstance(content, list):
        plain = [str(item) for item in content if not isinstance(item, dict | list)]
        flat[".".join(names)] = ",".join(plain)
        for item in content:  # Lightning's command line keeps its callbacks in a list
            if isinstance(item, dict) and "EarlyStopping" in str(item.get("class_path")):
                _flatten(item.get("init_args", {}), ("early_stopping",), flat)
    elif names:
        flat[".".join(names)] = str(content)
