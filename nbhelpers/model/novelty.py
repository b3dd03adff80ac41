"""What the training reports looked like, to notice new ones on which no confidence can be trusted."""

from array import array
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from nbhelpers.data.copies import word_hash
from nbhelpers.model.view import View
from nbhelpers.model.words import is_letters, words

Classes = Mapping[int, sparse.csr_array]  # each single-label task's truth as 0/1, (reports, labels)
LabelNumbers = Mapping[int, np.ndarray]  # by task number, the number of each report's predicted label

# For the two measures of `_oddness`: the share of ordinary reports that each may flag, and how far above the
# median its limit must lie, so that reports which are all alike are not flagged for nothing.
FLAGGED, MARGINS = (0.005, 0.04), (0.15, 0.1)
SMOOTHING = 0.1  # of a report, added to each word's count in each class
SURPRISE = 0.05  # a label rules out others only if its next report is less likely than this to bring one
NESTED = 0.01  # a field fixes another if under this share of reports stray from their label's usual partner
_COMMON_OTHER, _RARE_OTHER = -1, -2  # the numbers of all words that are not of letters


@dataclass(frozen=True, eq=False, repr=False)
class WordCounts:
    """For each cleaned text: how many words, how many of them rare, and how many distinct ones of letters.

    present: 0/1, (reports, the view's common words), for those of letters.
    """

    texts: Sequence[str]
    lengths: np.ndarray
    rare: np.ndarray
    distinct: np.ndarray
    present: sparse.csr_array

    @classmethod
    def of(cls, cleaned: Sequence[str], view: View) -> Self:
        counts, columns = np.zeros((3, len(cleaned)), int), [np.empty(0, int)]
        numbered, common = _numberer(view), len(view.columns)
        for row, text in enumerate(cleaned):
            numbers = np.frombuffer(b"".join(map(numbered, text.split())), np.int64)
            of_letters = np.unique(numbers[numbers >= 0])
            rare = np.count_nonzero((numbers >= common) | (numbers == _RARE_OTHER))
            counts[:, row] = len(numbers), rare, len(of_letters)
            columns.append(of_letters[of_letters < common])
        ends = np.cumsum([len(each) for each in columns], dtype=np.int32)
        parts = np.ones(ends[-1], np.float32), np.concatenate(columns).astype(np.int32), ends
        return cls(cleaned, counts[0], counts[1], counts[2], sparse.csr_array(parts, (len(cleaned), common)))


@lru_cache(maxsize=1)
def _numberer(view: View) -> Callable[[str], bytes]:
    """From the text between two spaces to a number for each word: a common one's column, or a higher one."""
    cleaning, text_rules, columns = view.settings.cleaning, view.settings.text_rules, view.columns

    def number(word: str) -> int:
        key = word_hash(word)
        if is_letters(word, text_rules):
            return columns.get(key, len(columns) + int(key, 16))
        return _COMMON_OTHER if key in columns else _RARE_OTHER

    return lru_cache(2**18)(lambda text: array("q", map(number, words(text, cleaning, text_rules))).tobytes())


@dataclass(frozen=True, eq=False, repr=False)
class NoveltyDetector:
    """Tasks go by their number in the model.

    shortest: the fewest words that a report may have.
    task: the single-label task whose classes differ most in their words; -1 if there is none.
    affinity: (its classes, the view's common words): the log of how much commoner a word is in a class than
        overall. Rarer words, which may be names, leave no trace here.
    limits: for the two measures of `_oddness`.
    unseen: for two tasks, which pairs of their labels training rules out.
    """

    shortest: float = 0.0
    task: int = -1
    affinity: np.ndarray | None = None
    limits: tuple[float, ...] = ()
    unseen: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, train: WordCounts, classes: Classes, val: WordCounts, answers: LabelNumbers, learnt: Classes
    ) -> Self:
        """From train's words and truth, with limits from val's words and the answers to them.

        `learnt` is the truth of every report that the model learnt from, which may take in val.
        """
        counts = {number: (y.T @ train.present).toarray() for number, y in classes.items()}
        task = max(counts, key=lambda number: _distinctness(counts[number]), default=-1)
        smoothed = counts.get(task, np.zeros((1, train.present.shape[1]))) + SMOOTHING
        overall = smoothed.sum(axis=0) / smoothed.sum()
        affinity = np.log(smoothed / smoothed.sum(axis=1, keepdims=True) / overall).astype(np.float16)

        oddness = _oddness(val, affinity, answers.get(task))[:, val.lengths > 0]
        limits = tuple(map(_limit, oddness, FLAGGED, MARGINS))
        lengths = train.lengths[train.lengths > 0]
        shortest = float(np.quantile(lengths, 0.01)) / 2 if len(lengths) else 0.0
        unseen = {(a, b): _ruled_out(learnt[a], learnt[b]) for a, b in combinations(learnt, 2)}
        return cls(shortest, task, affinity, limits, unseen)

    def unfamiliar(self, reports: WordCounts, answers: LabelNumbers) -> tuple[np.ndarray, np.ndarray]:
        """Which reports are too short or too full of rare words, and which are unlike their class."""
        foreign, unlike = np.zeros((2, len(reports.lengths)), bool)
        if self.affinity is not None:
            oddness = _oddness(reports, self.affinity, answers.get(self.task))
            foreign, unlike = oddness > np.array(self.limits)[:, None]
        return foreign | (reports.lengths < self.shortest), unlike

    def unseen_combination(self, answers: LabelNumbers, coded: Container[int]) -> np.ndarray:
        """Which reports have two answers, among the `coded` tasks, that training rules out together."""
        unseen = np.zeros(len(answers[0]), bool)
        for (a, b), ruled_out in self.unseen.items():
            if a in coded and b in coded:
                unseen |= ruled_out[answers[a], answers[b]]
        return unseen


def _oddness(reports: WordCounts, affinity: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """(2, reports): the share of its words that are not common, and the others' mean affinity, negated."""
    rows, columns = reports.present.nonzero()
    common = np.diff(reports.present.indptr)
    total = np.bincount(rows, affinity[0 if classes is None else classes[rows], columns], len(common))
    return np.array([1 - common / np.maximum(reports.distinct, 1), -total / np.maximum(common, 1)])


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


@dataclass(frozen=True)
class Profile:
    """Medians over reports: their words, and the share of them that was rare or absent in training."""

    words: float
    unknown_share: float

    @classmethod
    def of(cls, lengths: ArrayLike, rare: ArrayLike) -> Self:
        """From those of `WordCounts`. Empty reports are left out."""
        lengths, rare = np.asarray(lengths), np.asarray(rare)
        if not (kept := lengths > 0).any():
            return cls(0.0, 0.0)
        return cls(float(np.median(lengths[kept])), float(np.median(rare[kept] / lengths[kept])))
