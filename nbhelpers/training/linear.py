"""Fit the linear models: an SVM for each label, with its cost and its scale chosen on val."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from nbhelpers.models.task import Task
from nbhelpers.models.terms.features import Features
from nbhelpers.models.terms.linear import LinearModel
from nbhelpers.models.terms.trees import TreeModel
from nbhelpers.progress import bar
from nbhelpers.training.fit import SCORED, Assignment, Fit
from nbhelpers.training.svm import one_against_rest
from nbhelpers.training.validation import logit_scale, val_score

_L2_COSTS, _L1_COSTS = (1.0, 10.0), (0.03, 0.1, 0.3)


def fit(job: Assignment) -> Fit:
    settings, material, l1 = job.settings, job.material, job.model != "tfidf"
    features, counts = Features.fit(job.texts("train"), settings)
    if not l1:
        features.idf = TfidfTransformer().fit(counts).idf_.astype(np.float32)
    x_train, x_val = features.weighted(counts), features(job.texts("val"))
    fitted = LinearModel(features, {}, {})
    for task in bar(job.tasks, job.title):
        truth, val_truth = material.truth(task.name, "train"), material.truth(task.name, "val")
        labelled = np.flatnonzero([value is not None for value in truth])
        x, y = x_train[labelled].astype(np.float64), task.matrix(truth)[labelled]
        candidates = []
        for cost in settings.costs or (_L1_COSTS if l1 else _L2_COSTS):
            weights, bias = one_against_rest(x, y, l1=l1, cost=cost, balanced=task.multilabel, seed=job.seed)
            candidates.append(_scaled(task, weights, bias, x_val, val_truth))
            if task.multilabel:
                # A rare label's margins all run low, so that one shared threshold never admits it.
                usual = weights @ x_val.mean(0) + bias
                candidates.append(_scaled(task, weights, bias - usual / 2, x_val, val_truth))
        _, fitted.weights[task.name], fitted.biases[task.name] = max(candidates, key=lambda each: each[0])
    return of_terms(fitted, job)


def of_terms(model: LinearModel | TreeModel, job: Assignment) -> Fit:
    logits: dict[str, Sequence[np.ndarray]] = {
        split: list(model.logits(job.texts(split)).values()) for split in SCORED
    }
    return Fit(model, job.tasks, job.probabilities(logits), job.share_shown())


def _scaled(
    task: Task, weights: sparse.csr_array, bias: np.ndarray, x: sparse.csr_array, truth: list[Any]
) -> tuple[float, sparse.csr_array, np.ndarray]:
    """Turn margins into logits that fit val -> the val score, weights and biases."""
    margins = (x @ weights.T).toarray() + bias
    slope, shift = logit_scale(task, margins, truth)
    score = val_score([task], [slope * margins + shift], [truth])
    return score, (slope * weights).astype(np.float32), (slope * bias + shift).astype(np.float32)
