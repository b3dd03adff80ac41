"""Fit the linear models: an SVM for each label, with its cost and its scale chosen on val."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from nbhelpers.errors import InputError
from nbhelpers.models.task import Task
from nbhelpers.models.terms.linear import Features, LinearModel, terms
from nbhelpers.progress import bar
from nbhelpers.settings import LinearSettings, TermSettings
from nbhelpers.training.material import Material
from nbhelpers.training.svm import one_against_rest
from nbhelpers.training.validation import logit_scale, val_score

_L2_COSTS, _L1_COSTS = (1.0, 10.0), (0.03, 0.1, 0.3)


def fit_linear(
    model: str,
    settings: LinearSettings,
    tasks: Sequence[Task],
    texts: list[str],
    material: Material,
    seed: int,
) -> LinearModel:
    train, val = ([texts[row] for row in material.rows(split)] for split in ("train", "val"))
    l1 = model != "tfidf"
    features = vocabulary(train, settings, weighted=not l1)
    x_train, x_val = features(train), features(val)
    fitted = LinearModel(features, {}, {})
    for task in bar(tasks, model):
        truth, val_truth = material.truth(task.name, "train"), material.truth(task.name, "val")
        labelled = np.flatnonzero([value is not None for value in truth])
        x, y = x_train[labelled].astype(np.float64), task.matrix(truth)[labelled]
        candidates = []
        for cost in settings.costs or (_L1_COSTS if l1 else _L2_COSTS):
            weights, bias = one_against_rest(x, y, l1=l1, cost=cost, balanced=task.multilabel, seed=seed)
            candidates.append(_scaled(task, weights, bias, x_val, val_truth))
            if task.multilabel:
                # A rare label's margins all run low, so that one shared threshold never admits it.
                usual = weights @ x_val.mean(0) + bias
                candidates.append(_scaled(task, weights, bias - usual / 2, x_val, val_truth))
        _, fitted.weights[task.name], fitted.biases[task.name] = max(candidates, key=lambda each: each[0])
    return fitted


def vocabulary(texts: Sequence[str], settings: TermSettings, weighted: bool) -> Features:
    counts = Counter(term for text in texts for term in set(terms(text, settings.cleaning, settings.letters)))
    kept = sorted(
        (t for t, n in counts.items() if n >= settings.min_documents), key=lambda t: (-counts[t], t)
    )
    kept = kept[: settings.max_terms]
    if not kept:
        raise InputError(
            f"No word occurs in {settings.min_documents} training documents. "
            "Check the text column, or lower the setting min_documents."
        )
    idf = 1 + np.log((1 + len(texts)) / (1 + np.array([counts[term] for term in kept])))
    return Features(settings.cleaning, kept, idf.astype(np.float32) if weighted else None, settings.letters)


def _scaled(
    task: Task, weights: sparse.csr_array, bias: np.ndarray, x: sparse.csr_array, truth: list[Any]
) -> tuple[float, sparse.csr_array, np.ndarray]:
    """Turn margins into logits that fit val -> the val score, weights and biases."""
    margins = (x @ weights.T).toarray() + bias
    slope, shift = logit_scale(task, margins, truth)
    score = val_score([task], [slope * margins + shift], [truth])
    return score, (slope * weights).astype(np.float32), (slope * bias + shift).astype(np.float32)
