"""What val decides: the score that training maximises, thresholds and calibration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbhelpers.analysis.calibration import Calibration
from nbhelpers.analysis.predictions import headline, tune_threshold
from nbhelpers.errors import InputError
from nbhelpers.models.task import Task
from nbhelpers.training.material import predictions


def tuned(task: Task, logits: np.ndarray, truth: list[Any]) -> tuple[Task, float]:
    """The task with its threshold tuned, and its accuracy or micro-F1 (NaN if nothing is labelled)."""
    if not np.isfinite(logits).all():
        raise InputError("Training diverged: the model's outputs are not finite. Lower the learning_rate.")
    scored = predictions(task, task.probabilities(logits), truth)
    threshold = tune_threshold(scored) if task.multilabel else 0.5
    return replace(task, threshold=threshold), headline(replace(scored, threshold=threshold))


def val_score(tasks: Sequence[Task], logits: Sequence[np.ndarray], truths: Sequence[list[Any]]) -> float:
    """The mean over the tasks that val can score; 0 if it can score none."""
    scores = np.array([tuned(*each)[1] for each in zip(tasks, logits, truths, strict=True)])
    return 0.0 if np.isnan(scores).all() else float(np.nanmean(scores))


def calibrate(task: Task, probabilities: np.ndarray, truth: list[Any]) -> Calibration:
    rows = [row for row, value in enumerate(truth) if value is not None]
    answers = task.decide(probabilities[rows])
    wanted = [sorted(truth[row]) if task.multilabel else truth[row] for row in rows]
    correct = np.array([answer == value for answer, value in zip(answers, wanted, strict=True)], bool)
    return Calibration.fit(task.certainty(probabilities[rows]), correct)
