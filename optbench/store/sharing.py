"""Keeping secrets and a machine's folders out of the files of a study that are sent to others."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from optbench.common.credentials import HIDDEN, Secrets, hidden_in, hidden_in_error, is_secret_name
from optbench.common.short_paths import ShortPaths, is_absolute
from optbench.recipe import keys
from optbench.store.description import Index, StudyDescription

_ARRAY_FILES = (
    *("npy", "npz", "safetensors", "pt", "pth", "ckpt", "msgpack", "h5", "hdf5"),
    *("parquet", "arrow", "feather", "onnx"),
)
# Any other file may be a password's, and its digest would let a guess be tested.
_OTHER_FILE = re.compile(rf"the \w+'s file `(?!.*\.(?:{'|'.join(_ARRAY_FILES)})`)", re.DOTALL)
_PLUGIN_FILE = re.compile(r"(/.*\.py)(:\w+)")


def _strings(settings: Any) -> Iterator[str]:
    if isinstance(settings, str):
        yield settings
    elif isinstance(settings, dict):
        yield from _strings(list(settings.values()))
    elif isinstance(settings, list):
        for item in settings:
            yield from _strings(item)


def _with_strings(settings: Any, change: Callable[[str], str]) -> Any:
    if isinstance(settings, dict):
        return {key: _with_strings(value, change) for key, value in settings.items()}
    if isinstance(settings, list):
        return [_with_strings(item, change) for item in settings]
    if isinstance(settings, str):
        return change(settings)
    return settings


def _file_and_function(text: str) -> tuple[str, str]:
    found = _PLUGIN_FILE.fullmatch(text)
    if found:
        return (found[1], found[2])
    return (text, "")


class Cleaner:
    """Takes secrets and absolute paths out of the study of one recipe.

    Paths become relative to the `roots`, where those are known. What is clean stays as it is.
    """

    def __init__(self, recipe: dict[str, Any], roots: Iterable[Path] = ()) -> None:
        self._secrets = Secrets(recipe)
        files = (_file_and_function(text)[0] for text in _strings(self._secrets.hidden(recipe)))
        self._paths = ShortPaths(roots, files)
        self._setting = functools.cache(self._cleaned_setting)  # each run repeats its type

    def _text(self, text: str) -> str:
        return self._paths.within(hidden_in(text, self._secrets.values))

    def _cleaned_setting(self, text: str) -> str:
        file, function = _file_and_function(text)
        if is_absolute(file):
            return self._paths.of(file) + function
        # A short secret may equal an ordinary setting by chance.
        long = [value for value in self._secrets.values if len(value) >= 8]
        return self._paths.within(hidden_in(text, long))

    def settings(self, settings: Any) -> Any:
        return _with_strings(self._secrets.hidden(settings), self._setting)

    def _override(self, override: str) -> str:
        parts, value = keys.split(override) or ([""], override)
        start = override.removesuffix(value)
        deletes_or_nests = value.strip() == "null" or value.strip().startswith("{")
        if is_secret_name(parts[-1]) and not deletes_or_nests:
            return start + HIDDEN
        if is_absolute(value):
            return start + self._setting(value)
        return start + self._text(value)

    def _optimizer(self, entry: dict[str, Any]) -> dict[str, Any]:
        space = self.settings({"type": entry["type"], **entry.get("space", {})})
        cleaned = {"type": space.pop("type"), "space": space}
        for key in ("exceptions", "stale"):
            cleaned[key] = [self._text(text) for text in entry.get(key, [])]
        return _updated(entry, cleaned)

    def _workload(self, workload: dict[str, Any]) -> dict[str, Any]:
        optimizers = workload["optimizers"]
        cleaned = {
            "settings": self.settings(workload["settings"]),
            "optimizers": {label: self._optimizer(entry) for label, entry in optimizers.items()},
            "data_warnings": [self._text(text) for text in workload.get("data_warnings", [])],
        }
        return _updated(workload, cleaned)

    def study(self, study: dict[str, Any]) -> dict[str, Any]:
        """The content of study.json, less any secret or absolute path."""
        cleaned = {
            "recipe": self.settings(study.get("recipe", {})),
            "overrides": [self._override(override) for override in study.get("overrides", [])],
            "workloads": {name: self._workload(x) for name, x in study["workloads"].items()},
        }
        return _updated(study, cleaned)

    def index(self, index: Index) -> Index:
        """A study's description and its plan, likewise."""
        study = StudyDescription.model_validate(self.study(index.study.dump()))
        plan = [
            row.model_copy(update={"hyperparameters": self.settings(row.hyperparameters)})
            for row in index.plan
        ]
        return Index(study=study, plan=plan)

    def runs(self, runs: pd.DataFrame) -> pd.DataFrame:
        """The table of runs, likewise."""

        def hyperparameters(text: str) -> str:
            stored = json.loads(text)
            cleaned = self.settings(stored)
            if cleaned == stored:
                return text
            return json.dumps(cleaned, sort_keys=True)

        def error(text: str) -> str:
            return self._text(hidden_in_error(text))

        for column, clean in (("hyperparameters", hyperparameters), ("error", error)):
            changes = {text: clean(text) for text in runs[column].dropna().unique()}
            if any(text != cleaned for text, cleaned in changes.items()):
                runs = runs.assign(**{column: runs[column].map(changes).astype(runs[column].dtype)})
        return runs


def _updated(stored: dict[str, Any], cleaned: dict[str, Any]) -> dict[str, Any]:
    """The stored values, with the cleaned ones in their place. No key is added."""
    return {key: cleaned.get(key, value) for key, value in stored.items()}


def shared_inputs(inputs: dict[str, str]) -> dict[str, str]:
    """A run's inputs, without the digests that could give a secret away."""
    shared = dict(inputs)
    for key in inputs:
        if _OTHER_FILE.match(key):
            shared[key] = HIDDEN
    return shared


def outline(settings: Any) -> Any:
    """Settings in a form that is the same before and after cleaning, to compare the two."""
    cleaned = Cleaner(settings).settings(settings)
    return _with_strings(cleaned, lambda text: text.rpartition("/")[2])
