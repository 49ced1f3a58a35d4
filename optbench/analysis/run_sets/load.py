"""From the paths that a user names to run sets, each with its question."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from optbench.analysis.run_sets import joining, logged, merge, studies, targets
from optbench.analysis.run_sets.question import MissingMetricError, Request
from optbench.analysis.run_sets.run_set import Question, RunSet
from optbench.common.errors import InputError, logger, suggest
from optbench.common.short_paths import ShortPaths
from optbench.common.warnings import warn
from optbench.logs.columns import column_name
from optbench.logs.fetching import fetching
from optbench.logs.log_file import LogFile, ReadOptions
from optbench.logs.pattern import Pattern
from optbench.logs.pipeline import read_logs
from optbench.logs.sheet import read_sheet
from optbench.logs.tables import tables_of
from optbench.store.location import Location, locate
from optbench.store.results import Results, load_results, studies_in

Source = Results | str | Location
_RESULTS = Path("results")


def parse_renames(options: Sequence[str]) -> dict[str, str]:
    """`THEIRS=OURS` options as a mapping."""
    renames = {}
    for option in options:
        theirs, _, ours = option.rpartition("=")
        if not theirs.strip() or not ours.strip():
            raise InputError(
                f"`{option}` is not THEIRS=OURS", "write, say, `--rename epoch=step`", "--rename"
            )
        renames[theirs] = ours
    return renames


def for_comparison(
    sources: Sequence[Source], targets_file: str | Path | None, request: Request
) -> tuple[list[tuple[RunSet, Question]], Location | None]:
    """The run sets, and the folder of the study if there is one study and nothing else."""
    parts, request, folder = _load(sources, targets_file, request, join_logs=True)
    labels: set[str] = set()
    for run_set, logs in parts:
        labels.update(run_set.optimizers, *(log.optimizers for log in logs))
    if request.baseline is not None and request.baseline not in labels:
        message = f"no optimizer is called `{request.baseline}`"
        raise InputError(message, suggest(request.baseline, labels), "--baseline")
    asked = []
    missing = []
    for run_set, logs in parts:
        joining_labels = [label for log in logs for label in log.optimizers]
        try:
            question = request.question(run_set, joining_labels)
        except MissingMetricError as error:
            missing.append(error)
            continue
        if logs:
            run_set = joining.join(run_set, logs, question)
        if not run_set.design:
            run_set = logged.settle(run_set, question)
        asked.append((run_set, question))
    if missing and not asked:
        raise missing[0]
    for skipped in missing:
        warn("left_out", f"{skipped.message}, so it is left out")
    return asked, folder


def for_score(
    sources: Sequence[Source], targets_file: str | Path, request: Request
) -> tuple[dict[str, tuple[RunSet, Question]], dict[str, targets.Target]]:
    """The run sets under their names in the targets file, and that file's content.

    Every run of a log counts as ended, since one that is timed to a target may stop there.
    """
    parts, request, _ = _load(sources, targets_file, request, join_logs=False)
    listed: dict[str, RunSet] = {}
    for run_set, _logs in parts:
        name = request.target_name(run_set)
        if name is not None and listed.setdefault(name, run_set) is not run_set:
            both = f"{listed[name].origin} and {run_set.origin}"
            if listed[name].design and run_set.design:
                message = f"`{name}` names unlike workloads in {both}"
                raise InputError(message, "score them apart, or rename one")
            raise InputError(
                f"`{name}` is in both {both}, and a score would divide a study's seconds by "
                "those of outside logs",
                "score them apart, or use `optbench compare`, which joins them by steps",
            )
    asked = {name: (run_set, request.question(run_set)) for name, run_set in listed.items()}
    return asked, request.targets


def _load(
    sources: Sequence[Source], targets_file: str | Path | None, request: Request, join_logs: bool
) -> tuple[list[tuple[RunSet, list[RunSet]]], Request, Location | None]:
    """Read studies, outside logs and targets. No source means every study in `results/`.

    Returns each run set with the logs that are to join it, the request with its targets, and the
    folder of the study if there is one study and nothing else.
    """
    names = {column_name(theirs): column_name(ours) for theirs, ours in request.rename.items()}
    stored: list[Results] = []
    others: list[Location] = []
    chosen = bool(sources)
    for source in _once(sources or [_RESULTS]):
        if isinstance(source, Results):
            stored.append(source)
        elif (source / "study.json").is_file():
            stored.append(load_results(source))
        elif not sources or (source.is_dir() and any(source.glob("*/study.json"))):
            stored += _studies_in(source)
            chosen &= len(sources) > 1
        elif source.exists():
            others.append(source)
        else:
            raise InputError("no such file or folder", _near(source), str(source))
    paths = ShortPaths(["."], [str(results.path) for results in stored])
    studied = merge.merged([studies.run_sets_of(results, paths) for results in stored], chosen)
    known = {name for run_set in studied for name in (run_set.name, *run_set.aliases)}
    request = replace(request, rename=names)
    with fetching() as local:
        logs, columns = _logged([local(source) for source in others], known, request)
        if targets_file is not None:
            file = LogFile(local(locate(targets_file)), ReadOptions(names), columns)
            sheet = read_sheet(file, targets.REQUIRED)
            request = replace(request, targets=targets.parse_targets(sheet))
    if join_logs:
        parts = joining.attach(studied, logs)
    else:
        parts = [(run_set, []) for run_set in studied + logs]
    named = merge.with_distinct_names([host for host, _ in parts], chosen)
    folder = None
    if len(stored) == 1 and not others:
        folder = stored[0].path
    if targets_file is not None:
        _check_targets(request, named, str(targets_file))
    for name in names:
        if name not in columns:
            logger.warning("--rename %s changes nothing: no file has that column", name)
    joined_logs = [own_logs for _, own_logs in parts]
    return list(zip(named, joined_logs, strict=True)), request, folder


def _logged(
    paths: list[Path], known_workloads: set[str], request: Request
) -> tuple[list[RunSet], set[str]]:
    """The run sets in these logs, and the names of their columns and settings."""
    pattern = None
    if request.pattern is not None:
        pattern = Pattern.parse(request.pattern)
    if not paths:
        if pattern:
            logger.warning("--pattern changes nothing: it applies only to outside logs")
        return [], set()
    options = ReadOptions(request.rename, pattern, request.earliest, known_workloads)
    runs, names = read_logs(paths, options)
    return logged.run_sets_of(tables_of(runs)), names


def _once(sources: Sequence[Source]) -> list[Results | Location]:
    distinct: dict[object, Results | Location] = {}
    for source in sources:
        if isinstance(source, Results):
            distinct.setdefault(id(source), source)
        elif isinstance(source, str | Location):
            try:
                location = locate(source)
                location.exists()  # fails for a path that cannot be opened
                distinct.setdefault(location.resolve(), location)
            except (OSError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"cannot be opened: {error}", "check the path", str(source)
                ) from None
        else:
            raise InputError(
                f"cannot compare a {type(source).__name__}",
                "pass paths, or what `run` and `load_results` return, each as its own argument",
            )
    return list(distinct.values())


def _studies_in(folder: Location) -> list[Results]:
    found = studies_in(folder)
    if not found:
        raise InputError(
            "no study here",
            "start one with `optbench run sophia_lm`, or name a study's folder or a file of logs",
            str(folder),
        )
    return found


def _near(path: Location) -> str:
    if "*" in str(path):
        return "name the folder, in which every log is read"
    if (_RESULTS / path.name / "study.json").is_file():
        return f"did you mean `{_RESULTS / path.name}`?"
    studies = [str(found.parent) for found in path.parent.glob("*/study.json")]
    if not studies:
        return "name a study, or a file or folder of logs"
    return suggest(path, studies)


def _check_targets(request: Request, run_sets: list[RunSet], where: str) -> None:
    unlisted = [run_set.name for run_set in run_sets if request.target_name(run_set) is None]
    if len(unlisted) == len(run_sets):
        raise InputError(
            f"lists {', '.join(request.targets)}, but the results hold {', '.join(unlisted)}",
            "use the same workload names in both; `--rename THEIRS=workload` names the column "
            "in outside logs",
            where,
        )
    if unlisted:
        warn("left_out", f"{where} has no target for {', '.join(unlisted)}")
