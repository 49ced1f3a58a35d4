"""A recipe's `tuned_baselines`: runs made elsewhere, and the check that they hold here."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from optbench.common.errors import InputError, logger
from optbench.recipe.resolved import Recipe
from optbench.store.description import Retraining
from optbench.store.ids import content_id
from optbench.store.location import Location, named
from optbench.store.other_study import OtherStudy
from optbench.store.records import Record, StepCost, is_settled
from optbench.store.results import load_results
from optbench.store.spec import RunSpec
from optbench.study.plan import Plan
from optbench.study.searches import Key, RecordOf
from optbench.study.stored_runs import open_studies

# How far another machine's rounding may move a run. docs/reference/suite.md has the measurements.
EARLY_LIMIT = 0.01  # a share of the training loss up to the first evaluation
FINAL_LIMIT = 5.0  # seed deviations of the result


def open_baselines(recipe: Recipe, home: Location | None = None) -> list[OtherStudy]:
    """The study that the recipe names, if any. `home` is the folder of the recipe's own."""
    if not recipe.tuned_baselines:
        return []
    where = recipe.source.where("tuned_baselines")
    studies = open_studies([recipe.tuned_baselines], where)
    if len(studies) > 1:
        message = f"{recipe.tuned_baselines} holds several studies"
        raise InputError(message, "name one of them", where)
    if home and named(studies[0].path).resolve() == home.resolve():
        hint = "give the new study another `name`"
        raise InputError("`tuned_baselines` is this study, so nothing would be new", hint, where)
    # Following their searches takes some seconds, in which nothing else is said.
    logger.info("Reading the tuned baselines")
    return studies


def match_precision(plan: Plan, studies: Sequence[OtherStudy]) -> None:
    """Have the plan's runs compute as exactly as the baselines did. Call it before planning any."""
    trained_on = []
    for study in studies:
        for devices in load_results(study.path).runs.device.dropna().unique():
            trained_on.append(devices.split(" then "))
    if not trained_on:
        return
    for name, task in plan.tasks.items():
        plan.tasks[name] = plan.backend.matching_precision(task, trained_on)


def shipped_ids(studies: Sequence[OtherStudy]) -> set[str]:
    ids: set[str] = set()
    for study in studies:
        ids.update(study.result_hashes)
    return ids


class Baselines:
    """Which of a plan's runs were shipped. Without such a study, none was."""

    def __init__(self, studies: Sequence[OtherStudy], plan: Plan, record_of: RecordOf) -> None:
        self._study = next(iter(studies), None)
        self._plan = plan
        self._record = record_of
        self._retrained: dict[Key, Retraining] = {}

    def holds(self, spec: RunSpec) -> bool:
        """Whether the run that counts is the shipped one, and was not trained again since."""
        record = self._record(spec.run_id)
        if self._study is None or record is None:
            return False
        return self._study.result_hashes.get(spec.run_id) == record.result_hash

    def cost(self, spec: RunSpec) -> StepCost | None:
        """What a shipped run's step cost where it was trained."""
        if self._study is None or not self.holds(spec):
            return None
        return self._study.cost(spec.run_id, self._study.result_hashes[spec.run_id])

    def facts(self, specs: Sequence[RunSpec], optimizer_id: str) -> dict[str, Any]:
        """What a study's description says of one optimizer's runs on one workload.

        A new optimizer may share runs with a baseline, so those do not make it one.
        """
        if self._study is None:
            return {}
        seeds = sum(self.holds(spec) for spec in specs if spec.phase == "final")
        retrained = None
        if seeds:
            retrained = self._retrained.get((specs[0].workload, specs[0].label))
        shipped = (specs[0].label, optimizer_id) in self._study.entries
        return {"shipped": shipped, "shipped_seeds": seeds, "retrained": retrained}

    def sample(self) -> dict[str, RunSpec]:
        """Runs to train again, by the ids of the shipped ones.

        They are the baseline on every workload, and each other optimizer on one. Their own ids
        hold the libraries' versions, so an upgrade repeats the check.
        """
        finals = self._first_finals()
        if not finals:
            return {}
        chosen = []
        rivals: dict[str, list[RunSpec]] = {}  # by label
        for spec in finals:
            if spec.label == self._plan.recipe.workloads[spec.workload].baseline:
                chosen.append(spec)
            else:
                rivals.setdefault(spec.label, []).append(spec)
        for turn, specs in enumerate(rivals.values()):  # they take the workloads in turn
            chosen.append(specs[turn % len(specs)])

        versions = self._plan.backend.versions()
        sample = {}
        for spec in chosen:
            new_id = content_id("again", spec.run_id, versions)
            sample[spec.run_id] = spec.model_copy(update={"run_id": new_id})
        return sample

    def judge(self, again: Mapping[str, Record | None]) -> None:
        """Hold the sample's records against the shipped ones, whose ids are the keys."""
        if self._study is None:
            return
        for spec in self._first_finals():
            new = again.get(spec.run_id)
            if new and is_settled(new):
                self._retrained[spec.workload, spec.label] = self._compare(self._study, spec, new)

    def _first_finals(self) -> list[RunSpec]:
        """Each optimizer's first shipped final run that finished, on each workload."""
        if self._study is None:
            return []
        found: dict[Key, RunSpec] = {}
        for spec in self._plan.runs(self._record):
            record = self._record(spec.run_id)
            finished = record is not None and record.status == "finished"
            if spec.phase == "final" and finished and self.holds(spec):
                found.setdefault((spec.workload, spec.label), spec)
        return list(found.values())

    def _compare(self, study: OtherStudy, spec: RunSpec, new: Record) -> Retraining:
        """How a shipped run came out when it was trained here."""
        metric, _ = self._plan.recipe.workloads[spec.workload].selection
        old, _ = study.trainings(spec.run_id)[-1]
        seeds = [record.result(metric) for record in study.seeds_like(spec.run_id)]
        early = _early_gap(old, new)
        final = _final_gap(old.result(metric), new.result(metric), seeds)
        # Where the devices round differently, the result decides alone. One seed has no
        # deviation, though, and its start must then do.
        rounds_alike = self._plan.backend.rounds_alike(spec, [*old.device, *new.device])
        start_excused = final is not None and not rounds_alike
        starts_alike = early is not None and (early <= EARLY_LIMIT or start_excused)
        ends_alike = new.status == "finished" and (final or 0) <= FINAL_LIMIT
        return Retraining(
            agrees=starts_alike and ends_alike, early_loss_share=early, final_deviations=final
        )


def _early_gap(old: Record, new: Record) -> float | None:
    """The relative gap in training loss at the first evaluation, before rounding has grown."""
    if len(old.metrics) < 2 or len(new.metrics) < 2:
        return None
    then = old.metrics[1]["train_loss"]
    now = new.metrics[1]["train_loss"]
    if then is None or now is None:
        return None
    return abs(now - then) / (max(abs(now), abs(then)) or 1)


def _final_gap(old: float | None, new: float | None, seeds: Sequence[float | None]) -> float | None:
    """The gap between two results, in standard deviations of all the shipped seeds' results."""
    results = [result for result in seeds if result is not None]
    if new is None or old is None or len(results) < 2:
        return None
    deviation = statistics.stdev(results)
    if not deviation:
        return None
    return abs(new - old) / deviation
