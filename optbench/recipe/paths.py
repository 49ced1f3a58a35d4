"""Making a workload's paths absolute, each from the file that names it."""

import os
import re
from collections.abc import Iterable

from optbench.common.errors import InputError
from optbench.recipe.located import Located
from optbench.recipe.merge import typed
from optbench.recipe.plugin_sources import is_plugin
from optbench.recipe.urls import is_url, parse_url

_PATH_KEYS = ("path", "train", "val", "data_dir", "manual_dir")
_HUB_NAME = re.compile(r"(?!.*\.(json|npz|safetensors)$)(\w[\w.-]*/)?\w[\w.-]*", re.IGNORECASE)


def absolute(mapping: Located, key: str, path: str) -> str:
    """A path, taken from the file that names it; or a bucket's URL."""
    if "\0" in path:
        raise InputError(f"`{key}` is not a path", "retype it", mapping.where(key))
    path = path.removeprefix("file://")
    if is_url(path):
        return str(parse_url(path, mapping.where(key)))
    return os.path.abspath(mapping.at(key).folder / os.path.expanduser(path))


def anchored(component: Located, keys: Iterable[str] = ()) -> Located:
    """The component with its files made absolute."""
    result = component.clone()
    file, _, name = str(component.get("type")).rpartition(":")
    if file.endswith(".py"):
        result["type"] = f"{absolute(component, 'type', file)}:{name}"
    for key in keys:
        if isinstance(component.get(key), str):
            result[key] = absolute(component, key, component[key])
    return result


def _path_or_name(mapping: Located, key: str) -> str:
    """An absolute path, unless it can only be a name on Hugging Face's hub."""
    text = mapping[key]
    if is_url(text):
        return absolute(mapping, key, text)
    # `results/tpyo` is a slip, and no name, where there is a folder `results`.
    local = os.path.exists(absolute(mapping, key, text.partition("/")[0]))
    if _HUB_NAME.fullmatch(text) and not local:
        return text
    return absolute(mapping, key, text)


def _anchored_data(data: Located) -> Located:
    result = anchored(data, _PATH_KEYS)
    if is_plugin(str(data.get("type"))):  # its other keys are its own
        return result
    for key in (*_PATH_KEYS, "test"):
        paths = data.get(key)
        if isinstance(paths, list):
            result[key] = list(paths)
            for index, path in enumerate(paths):
                if isinstance(path, str):
                    result[key][index] = absolute(data, key, path)
        elif isinstance(paths, str):
            result[key] = absolute(data, key, paths)
    if isinstance(data.get("tokenizer"), str):
        result["tokenizer"] = _path_or_name(data, "tokenizer")
    return result


def _spelt_out(mapping: Located, key: str, short_for: str = "type") -> Located | None:
    """The mapping under a key, for which a bare name may stand."""
    value = mapping.get(key)
    if isinstance(value, str):
        value = typed(value, mapping.at(key), short_for)
    if isinstance(value, Located):
        return value.clone()
    return None


def with_absolute_paths(workload: Located) -> Located:
    """The workload with its paths absolute. Its optimizers' wait until `like` has been applied."""
    result = workload.clone()
    for key, anchor in (("data", _anchored_data), ("model", anchored), ("loss", anchored)):
        component = _spelt_out(workload, key)
        if component:
            result[key] = anchor(component)
    start = _spelt_out(workload, "init_from", "path")
    if start and isinstance(start.get("path"), str):
        start["path"] = _path_or_name(start, "path")
        result["init_from"] = start
    metrics = workload.get("metrics")
    if isinstance(metrics, Located):
        deleted = [name for name in metrics if metrics[name] is None]
        result["metrics"] = metrics.clone(without=deleted)
        for name in metrics:
            component = _spelt_out(metrics, name)
            if component:
                result["metrics"][name] = anchored(component)
    return result
