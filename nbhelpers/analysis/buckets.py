"""The four length buckets of Miller et al.'s Table III."""

from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.errors import InputError

EDGES = (0, 250, 512, 1000, np.inf)
NAMES = ("0-249", "250-511", "512-999", "1000+")


def length_buckets(lengths: Any) -> pd.Series:
    """Each length's bucket, as an ordered categorical that keeps the empty buckets, and a Series' index."""
    numbers = pd.to_numeric(pd.Series(lengths), errors="coerce").astype(float)
    buckets = pd.cut(numbers, EDGES, right=False, labels=NAMES)
    if bad := int(buckets.isna().sum()):
        raise InputError(f"{bad:,} length(s) are missing, negative or not numbers. Give study.lengths().")
    return buckets.rename("bucket")
