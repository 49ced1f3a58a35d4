"""The options that prepare a report for a paper."""

import json
import re
import shutil
import subprocess
import zlib

import numpy as np
import pandas as pd
import pytest
from analysis import made_up
from analysis.studies import NOISE, OptimizerInfo, optbench, sound, study
from support import ROOT

from optbench import compare
from optbench.analysis.across.grouping import labels_of
from optbench.report.curves import metric_curves
from optbench.report.presentation import PLAIN, Presentation
from optbench.report.style import Style, drawing

NAME = r"Muon <b> 5% $\x_{"
NAMES = [
    "--display-name",
    f"muon={NAME}",
    "--display-name",
    "adamw=AdamW",
    "--display-name",
    "val_loss=Validation loss",
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    rivals = {
        "lr=1,b": OptimizerInfo(2.3 + NOISE),
        "schedule_free_adamw_with_warmup": OptimizerInfo(2.001 - NOISE),
    }
    study(sound(**rivals), folder)
    return folder


@pytest.fixture(scope="module")
def report(results, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    options = ["--width", "229.5pt", "--order", "lr=1,b", "--order", "muon,adamw", *NAMES]
    assert optbench("compare", results, "--out", out, *options)[0] == 0
    return out


def page_size(pdf):
    return tuple(
        map(float, re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+) \]", pdf.read_bytes()).groups())
    )


def first_cells(markdown):
    return [line.split(" | ")[0][2:] for line in markdown.splitlines() if line.startswith("| ")][2:]


def test_every_pdf_is_as_wide_as_the_column_with_truetype_at_the_texts_size(report):
    pdfs = list(report.glob("*.pdf"))
    assert len(pdfs) == 5
    for pdf in pdfs:
        assert page_size(pdf)[0] == pytest.approx(229.5 * 72 / 72.27)
        data = pdf.read_bytes()
        assert b"STIXGeneral" in data and b"/FontFile2" in data and b"/Type3" not in data
        streams = re.findall(rb"stream\n(.*?)\nendstream", data, re.DOTALL)
        sizes = re.findall(rb"([\d.]+) Tf", zlib.decompress(streams[0]))
        assert {round(float(size) * 72.27 / 72, 2) for size in sizes} == {9, 10}


def test_names_and_the_order_reach_what_is_read_and_stay_text(report):
    page, latex = ((report / x).read_text("utf-8") for x in ("index.html", "comparison.tex"))
    escaped = NAME.replace("<", "&lt;").replace(">", "&gt;")
    assert f"Against AdamW on val_loss: {escaped} is better" in page and NAME not in page
    assert f"We compared lr=1,b, {escaped}, AdamW and schedule" in page
    assert r"Muon $<$b$>$ 5\% \$\textbackslash{}x\_\{" in latex and "& Validation loss" in latex
    rows = first_cells((report / "comparison.md").read_text("utf-8"))
    assert [row[:5] for row in rows] == ["lr=1,", "Muon ", "AdamW", "sched"]
    drawn = pd.read_csv(report / "curves.data.csv").optimizer.dropna().unique()
    assert list(drawn) == ["lr=1,b", "muon", "adamw", "schedule_free_adamw_with_warmup"]
    if shutil.which("pdftotext"):
        text = subprocess.check_output(["pdftotext", report / "curves.pdf", "-"], text=True)
        assert NAME in text and "Validation loss" in text and "muon" not in text


def test_json_and_csv_are_as_they_were(cli, results, report):
    for format in ("json", "csv"):
        plain = cli("compare", results, "--format", format).out
        assert (report / f"comparison.{format}").read_text("utf-8") == plain


def test_swapped_names_change_no_number_or_verdict_across_workloads(cli):
    gains = {"a": [1.3, 1.1], "b": [0.8, 1.0]}
    log = made_up.ladder(gains, np.random.default_rng(0), 3, sizes=(10**7, 10**8))
    log.to_csv("log.csv", index=False)
    log.assign(optimizer=log.optimizer.replace({"a": "b", "b": "a"})).to_csv(
        "swapped.csv", index=False
    )
    named = cli(
        "compare",
        "log.csv",
        "--format",
        "markdown",
        "--display-name",
        "a=b",
        "--display-name",
        "b=a",
    ).out
    swapped = cli("compare", "swapped.csv", "--format", "markdown").out
    assert "### Sizes" in named
    assert [x for x in named.splitlines() if not x.startswith("Warning")] == [
        x for x in swapped.splitlines() if not x.startswith("Warning")
    ]


def test_a_remedy_in_the_headline_keeps_the_label_that_must_be_typed(cli, tmp_path):
    rates = [0.001, 0.01, 0.1]
    trials = [({"learning_rate": rate}, 2.7 - 0.3 * i) for i, rate in enumerate(rates)]
    cramped = OptimizerInfo(2.05 + 1.1 * NOISE, trials, {"learning_rate": {"grid": rates}})
    study(sound(muon=cramped), tmp_path / "s")
    text = cli("compare", "s", "--format", "markdown", "--display-name", "muon=Muon").out
    assert re.search(r"settings Muon is worse, .* `--set '?optimizers\.muon\.learning_rate=", text)


def test_a_baseline_that_the_order_omits_stays_first(cli, results):
    rows = first_cells(cli("compare", results, "--format", "markdown", "--order", "lr=1,b").out)
    assert rows[:3] == ["adamw", "lr=1,b", "muon"]


def test_a_style_does_not_depend_on_the_order_or_on_who_is_shown():
    chosen = Presentation(order=("c", "a"), hidden=("b",))
    assert Style(chosen, ("a", "b", "c")).line("c") == Style(PLAIN, ("a", "b", "c")).line("c")


def test_showing_some_says_so_and_keeps_the_tables_whole(cli, drawn, tmp_path):
    means = {name: {"adamw": 2, "best": 1, "mine": 1.5} for name in ("v", "w")}
    made_up.finals(means, np.random.default_rng(0)).to_csv("log.csv", index=False)
    done = cli("compare", "log.csv", "--out", "out", "--show", "mine", "--format", "markdown")
    assert done.out == cli("compare", "log.csv", "--format", "markdown").out
    for text in (" ".join(done.err.split()), (tmp_path / "out/index.html").read_text("utf-8")):
        assert "leave out best." in text and "has the best mean on 2 workloads" in text
    ranks = pd.read_csv("out/overall.data.csv")
    assert dict(zip(ranks.optimizer, ranks["rank"], strict=True)) == {"mine": 2, "adamw": 3}
    assert set(pd.read_csv("out/1_v_curves.data.csv").optimizer.dropna()) == {"adamw", "mine"}
    if shutil.which("pdftotext"):
        for name in ("overall", "1_v_curves", "1_v_differences"):
            text = subprocess.check_output(["pdftotext", f"out/{name}.pdf", "-"], text=True)
            assert "1 optimizer not shown" in text


def test_each_option_redraws_the_report(cli, drawn, tmp_path, monkeypatch):
    calls, results = [], tmp_path / "log.csv"
    results.write_text("optimizer,step,val_loss\nadamw,1,3\nmuon,1,2\nsgd,1,4\n")
    monkeypatch.setattr(
        "optbench.report.files.comparison_files", lambda *x: calls.append(x) or {"a": b""}
    )
    options = []
    cli("compare", results, "--out", "out")
    for more in (
        "--width=double",
        "--font-size=9",
        "--display-name=muon=M",
        "--display-name=step=epoch",
        "--order=muon",
        "--show=muon",
    ):
        options.append(more)
        cli("compare", results, "--out", "out", *options)
    cli("compare", results, "--out", "out", *options)
    assert len(calls) == 1 + len(options)


def test_the_profile_takes_a_width_and_names(cli, results, tmp_path):
    (tmp_path / "t.csv").write_text("workload,metric,goal,target\ndemo,val_loss,min,2.2\n")
    options = [
        "--out",
        "out",
        "--width",
        "8.5cm",
        "--display-name",
        "muon=Muon",
        "--format",
        "json",
    ]
    scores = json.loads(cli("score", results, "--targets", "t.csv", *options).out)["scores"]
    assert page_size(tmp_path / "out/profile.pdf")[0] == pytest.approx(8.5 / 2.54 * 72)
    assert first_cells((tmp_path / "out/scores.md").read_text())[0] == "Muon"
    drawn = pd.read_csv("out/profile.data.csv").groupby("optimizer")
    for entry in scores:
        own = drawn.get_group(entry["optimizer"])
        assert np.trapezoid(own.share, own.ratio) / 3 == pytest.approx(entry["score"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--display-name", "moun=Muon"],
            "did you mean `muon`? The optimizers are adamw, muon, lr=1,b,",
        ),
        (["--display-name", "zzz=Z"], "you can also name demo,"),
        (["--display-name", "muon"], "is not LABEL=TEXT"),
        (["--display-name", "lr=1,b= "], "`lr=1,b` is given no name"),
        (["--display-name", "muon=A", "--display-name", "adamw=A"], "would both be shown as `A`"),
        (["--display-name", "muon=adamw"], "would both be shown as `adamw`"),
        (["--order", "muon,sgd"], "--order: no optimizer is called `sgd`"),
        (["--show", "sgd"], "the optimizers are adamw, muon"),
        (["--width", "3.25"], "such as `5.5in`"),
        (["--width", "234in"], "from 2in to 20in"),
        (["--font-size", "nan"], "from 5 to 30"),
        (["--width", "single", "--font-size", "20"], "use `--font-size 14` or less"),
    ],
)
def test_a_wrong_option_is_explained(cli, results, options, message):
    done = cli("compare", results, *options, status=2)
    assert message in " ".join(done.err.split()) and not done.out


def test_a_two_column_paper_takes_the_tables_and_figures_unscaled(report, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    shutil.copytree(report, tmp_path, dirs_exist_ok=True)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{comparison}\noindent\includegraphics{curves}\par"
        r"\noindent\includegraphics{differences}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=True)
    assert "Overfull" not in (tmp_path / "paper.log").read_text("latin-1")


@pytest.mark.parametrize(("tool", "unit"), [("keras", "epoch"), ("lightning", "step")])
def test_the_axis_names_what_a_log_counts(tool, unit):
    comparison = compare(ROOT / "tests/logs/written" / tool)
    with drawing(PLAIN, labels_of(comparison.findings)) as style:
        assert metric_curves(comparison.findings[0], style).axes[0].get_xlabel() == unit
