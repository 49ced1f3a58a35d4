"""From a recipe's `data` mapping to a data set."""

from collections.abc import Mapping

from optbench.common.errors import InputError, reworded
from optbench.common.warnings import collecting_warnings
from optbench.data.arrays.splits import from_arrays
from optbench.data.dataset import Dataset
from optbench.data.files.bucket_files import with_urls
from optbench.data.registry import SOURCES
from optbench.recipe import plugin_sources, plugins
from optbench.recipe.arguments import bind, lookup, parameters
from optbench.recipe.schema import Component


class Datasets:
    """Loads each data set once, for as long as one command lasts."""

    def __init__(self) -> None:
        self._loaded: dict[str, Dataset] = {}
        self.warnings: dict[str, list[str]] = {}  # by fingerprint

    def get(self, data: Component, model: Component) -> Dataset:
        """The data set, cut into windows of the model's context if it is text."""
        key = repr((data, model.arguments.get("context")))
        if key not in self._loaded:
            with collecting_warnings() as warnings, reworded(with_urls):
                self._loaded[key] = _load(data, model)
            messages = [warning.message for warning in warnings]
            self.warnings[self._loaded[key].fingerprint] = messages
        return self._loaded[key]


def _load(data: Component, model: Component) -> Dataset:
    source = lookup(data.type, SOURCES, "data")
    arguments = data.arguments
    context = model.arguments.get("context")
    if "context" in parameters(source) and context is not None:
        if arguments.get("context", context) != context:
            raise InputError("`data.context` and `model.context` differ", "give only the model's")
        arguments["context"] = context
    with plugins.loading_data(data.type):
        loaded = source(**bind(source, arguments))
    if not plugin_sources.is_plugin(data.type):
        return loaded
    if not isinstance(loaded, Mapping):
        hint = "return a dict with x_train, y_train, x_val and y_val"
        raise InputError(f"{data.type} returned a {type(loaded).__name__}", hint)
    return from_arrays(loaded, data.type)
