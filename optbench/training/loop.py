"""Run or resume one run: train, evaluate, checkpoint, and store the result."""

import time

from optbench.devices.placement import Placement
from optbench.errors import StorageError, describe_crash, logger
from optbench.store.records import Evaluation, Record, is_settled
from optbench.store.run_folder import RunFolder
from optbench.training.compiler import Compiler
from optbench.training.control import Control, StoppedError
from optbench.training.recording import evaluate, inputs_of, record_of, running_mean
from optbench.training.run import Run, named_arrays
from optbench.training.spec import RunSpec

# A call this long hides the dispatch, and still lets Ctrl-C be answered promptly.
_SECONDS_PER_CALL = 0.5


def train(
    spec: RunSpec,
    compiler: Compiler,
    placement: Placement,
    folder: RunFolder | None,
    control: Control,
) -> Record:
    """Train to the end, or save and raise `StoppedError`. Hosts that do not write have no folder.

    A crash becomes the run's status, and the next command retries it.
    """
    try:
        with placement.together():
            compiled = compiler.step(spec, placement)
        run = Run(spec, compiled)
        earlier = _resume(run, folder)
        rows = list(earlier.metrics) if earlier else [evaluate(run)]
        run.prepare()
        with control.unsaved_work():
            return _complete(run, rows, earlier, folder, control)
    except (StorageError, StoppedError):
        raise
    except (Exception, SystemExit) as error:
        record = Record.failure(describe_crash(error))
    with control.unsaved_work():
        if folder and not control.stopping and not is_settled(folder.record(quiet=True)):
            folder.save_record(record)
    return record


def _resume(run: Run, folder: RunFolder | None) -> Record | None:
    checkpoint = run.placement.share(folder and folder.checkpoint())
    if checkpoint is None:
        return None
    arrays, earlier = checkpoint
    # The first host decides, since all must take the same steps.
    _, changed, _ = run.placement.agree(0, earlier.inputs not in (None, inputs_of(run)), False)
    if changed or not run.restore(arrays):
        logger.warning("run %s: its checkpoint no longer fits; it starts again", run.spec.run_id)
        return None
    run.seconds = earlier.wall_seconds
    return earlier


def _complete(
    run: Run,
    rows: list[Evaluation],
    earlier: Record | None,
    folder: RunFolder | None,
    control: Control,
) -> Record:
    placement, total = run.placement, run.spec.task.steps
    every = run.spec.task.train.eval_interval(total)
    saved_at, saved_step, pace = time.monotonic(), run.step, 1
    while run.step < total and rows[-1]["val_loss"] is not None:
        due = time.monotonic() - saved_at >= control.checkpoint_seconds
        pace, due, stop = placement.agree(pace, due, control.stopping)
        if (due or stop) and run.step > saved_step:
            arrays = run.checkpoint()
            with placement.together():
                if folder:
                    folder.save_checkpoint(arrays, record_of(run, "unfinished", rows, earlier))
            saved_at, saved_step = time.monotonic(), run.step
        if stop:
            raise StoppedError
        before = run.seconds
        count = run.advance(total, every, pace)
        pace = max(int(_SECONDS_PER_CALL * count / (run.seconds - before)), 1)
        if run.tally.diverged or run.step == total or run.step % every == 0:
            rows.append(evaluate(run))
        control.advanced(run.spec.run_id, run.step, running_mean(run, run.tally.loss_sum))
    diverged = rows[-1]["val_loss"] is None
    record = record_of(run, "diverged" if diverged else "finished", rows, earlier)
    keep = run.spec.phase == "final" and not diverged
    weights = named_arrays(placement.get(run.readout()[0])) if keep else None
    if folder:
        folder.finish(record, weights)
    return record
