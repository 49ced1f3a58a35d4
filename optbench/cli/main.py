"""The `optbench` command. Each subcommand imports what it needs only once it runs."""

import gc
import io
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

import optbench
from optbench.cli import (
    check,
    clean,
    compare,
    doctor,
    init,
    listing,
    reproduce,
    run,
    score,
    show,
    status,
)
from optbench.cli.examples import EXAMPLES
from optbench.cli.help import Command, Group, epilog
from optbench.cli.output import say
from optbench.common.errors import OptbenchError, describe_crash, logger

app = typer.Typer(
    cls=Group,
    epilog=epilog(EXAMPLES["optbench"]),
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Train": {"init": init.command, "check": check.command, "run": run.command},
    "Analyse": {"compare": compare.command, "score": score.command, "reproduce": reproduce.command},
    "Look after studies and machines": {
        "status": status.command,
        "clean": clean.command,
        "doctor": doctor.command,
    },
    "Look up": {"list": listing.command, "show": show.command},
}
_GUARDED = ("run", "check", "reproduce")  # those that run the user's code
for _heading, _commands in _COMMANDS.items():
    for _name, _command in _commands.items():
        _examples = epilog(EXAMPLES[_name])
        app.command(_name, cls=Command, epilog=_examples, rich_help_panel=_heading)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"optbench {optbench.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Find out whether one optimizer is really better than another:

    \b
        optbench run suite --with my_optimizer.py:MyOptimizer
    """


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = ""
        if record.levelno >= logging.WARNING:
            prefix = f"{record.levelname.lower()}: "
        say(prefix + record.getMessage())


def _is_a_plugins(end: SystemExit) -> bool:
    """A command's own exit is raised by Typer, by Rich or by optbench."""
    *_, (frame, _) = traceback.walk_tb(end.__traceback__)
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package not in ("typer", "click", "rich", "optbench")


def main(args: list[str] | None = None) -> None:
    """Run a command and exit with its status."""
    arguments = args
    if arguments is None:
        arguments = sys.argv[1:]
    logger.handlers = [_Messages()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        # A study keeps the command that works on it, so that `status` can say how to resume.
        app(args, prog_name="optbench", obj={"arguments": arguments})
    except OptbenchError as error:
        say(f"error: {error}")
        sys.exit(error.exit_code)
    except SystemExit as end:
        if not _is_a_plugins(end):
            raise
        say(f"error: a plug-in ended the command: {describe_crash(end)}")
        sys.exit(1)
    except MemoryError:
        say("error: out of memory\n\nhint: allow more memory, or give less data at a time")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader has gone, as with `| head`; Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def script() -> None:
    """The installed command."""
    # At Python's default, a tenth of a short command goes into scanning the imported modules.
    gc.set_threshold(10_000)
    # Tables and recipes hold more than ASCII, and a file must not depend on the locale.
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None
        if not sys.stdout.isatty():
            encoding = "utf-8"
        # A terminal that cannot show `±` or a label shows an escape rather than fail.
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        if len(sys.argv) > 1 and sys.argv[1] in _GUARDED:
            from optbench.cli.guard import guarded

            with guarded():
                main()
        else:
            main()
    except SystemExit as end:
        # After an interruption a thread may still be compiling, and Python's orderly shutdown
        # would abort under it. All that matters is on disk by now.
        ours = any(thread.name.startswith("optbench") for thread in threading.enumerate())
        if ours or end.code == 130:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(int(end.code or 0))
        raise
