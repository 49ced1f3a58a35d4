"""A recipe's `tuned_baselines`: runs made elsewhere, and the check that they hold here."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from optbench.backends.jax.devices import numerics
from optbench.common.errors import InputError, logger
from optbench.recipe.resolved import Recipe
from optbench.store.description import Retraining
from optbench.store.device_names import rounds_products
from optbench.store.ids import content_id
from optbench.store.location import Location, named
from optbench.store.other_study import OtherStudy
from optbench.store.records import Record, StepCost, is_settled
from optbench.store.results import load_results
from optbench.store.spec import RunSpec
from optbench.study.plan import Plan, RecordOf
from optbench.study.staleness import installed_versions
from optbench.study.stored_runs import open_studies

# How far another machine's rounding may move a run: a share of the training loss up to the first
# evaluation, and seed deviations of the result. docs/reference/suite.md has the measurements.
EARLY_LIMIT, FINAL_LIMIT = 0.01, 5.0


def open_baselines(recipe: Recipe, home: Location | None = None) -> list[OtherStudy]:
    """The study that the recipe names, if any. `home` is the folder of the recipe's own."""
    if not recipe.tuned_baselines:
        return []
    where = recipe.source.where("tuned_baselines")
    studies = open_studies([recipe.tuned_baselines], where)
    if len(studies) > 1:
        raise InputError(
            f"{recipe.tuned_baselines} holds several studies", "name one of them", where
        )
    if home and named(studies[0].path).resolve() == home.resolve():
        hint = "give the new study another `name`"
        raise InputError("`tuned_baselines` is this study, so nothing would be new", hint, where)
    # Following their searches takes some seconds, in which nothing else is said.
    logger.info("Reading the tuned baselines")
    return studies


def match_precision(plan: Plan, studies: Sequence[OtherStudy]) -> None:
    """If the baselines were trained in full float32, have the plan's runs trained so too.

    By default a GPU multiplies float32 in TF32 and a TPU in bfloat16, which would hold back some
    optimizers against such baselines. Call this before any run is planned.
    """
    if not any(map(_has_full_float32, studies)):
        return
    # With a precision of the user's own choice, no baseline counts that was made without it.
    if "jax_default_matmul_precision" in numerics.unusual_settings():
        return
    for name, task in plan.tasks.items():
        plan.tasks[name] = task.model_copy(update={"full_float32": True})


def _has_full_float32(study: OtherStudy) -> bool:
    devices = load_results(study.path).runs.device.dropna().unique()
    return any(not rounds_products(names.split(" then ")) for names in devices)


def shipped_ids(studies: Sequence[OtherStudy]) -> set[str]:
    return {run_id for study in studies for run_id in study.result_hashes}


class Baselines:
    """Which of a plan's runs were shipped. Without such a study, none was."""

    def __init__(self, studies: Sequence[OtherStudy], plan: Plan, record_of: RecordOf) -> None:
        self._study, self._plan, self._record = next(iter(studies), None), plan, record_of
        self._retrained: dict[tuple[str, str], Retraining] = {}

    def holds(self, spec: RunSpec) -> bool:
        """Whether the run that counts is the shipped one, and was not trained again since."""
        record = self._record(spec.run_id)
        return bool(
            self._study
            and record
            and self._study.result_hashes.get(spec.run_id) == record.result_hash
        )

    def cost(self, spec: RunSpec) -> StepCost | None:
        """What a shipped run's step cost where it was trained."""
        if not (self._study and self.holds(spec)):
            return None
        return self._study.cost(spec.run_id, self._study.result_hashes[spec.run_id])

    def _finals(self) -> dict[tuple[str, str], list[RunSpec]]:
        found: dict[tuple[str, str], list[RunSpec]] = {}
        for spec in self._plan.runs(self._record) if self._study else ():
            record = self._record(spec.run_id)
            if (
                spec.phase == "final"
                and self.holds(spec)
                and record
                and record.status == "finished"
            ):
                found.setdefault((spec.workload, spec.label), []).append(spec)
        return found

    def facts(self, specs: Sequence[RunSpec], optimizer_id: str) -> dict[str, Any]:
        """What a study's description says of one optimizer's runs on one workload.

        A new optimizer may share runs with a baseline, so those do not make it one.
        """
        if not self._study:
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
        finals, workloads = self._finals(), self._plan.recipe.workloads
        chosen = [key for key in finals if key[1] == workloads[key[0]].baseline]
        rivals = dict.fromkeys(key[1] for key in finals if key not in chosen)
        for turn, label in enumerate(rivals):
            own = [key for key in finals if key[1] == label and key not in chosen]
            chosen.append(own[turn % len(own)])
        specs, versions = [finals[key][0] for key in chosen], chosen and installed_versions()
        return {
            x.run_id: x.model_copy(update={"run_id": content_id("again", x.run_id, versions)})
            for x in specs
        }

    def judge(self, again: Mapping[str, Record | None]) -> None:
        """Hold the sample's records against the shipped ones, whose ids are the keys."""
        for key, specs in self._finals().items():
            new = again.get(specs[0].run_id)
            if not (self._study and new and is_settled(new)):
                continue
            metric = self._plan.recipe.workloads[key[0]].selection[0]
            old = self._study.trainings(specs[0].run_id)[-1][0]
            seeds = [x.result(metric) for x in self._study.seeds_like(specs[0].run_id)]
            early = _early_gap(old, new)
            final = _final_gap(old.result(metric), new.result(metric), seeds)
            # Products in TF32 or in 16 bits differ between kinds of device from the first step.
            # One seed has no deviation, though, and its start must then do.
            excused = final is not None and not _multiply_alike(specs[0], old, new)
            starts_alike = early is not None and (early <= EARLY_LIMIT or excused)
            ends_alike = new.status == "finished" and (final or 0) <= FINAL_LIMIT
            self._retrained[key] = Retraining(
                agrees=starts_alike and ends_alike, early_loss_share=early, final_deviations=final
            )


def _multiply_alike(spec: RunSpec, old: Record, new: Record) -> bool:
    devices = [*old.device, *new.device]
    if spec.task.train.precision == "float32":
        return not rounds_products(devices)
    return all("CPU" in name for name in devices)


def _early_gap(old: Record, new: Record) -> float | None:
    """Rounding has had little time to grow by the first evaluation, so it is the sharper test."""
    then, now = (x.metrics[1]["train_loss"] if len(x.metrics) > 1 else None for x in (old, new))
    if then is None or now is None:
        return None
    return abs(now - then) / (max(abs(now), abs(then)) or 1)


def _final_gap(old: float | None, new: float | None, seeds: Sequence[float | None]) -> float | None:
    """In standard deviations of all the shipped seeds' results."""
    known = [x for x in seeds if x is not None]
    deviation = 0
    if len(known) > 1:
        deviation = statistics.stdev(known)
    if new is None or old is None or not deviation:
        return None
    return abs(new - old) / deviation
