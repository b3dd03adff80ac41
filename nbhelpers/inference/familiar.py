"""What the training reports looked like, to notice a report on which no confidence can be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from nbhelpers.models.view import COMMON_DOCUMENTS, View, word_hash
from nbhelpers.models.words import words

UNFAMILIAR, UNSEEN = "unfamiliar text", "combination unseen in training"
FILE = "familiar.safetensors"

FLAGGED = 0.04  # the share of ordinary reports that the limit on strange words may cost
LEAST_LIMIT = 0.1  # where reports are all alike, a stray word or two is still no reason for doubt
SURPRISE = 0.05  # a label rules out others only if its next report is less likely than this to bring one


@dataclass(frozen=True, eq=False, repr=False)
class Familiar:
    """Tasks go by their number in the model.

    shortest: the fewest words that a report may have.
    task: the single-label task whose classes differ most in their words; -1 makes all reports one class.
    seen: (classes, the view's common words). Rarer words, which may be names, leave no trace here.
    limit: the share of a report's words that may be new to its predicted class.
    unseen: for two tasks, which pairs of their labels training rules out.
    """

    shortest: float
    task: int = -1
    seen: np.ndarray | None = None
    limit: float = 1.0
    unseen: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    @classmethod
    def fit(cls, cleaned: Sequence[str], view: View, classes: Mapping[int, sparse.csr_array]) -> Self:
        """`classes` holds each single-label task's truth as 0/1, (reports, labels)."""
        lengths, distinct, present = _measured(cleaned, view)
        everything = sparse.csr_array(np.ones((len(cleaned), 1), np.float32))
        task = max(classes, key=lambda number: _distinctness(classes[number], present), default=-1)
        y = classes.get(task, everything)
        counts = (y.T @ present).toarray()
        rows, own = y.nonzero()
        # Each report is measured as a new one would be: as if it had not been among those counted.
        known = (counts > 1) & (present.sum(axis=0) > COMMON_DOCUMENTS)
        strange = _strange(present[rows], distinct[rows], known, own)
        limit = max(float(np.quantile(strange, 1 - FLAGGED)), LEAST_LIMIT)
        unseen = {(a, b): _ruled_out(classes[a], classes[b]) for a, b in combinations(classes, 2)}
        shortest = float(np.quantile(lengths[lengths > 0], 0.01)) / 2 if lengths.any() else 0.0
        return cls(shortest, task, counts > 0, limit, unseen)

    def unfamiliar(self, cleaned: Sequence[str], view: View, answers: Mapping[int, np.ndarray]) -> np.ndarray:
        """`answers` holds each single-label task's predicted label numbers."""
        lengths, distinct, present = _measured(cleaned, view)
        if self.seen is None:
            return lengths < self.shortest
        predicted = answers[self.task] if self.task >= 0 else np.zeros(len(cleaned), int)
        return (lengths < self.shortest) | (_strange(present, distinct, self.seen, predicted) > self.limit)

    def unseen_together(self, answers: Mapping[int, np.ndarray], reports: int) -> np.ndarray:
        found = np.zeros(reports, bool)
        for (a, b), ruled_out in self.unseen.items():
            if a in answers and b in answers:
                found |= ruled_out[answers[a], answers[b]]
        return found

    def save(self, folder: Path) -> None:
        if self.seen is not None:
            arrays = {"numbers": np.array([self.shortest, self.task, self.limit]), "seen": self.seen}
            arrays |= {f"{a}-{b}": ruled_out for (a, b), ruled_out in self.unseen.items()}
            save_file({key: np.ascontiguousarray(each) for key, each in arrays.items()}, folder / FILE)

    @classmethod
    def load(cls, folder: Path, median_words: float) -> Self:
        if not (folder / FILE).exists():  # format 1 kept nothing of its reports but their median length
            return cls(median_words / 20)
        arrays = load_file(folder / FILE)
        (shortest, task, limit), seen = arrays.pop("numbers").tolist(), arrays.pop("seen")
        unseen = {(int(a), int(b)): arrays[key] for key in arrays for a, b in [key.split("-")]}
        return cls(shortest, int(task), seen, limit, unseen)


def _measured(cleaned: Sequence[str], view: View) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
    """Each report's length, its count of distinct words of letters, and which common words are among them."""
    lengths, distinct, columns, ends = [], [], [], [0]
    for text in cleaned:
        found = words(text, view.settings.cleaning)
        hashes = [word_hash(word) for word in set(found) if word.isalpha()]
        columns += [view.columns[each] for each in hashes if each in view.columns]
        lengths.append(len(found))
        distinct.append(len(hashes))
        ends.append(len(columns))
    present = sparse.csr_array(
        (np.ones(len(columns), np.float32), np.array(columns, int), ends), (len(cleaned), len(view.columns))
    )
    return np.array(lengths), np.array(distinct), present


def _strange(
    present: sparse.csr_array, distinct: np.ndarray, seen: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """The share of each report's distinct words that its class never held."""
    rows, columns = present.nonzero()
    familiar = np.bincount(rows, seen[classes[rows], columns], len(distinct))
    return 1 - familiar / np.maximum(distinct, 1)


def _distinctness(y: sparse.csr_array, present: sparse.csr_array) -> float:
    """Chi-squared between words and classes, for each degree of freedom."""
    counts = (y.T @ present).toarray()
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    return float(((counts - expected) ** 2 / np.maximum(expected, 1e-9)).sum() / max(len(counts) - 1, 1))


def _ruled_out(first: sparse.csr_array, second: sparse.csr_array) -> np.ndarray:
    """The pairs of labels that never met, where chance does not explain it: (first's, second's)."""
    met = (first.T @ second).toarray()
    settled, applies = [], []
    for axis, y in ((1, first), (0, second)):
        together = met.sum(axis=axis, keepdims=True)
        # Good and Turing: new partners turn up about as often as those that were seen just once.
        settled.append((met == 1).sum(axis=axis, keepdims=True) + 1 < SURPRISE * together)
        # Where a field is mostly left blank, as laterality is for the colon, no answer to it is ruled out.
        applies.append(2 * together > y.sum(axis=0).reshape(together.shape))
    return (met == 0) & (settled[0] | settled[1]) & applies[0] & applies[1]
