"""A backend whose runs are a formula, for tests that are not about training. It needs no JAX."""

import contextlib
import math
import random

from optbench.backends.control import StoppedError
from optbench.backends.interface import Backend
from optbench.backends.jobs import Resources, Timing, Worker
from optbench.backends.lengths import lasting, steps_of
from optbench.store.ids import content_id
from optbench.store.records import Record
from optbench.store.spec import TaskSpec

DEVICE = "Fake CPU, 4 cores"
FACTS = {"device": [DEVICE], "devices": 1, "placement": "single", "parameters": 610, "inputs": {}}
FACTS |= {"versions": [("fake", "1.0")], "fingerprints": {}, "state_bytes": 4880}


def traits(spec):
    """An optimizer's best rate, its loss there, and its seconds per step. All follow its type."""
    draw = random.Random(spec.optimizer.type)
    return 10 ** draw.uniform(-2.3, -1.3), draw.uniform(0.2, 0.8), draw.uniform(1e-3, 2e-3)


def evaluation(spec, step):
    """The loss falls from 2.3, and most at the best rate. A huge rate diverges."""
    best_rate, floor, seconds = traits(spec)
    rate, batch = spec.optimizer.learning_rate, spec.task.train.batch_size
    row = {"step": step, "examples": step * batch, "wall_seconds": step * seconds}
    if step and rate > 1000 * best_rate:
        return row | {"val_loss": None}
    speed = math.exp(-(math.log10(max(rate, 1e-12) / best_rate) ** 2))
    noise = random.Random(f"{spec.run_id} {step}").gauss(0, 0.005) if step else 0
    loss = 2.3 - (2.3 - floor) * speed * step / (step + 5) + noise
    if step:
        row |= {"learning_rate": rate, "grad_norm": loss / 2, "train_loss": 0.95 * loss}
    return row | {"val_loss": loss, "val_accuracy": 1 - 0.39 * loss}


class FakeWorker(Worker):
    def __init__(self, options):
        self.options = options

    def resources(self, phase_size):
        return Resources(DEVICE, slots=self.options.jobs or 4)

    def train(self, job, lane, folder, control):
        for spec in job.specs:
            with control.unsaved_work():
                record = self.record(spec, control)
                folder.run(spec.run_id).finish(record, None)
            yield spec, record

    def record(self, spec, control):
        """Override or patch this to hold a run, or to give it another outcome."""
        total, rows, status = spec.task.steps, [], "finished"
        for step in [*range(0, total, spec.task.train.eval_interval(total)), total]:
            if control.stopping:
                raise StoppedError
            rows.append(evaluation(spec, step))
            control.advanced(spec.run_id, step, rows[-1].get("train_loss"))
            if rows[-1]["val_loss"] is None:
                status = "diverged"
                break
        if status == "finished" and spec.phase == "final":
            rows[-1] |= {f"test_{name}": rows[-1][f"val_{name}"] for name in ("loss", "accuracy")}
        costs = {"wall_seconds": rows[-1]["wall_seconds"], "gradient_evaluations": step}
        return Record(status=status, steps=step, metrics=rows, **costs, **FACTS)

    def time(self, job, lane, control):
        return Timing([traits(spec)[2] for spec in job.specs], DEVICE)


class FakeBackend(Backend):
    timing_method = "Seconds are a formula for {device}."
    seed_fixes = ("initial parameters", "batches")

    @classmethod
    def accepts(cls, recipe):
        return True

    def task(self, workload):
        parts = {"data": workload.data, "model": workload.model, "loss": workload.loss}
        lengths = {"steps", "epochs", "examples", "seconds", "eval_every"}
        settings = {name: part.model_dump() for name, part in parts.items()}
        family = content_id(settings, workload.train.model_dump(exclude=lengths))
        facts = {"train": workload.train, "selection": workload.selection, "steps_per_epoch": 80}
        task = TaskSpec(id="", family=family, fingerprint="fake", steps=1, **parts, **facts)
        return lasting(workload, task, steps_of(workload, task, lambda: FACTS["parameters"]))

    def workload_details(self, task):
        return {"parameters": FACTS["parameters"], "train_examples": 80 * task.train.batch_size}

    def worker(self, options):
        return contextlib.nullcontext(FakeWorker(options))
