"""Fit `trees`: scikit-learn's gradient boosting for each label, on the terms that go most with it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from nbhelpers.models.task import Task
from nbhelpers.models.terms.trees import Forest, TreeModel
from nbhelpers.progress import bar
from nbhelpers.settings import TermSettings
from nbhelpers.training.linear import vocabulary
from nbhelpers.training.material import Material
from nbhelpers.training.validation import logit_scale

# Labels times documents. Below this, starting processes costs more than it saves.
_WORTH_WORKERS = 5e4


def fit_trees(
    settings: TermSettings, tasks: Sequence[Task], texts: list[str], material: Material, seed: int
) -> TreeModel:
    train, val = ([texts[row] for row in material.rows(split)] for split in ("train", "val"))
    features = vocabulary(train, settings, weighted=False)
    x_train, x_val = features.counts(train), features.counts(val)
    forests = {}
    for task in bar(tasks, "trees"):
        truth = material.truth(task.name, "train")
        labelled = np.flatnonzero([value is not None for value in truth])
        forest = grow(x_train[labelled], task.matrix(truth)[labelled], seed)
        slope, shift = logit_scale(task, forest.logits(x_val), material.truth(task.name, "val"))
        forests[task.name] = replace(forest, value=slope * forest.value, bias=slope * forest.bias + shift)
    # Only the terms that some tree asks about are kept. Leaves point at column 0, so that one stays too.
    used = np.unique(np.concatenate([[0], *(forest.column for forest in forests.values())]))
    return TreeModel(
        replace(features, terms=[features.terms[column] for column in used]),
        {name: replace(each, column=np.searchsorted(used, each.column)) for name, each in forests.items()},
    )


def grow(counts: sparse.csr_array, y: sparse.csr_array, seed: int) -> Forest:
    """counts (documents, terms) and 0/1 y (documents, labels) -> trees for each label against the rest."""
    present, by_term, by_label = (counts > 0).astype(np.float32), counts.tocsc(), y.T.tocsr()
    documents = present.sum(axis=0)

    def job(label: int) -> tuple:
        outcome = by_label[[label]].toarray()[0] > 0
        columns = _telling_terms(present[outcome].sum(axis=0), documents, outcome)
        return delayed(_one_label)(by_term[:, columns], columns, outcome, seed)

    workers = Parallel(n_jobs=-1 if y.shape[0] * y.shape[1] > _WORTH_WORKERS else 1)
    return _joined(workers(map(job, range(y.shape[1]))))


def _telling_terms(inside: np.ndarray, documents: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The columns of highest chi-squared, about one for each case: a rare label cannot support more."""
    expected = documents * y.mean()
    score = (inside - expected) ** 2 / np.maximum(expected, 1e-9)
    return np.argsort(-score, kind="stable")[: np.clip(y.sum(), 50, 1000)]


def booster(cases: int, seed: int) -> HistGradientBoostingClassifier:
    """A rare label gets fewer trees and longer steps, since it has little to learn and they are many."""
    rounds = int(np.clip(cases, 20, 150))
    return HistGradientBoostingClassifier(
        max_iter=rounds,
        learning_rate=max(0.08, 6 / rounds),
        max_leaf_nodes=12,
        min_samples_leaf=3,
        l2_regularization=1,
        max_features=0.3,
        max_bins=16,
        early_stopping=False,
        random_state=seed,
    )


def _one_label(
    counts: sparse.csc_array, columns: np.ndarray, y: np.ndarray, seed: int
) -> tuple[list[np.ndarray], float]:
    """-> each tree's table of nodes, and the bias."""
    if y.all():
        return [], 5.0
    with threadpool_limits(1, "openmp"):  # on tables this small, threads only wait for each other
        fitted = booster(y.sum(), seed).fit(counts.toarray(), y)
    # scikit-learn has no public way to its trees but pickle. A test holds our copy to its predictions.
    trees = [predictor.nodes.copy() for [predictor] in fitted._predictors]
    for nodes in trees:
        nodes["feature_idx"] = np.where(nodes["is_leaf"], 0, columns[nodes["feature_idx"]])
    return trees, fitted._baseline_prediction.item()


def _joined(labels: list[tuple[list[np.ndarray], float]]) -> Forest:
    trees = [nodes for each, _ in labels for nodes in each]
    names = ["feature_idx", "num_threshold", "left", "right", "value", "is_leaf"]
    column, threshold, left, right, value, leaf = (
        np.concatenate([np.empty(0), *(nodes[name] for nodes in trees)]) for name in names
    )
    sizes = np.array([len(nodes) for nodes in trees], int)
    root = np.cumsum(sizes) - sizes
    children = np.where(leaf, np.arange(len(leaf)), np.array([left, right]) + root.repeat(sizes))
    return Forest(
        column.astype(int),
        threshold,
        np.ascontiguousarray(children.T, int),
        value,
        root,
        np.arange(len(labels)).repeat([len(each) for each, _ in labels]),
        np.array([bias for _, bias in labels]),
    )
