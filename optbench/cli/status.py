"""`optbench status`."""

from typing import Annotated

import typer

from optbench.cli.output import Format, FormatOption, console, say
from optbench.common.errors import OptbenchError

StudiesArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PATH]...",
        help="Studies or folders of them, here or in a bucket. Default: every study in results/.",
    ),
]


def command(paths: StudiesArgument = None, format: FormatOption = Format.table) -> None:
    """Show what is done, running and left in a study.

    It only reads, so it is safe beside a command that is working on the study.
    """
    from optbench.report.status import export, print_status
    from optbench.store.discovery import RESULTS, find_studies
    from optbench.study.status import status_of

    found = find_studies(paths or [RESULTS])
    studies = []
    exit_code = 0
    for path in found:
        try:
            studies.append(status_of(path))
        except OptbenchError as error:  # one study that cannot be read must not hide the others
            say(f"error: {error}")
            exit_code = error.exit_code
    if format != Format.table:
        print(export(studies, format), end="", flush=True)
    else:
        named = {str(path) for path, itself in found.items() if itself or len(found) == 1}
        for index, status in enumerate(studies):
            if index:
                console().print()
            print_status(console(), status, briefly=status.path not in named)
    raise typer.Exit(exit_code)
