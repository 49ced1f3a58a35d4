"""`optbench compare`."""

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from optbench.cli.help import OUTPUT
from optbench.cli.output import Format, FormatOption, console, say
from optbench.common.errors import StorageError

if TYPE_CHECKING:
    from optbench.analysis.comparison import Comparison
    from optbench.report.presentation import Presentation
    from optbench.store.location import Location

_QUESTION, _LOGS, _PAPER = "What to compare", "Other tools' logs", "For a paper"
RenameOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="THEIRS=OURS",
        help="Rename a column of outside files. Repeatable.",
        rich_help_panel=_LOGS,
    ),
]
PatternOption = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT",
        help="Take columns from the logs' paths, as in '{optimizer}/seed{seed}'.",
        rich_help_panel=_LOGS,
    ),
]
WidthOption = Annotated[
    str | None,
    typer.Option(
        metavar="single|double|LENGTH",
        help="Fit figures and LaTeX tables to a column, such as 5.5in or 234pt.",
        rich_help_panel=_PAPER,
    ),
]
FontSizeOption = Annotated[
    float | None,
    typer.Option(
        metavar="POINTS",
        help="The size of the figures' text. Default: 10 with --width.",
        rich_help_panel=_PAPER,
    ),
]
NameOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LABEL=TEXT",
        help="A display name, as in adamw=AdamW. Repeatable.",
        rich_help_panel=_PAPER,
    ),
]


def command(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]...",
            help="Studies, or files and folders of logs. Default: every study in results/.",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The column to compare, such as test_loss.",
            rich_help_panel=_QUESTION,
        ),
    ] = None,
    goal: Annotated[
        str | None,
        typer.Option(
            metavar="min|max", help="Whether lower or higher is better.", rich_help_panel=_QUESTION
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="LABEL", help="The optimizer to compare with.", rich_help_panel=_QUESTION
        ),
    ] = None,
    target: Annotated[
        float | None,
        typer.Option(
            metavar="VALUE", help="Time the runs to this value.", rich_help_panel=_QUESTION
        ),
    ] = None,
    targets: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A CSV of workload, metric, goal and target.",
            rich_help_panel=_QUESTION,
        ),
    ] = None,
    rename: RenameOption = None,
    pattern: PatternOption = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Where the report goes. Default: the study's report/.",
            rich_help_panel=OUTPUT,
        ),
    ] = None,
    format: FormatOption = Format.table,
    width: WidthOption = None,
    font_size: FontSizeOption = None,
    display_name: NameOption = None,
    order: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL,...",
            help="List these optimizers first, in this order.",
            rich_help_panel=_PAPER,
        ),
    ] = None,
    show: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL,...",
            help="Draw only these and the baseline. The tables keep all.",
            rich_help_panel=_PAPER,
        ),
    ] = None,
) -> None:
    """Show tables, figures and warnings from stored results."""
    from optbench.analysis.comparison import compare
    from optbench.analysis.run_sets.load import parse_renames
    from optbench.report.presentation import for_comparison, omission, sized
    from optbench.report.tables import printable
    from optbench.store.location import locate

    size = sized(width, font_size)
    folder = None
    if out is not None:
        folder = locate(out)
    comparison = compare(
        *(paths or ()),
        metric=metric,
        goal=goal,
        baseline=baseline,
        target=target,
        targets=targets,
        rename=parse_renames(rename or ()),
        pattern=pattern,
    )
    presentation = for_comparison(size, comparison, display_name or (), order or (), show or ())
    if folder is None and comparison.folder is not None:
        folder = comparison.folder / "report"
    try:
        page = present(comparison, format, folder, presentation, required=out is not None)
    except StorageError as error:
        if out is None:  # the study may be someone else's
            error.hint = f"add `--out DIR` to write the report elsewhere; or {error.hint}"
        raise
    if page:
        left_out = omission(presentation, comparison)
        if left_out:
            say(printable(left_out))
        say(f"Report: {page}")
    elif folder is None:
        say("For a report with figures, add --out DIR.")


def present(
    comparison: "Comparison",
    format: Format,
    out: "Location | None",
    presentation: "Presentation | None" = None,
    required: bool = False,
) -> "Location | None":
    """Print a comparison on stdout, write its report into any `out`, and return the page.

    Unless the report is `required`, a user's file that is in its way causes only a warning.
    """
    from optbench.report import folder
    from optbench.report.presentation import PLAIN
    from optbench.store.ownership import ForeignFileError

    presentation = presentation or PLAIN
    gone = None
    try:
        _print(comparison, format, presentation)
    except (BrokenPipeError, SystemExit) as error:  # rich exits when its reader has gone
        gone = error
    # `run` has removed the old report by now, and `| head` must not leave the study without one.
    page = None
    if out is not None:
        try:
            folder.write_report(comparison, out, presentation)
            page = out / "index.html"
        except ForeignFileError as error:
            if required:
                raise
            error.hint = (
                "move or rename what is in the way, or write the report elsewhere with "
                f"`optbench compare {shlex.quote(str(out.parent))} --out DIR`"
            )
            say(f"warning: {error}")
    if gone:
        raise gone
    return page


def _print(comparison: "Comparison", format: Format, presentation: "Presentation") -> None:
    from optbench.report import document, exports, tables, terminal

    if format == Format.table:
        terminal.print_document(console(), document.of_comparison(comparison, document.Level.BRIEF))
        return
    print(exports.export(comparison, format, presentation), end="", flush=True)
    if format == Format.json:
        return
    # The table has probably gone into a file, and its warnings with it.
    for finding in comparison.findings:
        for warning in finding.unshown_warnings:
            message = f"warning [{warning.code}]: {finding.run_set.name}: {warning.message}"
            say(tables.printable(message))
    for warning in comparison.across.warnings:
        say(tables.printable(f"warning [{warning.code}]: {warning.message}"))
