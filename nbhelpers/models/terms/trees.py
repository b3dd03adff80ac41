"""`trees`: boosted decision trees over the counts of words and word pairs, kept as plain arrays."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from nbhelpers.models.task import Task
from nbhelpers.models.terms.features import Features, TermModel
from nbhelpers.models.view import View
from nbhelpers.storage import write_json

_CELLS = 4_000_000  # documents times trees, or times terms, held at once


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
        logits, (asked, _) = np.tile(self.bias, (counts.shape[0], 1)), self._asked
        counts, step = counts[:, asked], max(_CELLS // max(len(self.root), len(asked)), 1)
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
        sums, nodes, label = np.zeros((len(self.bias), counts.shape[1])), self.root, self.label
        reach, threshold = np.ones((len(nodes), counts.shape[1]), bool), self.threshold
        while len(nodes):
            leaf = self.children[nodes, 0] == nodes
            values = self.value[nodes[leaf]], label[leaf], np.arange(leaf.sum() + 1)
            sums += sparse.csc_array(values, (len(sums), leaf.sum())) @ reach[leaf]
            nodes, label, reach = nodes[~leaf], label[~leaf], reach[~leaf]
            # Counts are whole, so the floor decides the same, and in their own type.
            above = counts[self._asked[1][nodes]] > np.floor(threshold[nodes, None]).astype(counts.dtype)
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
        counts, forest = self.features.counts([text]), self.forests[task]
        whole, present = counts[[0] * counts.nnz], counts.indices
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
    def load(
        cls, folder: Path, model: str, view: View, tasks: Sequence[Task], machine: dict[str, Any]
    ) -> Self:
        arrays = load_file(folder / "weights.safetensors")
        forests = {
            task.name: Forest(*(arrays[f"{number}.{part.name}"] for part in fields(Forest)))
            for number, task in enumerate(tasks)
        }
        return cls(Features.load(folder, view), forests)
