"""Training logs from other tools, as workloads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from optbench.analysis.delimited import Sheet
from optbench.analysis.numerals import numbers
from optbench.analysis.workload import Caveat, Question, Workload
from optbench.errors import InputError

REQUIRED = ("optimizer", "step")
_RUN = ["workload", "optimizer", "phase", "seed", "trial"]
_PLACE = ["file", "line"]
_LOSSES = ("val_loss", "train_loss", "test_loss", "loss")


def workloads_of(sheets: Sequence[Sheet]) -> list[Workload]:
    """Join files of logs. Rows that name no workload belong to one named after the first file."""
    unreadable: dict[str, InputError] = {}
    default = next((sheet.path.stem for sheet in sheets if "workload" not in sheet.cells), "")
    parts = [_parse(sheet, default, unreadable) for sheet in sheets]
    keys = pd.concat([part[0].assign(file=i) for i, part in enumerate(parts)], ignore_index=True)
    values = pd.concat([part[1] for part in parts], ignore_index=True)
    values = values.drop(columns=list(unreadable), errors="ignore")
    keys["run"] = values["run"] = keys.groupby(_RUN, sort=False).ngroup()
    curves = _one_row_per_evaluation(values, keys, sheets)
    runs = keys.drop_duplicates("run").set_index("run")[_RUN]
    runs = runs.assign(repeat=0, status="finished", hyperparameters="{}")
    origin = ", ".join(sheet.path.name for sheet in sheets)
    return [
        Workload(
            str(name),
            {label: {} for label in group.optimizer.unique()},
            group,
            curves[curves.run.isin(group.index)],
            origin=origin,
            unreadable=unreadable,
        )
        for name, group in runs.groupby("workload", sort=False)
    ]


def _parse(
    sheet: Sheet, workload: str, unreadable: dict[str, InputError]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A sheet's columns that identify runs, and those that hold numbers."""
    cells = sheet.cells
    keys = pd.DataFrame({"optimizer": sheet.text("optimizer"), "line": cells.index})
    keys["workload"] = sheet.text("workload") if "workload" in cells else workload
    for name in ("seed", "trial"):
        named = name in cells and (sheet.text(name, blank_ok=True) != "").any()
        # A spreadsheet or a column with gaps turns seed 1 into 1.0.
        keys[name] = (
            sheet.text(name, blank_ok=name == "trial").str.replace(
                r"^(\d+)[.,]0{1,2}$", r"\1", regex=True
            )
            if named
            else ""
        )
    keys["phase"] = _phases(sheet, keys)
    values = {}
    for name in cells.columns.difference([*_RUN, "run", "run_id"], sort=False):
        try:
            values[name] = numbers(sheet, name, counts=name in ("step", "eval"))
        except InputError as error:
            if name in ("step", "eval", "train_seconds"):
                raise
            unreadable[name] = error
    for name in ("step", "eval", "train_seconds"):
        if name in values:
            column = values[name]
            bad = np.isinf(column) | (column < 0) | (column.isna() & (name != "train_seconds"))
            if bad.any():
                line = int(cells.index.to_numpy()[bad][0])
                raise InputError(
                    f"`{name}` is `{cells[name][line]}`, not a number from 0 up",
                    "mend or delete this row",
                    sheet.where(line),
                )
    return keys, pd.DataFrame(values)


def _phases(sheet: Sheet, keys: pd.DataFrame) -> pd.Series:
    if "phase" in sheet.cells:
        phases = sheet.text("phase").str.lower()
        other = ~phases.isin(["tune", "final"])
        if other.any():
            raise InputError(
                f"`phase` is `{phases[other].iloc[0]}`, not `tune` or `final`",
                "if the column means something else, add `--rename phase=stage`",
                sheet.where(other.idxmax()),
            )
        return phases
    # Beside runs with no trial number, the numbered ones are the search that led to them.
    numbered = keys.trial != ""
    tuning = numbered & ~numbered.groupby([keys.workload, keys.optimizer]).transform("all")
    return tuning.map({True: "tune", False: "final"})


def _one_row_per_evaluation(
    values: pd.DataFrame, keys: pd.DataFrame, sheets: Sequence[Sheet]
) -> pd.DataFrame:
    """Sort the rows, and join those of one step where they do not contradict each other."""
    if "eval" in values and values["eval"].isna().any():
        raise InputError(
            "has no `eval` column, which other files have",
            "give the column in every file or in none",
            str(sheets[keys.file[values["eval"].isna().idxmax()]].path),
        )
    order = ["run", "eval", "step"] if "eval" in values else ["run", "step"]
    if not values.duplicated(order).any():
        return values.sort_values(order, ignore_index=True)
    groups = values.groupby(order)
    first = groups.transform("first")
    # Two rows of one step are written moments apart, so their clocks may differ.
    measured = [name for name in first.columns if "time" not in name and "seconds" not in name]
    clash = (values[measured].notna() & (values[measured] != first[measured])).any(axis=1)
    if clash.any():
        evaluation, second = groups.ngroup(), int(clash.argmax())
        earlier = int((evaluation == evaluation[second]).argmax())
        raise _two_runs_as_one(keys.iloc[[earlier, second]], sheets)
    return groups.max().reset_index()


