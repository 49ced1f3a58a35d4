"""Tables in which a column of text says what each row's numbers are."""

import pandas as pd

from optbench.sources import columns
from optbench.sources.delimited import column_name
from optbench.sources.sheet import Sheet


def widened(values: pd.DataFrame, sheet: Sheet, runs: pd.DataFrame) -> pd.DataFrame:
    """Give each tag and each split columns of its own, if any of the `runs` has several."""
    for name in columns.SPLIT_COLUMNS:
        splits = _labels(sheet, name, runs)
        if splits is not None and splits.isin([*columns.SPLITS, ""]).all():
            for metric in list(values.columns):
                names = {x: columns.in_split(x, metric) if x else metric for x in splits.unique()}
                values = _spread(values, metric, splits.map(names))
    for name in columns.TAG_COLUMNS if "value" in values else ():
        if (tags := _labels(sheet, name, runs)) is not None:
            return _spread(values, "value", tags.replace("", "value"))
    return values


def _labels(sheet: Sheet, name: str, runs: pd.DataFrame) -> pd.Series | None:
    if name not in sheet.cells or pd.api.types.is_numeric_dtype(sheet.cells[name]):
        return None
    labels = sheet.text(name, blank_ok=True)
    if labels[labels != ""].groupby([runs[key] for key in runs]).nunique().max() > 1:
        return labels.map({label: column_name(label) for label in labels.unique()})
    return None


def _spread(values: pd.DataFrame, column: str, names: pd.Series) -> pd.DataFrame:
    rest = values.drop(columns=column)
    # A tag such as `step` must not take the place of the column of that name.
    new = {x: values[column].where(names == x) for x in names.unique() if x not in (*rest, "run")}
    return pd.concat([rest, pd.DataFrame(new)], axis=1)
