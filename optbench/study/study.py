"""Completing a study: tune, rerun the winners, measure step costs, write the tables."""

import collections
import contextlib
import itertools
import os
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from optbench.backends import registry
from optbench.backends.control import Control, StoppedError
from optbench.backends.options import Options
from optbench.common.errors import InputError, OptbenchError, TooLargeError, describe_crash, logger
from optbench.recipe.load import load_recipe
from optbench.recipe.resolved import Recipe
from optbench.store.lease import claimed
from optbench.store.location import Location, locate, named
from optbench.store.ownership import keep_edited_tables
from optbench.store.records import Record, is_settled
from optbench.store.results import Results, publish
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder
from optbench.study import time_budgets
from optbench.study.baselines import Baselines, match_precision, open_baselines, shipped_ids
from optbench.study.costs import measure_or_scale
from optbench.study.description import describe
from optbench.study.heartbeat import Heartbeat
from optbench.study.origin import check_folder
from optbench.study.plan import Plan
from optbench.study.progress import Progress
from optbench.study.refusals import Refusals
from optbench.study.remaining_work import announce
from optbench.study.stored_runs import StoredRuns, studies_to_reuse

if TYPE_CHECKING:
    from optbench.launchers.executor import Executor


def run(
    recipe: Recipe | str | Path,
    *,
    results: str | Location = "results",
    only: Iterable[str] = (),
    rerun: bool = False,
    devices: int | None = None,
    parallel: str = "auto",
    model_shards: int = 1,
    jobs: int | None = None,
    executor: str = "local",
    ray_address: str | None = None,
    reuse: Iterable[str | Location] | str | Location = (),
    stack: int | None = None,
    deterministic: bool = False,
    ray_resource: str = "auto",
) -> Results:
    """Tune, train and store whatever the recipe still lacks. The keywords are `run`'s flags.

    A run that crashes does not raise: its status is `failed`, and its `error` says why.
    """
    options = Options(
        devices,
        parallel,
        model_shards,
        jobs,
        executor=executor,
        ray_address=ray_address,
        stack=stack,
        deterministic=deterministic,
        ray_resource=ray_resource,
    )
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    stored = Study(recipe, results, options, Progress(), only, reuse).complete(rerun)
    assert stored is not None
    return stored


