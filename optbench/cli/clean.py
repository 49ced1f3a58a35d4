"""`optbench clean`."""

from pathlib import Path
from typing import Annotated

import typer

from optbench.cli.output import Format, FormatOption, console, say
from optbench.cli.status import StudiesArgument
from optbench.common.errors import OptbenchError

_WHAT = "What to remove"


def command(
    paths: StudiesArgument = None,
    remove: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="leftovers or cache; or, with --permanently, checkpoints, weights, unused, "
            "earlier or downloads. Repeatable.",
            rich_help_panel=_WHAT,
        ),
    ] = None,
    permanently: Annotated[
        bool,
        typer.Option(
            "--permanently", help="Allow removing what may be the only copy.", rich_help_panel=_WHAT
        ),
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """Show the space that studies and the cache take, and free some.

    Without --remove it changes nothing. The results of a study's current recipe always stay.
    """
    from optbench.report.tables import printable
    from optbench.report.usage import export, print_usage, total
    from optbench.store.cleaning import check_kinds, clean_cache, clean_study
    from optbench.store.discovery import RESULTS, find_studies, studies_below

    kinds = set(remove or ())
    check_kinds(kinds, permanently)
    # There may be a cache to clean where there is no study.
    if paths:
        found = find_studies(paths)
    else:
        found = dict.fromkeys(studies_below(Path(RESULTS)), False)
    studies = []
    exit_code = 0
    for path, named in found.items():
        try:
            studies.append(clean_study(path, kinds, named))
        except OptbenchError as error:
            say(f"error: {error}")
            exit_code = error.exit_code
    # Whoever names a study does not mean the cache, unless they name a kind that only it has.
    if not paths or kinds & {"cache", "downloads"}:
        cache = clean_cache(kinds)
    else:
        cache = None
    if format == Format.table:
        print_usage(console(), studies, cache)
    else:
        print(export(studies, cache, format), end="", flush=True)
    for usage in studies:
        if usage.skipped:
            say(printable(f"warning: skipped in {usage.path}: {usage.skipped}"))
            exit_code = exit_code or 1
    if kinds:
        removed = []
        for usage in filter(None, [*studies, cache]):
            removed += [share for share in usage.parts if share.removed]
        say(f"Freed {total(removed)}")
    else:
        say("Nothing was removed. To free a part, add --remove and what its last column says.")
    raise typer.Exit(exit_code)
