"""How often the answers across workloads are wrong, where the truth is known.

OPTBENCH_TEST_SIMULATIONS multiplies the number of studies.
"""

import os

import numpy as np
import pytest
from analysis import made_up

from optbench.analysis.across import critical_batch, overall, sizes
from optbench.analysis.finding import Finding
from optbench.analysis.rows import Row
from optbench.analysis.run_sets.run_set import OptimizerInfo, Question, RunSet
from optbench.analysis.speedup import with_speedups
from optbench.analysis.verdicts import judged

pytestmark = pytest.mark.slow

TIMES = int(os.environ.get("OPTBENCH_TEST_SIMULATIONS", 1))
QUESTION = Question("val_loss", "min", "adamw", None)
OPTIMIZER = OptimizerInfo(id="", type="", trials=None, log="log.csv")


def findings(log, verdicts=False):
    """What `compare` finds in a log with a row for each run, less the parts that take its time."""
    log = log.assign(run=log.index, steps=log.step, phase="final", status="finished", repeat=0)
    found = []
    for name, runs in log.assign(sparse=False).groupby("workload", sort=False):
        values = runs.groupby("optimizer", sort=False).val_loss.agg(list).to_dict()
        run_set = RunSet(name, dict.fromkeys(values, OPTIMIZER), runs, runs, "log.csv")
        rows = [Row(x, len(v), 0, np.mean(v), np.std(v, ddof=1)) for x, v in values.items()]
        finding = Finding(run_set, QUESTION, 2.0, rows, {})
        found.append(judged(finding) if verdicts else finding)
    return found


def covers(interval, truth):
    return (interval[0] or 0) <= truth <= (interval[1] or np.inf)


def test_equal_optimizers_rarely_get_an_overall_verdict():
    random, claimed, somewhere = np.random.default_rng(0), [], []
    for study in range(160 * TIMES):
        equal = dict.fromkeys(["adamw", "a", "b", "c"][: 2 + 2 * (study % 4 == 0)], 2.0)
        log = made_up.finals(dict.fromkeys(map(str, range(12)), equal), random, (3, 5)[study % 2])
        _, *rivals = overall.entries(findings(log, verdicts=True))
        claimed.append(any(rival.verdict != "inconclusive" for rival in rivals))
        somewhere.append(any(rival.wins + rival.losses for rival in rivals))
    print(f"of {len(claimed)}: {np.mean(claimed):.1%} overall, {np.mean(somewhere):.1%} somewhere")
    assert np.mean(claimed) <= 0.05 and np.mean(somewhere) > 0.3


@pytest.mark.parametrize("seeds", [3, 5])
def test_the_intervals_of_a_ladder_cover_its_law(seeds):
    random, points, changes, wrong = np.random.default_rng(seeds), [], [], []
    laws = {"shrinks": [1.4, 1.24, 1.1], "equal": [1, 1, 1], "holds": [1.3, 1.3, 1.3]}
    for _ in range(25 * TIMES):
        log = made_up.ladder(laws, random, seeds, noise=0.005)
        for entry in sizes.entries(with_speedups(findings(log))):
            law = laws[entry.optimizer]
            points += [covers(x.speedup_ci, y) for x, y in zip(entry.points, law, strict=True)]
            changes.append(covers(entry.change_ci, law[-1] / law[0]))
            wrong.append(
                entry.trend not in ("inconclusive", entry.optimizer.replace("equal", "holds"))
            )
    print(f"of {len(changes)}: sizes {np.mean(points):.1%}, changes {np.mean(changes):.1%}")
    print(f"wrong trends {np.mean(wrong):.1%}")
    assert len(changes) == 75 * TIMES
    assert min(np.mean(points), np.mean(changes)) >= 0.9 and np.mean(wrong) <= 0.05


@pytest.mark.parametrize("seeds, luck", [(3, 0), (5, 0), (3, 0.1)])
def test_the_interval_of_a_critical_batch_covers_it(seeds, luck):
    random, covered = np.random.default_rng(seeds), []
    laws = {"adamw": 20, "a": 64, "b": 200, "beyond": 1000}
    for _ in range(20 * TIMES):
        found = critical_batch.entries(findings(made_up.batches(laws, random, seeds, luck=luck)))
        covered += [covers(entry.batch_size_ci, laws[entry.optimizer]) for entry in found]
    print(f"of {len(covered)}: {np.mean(covered):.1%}")
    assert len(covered) == 80 * TIMES and np.mean(covered) >= 0.9
