"""Help pages in plain text, with options and commands under headings, and examples at the end.

An option or a command names its heading in `rich_help_panel`. Typer shows those only in Rich's
boxes, which stay in a pipe, restyle every usage error and nearly double the time of `--help`.
"""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

# The headings that several commands share.
WHAT = "What to run"
RESULTS = "Results"
DEVICES = "Devices"
OUTPUT = "Output"

_OTHERS = "Other options"
_Row = tuple[str, str]  # a term and its description


def epilog(examples: dict[str, str]) -> str:
    """Each command below its purpose. Click leaves alone a paragraph that begins with `\\b`."""
    return "\n\n".join(f"\b\n# {purpose}\n{line}" for purpose, line in examples.items())


def _write_sections(formatter: Any, rows: Iterable[tuple[str, _Row]]) -> None:
    sections: dict[str, list[_Row]] = {}
    for heading, row in rows:
        sections.setdefault(heading, []).append(row)
    for heading, own in sections.items():
        with formatter.section(heading):
            formatter.write_dl(own)


def _arguments(command: Any) -> list[Any]:
    return [param for param in command.params if param.param_type_name == "argument"]


class _Page:
    """Typer has had two homes for Click's classes, so they are not named here."""

    epilog: str | None

    def format_options(self: Any, ctx: Any, formatter: Any) -> None:
        rows = [("Arguments", (param.metavar, param.help)) for param in _arguments(self)]
        for param in self.get_params(ctx):
            if param.param_type_name != "option":
                continue
            row = param.get_help_record(ctx)
            if row:
                rows.append((getattr(param, "rich_help_panel", None) or _OTHERS, row))
        _write_sections(formatter, sorted(rows, key=lambda row: row[0] == _OTHERS))

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        if self.epilog:
            with formatter.section("Examples"):
                formatter.write_text(self.epilog)


class Command(_Page, TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Some releases of Typer add brackets of their own, which gives `[[PATH]...]...`."""
        return ["[OPTIONS]", *(param.metavar for param in _arguments(self))]


class Group(_Page, TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        commands: dict[str, Any] = dict(self.commands)
        width = max(map(len, commands))
        rows = []
        for name, command in commands.items():
            row = (name.ljust(width), command.get_short_help_str(limit=200))
            rows.append((command.rich_help_panel, row))
        _write_sections(formatter, rows)
        super().format_options(ctx, formatter)
