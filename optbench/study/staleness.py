"""Whether a stored run is what the recipe would give now, beyond what its id says."""

import collections
import contextlib
import importlib.metadata
import re
import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from optbench.backends.jax.devices import numerics
from optbench.backends.running import trying
from optbench.common.credentials import HIDDEN, is_secret_name
from optbench.common.errors import InputError, describe_crash, logger
from optbench.common.phrases import listing
from optbench.recipe import plugin_sources, plugins
from optbench.recipe.plugin_inputs import FOUNDATIONS
from optbench.store.device_names import rounds_products
from optbench.store.records import Fingerprint, Record
from optbench.store.spec import RunSpec
from optbench.study.identity import located
from optbench.study.plan import Plan

if TYPE_CHECKING:
    from optbench.backends.jax.training.chains import ChainFactory
    from optbench.backends.jax.training.compiler import Compiler

_FIRST_STEPS = 3  # by which a NaN from a first rate of zero has reached the loss


class Verdict(NamedTuple):
    """`changes` void a run, and `doubts` are only named. `record` may have been completed."""

    record: Record
    changes: list[str]
    doubts: list[str]


class Staleness:
    """Plug-ins are traced to see what they read and compute. `compiler` is called if need be."""

    def __init__(self, plan: Plan, compiler: Callable[[], "Compiler"]) -> None:
        self._plan, self._compiler = plan, compiler
        self._traced: dict[tuple[str, ...], ChainFactory | str] = {}
        self._assumed: set[str] = set()
        self._replays: dict[tuple[str, str], str] = {}  # by workload and label
        self._tried: set[tuple[str, str]] = set()  # run ids and marks
        self.neighbours: dict[str, str] = {}  # the stored studies' types, each with its label
        self._with_code = {(x.workload, x.label): x for x in plan.runs() if _own_code(x)}.values()
        # A plug-in may change JAX's settings, and so for all the runs.
        for spec in self._with_code:
            self._trace(spec)
        self._settings = numerics.described()

    def judge(self, spec: RunSpec, record: Record) -> Verdict:
        if record.status == "failed":
            return Verdict(record, [], [])
        if spec.task.full_float32 and rounds_products(record.device):
            return Verdict(record, ["the precision of matrix products"], [])
        if "jax" not in sys.modules and _settings_in(record.inputs or {}) != self._settings:
            self._compiler()  # the environment alone does not show that a default has changed
            self._settings = numerics.described()
        doubts = self._upgrades(record)
        chains = None
        if record.inputs is None or _own_code(spec):
            if record.error:
                chains = self._trace_alone(spec)
            else:
                chains = self._trace(spec)
        if isinstance(chains, str):
            if record.inputs is None:
                then = self._settings
            else:
                then = _settings_in(record.inputs)
            if not record.error:  # otherwise it is a bad trial, which is refused as before
                doubt = f"could not be checked against its plug-ins, which fail now ({chains})"
                doubts.append(doubt)
            return Verdict(record, _differing(then, self._settings), doubts)
        if chains is None:
            return Verdict(record, _differing(record.inputs or {}, self._settings), doubts)
        with trying(spec):
            return self._judge_traced(spec, record, chains, doubts)

    def _judge_traced(
        self, spec: RunSpec, record: Record, chains: "ChainFactory", doubts: list[str]
    ) -> Verdict:
        if record.inputs is None:
            return self._judge_unrecorded(spec, record, chains, doubts)
        inputs = chains.inputs.contents | self._settings
        changes = _differing(record.inputs, inputs)
        if changes:
            return Verdict(record, changes, doubts)
        if record.inputs != inputs:
            record = record.model_copy(update={"inputs": inputs})
        if record.fingerprints is None:
            return self._judge_without_fingerprints(spec, record, chains, doubts)
        return _judge_fingerprints(record, chains, doubts)

    def as_refused(self, spec: RunSpec, record: Record) -> Record:
        """A new bad trial's record, with its own facts in place of those of one that trained."""
        if not _own_code(spec):
            return record
        chains = self._trace_alone(spec)
        if isinstance(chains, str):
            return record.model_copy(update={"fingerprints": {}})
        inputs = chains.inputs.contents | self._settings
        with trying(spec):
            fingerprints = _fingerprints(chains)
        return record.model_copy(update={"inputs": inputs, "fingerprints": fingerprints})

    def _judge_without_fingerprints(
        self, spec: RunSpec, record: Record, chains: "ChainFactory", doubts: list[str]
    ) -> Verdict:
        """Nothing shows whether a variable that has changed mattered to such a run, so it goes."""
        differing = _differing(record.variables, chains.inputs.variables)
        changes = [key for key in differing if _is_variable_that_may_matter(key)]
        if changes or not chains.probes:
            return Verdict(record, changes, doubts)
        if self._replayed(spec, record) == "changed":
            return Verdict(record, ["the start of its training"], doubts)
        facts = {"fingerprints": _fingerprints(chains), "variables": {}}
        return Verdict(record.model_copy(update=facts), [], doubts)

    def _replayed(self, spec: RunSpec, record: Record) -> str:
        """The first of an optimizer's runs that shows anything decides for them all."""
        from optbench.backends.jax.training.replay import replay  # it imports JAX

        key, run = (spec.workload, spec.label), (spec.run_id, record.result_hash)
        if self._replays.get(key, "unknown") == "unknown" and run not in self._tried:
            self._tried.add(run)
            self._replays[key] = replay(self._compiler(), spec, record)
        return self._replays.get(key, "unknown")

    def failed_replay(self, spec: RunSpec) -> bool:
        return self._replays.get((spec.workload, spec.label)) == "changed"

    def tell(self) -> None:
        """Name the optimizers whose runs from before fingerprints were taken on trust."""
        unproven = {label for (_, label), found in self._replays.items() if found == "unknown"}
        for label in sorted(unproven - self._assumed):
            self._assumed.add(label)
            logger.warning(
                "%s was stored before plug-ins had fingerprints, and cannot be checked here; if "
                "anything that they read has changed since, add --rerun",
                label,
            )

    def _judge_unrecorded(
        self, spec: RunSpec, record: Record, chains: "ChainFactory", doubts: list[str]
    ) -> Verdict:
        """A run of the first release counts, unless a fault of that release hit it."""
        now = chains.inputs
        changes = ["optbench's reading of the model's roles"] * chains.misled_by_plain_roles()
        changes += ["optbench's count of the vocabulary"] * chains.task.vocabulary_exceeds_outputs
        at_once = record.status == "diverged" and record.steps <= _FIRST_STEPS
        changes += ["optbench's way of calling the optimizer"] * chains.was_called_wrongly(at_once)
        changes += [
            f"optbench's choice of the module `{name}`"
            for name, text, exposed in now.modules
            if exposed and self._modules[name] - {text}
        ]
        if self._settings:
            doubt = f"has no record of {listing(list(self._settings))}, which is unusual now"
            return Verdict(record, changes, [*doubts, doubt])
        if now.contents and not changes and spec.label not in self._assumed:
            self._assumed.add(spec.label)
            logger.warning(
                "%s was stored with no record of %s; if that has changed since, add --rerun",
                *(spec.label, listing(list(now.contents))),
            )
        if changes:
            return Verdict(record, changes, doubts)
        facts = {
            "inputs": now.contents,
            "fingerprints": _fingerprints(chains),
            "shares": chains.parts.shares,
        }
        return Verdict(record.model_copy(update=facts), [], doubts)

    @cached_property
    def _modules(self) -> dict[str, set[bytes]]:
        """The sources that go by each module name, among the stored studies' plug-ins."""
        found: dict[str, set[bytes]] = collections.defaultdict(set)
        labels = set(self.neighbours.values())
        for chains in (self._trace(spec) for spec in self._with_code if spec.label in labels):
            for name, text, _ in () if isinstance(chains, str) else chains.inputs.modules:
                found[name].add(text)
        for kind in {task.data.type for task in self._plan.tasks.values()} | set(self.neighbours):
            with contextlib.suppress(InputError):  # it may be gone by now
                for file, source in plugin_sources.sources(kind).items():
                    name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                    found[name].add(source.text)
        return found

    def _trace(self, spec: RunSpec) -> "ChainFactory | str":
        """The run's optimizer on its task, or why there is none."""
        shared = spec.workload, spec.label, spec.cost_id
        if shared in self._traced:
            return self._traced[shared]
        own = (*shared, repr(spec.optimizer))
        if own not in self._traced:
            self._traced[own] = built = self._build(spec)
            # Code that branches on a number may read other files for it, or refuse it.
            if not isinstance(built, str) and built.traced:
                self._traced[shared] = built
        return self._traced[own]

    def _trace_alone(self, spec: RunSpec) -> "ChainFactory | str":
        """Likewise, with its own numbers. A PyTorch class may refuse them, and take a sibling's."""
        key = ("alone", spec.workload, spec.label, repr(spec.optimizer))
        if key not in self._traced:
            self._traced[key] = self._build(spec, alone=True)
        return self._traced[key]

    def _build(self, spec: RunSpec, alone: bool = False) -> "ChainFactory | str":
        compiler, workload = self._compiler(), self._plan.recipe.workloads[spec.workload]
        try:
            with located(workload):
                compiler.task(spec.task)
            with located(workload, "optimizers", spec.label), trying(spec):
                if alone:
                    return compiler.new_chains(spec)
                return compiler.own_chains(spec)
        except (Exception, SystemExit) as error:
            # A trial's value may be one that the optimizer refuses.
            wanted = spec.label in self._plan.labels and spec.phase == "final"
            if isinstance(error, InputError) and wanted:
                raise
            return describe_crash(error)

    def _upgrades(self, record: Record) -> list[str]:
        old = [x for x in record.versions if self._installed.get(x.library, x.number) != x.number]
        if not old:
            return []
        now = dict.fromkeys(f"{x.library} {self._installed[x.library]}" for x in old)
        then = listing([" ".join(version) for version in old])
        return [f"was trained with {then}, where this machine has {listing(list(now))}"]

    @cached_property
    def _installed(self) -> dict[str, str]:
        return installed_versions()


