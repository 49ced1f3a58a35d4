"""Run or resume one run: train, evaluate, checkpoint, and store the result."""

import logging
import math
import time
from typing import Any

import jax
import numpy as np

from optbench.optim.groups import tensor_paths
from optbench.store.run_folder import Record, RunFolder
from optbench.store.tables import METRIC_COLUMNS
from optbench.training.job import Control, Job, StoppedError
from optbench.training.method import tree_bytes
from optbench.training.program import Knobs, Program
from optbench.training.provenance import provenance
from optbench.training.step import Tally, TrainState

# A call this long hides the dispatch, and still lets Ctrl-C be answered promptly.
_SECONDS_PER_CALL = 0.5

logger = logging.getLogger("optbench")


def named_arrays(tree: Any) -> dict[str, np.ndarray]:
    return dict(zip(tensor_paths(tree), jax.tree.leaves(tree), strict=True))


def _finite_or_none(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


class Run:
    """One run's progress. `folder` is None on the hosts that do not write."""

    def __init__(self, job: Job, program: Program, knobs: Knobs, folder: RunFolder | None) -> None:
        self._job, self._program, self._knobs, self._folder = job, program, knobs, folder
        self._placement, self._shared = program.placement, program.shared
        self._total = job.task.steps
        self._eval_every = job.task.train.eval_interval(self._total)
        self._rows: list[dict[str, Any]] = []
        self._seconds = 0.0
        self._earlier: Record = {}
        self.state: TrainState = program.start(knobs)
        self._state_bytes = tree_bytes(self.state.opt_state.inner)
        if self._placement.axis:
            self._state_bytes //= self._placement.replicas
        self._restore()
        self._tally: Tally = self._placement.get(self.state.tally)
        self._weights: Any = None

    @property
    def _step(self) -> int:
        return int(self._tally.step)

    def _restore(self) -> None:
        checkpoint = self._placement.share(self._folder and self._folder.checkpoint())
        if checkpoint is None:
            return
        arrays, record = checkpoint
        fresh = self._placement.get(self.state)
        layouts = [
            [(name, array.shape, array.dtype) for name, array in named.items()]
            for named in (arrays, named_arrays(fresh))
        ]
        if layouts[0] != layouts[1]:
            logger.warning(
                "run %s: its checkpoint no longer fits; it starts again", self._job.run_id
            )
            return
        self.state = self._placement.put(
            jax.tree.unflatten(jax.tree.structure(fresh), arrays.values())
        )
        self._rows, self._seconds = record["metrics"], record["wall_seconds"]
        self._earlier = record

    def complete(self, control: Control) -> Record:
        """Train to the end, or save and raise `StoppedError`."""
        if not self._rows:
            self._evaluate()
        self._program.prepare(self.state, self._knobs)
        with control.unsaved_work():
            self._train(control)
            record = self._record("diverged" if self._diverged else "finished")
            keep = self._job.final and not self._diverged
            weights = named_arrays(self._placement.get(self._weights)) if keep else None
            if self._folder:
                self._folder.finish(record, weights)
        return record

    @property
    def _diverged(self) -> bool:
        return self._rows[-1]["val_loss"] is None

    def _train(self, control: Control) -> None:
        batches, limit = self._shared.batches(self._job.seed), self._shared.steps_per_call
        saved_at, saved_step, pace = time.monotonic(), self._step, 1
        ahead: tuple[int, Any] | None = None
        while self._step < self._total and not self._diverged:
            due = time.monotonic() - saved_at >= control.checkpoint_seconds
            pace, due, stop = self._placement.agree(pace, due, control.stopping)
            if (due or stop) and self._step > saved_step:
                self._save()
                saved_at, saved_step = time.monotonic(), self._step
            if stop:
                raise StoppedError

            def load(start: int, pace: int = pace) -> tuple[int, Any]:
                until = min(self._total, (start // self._eval_every + 1) * self._eval_every)
                count = min(pace, until - start)
                return count, self._shared.feed(batches, start, count)

            began = time.perf_counter()
            count, fed = ahead or load(self._step)
            fresh, end = self._step == self._rows[-1]["step"], self._step + count
            self.state = self._program.advance(self.state, self._knobs, fed, count, fresh)
            # An accelerator is busy by now, so its next batches cost no time.
            ahead = load(end) if end < self._total else None
            self._tally = self._placement.get(self.state.tally)
            elapsed = time.perf_counter() - began
            self._seconds += elapsed
            pace = int(np.clip(_SECONDS_PER_CALL * count / elapsed, 1, limit))
            if self._tally.diverged or end == self._total or end % self._eval_every == 0:
                self._evaluate()
            control.advanced(self._job.run_id, self._step, self._mean("loss_sum"))

    def _mean(self, name: str) -> float | None:
        applied = int(self._tally.applied)
        if not applied or self._tally.diverged:
            return None
        return _finite_or_none(float(getattr(self._tally, name)) / applied)

    def _evaluate(self) -> None:
        row = {
            "step": self._step,
            "examples": self._step * self._job.task.train.batch_size,
            "wall_seconds": self._seconds,
            "learning_rate": _finite_or_none(self._tally.learning_rate) if self._step else None,
            "grad_norm": self._mean("grad_norm_sum"),
            "train_loss": self._mean("loss_sum"),
            "val_loss": None,
        }
        if not self._tally.diverged:
            weights, diagnostics = self._program.readout(self.state, self._knobs, self._job.seed)
            scores = self._shared.evaluator.validate(weights)
            if self._step == self._total and self._job.final:
                scores |= self._shared.evaluator.test(weights)
                self._weights = weights
            if math.isfinite(scores["val_loss"]):
                # A diagnostic may not take the place of a measurement.
                taken = {*METRIC_COLUMNS, *scores}
                own = {f"optimizer_{k}" if k in taken else k: v for k, v in diagnostics.items()}
                reported = {**scores, **(own if self._step else {})}
                row |= {name: _finite_or_none(value) for name, value in reported.items()}
        self._rows.append(row)

    def _save(self) -> None:
        arrays = named_arrays(self._placement.get(self.state))
        with self._placement.together():
            if self._folder:
                self._folder.save_checkpoint(arrays, self._record("unfinished"))

    def _record(self, status: str) -> Record:
        program = self._program
        count = program.outline.optimizer.gradient_evaluations
        # Passes that an optimizer makes without declaring them cannot be counted.
        evaluations = None if program.probe.calls else self._step
        exceptions = list(program.outline.exceptions)
        if "device_mean" in program.probe.calls:
            devices = self._placement.replicas if self._placement.axis else 1
            exceptions.append(f"depends on the number of devices in a run, here {devices}")
        return {
            "status": status,
            "steps": self._step,
            "wall_seconds": self._seconds,
            "gradient_evaluations": float(count(self._step)) if count else evaluations,
            "skipped_steps": int(self._tally.skipped),
            "parameters": sum(math.prod(x.shape) for x in jax.tree.leaves(program.task.shapes)),
            "state_bytes": self._state_bytes,
            "peak_memory_bytes": program.steps.peak_bytes,
            "exceptions": exceptions,
            **provenance(self._placement, self._earlier),
            "job": self._job.model_dump(),
            "metrics": self._rows,
        }
