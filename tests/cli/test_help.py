"""Help pages: grouped, plain, 80 columns wide, and with examples that are real commands."""

import shlex
import subprocess
import sys

import pytest
import typer

from optbench.cli.main import app

COMMANDS = typer.main.get_command(app).commands


def page(cli, name):
    return cli(*filter(None, [name, "--help"])).out


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_under_its_heading(cli, name):
    sections = dict(part.partition(":\n")[::2] for part in page(cli, name).split("\n\n"))
    for option in (x for x in COMMANDS[name].params if x.param_type_name == "option"):
        assert f"  {option.opts[0]} " in sections[option.rich_help_panel]


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_a_page_is_plain_and_ends_with_examples_that_parse(cli, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "200")
    text = page(cli, name)
    assert max(map(len, text.splitlines())) <= 80
    assert not set(text) & set("\x1b\b│─") and "[[" not in text
    lines = text.partition("\nExamples:\n")[2].splitlines()
    examples = list(filter(None, (shlex.split(line, comments=True) for line in lines)))
    assert examples
    for program, command, *arguments in examples:
        assert (program, command) == ("optbench", name or command)
        if "--help" in arguments:
            cli(command, *arguments)
        else:
            COMMANDS[command].make_context(command, arguments)


def test_the_first_page_begins_with_the_headline_and_groups_every_command(cli):
    opening, _, rest = page(cli, "").partition("\nTrain:\n")
    assert "optbench run suite --with my_optimizer.py:MyOptimizer" in opening
    assert all(f"\n  {name} " in f"\n{rest}" for name in COMMANDS)
    assert rest.index("Analyse:") < rest.index("  compare ") < rest.index("Look up:")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "optbench", "run", "--help"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in imported and not imported & {"jax", "numpy", "pandas", "psutil"}
