"""Fit `trees`: LightGBM for each label, on the terms that go most with it."""

from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse

from nbhelpers.models.terms.features import Features
from nbhelpers.models.terms.trees import Forest, TreeModel
from nbhelpers.progress import bar
from nbhelpers.training.fit import Assignment, Fit
from nbhelpers.training.labels import Arrays, Each, LabelWork
from nbhelpers.training.linear import labelled, of_terms
from nbhelpers.training.validation import logit_scale

FEWEST_OTHERS, OTHERS_FOR_A_CASE = 4000, 4  # documents without a label, from which its trees learn


def fit(job: Assignment) -> Fit:
    features, x_train = Features.fit(job.texts("train"), job.settings)
    x_val, forests, work = features.counts(job.texts("val")), {}, LabelWork(job.work, job.title)
    logits = []
    for task in bar(job.tasks, job.title):
        forest = grow(*labelled(job, task, x_train), job.seed, partial(work.each, task.name))
        margins = forest.logits(x_val)
        slope, shift = logit_scale(task, margins, job.material.truth(task.name, "val"))
        forests[task.name] = replace(forest, value=slope * forest.value, bias=slope * forest.bias + shift)
        logits.append(slope * margins + shift)
    return of_terms(TreeModel(features, forests).pruned(), job, logits)


def grow(
    counts: sparse.csr_array,
    y: sparse.csr_array,
    seed: int,
    each: Each,
    *,
    fewest: int = 1,
    quick: bool = False,
) -> Forest:
    """counts (documents, terms) and 0/1 y (documents, labels) -> trees for each label against the rest.

    A label with under `fewest` cases gets a logit of 0.
    """
    by_term, by_label = counts.tocsc(), y.T.tocsr()
    documents = np.diff(by_term.indptr).astype(np.float32)

    def one_label(label: int) -> Arrays:
        outcome = by_label[[label]].toarray()[0] > 0
        if outcome.sum() < fewest or outcome.all():
            return _flattened([{"leaf_value": 0.0 if outcome.sum() < fewest else 5.0}], np.empty(0, int))
        inside = counts[outcome].sign().sum(axis=0)
        columns = _telling_terms(inside, documents, outcome)
        x, weights = by_term[:, columns], None
        if (~outcome).sum() > (others := max(FEWEST_OTHERS, OTHERS_FOR_A_CASE * outcome.sum())):
            lift = np.log((inside[columns] + 0.1) / (documents[columns] * outcome.mean() + 0.1))
            rows, weights = _sample(x.sign() @ lift, outcome, others, seed)
            x, outcome = x[rows], outcome[rows]
        trees = boost(x, outcome, seed, quick, weights).dump_model()["tree_info"]
        return _flattened([tree["tree_structure"] for tree in trees], columns)

    # A thread a label: on tables this small, LightGBM's own threads only wait for each other.
    labels = each(one_label, y.shape[1])
    for arrays, start in zip(labels, accumulate((len(a["value"]) for a in labels), initial=0), strict=False):
        arrays |= {"children": arrays["children"] + start, "root": arrays["root"] + start}
    return Forest(
        **{name: np.concatenate([arrays[name] for arrays in labels]) for name in labels[0]},
        label=np.repeat(np.arange(len(labels)), [len(arrays["root"]) for arrays in labels]),
        bias=np.zeros(len(labels)),
    )


def _sample(likeness: np.ndarray, y: np.ndarray, others: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Every case and about so many others -> their rows, and how many documents each stands for.

    Half of the others are those most like a case. The rest are drawn, the likelier the more alike they are.
    """
    order = np.flatnonzero(~y)[np.argsort(-likeness[~y], kind="stable")]
    falling = 1 / np.arange(others // 2, len(order))
    chance = np.ones(len(y))
    chance[order[others // 2 :]] = np.minimum(others / 2 * falling / falling.sum(), 1)
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(y)) < chance)
    return rows, 1 / chance[rows]


def _telling_terms(inside: np.ndarray, documents: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The columns of highest chi-squared, about one for each case: a rare label cannot support more."""
    expected = documents * y.mean()
    score = (inside - expected) ** 2 / np.maximum(expected, 1e-9)
    return np.argsort(-score, kind="stable")[: np.clip(y.sum(), 50, 1000)]


def boost(
    counts: sparse.csc_array, y: np.ndarray, seed: int, quick: bool = False, weights: np.ndarray | None = None
) -> lightgbm.Booster:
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
    return lightgbm.train(options, lightgbm.Dataset(sparse.csc_matrix(counts), y, weight=weights), rounds)


def _flattened(trees: list[dict[str, Any]], columns: np.ndarray) -> Arrays:
    """LightGBM's nested nodes as the arrays that every release has stored, which predict without it."""
    nodes: list[Any] = []

    def add(node: dict[str, Any]) -> int:
        place = len(nodes)
        nodes.append((0, 0.0, (place, place), float(node.get("leaf_value", 0))))
        if "split_feature" in node:
            children = add(node["left_child"]), add(node["right_child"])
            nodes[place] = columns[node["split_feature"]], node["threshold"], children, 0.0
        return place

    root = np.array([add(tree) for tree in trees])
    column, threshold, children, value = map(np.array, zip(*nodes, strict=True))
    return {"column": column, "threshold": threshold, "children": children, "value": value, "root": root}
