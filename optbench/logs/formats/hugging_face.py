"""The trainer_state.json of Hugging Face's Trainer."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from optbench.common.errors import InputError
from optbench.common.warnings import warn
from optbench.logs.formats.interface import Format
from optbench.logs.formats.json_lines import DECODER, table_of
from optbench.logs.formats.trainer_table import runs_in
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import LoggedRun
from optbench.logs.sheet import sheet_of

_NAME = "trainer_state.json"
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")


def _folder(path: Path) -> Path:
    if _CHECKPOINT.fullmatch(path.parent.name):
        return path.parent.parent
    return path.parent


def _read(file: LogFile) -> Iterator[LoggedRun]:
    """Each checkpoint holds an earlier copy, so only the state that got furthest is read."""
    folder = _folder(file.path)
    saved = {}
    for path in folder.glob(f"checkpoint-*/{_NAME}"):
        checkpoint = _CHECKPOINT.fullmatch(path.parent.name)
        if checkpoint and path in file.among:
            saved[int(checkpoint[1])] = path
    latest = saved.get(max(saved, default=0))
    if file.path.parent != folder and (file.path != latest or folder / _NAME in file.among):
        return
    checkpoints = [replace(file, path=saved[step]) for step in sorted(saved)]
    if file.path.parent == folder:
        state = _continued(_state(file), checkpoints[-1:])
    else:
        state = _last_of(checkpoints)
    runs = [LoggedRun(folder, {})]
    records = dict(enumerate(_during_training(state.history), 1))
    if records:
        sheet = sheet_of(state.file, table_of(records), delimiter=None)
        runs = list(runs_in(state.file, sheet))
    for run in runs:
        run.place = folder
        run.settings = state.trial
        run.finished = state.finished and bool(records)
        run.has_patience = bool(state.early_stopping)
        run.out_of_patience = run.has_patience and state.finished and state.step < state.planned
        yield run


class _State(NamedTuple):
    file: LogFile
    history: list[dict[str, Any]]
    step: float
    planned: float
    trial: dict[str, str]  # the settings that a hyperparameter search gave it
    early_stopping: list[bool]  # for each such callback, whether its patience was used up

    @property
    def finished(self) -> bool:
        """Only a state that is saved after training has the closing record."""
        closed = any("train_runtime" in record for record in self.history)
        return closed or self.step >= self.planned or any(self.early_stopping)


def _state(file: LogFile) -> _State:
    try:
        state = dict(DECODER.decode(file.text()))
        history = [dict(record) for record in state["log_history"]]
        _mark_lost_losses(history)
        step = float(state.get("global_step") or 0)
        planned = float(state.get("max_steps") or 0)
        trial = {name: str(value) for name, value in dict(state.get("trial_params") or {}).items()}
        return _State(file, history, step, planned, trial, _early_stopping(state))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise file.refusal(
            "is not JSON with a `log_history`", "save it again", getattr(error, "lineno", None)
        ) from None


def _early_stopping(state: dict[str, Any]) -> list[bool]:
    used_up = []
    for saved in dict(state.get("stateful_callbacks") or {}).values():
        if not isinstance(saved, list):
            saved = [saved]
        for callback in saved:
            own = dict(callback)
            patience = dict(own.get("args") or {}).get("early_stopping_patience")
            waited = dict(own.get("attributes") or {}).get("early_stopping_patience_counter", 0)
            if patience is not None:
                used_up.append(float(waited) >= max(float(patience), 1))
    return used_up


def _continued(state: _State, checkpoints: list[LogFile]) -> _State:
    """The run's own state, unless it was resumed and a checkpoint got further."""
    for file in checkpoints:
        if int(file.path.parent.name.removeprefix("checkpoint-")) > state.step:
            later = _state(file)
            if _continues(later, state):
                return later
            _leave_out(later, state)
    return state


def _last_of(checkpoints: list[LogFile]) -> _State:
    """The last checkpoint. If they are of several attempts, that of the first that finished.

    A longer attempt would have overwritten a shorter one's checkpoints, so the shorter is newer.
    """
    last = _state(checkpoints[-1])
    try:
        if len(checkpoints) == 1 or _continues(last, _state(checkpoints[0])):
            return last
        states = [_state(file) for file in checkpoints]
    except InputError:  # an earlier copy is not needed
        return last
    ends = [state for state, later in pairwise(states) if not _continues(later, state)]
    ends.append(states[-1])
    kept = next((state for state in ends if state.finished), ends[-1])
    for state in ends:
        if state is not kept:
            _leave_out(state, kept)
    return kept


def _continues(later: _State, earlier: _State) -> bool:
    """A resumed run copies its history, so it has every loss that the earlier state has."""
    return _losses(earlier) <= _losses(later)


def _losses(state: _State) -> set[tuple[str, str, str]]:
    """The step, name and value of each loss that was logged during training."""
    losses = set()
    for record in state.history:
        if "train_runtime" in record:
            break
        for name, value in record.items():
            if name.endswith("loss") and record.get("step"):
                losses.add((str(record["step"]), name, str(value)))
    return losses


def _leave_out(state: _State, kept: _State) -> None:
    warn(
        "left_out",
        f"Left out {state.file.path.parent}, which is from another attempt than {kept.file.path}: "
        "their losses differ. Remove the one that should not count.",
    )


def _mark_lost_losses(history: list[dict[str, Any]]) -> None:
    """The Trainer leaves NaN out of its running loss, so a diverged run logs exactly zero."""
    before = math.inf
    for record in history:
        if "loss" not in record:
            continue
        # Older releases log no gradient norm, and a small loss is rounded to zero too.
        if "grad_norm" in record:
            lost = record["grad_norm"] == math.inf
        else:
            lost = before > 0.01
        if lost and record["loss"] == 0:
            record["loss"] = math.inf
        before = record["loss"]


def _during_training(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Leave out the closing record, whose `train_loss` is a whole-run mean, and the best model.

    Under `load_best_model_at_end`, an evaluation after that record repeats an earlier one.
    """
    kept: list[dict[str, Any]] = []
    closed = False
    for record in history:
        if "train_runtime" in record:
            closed = True
            continue
        if "loss" in record:  # training went on
            closed = False
        if not (closed and any(_shares_a_loss(record, earlier) for earlier in kept)):
            kept.append(record)
    return kept


def _shares_a_loss(record: dict[str, Any], earlier: dict[str, Any]) -> bool:
    for name, value in record.items():
        before = earlier.get(name)
        if name.endswith("_loss") and isinstance(value, float) and isinstance(before, float):
            if math.isclose(value, before, rel_tol=1e-7):
                return True
    return False


FORMAT = Format("Hugging Face's Trainer", lambda file: file.path.name == _NAME, _read, _folder)
