import csv
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
from analysis.studies import NOISE, OptimizerInfo, sound, study

from optbench import compare
from optbench.analysis import wording
from optbench.cli.compare import present
from optbench.cli.output import Format
from optbench.report.exports import export
from optbench.report.tables import numeric_columns, render

LABELS = [
    "=1+1",
    "[red]x[/red]",
    "<b>&amp;",
    "a|b_ *c*",
    r"$\x^2$ 5% #{~}",
    "β₂ é 优",
    "x\x1b[2J\ny",
]


@pytest.fixture(scope="module")
def awkward():
    entrants = {label: OptimizerInfo(2 + i * NOISE[::-1] + NOISE) for i, label in enumerate(LABELS)}
    return compare(study(entrants | {"lost": OptimizerInfo([np.nan] * 5)}, name="50%\n\\end"))


def printed(comparison, capsys, format=Format.table):
    present(comparison, format, None)
    return capsys.readouterr().out


def test_a_spreadsheet_sees_no_formula_but_keeps_numbers():
    cells = ["=1+1", "@x", "-a", " +b", "-0.5", "+1e-3", 'a,"b"']
    (_, row) = csv.reader(io.StringIO(render(["h"] * 7, [cells], "csv")))
    assert row == ["'=1+1", "'@x", "'-a", "' +b", "-0.5", "+1e-3", 'a,"b"']


def test_markdown_cells_stay_text():
    lines = render(
        ["val_loss", "n"], [["a|b <i> *c* _d_ [e](f)\n", "1 [0, 2]"]], "markdown"
    ).splitlines()
    assert lines == [
        "| val_loss | n |",
        "| :--- | ---: |",
        r"| a\|b &lt;i> \*c\* \_d\_ \[e](f)\\n | 1 [0, 2] |",
    ]


def test_the_latex_tables_compile(awkward, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    every_character = "".join(
        map(chr, [*range(32, 127), *range(0xA0, 0x180), *range(0x391, 0x3CA)])
    )
    body = export(awkward, "latex") + "\n" + render(["a"], [[c] for c in every_character], "latex")
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}"
    (tmp_path / "table.tex").write_text(document + r"\end{document}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "table.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, (tmp_path / "table.log").read_text("latin-1")[-1500:]


def test_the_latex_verdicts_fit_an_article(tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    body = export(compare(study(sound(adamw_split=OptimizerInfo(2.001 - NOISE)))), "latex")
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}"
    (tmp_path / "table.tex").write_text(document + r"\end{document}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "table.tex"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=True)
    assert "Overfull" not in (tmp_path / "table.log").read_text("latin-1")


def test_text_that_starts_with_a_digit_is_aligned_as_text():
    rows = [
        ["a", "5 norm", "64", "1.2 ± 0.1", "12.3 MB", "not reached", "+1e-05 [-1, +2]"],
        ["b", "1 head", "64 × 64", "unfinished", "–", "1,200", "–"],
    ]
    assert numeric_columns(["h"] * 7, rows) == [False] * 3 + [True] * 4


def test_the_terminal_says_shared_facts_once_and_pads_no_line(capsys):
    shaky = OptimizerInfo([*(2.2 + NOISE[1:]), np.nan])
    out = printed(compare(study({"a": OptimizerInfo(2 + NOISE), "b": shaky, "c": shaky})), capsys)
    assert out.startswith("demo (no tuning)\n")
    assert (out.count("warning [diverged]"), out.count("Lower")) == (2, 1)
    assert [line for line in out.splitlines() if line != line.rstrip()] == []


def test_the_terminal_shows_labels_as_they_are(awkward, capsys):
    out = printed(awkward, capsys)
    assert all(label in out for label in LABELS[:-1])
    assert "\x1b" not in out


def test_long_labels_fit_eighty_columns_with_every_number_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rivals = {"schedule_free_adamw_" * 2 + "x": OptimizerInfo([*(2.003 - NOISE), np.nan])}
    comparison = compare(study(sound(**rivals)))
    out = printed(comparison, capsys)
    assert max(map(len, out.splitlines())) <= 80
    for row in comparison.findings[0].rows:
        assert wording.result(row) in out
        assert wording.difference(row).partition(" ")[2] in out


def test_json_holds_null_and_never_nan(awkward, capsys):
    out = printed(awkward, capsys, Format.json)
    rows = json.loads(out, parse_constant=pytest.fail)["workloads"][0]["rows"]
    assert [row["optimizer"] for row in rows] == [*LABELS, "lost"]
    assert (rows[-1]["mean"], rows[-1]["diverged"]) == (None, 5)


def test_workloads_with_one_optimizer_share_a_table_of_costs(capsys):
    costs = {"tokens_per_second": 51234.0, "peak_memory_bytes": 12_300_000, "skipped_steps": 7}
    budgets = {
        name: (100, {"adamw": OptimizerInfo(2 + NOISE, run=costs)}) for name in ("f32", "f16")
    }
    comparison = compare(study(None, budgets=budgets))
    assert ["f16", "10", "51,234", "12.3", "MB", "7"] in map(
        str.split, printed(comparison, capsys).splitlines()
    )
    row = next(csv.DictReader(io.StringIO(export(comparison, "csv"))))
    assert {name: float(row[name]) for name in costs} == costs


def test_a_study_with_nothing_finished_says_so(capsys):
    results = study({"a": OptimizerInfo(["failed"]), "b": OptimizerInfo(["failed"])})
    assert "No final run has finished" in printed(compare(results), capsys)


def test_a_notebook_gets_escaped_html_and_a_frame(awkward):
    assert "<b>&amp;" not in awkward._repr_html_()
    assert "&lt;b&gt;&amp;amp;" in awkward._repr_html_()
    assert "baseline" in repr(awkward)
    assert list(awkward.to_frame().optimizer) == [*LABELS, "lost"]


@pytest.mark.parametrize(
    ("value", "noise", "text"),
    [
        (1.97234, 0.012, "1.972"),
        (87.0512, 1.5, "87.1"),
        (2.5e-9, 1.1e-10, "2.50e-09"),
        (2, None, "2.000"),
    ],
)
def test_only_the_digits_that_the_noise_supports(value, noise, text):
    assert wording.rounded(value, noise) == text
