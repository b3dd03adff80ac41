"""From a model's own certainty to a confidence that can be trusted, and the cut-off for a target accuracy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, special

from nbhelpers.errors import InputError

TARGETS = [percent / 100 for percent in range(50, 100)]
RISK = 0.05  # of certifying a target that does not hold
STEPS = 100  # the sets that are tested grow by a hundredth of the answers
STARTS = (0.1, 0.4)  # shares of the answers
MOST_VARIANCE = 0.25  # of whether an answer is right

Worth = Callable[[int, float], float]  # so many of the surest answers, and a target -> independent answers


def fit_sigmoid(scores: np.ndarray, outcomes: np.ndarray) -> tuple[float, float]:
    """Platt scaling: the slope and intercept of P(outcome) = sigmoid(slope * score + intercept)."""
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
    slope, intercept = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=[(0.01, 100), (None, None)]).x
    return float(slope), float(intercept)


def cutoff(confidence: ArrayLike, correct: ArrayLike, *, target: float, groups: Any = None) -> float | None:
    """Find the lowest confidence from which Learn-then-Test certifies a target accuracy.

    Ever larger sets of the surest answers each take an exact binomial test. A set that passes hands its
    part of the 5% risk on to the next, and one that fails loses it, so that together they risk no more.

    Args:
        confidence: A number for each held-out answer.
        correct: Whether each answer is right.
        target: The accuracy to show, such as 0.97.
        groups: Each answer's patient. A patient's answers are taken to stand or fall together.

    Returns:
        The cut-off, or None if no set of answers shows the target.

    Example:
        >>> nb.cutoff([0.9] * 40 + [0.6] * 10, [True] * 45 + [False] * 5, target=0.9)
        0.9
    """
    if not 0 < target < 1:
        raise InputError(f"The target accuracy is {target}. Give a share between 0 and 1, such as 0.97.")
    return _cutoffs(confidence, correct, [target], groups)[0]


def _cutoffs(confidence: Any, correct: Any, targets: Sequence[float], groups: Any) -> list[float | None]:
    confidence, correct = np.asarray(confidence, float), np.asarray(correct, bool)
    if confidence.shape != correct.shape or np.isnan(confidence).any():
        raise InputError("Give one confidence, not NaN, for each answer that is marked right or wrong.")
    if groups is not None and (len(groups) != len(correct) or pd.isna(np.asarray(groups)).any()):
        raise InputError("Give one group, such as the patient, for each answer.")
    order = np.argsort(-confidence, kind="stable")
    ranked = confidence[order]
    wrong = (~correct[order]).cumsum()
    worth = effective_size(order if groups is None else np.asarray(groups)[order])
    cutoffs: list[float | None] = []
    for target in targets:
        found, risk = None, 0.0
        for size, fresh in zip(*plan(ranked, worth, target), strict=True):
            risk += fresh
            if not risk:  # a sequence has ended, and the next has not begun
                continue
            n = worth(size, target)
            errors = wrong[size - 1] * (n / size)
            # The binomial's chance of so few errors, in the form that takes fractional counts.
            if errors < n and special.betainc(n - errors, errors + 1, target) <= risk:
                found = float(ranked[size - 1])
            else:
                risk = 0.0
        cutoffs.append(found)
    return cutoffs


def effective_size(groups: np.ndarray) -> Worth:
    """What the surest answers are worth at worst, where a patient's answers are right or wrong together.

    The count of errors varies most if they fall on the patients with most reports, since each such patient
    brings many at once. So the answers are divided by the reports that those patients have, on average.
    With equally many reports each, this is the number of patients.
    """
    patients = pd.factorize(groups)[0]

    @cache
    def piled(size: int) -> tuple[np.ndarray, np.ndarray]:
        """From the patients with most reports down: the sum of their reports, and of the squares."""
        reports, count = np.unique(np.bincount(patients[:size]), return_counts=True)
        return np.cumsum([0, *(count * reports)[::-1]]), np.cumsum([0, *(count * reports**2)[::-1]])

    def reports_each(size: int, target: float) -> float:
        exposed = size * min((1 - target) / MOST_VARIANCE, 1)  # the answers that bear the target's errors
        return float(np.interp(exposed, *piled(size))) / exposed

    # The surest may lack such patients by chance, and new reports that pass will not.
    return lambda size, target: size / max(reports_each(size, target), reports_each(len(groups), target))


def plan(ranked: np.ndarray, worth: Worth, target: float) -> tuple[np.ndarray, np.ndarray]:
    """Before any answer is marked: the sizes of the sets to test, and the risk that each brings.

    With all the risk on the smallest set, a few miscoded reports among the surest would end the sequence.
    So two starts share it. Neither is too small to pass, and where they coincide that set has it all.
    """
    if not (count := len(ranked)):
        return np.empty(0, int), np.empty(0)
    steps = np.ceil(np.linspace(0, count, STEPS + 1)).astype(int)
    needed = np.log(RISK / len(STARTS)) / np.log(target)  # independent answers, were none of them wrong
    candidates = [min(int(np.ceil(needed)), count), *steps[steps > needed]]
    fewest = next((size for size in candidates if worth(size, target) >= needed), count)
    starts = np.ceil(np.maximum(np.multiply(STARTS, count), fewest)).astype(int)
    sizes = np.concatenate([starts, steps[steps > starts[0]]])
    # Answers that tie pass or wait together.
    sizes, places = np.unique(np.searchsorted(-ranked, -ranked[sizes - 1], "right"), return_inverse=True)
    return sizes, np.bincount(places[: len(starts)], minlength=len(sizes)) * RISK / len(starts)


class Outcomes(NamedTuple):
    """For each labelled, held-out document: the model's certainty, whether it is right, and the patient."""

    certainty: np.ndarray
    correct: np.ndarray
    patients: np.ndarray


@dataclass(frozen=True)
class Calibration:
    """One task's map from certainty to confidence, and its cut-off for each of TARGETS.

    new_cutoffs: for hospitals that training never saw, where those were measured.
    """

    slope: float
    intercept: float
    cutoffs: list[float | None]
    new_cutoffs: list[float | None] | None = None

    @classmethod
    def fit(cls, outcomes: Outcomes) -> Self:
        return cls(*fit_sigmoid(_log_odds(outcomes.certainty), outcomes.correct), []).certified(outcomes)

    def certified(self, outcomes: Outcomes) -> Self:
        """The same confidence, with cut-offs from these answers."""
        cutoffs = _cutoffs(self(outcomes.certainty), outcomes.correct, TARGETS, outcomes.patients)
        return replace(self, cutoffs=cutoffs)

    def with_new_hospitals(self, outcomes: Outcomes) -> Self:
        """Given answers for hospitals that were held out. A stranger is never trusted more than the rest."""
        pairs = zip(self.cutoffs, self.certified(outcomes).cutoffs, strict=True)
        return replace(self, new_cutoffs=[None if a is None or b is None else max(a, b) for a, b in pairs])

    def __call__(self, certainty: np.ndarray) -> np.ndarray:
        return special.expit(self.slope * _log_odds(certainty) + self.intercept)


def _log_odds(probability: np.ndarray) -> np.ndarray:
    return special.logit(np.clip(probability, 1e-30, 1 - 1e-7))
