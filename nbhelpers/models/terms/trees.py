"""`trees`: boosted decision trees over the counts of words and word pairs, kept as plain arrays."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from nbhelpers.models.task import Task
from nbhelpers.models.terms.features import Features, TermModel
from nbhelpers.models.view import View
from nbhelpers.storage import write_json

_CELLS = 2_000_000  # documents times trees, or times terms, held at once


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
        trees = len(self.root)
        owner = sparse.csr_array((np.ones(trees), (np.arange(trees), self.label)), (trees, len(self.bias)))
        logits = np.tile(self.bias, (counts.shape[0], 1))
        step = max(_CELLS // max(trees, counts.shape[1]), 1)
        for start in range(0, len(logits), step):
            logits[start : start + step] += self.value[self._leaves(counts[start : start + step])] @ owner
        return logits

    def _leaves(self, counts: sparse.csr_array) -> np.ndarray:
        """Every document goes down every tree, a level at a time -> (documents, trees)."""
        dense, nodes = counts.toarray(), np.tile(self.root, (counts.shape[0], 1))
        while True:
            above = np.take_along_axis(dense, self.column[nodes], axis=1) > self.threshold[nodes]
            nodes, before = self.children[nodes, above.view(np.int8)], nodes
            if np.array_equal(nodes, before):
                return nodes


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
