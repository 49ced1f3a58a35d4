import re
import subprocess
import sys

import matplotlib.image
import numpy as np
import pytest
from analysis import made_up
from analysis.studies import NOISE, OptimizerInfo, bowl, optbench, sound, study
from matplotlib.colors import to_rgb
from report.shared import RENAMED, SCRIPT
from support import start

from optbench.analysis.comparison import compare
from optbench.report import curves, searches, summaries
from optbench.report.bands import bands
from optbench.report.folder import write_report
from optbench.report.methods import methods
from optbench.report.presentation import PLAIN
from optbench.report.style import Style, drawing


def test_the_page_is_self_contained_and_in_order(folder):
    page = (folder / "report/index.html").read_text("utf-8")
    assert "<script" not in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    parts = ["Muon is better", "<table", ">Warnings", "uses its own schedule", "<img", ">Methods"]
    places = [page.index(part) for part in parts]
    assert places == sorted(places)


def drawn_in(path, labels):
    """The optimizers whose colour is in a picture, above any legend. The first is black."""
    pixels = matplotlib.image.imread(path)[..., :3]
    pixels = pixels[: len(pixels) * 3 // 4].reshape(-1, 3)
    styles = [(label, Style(PLAIN, tuple(labels)).line(label)) for label in labels[1:]]
    return [k for k, s in styles if (np.abs(pixels - to_rgb(s["color"])).max(1) < 0.01).sum() > 20]


@pytest.mark.parametrize(
    "name", ["curves", "differences", "tuning", "expected_best", "diagnostics"]
)
def test_every_figure_shows_the_optimizers_and_has_a_vector_copy(folder, name):
    shown = drawn_in(folder / f"report/{name}.png", ["adamw", "muon", SCRIPT, "absent"])
    # The diagnostics coincide, so only the last optimizer's are sure to be on top.
    assert SCRIPT in shown and "absent" not in shown and ("muon" in shown or name == "diagnostics")
    pdf = (folder / f"report/{name}.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/Subtype /Image" not in pdf


def test_a_figure_is_the_same_bytes_each_time_and_has_any_letter_of_a_label(caplog):
    (finding,) = compare(study(sound(**{"β₂": OptimizerInfo(2.1 - NOISE)}))).findings
    pdfs = []
    for _ in range(2):
        with drawing(PLAIN, finding.run_set.optimizers) as style:
            pdfs.append(next(summaries.differences(finding, style).pages()).pdf)
    assert pdfs[0] == pdfs[1] and b"LastResort" not in pdfs[0]
    assert not [record for record in caplog.records if record.name.startswith("matplotlib")]


def test_the_figures_plot_the_tables_numbers():
    comparison = compare(study(sound()))
    (finding,) = comparison.findings

    def lines(draw, panel=0):
        with drawing(PLAIN, ["adamw", "muon"]) as style:
            ax = draw(finding, style).axes[panel]
        own = [line for line in ax.lines if line.get_color() == style.line("muon")["color"]]
        return [line.get_xydata() for line in own if len(line.get_xdata())]

    muon = finding.rows[1]
    assert lines(curves.metric_curves)[0][-1] == pytest.approx([100, 1.8])
    assert lines(curves.metric_curves, 1)[0][-1] == pytest.approx([1.0, 1.8])
    interval, point = lines(summaries.differences)
    assert (*interval[:, 0], point[0, 0]) == pytest.approx((*muon.delta_ci, -0.2))
    tried = np.array([(point["learning_rate"], loss) for point, loss in bowl(floor=1.8)])
    (dots,) = lines(searches.trials, 1)
    panel = searches.trials(finding, Style(PLAIN, ("adamw", "muon"))).axes[1]
    (star,) = [line.get_xydata() for line in panel.lines if line.get_marker() == "*"]
    assert dots == pytest.approx(tried) and star[0] == pytest.approx(tried[tried[:, 1].argmin()])
    (best,) = lines(searches.expected_best)
    assert best[[0, -1], 1] == pytest.approx([tried[:, 1].mean(), tried[:, 1].min()])


def test_an_unchanged_report_loads_nothing_heavy(folder):
    code = (
        "import atexit, sys; from optbench.cli.main import main;"
        "atexit.register(lambda: print({'matplotlib', 'scipy.stats', 'jax'} & set(sys.modules)));"
        "main(sys.argv[1:])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "compare", folder, *RENAMED], capture_output=True
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, b"set()")


def test_a_report_follows_its_results_and_mends_itself(tmp_path, unpainted):
    write_report(compare(study({"a": OptimizerInfo([2.0]), "b": OptimizerInfo([1.0])})), tmp_path)
    assert (tmp_path / "differences.png").exists()
    (tmp_path / "notes.txt").write_text("mine")
    alone = compare(study({"a": OptimizerInfo(["unfinished"])}))
    page = write_report(alone, tmp_path)
    assert not list(tmp_path.glob("*.png"))
    assert (tmp_path / "notes.txt").exists()
    page.unlink()
    assert "No final run has finished" in write_report(alone, tmp_path).read_text("utf-8")


def test_workload_names_cannot_choose_where_files_go(tmp_path, unpainted):
    logs = "workload,optimizer,step,val_loss\n../../x,a,1,2\n../../X,a,1,2\n"
    (tmp_path / "logs.csv").write_text(logs)
    assert optbench("compare", tmp_path / "logs.csv")[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["logs.csv"]
    assert optbench("compare", tmp_path / "logs.csv", "--out", tmp_path / "out")[0] == 0
    figures = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.png"))
    assert figures == ["out/1_x_curves.png", "out/2_X_curves.png"]


def test_an_unwritable_report_still_prints_the_table(tmp_path):
    study({"a": OptimizerInfo(["unfinished"])}, tmp_path)
    (tmp_path / "report").write_text("a file in the way")
    status, out, err = optbench("compare", tmp_path)
    assert (status, "unfinished" in out, "cannot write" in err) == (1, True, True)


def test_the_methods_say_what_was_done():
    tuned = methods(compare(study(sound())).findings[0])
    for fact in ("8 quasi-random trials", "[0.0001, 0.1]", "5 seeds", "paired", "Timed alone."):
        assert fact in tuned
    fixed = methods(
        compare(study({"a": OptimizerInfo([2.0]), "b": OptimizerInfo([1.0])})).findings[0]
    )
    assert "not tuned" in fixed
    assert "t test" not in fixed


def test_the_loss_curves_alone(tmp_path):
    curves.save_loss_curves(compare(study(sound())), tmp_path / "loss.png")
    assert drawn_in(tmp_path / "loss.png", ["adamw", "muon", "absent"]) == ["muon"]


def test_a_band_is_the_range_of_the_finished_seeds():
    results = study({"a": OptimizerInfo([[3, 2, 1], [5, 4, 2], np.nan, "unfinished"])})
    band = bands(compare(results).findings[0], "val_loss")["a"]
    assert band.seeds[["step", "mean", "low", "high"]].to_numpy().tolist() == [
        [0, 4, 3, 5],
        [50, 3, 2, 4],
        [100, 1.5, 1, 2],
    ]
    assert len(band.diverged) == 1


def test_a_large_page_opens_with_an_overview_and_folds_its_workloads(
    cli, drawn, tmp_path, monkeypatch
):
    monkeypatch.setattr("optbench.report.figures.of_workload", lambda *_: ())  # for speed
    means = {f"w{w}": {f"o{o}": 2 + (o + w) % 12 / 10 for o in range(12)} for w in range(4)}
    made_up.finals(means, np.random.default_rng(0), seeds=4).to_csv("log.csv", index=False)
    cli("compare", "log.csv", "--out", "out", "--format", "json")
    page = (tmp_path / "out/index.html").read_text("utf-8")
    assert page.index("<nav>") < page.index("Over 4 workloads") < page.index("<img")
    assert page.index("<img") < page.index('<details class="workload">')
    summaries = re.findall(r'<details class="workload"><summary>(.*?)</summary>', page)
    assert len(summaries) == 4
    assert "Against o0: 3 better, 8 worse. Best mean: o9." in summaries[3]
    links = re.findall(r'href="#(\w+)"', page)
    assert len(links) >= 6 and all(f'id="{link}"' in page for link in links)


def test_the_report_is_written_though_the_reader_of_the_tables_has_gone(tmp_path):
    study({"a": OptimizerInfo(["failed"])}, tmp_path)
    process = start(tmp_path, "compare", tmp_path)
    process.stdout.close()
    assert "Traceback" not in process.stderr.read() and process.wait() == 1
    assert (tmp_path / "report/index.html").exists()
