"""The runs that a study can count as done: its own, those it set aside, and other studies'."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from optbench.common.errors import InputError, logger
from optbench.common.phrases import count, listing
from optbench.recipe.resolved import Recipe
from optbench.store.atomic import DamagedFileError, is_file
from optbench.store.location import Location, locate
from optbench.store.other_study import OtherStudy
from optbench.store.records import Record, is_settled, row_at
from optbench.store.results import read_results, read_stored, studies_in
from optbench.store.run_folder import RunFolder
from optbench.store.spec import RunSpec
from optbench.store.study_folder import SHARED_FILES, StudyFolder
from optbench.study.former_ids import run_ids_of
from optbench.study.plan import Plan
from optbench.study.staleness import Staleness, lacks_fingerprints

_Candidate = tuple[Record, RunFolder | None, OtherStudy | None]


def studies_to_reuse(
    recipe: Recipe, given: Iterable[str | Location] | str | Location
) -> list[OtherStudy]:
    if isinstance(given, str | Location):
        paths = [given]
    else:
        paths = given
    return open_studies(paths, "--reuse") + open_studies(recipe.reuse, recipe.source.where("reuse"))


def open_studies(paths: Iterable[str | Location], where: str) -> list[OtherStudy]:
    """Each path is a study's folder, one of its three files, or a folder of studies."""
    found: list[OtherStudy] = []
    for path in (locate(os.path.expanduser(str(path))) for path in paths):
        if path.name in SHARED_FILES:
            folder = path.parent
        else:
            folder = path
        own = any(is_file(folder / name) for name in SHARED_FILES)
        if own:
            studies = [read_results(folder)]
        else:
            studies = studies_in(folder, read_results)
        if not studies:
            hint = f"give a folder that holds {listing(SHARED_FILES)}"
            raise InputError(f"there is no study to reuse in {path}", hint, where)
        found += map(OtherStudy, studies)
    return found


