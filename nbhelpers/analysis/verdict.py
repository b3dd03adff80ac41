"""The one rule that turns a difference into a verdict, for runs, methods, folds and published claims."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import pandas as pd

from nbhelpers.analysis.intervals import ROUNDING, SIGNIFICANCE, Estimate
from nbhelpers.errors import InputError

MARGIN = 0.02
_NUMBERS = ["difference", "low", "high", "p_adjusted"]


def difference_table(gaps: Mapping[str, Estimate]) -> pd.DataFrame:
    """A row for each difference. Holm's method corrects p, but not the intervals, for their number."""
    rows = [(*gap.difference_interval(), gap.p_value()) for gap in gaps.values()]
    table = pd.DataFrame(rows, index=pd.Index(gaps, name="run"), columns=_NUMBERS, dtype=float)
    rising = table["p_adjusted"].dropna().sort_values()
    table["p_adjusted"] = (rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1)
    return table.reset_index()


def verdicts(comparison: pd.DataFrame, *, margin: float = MARGIN) -> pd.DataFrame:
    """Judge each difference: better, worse, as good as, or cannot be told.

    It is real when p_adjusted < 0.05. Failing that, "as good as" needs the whole interval within `margin` of
    zero. A difference without an interval, such as that of a method with one seed, gets "no verdict".

    Args:
        comparison: What `study.compare` or `folds.compare` gives.
        margin: The largest difference that does not matter; 0.02 is two points.

    Returns:
        A copy of the table, with a column `verdict`.

    Example:
        >>> table = nb.verdicts(study.compare(reference="majority", metrics="headline"))
    """
    if missing := [name for name in _NUMBERS if name not in comparison]:
        raise InputError(f"The table has no column {missing[0]!r}. Give the result of study.compare().")
    if not isinstance(margin, Real) or not 0 <= margin < 1:
        raise InputError(f"margin must be at least 0 and below 1 (0.02 is two points), not {margin!r}.")
    difference, low, high, p = (comparison[name].to_numpy(float) for name in _NUMBERS)
    cases = {
        "no verdict": np.isnan(low),
        "better": (p < SIGNIFICANCE) & (difference > 0),
        "worse": (p < SIGNIFICANCE) & (difference < 0),
        "as good as": (low >= -margin - ROUNDING) & (high <= margin + ROUNDING),
    }
    return comparison.assign(verdict=np.select(list(cases.values()), list(cases), "cannot be told"))
