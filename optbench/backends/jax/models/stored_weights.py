"""Reading the weights that `init_from` names. Needs no JAX."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16, which safetensors asks for by name)
import numpy as np
import safetensors

from optbench.backends.jax.models import hugging_face
from optbench.common.errors import InputError
from optbench.data.arrays.npz import read_npz
from optbench.data.dataset import fingerprint
from optbench.data.files.bucket_files import local_copies
from optbench.data.files.hub import model_file
from optbench.data.files.opening import open_input
from optbench.recipe.schema import InitFrom
from optbench.store.arrays import Arrays
from optbench.store.location import BucketPath, Location, locate
from optbench.store.results import Results, final_weights, load_results
from optbench.store.study_folder import StudyFolder

_SAVE = "write a dictionary of arrays with safetensors.numpy.save_file or np.savez"


@dataclass(frozen=True)
class StoredWeights:
    """`tensors` go by their paths without `params/`. Only Hugging Face's models have a `model`."""

    tensors: Arrays
    model: dict[str, Any] = field(default_factory=dict)  # as a recipe writes it
    trained_with: dict[str, Any] = field(default_factory=dict)  # a study's workload, likewise

    @property
    def digest(self) -> str:
        def of(name: str, x: np.ndarray) -> str:
            # As bytes, since bfloat16 has no buffer of its own.
            return fingerprint(name, f"{x.dtype.name}{x.shape}", np.ravel(x).view(np.uint8))

        return fingerprint(*(of(name, self.tensors[name]) for name in sorted(self.tensors)))


def plain_name(name: str) -> str:
    """`params.blocks.0.w` and `blocks_0/w` are one tensor."""
    return re.sub(r"/(\d+)(?=/|$)", r"_\1", name.replace(".", "/").removeprefix("params/"))


def read_weights(source: InitFrom) -> StoredWeights:
    """The weights of a study's run, a Hugging Face model or a file."""
    path = locate(source.path)
    on_the_hub = isinstance(path, Path) and not path.is_absolute()
    is_study = not on_the_hub and (path / "study.json").is_file()
    for key in ("optimizer", "seed", "workload"):
        if getattr(source, key) is not None and not is_study:
            message = f"`{key}` picks a run of a study, and this is no study's folder"
            raise InputError(message, f"remove `{key}`, or name results/NAME", source.path)
    settings = {}
    if is_study:
        results = load_results(path)
        tensors, name = final_weights(results, source.optimizer, source.seed, source.workload)
        settings = _trained_with(results, name)
    elif on_the_hub or (path / "config.json").is_file():
        return _read_model(source.path)
    elif (path / "params.npz").is_file():
        tensors = _read_file(path / "params.npz")
    else:
        tensors = _read_file(path)
    named = {plain_name(name): tensor for name, tensor in tensors.items()}
    if len(named) < len(tensors):
        raise InputError("has two names for one tensor", "keep one of each", source.path)
    return StoredWeights(named, trained_with=settings)


def _trained_with(results: Results, workload: str) -> dict[str, Any]:
    """Two texts may have one name, and only a run's own record has their whole paths."""
    settings = results.description.workloads[workload].settings
    folder = StudyFolder(results.path or Path())
    for run_id in results.runs.run_id[results.runs.workload == workload]:
        record = folder.run(Path(run_id).name).record(quiet=True)
        if record and record.job:
            return settings | {"data": record.job["task"]["data"]}
    return settings


def _read_model(model: str) -> StoredWeights:
    config = hugging_face.read_json(model, "config.json")
    settings = hugging_face.architecture(config)
    index = hugging_face.read_json(model, "model.safetensors.index.json", required=False)
    files = ["model.safetensors"]
    if index:
        files = sorted(set(index["weight_map"].values()))
    tensors: Arrays = {}
    for name in files:
        path = model_file(model, name)
        if not path:
            hint = "pickled weights are never read: save the model again with `save_pretrained`"
            if not Path(model).is_absolute():
                hint = f"without a network, run `hf download {model}` first; {hint}"
            raise InputError(f"has no {name}", hint, model)
        tensors |= _read_safetensors(path)
    return StoredWeights(hugging_face.renamed(tensors, settings), settings)


def _read_file(path: Location) -> Arrays:
    if path.is_dir():
        hint = "name a study's folder, a Hugging Face model's with its config.json, or a file"
        raise InputError("holds no weights", hint, str(path))
    if isinstance(path, BucketPath):
        if not path.is_file():
            raise InputError("no such file or study", "check the URL", str(path))
        (path,) = local_copies(path)
    if path.suffix.lower() == ".npz":
        found = read_npz(path, lambda name: name != "__header__", _SAVE)
        return {name: array for name, array in found.items() if array is not None}
    return _read_safetensors(path)


def _read_safetensors(path: Path) -> Arrays:
    with open_input(path):
        try:
            with safetensors.safe_open(path, "numpy") as file:
                return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, TypeError, AttributeError) as error:
            message = f"is not a whole safetensors file of ordinary numbers: {error}"
            raise InputError(message, f"{_SAVE}; pickles are never read", str(path)) from None
