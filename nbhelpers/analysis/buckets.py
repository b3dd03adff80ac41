"""The four length buckets of Miller et al.'s Table III."""

from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.errors import InputError

EDGES = (0, 250, 512, 1000, np.inf)
NAMES = ("0-249", "250-511", "512-999", "1000+")


def length_buckets(lengths: Any) -> pd.Series:
    """Put each document in one of Miller et al.'s four buckets of length.

    Args:
        lengths: Each document's length in word pieces, as `study.lengths()` gives it.

    Returns:
        Each document's bucket, as an ordered categorical that keeps the empty buckets.

    Example:
        >>> study.documents.groupby(nb.length_buckets(study.lengths())).size()
    """
    numbers = pd.to_numeric(pd.Series(lengths), errors="coerce").astype(float)
    buckets = pd.cut(numbers, EDGES, right=False, labels=NAMES)
    if bad := int(buckets.isna().sum()):
        raise InputError(f"{bad:,} length(s) are missing, negative or not numbers. Give study.lengths().")
    return buckets.rename("bucket")
