"""Tables in which a column of text says what each row's numbers are."""

import pandas as pd

from optbench.common.metrics import guess_goal
from optbench.logs import columns
from optbench.logs.columns import column_name
from optbench.logs.sheet import Sheet


def widened(values: pd.DataFrame, sheet: Sheet, runs: pd.DataFrame) -> pd.DataFrame:
    """Give each tag and each split columns of its own, if any of the `runs` has several."""
    for name in columns.SPLIT_COLUMNS:
        splits = _varying_labels(sheet, name, runs)
        if splits is not None and splits.isin([*columns.SPLITS, ""]).all():
            values = _by_split(values, splits)
    if "value" not in values:
        return values
    for name in columns.TAG_COLUMNS:
        tags = _varying_labels(sheet, name, runs)
        if tags is None:
            continue
        if any(map(guess_goal, tags.unique())) or _alternate(tags, values):
            return _spread(values, "value", tags.replace("", "value"))
    return values


def _varying_labels(sheet: Sheet, name: str, runs: pd.DataFrame) -> pd.Series | None:
    """A column of text as column names, if it has several values within one of the `runs`."""
    if name not in sheet.cells or pd.api.types.is_numeric_dtype(sheet.cells[name]):
        return None
    labels = sheet.text(name, blank_ok=True)
    labels_per_run = labels[labels != ""].groupby([runs[key] for key in runs]).nunique()
    if labels_per_run.max() > 1:
        return labels.map({label: column_name(label) for label in labels.unique()})
    return None


def _by_split(values: pd.DataFrame, splits: pd.Series) -> pd.DataFrame:
    """Turn each metric that several splits have into a column for each, such as `val_loss`."""
    splits_per_metric = values.notna().groupby(splits).any().sum()
    for metric in splits_per_metric.index[splits_per_metric > 1]:
        names = {split: columns.in_split(split, metric) for split in splits.unique()}
        names[""] = metric
        values = _spread(values, metric, splits.map(names))
    return values


def _alternate(tags: pd.Series, values: pd.DataFrame) -> bool:
    """Whether two tags cover the same steps. Notes such as `warmup` and `final` do not."""
    if (tags == "").any():
        return False
    steps = values[columns.progress(values.columns)]
    spans = steps.groupby(tags).agg(["min", "max"]).sort_values("min")
    return bool((spans["min"] <= spans["max"].shift()).any())


def _spread(values: pd.DataFrame, column: str, names: pd.Series) -> pd.DataFrame:
    """Move each row's value in `column` to the column that `names` gives for that row."""
    rest = values.drop(columns=column)
    new_columns = {}
    for name in names.unique():
        # A tag such as `step` must not take the place of the column of that name.
        if name not in rest and name != "run":
            new_columns[name] = values[column].where(names == name)
    return pd.concat([rest, pd.DataFrame(new_columns)], axis=1)
