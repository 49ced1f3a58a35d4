"""Counting the workloads and optimizers of logs, each of which costs a test and a line."""

from collections.abc import Sequence

import pandas as pd

from optbench import limits
from optbench.sources.sheet import Sheet


def check_labels(keys: pd.DataFrame, sheets: Sequence[Sheet]) -> None:
    """Refuse too many distinct names in the `workload` and `optimizer` columns of `keys`."""
    where = ", ".join(str(sheet.path) for sheet in sheets)
    pairs = keys[["workload", "optimizer"]].drop_duplicates()
    limits.LOG_WORKLOADS.check(pairs.workload.nunique(), where)
    limits.LOG_OPTIMIZERS.check(len(pairs), where)
