"""Fit the linear models: an SVM for each label, with its cost and its scale chosen on val."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from nbhelpers.models.task import Task
from nbhelpers.models.terms.features import Features
from nbhelpers.models.terms.linear import LinearModel
from nbhelpers.models.terms.trees import TreeModel
from nbhelpers.progress import bar
from nbhelpers.training.fit import Assignment, Fit
from nbhelpers.training.labels import LabelWork
from nbhelpers.training.svm import Lines, Svm
from nbhelpers.training.validation import logit_scale, val_score

_L2_COSTS, _L1_COSTS = (1.0, 10.0), (0.03, 0.1, 0.3)
_LARGE = 30_000_000  # documents times labels, from which the search for a cost is cut short


def fit(job: Assignment) -> Fit:
    features, x_train = Features.fit(job.texts("train"), job.settings)
    if job.model == "tfidf":
        features.idf = TfidfTransformer().fit(x_train).idf_.astype(np.float32)
    x_train, x_val = features.weighted(x_train), features(job.texts("val"))
    fitted, work, logits = LinearModel(features, {}, {}), LabelWork(job.work, job.title), []
    for task in bar(job.tasks, job.title):
        weights, bias = _chosen(job, task, x_train, x_val, work)
        margins = (x_val @ weights.T).toarray() + bias
        slope, shift = logit_scale(task, margins, job.material.truth(task.name, "val"))
        fitted.weights[task.name], fitted.biases[task.name] = slope * weights, slope * bias + shift
        logits.append(slope * margins + shift)
    return of_terms(fitted, job, logits)


def _chosen(
    job: Assignment, task: Task, x: sparse.csr_array, x_val: sparse.csr_array, work: LabelWork
) -> Lines:
    """The fit at the cost that val scores best.

    A large task stops raising the cost once val falls. With sets of labels, it tries costs on a sample.
    """
    l1, (x, y) = job.model != "tfidf", labelled(job, task, x)
    svm = Svm(x, l1=l1, balanced=task.multilabel, seed=job.seed)
    parts = ceil(y.shape[0] * y.shape[1] / _LARGE)
    some = np.sort(np.argsort(-y.sum(axis=0), kind="stable")[:: parts if task.multilabel else 1])
    judged = replace(task, labels=[task.labels[label] for label in some])
    truth = job.material.truth(task.name, "val")
    if len(some) < y.shape[1]:
        known = set(judged.labels)
        truth = [labels and [label for label in labels if label in known] for labels in truth]
    usual = np.asarray(x_val.sum(axis=0) / max(x_val.shape[0], 1), np.float32)

    def centred(lines: Lines, share: float) -> Lines:
        """A rare label's margins all run low, so that one shared threshold never admits it."""
        return lines[0], lines[1] - share * (lines[0] @ usual + lines[1])

    tried, lines, costs = [], None, sorted(set(job.settings.costs or (_L1_COSTS if l1 else _L2_COSTS)))
    for cost in costs:
        lines = svm.fit(y[:, some], cost, partial(work.each, f"{task.name}, cost {cost}"), lines)
        products = (x_val @ lines[0].T).toarray()
        for share in (0, 0.5) if task.multilabel else (0,):
            score = val_score([judged], [products + centred(lines, share)[1]], [truth])
            tried.append((score, cost, share, lines))
        _, best, share, found = max(tried, key=lambda each: each[0])
        if parts > 1 and best < cost:
            break
    if len(some) < y.shape[1]:
        lines = None  # L1 takes the same steps as the sample did, which is quicker than one leap
        for cost in costs[: costs.index(best) + 1] if l1 else [best]:
            found = lines = svm.fit(y, cost, partial(work.each, f"{task.name}, cost {cost}, all"), lines)
    return centred(found, share)


def labelled(job: Assignment, task: Task, x: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Of train, the rows that have the task's label, and that label as 0/1."""
    truth = job.material.truth(task.name, "train")
    rows = np.flatnonzero([value is not None for value in truth])
    return x if len(rows) == len(truth) else x[rows], task.matrix(truth)[rows]


def of_terms(model: LinearModel | TreeModel, job: Assignment, val: Sequence[np.ndarray]) -> Fit:
    """`val` holds each task's logits there, which the fitter already has."""
    logits = {"val": val, "test": list(model.logits(job.texts("test")).values())}
    return Fit(model, job.tasks, job.probabilities(logits), job.share_shown())
