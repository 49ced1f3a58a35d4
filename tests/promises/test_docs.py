"""The manual's examples run, and its tables keep up with the code."""

import re
import shlex

import pytest
from promises import surface
from support import ROOT

from optbench.store.tables import METRIC_COLUMNS, RUN_COLUMNS

PAGES = {path.stem: path.read_text() for path in (ROOT / "docs" / "reference").glob("*.md")}
GUIDES = {f"guides/{x.stem}": x.read_text() for x in (ROOT / "docs" / "guides").glob("*.md")}


def code_words(*pages):
    spans = re.findall(r"`([^`\n]+)`", "\n".join(PAGES[page] for page in pages))
    return {word for span in spans for word in re.findall(r"[\w-]+", span)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        *(f"guides/{x}" for x in ("first-comparison", "reproduce-in-ci", "scale", "share")),
        *("guides/your-model", "guides/your-optimizer", "mup", "optax", "plugins", "recipes"),
        *("reproductions", "scaling", "tuning", "workloads"),
    ],
)
def test_a_pages_examples_run(cli, tmp_path, page):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (PAGES | GUIDES)[page], re.DOTALL)
    for language, code in blocks:
        if named := re.match(r"# file: (\S+)", code):
            (tmp_path / named[1]).write_text(code)
            if language == "yaml":
                cli(
                    *(
                        ["reproduce", named[1]]
                        if "expect:" in code
                        else ["run", named[1], "--dry-run"]
                    )
                )
        elif language == "sh":
            for line in code.splitlines():
                assert cli(*shlex.split(line, comments=True)[1:]).out
        elif language == "python":
            exec(code, {})
    assert list(tmp_path.glob("*.yaml"))


def test_every_key_type_flag_and_column_is_documented():
    keys = {key for section in surface.SECTIONS.values() for key in section.model_fields}
    assert keys <= code_words("recipes", "reproductions", "workloads", "mup")
    assert set(surface.BUILT_INS["optimizer"]) <= code_words("optimizers")
    for kind, page in (("model", "recipes"), ("loss", "recipes"), ("data", "data")):
        for name, function in surface.BUILT_INS[kind].items():
            assert {name, *surface.arguments(function)} <= code_words(page)
    assert {*RUN_COLUMNS, *METRIC_COLUMNS} <= code_words("results")
    manual = "\n".join(PAGES.values())
    assert [f for options in surface.flags().values() for f in options if f not in manual] == []


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name}: {target}"


def test_the_architecture_names_files_that_exist_and_every_package():
    named = set(re.findall(r"`([\w/]+\.py|\w+/)`", PAGES["architecture"] + PAGES["contributing"]))
    homes = (ROOT / "optbench", ROOT / "optbench/backends/jax", ROOT)
    assert [name for name in named if not any((home / name).exists() for home in homes)] == []
    assert {f"{path.parent.name}/" for path in homes[0].glob("*/__init__.py")} <= named