def _two_runs_as_one(pair: pd.DataFrame, sheets: Sequence[Sheet]) -> InputError:
    places = [(sheets[file], line) for file, line in pair[_PLACE].itertuples(index=False)]
    first, second = (sheet.cells.loc[line] for sheet, line in places)
    differing = [name for name in first.index if str(first[name]) != str(second.get(name))]
    return InputError(
        f"`{pair.optimizer.iloc[0]}` has step {second['step']} twice, with different "
        f"{', '.join(differing)} (first at {places[0][0].where(places[0][1])})",
        "if these are two runs, tell them apart with a `seed`, `trial` or `workload` column, as in "
        "`--rename THEIRS=seed`; if one run was restarted, delete the rows that it repeated",
        places[1][0].where(places[1][1]),
    )


def settle(workload: Workload, question: Question) -> Workload:
    """Work out what a study records and logs do not: how each run ended, and which count."""
    runs, curves = workload.runs.copy(), workload.curves
    measured = curves[np.isfinite(curves[question.metric])]
    runs["steps"] = measured.groupby("run").step.max()
    runs.loc[runs.steps.isna(), "status"] = "unfinished"
    runs.loc[_diverged(curves, question.metric), "status"] = "diverged"
    final = runs.phase == "final"
    searched = runs[final].duplicated(["optimizer", "seed"]).any()
    if not searched:
        runs.loc[_cut_short(runs[final & (runs.status == "finished")]), "status"] = "unfinished"
    settled = replace(workload, runs=runs)
    optimizers = {
        label: {"trials": _trials(runs[runs.optimizer == label])} for label in workload.optimizers
    }
    if not searched:
        return replace(settled, optimizers=optimizers)
    ranked = runs[final].assign(loss=question.sign * settled.last(question.metric))
    ranked = ranked.sort_values(["loss", "status", "trial"])
    runs.loc[ranked.index[ranked.duplicated(["optimizer", "seed"])], "phase"] = "search"
    caveat = Caveat(
        "best_of_trials",
        None,
        f"Each seed's result is the best of its trials, picked by the same {question.metric} "
        "that is reported, which flatters noisy optimizers. Rerun the winners on fresh seeds, "
        "and mark the rows `tune` or `final` in a `phase` column.",
    )
    return replace(workload, runs=runs, optimizers=optimizers, caveats=(*workload.caveats, caveat))


def _trials(runs: pd.DataFrame) -> int | None:
    tuning = runs[runs.phase == "tune"]
    if len(tuning):
        return int(tuning.trial.nunique())
    most = int(runs.groupby("seed").size().max())
    return most if most > 1 else None


def _diverged(curves: pd.DataFrame, metric: str) -> pd.Index:
    """The runs whose last evaluation is not finite.

    pandas writes NaN as an empty cell, so an empty cell counts too: at a step where other runs
    have a value, or in a row that holds no loss at all.
    """
    losses = list(dict.fromkeys([metric, *(name for name in _LOSSES if name in curves)]))
    value = curves[metric]
    due = value.notna() | curves.step.isin(curves.step[np.isfinite(value)])
    if not (
        value.isna() & np.isfinite(value).groupby(curves.run).shift(-1, fill_value=False)
    ).any():
        due |= curves[losses].isna().all(axis=1)
    last = curves[due].drop_duplicates("run", keep="last")
    broken = ~np.isfinite(last[metric]) | np.isinf(last[losses]).any(axis=1)
    ever_measured = last.run.isin(curves.run[curves[losses].notna().any(axis=1) & value.notna()])
    blank = last[losses].isna().all(axis=1)
    return pd.Index(last.run[broken & (ever_measured | blank)])


def _cut_short(runs: pd.DataFrame) -> pd.Index:
    """The runs that stop before the step at which their optimizer's other runs end."""
    end = runs.groupby("optimizer").steps.transform("max")
    share = (runs.steps == end).groupby(runs.optimizer).transform("mean")
    # Runs with a budget of time all end at different steps, and none of them is cut short.
    agreed = (share >= 0.5) | (end.map(runs.steps.value_counts()) > 1)
    return runs.index[agreed & (runs.steps < end)]
