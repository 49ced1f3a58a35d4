"""The runs that a study can count as done: its own, those it set aside, and other studies'."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from optbench.backends.interface import Judgement, Staleness
from optbench.common.errors import InputError, logger
from optbench.common.phrases import count, listing
from optbench.recipe.resolved import Recipe
from optbench.store.atomic import DamagedFileError, is_file
from optbench.store.location import Location, locate
from optbench.store.other_study import OtherStudy
from optbench.store.records import Record, is_settled
from optbench.store.results import read_results, read_stored, rebuild, studies_in
from optbench.store.run_folder import RunFolder
from optbench.store.spec import RunSpec
from optbench.store.study_folder import SHARED_FILES, StudyFolder
from optbench.study.former_ids import run_ids_of
from optbench.study.outcomes import outline
from optbench.study.plan import Plan
from optbench.study.winners import finished_searches


def studies_to_reuse(
    recipe: Recipe, given: Iterable[str | Location] | str | Location
) -> list[OtherStudy]:
    """The studies that `--reuse` gives, and then those that the recipe names."""
    if isinstance(given, str | Location):
        given = [given]
    from_flag = open_studies(given, "--reuse")
    from_recipe = open_studies(recipe.reuse, recipe.source.where("reuse"))
    return from_flag + from_recipe


def open_studies(paths: Iterable[str | Location], where: str) -> list[OtherStudy]:
    """Each path is a study's folder, one of its three files, or a folder of studies."""
    found: list[OtherStudy] = []
    for given in paths:
        path = locate(os.path.expanduser(str(given)))
        folder = path
        if path.name in SHARED_FILES:
            folder = path.parent
        if any(is_file(folder / name) for name in SHARED_FILES):
            studies = [read_results(folder)]
        else:
            studies = studies_in(folder, read_results)
        if not studies:
            hint = f"give a folder that holds {listing(SHARED_FILES)}"
            raise InputError(f"there is no study to reuse in {path}", hint, where)
        found += [OtherStudy(results) for results in studies]
    return found


class _Candidate(NamedTuple):
    """A result of a run that lies outside the run's own folder."""

    record: Record
    folder: RunFolder | None  # None if only a study's tables hold it
    study: OtherStudy | None  # None if it is in this study's folder


