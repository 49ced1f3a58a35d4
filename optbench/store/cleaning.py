"""The space that studies and the cache take, and freeing the kinds that were asked for."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from optbench.common.errors import InputError, suggest
from optbench.common.phrases import listing
from optbench.store.activity import presence
from optbench.store.cache_inventory import cache_inventory
from optbench.store.inventory import Inventory
from optbench.store.lease import claimed
from optbench.store.location import Location
from optbench.store.ownership import refuse_foreign_files
from optbench.store.results import refuse_newer_format
from optbench.store.study_folder import StudyFolder
from optbench.store.study_inventory import needs_of, study_inventory, unfinished_successor


class Part(NamedTuple):
    holds: str
    kind: str | None = None  # the word of `--remove` that frees it


PARTS = {
    "results": Part("tables and runs' records"),
    "weights": Part("final runs' weights", "weights"),
    "checkpoints": Part("unfinished runs' progress", "checkpoints"),
    "unused": Part("runs not in the recipe", "unused"),
    "earlier": Part("runs that were replaced", "earlier"),
    "received": Part("tables as they came"),
    "report": Part("the page and figures"),
    "compiled": Part("compiled programs", "cache"),
    "decoded": Part("decoded data", "cache"),
    "tokens": Part("tokenized text", "cache"),
    "downloads": Part("downloaded data", "downloads"),
    "tfds": Part("TFDS's data sets"),
    "leftovers": Part("remains of killed commands", "leftovers"),
    "other": Part("links and unknown files"),
}
# What each of these kinds takes with it. The others cost only the time to rebuild them.
LOSSES = {
    "checkpoints": "unfinished runs would start again",
    "weights": "`load_params` and `init_from` would need the runs to be trained again",
    "unused": "finished runs of other recipes, `--set`s and `--with`s would be lost",
    "earlier": "finished runs that were replaced could not come back",
    "downloads": "the data would have to be downloaded again, if its source still has it",
}
STUDY_KINDS = ("leftovers", "checkpoints", "weights", "unused", "earlier")
CACHE_KINDS = ("leftovers", "cache", "downloads")


@dataclass(frozen=True)
class Share:
    part: str
    files: int
    bytes: int
    kind: str | None
    permanent: bool
    removed: bool


@dataclass(frozen=True)
class Usage:
    """A study or the cache, as it was before anything was removed."""

    path: str
    parts: list[Share]
    skipped: str | None = None  # why something that was asked for is still there


def check_kinds(kinds: Collection[str], permanently: bool) -> None:
    """Refuse an unknown kind, and one that may be the only copy unless that is meant."""
    known = {*STUDY_KINDS, *CACHE_KINDS}
    for kind in kinds:
        if kind not in known:
            hint = suggest(kind, known)
            if kind in PARTS and PARTS[kind].kind:
                hint = f"it is part of `{PARTS[kind].kind}`"
            raise InputError(f"cannot remove `{kind}`", hint, "--remove")
    if permanently and not kinds:
        raise InputError("nothing was named", "add --remove KIND", "--permanently")
    lost = [kind for kind in LOSSES if kind in kinds]
    if lost and not permanently:
        losses = "; ".join(LOSSES[kind] for kind in lost)
        names = listing([f"`{kind}`" for kind in lost])
        raise InputError(
            f"this may be the only copy: {losses}",
            f"add --permanently to remove {names} all the same; nothing was removed",
            "--remove",
        )


def clean_study(path: Location, kinds: Collection[str], named: bool) -> Usage:
    """Remove these kinds of files, and return what the study held before.

    With no kinds it only reads. A study that is a link is cleaned only if it was `named`.
    """
    folder = StudyFolder(claimed(path))

    def untouched(reason: str | None) -> Usage:
        return _usage(study_inventory(folder, needs_of(folder)), (), reason)

    if not set(kinds) & set(STUDY_KINDS):
        return untouched(None)
    if not named and isinstance(path, Path) and path.is_symlink():
        return untouched("it is a link, and may be someone else's; name it to clean it")
    refuse_newer_format(path)
    refuse_foreign_files(folder, "if this is a study, move what is in the way and repeat this")
    if not presence(folder).working:
        with folder.locked_if_free() as free:
            if free:
                return _clean_locked(folder, kinds)
    return untouched("a command is working on it; repeat this when that one has ended")


def _clean_locked(folder: StudyFolder, kinds: Collection[str]) -> Usage:
    needs = needs_of(folder)
    reasons = []
    removes_runs = "unused" in kinds or "earlier" in kinds
    if needs.unfinished and removes_runs and (folder.path / "runs").exists():
        reasons.append(
            f"all its runs are kept, since {needs.unfinished}, and which ones it needs is not "
            "known until it is complete; finish it with `optbench run`"
        )
    successor = None
    if "weights" in kinds:
        successor = unfinished_successor(folder)
    if successor:
        kinds = set(kinds) - {"weights"}
        reasons.append(
            f"its weights are kept, since {successor} starts from them and is unfinished"
        )
    inventory = study_inventory(folder, needs)
    inventory.remove(_parts(kinds), keep_folders=0)
    return _usage(inventory, kinds, "; ".join(reasons) or None)


def clean_cache(kinds: Collection[str]) -> Usage:
    inventory = cache_inventory()
    # A command that is running has made its folder of compiled programs, and expects it to stay.
    inventory.remove([part for part in _parts(kinds) if part == "compiled"], keep_folders=2)
    inventory.remove([part for part in _parts(kinds) if part != "compiled"], keep_folders=1)
    return _usage(inventory, kinds, None)


def _parts(kinds: Collection[str]) -> list[str]:
    return [name for name, part in PARTS.items() if part.kind in kinds]


def _usage(inventory: Inventory, kinds: Collection[str], skipped: str | None) -> Usage:
    shares = []
    for name, part in PARTS.items():
        files = inventory.parts.get(name)
        if not files:
            continue
        share = Share(
            part=name,
            files=len(files),
            bytes=sum(file.size for file in files),
            kind=part.kind,
            permanent=part.kind in LOSSES,
            removed=part.kind in kinds,
        )
        shares.append(share)
    return Usage(str(inventory.path), shares, skipped)
