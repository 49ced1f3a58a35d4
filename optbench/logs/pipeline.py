"""The one way from log files to labelled runs, whatever wrote the files.

1. `collecting.py` reads each file in its format, and joins the files of each run.
2. `grouping.py` gives each run its workload, label and seed.
3. `repeats.py` sets aside copies and reruns, and joins the parts of a resumed run.
4. `lost_labels.py` adds the runs that left no result.

`tables.py` then turns the runs into two tables, and `endings.py` says how each run ended.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from optbench.common.errors import logger
from optbench.common.grouping import grouped
from optbench.common.phrases import count, natural, some
from optbench.logs import grouping, lost_labels, names, repeats
from optbench.logs.collecting import collect
from optbench.logs.early_stopping import note_early_stopping
from optbench.logs.log_file import ReadOptions
from optbench.logs.logged_run import LabelledRun, LoggedRun
from optbench.logs.planned_length import note_early_ends

_LABELS_SHOWN = 24


def read_logs(paths: Sequence[Path], options: ReadOptions) -> tuple[list[LabelledRun], set[str]]:
    """The runs in these files and folders, and the names of their columns and settings."""
    found = collect(paths, options)
    labelled = [grouping.as_stated(run) for run in found.stated]
    if found.runs:
        labelled += _labelled(found.runs, found.lost, options)
    return labelled, found.names


def _labelled(
    runs: Sequence[LoggedRun], lost: Sequence[LoggedRun], options: ReadOptions
) -> list[LabelledRun]:
    """Label the runs whose logs do not state all of their keys, and show the user the result."""
    labelled, root = grouping.label_runs(runs, options)
    more_seeds = _hint_for_more_seeds(labelled)
    labelled = repeats.independent(labelled, options.earliest)
    for item in labelled:
        note_early_stopping(item.run)
    note_early_ends(labelled)
    labelled += lost_labels.label_lost_runs(lost, labelled, options)
    labelled.sort(key=_table_order)
    for item in labelled:
        item.run.origin = root.name
        item.default_workload = root.name
        item.more_seeds = more_seeds
    _announce(labelled, root)
    return labelled


def _table_order(item: LabelledRun) -> tuple:
    return natural(item.workload), names.baseline_first(item.label), natural(item.label)


def _hint_for_more_seeds(labelled: list[LabelledRun]) -> str:
    has_repeats = len({item.row for item in labelled}) < len(labelled)
    if has_repeats or any(item.seed for item in labelled):
        return "Log at least 5."
    if len(labelled) == 1:
        return "To compare it, name the folder that holds the other runs too."
    pattern = names.grouping_pattern([item.name for item in labelled])
    if pattern:
        option = shlex.quote(pattern)
        return (
            f"No run's name holds a seed. To group them, add `--pattern {option}`, or write `*` "
            "for `{seed}` if equal numbers do not mean equal seeds."
        )
    example = labelled[0].name
    return (
        "No run's name holds a seed. If some are repeats, add a `--pattern` that is like "
        f"`{example}`, with `{{optimizer}}` for its label and `*` for what varies by chance."
    )


def _announce(labelled: list[LabelledRun], root: Path) -> None:
    tools = ", ".join(dict.fromkeys(item.run.tool for item in labelled))
    if all(item.run.in_epochs for item in labelled):
        tools += ", with epochs as steps"
    lines = [f"Read {count(len(labelled), 'run')} in {root.name} ({tools}):"]
    rows = grouped(labelled, lambda item: item.row)
    lines += [f"  {_describe(row)}" for row in rows[:_LABELS_SHOWN]]
    if len(rows) > _LABELS_SHOWN:
        lines.append(f"  and {count(len(rows) - _LABELS_SHOWN, 'other label')}")
    logger.info("%s", "\n".join(lines))


def _describe(row: list[LabelledRun]) -> str:
    """One optimizer's runs, as in `lion: 2 runs, seeds 0 and 1 (lion/seed0 and lion/seed1)`."""
    title = row[0].label
    if row[0].workload:
        title += f" on {row[0].workload}"
    seeds = sorted({item.seed for item in row if item.seed}, key=natural)
    if len(seeds) > 1:
        named = f"seeds {some(seeds, 5)}"
    elif seeds:
        named = f"seed {seeds[0]}"
    else:
        named = "no seed named"
    places = some([item.name for item in row], 2)
    return f"{title}: {count(len(row), 'run')}, {named} ({places})"
