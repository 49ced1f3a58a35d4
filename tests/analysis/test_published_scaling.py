"""Three published scaling studies, recomputed by the command from their own results."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from analysis.studies import optbench

FOLDER = os.environ.get("OPTBENCH_TEST_LOGS")
pytestmark = pytest.mark.skipif(not FOLDER, reason="needs OPTBENCH_TEST_LOGS")


def compared(log, folder, *options):
    log.to_csv(folder / "log.csv", index=False)
    status, out, err = optbench("compare", folder / "log.csv", "--format", "json", *options)
    assert status == 0, err
    return json.loads(out)


def marin():
    losses = pd.read_csv(Path(FOLDER, "marin/losses.csv"))
    return losses.assign(workload=losses["size"] + "_" + losses.chinchilla.astype(str))


MARIN = ["--baseline=adamw", *(f"--rename={x}" for x in ("tokens=step", "params=parameters"))]


def test_marins_speed_ups_come_out_of_its_losses(tmp_path):
    found = compared(marin(), tmp_path, *MARIN, "--metric=loss")
    rows = {(w["name"], row["optimizer"]): row for w in found["workloads"] for row in w["rows"]}
    published = pd.read_csv(Path(FOLDER, "marin/expected.csv"))
    ours = [rows[f"{x.size}_{x.chinchilla}", x.optimizer] for x in published.itertuples()]
    assert len(ours) == 114
    assert [row["speedup"] for row in ours] == pytest.approx(list(published.speedup), abs=0.002)
    assert sum(row["speedup_extrapolated"] for row in ours) == 16 + 9

    across = found["across"]
    assert [len(group["workloads"]) for group in across["budgets"]] == [5, 5, 4, 4]
    (muon,) = [entry for entry in across["sizes"] if entry["optimizer"] == "muon"]
    floors = [end for point in muon["points"] for end in point["noise_floor"]]
    assert (min(floors), max(floors)) == pytest.approx((0.958, 1.034), abs=0.001)
    assert muon["points"][0]["speedup"] > 1.3 > 1.2 > muon["points"][-1]["speedup"]

    # One run in each cell gives estimates, and no verdict.
    assert {row["verdict"] for row in rows.values()} == {"baseline", "inconclusive"}
    assert {row["speedup_ci"] for row in rows.values()} == {None}
    assert {(x["trend"], x["change_ci"]) for x in across["sizes"]} == {("inconclusive", None)}
    assert {x["verdict"] for x in across["overall"]} == {"baseline", "inconclusive"}
    assert all(x["mean_rank"] for x in across["overall"]) and len(across["overall"]) == 11


def zhang():
    steps = pd.read_csv(Path(FOLDER, "critical_batch/steps.csv"))
    names = steps.params_m.astype(str) + "M_" + steps.batch_sequences.astype(str)
    return steps.assign(optimizer="adam", workload=names, parameters=steps.params_m * 10**6)


ZHANG = [f"--rename={x}" for x in ("steps=step", "batch_sequences=batch_size", "target=val_loss")]


def test_zhangs_fits_come_out_of_their_step_counts(tmp_path):
    fits = pd.DataFrame(compared(zhang(), tmp_path, *ZHANG)["across"]["critical_batch"])
    published = pd.read_csv(Path(FOLDER, "critical_batch/expected.csv"))
    assert list(fits.parameters) == list(published.params_m * 10**6)
    np.testing.assert_allclose(fits.min_steps, published.a, rtol=1e-4)
    np.testing.assert_allclose(fits.min_examples, published.b, rtol=1e-4)
    # Theirs is where a run takes a fifth more examples than with batches of 256.
    np.testing.assert_allclose(
        1.2 * 256 + 0.2 * fits.batch_size, published.critical_batch, atol=0.05
    )
    assert fits.batch_size_ci.isna().all()


def test_track_3s_table_comes_out_of_its_final_losses(tmp_path):
    finals = pd.read_csv(Path(FOLDER, "track3/finals.csv"))
    log = finals.assign(optimizer=finals.result, seed=finals.index).drop(columns="result")
    (workload,) = compared(log, tmp_path, "--baseline=36")["workloads"]
    rows = pd.DataFrame(workload["rows"]).astype({"optimizer": int}).set_index("optimizer")
    published = pd.read_csv(Path(FOLDER, "track3/expected.csv"), index_col="result")
    assert len(rows) == 44 and rows.seeds.to_dict() == published.n.to_dict()
    # For three results the leaderboard's last digit differs from that of their own logs.
    in_logs = {6: 3.27893, 8: 3.27798, 17: 3.27884}
    assert list(published.index[published.logs_match == 0]) == list(in_logs)
    assert rows["mean"].to_dict() == pytest.approx(
        published["mean"].to_dict() | in_logs, abs=5.1e-5
    )
    tie = rows.loc[37]
    assert (tie.verdict, tie.test, round(tie.p, 2)) == ("inconclusive", "welch", 0.97)
    assert set(rows.verdict[rows.seeds == 1]) == {"inconclusive"}
