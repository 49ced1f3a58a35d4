"""Every format lays out the same document, and chooses none of it."""

import html
import inspect
import io
import re

import pytest
from analysis.studies import NOISE, OptimizerInfo, sound, study
from rich.console import Console

import optbench
from optbench.analysis.across.section import Section
from optbench.common.warnings import ResultWarning
from optbench.report import document, latex, markdown, page, terminal
from optbench.report.document import Document, Level
from optbench.report.methods import methods
from optbench.report.presentation import PLAIN


def on_terminal(content):
    text = io.StringIO()
    terminal.print_document(Console(file=text, width=80), content)
    return text.getvalue()


RENDERERS = {
    "terminal": on_terminal,
    "markdown": markdown.render,
    "latex": lambda content: latex.render(content, PLAIN),
    "page": lambda content: page.render(content, {}),
    "notebook": page.render_fragment,
}


@pytest.mark.parametrize("format", RENDERERS)
def test_a_new_section_reaches_every_format_whole(format):
    section = Section(
        "new",
        "Heading",
        "Answer.",
        tables=[(["who", "first"], [["label", "alpha"]]), (["who", "second"], [["label", "beta"]])],
        beside=(["who", "third"], [["label", "gamma"]]),
        note="Note.",
        remarks=["Remark."],
        warnings=[ResultWarning("code", None, "Fault.")],
    )
    text = RENDERERS[format](Document([section]))
    words = "Heading Answer first alpha second beta third gamma Note Remark code Fault"
    assert set(words.split()) <= set(re.findall(r"\w+", text))


def test_latex_shows_the_reader_what_qualifies_a_verdict():
    rates = [0.001, 0.01, 0.1]
    trials = [({"learning_rate": rate}, 3.6 - 0.3 * i) for i, rate in enumerate(rates)]
    cramped = OptimizerInfo(3 + 1.1 * NOISE, trials, {"learning_rate": {"grid": rates}})
    content = document.of_comparison(optbench.compare(study(sound(muon=cramped))), Level.TABLES)
    lines = latex.render(content, PLAIN).splitlines()
    printed = " ".join(line for line in lines if not line.startswith("%"))
    assert "But muon may do better beyond the range searched." in printed


@pytest.mark.parametrize("format", ["page", "notebook"])
def test_a_backtick_in_a_label_stays_in_a_sentence(format):
    comparison = optbench.compare(study(sound(**{"a`b": OptimizerInfo(2.5 - NOISE)})))
    text = RENDERERS[format](document.of_comparison(comparison, Level.FULL))
    assert "a`b is worse" in html.unescape(text)


def test_the_methods_say_what_a_seed_fixes_only_if_the_backend_does():
    def paragraph(seed_fixes):
        return methods(optbench.compare(study(sound(), seed_fixes=seed_fixes)).findings[0])

    assert "A seed gives" not in paragraph([])
    assert "A seed gives every optimizer the same data order." in paragraph(["data order"])


def test_the_public_compare_has_its_signature_and_documentation():
    assert {"sources", "baseline"} <= set(inspect.signature(optbench.compare).parameters)
    assert optbench.compare.__doc__.startswith("Compare optimizers with a baseline")
