"""Tables in which a column of text says what each row's numbers are."""

import pandas as pd

from optbench.common.metrics import guess_goal
from optbench.logs import columns
from optbench.logs.columns import column_name
from optbench.logs.sheet import Sheet


def widened(values: pd.DataFrame, sheet: Sheet, runs: pd.DataFrame) -> pd.DataFrame:
    """Give each tag and each split columns of its own, if any of the `runs` has several."""
    for name in columns.SPLIT_COLUMNS:
        splits = _labels(sheet, name, runs)
        if splits is not None and splits.isin([*columns.SPLITS, ""]).all():
            shared = values.notna().groupby(splits).any().sum() > 1
            for metric in shared.index[shared]:
                names = {x: columns.in_split(x, metric) if x else metric for x in splits.unique()}
                values = _spread(values, metric, splits.map(names))
    for name in columns.TAG_COLUMNS if "value" in values else ():
        tags = _labels(sheet, name, runs)
        if tags is not None and (any(map(guess_goal, tags.unique())) or _alternate(tags, values)):
            return _spread(values, "value", tags.replace("", "value"))
    return values


def _labels(sheet: Sheet, name: str, runs: pd.DataFrame) -> pd.Series | None:
    if name not in sheet.cells or pd.api.types.is_numeric_dtype(sheet.cells[name]):
        return None
    labels = sheet.text(name, blank_ok=True)
    if labels[labels != ""].groupby([runs[key] for key in runs]).nunique().max() > 1:
        return labels.map({label: column_name(label) for label in labels.unique()})
    return None


def _alternate(tags: pd.Series, values: pd.DataFrame) -> bool:
    """Whether two tags cover the same steps. Notes such as `warmup` and `final` do not."""
    steps = values[columns.progress(values.columns)][tags != ""]
    spans = steps.groupby(tags).agg(["min", "max"]).sort_values("min")
    return bool((tags != "").all() and (spans["min"] <= spans["max"].shift()).any())


def _spread(values: pd.DataFrame, column: str, names: pd.Series) -> pd.DataFrame:
    rest = values.drop(columns=column)
    # A tag such as `step` must not take the place of the column of that name.
    new = {x: values[column].where(names == x) for x in names.unique() if x not in (*rest, "run")}
    return pd.concat([rest, pd.DataFrame(new)], axis=1)
