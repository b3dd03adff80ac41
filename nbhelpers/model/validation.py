"""What val decides: the score that training maximises, thresholds and calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize, special

from nbhelpers.analysis.calibration import Outcomes, fit_sigmoid
from nbhelpers.analysis.metrics import label_scores
from nbhelpers.analysis.predictions import headline, tune_threshold
from nbhelpers.model.study_data import predictions
from nbhelpers.model.task import Task


def tuned(task: Task, probabilities: np.ndarray, truth: list[Any]) -> tuple[Task, float]:
    """The task with its threshold tuned, and its accuracy or micro-F1 (NaN if nothing is labelled)."""
    scored = predictions(task, probabilities, truth)
    threshold = tune_threshold(scored) if task.multilabel else 0.5
    return replace(task, threshold=threshold), headline(replace(scored, threshold=threshold))


def val_score(
    tasks: Sequence[Task], logits: Sequence[np.ndarray], truths: Sequence[list[Any]], balanced: bool = False
) -> float:
    """The mean over the tasks that val can score; 0 if it can score none.

    With `balanced` class weights, a single-label task counts by its classes' mean recall, since accuracy
    would choose the epoch that ignores the rare ones.
    """
    scores = []
    for task, own, truth in zip(tasks, logits, truths, strict=True):
        probabilities = task.probabilities(own)
        if balanced and not task.multilabel:
            scores.append(label_scores(predictions(task, probabilities, truth))["recall"].mean())
        else:
            scores.append(tuned(task, probabilities, truth)[1])
    return 0.0 if np.isnan(scores).all() else float(np.nanmean(scores))


def val_loss(tasks: Sequence[Task], logits: Sequence[np.ndarray], truths: Sequence[list[Any]]) -> float:
    """Each task's mean log loss, summed. Unlike the score, it moves before any answer does."""
    total = 0.0
    for task, scores, truth in zip(tasks, logits, truths, strict=True):
        true = task.matrix(truth)
        if task.multilabel:
            counted = np.array([value is not None for value in truth])
            normaliser = np.logaddexp(0, scores).sum(axis=1)
        else:
            counted = true.sum(axis=1) > 0  # a class that train lacks has no logit
            normaliser = special.logsumexp(scores, axis=1)
        losses = normaliser - true.multiply(scores).sum(axis=1)
        total += losses[counted].sum() / max(counted.sum(), 1)
    return float(total)


def best_epoch(history: Sequence[Mapping[Any, float]]) -> int:
    """The place of the best val score, and among equal ones of the lowest val loss, where that is known."""
    ranks = [(epoch["val_score"], -epoch.get("val_loss", np.inf)) for epoch in history]
    return ranks.index(max(ranks))


def outcomes(task: Task, probabilities: np.ndarray, truth: list[Any], patients: Any) -> Outcomes:
    scored = predictions(task, probabilities, truth, patients)
    correct = (scored.actual != scored.predicted()).sum(axis=1) == 0
    return Outcomes(task.certainty(scored.probabilities), correct, np.asarray(scored.patients))


def logit_scale(task: Task, margins: np.ndarray, truth: list[Any]) -> tuple[float, float]:
    """The slope and shift that turn a task's margins on val into logits."""
    y = task.matrix(truth).toarray() > 0
    if not task.multilabel:
        return _softmax_slope(margins[y.any(1)], y[y.any(1)]), 0.0
    rows = np.array([value is not None for value in truth])
    return fit_sigmoid(margins[rows].ravel(), y[rows].ravel())


def _softmax_slope(margins: np.ndarray, y: np.ndarray) -> float:
    if not len(y):
        return 1.0
    doubt = 1 / (len(y) + 2)  # or a perfect val score would send the slope to infinity
    targets = (1 - doubt) * y + doubt / y.shape[1]

    def loss(slope: float) -> float:
        return -(targets * special.log_softmax(slope * margins, axis=1)).sum()

    return float(optimize.minimize_scalar(loss, bounds=(0.1, 50), method="bounded").x)
