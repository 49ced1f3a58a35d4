"""Finding a recipe by its path or its bundled name."""

from pathlib import Path

from optbench.common.errors import InputError, suggest


def bundled_folder() -> Path:
    """The recipes inside an installed wheel, or beside the package in a checkout."""
    package = Path(__file__).resolve().parent.parent
    if (package / "_recipes").is_dir():
        return package / "_recipes"
    return package.parent / "recipes"


def bundled_recipes() -> dict[str, Path]:
    """Paths by name, such as `sophia_lm` and `papers/mnist1d`."""
    folder = bundled_folder()
    paths = sorted(folder.rglob("*.yaml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def find_recipe(reference: str | Path, folder: Path = Path(), where: str | None = None) -> Path:
    """The file that `reference` means, looking in `folder` first."""
    try:
        path = folder / Path(reference).expanduser()
        if path.exists() and not path.is_dir():
            return path
    except (OSError, ValueError, RuntimeError):
        pass
    known = bundled_recipes()
    name = Path(reference).as_posix()
    # A missing file is never replaced by a bundled recipe that happens to share its stem.
    for candidate in (name, f"papers/{name}"):
        if candidate in known:
            return known[candidate]
    hint = f"give a YAML file's path or a bundled name: {suggest(Path(name).stem, known)}"
    raise InputError(f"there is no recipe `{reference}`", hint, where)
