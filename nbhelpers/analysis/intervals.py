"""The one rule for the intervals and verdicts of runs, methods, folds or claims. See docs/metrics.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd
from scipy import optimize, special

from nbhelpers.errors import InputError

SIGNIFICANCE = 0.05
Z = float(special.ndtri(1 - SIGNIFICANCE / 2))
ROUNDING = 1e-12  # equal scores can differ by this much when summed in another order
MARGIN = 0.02
_NUMBERS = ["difference", "low", "high", "p_adjusted"]
_SMALLEST_P = 1e-30

Interval = tuple[float, float, float]  # the estimate, low and high


def exact_interval(right: float, total: float) -> tuple[float, float]:
    """The two-sided 95% Clopper-Pearson interval of an accuracy; NaN without documents."""
    if not total:
        return np.nan, np.nan
    low = special.betaincinv(right, total - right + 1, 0.025) if right else 0
    high = special.betaincinv(right + 1, total - right, 0.975) if right < total else 1
    return float(low), float(high)


@dataclass(frozen=True)
class Estimate:
    """A score, or the difference between two, with all that could have made it come out otherwise.

    Attributes:
        resampled: The value on the test patients, and then on each resample of them.
        patients: How many there are.
        step: How far one more error in the rarest class would move the value.
        seeds: For each method whose training has luck, the score of each of its seeds.
        without_fold: In cross-validation, the value with each fold left out in turn.
    """

    resampled: np.ndarray
    patients: int
    step: float = 0.0
    seeds: tuple[np.ndarray, ...] = ()
    without_fold: np.ndarray | None = None

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Both must come from the same resamples, so that the luck of the patients cancels."""
        ours, theirs = self.without_fold, other.without_fold
        return Estimate(
            self.resampled - other.resampled,
            min(self.patients, other.patients),
            max(self.step, other.step),
            self.seeds + other.seeds,
            None if ours is None or theirs is None else ours - theirs,
        )

    def score_interval(self) -> Interval:
        """The exact interval of as many independent answers as would vary this much (Korn and Graubard).

        The resamples' percentiles (Gao et al., Appendix A) would claim certainty when no answer is wrong.
        With one seed, the interval is that run's.
        """
        value = float(np.clip(self.resampled[0], 0, 1))
        training = np.nan_to_num(self._training_margin(SIGNIFICANCE))
        variance = self._patients_variance() + (training / Z) ** 2
        if np.isnan(value) or np.isnan(variance):
            return value, np.nan, np.nan
        variance_of_one = value * (1 - value)
        answers = variance_of_one / variance if min(variance, variance_of_one) > ROUNDING else self.patients
        low, high = exact_interval(value * answers, answers)
        # F1 gains about twice as much from a class's first case found as it loses from its first missed.
        below, above = np.hypot([value - low, high - value], [Z * self.step, 2 * Z * self.step]).tolist()
        return value, max(value - below, 0.0), min(value + above, 1.0)

    def difference_interval(self) -> Interval:
        """There is none if a method with luck has only one seed."""
        gap = 0.0 if abs(self.resampled[0]) < ROUNDING else float(self.resampled[0])
        margin = self._margin(SIGNIFICANCE)
        low, high = np.clip([gap - margin, gap + margin], -1, 1).tolist()
        return gap, low, high

    def p_value(self) -> float:
        """The level at which the interval of the difference just reaches zero, so the two always agree."""

        def excess(log_level: float) -> float:
            return self._margin(np.exp(log_level)) - abs(self.resampled[0])

        if np.isnan(excess(0)):
            return np.nan
        if excess(0) >= -ROUNDING:
            return 1.0
        if excess(np.log(_SMALLEST_P)) <= 0:
            return _SMALLEST_P
        return float(np.exp(optimize.brentq(excess, np.log(_SMALLEST_P), 0)))

    def _margin(self, level: float) -> float:
        """Half the width of a difference's interval.

        Two models that seldom disagree here may disagree more on the next sample. So the variance has about
        four more disagreements (Agresti and Min), and one in the rarest class.
        """
        variance = self._patients_variance() + (Z / max(self.patients, 1)) ** 2 + self.step**2
        return float(np.hypot(_t(self.patients - 1, level) * variance**0.5, self._training_margin(level)))

    def _patients_variance(self) -> float:
        defined = self.resampled[1:][np.isfinite(self.resampled[1:])]
        return float(defined.var(ddof=1)) if len(defined) > 1 else np.nan

    def _training_margin(self, level: float) -> float:
        """What the luck of training adds.

        It has a t of its own. One t for patients and seeds together trusts two seeds that happen to agree.
        """
        if self.without_fold is not None:
            folds = len(self.without_fold)
            of_the_mean = (folds - 1) * self.without_fold.var()  # the jackknife
            shared_training = of_the_mean * folds / (folds - 1)  # Nadeau and Bengio's correction
            beyond_patients = max(of_the_mean - self._patients_variance(), 0)
            return _t(folds - 1, level) * float(beyond_patients + shared_training) ** 0.5
        counts = np.array([len(scores) for scores in self.seeds])
        if (counts < 2).any():
            return np.nan
        variances = np.array([scores.var(ddof=1) for scores in self.seeds]) / counts
        if variances.sum() < ROUNDING:
            return 0.0
        freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()  # Welch and Satterthwaite
        return _t(freedom, level) * float(variances.sum()) ** 0.5


def _t(freedom: float, level: float) -> float:
    """The two-sided quantile of Student's t."""
    return abs(float(special.stdtrit(freedom, level / 2)))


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