class StoredRuns:
    """Finds each planned run's record, and has it judged when it is first asked for.

    Files change only with `writes`. The runs of the labels in `anew` are about to be trained
    again, so they are neither judged nor looked for elsewhere.
    """

    def __init__(
        self,
        plan: Plan,
        folder: StudyFolder,
        staleness: Staleness,
        reuse: Sequence[OtherStudy],
        writes: bool = True,
        anew: Container[str] = (),
    ) -> None:
        self._plan = plan
        self._folder = folder
        self._staleness = staleness
        self._reuse = reuse
        self._writes = writes
        self._anew = anew
        self.costs = folder.costs()
        self._records: dict[str, Record | None] = {}  # those that count, by run id
        self._unjudged: dict[str, Record | None] = {}  # read from the folder, and not yet judged
        self._out_of_date: set[tuple[str, str]] = set()  # run ids with result hashes
        # What `tell` has yet to say: run ids by label and change, and reused runs by study.
        self._untold_changes: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._untold_reuse: Counter[Location] = Counter()
        self._own_tables: list[OtherStudy] = []  # which say how its searches ended
        self._sources = [*self._unsaved_tables(), *self._received_tables(), *reuse]

    def survey(self) -> list[RunSpec]:
        """Look for every run that can be planned so far, and return them all."""
        self._judge_curves_first()
        studies = [*self._own_tables, *self._sources]
        self._plan.searches.keep_finished(
            finished_searches(self._plan, studies, self.record, self._anew)
        )
        specs = self._plan.runs(self.record)
        for spec in specs:
            self.record(spec.run_id)
        shared = any(study.result_hashes.keys() & self._records.keys() for study in self._reuse)
        if self._reuse and not shared and not self._untold_reuse:
            logger.warning(
                "nothing in %s can be reused: a run must have the same data, model, training, "
                "optimizer settings and seed",
                listing([str(study.path) for study in self._reuse]),
            )
        self.tell()
        return specs

    def record(self, run_id: str) -> Record | None:
        """A planned run's record, with only the evaluations that a search needs."""
        if run_id not in self._records:
            spec = self._plan.planned[run_id]
            record = self._own_record(spec)
            if not is_settled(record) and spec.label not in self._anew:
                record = self._take_from_elsewhere(spec, settled_only=record is not None) or record
            self._records[run_id] = _without_curve(record)
        return self._records[run_id]

    def remember(self, run_id: str, record: Record | None) -> None:
        """Take note of a run that this command has ended."""
        if record and record.status == "diverged" and record.error:
            record = self._staleness.as_refused(self._plan.planned[run_id], record)
            self._folder.run(run_id).save_record(record)
        self._records[run_id] = _without_curve(record)

    def reject(self, spec: RunSpec) -> None:
        """Make room for `--rerun`: no result that the run has so far will count again."""
        self._set_aside(spec, self.record(spec.run_id))
        for candidate in self._candidates(spec):
            self._folder.reject(spec.run_id, candidate.record.result_hash)
        self._records[spec.run_id] = None

    def warnings(self, spec: RunSpec) -> list[str]:
        """Why a run that counts may not be what the recipe gives on this machine."""
        record = self.record(spec.run_id)
        if record is None:
            return []
        judgement = self._staleness.judge(spec, record)
        warnings = list(judgement.warnings)
        # Only a run that this command trained can differ, on another machine or through an edit.
        if judgement.changes:
            warnings.append(f"was trained with another state of {listing(judgement.changes)}")
        return warnings

    def tell(self) -> None:
        """Say what was found since the last call."""
        for (label, what), run_ids in self._untold_changes.items():
            to_train = sum(not is_settled(self._records[run_id]) for run_id in run_ids)
            if to_train:
                runs = count(to_train, "stored run")
                logger.info("Out of date, since %s changed: %s of %s", what, runs, label)
        for path, number in self._untold_reuse.items():
            logger.info("Reusing %s from %s", count(number, "run"), path)
        self._staleness.warn_of_unchecked()
        self._untold_changes.clear()
        self._untold_reuse.clear()

    # The study's three shared files, which may have come from a colleague.

    def _unsaved_tables(self) -> list[OtherStudy]:
        """The tables will be written again, so keep them if they hold the only copy of a run.

        They are returned only if they should be kept and nothing may be written.
        """
        if not any((self._folder.path / name).exists() for name in SHARED_FILES):
            return []
        try:
            tables = OtherStudy(read_stored(self._folder.path))
            self._own_tables = [tables]
            if self._has_every_run_of(tables):
                return []
            if not self._writes:
                return [tables]
            logger.info("Keeping the study as it came in %s", self._folder.keep_shared_files())
        except DamagedFileError as damaged:
            self._warn_of_damage(damaged)
            rebuilt = rebuild(self._folder)
            if rebuilt:
                self._own_tables = [OtherStudy(rebuilt)]
        return []

    def _received_tables(self) -> list[OtherStudy]:
        studies = []
        for path in self._folder.received():
            with contextlib.suppress(DamagedFileError):  # it was named when it was kept
                studies.append(OtherStudy(read_stored(path)))
        return studies

    def _has_every_run_of(self, tables: OtherStudy) -> bool:
        """Whether the run folders, or those set aside, have each result that the tables hold."""
        read_record = self._folder.records(tables.result_hashes, quiet=False)
        for run_id, result_hash in tables.result_hashes.items():
            own = _without_curve(read_record(run_id))
            self._unjudged[run_id] = own
            if own and own.result_hash == result_hash:
                continue
            earlier = [folder.record(quiet=True) for folder in self._folder.earlier(run_id)]
            if not any(record and record.result_hash == result_hash for record in earlier):
                return False
        return True

    def _warn_of_damage(self, damaged: DamagedFileError) -> None:
        if self._folder.index.exists():
            logger.warning("%s is damaged or out of date; rebuilding it", damaged)
            return
        message = f"{damaged} is missing, damaged or edited, so its runs do not count"
        if self._writes:
            message += f"; the files are kept in {self._folder.keep_shared_files()}"
        logger.warning("%s", message)

    # The study's own runs.

    def _judge_curves_first(self) -> None:
        """A trial that diverged proves nothing, and must not be judged before one that does."""
        if all(own is None or own.fingerprints is not None for own in self._unjudged.values()):
            return
        for spec in self._plan.runs():
            own = self._unjudged.get(spec.run_id)
            if own and spec.label not in self._anew and self._staleness.needs_curve(spec, own):
                self._staleness.judge(spec, self._folder.run(spec.run_id).record() or own)

    def _own_record(self, spec: RunSpec) -> Record | None:
        """The record in the run's own folder. One that is out of date is set aside instead."""
        run = self._folder.run(spec.run_id)
        if spec.run_id in self._unjudged:
            own = self._unjudged.pop(spec.run_id)
        else:
            own = run.record()
        if own is None or spec.label in self._anew:
            return own
        if self._staleness.needs_curve(spec, own):
            own = run.record() or own
        judgement = self._judge(spec, own, announce=True)
        if judgement.changes:
            self._set_aside(spec, own)
            if judgement.for_good and self._writes:
                self._folder.reject(spec.run_id, own.result_hash)
            return None
        if judgement.record is not own and self._writes:
            # It has gained facts, which are saved with its whole curve.
            whole = run.record()
            if whole:
                run.save_record(self._staleness.judge(spec, whole).record)
        return judgement.record

    def _judge(self, spec: RunSpec, record: Record, announce: bool) -> Judgement:
        judgement = self._staleness.judge(spec, record)
        if judgement.changes:
            self._out_of_date.add((spec.run_id, record.result_hash))
            if announce:
                self._untold_changes[spec.label, listing(judgement.changes)].add(spec.run_id)
        return judgement

    def _set_aside(self, spec: RunSpec, record: Record | None) -> None:
        self.costs.pop(spec.cost_id, None)
        if self._writes:
            self._folder.save_costs(self.costs)
            self._folder.set_aside(spec.run_id, record)

    # Results that lie elsewhere.

    def _take_from_elsewhere(self, spec: RunSpec, settled_only: bool) -> Record | None:
        """Make the first result that is up to date the run's own. Those that ended come first."""
        candidates = self._candidates(spec)
        candidates.sort(key=lambda candidate: not is_settled(candidate.record))
        for record, folder, study in candidates:
            if settled_only and not is_settled(record):
                continue
            if self._folder.is_rejected(spec.run_id, record.result_hash):
                continue
            # The tables that a run came from may say less of it than its own record did.
            if (spec.run_id, record.result_hash) in self._out_of_date:
                continue
            judgement = self._judge(spec, record, announce=study is not None)
            if judgement.changes:
                continue
            if self._writes:
                self._folder.run(spec.run_id).take_over(judgement.record, folder)
            if study:
                self._note_source(spec, record, study)
            return judgement.record
        return None

    def _note_source(self, spec: RunSpec, record: Record, study: OtherStudy) -> None:
        """Count a run that came from another study, and take its step cost from there too."""
        if study in self._reuse:
            self._untold_reuse[study.path] += 1
        cost = study.cost(spec.run_id, record.result_hash)
        if cost:
            self.costs.setdefault(spec.cost_id, cost)

    def _candidates(self, spec: RunSpec) -> list[_Candidate]:
        """The run's other results, under its id or one that an earlier release gave it."""
        run_id, *former_ids = run_ids_of(self._plan, spec)
        candidates = self._kept_elsewhere(run_id)
        for former_id in former_ids:
            folder = self._folder.run(former_id)
            record = folder.record(quiet=True)
            if record and record.status != "failed":
                candidates.append(_Candidate(record, folder, None))
            for candidate in self._kept_elsewhere(former_id):
                if not self._folder.is_rejected(former_id, candidate.record.result_hash):
                    candidates.append(candidate)
        return candidates

    def _kept_elsewhere(self, run_id: str) -> list[_Candidate]:
        """The results with this id that were set aside, or that ended in another study."""
        candidates = []
        for earlier in self._folder.earlier(run_id):
            record = earlier.record(quiet=True)
            if record:
                candidates.append(_Candidate(record, earlier, None))
        for study in self._sources:
            for record, folder in study.trainings(run_id):
                if is_settled(record):
                    candidates.append(_Candidate(record, folder, study))
        return candidates


def _without_curve(record: Record | None) -> Record | None:
    """A record with only the evaluations that a search needs. Only the tables need the rest."""
    if not record or not record.metrics:
        return record
    rows = outline(record)
    return record.model_copy(update={"metrics": rows, "job": None})
