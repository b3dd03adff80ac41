"""`autocoder`: keywords and trees for each field, then a second stage in which the fields hear each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse, special

from nbhelpers.models.task import Task
from nbhelpers.models.terms.linear import LinearModel
from nbhelpers.models.terms.trees import TreeModel
from nbhelpers.models.tokens import Weighing
from nbhelpers.models.view import Reading, View

FEWEST_FOR_TREES = 10  # cases of a label; with fewer it has keywords only
_PARTS = ("cases", "first", "second", "slips")
_CELLS = 4_000_000  # documents times combinations, held at once


def own_evidence(margins: np.ndarray, logits: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """What a field's keywords, trees and counts of cases say of each label -> (documents, labels, 6)."""
    grown = cases >= FEWEST_FOR_TREES
    columns = margins, logits * grown, margins * ~grown, grown, np.log(cases + 0.5), 1
    return np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """The combinations of labels that training held, and how often.

    labels: (combinations, single-label fields), a label's number or -1 where the field was blank.
    """

    labels: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray) -> Self:
        return cls(*np.unique(labels, axis=0, return_counts=True))

    def evidence(self, field: int, probabilities: Sequence[np.ndarray]) -> np.ndarray:
        """What each other field says of this one's labels, then all together -> (documents, labels, fields).

        Each is the log of how much likelier a label is among the training reports that fit the other
        fields' probabilities than among all.
        """
        usual, own = self._shares(field, probabilities), self._cases(field, probabilities)
        others, found = [other for other in range(len(probabilities)) if other != field], []
        for other in others:
            met = (self._cases(other, probabilities).sign().T @ own).toarray() + usual
            found.append(probabilities[other] @ (met / met.sum(axis=1, keepdims=True)))
        together, step = np.zeros_like(probabilities[field], float), max(_CELLS // len(self.counts), 1)
        for start in range(0, len(together), step):
            part = slice(start, start + step)
            # The probabilities already favour common combinations, so a count adds only a little trust.
            fits = np.tile(1 / (self.counts[:, None] + 1), len(together[part]))
            for other in others:
                shares = self._shares(other, probabilities)
                # No combination is ruled out wholly, and a blank (-1, the last row) fits anything a little.
                soft = probabilities[other][part] + 0.02 * shares
                fits *= np.vstack([soft.T, 0.1 * soft @ shares])[self.labels[:, other]]
            together[part] = (own.T @ fits).T
        found.append(together / together.sum(axis=1, keepdims=True).clip(1e-300) + 0.01 * usual)
        return np.log(np.stack(found, axis=-1) / usual[:, None]).astype(np.float32)

    def _cases(self, field: int, probabilities: Sequence[np.ndarray]) -> sparse.csr_array:
        """Each combination's count, in the column of its label for this field."""
        rows, shape = (
            np.flatnonzero(self.labels[:, field] >= 0),
            (len(self.counts), probabilities[field].shape[1]),
        )
        return sparse.csr_array((self.counts[rows].astype(float), (rows, self.labels[rows, field])), shape)

    def _shares(self, field: int, probabilities: Sequence[np.ndarray]) -> np.ndarray:
        cases = self._cases(field, probabilities).sum(axis=0) + 0.5
        return cases / cases.sum()


@dataclass(frozen=True, eq=False, repr=False)
class SecondStage:
    """By task: `first` weighs its own evidence, and `second` that and the other fields' too.

    Only single-label tasks hear each other. They are the keys of `second`, in the table's order.
    slips: for those tasks, (labels, labels): how reports were coded when the model was sure of a label.
    """

    first: dict[str, np.ndarray]
    second: dict[str, np.ndarray]
    table: Table
    slips: dict[str, np.ndarray]

    def logits(self, own: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        logits = {task: own[task] @ weights for task, weights in self.first.items()}
        alone = [special.softmax(logits[task], axis=1) for task in self.second]
        for field, (task, weights) in enumerate(self.second.items()):
            heard = np.dstack([own[task], self.table.evidence(field, alone)]) @ weights
            logits[task] = np.log(special.softmax(heard, axis=1) @ self.slips[task])
        return logits


@dataclass(eq=False, repr=False)
class Autocoder:
    """`cases` holds each task's count of training cases by label."""

    keywords: LinearModel
    trees: TreeModel
    cases: dict[str, np.ndarray]
    stage: SecondStage
    methods = ("terms",)
    layers = range(0)

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        margins, logits = self.keywords.logits(texts), self.trees.logits(texts)
        return self.stage.logits({t: own_evidence(margins[t], logits[t], n) for t, n in self.cases.items()})

    def probabilities(self, texts: Sequence[Reading], tasks: Sequence[Task]) -> dict[str, np.ndarray]:
        logits = self.logits([text.shown for text in texts])
        return {task.name: task.probabilities(logits[task.name]) for task in tasks}

    def weigh(self, text: Reading, task: Task, label: int | None, method: str, layer: int | None) -> Weighing:
        """The votes of the field's own keywords and trees, each by its weight in the answer."""
        probabilities = self.probabilities([text], [task])[task.name][0]
        label = int(probabilities.argmax()) if label is None else label
        weights = self.stage.second.get(task.name, self.stage.first[task.name])
        grown = self.cases[task.name][label] >= FEWEST_FOR_TREES
        linear, boosted = np.maximum(weights[:2] if grown else [weights[0] + weights[2], 0], 0).tolist()
        parts = (part.weigh(text, task, label, method, layer).tokens for part in (self.keywords, self.trees))
        tokens = [
            a._replace(weight=linear * a.weight + boosted * b.weight) for a, b in zip(*parts, strict=True)
        ]
        return Weighing(probabilities, label, tokens)

    def parameter_count(self) -> int:
        weights = [*self.stage.first.values(), *self.stage.second.values(), self.stage.table.counts]
        weights += self.stage.slips.values()
        return self.keywords.parameter_count() + self.trees.parameter_count() + sum(w.size for w in weights)

    def save(self, folder: Path) -> None:
        for name, save in {"keywords": self.keywords.save, "trees": self.trees.save}.items():
            (folder / name).mkdir()
            save(folder / name)
        stage = self.stage
        arrays = {"labels": stage.table.labels, "counts": stage.table.counts}
        for name, each in zip(_PARTS, (self.cases, stage.first, stage.second, stage.slips), strict=True):
            arrays |= {
                f"{number}.{name}": each[task] for number, task in enumerate(self.cases) if task in each
            }
        save_file(
            {key: np.ascontiguousarray(each) for key, each in arrays.items()}, folder / "stage.safetensors"
        )

    @classmethod
    def load(
        cls, folder: Path, model: str, view: View, tasks: Sequence[Task], machine: dict[str, Any]
    ) -> Self:
        arrays = load_file(folder / "stage.safetensors")
        cases, first, second, slips = (
            {task.name: arrays[f"{n}.{name}"] for n, task in enumerate(tasks) if f"{n}.{name}" in arrays}
            for name in _PARTS
        )
        return cls(
            LinearModel.load(folder / "keywords", model, view, tasks, machine),
            TreeModel.load(folder / "trees", model, view, tasks, machine),
            cases,
            SecondStage(first, second, Table(arrays["labels"], arrays["counts"]), slips),
        )
