"""The studies that some paths name, even those that have stored no table yet."""

from collections.abc import Sequence
from pathlib import Path

from optbench.common.errors import InputError, suggest
from optbench.store.atomic import is_file
from optbench.store.location import Location, locate
from optbench.store.study_folder import SHARED_FILES

RESULTS = "results"
_SIGNS = ("study.json", "runs/index.json", "runs/activity.json")


def is_study(folder: Location) -> bool:
    return any(is_file(folder / name) for name in _SIGNS)


def studies_below(folder: Location) -> list[Location]:
    try:
        return sorted((path for path in folder.glob("*/") if is_study(path)), key=str)
    except OSError:
        return []


def find_studies(paths: Sequence[str]) -> dict[Location, bool]:
    """Each study, and whether it was named itself. A path may also be a folder of studies."""
    found: dict[Location, tuple[Location, bool]] = {}
    for path in map(locate, paths):
        folder = path
        if path.name in SHARED_FILES:
            folder = path.parent
        if is_study(folder):
            found[folder.resolve()] = folder, True
            continue
        studies = studies_below(folder)
        if not studies:
            raise InputError("no study here", _hint_for(folder), str(path))
        for study in studies:
            found.setdefault(study.resolve(), (study, False))
    return dict(found.values())


def _hint_for(folder: Location) -> str:
    """What the user may have meant by a folder that holds no study."""
    usual = Path(RESULTS, folder.name)
    if folder.name and is_study(usual):
        return f"did you mean `{usual}`?"
    if folder.name != RESULTS:
        neighbours = studies_below(folder.parent)
        if neighbours:
            return suggest(folder, map(str, neighbours))
    return "name a folder that `optbench run` wrote, or start one with `optbench run sophia_lm`"
