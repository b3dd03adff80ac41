"""What the training reports looked like, to notice a report on which no confidence can be trusted."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from nbhelpers.models.view import View, word_hash
from nbhelpers.models.words import words

UNFAMILIAR, UNSEEN = "unfamiliar text", "combination unseen in training"
Classes = Mapping[int, sparse.csr_array]  # each single-label task's truth as 0/1, (reports, labels)
Answers = Mapping[int, np.ndarray]  # each task's predicted label numbers

FILE = "familiar.safetensors"

# For the two measures of `_oddness`: the share of ordinary reports that each may flag, and how far above the
# median its limit must lie, so that reports which are all alike are not flagged for nothing.
FLAGGED, MARGINS = (0.005, 0.04), (0.15, 0.1)
SMOOTHING = 0.1  # of a report, added to each word's count in each class
SURPRISE = 0.05  # a label rules out others only if its next report is less likely than this to bring one
NESTED = 0.01  # a field fixes another if under this share of reports stray from their label's usual partner


@dataclass(frozen=True, eq=False, repr=False)
class Familiar:
    """Tasks go by their number in the model.

    shortest: the fewest words that a report may have.
    task: the single-label task whose classes differ most in their words; -1 if there is none.
    affinity: (its classes, the view's common words): the log of how much commoner a word is in a class than
        overall. Rarer words, which may be names, leave no trace here.
    limits: for the two measures of `_oddness`.
    unseen: for two tasks, which pairs of their labels training rules out.
    """

    shortest: float
    task: int = -1
    affinity: np.ndarray | None = None
    limits: tuple[float, ...] = ()
    unseen: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, view: View, train: Sequence[str], classes: Classes, val: Sequence[str], answers: Answers
    ) -> Self:
        """From train's cleaned texts and truth, with limits from val's texts and the answers to them."""
        lengths, _, present = _measured(train, view)
        counts = {number: (y.T @ present).toarray() for number, y in classes.items()}
        task = max(counts, key=lambda number: _distinctness(counts[number]), default=-1)
        smoothed = counts.get(task, np.zeros((1, present.shape[1]))) + SMOOTHING
        overall = smoothed.sum(axis=0) / smoothed.sum()
        affinity = np.log(smoothed / smoothed.sum(axis=1, keepdims=True) / overall).astype(np.float16)

        val_lengths, distinct, present = _measured(val, view)
        oddness = _oddness(distinct, present, affinity, answers.get(task))[:, val_lengths > 0]
        limits = tuple(map(_limit, oddness, FLAGGED, MARGINS))
        shortest = float(np.quantile(lengths[lengths > 0], 0.01)) / 2 if lengths.any() else 0.0
        return cls(shortest, task, affinity, limits)

    def with_combinations(self, classes: Classes) -> Self:
        unseen = {(a, b): _ruled_out(classes[a], classes[b]) for a, b in combinations(classes, 2)}
        return replace(self, unseen=unseen)

    def doubts(
        self, cleaned: Sequence[str], view: View, answers: Answers, coded: Container[int]
    ) -> list[str]:
        """For each report a reason, or "". Only the `coded` tasks count towards a combination."""
        lengths, distinct, present = _measured(cleaned, view)
        foreign, unlike, unseen = np.zeros((3, len(cleaned)), bool)
        if self.affinity is not None:
            oddness = _oddness(distinct, present, self.affinity, answers.get(self.task))
            foreign, unlike = oddness > np.array(self.limits)[:, None]
        for (a, b), ruled_out in self.unseen.items():
            if a in coded and b in coded:
                unseen |= ruled_out[answers[a], answers[b]]
        # A combination tells the coder more than that a text is unlike its class, so it goes first.
        signs = [(lengths < self.shortest) | foreign, unseen, unlike]
        return np.select(signs, [UNFAMILIAR, UNSEEN, UNFAMILIAR], "").tolist()

    def save(self, folder: Path) -> None:
        if self.affinity is not None:
            arrays = {
                "numbers": np.array([self.shortest, self.task, *self.limits]),
                "affinity": self.affinity,
            }
            arrays |= {f"{a}-{b}": ruled_out for (a, b), ruled_out in self.unseen.items()}
            save_file({key: np.ascontiguousarray(each) for key, each in arrays.items()}, folder / FILE)

    @classmethod
    def load(cls, folder: Path, median_words: float) -> Self:
        if not (folder / FILE).exists():  # format 1 kept nothing of its reports but their median length
            return cls(median_words / 20)
        arrays = load_file(folder / FILE)
        (shortest, task, *limits), affinity = arrays.pop("numbers").tolist(), arrays.pop("affinity")
        unseen = {(int(a), int(b)): arrays[key] for key in arrays for a, b in [key.split("-")]}
        return cls(shortest, int(task), affinity, tuple(limits), unseen)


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


def _oddness(
    distinct: np.ndarray, present: sparse.csr_array, affinity: np.ndarray, classes: np.ndarray | None
) -> np.ndarray:
    """(2, reports): the share of its words that are not common, and the others' mean affinity, negated."""
    (rows, columns), common = present.nonzero(), np.diff(present.indptr)
    total = np.bincount(rows, affinity[0 if classes is None else classes[rows], columns], len(distinct))
    return np.array([1 - common / np.maximum(distinct, 1), -total / np.maximum(common, 1)])


def _limit(oddness: np.ndarray, flagged: float, margin: float) -> float:
    if not len(oddness):
        return np.inf
    # Where val is too small to show so rare a report, only one well past its oddest is flagged.
    if len(oddness) * flagged < 1:
        return float(oddness.max() + margin)
    return float(max(np.quantile(oddness, 1 - flagged), np.median(oddness) + margin))


def _distinctness(counts: np.ndarray) -> float:
    """Chi-squared between classes and words, for each degree of freedom."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1)
    return float(((counts - expected) ** 2 / np.maximum(expected, 1e-9)).sum() / max(len(counts) - 1, 1))


def _ruled_out(first: sparse.csr_array, second: sparse.csr_array) -> np.ndarray:
    """The pairs of labels that never met, where chance does not explain it: (first's, second's)."""
    met = (first.T @ second).toarray()
    settled, applies = [], []
    for axis, y in ((1, first), (0, second)):
        together = met.sum(axis=axis, keepdims=True)
        # Good and Turing: new partners turn up about as often as those that were seen just once.
        steady = (met == 1).sum(axis=axis, keepdims=True) + 1 < SURPRISE * together
        # Where one field all but fixes the other, as subsite does site, that holds for its rare labels too.
        settled.append(steady | (met.sum() - met.max(axis=axis).sum() + 1 < NESTED * met.sum()))
        # Where a field is mostly left blank, as laterality is for the colon, no answer to it is ruled out.
        applies.append(2 * together > y.sum(axis=0).reshape(together.shape))
    return (met == 0) & (settled[0] | settled[1]) & applies[0] & applies[1]
