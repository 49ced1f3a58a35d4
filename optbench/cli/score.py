"""`optbench score`."""

from pathlib import Path
from typing import Annotated

import typer

from optbench.cli.compare import PatternOption, RenameOption
from optbench.cli.output import Format, FormatOption, console, say


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Studies, or files and folders of logs."),
    ],
    targets: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="A CSV of workload, metric, goal, target and perhaps variant_of."
        ),
    ],
    rename: RenameOption = None,
    pattern: PatternOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the profile and tables go.")
    ] = None,
    format: FormatOption = Format.table,
) -> None:
    """Compute AlgoPerf's performance profile and score across workloads."""
    from optbench.analysis.score import score
    from optbench.report import columns, exports, folder, terminal
    from optbench.sources.load import parse_renames

    scores = score(paths, targets, parse_renames(rename or ()), pattern)
    if format == Format.table:
        terminal.print_table(console(), *columns.scores_table(scores))
    else:
        print(exports.export_scores(scores, format), end="", flush=True)
    if out is None and len(paths) == 1 and (paths[0] / "study.json").is_file():
        out = paths[0] / "report"
    if out is None:
        say("For the profile as a figure, add --out DIR.")
    else:
        say(f"Profile: {folder.write_scores(scores, out)}")
