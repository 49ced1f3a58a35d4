"""Noticing that a plug-in computes something else now, whatever the cause.

Under the same software, a digest of its program decides. Other software traces other programs,
so there its results on a made-up problem decide, within a tolerance.
"""

import abc
import hashlib
import platform
import threading
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import flax
import jax
import jaxlib
import numpy as np
import optax

from optbench.backends.jax.devices.hardware import cpu_cores, cpu_facts
from optbench.common.errors import logger
from optbench.common.metrics import finite
from optbench.recipe.opened_files import watching
from optbench.store.ids import content_id
from optbench.store.records import Fingerprint

Numbers = dict[str, float]  # an optimizer's real-valued settings, by dotted key
# Some methods magnify rounding. A problem that differs in its last digits shows how much.
_NUDGE = 1e-6


class Program(NamedTuple):
    """Both digests are empty if it could not be found out."""

    exact: str = ""
    outline: str = ""


class Probe(abc.ABC):
    """One plug-in on a made-up problem. A failure is never an error: training will show it."""

    def __init__(self, numbers: Numbers) -> None:
        self._numbers = numbers
        self._programs: dict[str, Program] = {}
        self._results: dict[tuple[str, float], list[float | None]] = {}
        self._fingerprint: Fingerprint | None = None
        self._lock = threading.Lock()  # runs that share a plug-in begin side by side

    @abc.abstractmethod
    def _find_program(self, numbers: Numbers) -> Program:
        """By calling the plug-in anew."""

    @abc.abstractmethod
    def _find_results(self, numbers: Numbers, scale: float) -> list[float]:
        """Some norms, with the problem's values multiplied by `scale`."""

    def _new_program(self, numbers: Numbers) -> Program:
        try:
            return self._find_program(numbers)
        except (Exception, SystemExit):
            logger.debug("a plug-in's program was not found", exc_info=True)
            return Program()

    def _program(self, numbers: Numbers) -> Program:
        key = content_id(numbers)
        if key not in self._programs:
            self._programs[key] = self._new_program(numbers)
        return self._programs[key]

    def _results_at(self, numbers: Numbers, scale: float = 1.0) -> list[float | None]:
        key = content_id(numbers), scale
        if key not in self._results:
            try:
                found = self._find_results(numbers, scale)
            except (Exception, SystemExit):
                logger.debug("a plug-in failed on the made-up problem", exc_info=True)
                found = []
            self._results[key] = [finite(float(f"{x:.5g}")) for x in found]
        return self._results[key]

    def fingerprint(self) -> Fingerprint:
        with self._lock:
            if self._fingerprint is None:
                self._fingerprint = self._take_fingerprint()
            return self._fingerprint

    def _take_fingerprint(self) -> Fingerprint:
        exact, outline = self._program(self._numbers)
        # One that draws from NumPy's global generator is never the same twice.
        again = self._new_program(self._numbers)
        if again != (exact, outline):
            exact = ""
        if again.outline != outline:
            outline = ""
        results = []
        if exact:
            results = self._results_at(self._numbers)
        return Fingerprint(
            program=exact,
            outline=outline,
            software=_software(),
            machine=_machine(),
            numbers=self._numbers,
            results=results,
        )

    def compare(self, then: Fingerprint) -> Literal["same", "changed", "unknown"]:
        """Whether the plug-in still computes what it did when that fingerprint was taken."""
        now = self._program(then.numbers)
        if not then.program:
            comparable = then.outline and then.software == _software()
            if comparable and now.outline != then.outline:
                return "changed"
            return "unknown"
        if now.exact == then.program:
            return "same"
        same_machine = then.machine == _machine()
        if then.software == _software() and (same_machine or now.outline != then.outline):
            return "changed"
        results = self._results_at(then.numbers)
        if not results or len(results) != len(then.results):
            return "unknown"
        nudged = self._results_at(then.numbers, 1 + _NUDGE)
        if then.has_results(results, nudged or results):
            return "same"
        return "changed"

    def renewed(self, then: Fingerprint) -> Fingerprint:
        """One that was found the same, made here, so that the next change is seen exactly."""
        now = self._program(then.numbers)
        here = {"software": _software(), "machine": _machine()}
        return then.model_copy(update={"program": now.exact, "outline": now.outline, **here})


@cache
def _software() -> str:
    """All that has a part in a traced program, but for the plug-in and what it imports."""
    digest = hashlib.sha256()
    package = Path(__file__).parent.parent
    with watching(None):
        for folder in ("models", "optim", "training"):
            for path in sorted((package / folder).rglob("*.py")):
                digest.update(path.read_bytes())
    versions = [library.__version__ for library in (jax, jaxlib, optax, flax, np)]
    return content_id(versions, jax.default_backend(), digest.hexdigest())[:8]


@cache
def _machine() -> str:
    """What decides the last digits of a constant that a plug-in computes."""
    processor = [cpu_facts().get(key) for key in ("model name", "flags")]
    device = jax.local_devices()[0].device_kind
    return content_id(platform.machine(), processor, cpu_cores(), device)[:8]
