"""`run`: from a recipe to stored results."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from optbench.data.load import Datasets
from optbench.errors import InputError, suggest
from optbench.recipe.load import load_recipe
from optbench.recipe.resolved import Recipe
from optbench.store.results import Results, refuse_newer_format
from optbench.store.study_folder import StudyFolder
from optbench.study.launcher import Launcher
from optbench.study.plan import Plan
from optbench.study.progress import Progress
from optbench.study.study import Study
from optbench.training.job import Control, StoppedError
from optbench.training.options import Options

logger = logging.getLogger("optbench")


def run(
    recipe: Recipe | str | Path,
    *,
    results: str | Path = "results",
    only: Iterable[str] = (),
    rerun: bool = False,
    devices: int | None = None,
    parallel: str = "auto",
    model_shards: int = 1,
    jobs: int | None = None,
    executor: str = "local",
    ray_address: str | None = None,
) -> Results:
    """Tune, train and store whatever the recipe still lacks. The keywords are `run`'s flags.

    A run that crashes does not raise: its status is `failed`, and its `error` says why.
    """
    options = Options(
        devices, parallel, model_shards, jobs, executor=executor, ray_address=ray_address
    )
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    stored = execute(recipe, Path(results), options, Progress(), only, rerun)
    assert stored is not None
    return stored


def chosen_labels(recipe: Recipe, only: Iterable[str]) -> set[str]:
    known = {label for workload in recipe.workloads.values() for label in workload.optimizers}
    chosen = {only} if isinstance(only, str) else set(only)
    for label in sorted(chosen - known):
        raise InputError(f"the recipe has no optimizer `{label}`", suggest(label, known), "--only")
    return chosen or known


def execute(
    recipe: Recipe,
    results: Path,
    options: Options,
    progress: Progress,
    only: Iterable[str] = (),
    rerun: bool = False,
) -> Results | None:
    """Complete the study. A host that only follows the first returns None."""
    # LAPACK's own threads would fight the runs for the cores; it reads this when first loaded.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    labels, datasets = chosen_labels(recipe, only), Datasets()
    folder, control = StudyFolder(results / recipe.name), Control(options.checkpoint_seconds)
    control.advanced = progress.advanced  # type: ignore[method-assign]
    plan = Plan(recipe, datasets)
    try:
        with contextlib.ExitStack() as stack:
            launcher = Launcher(stack, plan, labels, datasets, options, folder, control)
            if options.coordinator and not launcher.join_hosts():
                stack.enter_context(_stop_on_signals(control))
                launcher.follow()
                return None
            refuse_newer_format(folder.path)
            if not os.path.exists(folder.path):
                launcher.start()  # so that a recipe that fails its checks leaves no folder behind
            stack.enter_context(folder.locked())
            stack.enter_context(_stop_on_signals(control))
            return Study(plan, folder, labels, launcher.start, progress).complete(rerun)
    except StoppedError:
        logger.info("Interrupted. What was done is saved; the same command resumes it")
        raise KeyboardInterrupt from None


@contextlib.contextmanager
def _stop_on_signals(control: Control) -> Iterator[None]:
    """Ctrl-C and SIGTERM ask the runs to save and stop. A second Ctrl-C does not wait."""

    def stop(number: int, frame: Any) -> None:
        if control.stopping and number == signal.SIGINT:
            raise KeyboardInterrupt
        control.stopping = True

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
