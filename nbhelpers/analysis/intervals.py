"""From a score's resamples to its 95% interval.

Each function takes the value on the sample, followed by its value on each resample. Only their spread is
used. Their percentiles (Gao et al., Appendix A) lie beside the estimate when resamples lose rare labels, and
claim certainty when a sample holds no error.
"""

import numpy as np
from scipy import special

Z = float(special.ndtri(0.975))
ROUNDING = 1e-12  # equal scores can differ by this much when summed in another order

Interval = tuple[float, float, float]  # the estimate, low and high


def exact_interval(right: float, total: float) -> tuple[float, float]:
    """The two-sided 95% Clopper-Pearson interval of an accuracy; NaN without documents."""
    if not total:
        return np.nan, np.nan
    low = special.betaincinv(right, total - right + 1, 0.025) if right else 0
    high = special.betaincinv(right + 1, total - right, 0.975) if right < total else 1
    return float(low), float(high)


def standard_error(values: np.ndarray) -> float:
    """Over the resamples in which the metric exists; NaN with fewer than two."""
    defined = values[1:][np.isfinite(values[1:])]
    return float(defined.std(ddof=1)) if len(defined) > 1 else np.nan


def score_interval(values: np.ndarray, patients: int) -> Interval:
    """The exact interval of as many independent answers as would vary this much (Korn and Graubard)."""
    value = float(np.clip(values[0], 0, 1))
    error = standard_error(values)
    if np.isnan(value) or np.isnan(error):
        return value, np.nan, np.nan
    variance_of_one = value * (1 - value)
    answers = variance_of_one / error**2 if min(error, variance_of_one) > 1e-7 else patients
    return value, *exact_interval(value * answers, answers)


def difference_interval(gaps: np.ndarray, patients: int) -> Interval:
    """A normal interval, with the variance of about four more disagreements, as in Agresti and Min's.

    Two runs that disagree on few patients of a sample may disagree on more of the next.
    """
    gap = 0.0 if abs(gaps[0]) < ROUNDING else float(gaps[0])
    half = Z * np.hypot(standard_error(gaps), Z / max(patients, 1))
    low, high = np.clip([gap - half, gap + half], -1, 1).tolist()
    return gap, low, high
