"""The files of a Hugging Face model, from a folder or by its name on the hub."""

import importlib
from pathlib import Path
from types import ModuleType

from optbench.common.errors import InputError, MissingDataError
from optbench.data.files.download import offline
from optbench.recipe.urls import is_url


def from_extra(module: str) -> ModuleType:
    """Import a module of the `hf` extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        hint = "install optbench's `hf` extra: pip install '.[hf]' in optbench's checkout"
        raise MissingDataError(f"this needs `{module}`, which is not installed", hint) from None


def model_file(model: str, name: str) -> Path | None:
    """One of a model's files, or None if it has no such file. A folder's path is absolute."""
    if is_url(model):
        raise InputError("is not read from a bucket", "copy it to this machine", model)
    if Path(model).is_absolute():
        if not Path(model).is_dir():
            raise InputError("no such folder", "a path is relative to the recipe's folder", model)
        path = Path(model, name)
        if path.is_file():
            return path
        return None
    return _hub_file(model, name)


def _hub_file(model: str, name: str) -> Path | None:
    """A file from Hugging Face's cache or hub, or None if the model has no such file."""
    hub = from_extra("huggingface_hub")
    try:
        return Path(hub.hf_hub_download(model, name, local_files_only=offline()))
    except hub.errors.LocalEntryNotFoundError:
        # A model that is in the cache need not have every file that may be asked of it.
        if name != "config.json":
            cached_config = hub.try_to_load_from_cache(model, "config.json")
            if isinstance(cached_config, str):
                return None
        reason = "the hub is away"
        if offline():
            reason = "OPTBENCH_OFFLINE forbids downloading it"
        raise MissingDataError(
            f"`{model}` is neither a path nor in Hugging Face's cache, and {reason}",
            f"run `hf download {model}` where there is a network, or name a folder that holds it",
        ) from None
    except hub.errors.EntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise InputError(
            f"`{model}` is neither a path nor a model that Hugging Face serves "
            f"({type(error).__name__})",
            "check its spelling; a gated or private model needs `hf auth login`",
        ) from None
