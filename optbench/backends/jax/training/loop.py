"""Run or resume some runs together: train, evaluate, checkpoint, and store the results."""

import time
from collections.abc import Iterator, Sequence

from optbench.backends.control import Control, StoppedError
from optbench.backends.faults import SuspectedRefusal, may_pass
from optbench.backends.jax.devices.placement import Placement
from optbench.backends.jax.devices.stacked import Stacked
from optbench.backends.jax.training import memory
from optbench.backends.jax.training.compiler import Compiler
from optbench.backends.jax.training.recording import (
    evaluate,
    fingerprints_of,
    has_changed,
    record_of,
    running_mean,
)
from optbench.backends.jax.training.selection import Best, parted
from optbench.backends.jax.training.stack import Run
from optbench.backends.jax.training.start import start_stack
from optbench.backends.jax.training.update_size import UpdateSize
from optbench.backends.running import Work, name_of, running
from optbench.common.errors import StorageError, describe_crash, logger
from optbench.common.metrics import finite
from optbench.store.arrays import Arrays
from optbench.store.records import Evaluation, Record, Status, is_settled, row_at
from optbench.store.spec import RunSpec
from optbench.store.study_folder import StudyFolder

# A call this long hides the dispatch, and still lets Ctrl-C be answered promptly.
_SECONDS_PER_CALL = 0.5

Ended = Iterator[tuple[RunSpec, Record]]


def train(
    specs: Sequence[RunSpec],
    width: int,
    compiler: Compiler,
    placement: Placement,
    folder: StudyFolder | None,
    control: Control,
) -> Ended:
    """Yield each run as it ends, or save them and raise `StoppedError`.

    With a `width` above 1 they are stacked. Hosts that do not write have no folder. A crash
    becomes a run's status, and the next command retries it.
    """
    left = {spec.run_id: spec for spec in specs}
    try:
        with running(name_of(specs), specs[0].optimizer.type) as work:
            ended = _Training(specs, width, compiler, placement, folder).complete(control, work)
            for spec, record in ended:
                yield left.pop(spec.run_id), record
        return
    except (StorageError, StoppedError):
        raise
    except (Exception, SystemExit) as error:
        crash = describe_crash(error)
        kind: type[Record] = SuspectedRefusal
        if may_pass(error):
            kind = Record
    if width > 1:
        # The fault may be the stack's, or one run's, and must not fail the others.
        logger.warning(
            "%s's runs go one at a time, as their stack failed: %s", specs[0].label, crash
        )
        for spec in left.values():
            yield from train([spec], 1, compiler, placement, folder, control)
        return
    record = kind.failure(crash)
    own = folder and folder.run(specs[0].run_id)
    with control.unsaved_work():
        if own and not control.stopping and not is_settled(own.record(quiet=True)):
            own.save_record(record)
    yield specs[0], record


