"""Completing a study: tune, rerun the winners, measure step costs, write the tables."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from optbench.backends import registry
from optbench.backends.control import Control, StoppedError
from optbench.backends.options import Options
from optbench.common.errors import InputError, OptbenchError, TooLargeError, describe_crash, logger
from optbench.recipe.load import load_recipe
from optbench.recipe.resolved import Recipe, Workload
from optbench.store.description import Index
from optbench.store.lease import claimed
from optbench.store.location import Location, locate, named
from optbench.store.other_study import OtherStudy
from optbench.store.ownership import keep_edited_tables
from optbench.store.records import Record, is_settled
from optbench.store.results import Results, publish, publish_plan
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder
from optbench.study import time_budgets
from optbench.study.baselines import Baselines, match_precision, open_baselines, shipped_ids
from optbench.study.costs import measure_or_scale
from optbench.study.description import describe
from optbench.study.device_checks import check_batches, check_memory
from optbench.study.dispatch import Dispatcher, dispatching
from optbench.study.guides import guides
from optbench.study.heartbeat import Heartbeat
from optbench.study.origin import check_folder
from optbench.study.plan import Plan
from optbench.study.preflight import check_options, check_settings
from optbench.study.progress import Progress
from optbench.study.scheduler import Scheduler
from optbench.study.stored_runs import StoredRuns, studies_to_reuse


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
        devices=devices,
        parallel=parallel,
        model_shards=model_shards,
        jobs=jobs,
        executor=executor,
        ray_address=ray_address,
        stack=stack,
        deterministic=deterministic,
        ray_resource=ray_resource,
    )
    if not isinstance(recipe, Recipe):
        recipe = load_recipe(recipe)
    stored = Study(recipe, results, options, Progress(), only, reuse).complete(rerun)
    assert stored is not None
    return stored


class Study:
    """One command's work on a study's folder."""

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
        self._recipe = recipe
        self._options = options
        self._progress = progress
        self._only = only
        self._reuse = reuse
        self._backend = registry.backend_for(recipe, self._prepare_process)
        self._home = named(results) / recipe.name
        self._folder = StudyFolder(claimed(self._home))
        self._heartbeat = Heartbeat(self._folder, progress.advanced)
        self._control = Control(options.checkpoint_seconds, self._heartbeat.advanced)
        self._held = contextlib.ExitStack()
        # Each of these is done once, and only when there is work.
        self._process_prepared = False
        self._settings_checked = False
        self._memory_checked = False
        self._devices_named = False

    def complete(self, rerun: bool = False, arguments: Iterable[str] = ()) -> Results | None:
        """Do whatever is missing. A host that only follows the first returns None."""
        try:
            with self._held:
                self._make_plan()
                if self._options.coordinator and self._dispatcher.launcher.follow():
                    return None
                self._open(rerun, arguments)
                return replace(self._fill_in(rerun), path=self._home)
        except StoppedError:
            logger.info("Interrupted. What was done is saved; the same command resumes it")
            raise KeyboardInterrupt from None

    # Before any training.

    def _make_plan(self) -> None:
        self._refuse_own_weights()
        if not self._options.coordinator:
            locate(self._home)  # before the data is read, which may take long
        self._dispatcher = self._held.enter_context(
            dispatching(self._backend, self._options, self._folder, self._control)
        )
        self._plan = Plan(self._recipe, self._only, self._backend)

    def _refuse_own_weights(self) -> None:
        for workload in self._recipe.workloads.values():
            source = workload.init_from and named(workload.init_from.path).resolve()
            if source == self._folder.path.resolve():
                message = "`init_from` is this study, so each command would start from the last"
                hint = "give the new study another `name`"
                raise InputError(message, hint, workload.source.where("init_from"))

    def _prepare_process(self) -> None:
        """The backend calls this before it imports a plug-in, which might start the devices."""
        if self._process_prepared:
            return
        self._process_prepared = True
        if self._options.coordinator:
            self._dispatcher.resources()  # this starts the launcher, which joins the other hosts
        elif self._options.executor == "local":
            self._held.enter_context(self._backend.prepared(self._options))

    def _open(self, rerun: bool, arguments: Iterable[str]) -> None:
        """Become the folder's only writer, and find the runs that are there or can be reused."""
        plan = self._plan
        locate(self._home)
        self._shipped = open_baselines(self._recipe, self._home)
        match_precision(plan, self._shipped)
        plan.searches.guide_by(guides(plan, self._shipped))
        check_folder(plan, self._folder)
        others = self._shipped + studies_to_reuse(self._recipe, self._reuse)
        staleness = plan.staleness()
        if not self._is_begun():
            # So that a recipe that fails its checks leaves no folder behind.
            surely_missing = []
            if not others:
                surely_missing = [spec for spec in plan.runs() if spec.label in plan.labels]
            self._check(surely_missing)
        self._held.enter_context(self._folder.locked())
        # Again, since another recipe may have come first while this one waited.
        check_folder(plan, self._folder).write(self._folder.origin)
        keep_edited_tables(self._folder)
        self._held.enter_context(self._heartbeat.beating(arguments))
        self._held.enter_context(self._control.stopping_on_signals())
        self._dispatcher.inherit()
        anew: set[str] = set()
        if rerun:
            self._dispatcher.cancel_inherited()
            anew = plan.labels
        self._set_lengths(others)
        self._stored = StoredRuns(plan, self._folder, staleness, others, anew=anew)
        self._baselines = Baselines(self._shipped, plan, self._stored.record)

    def _is_begun(self) -> bool:
        if isinstance(self._home, Path):
            return os.path.exists(self._home)
        return self._home.exists()

    def _set_lengths(self, others: Sequence[OtherStudy]) -> None:
        """Under `train.seconds`, give each optimizer the steps that it can take in that time."""
        step_costs = time_budgets.settled(self._plan, self._folder, others, self._ready_to_time)
        if step_costs:
            self._folder.save_paces(step_costs)
            self._plan.set_step_costs(step_costs)
            self._settings_checked = False  # a schedule may not fit its real length

    def _check(self, to_train: Sequence[RunSpec]) -> None:
        """Raise if the recipe cannot work with these options, or these runs would not fit."""
        on_accelerators = self._dispatcher.resources().on_accelerators
        if not self._settings_checked:
            check_settings(self._plan, shipped_ids(self._shipped))
            check_options(self._plan, self._options)
            check_batches(self._plan, self._dispatcher)
            self._settings_checked = True
        if to_train and on_accelerators and not self._memory_checked:
            # Several hosts compile together, and one that left meanwhile would hang the others.
            with self._control.stopping_on_signals():
                check_memory(self._plan, self._dispatcher, to_train)
            self._memory_checked = True

    def _begin_work(self, to_train: Sequence[RunSpec] = ()) -> None:
        self._check(to_train)
        if not self._devices_named:
            devices = self._dispatcher.resources().name
            logger.info("Training %s on %s", self._plan.recipe.name, devices)
            self._devices_named = True

    def _ready_to_time(self) -> Dispatcher:
        self._dispatcher.cancel_inherited()  # the machine must be idle
        self._begin_work()
        return self._dispatcher

    # Training and timing.

    def _fill_in(self, rerun: bool) -> Results:
        self._stored.survey()
        scheduler = Scheduler(
            plan=self._plan,
            folder=self._folder,
            stored=self._stored,
            baselines=self._baselines,
            dispatcher=self._dispatcher,
            options=self._options,
            progress=self._progress,
            check=self._check,
            begin_work=self._begin_work,
            publish=self._publish_unfinished,
            ended=self._heartbeat.ended,
        )
        try:
            if not rerun:  # first, so that no table of this command is without it
                self._check_baselines()
            trained = scheduler.train_missing(rerun)
            if rerun:
                self._check_baselines()
            self._dispatcher.cancel_inherited()
            self._measure_costs()
        except StoppedError:
            self._publish_unfinished(with_tables=True)
            raise
        if not trained:
            logger.info("Nothing to train: every run is stored already")
        self._folder.save_costs(self._stored.costs)
        return publish(self._folder, self._index(complete=True))

    def _check_baselines(self) -> None:
        """Train a sample of the shipped runs again. The results are stored, but never count."""
        sample = self._baselines.sample()

        def stored() -> dict[str, Record | None]:
            runs = {key: self._folder.run(spec.run_id) for key, spec in sample.items()}
            return {key: run.record(quiet=True) for key, run in runs.items()}

        pending = [sample[key] for key, record in stored().items() if not is_settled(record)]
        if pending:
            self._begin_work(pending)
            self._progress.batch("check", pending, 0, 0, 0)
            with self._dispatcher.cancelling_on_error():
                for spec, record in self._dispatcher.train(pending, self._plan.sizes["final"]):
                    if record.status == "failed":
                        logger.warning("%s was not checked: %s", spec.label, record.error)
                    self._progress.finished(spec, record)
        self._baselines.judge(stored())

    def _measure_costs(self) -> None:
        """Time each workload whose costs were not all measured together, as only those compare."""
        costs = self._stored.costs
        finished = []
        for spec in self._plan.runs(self._stored.record):
            record = self._stored.record(spec.run_id)
            if record and record.status == "finished":
                finished.append(spec)
        for name, workload in self._plan.recipe.workloads.items():
            own = [spec for spec in finished if spec.workload == name]
            cost_ids = {spec.cost_id for spec in own}
            timing_ids = {costs[cost_id].timing_id for cost_id in cost_ids & costs.keys()}
            if len(timing_ids) > 1 or cost_ids - costs.keys():
                self._time_workload(workload, own)

    def _time_workload(self, workload: Workload, specs: Sequence[RunSpec]) -> None:
        dispatcher = self._ready_to_time()
        self._progress.batch("time", [], 0, 0, 0)
        subjects = {spec.cost_id: spec for spec in specs}
        shipped = {cost_id: self._baselines.cost(spec) for cost_id, spec in subjects.items()}
        # Its final runs come last, and its trials without decay have another cost.
        baseline = {spec.label: spec.cost_id for spec in specs}.get(workload.baseline)
        try:
            phase_size = self._plan.sizes["final"]
            measured = measure_or_scale(subjects, shipped, baseline, dispatcher, phase_size)
        except (Exception, SystemExit) as error:
            # Runs that were trained elsewhere may be too large for this machine.
            too_large = isinstance(error, TooLargeError)
            if isinstance(error, StoppedError | OptbenchError) and not too_large:
                raise
            logger.warning("step costs were not measured: %s", describe_crash(error))
            return
        self._stored.costs.update(measured)
        self._folder.save_costs(self._stored.costs)

    # Storing the plan and the tables.

    def _publish_unfinished(self, with_tables: bool) -> None:
        if with_tables:
            self._folder.save_costs(self._stored.costs)
            publish(self._folder, self._index(complete=False))
        else:
            publish_plan(self._folder, self._index(complete=False))

    def _index(self, complete: bool) -> Index:
        """The study's description, with the runs that are known so far."""
        stored = self._stored
        known = self._plan.runs(stored.record)
        # An optimizer that --only left out appears if an earlier command began it.
        begun = {(spec.workload, spec.label) for spec in known if stored.record(spec.run_id)}
        specs = []
        for spec in known:
            if spec.label in self._plan.labels or (spec.workload, spec.label) in begun:
                specs.append(spec)
        warnings = stored.warnings
        return describe(
            self._plan, specs, stored.record, stored.costs, complete, warnings, self._baselines
        )
