"""`optbench compare` on a folder of 1,000 runs with 1,000 evaluations each, in each format."""

import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import OPTBENCH, Figure, command, elsewhere

OPTIMIZERS, SEEDS, EVALUATIONS = 10, 100, 1000
Rows = list[tuple[int, float, float]]  # the step, the training loss and the validation loss


def _lightning(run: Path, rows: Rows) -> None:
    lines = (f",0.001,{i},,\n0,,{i},{a},\n0,,{i},,{b}\n" for i, a, b in rows)
    (run / "metrics.csv").write_text("epoch,lr-Adam,step,train_loss,val_loss\n" + "".join(lines))
    (run / "hparams.yaml").write_text(f"optimizer: {run.parent.name}\nlr: 0.001\n")


def _keras(run: Path, rows: Rows) -> None:
    lines = (f"{i},{a},{b}\r\n" for i, a, b in rows)
    (run / "history.csv").write_text("epoch,loss,val_loss\r\n" + "".join(lines))


def _trainer(run: Path, rows: Rows) -> None:
    pairs = (({"loss": a, "step": i}, {"eval_loss": b, "step": i}) for i, a, b in rows)
    history = [record for pair in pairs for record in pair]
    (run / "trainer_state.json").write_text(json.dumps({"log_history": history}, indent=2))


def _json_lines(run: Path, rows: Rows) -> None:
    records = ({"step": i, "train_loss": a, "val_loss": b} for i, a, b in rows)
    (run / "log.txt").write_text("".join(json.dumps(record) + "\n" for record in records))


def _nanogpt(run: Path, rows: Rows) -> None:
    lines = (f"step:{i}/{rows[-1][0]} val_loss:{b:.4f} train_time:{i}ms\n" for i, _, b in rows)
    run.with_suffix(".txt").write_text("".join(lines))


def _mlflow(run: Path, rows: Rows) -> None:
    (run / "metrics").mkdir()
    (run / "meta.yaml").write_text(f"run_name: {run.parent.name}_{run.name}\n")
    for column, name in enumerate(("train_loss", "val_loss"), 1):
        lines = (f"1800000000000 {row[column]} {row[0]}\n" for row in rows)
        (run / "metrics" / name).write_text("".join(lines))


def _tensorboard(run: Path, rows: Rows) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with (run / "events.out.tfevents.1800000000.host").open("wb") as file:
        writer = RecordWriter(file)
        for step, *losses in rows:
            for tag, loss in zip(("train/loss", "val/loss"), losses, strict=True):
                event = Event(step=step, wall_time=1.8e9)
                event.summary.value.add(tag=tag, simple_value=loss)
                writer.write(event.SerializeToString())


WRITERS: dict[str, Callable[[Path, Rows], None]] = {
    "Lightning": _lightning,
    "Keras": _keras,
    "Hugging Face's Trainer": _trainer,
    "JSON lines": _json_lines,
    "modded-nanogpt": _nanogpt,
    "MLflow": _mlflow,
    "TensorBoard": _tensorboard,
}


def write(tool: str, folder: Path) -> None:
    random, steps = np.random.default_rng(0), 10 * np.arange(1, EVALUATIONS + 1)
    for optimizer, seed in np.ndindex(OPTIMIZERS, SEEDS):
        run = folder / f"rule{optimizer}" / f"seed{seed}"
        run.mkdir(parents=True)
        losses = 2 + optimizer / 100 + 10 / steps + random.normal(0, 0.01, (2, EVALUATIONS))
        WRITERS[tool](run, list(zip(steps.tolist(), *losses.tolist(), strict=True)))


def folders(rounds: int) -> Iterator[Figure]:
    for tool in WRITERS:
        with tempfile.TemporaryDirectory() as folder:
            elsewhere(write, tool, Path(folder))
            seconds, peak = command(*OPTBENCH, "compare", folder)
        yield Figure(f"compare, 1,000 runs of {tool}", seconds, "s", floor=30)
        yield Figure(f"its peak memory, {tool}", peak, "MB", floor=1500)
