"""The trainer_state.json of Hugging Face's Trainer."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from optbench.sources.formats.interface import Format, LogFile, LoggedRun
from optbench.sources.formats.json_lines import DECODER, table_of
from optbench.sources.formats.table import runs_in, sheet_of

_NAME = "trainer_state.json"
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")


def _folder(path: Path) -> Path:
    return path.parent.parent if _CHECKPOINT.fullmatch(path.parent.name) else path.parent


def _read(file: LogFile) -> Iterator[LoggedRun]:
    """Each checkpoint holds an earlier copy, so only the state that got furthest is read."""
    folder = _folder(file.path)
    saved = {
        int(number[1]): path
        for path in folder.glob(f"checkpoint-*/{_NAME}")
        if path in file.among and (number := _CHECKPOINT.fullmatch(path.parent.name))
    }
    latest = saved.get(max(saved, default=0))
    if file.path.parent != folder and (file.path != latest or folder / _NAME in file.among):
        return
    state = _state(file)
    if latest and latest != file.path and max(saved) > state.step:
        state = _state(file := replace(file, path=latest))
    if records := dict(enumerate(_during_training(state.history), 1)):
        # Early stopping ends a run before its last step, and still writes the closing record.
        finished = state.step >= state.planned or any("train_runtime" in x for x in state.history)
        for run in runs_in(file, sheet_of(file, table_of(records), delimiter=None)):
            yield replace(run, place=folder, settings=state.trial, finished=finished)


class _State(NamedTuple):
    history: list[dict[str, Any]]
    step: float
    planned: float
    trial: dict[str, str]  # the settings that a hyperparameter search gave it


def _state(file: LogFile) -> _State:
    try:
        state = dict(DECODER.decode(file.text()))
        history = [dict(record) for record in state["log_history"]]
        _mark_lost_losses(history)
        steps = (float(state.get(name) or 0) for name in ("global_step", "max_steps"))
        trial = {name: str(x) for name, x in dict(state.get("trial_params") or {}).items()}
        return _State(history, next(steps), next(steps), trial)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise file.refusal(
            "is not JSON with a `log_history`", "save it again", getattr(error, "lineno", None)
        ) from None


def _mark_lost_losses(history: list[dict[str, Any]]) -> None:
    """The Trainer leaves NaN out of its running loss, so a diverged run logs exactly zero."""
    before = math.inf
    for record in (record for record in history if "loss" in record):
        # Older releases log no gradient norm, and a small loss is rounded to zero too.
        lost = record["grad_norm"] == math.inf if "grad_norm" in record else before > 0.01
        before = record["loss"] = math.inf if lost and record["loss"] == 0 else record["loss"]


def _during_training(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leave out the closing record, whose `train_loss` is a whole-run mean, and the best model.

    Under `load_best_model_at_end`, an evaluation after that record repeats an earlier one.
    """
    kept: list[dict[str, Any]] = []
    closed = False
    for record in history:
        closed = "train_runtime" in record or (closed and "loss" not in record)
        if "train_runtime" not in record and not (closed and any(_same(record, x) for x in kept)):
            kept.append(record)
    return kept


def _same(record: dict[str, Any], earlier: dict[str, Any]) -> bool:
    pairs = [(x, earlier.get(name)) for name, x in record.items() if name.endswith("_loss")]
    return any(
        isinstance(a, float) and isinstance(b, float) and math.isclose(a, b, rel_tol=1e-7)
        for a, b in pairs
    )


FORMAT = Format("Hugging Face's Trainer", lambda file: file.path.name == _NAME, _read, _folder)
