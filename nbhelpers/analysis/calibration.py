"""From a model's own certainty to a confidence that can be trusted, and the cut-off for a target accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from nbhelpers.errors import InputError

TARGETS = [percent / 100 for percent in range(50, 100)]


def fit_sigmoid(scores: np.ndarray, outcomes: np.ndarray) -> tuple[float, float]:
    """Platt scaling: the slope and intercept of P(outcome) = sigmoid(slope * score + intercept)."""
    from scipy.optimize import minimize

    if not len(scores):
        return 1.0, 0.0
    # Platt's softened targets keep the fit finite when every outcome is the same, or the split is perfect.
    positives = outcomes.sum()
    targets = np.where(outcomes, (positives + 1) / (positives + 2), 1 / (len(outcomes) - positives + 2))

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        logits = line[0] * scores + line[1]
        errors = special.expit(logits) - targets
        return (np.logaddexp(0, logits) - targets * logits).sum(), np.array([errors @ scores, errors.sum()])

    # A positive slope keeps the documents in the model's own order.
    slope, intercept = minimize(loss, [1.0, 0.0], jac=True, bounds=[(0.01, 100), (None, None)]).x
    return float(slope), float(intercept)


def lower_bound(right: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The one-sided 95% Clopper-Pearson bound on an accuracy."""
    return np.where(right > 0, special.betaincinv(np.maximum(right, 1), total - right + 1, 0.05), 0)


def exact_interval(right: int, total: int) -> tuple[float, float]:
    """The two-sided 95% Clopper-Pearson interval of an accuracy; NaN without documents."""
    if not total:
        return np.nan, np.nan
    low = special.betaincinv(right, total - right + 1, 0.025) if right else 0
    high = special.betaincinv(right + 1, total - right, 0.975) if right < total else 1
    return float(low), float(high)


def cutoff(
    confidence: Sequence[float] | np.ndarray, correct: Sequence[bool] | np.ndarray, *, target: float
) -> float | None:
    """The lowest confidence from which the bound on accuracy meets the target; None if there is none."""
    if not 0 < target < 1:
        raise InputError(f"The target accuracy is {target}. Give a share between 0 and 1, such as 0.97.")
    order = np.argsort(-np.asarray(confidence, float), kind="stable")
    ranked, right = np.asarray(confidence, float)[order], np.asarray(correct, bool)[order].cumsum()
    ends = np.flatnonzero(np.diff(ranked, append=-np.inf))  # documents that tie pass or wait together
    passing = ends[lower_bound(right[ends], ends + 1) >= target]
    return float(ranked[passing[-1]]) if len(passing) else None


@dataclass(frozen=True)
class Calibration:
    """One task's map from certainty to confidence, and its cut-off for each of TARGETS, both from val."""

    slope: float
    intercept: float
    cutoffs: list[float | None]

    @classmethod
    def fit(cls, certainty: np.ndarray, correct: np.ndarray) -> Self:
        slope, intercept = fit_sigmoid(_log_odds(certainty), correct)
        confidence = cls(slope, intercept, [])(certainty)
        return cls(slope, intercept, [cutoff(confidence, correct, target=target) for target in TARGETS])

    def __call__(self, certainty: np.ndarray) -> np.ndarray:
        return special.expit(self.slope * _log_odds(certainty) + self.intercept)


def _log_odds(probability: np.ndarray) -> np.ndarray:
    return special.logit(np.clip(probability, 1e-30, 1 - 1e-7))
