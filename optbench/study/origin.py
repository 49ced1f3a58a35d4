"""Which recipe a study belongs to, so that another of the same name cannot take its place."""

import contextlib
import os
import shlex
import socket
from pathlib import Path

from optbench.common.errors import InputError
from optbench.recipe.bundled import bundled_folder, find_recipe
from optbench.recipe.load import MAX_EXTENDS
from optbench.recipe.resolved import Recipe, Workload
from optbench.recipe.yaml_reader import read_file
from optbench.store.atomic import DamagedFileError
from optbench.store.description import Index, StudyDescription, WorkloadDescription
from optbench.store.ids import content_id
from optbench.store.ownership import refuse_foreign_files
from optbench.store.records import Stored
from optbench.store.results import refuse_newer_format
from optbench.store.study_folder import StudyFolder
from optbench.study.plan import Plan

_IF_EDITED = ". If the study is this recipe's, run it once as it was before your edit"


class Origin(Stored):
    """runs/origin.json. It is not one of the shared files, since it holds a path."""

    # From the study's folder, so that a project can move as a whole. For a bucket it is absolute.
    file: str
    bundled: bool = False  # then `file` is from the folder of bundled recipes
    host: str = ""  # for a bucket, the machine on which `file` has its meaning
    plan: str  # equal for two copies of a recipe that ask for the same


def check_folder(plan: Plan, folder: StudyFolder) -> Origin:
    """Refuse a folder that is not this recipe's. Returns the origin that it should keep."""
    refuse_newer_format(folder.path)
    hint = "give the recipe another `name`, choose another `--results`, or move what is in the way"
    refuse_foreign_files(folder, hint)
    own = _origin_of(plan, folder)
    stored = _stored_origin(folder)
    if stored is None:  # it is new, a colleague's three files, or from an earlier release
        if not _may_be_an_edit(plan, folder):
            raise _refusal(
                plan, folder, "a recipe with other data, models or optimizers", _IF_EDITED
            )
        return own
    if (stored.file, stored.bundled, stored.host) == (own.file, own.bundled, own.host):
        return own
    other = _existing_file(stored, folder)
    if other is not None and other.resolve() == first_of_its_name(plan.recipe):
        return own  # a link has taken the place of the file or of its folder
    if other is not None:
        if stored.plan == own.plan:
            return stored  # a copy may continue it, but only until one of the two is edited
        if stored.bundled:
            raise _refusal(plan, folder, f"the bundled recipe {stored.file}")
        raise _refusal(plan, folder, str(other))
    if stored.plan != own.plan and not _may_be_an_edit(plan, folder):
        raise _refusal(plan, folder, f"another recipe, which was {stored.file}", _IF_EDITED)
    return own


def _refusal(plan: Plan, folder: StudyFolder, owner: str, more: str = "") -> InputError:
    name = plan.recipe.name
    number = 2
    while (folder.path.parent / f"{name}_{number}").exists():
        number += 1
    renaming = shlex.quote(f"name={name}_{number}")
    reusing = shlex.quote(str(folder.path))
    return InputError(
        f"this study belongs to {owner}, and two recipes never share a study",
        "give this recipe another `name` in its file, or another `--results`. With `optbench run`, "
        f"add `--set {renaming} --reuse {reusing}` to keep the runs that the two have in common"
        + more,
        str(folder.path),
    )


def _stored_origin(folder: StudyFolder) -> Origin | None:
    try:
        return Origin.read(folder.origin)
    except DamagedFileError:
        return None


def _origin_of(plan: Plan, folder: StudyFolder) -> Origin:
    recipe = plan.recipe
    runs = [(spec.workload, spec.label, spec.run_id) for spec in plan.first_runs()]
    questions = []
    for workload in recipe.workloads.values():
        questions.append((workload.metric, workload.goal, workload.baseline))
    digest = content_id(runs, questions, recipe.seeds, recipe.tune.model_dump())
    file = first_of_its_name(recipe)
    if file.is_relative_to(bundled_folder()):
        return Origin(file=str(file.relative_to(bundled_folder())), bundled=True, plan=digest)
    if isinstance(folder.path, Path):
        return Origin(file=os.path.relpath(file, folder.path.resolve()), plan=digest)
    return Origin(file=str(file), host=socket.gethostname(), plan=digest)


def _existing_file(origin: Origin, folder: StudyFolder) -> Path | None:
    """The recipe's file that the origin names, if this machine still has it."""
    if origin.host not in ("", socket.gethostname()):
        return None
    if origin.bundled:
        file = bundled_folder() / origin.file
    elif isinstance(folder.path, Path):
        file = Path(os.path.normpath(folder.path.resolve() / origin.file))
    elif os.path.isabs(origin.file):
        file = Path(origin.file)
    else:  # a folder that was copied into a bucket
        return None
    if os.path.isfile(file):
        return file
    return None


def first_of_its_name(recipe: Recipe) -> Path:
    """The recipe's file. One that extends another and states that one's name counts as that one."""
    file = recipe.source.position.file
    assert file is not None
    for _ in range(MAX_EXTENDS):
        own_name, parent = _name_and_parent(file)
        stated = own_name is not None or recipe.name != file.stem
        if not stated or parent is None:
            break
        parents_name, _ = _name_and_parent(parent)
        if (parents_name or parent.stem) != recipe.name:
            break
        file = parent
    return file


def _name_and_parent(file: Path) -> tuple[str | None, Path | None]:
    """What a file states as `name`, and the file that it extends."""
    # It may have been a pipe, or have changed since the recipe was loaded.
    with contextlib.suppress(InputError):
        document = None
        if file.is_file():
            document = read_file(file)
        if isinstance(document, dict):
            extends = document.get("extends")
            parent = None
            if extends:
                parent = find_recipe(str(extends), file.parent).resolve()
            return document.get("name"), parent
    return None, None


def _may_be_an_edit(plan: Plan, folder: StudyFolder) -> bool:
    """Where no file can say, a study's recipe is known by its data, model and optimizers."""
    study = _stored_study(folder)
    if study is None or not study.workloads:
        return True
    for name, workload in plan.recipe.workloads.items():
        for stored in study.workloads.values():
            if _is_alike(workload, plan.tasks[name].family, stored):
                return True
    return False


def _is_alike(workload: Workload, family: str, stored: WorkloadDescription) -> bool:
    # The files may have been edited, or have moved, but not both: `data.npz` says too little.
    same_data = workload.data.model_dump() == stored.settings.get("data")
    same_model = workload.model.model_dump() == stored.settings.get("model")
    same_task = family == stored.family or (same_data and same_model)
    return same_task and not workload.optimizers.keys().isdisjoint(stored.optimizers)


def _stored_study(folder: StudyFolder) -> StudyDescription | None:
    with contextlib.suppress(DamagedFileError):
        index = Index.read(folder.index)
        if index is not None:
            return index.study
    with contextlib.suppress(DamagedFileError):
        return StudyDescription.read(folder.path / "study.json")
    return None
