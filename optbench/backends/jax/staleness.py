"""Whether a stored run is what the recipe would give now, beyond what its id says.

A run depends on JAX's settings and, if it has plug-ins, on what they read and compute. JAX is
imported only for plug-ins, or if the settings seem to have changed.
"""

import importlib.metadata
import re
import sys
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from optbench.backends.interface import Judgement, Staleness
from optbench.backends.jax.devices import numerics
from optbench.backends.jax.tracing import Tracer
from optbench.backends.running import trying
from optbench.common.credentials import HIDDEN, is_secret_name
from optbench.common.errors import logger
from optbench.common.phrases import listing
from optbench.recipe import plugin_sources, plugins
from optbench.recipe.plugin_inputs import FOUNDATIONS
from optbench.recipe.resolved import Recipe
from optbench.store.device_names import rounds_products
from optbench.store.records import Fingerprint, Record
from optbench.store.spec import RunSpec

if TYPE_CHECKING:
    from optbench.backends.jax.training.chain_factory import ChainFactory
    from optbench.backends.jax.training.compiler import Compiler


class JaxStaleness(Staleness):
    def __init__(
        self,
        recipe: Recipe,
        specs: Sequence[RunSpec],
        labels: Collection[str],
        compiler: Callable[[], "Compiler"],
    ) -> None:
        self._compiler = compiler
        self._tracer = Tracer(recipe, labels, compiler)
        self._replay_outcomes: dict[tuple[str, str], str] = {}  # by workload and label
        self._replayed: set[tuple[str, str]] = set()  # run ids with result hashes
        self._warned_labels: set[str] = set()
        # A plug-in may change JAX's settings for all the runs, so these are read after its import.
        with_code = {(spec.workload, spec.label): spec for spec in specs if _has_own_code(spec)}
        for spec in with_code.values():
            self._tracer.trace(spec)
        self._settings = numerics.described()

    def judge(self, spec: RunSpec, record: Record) -> Judgement:
        if record.status == "failed":
            return Judgement(record)
        if spec.task.full_float32 and rounds_products(record.device):
            return Judgement(record, ["the precision of matrix products"])
        if "jax" not in sys.modules and _settings_in(record.inputs or {}) != self._settings:
            self._compiler()  # the environment alone does not show that a default has changed
            self._settings = numerics.described()

        if record.inputs is None:
            judgement = self._judge_without_inputs(spec, record)
        elif _has_own_code(spec):
            judgement = self._judge_plugins(spec, record, record.inputs)
        else:
            judgement = Judgement(record, _differing(record.inputs, self._settings))

        # A later command may not replay the run, and its record would then look up to date.
        replay_failed = self._replay_outcomes.get((spec.workload, spec.label)) == "changed"
        return judgement._replace(
            warnings=[*self._upgrades(record), *judgement.warnings],
            for_good=replay_failed and record.fingerprints is None,
        )

    def _judge_without_inputs(self, spec: RunSpec, record: Record) -> Judgement:
        """A run of the first release, which recorded none, counts only if it is all built in."""
        if any(plugin_sources.is_plugin(kind) for kind in _types(spec)):
            return Judgement(record, ["optbench's way of running plug-ins"])
        if self._settings:
            warning = f"has no record of {listing(list(self._settings))}, which is unusual now"
            return Judgement(record, warnings=[warning])
        return Judgement(record)

    def _judge_plugins(
        self, spec: RunSpec, record: Record, stored_inputs: dict[str, str]
    ) -> Judgement:
        """Compare first what the plug-ins read, and then what they compute."""
        was_refused = bool(record.error)
        if was_refused:
            chains = self._tracer.trace_alone(spec)
        else:
            chains = self._tracer.trace(spec)
        if isinstance(chains, str):
            changes = _differing(_settings_in(stored_inputs), self._settings)
            if was_refused:  # and it still is
                return Judgement(record, changes)
            warning = f"could not be checked against its plug-ins, which fail now ({chains})"
            return Judgement(record, changes, [warning])

        inputs = chains.inputs.contents | self._settings
        changes = _differing(stored_inputs, inputs)
        if changes:
            return Judgement(record, changes)
        if stored_inputs != inputs:
            record = record.model_copy(update={"inputs": inputs})
        with trying(spec):
            if record.fingerprints is None:
                return self._judge_without_fingerprints(spec, record, chains)
            return _judge_fingerprints(record, chains)

    def _judge_without_fingerprints(
        self, spec: RunSpec, record: Record, chains: "ChainFactory"
    ) -> Judgement:
        """Judge by the environment and by a replay. A run that passes gets its fingerprints."""
        # Nothing shows whether a variable that has changed mattered to such a run, so it goes.
        differing = _differing(record.variables, chains.inputs.variables)
        changes = [key for key in differing if _is_variable_that_may_matter(key)]
        if changes or not chains.probes:
            return Judgement(record, changes)
        if self._replay(spec, record) == "changed":
            return Judgement(record, ["the start of its training"])
        facts = {"fingerprints": _fingerprints(chains), "variables": {}}
        return Judgement(record.model_copy(update=facts))

    def _replay(self, spec: RunSpec, record: Record) -> str:
        """`same`, `changed` or `unknown`. An optimizer's first clear run decides for them all."""
        from optbench.backends.jax.training.replay import replay  # it imports JAX

        optimizer = (spec.workload, spec.label)
        training = (spec.run_id, record.result_hash)
        outcome = self._replay_outcomes.get(optimizer, "unknown")
        if outcome == "unknown" and training not in self._replayed:
            self._replayed.add(training)
            outcome = replay(self._compiler(), spec, record)
            self._replay_outcomes[optimizer] = outcome
        return outcome

    def needs_curve(self, spec: RunSpec, record: Record) -> bool:
        return record.fingerprints is None and _has_own_code(spec)

    def as_refused(self, spec: RunSpec, record: Record) -> Record:
        if not _has_own_code(spec):
            return record
        chains = self._tracer.trace_alone(spec)
        if isinstance(chains, str):
            return record.model_copy(update={"fingerprints": {}})
        inputs = chains.inputs.contents | self._settings
        with trying(spec):
            fingerprints = _fingerprints(chains)
        return record.model_copy(update={"inputs": inputs, "fingerprints": fingerprints})

    def warn_of_unchecked(self) -> None:
        unchecked = set()
        for (_, label), outcome in self._replay_outcomes.items():
            if outcome == "unknown":
                unchecked.add(label)
        for label in sorted(unchecked - self._warned_labels):
            logger.warning(
                "%s was stored before plug-ins had fingerprints, and cannot be checked here; if "
                "anything that they read has changed since, add --rerun",
                label,
            )
        self._warned_labels |= unchecked

    def _upgrades(self, record: Record) -> list[str]:
        """A warning, if the run was trained with other versions of the libraries."""
        then = []
        now = []
        for library, number in record.versions:
            installed = self._installed.get(library, number)
            if installed != number:
                then.append(f"{library} {number}")
                now.append(f"{library} {installed}")
        if not then:
            return []
        now = list(dict.fromkeys(now))
        return [f"was trained with {listing(then)}, where this machine has {listing(now)}"]

    @cached_property
    def _installed(self) -> dict[str, str]:
        return installed_versions()


