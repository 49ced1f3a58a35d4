"""Every kind of figure fits its width, with no text cut off or over another."""

import itertools

import numpy as np
import pandas as pd
import pytest
from analysis import made_up
from analysis.studies import NOISE, OptimizerInfo, bowl, sound, study
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgb

from optbench.analysis.across.grouping import labels_of
from optbench.analysis.comparison import compare
from optbench.analysis.run_sets.targets import Target
from optbench.analysis.score import score_times
from optbench.report import figures, summaries
from optbench.report.presentation import PLAIN, sized
from optbench.report.style import Style, drawing

LONG = "Adafactor with momentum and update clipping"
WIDTHS = [None, "single", "double"]


def texts_of(ax):
    ticks = [*ax.get_xticklabels(), *ax.get_yticklabels()]
    texts = [ax.title, ax.xaxis.label, ax.yaxis.label, *ticks, *ax.texts]
    return [text for text in texts if text.get_text() and text.get_visible()]


def check(canvas):
    figure, style = canvas.figure, canvas.style
    renderer, seen = RendererAgg(1, 1, figure.dpi), []
    for axes in canvas.arranged():
        seen += axes
        assert figure.get_figwidth() == style.width
        assert figure.get_figheight() <= 8.05 or not style.paper
        texts = [text for ax in axes for text in texts_of(ax)]
        assert all(0.89 * style.size < text.get_size() <= style.size for text in texts)
        boxes = [(x, x.get_window_extent(renderer)) for x in (*texts, *figure.legends)]
        inside = {text for ax in axes for text in ax.texts}
        plots = [ax.bbox for ax in axes]
        assert (
            min(min(plot.width / 4, plot.height / 2.5) for plot in plots)
            > style.size / 72 * figure.dpi
        )
        for part, box in boxes:
            assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), part
            assert part in inside or not box.count_overlaps(plots), part
        edges = np.array([box.padded(-0.5).extents for _, box in boxes])
        apart = (edges[:, None, 2:] <= edges[None, :, :2]).any(-1)
        pairs = np.argwhere(np.triu(~apart & ~apart.T, 1))
        assert [(boxes[a][0], boxes[b][0]) for a, b in pairs] == []
    assert seen == canvas.axes


def check_all(comparison, width, workloads=slice(1)):
    """Returns the kinds that were drawn."""
    findings, kinds = comparison.findings, set()
    with drawing(sized(width, None), labels_of(findings)) as style:
        drawn = [figures.of_section(x.name, comparison, style) for x in comparison.across.sections]
        drawn += [figures.of_workload(finding, findings, style) for finding in findings[workloads]]
        for figure in itertools.chain(*drawn):
            check(figure.canvas)
            kinds.add(figure.kind)
    return kinds


@pytest.fixture(scope="module")
def crowd():
    labels = ["adamw", LONG, "_a_long_label" * 12, "x" * 40, *(f"Rival {i}" for i in range(6))]
    entrants = {
        label: OptimizerInfo(2 + i * NOISE + i / 50, bowl(floor=2 + i / 50))
        for i, label in enumerate(labels)
    }
    entrants["blown"] = OptimizerInfo(1e30 * (1 + NOISE), bowl(floor=1e30))
    entrants["lost"] = OptimizerInfo([np.nan] * 5, [(settings, np.nan) for settings, _ in bowl()])
    return compare(study(entrants))


@pytest.mark.parametrize("width", WIDTHS)
def test_twelve_optimizers_with_long_names(crowd, width):
    assert check_all(crowd, width) == {
        "curves",
        "differences",
        "tuning",
        "expected_best",
        "diagnostics",
    }


@pytest.mark.parametrize("width", ["single", "2.3in"])
def test_two_optimizers_and_an_adaptive_search_over_names(width):
    kinds = ["warmup_stable_decay", "cosine", "linear", "constant"]
    trials = [
        (settings | {"b1": 1 - 0.5 ** (i + 1), "schedule.type": kinds[i % 4]}, value)
        for i, (settings, value) in enumerate(bowl())
    ]
    space = {
        "learning_rate": {"auto": [0.1]},
        "b1": {"auto": [0.9]},
        "schedule.type": {"grid": kinds},
    }
    adaptive = {"method": "adaptive", "cap": 64, "start_trials": 8, "averaging_factors": ["b1"]}
    muon = OptimizerInfo(1.8 + NOISE, trials, space, described=adaptive)
    assert "tuning" in check_all(compare(study(sound(muon=muon))), width)


@pytest.fixture(scope="module")
def scaling(tmp_path_factory):
    random, labels = np.random.default_rng(0), ["adamw", LONG, *(f"rival_{i}" for i in range(7))]
    gains = {label: [1.3, 1 + i / 20] for i, label in enumerate(labels[1:])}
    logs = [
        made_up.ladder(gains, random, 2, sizes=(10**7, 10**8), ratios=(5, 10, 20)),
        made_up.sweeps({label: i / 9 for i, label in enumerate(labels)}, widths=(32, 512)),
        made_up.batches(dict.fromkeys(labels, 30), random, 2, sizes=(8, 32, 128)),
    ]
    pd.concat(logs).to_csv(path := tmp_path_factory.mktemp("logs") / "log.csv", index=False)
    return compare(path)


@pytest.mark.slow
@pytest.mark.parametrize("width", ["single", "double"])
def test_nine_optimizers_across_scales(scaling, width):
    assert check_all(scaling, width) >= {
        "overall",
        "sizes",
        "transfer",
        "critical_batch",
        "budgets",
    }


@pytest.fixture(scope="module")
def twelve_by_twelve(tmp_path_factory):
    labels = ["adamw", LONG, *(f"schedule_free_{i}" for i in range(10))]
    names = ["imagenet_resnet50_with_augmentation", *(f"task_{i}" for i in range(11))]
    means = {
        w: {x: 2 + (i + j) % 12 / 9 for i, x in enumerate(labels)} for j, w in enumerate(names)
    }
    path = tmp_path_factory.mktemp("logs") / "log.csv"
    made_up.finals(means, np.random.default_rng(0), seeds=3).to_csv(path, index=False)
    return compare(path)


@pytest.mark.parametrize("width", WIDTHS)
def test_ranks_and_the_profile_of_twelve_optimizers_on_twelve_workloads(twelve_by_twelve, width):
    assert check_all(twelve_by_twelve, width, workloads=slice(0)) == {"overall"}
    findings = twelve_by_twelve.findings
    times = pd.DataFrame({x.run_set.name: {r.optimizer: r.mean for r in x.rows} for x in findings})
    scores = score_times(times, dict.fromkeys(times, Target("val_loss", "min", 1, None)), "step")
    with drawing(sized(width, None), scores.labels) as style:
        check(summaries.profile(scores, style))


def test_optimizers_differ_without_their_colours():
    style = Style(PLAIN, tuple(map(str, range(60))))
    styles = [style.line(label) for label in style.labels]
    marks = [(x["marker"], to_rgb(x["markerfacecolor"]) == (1, 1, 1)) for x in styles]
    assert len(set(marks[:12])) == 12  # enough for a figure without lines
    assert len({(mark, x["linestyle"]) for mark, x in zip(marks, styles, strict=True)}) == 60
