"""Reading a run set's tables quickly, since pandas is slow at many small operations."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from optbench.analysis.resampling import Array
from optbench.analysis.run_sets.run_set import RunSet

Function = TypeVar("Function", bound=Callable[..., Any])


def numbers(table: pd.DataFrame, column: str) -> Array:
    """A column as floats, with NaN for an empty cell, or for all if there is no such column."""
    if column not in table:
        return np.full(len(table), np.nan)
    return table[column].to_numpy(float, na_value=np.nan)


def once_per_run_set(function: Function) -> Function:
    """Remember a function's results for as long as its first argument, a run set, exists.

    Callers share a result, so they must not change it. It must not hold the run set itself.
    """
    remembered: WeakKeyDictionary[RunSet, dict[tuple, Any]] = WeakKeyDictionary()

    @functools.wraps(function)
    def remembering(run_set: RunSet, *arguments: Any) -> Any:
        results = remembered.setdefault(run_set, {})
        if arguments not in results:
            results[arguments] = function(run_set, *arguments)
        return results[arguments]

    return cast(Function, remembering)
