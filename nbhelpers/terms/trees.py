"""`trees`: LightGBM for each label on the counts of its most telling terms, kept as plain arrays."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from nbhelpers.model.classifier import Stored
from nbhelpers.model.fit import Fit, FitJob
from nbhelpers.model.validation import logit_scale
from nbhelpers.progress import bar
from nbhelpers.storage import write_json
from nbhelpers.terms.features import Features
from nbhelpers.terms.per_label import Arrays, Each, PerLabelRunner
from nbhelpers.terms.term_model import TermModel, labelled

_CELLS = 4_000_000  # documents times trees, or times terms, held at once
FEWEST_OTHERS, OTHERS_FOR_A_CASE = 4000, 4  # documents without a label, from which its trees learn


@dataclass(frozen=True, eq=False, repr=False)
class Forest:
    """One task's trees. A label's logit is its bias plus the values of the leaves that its trees end in.

    By node: `column`, `threshold`, `children` and `value`. A count above the threshold leads to the second
    child, and a leaf's children are itself. By tree: `root` and `label`. By label: `bias`.
    """

    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray
    value: np.ndarray
    root: np.ndarray
    label: np.ndarray
    bias: np.ndarray

    def logits(self, counts: sparse.csr_array) -> np.ndarray:
        """(documents, terms) -> (documents, labels)"""
        logits = np.tile(self.bias, (counts.shape[0], 1))
        asked, _ = self._asked
        counts = counts[:, asked]
        step = max(_CELLS // max(len(self.root), len(asked)), 1)
        for start in range(0, len(logits), step):
            logits[start : start + step] += self._sums(counts[start : start + step].T.toarray("C")).T
        return logits

    @cached_property
    def _asked(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.column, return_inverse=True)

    def _sums(self, counts: np.ndarray) -> np.ndarray:
        """A level at a time, mark the documents that reach each node. Most nodes are soon reached by none.

        (asked terms, documents) -> (labels, documents)
        """
        sums = np.zeros((len(self.bias), counts.shape[1]))
        nodes = self.root
        label = self.label
        reach = np.ones((len(nodes), counts.shape[1]), bool)
        while len(nodes):
            leaf = self.children[nodes, 0] == nodes
            values = self.value[nodes[leaf]], label[leaf], np.arange(leaf.sum() + 1)
            sums += sparse.csc_array(values, (len(sums), leaf.sum())) @ reach[leaf]
            nodes, label, reach = nodes[~leaf], label[~leaf], reach[~leaf]
            # Counts are whole, so the floor decides the same, and in their own type.
            above = counts[self._asked[1][nodes]] > np.floor(self.threshold[nodes, None]).astype(counts.dtype)
            reach = np.vstack([reach & ~above, reach & above])
            some = reach.any(axis=1)
            nodes, label, reach = self.children[nodes].T.ravel()[some], np.tile(label, 2)[some], reach[some]
        return sums


@dataclass(eq=False, repr=False)
class TreeModel(TermModel):
    features: Features
    forests: dict[str, Forest]

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        counts = self.features.counts(texts)
        return {task: forest.logits(counts) for task, forest in self.forests.items()}

    def votes(self, text: str, task: str) -> tuple[np.ndarray, np.ndarray]:
        """A term's vote is what each label's logit loses without it."""
        counts = self.features.counts([text])
        forest = self.forests[task]
        whole = counts[[0] * counts.nnz]
        present = counts.indices
        removed = sparse.csr_array((counts.data, (np.arange(counts.nnz), present)), whole.shape)
        return present, (forest.logits(counts) - forest.logits(whole - removed)).T

    def parameter_count(self) -> int:
        return sum(len(forest.value) + len(forest.bias) for forest in self.forests.values())

    def pruned(self) -> Self:
        """With only the terms that some tree asks about. A leaf asks nothing, so any column serves it."""
        asked = [each.column[each.children[:, 0] != each.children[:, 1]] for each in self.forests.values()]
        used = np.unique(np.concatenate(asked))
        forests = {
            task: replace(each, column=np.searchsorted(used, each.column).clip(max=max(len(used) - 1, 0)))
            for task, each in self.forests.items()
        }
        return type(self)(self.features.only(used), forests)

    def save(self, folder: Path) -> None:
        kept = self.pruned()
        write_json(folder / "vocabulary.json", kept.features.terms)
        arrays = {
            f"{number}.{name}": array
            for number, forest in enumerate(kept.forests.values())
            for name, array in asdict(forest).items()
        }
        save_file(arrays, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, stored: Stored) -> Self:
        arrays = load_file(folder / "weights.safetensors")
        forests = {
            task.name: Forest(*(arrays[f"{number}.{part.name}"] for part in fields(Forest)))
            for number, task in enumerate(stored.tasks)
        }
        return cls(Features.load(folder, stored.view), forests)


def fit(job: FitJob) -> Fit:
    features, x_train = Features.fit(job.texts("train"), job.settings)
    x_val = features.counts(job.texts("val"))
    forests = {}
    work = PerLabelRunner(job.work, job.title)
    logits = []
    for task in bar(job.tasks, job.title):
        forest = grow(*labelled(job, task, x_train), job.seed, partial(work.each, task.name))
        margins = forest.logits(x_val)
        slope, shift = logit_scale(task, margins, job.data.truth(task.name, "val"))
        forests[task.name] = replace(forest, value=slope * forest.value, bias=slope * forest.bias + shift)
        logits.append(slope * margins + shift)
    return job.fitted(TreeModel(features, forests).pruned(), logits)


def grow(
    counts: sparse.csr_array, y: sparse.csr_array, seed: int, each: Each, fewest: int = 1, quick: bool = False
) -> Forest:
    """counts (documents, terms) and 0/1 y (documents, labels) -> trees for each label against the rest.

    A label with under `fewest` cases gets a logit of 0.
    """
    by_term = counts.tocsc()
    by_label = y.T.tocsr()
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
) -> Any:
    """A rare label gets fewer trees and longer steps, since it has little to learn and they are many.

    `quick` halves the most trees, and stops splitting where there is little left to gain.
    """
    import lightgbm  # prediction does without it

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
    """LightGBM's nested nodes as arrays, which predict without it."""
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
