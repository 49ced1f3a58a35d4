"""`optbench list`."""

from typing import Annotated

import typer

from optbench.cli.output import console
from optbench.common.errors import InputError, suggest


def command(
    section: Annotated[
        str | None,
        typer.Argument(
            metavar="[SECTION]", help="optimizers, schedules, models, losses, data or recipes."
        ),
    ] = None,
) -> None:
    """Show what exists, with arguments, defaults and standard searches."""
    from rich.table import Table
    from rich.text import Text

    from optbench.backends.jax.catalogue import catalogue

    sections = catalogue()
    if section is not None:
        if section not in sections:
            raise InputError(f"there is no section `{section}`", suggest(section, sections))
        sections = {section: sections[section]}
    screen = console()
    for title, entries in sections.items():
        screen.print(title.capitalize(), style="bold underline")
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", max_width=30)
        for entry in entries:
            lines = [line for line in (entry.summary, entry.arguments) if line]
            if entry.standard:
                lines.append(f"standard search: {entry.standard}")
            if entry.ranges:
                lines.append(f"starting from {entry.ranges}")
            table.add_row(Text(entry.name), Text("\n".join(lines)))
        screen.print(table)
        if title == "optimizers":
            screen.print(
                "Each also takes learning_rate, weight_decay, l2, outer_rate_scale, groups, "
                "layer_decay, schedule, clip, with and like. Give no learning_rate for the "
                "standard search, which adds outer_rate_scale unless there is a second rate."
            )
        screen.print()