class _Training:
    """A stack, with what has been written down about each of its runs."""

    def __init__(
        self,
        specs: Sequence[RunSpec],
        width: int,
        compiler: Compiler,
        placement: Placement,
        folder: StudyFolder | None,
    ) -> None:
        # A stacked run's record has the memory of a run alone, like its seconds.
        self._alone = memory.fit(compiler, specs[0], placement)
        self._folder = folder
        compiled = self._alone.compiled
        if width > 1:
            compiled = compiler.step(specs[0], Stacked(placement, width), compiled.recompute)
        stack = start_stack(specs, compiled)
        self._stack = stack
        fingerprints_of(stack)  # now, since what the plug-ins read may change during the run
        self._best = {run: Best(run.spec) for run in stack.runs}
        self._sizer = None
        if specs[0].stop and specs[0].stop.update_sizes:
            self._sizer = UpdateSize(stack)
        self._earlier = self._resume()
        self._update_sizes = {run: record.update_size for run, record in self._earlier.items()}
        self._rows: dict[Run, list[Evaluation]] = {run: [] for run in stack.runs}
        for run, record in self._earlier.items():
            for row in record.metrics:
                self._rows[run].append(row)
                self._best[run].improves(row)
        began = time.monotonic()
        self._evaluate([run for run in stack.runs if run not in self._earlier])
        self._first_evaluation_seconds = time.monotonic() - began
        stack.prepare()

    def _resume(self) -> dict[Run, Record]:
        """Restore each run that has a checkpoint which still holds, and return their records."""
        stack = self._stack
        placement = stack.placement
        states = {}
        records = {}
        for run in stack.runs:
            with placement.together():  # a bucket may fail to give it
                stored = self._folder and self._folder.run(run.spec.run_id).checkpoint()
            checkpoint = placement.share(stored)
            if not checkpoint:
                continue
            arrays, records[run] = checkpoint
            # The first host decides, since all must take the same steps.
            _, changed, _ = placement.agree(0, has_changed(stack, records[run]), False)
            if not changed:
                states[run], self._best[run].weights = parted(arrays)
        restored = []
        if states:
            restored = stack.restore(states)
        for run in records.keys() - restored:
            logger.warning(
                "run %s: its checkpoint no longer fits; it starts again", run.spec.run_id
            )
        for run in restored:
            run.seconds = records[run].wall_seconds
        return {run: records[run] for run in restored}

    def _evaluate(self, runs: list[Run]) -> None:
        """Add a row for each of these runs, and keep the weights of those that need their best."""
        rows, variables = evaluate(self._stack, runs)
        improved = []
        for run, row in zip(runs, rows, strict=True):
            self._rows[run].append(row)
            if self._best[run].improves(row) and self._best[run].keeps_weights:
                improved.append(run)
        if not improved:
            return
        weights = self._stack.on_host(variables)
        for run in improved:
            self._best[run].weights = weights[run.row]

    def _record(self, run: Run, status: Status) -> Record:
        rows = self._rows[run]
        earlier = self._earlier.get(run)
        selected = None
        if status == "finished":
            selected = self._best[run].selected_step
        record = record_of(self._stack, self._alone, run, status, rows, earlier, selected)
        update_size = self._update_sizes.get(run)
        if update_size is None:
            return record
        return record.model_copy(update={"update_size": update_size})

    def _save(self, runs: list[Run]) -> None:
        checkpoints = self._stack.checkpoints()
        with self._stack.placement.together():
            for run in runs:
                own = self._folder and self._folder.run(run.spec.run_id)
                if own:
                    arrays = self._best[run].added_to(checkpoints[run.row])
                    own.save_checkpoint(arrays, self._record(run, "unfinished"))

    def _test(self, runs: list[Run]) -> list[Arrays]:
        """Score the test split, in the rows of the weights that count, and return those."""
        stack = self._stack
        best = self._best
        if best[runs[0]].keeps_weights:
            variables = stack.on_devices({run: best[run].weights for run in runs})
        else:
            variables = stack.readout()[0]
        scores = stack.compiled.shared.evaluator.test(variables)
        for run in runs:
            row = row_at(self._rows[run], best[run].selected_step)
            row |= {name: finite(value) for name, value in scores[run.row].items()}
        return stack.on_host(variables)

    def _has_wrong_size(self, run: Run) -> bool:
        size = self._update_sizes.get(run)
        if size is None or not (run.spec.stop and run.spec.stop.update_sizes):
            return False
        smallest, largest = run.spec.stop.update_sizes
        return not smallest <= size <= largest

    def _advance(self, total: int, every: int, most_steps: int) -> int:
        """Take one call's steps, and return how many. A call ends where updates are measured."""
        stack = self._stack
        run = stack.runs[0]
        if self._sizer is None or not run.step < self._sizer.steps < total:
            return stack.advance(total, every, most_steps)
        count = stack.advance(self._sizer.steps, every, most_steps)
        if run.step == self._sizer.steps and not run.tally.diverged:
            self._update_sizes[run] = self._sizer.measure()
            self._sizer = None
        return count

    def _settle(self, control: Control, work: Work) -> Ended:
        """Store the runs that have reached their last step, or that end before it."""
        statuses: dict[Run, Status] = {}
        for run in self._stack.runs:
            if run.ended:
                continue
            if self._rows[run][-1]["val_loss"] is None:
                statuses[run] = "diverged"
            elif run.step == run.spec.task.steps or self._best[run].out_of_patience:
                statuses[run] = "finished"
            elif self._best[run].is_hopeless_at(run.step) or self._has_wrong_size(run):
                statuses[run] = "stopped"
        finished = [run for run, status in statuses.items() if status == "finished"]
        finals = [run for run in finished if run.spec.phase == "final"]
        weights = {}
        if finals:
            by_row = self._test(finals)
            weights = {run: by_row[run.row] for run in finals}
        for run, status in statuses.items():
            record = self._record(run, status)
            if self._folder:
                own = self._folder.run(run.spec.run_id)
                with control.saving(work):
                    own.finish(record, weights.get(run))
            run.ended = True
            yield run.spec, record

    def complete(self, control: Control, work: Work) -> Ended:
        """Train, with evaluations and checkpoints on the way, and yield each run as it ends."""
        stack = self._stack
        task = stack.compiled.task.spec
        total = task.steps
        every = task.train.eval_interval(task.steps)
        saved_at = time.monotonic()
        unsaved = False
        most_steps = 1  # in the next call
        work.heard = time.monotonic()
        work.longest = self._first_evaluation_seconds
        with control.unsaved_work():
            yield from self._settle(control, work)
            while going := stack.going(total):
                due = time.monotonic() - saved_at >= control.checkpoint_seconds
                most_steps, due, stop = stack.placement.agree(most_steps, due, control.stopping)
                if (due or stop) and unsaved:
                    with control.saving(work):
                        self._save(going)
                    saved_at = work.heard = time.monotonic()
                if stop:
                    raise StoppedError
                before = going[0].seconds
                count = self._advance(total, every, most_steps)
                unsaved = True
                seconds = going[0].seconds - before
                most_steps = max(int(_SECONDS_PER_CALL * count / seconds), 1)
                self._evaluate([run for run in going if self._needs_evaluation(run, total, every)])
                work.sign_of_life()
                for run in going:
                    loss = running_mean(run, run.tally.loss_sum)
                    control.advanced(run.spec.run_id, run.step, loss)
                yield from self._settle(control, work)

    def _needs_evaluation(self, run: Run, total: int, every: int) -> bool:
        ends = bool(run.tally.diverged) or run.step == total or self._has_wrong_size(run)
        return ends or run.step % every == 0
