"""The files that `optbench init` writes: an optimizer and a recipe to start from."""

import contextlib
from importlib.resources import files
from pathlib import Path

from optbench.common.errors import InputError, StorageError

OPTIMIZER = "my_optimizer.py"
RECIPE = "my_recipe.yaml"


def write_starter(folder: Path, torch: bool) -> dict[Path, bool]:
    """Each file, and whether it was written. One that exists is left as it is."""
    # As `.py` files they would be modules of this package, which may not import JAX or PyTorch.
    templates = {OPTIMIZER: "optax.py.txt", RECIPE: "recipe.yaml"}
    if torch:
        templates[OPTIMIZER] = "torch.py.txt"
    written = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, template in templates.items():
            written[folder / name] = _create(folder / name, template)
    except (FileExistsError, NotADirectoryError):
        raise InputError("is not a folder", "name a folder, new or old", str(folder)) from None
    except OSError as error:
        hint = "free some space or choose a writable folder"
        raise StorageError(f"cannot write: {error.strerror}", hint, str(folder)) from error
    if not any(written.values()):
        raise InputError(
            f"{OPTIMIZER} and {RECIPE} exist already, and `init` overwrites nothing",
            "move them, or name another folder: optbench init FOLDER",
            str(folder.absolute()),
        )
    return written


def _create(path: Path, template: str) -> bool:
    """Write a template to a new file. False if the file exists."""
    content = (files("optbench.recipe") / "templates" / template).read_bytes()
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except OSError:
        # The next attempt would keep half a file as the user's own.
        with contextlib.suppress(OSError):
            path.unlink()
        raise
    return True
