"""`optbench score`."""

from typing import Annotated

import typer

from optbench.cli.compare import (
    FontSizeOption,
    NameOption,
    PatternOption,
    RenameOption,
    WidthOption,
)
from optbench.cli.help import OUTPUT
from optbench.cli.output import Format, FormatOption, console, say


def command(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Studies, or files and folders of logs."),
    ],
    targets: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="A CSV of workload, metric, goal, target and perhaps variant_of.",
            rich_help_panel="What to score",
        ),
    ],
    rename: RenameOption = None,
    pattern: PatternOption = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="Where the profile and tables go.", rich_help_panel=OUTPUT
        ),
    ] = None,
    format: FormatOption = Format.table,
    width: WidthOption = None,
    font_size: FontSizeOption = None,
    display_name: NameOption = None,
) -> None:
    """Compute AlgoPerf's performance profile and score across workloads."""
    from optbench.analysis.run_sets.load import parse_renames
    from optbench.analysis.score import score
    from optbench.report import document, exports, folder, terminal
    from optbench.report.presentation import named, sized
    from optbench.store.location import locate
    from optbench.store.ownership import ForeignFileError

    size = sized(width, font_size)
    where = None
    if out is not None:
        where = locate(out)
    scores = score(paths, targets, parse_renames(rename or ()), pattern)
    presentation = named(size, display_name or (), scores.labels)
    if format == Format.table:
        terminal.print_document(console(), document.of_scores(scores, document.Level.BRIEF))
    else:
        print(exports.export_scores(scores, format, presentation), end="", flush=True)
    if where is None and len(paths) == 1:
        study = locate(paths[0])
        if (study / "study.json").is_file():
            where = study / "report"
    if where is None:
        say("For the profile as a figure, add --out DIR.")
        return
    try:
        say(f"Profile: {folder.write_scores(scores, where, presentation)}")
    except ForeignFileError as error:
        if out is not None:
            raise
        say(f"warning: {error}")
