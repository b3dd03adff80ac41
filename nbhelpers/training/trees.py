"""Fit `trees`: LightGBM for each label, on the terms that go most with it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import lightgbm
import numpy as np
from joblib import Parallel, delayed
from scipy import sparse

from nbhelpers.models.terms.features import Features
from nbhelpers.models.terms.trees import Forest, TreeModel
from nbhelpers.progress import bar
from nbhelpers.training.fit import Assignment, Fit
from nbhelpers.training.linear import of_terms
from nbhelpers.training.validation import logit_scale


def fit(job: Assignment) -> Fit:
    features, x_train = Features.fit(job.texts("train"), job.settings)
    x_val, forests = features.counts(job.texts("val")), {}
    for task in bar(job.tasks, job.title):
        truth = job.material.truth(task.name, "train")
        labelled = np.flatnonzero([value is not None for value in truth])
        forest = grow(x_train[labelled], task.matrix(truth)[labelled], job.seed)
        slope, shift = logit_scale(task, forest.logits(x_val), job.material.truth(task.name, "val"))
        forests[task.name] = replace(forest, value=slope * forest.value, bias=slope * forest.bias + shift)
    return of_terms(TreeModel(features, forests).pruned(), job)


def grow(
    counts: sparse.csr_array, y: sparse.csr_array, seed: int, *, fewest: int = 1, quick: bool = False
) -> Forest:
    """counts (documents, terms) and 0/1 y (documents, labels) -> trees for each label against the rest.

    A label with under `fewest` cases gets a logit of 0.
    """
    present, by_term, by_label = (counts > 0).astype(np.float32), counts.tocsc(), y.T.tocsr()
    documents = present.sum(axis=0)

    def one_label(label: int) -> tuple[np.ndarray, list[dict[str, Any]]]:
        outcome = by_label[[label]].toarray()[0] > 0
        if outcome.sum() < fewest:
            return np.empty(0, int), [{"leaf_value": 0.0}]
        columns = _telling_terms(present[outcome].sum(axis=0), documents, outcome)
        if outcome.all():
            return columns, [{"leaf_value": 5.0}]
        trees = boost(by_term[:, columns], outcome, seed, quick).dump_model()["tree_info"]
        return columns, [tree["tree_structure"] for tree in trees]

    # A thread a label: on tables this small, LightGBM's own threads only wait for each other.
    workers = Parallel(n_jobs=-1, prefer="threads", return_as="generator")
    return _flattened(workers(map(delayed(one_label), range(y.shape[1]))))


def _telling_terms(inside: np.ndarray, documents: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The columns of highest chi-squared, about one for each case: a rare label cannot support more."""
    expected = documents * y.mean()
    score = (inside - expected) ** 2 / np.maximum(expected, 1e-9)
    return np.argsort(-score, kind="stable")[: np.clip(y.sum(), 50, 1000)]


def boost(counts: sparse.csc_array, y: np.ndarray, seed: int, quick: bool = False) -> lightgbm.Booster:
    """A rare label gets fewer trees and longer steps, since it has little to learn and they are many.

    `quick` halves the most trees, and stops splitting where there is little left to gain.
    """
    rounds = int(np.clip(y.sum(), 20, 75 if quick else 150))
    options = {
        "objective": "binary",
        "learning_rate": max(0.15 if quick else 0.08, 6 / rounds),
        "min_gain_to_split": float(quick),
        "num_leaves": 12,
        "min_data_in_leaf": 3,
        "min_data_in_bin": 1,
        "lambda_l2": 1,
        "feature_fraction_bynode": 0.3,
        "max_bin": 16,
        "force_row_wise": True,  # or it chooses by a stopwatch, and a seed no longer repeats a run
        "num_threads": 1,
        "seed": seed % 2**31,
        "verbose": -1,
    }
    return lightgbm.train(options, lightgbm.Dataset(sparse.csc_matrix(counts), y), rounds)


def _flattened(labels: Iterable[tuple[np.ndarray, list[dict[str, Any]]]]) -> Forest:
    """LightGBM's nested nodes as the arrays that every release has stored, which predict without it."""
    nodes: list[Any] = []  # column, threshold, children, value

    def add(node: dict[str, Any], columns: np.ndarray) -> int:
        place = len(nodes)
        nodes.append((0, 0.0, (place, place), node.get("leaf_value")))
        if "split_feature" in node:
            children = add(node["left_child"], columns), add(node["right_child"], columns)
            nodes[place] = columns[node["split_feature"]], node["threshold"], children, 0.0
        return place

    roots = [(add(tree, columns), label) for label, (columns, trees) in enumerate(labels) for tree in trees]
    column, threshold, children, value = map(np.array, zip(*nodes, strict=True))
    root, label = map(np.array, zip(*roots, strict=True))
    return Forest(column, threshold, children, value.astype(float), root, label, np.zeros(label[-1] + 1))