class Study:
    def __init__(
        self,
        recipe: Recipe,
        results: str | Location,
        options: Options,
        progress: Progress,
        only: Iterable[str] = (),
        reuse: Iterable[str | Location] | str | Location = (),
    ) -> None:
        # LAPACK's own threads would fight the runs for the cores; it reads this when first loaded.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        self._recipe, self._only = recipe, only
        self._backend = registry.backend_for(recipe, self._start_jax)
        self._home = named(results) / recipe.name
        self._folder = StudyFolder(claimed(self._home))
        self._options, self._progress = options, progress
        self._heartbeat = Heartbeat(self._folder, progress.advanced)
        self._control = Control(options.checkpoint_seconds, self._heartbeat.advanced)
        self._held = contextlib.ExitStack()
        self._reuse, self._checked, self._fitted, self._announced = reuse, False, False, False

    def complete(self, rerun: bool = False, arguments: Iterable[str] = ()) -> Results | None:
        """Do whatever is missing. A host that only follows the first returns None."""
        try:
            with self._held:
                self._refuse_own_weights()
                if not self._options.coordinator:
                    locate(self._home)  # before the data is read, which may take long
                self._plan = Plan(self._recipe, self._only, self._backend)
                if self._options.coordinator and self._executor.follow():
                    return None
                locate(self._home)
                self._shipped = open_baselines(self._recipe, self._home)
                match_precision(self._plan, self._shipped)
                check_folder(self._plan, self._folder)
                others = self._shipped + studies_to_reuse(self._recipe, self._reuse)
                freshness = self._plan.staleness()
                if not self._is_begun():
                    # So that a recipe that fails its checks leaves no folder behind.
                    own = [spec for spec in self._plan.runs() if spec.label in self._plan.labels]
                    self._check(() if others else own)
                self._held.enter_context(self._folder.locked())
                # Again, since another recipe may have come first while this one waited.
                check_folder(self._plan, self._folder).write(self._folder.origin)
                keep_edited_tables(self._folder)
                self._held.enter_context(self._heartbeat.beating(arguments))
                self._held.enter_context(self._control.stopping_on_signals())
                found = time_budgets.settled(self._plan, self._folder, others, self._ready_executor)
                if found:
                    self._folder.save_paces(found)
                    self._plan.set_step_costs(found)
                    self._checked = False  # a schedule may not fit its real length
                if rerun:
                    anew = self._plan.labels
                else:
                    anew = ()
                self._holdings = StoredRuns(self._plan, self._folder, freshness, others, anew=anew)
                self._record, self._costs = self._holdings.record, self._holdings.costs
                self._refusals = Refusals(self._plan, self._folder, self._record)
                self._baselines = Baselines(self._shipped, self._plan, self._record)
                return replace(self._fill_in(rerun), path=self._home)
        except StoppedError:
            logger.info("Interrupted. What was done is saved; the same command resumes it")
            raise KeyboardInterrupt from None

    def _is_begun(self) -> bool:
        if isinstance(self._home, Path):
            return os.path.exists(self._home)
        return self._home.exists()

    def _refuse_own_weights(self) -> None:
        for workload in self._recipe.workloads.values():
            source = workload.init_from and named(workload.init_from.path).resolve()
            if source == self._folder.path.resolve():
                message = "`init_from` is this study, so each command would start from the last"
                hint = "give the new study another `name`"
                raise InputError(message, hint, workload.source.where("init_from"))

    @cached_property
    def _executor(self) -> "Executor":
        """Made only once there is work, since it imports JAX."""
        from optbench.launchers.registry import make_executor

        making = make_executor(self._options, self._backend.compiler, self._folder, self._control)
        return self._held.enter_context(making)

    def _start_jax(self) -> None:
        """JAX takes its devices from the options only if nothing has used it before."""
        from optbench.backends.jax.devices.startup import configure_for

        if self._options.coordinator:
            _ = self._executor
        elif self._options.executor == "local":
            configure_for(self._options)

    def _check(self, to_train: Sequence[RunSpec]) -> None:
        if not self._checked:
            from optbench.study.device_checks import check_devices
            from optbench.study.preflight import check_settings

            check_settings(self._plan, shipped_ids(self._shipped))
            check_devices(self._plan, self._executor, self._options)
            self._checked = True
        if to_train and not self._fitted and self._executor.on_accelerators:
            from optbench.study.device_checks import check_memory

            # Several hosts compile together, and one that left meanwhile would hang the others.
            with self._control.stopping_on_signals():
                check_memory(self._plan, self._executor, to_train)
            self._fitted = True

    def _begin_work(self, to_train: Sequence[RunSpec] = ()) -> None:
        self._check(to_train)
        if not self._announced:
            logger.info("Training %s on %s", self._plan.recipe.name, self._executor)
            self._announced = True

    def _ready_executor(self) -> "Executor":
        self._begin_work()
        return self._executor

    def _fill_in(self, rerun: bool) -> Results:
        self._holdings.survey()
        tried: set[str] = set()  # a run that failed waits for the next command
        try:
            if not rerun:  # first, so that no table of this command is without it
                self._check_baselines()
            while True:
                if rerun:
                    self._forget(self._wanted(tried))
                missing = [s for s in self._wanted(tried) if not is_settled(self._record(s.run_id))]
                self._holdings.tell()
                if not missing:
                    break
                batch = [spec for spec in missing if spec.phase == missing[0].phase]
                self._train(batch, later=_in_turn(missing[len(batch) :]))
                tried.update(spec.run_id for spec in batch)
            if rerun:
                self._check_baselines()
            self._measure_costs()
        except StoppedError:
            self._publish(complete=False)
            raise
        if not tried:
            logger.info("Nothing to train: every run is stored already")
        return self._publish(complete=True)

    def _wanted(self, but: Container[str] = ()) -> list[RunSpec]:
        specs = self._plan.runs(self._record)
        return [s for s in specs if s.label in self._plan.labels and s.run_id not in but]

    def _forget(self, specs: Sequence[RunSpec]) -> None:
        self._check(specs)  # nothing is forgotten until the recipe has passed its checks
        for spec in specs:
            self._holdings.reject(spec)

    def _train(self, batch: Sequence[RunSpec], later: Sequence[RunSpec]) -> None:
        self._begin_work([*batch, *later])
        self._publish(complete=False)
        phase, specs = batch[0].phase, _in_turn(batch)
        # With the shipped runs, the progress bar would be nearly full from the start.
        wanted = [x for x in self._wanted() if x.phase == phase and not self._baselines.holds(x)]
        announce(self._progress, self._plan, self._record, specs, wanted, later)
        for spec, record in self._executor.train(specs, self._plan.sizes[phase]):
            self._heartbeat.ended(spec.run_id)
            self._holdings.remember(spec.run_id, record)
            self._refusals.note(spec, record)
            self._progress.finished(spec, record)
        for spec, record in self._refusals.settle(self._executor):
            self._heartbeat.ended(spec.run_id)
            self._holdings.remember(spec.run_id, record)

    def _check_baselines(self) -> None:
        """Train a sample of the shipped runs again. The results are stored, but never count."""
        sample = self._baselines.sample()

        def stored() -> dict[str, Record | None]:
            return {key: self._folder.run(x.run_id).record(quiet=True) for key, x in sample.items()}

        pending = [sample[key] for key, record in stored().items() if not is_settled(record)]
        if pending:
            self._begin_work(pending)
            self._progress.batch("check", pending, 0, 0, 0)
            for spec, record in self._executor.train(pending, self._plan.sizes["final"]):
                if record.status == "failed":
                    logger.warning("%s was not checked: %s", spec.label, record.error)
                self._progress.finished(spec, record)
        self._baselines.judge(stored())

    def _measure_costs(self) -> None:
        """A workload's costs compare only if all were measured in one sitting."""
        records = [(spec, self._record(spec.run_id)) for spec in self._plan.runs(self._record)]
        finished = [spec for spec, record in records if record and record.status == "finished"]
        for name, workload in self._plan.recipe.workloads.items():
            own = [spec for spec in finished if spec.workload == name]
            subjects = {spec.cost_id: spec for spec in own}
            sittings = {self._costs[x].timing_id if x in self._costs else None for x in subjects}
            if len(sittings) <= 1 and None not in sittings:
                continue
            self._begin_work()
            self._progress.batch("time", [], 0, 0, 0)
            shipped = {key: self._baselines.cost(spec) for key, spec in subjects.items()}
            # Its final runs come last, and its trials without decay have another cost.
            baseline = next((x.cost_id for x in own[::-1] if x.label == workload.baseline), None)
            try:
                runs = self._plan.sizes["final"]
                measured = measure_or_scale(subjects, shipped, baseline, self._executor, runs)
            except (Exception, SystemExit) as error:
                # Runs that were trained elsewhere may be too large for this machine.
                too_large = isinstance(error, TooLargeError)
                if isinstance(error, StoppedError | OptbenchError) and not too_large:
                    raise
                logger.warning("step costs were not measured: %s", describe_crash(error))
                continue
            self._costs.update(measured)
            self._folder.save_costs(self._costs)

    def _publish(self, complete: bool) -> Results:
        specs, labels = self._plan.runs(self._record), self._plan.labels
        # An optimizer that --only left out appears if an earlier command began it.
        begun = {(spec.workload, spec.label) for spec in specs if self._record(spec.run_id)}
        specs = [s for s in specs if s.label in labels or (s.workload, s.label) in begun]
        doubts, baselines = self._holdings.warnings, self._baselines
        index = describe(self._plan, specs, self._record, self._costs, complete, doubts, baselines)
        self._folder.save_costs(self._costs)
        return publish(self._folder, index)


def _in_turn(specs: Iterable[RunSpec]) -> list[RunSpec]:
    """Each run once, with the optimizers in turn, so that lanes compile different ones."""
    queues = collections.defaultdict(list)
    for spec in specs:
        queues[spec.workload, spec.label].append(spec)
    turns = itertools.zip_longest(*queues.values())
    return list({spec.run_id: spec for turn in turns for spec in turn if spec}.values())