class StoredRuns:
    """A run's record is judged when it is first asked for. Only with `writes` do files change.

    The runs of the labels in `anew` are about to be trained again, so none is looked for.
    """

    def __init__(
        self,
        plan: Plan,
        folder: StudyFolder,
        freshness: Staleness,
        reuse: Sequence[OtherStudy],
        writes: bool = True,
        anew: Container[str] = (),
    ) -> None:
        self._plan, self._folder, self._freshness = plan, folder, freshness
        self._reuse, self._writes, self._anew = reuse, writes, anew
        self._records: dict[str, Record | None] = {}
        self._unjudged: dict[str, Record | None] = {}
        self._voided: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._taken: Counter[Location] = Counter()
        self.costs = folder.costs()
        self._void: set[tuple[str, str]] = set()  # run ids and marks
        self._sources = [*self._received(), *reuse]
        for study in self._sources:
            freshness.neighbours |= study.types

    def _received(self) -> list[OtherStudy]:
        """The tables will be written again, so keep them if they hold the only copy of a run."""
        folder, unsaved = self._folder, []
        if any((folder.path / name).exists() for name in SHARED_FILES):
            try:
                tables = OtherStudy(read_stored(folder.path))
                self._freshness.neighbours |= tables.types
                own = folder.records(tables.result_hashes, quiet=False)
                held = (
                    self._has(run, mark, own(run)) for run, mark in tables.result_hashes.items()
                )
                unsaved = [tables] * (not all(held))
                if unsaved and self._writes:
                    logger.info("Keeping the study as it came in %s", folder.keep_shared_files())
                    unsaved = []
            except DamagedFileError as damaged:
                self._name_damage(damaged)
        for path in folder.received():
            with contextlib.suppress(DamagedFileError):  # it was named when it was kept
                unsaved.append(OtherStudy(read_stored(path)))
        return unsaved

    def _has(self, run_id: str, mark: str, stored: Record | None) -> bool:
        own = self._unjudged[run_id] = _brief(stored)
        if own and own.result_hash == mark:
            return True
        earlier = (folder.record(quiet=True) for folder in self._folder.earlier(run_id))
        return any(record and record.result_hash == mark for record in earlier)

    def _name_damage(self, damaged: DamagedFileError) -> None:
        if self._folder.index.exists():
            logger.warning("%s is damaged or out of date; rebuilding it", damaged)
        else:
            kept = self._writes and f"; the files are kept in {self._folder.keep_shared_files()}"
            logger.warning(
                "%s is missing, damaged or edited, so its runs do not count%s", damaged, kept or ""
            )

    def record(self, run_id: str) -> Record | None:
        """A planned run's record, with only the last of its evaluations."""
        if run_id not in self._records:
            spec = self._plan.planned[run_id]
            own = self._own(spec)
            if not is_settled(own) and spec.label not in self._anew:
                own = self._from_elsewhere(spec, own) or own
            self._records[run_id] = _brief(own)
        return self._records[run_id]

    def remember(self, run_id: str, record: Record | None) -> None:
        """Hear of a run that this command has ended."""
        if record and record.status == "diverged" and record.error:
            record = self._freshness.as_refused(self._plan.planned[run_id], record)
            self._folder.run(run_id).save_record(record)
        self._records[run_id] = _brief(record)

    def _own(self, spec: RunSpec) -> Record | None:
        run = self._folder.run(spec.run_id)
        if spec.run_id in self._unjudged:
            own = self._unjudged.pop(spec.run_id)
        else:
            own = run.record()
        if own is None or spec.label in self._anew:
            return own
        if lacks_fingerprints(spec, own):
            own = run.record() or own
        judged = self._if_fresh(spec, own, announce=True)
        if judged is None:
            self._set_aside(spec, own)
            # With no record of its inputs, it could pass for fresh under another recipe.
            unexplained = own.fingerprints is None and self._freshness.failed_replay(spec)
            if (own.inputs is None or unexplained) and self._writes:
                self._folder.reject(spec.run_id, own.result_hash)
            return None
        if judged is not own and self._writes and (whole := run.record()):
            run.save_record(self._freshness.judge(spec, whole).record)
        return judged

    def _if_fresh(self, spec: RunSpec, record: Record, announce: bool) -> Record | None:
        # The tables that a run came from may say less of it than its own record did.
        if (spec.run_id, record.result_hash) in self._void:
            return None
        judged, changes, _ = self._freshness.judge(spec, record)
        if changes:
            self._void.add((spec.run_id, record.result_hash))
        if changes and announce:
            self._voided[spec.label, listing(changes)].add(spec.run_id)
        if changes:
            return None
        return judged

    def _candidates(self, spec: RunSpec) -> Iterator[_Candidate]:
        run_id, *former_ids = run_ids_of(self._plan, spec)
        yield from self._kept_elsewhere(run_id)
        for former in former_ids:
            folder = self._folder.run(former)
            record = folder.record(quiet=True)
            if record and record.status != "failed":
                yield record, folder, None
            for candidate in self._kept_elsewhere(former):
                if not self._folder.is_rejected(former, candidate[0].result_hash):
                    yield candidate

    def _kept_elsewhere(self, run_id: str) -> Iterator[_Candidate]:
        for folder in self._folder.earlier(run_id):
            record = folder.record(quiet=True)
            if record:
                yield record, folder, None
        for study in self._sources:
            yield from ((*pair, study) for pair in study.trainings(run_id) if is_settled(pair[0]))

    def _from_elsewhere(self, spec: RunSpec, own: Record | None) -> Record | None:
        candidates = self._candidates(spec)
        for found, folder, study in sorted(candidates, key=lambda x: not is_settled(x[0])):
            if self._folder.is_rejected(spec.run_id, found.result_hash) or (
                own and not is_settled(found)
            ):
                continue
            record = self._if_fresh(spec, found, announce=study is not None)
            if not record:
                continue
            if self._writes:
                self._folder.run(spec.run_id).take_over(record, folder)
            if study and study in self._reuse:
                self._taken[study.path] += 1
            if study and (cost := study.cost(spec.run_id, record.result_hash)):
                self.costs.setdefault(spec.cost_id, cost)
            return record
        return None

    def _set_aside(self, spec: RunSpec, record: Record | None) -> None:
        self.costs.pop(spec.cost_id, None)
        if self._writes:
            self._folder.save_costs(self.costs)
            self._folder.set_aside(spec.run_id, record)

    def reject(self, spec: RunSpec) -> None:
        """Make room for `--rerun`."""
        self._set_aside(spec, self.record(spec.run_id))
        for record, _, _ in list(self._candidates(spec)):
            self._folder.reject(spec.run_id, record.result_hash)
        self._records[spec.run_id] = None

    def doubts(self, spec: RunSpec) -> list[str]:
        """Why a run that counts may not be what the recipe gives on this machine."""
        record = self.record(spec.run_id)
        if record is None:
            return []
        _, changes, doubts = self._freshness.judge(spec, record)
        # Only a run that this command trained can differ, on another machine or through an edit.
        if changes:
            return [*doubts, f"was trained with another state of {listing(changes)}"]
        return doubts

    def tell(self) -> None:
        """Say what was found since the last call."""
        for (label, what), runs in self._voided.items():
            left = sum(not is_settled(self._records[run]) for run in runs)
            if left:
                runs_of = f"{count(left, 'stored run')} of {label}"
                logger.info("Out of date, since %s changed: %s", what, runs_of)
        for path, number in self._taken.items():
            logger.info("Reusing %s from %s", count(number, "run"), path)
        self._freshness.tell()
        self._voided.clear()
        self._taken.clear()

    def _replay_first(self) -> None:
        """A trial that diverged proves nothing, and must not be judged before one that does."""
        if all(x is None or x.fingerprints is not None for x in self._unjudged.values()):
            return
        for spec in self._plan.runs():
            brief = self._unjudged.get(spec.run_id)
            if spec.label in self._anew or not (brief and lacks_fingerprints(spec, brief)):
                continue
            self._freshness.judge(spec, self._folder.run(spec.run_id).record() or brief)

    def survey(self) -> list[RunSpec]:
        """Look for every run that can be planned so far, and return them all."""
        self._replay_first()
        specs = self._plan.runs(self.record)
        for spec in specs:
            self.record(spec.run_id)
        shared = any(study.result_hashes.keys() & self._records.keys() for study in self._reuse)
        if self._reuse and not (shared or self._taken):
            logger.warning(
                "nothing in %s can be reused: a run must have the same data, model, training, "
                "optimizer settings and seed",
                listing([str(study.path) for study in self._reuse]),
            )
        self.tell()
        return specs


def _brief(record: Record | None) -> Record | None:
    """A record without its curve, which only the tables need."""
    if not record or not record.metrics:
        return record
    rows = [row_at(record.metrics, record.selected_step)]
    return record.model_copy(update={"metrics": rows, "job": None})