def installed_versions() -> dict[str, str]:
    """Those of the libraries that every run depends on, found without importing them."""
    versions = {}
    for name in FOUNDATIONS:
        imported = getattr(sys.modules.get(name), "__version__", None)
        versions[name] = imported or importlib.metadata.version(name)
    return versions


def _fingerprints(chains: "ChainFactory") -> dict[str, Fingerprint]:
    return {name: probe.fingerprint() for name, probe in chains.probes.items()}


def _judge_fingerprints(record: Record, chains: "ChainFactory") -> Judgement:
    """Compare what each plug-in computes with its fingerprint, and renew those that agree."""
    stored = record.fingerprints or {}
    renewed = dict(stored)
    changes = []
    warnings = []
    for name, probe in chains.probes.items():
        outcome = "changed"  # a bad trial that could not even be built has no fingerprint
        if name in stored:
            outcome = probe.compare(stored[name])
        if outcome == "same":
            renewed[name] = probe.renewed(stored[name])
        elif outcome == "changed":
            changes.append(f"what {name} computes")
        elif stored[name].program:
            warnings.append(f"has a fingerprint of {name} that only its own software can compare")
        else:
            warnings.append(
                f"has no fingerprint of {name}, which is not the same at every call, or fails on "
                "made-up problems"
            )
    if renewed != stored:
        record = record.model_copy(update={"fingerprints": renewed})
    return Judgement(record, changes, warnings)


def _is_variable_that_may_matter(key: str) -> bool:
    """Whether an input is an environment variable, other than a secret or a job's id."""
    match = re.fullmatch(r"the \w+'s variable `(.*)`", key)
    if not match:
        return False
    name = match[1]
    return not is_secret_name(name) and not re.search(r"JOB_?ID$", name)


def _types(spec: RunSpec) -> list[str]:
    """The types of a run's model, loss, metrics and optimizer."""
    return [part.type for part in (spec.task.model, *spec.task.scorers.values(), spec.optimizer)]


def _has_own_code(spec: RunSpec) -> bool:
    """Whether any of a run's types is neither built in nor optax's."""
    return any(plugins.planned(kind) or plugin_sources.is_pytorchs(kind) for kind in _types(spec))


def _settings_in(inputs: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in inputs.items() if key.startswith(numerics.PREFIX)}


def _differing(then: dict[str, str], now: dict[str, str]) -> list[str]:
    """The inputs that were added, removed or changed."""
    differing = []
    for key in then | now:
        # Of some files, a run that came from the shared tables has only the names.
        if then.get(key) == HIDDEN and key in now:
            continue
        if then.get(key) != now.get(key):
            differing.append(key)
    return differing
