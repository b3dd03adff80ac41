"""A linear SVM for each label, by scikit-learn."""

import warnings

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

# Dense L2 weights for thousands of labels would take gigabytes, and the tiny ones decide nothing.
PRUNE = 0.005
# Labels times matrix entries. Below this, starting processes costs more than it saves.
_WORTH_WORKERS = 2e8


def one_against_rest(
    x: sparse.csr_array, y: sparse.csr_array, *, l1: bool, cost: float, balanced: bool, seed: int
) -> tuple[sparse.csr_array, np.ndarray]:
    """x (documents, terms) and 0/1 y (documents, labels) -> weights (labels, terms) and biases (labels,)."""
    # liblinear's tolerance is relative to the first gradient, which grows with the cost.
    tolerance = min(0.01, 0.003 / cost)
    svm = LinearSVC(penalty="l1" if l1 else "l2", C=cost, random_state=seed, tol=tolerance)
    matrix, columns = x.tocsc() if l1 else x, y.T.tocsr()
    # Processes, not threads: liblinear has one random generator, and sharing it would spoil repeatability.
    workers = Parallel(n_jobs=-1 if y.shape[1] * x.nnz > _WORTH_WORKERS else 1, mmap_mode="c")
    outcomes = (columns[[label]].toarray()[0] > 0 for label in range(y.shape[1]))
    fits = workers(delayed(_one_label)(svm, matrix, outcome, balanced) for outcome in outcomes)
    return sparse.vstack([row for row, _ in fits], format="csr"), np.array([bias for _, bias in fits])


def _one_label(
    svm: LinearSVC, x: sparse.sparray, y: np.ndarray, balanced: bool
) -> tuple[sparse.csr_array, float]:
    if y.all() or not y.any():  # a fold can lack a rare label
        return sparse.csr_array((1, x.shape[1])), 1.0 if y.any() else -1.0
    importance = compute_sample_weight("balanced", y) if balanced else np.ones(len(y))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # val judges the result
        if svm.penalty == "l1":
            weights, bias = _fit_on_few_terms(svm, x, y, importance)
        else:
            svm.fit(x, y, importance)
            weights, bias = svm.coef_[0], svm.intercept_[0]
    return sparse.csr_array(np.where(abs(weights) >= PRUNE, weights, 0)[None]), bias


def _fit_on_few_terms(
    svm: LinearSVC, x: sparse.csc_array, y: np.ndarray, importance: np.ndarray
) -> tuple[np.ndarray, float]:
    """The L1 solution, without handing liblinear the whole matrix for every label.

    A term's weight is zero unless the loss pulls on it harder than the penalty, whose pull is 1. So fit on
    the terms that it pulls hardest, and add more until none is left.
    """
    signs, weights = np.where(y, 1.0, -1.0), np.zeros(x.shape[1])
    bias = float(np.average(signs, weights=importance))
    chosen, margins = np.empty(0, int), np.full(len(y), bias)
    while True:
        pull = abs(x.T @ (2 * svm.C * importance * signs * np.maximum(1 - signs * margins, 0)))
        pull[chosen] = 0
        wanting = np.flatnonzero(pull > 1.01)
        if not len(wanting):
            return weights, bias
        chosen = np.union1d(chosen, wanting[np.argsort(-pull[wanting], kind="stable")[: 100 + len(chosen)]])
        few = x[:, chosen].tocsr()
        svm.fit(few, y, importance)
        weights[chosen], bias = svm.coef_[0], svm.intercept_[0]
        margins = few @ svm.coef_[0] + bias