def lacks_fingerprints(spec: RunSpec, record: Record) -> bool:
    """Whether judging the record needs its whole curve."""
    return record.fingerprints is None and bool(_own_code(spec))


def _fingerprints(chains: "ChainFactory") -> dict[str, Fingerprint]:
    return {name: probe.fingerprint() for name, probe in chains.probes.items()}


def _judge_fingerprints(record: Record, chains: "ChainFactory", doubts: list[str]) -> Verdict:
    stored = record.fingerprints or {}
    renewed, changes = dict(stored), []
    for name, probe in chains.probes.items():
        # A bad trial that could not even be built has none.
        outcome = "changed"
        if name in stored:
            outcome = probe.compare(stored[name])
        if outcome == "same":
            renewed[name] = probe.renewed(stored[name])
        elif outcome == "changed":
            changes.append(f"what {name} computes")
        elif stored[name].program:
            doubts.append(f"has a fingerprint of {name} that only its own software can compare")
        else:
            doubts.append(
                f"has no fingerprint of {name}, which is not the same at every call, or fails on "
                "made-up problems"
            )
    if renewed != stored:
        record = record.model_copy(update={"fingerprints": renewed})
    return Verdict(record, changes, doubts)


def _is_variable_that_may_matter(key: str) -> bool:
    variable = re.fullmatch(r"the \w+'s variable `(.*)`", key)
    if not variable:
        return False
    return not is_secret_name(variable[1]) and not re.search(r"JOB_?ID$", variable[1])


def installed_versions() -> dict[str, str]:
    """Those of the libraries that every run depends on."""

    def version(name: str) -> str:
        loaded: Any = sys.modules.get(name)
        return getattr(loaded, "__version__", None) or importlib.metadata.version(name)

    return {name: version(name) for name in FOUNDATIONS}


def _own_code(spec: RunSpec) -> list[str]:
    """Those of a run's types that are neither built in nor optax's."""
    kinds = [x.type for x in (spec.task.model, *spec.task.scorers.values(), spec.optimizer)]
    return [kind for kind in kinds if plugins.planned(kind) or plugin_sources.is_pytorchs(kind)]


def _settings_in(inputs: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in inputs.items() if key.startswith(numerics.PREFIX)}


def _differing(then: dict[str, str], now: dict[str, str]) -> list[str]:
    """Of some files, a run that came from the shared tables has only the names."""
    known = {key: now.get(key, HIDDEN) if state == HIDDEN else state for key, state in then.items()}
    return [key for key in {**known, **now} if known.get(key) != now.get(key)]
