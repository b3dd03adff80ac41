"""What a model said about the documents of one task, beside the truth."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from nbhelpers.errors import InputError

Truth = Sequence[str] | Sequence[Sequence[str]]


@dataclass(frozen=True, eq=False)
class Predictions:
    """One task of one run, on the labelled documents of one split (there may be none)."""

    labels: Sequence[str]  # the model's labels, from train: the columns of `probabilities`
    probabilities: np.ndarray  # (documents, labels)
    truth: Truth  # may hold labels never seen in train: they count as errors
    multilabel: bool
    threshold: float | np.ndarray = 0.5  # the least probability to be predicted; or (documents, 1) of them
    patients: Sequence[str] | None = None  # the unit of resampling
    folds: np.ndarray | None = None  # in cross-validation, the fold that answered each document

    def __post_init__(self) -> None:
        if self.probabilities.shape != (wanted := (len(self.truth), len(self.labels))):
            raise InputError(f"The probabilities have shape {self.probabilities.shape}, not {wanted}.")
        if np.isnan(self.probabilities.max(initial=0)):
            raise InputError(
                "Some probabilities are NaN, as when training diverges. Lower the learning_rate."
            )

    @cached_property
    def possible_labels(self) -> list[str]:
        """The model's labels, then the true ones that it never saw."""
        true = {label for row in _label_lists(self.truth, self.multilabel) for label in row}
        return [*self.labels, *sorted(true.difference(self.labels))]

    @cached_property
    def actual(self) -> csr_array:
        """The truth as 0/1, (documents, possible labels)."""
        return indicator(_label_lists(self.truth, self.multilabel), self.possible_labels)

    def predicted(self, threshold: float | None = None) -> csr_array:
        """The model's answers as 0/1, shaped like `actual`."""
        if self.multilabel or not self.probabilities.size:
            given = self.probabilities >= (self.threshold if threshold is None else threshold)
            # Many times quicker than the two-dimensional search of `nonzero`.
            rows, columns = np.divmod(np.flatnonzero(given), max(len(self.labels), 1))
        else:
            rows, columns = np.arange(len(self.truth)), self.probabilities.argmax(axis=1)
        return _ones_at(rows, columns, self.actual.shape)


def join_folds(parts: Sequence[Predictions]) -> Predictions:
    """The folds' test documents end to end. Each keeps its own fold's labels and threshold."""
    labels = sorted({label for part in parts for label in part.labels})
    folds = np.repeat(np.arange(len(parts)), [len(part.truth) for part in parts])
    probabilities = np.zeros((len(folds), len(labels)), np.float32)
    for fold, part in enumerate(parts):
        probabilities[np.ix_(folds == fold, np.searchsorted(labels, part.labels))] = part.probabilities
    truth: list = [value for part in parts for value in part.truth]
    patients = [patient for part in parts for patient in part.patients or ()]
    thresholds = np.array([part.threshold for part in parts], np.float32)[folds, None]
    return Predictions(labels, probabilities, truth, parts[0].multilabel, thresholds, patients, folds)


def indicator(rows: Sequence[Iterable[str]], labels: Sequence[str]) -> csr_array:
    """Label lists as 0/1, (rows, labels). A label repeated in a row counts once."""
    column = {label: index for index, label in enumerate(labels)}
    cells = [(index, column[label]) for index, row in enumerate(rows) for label in set(row)]
    at = np.array(cells, dtype=np.int64).reshape(-1, 2)
    return _ones_at(at[:, 0], at[:, 1], (len(rows), len(labels)))


def tune_threshold(predictions: Predictions) -> float:
    """The one threshold, shared by all labels, with the best micro-F1; 0.5 if there is nothing to tune."""
    probabilities, actual = predictions.probabilities, predictions.actual
    positives = np.sort(probabilities[actual[:, : probabilities.shape[1]].nonzero()])
    if not predictions.multilabel or not positives.size:
        return 0.5
    # Lowering the threshold helps only when it admits a true label, so only their scores are candidates.
    scores = np.sort(probabilities, axis=None)
    hits = positives.size - np.searchsorted(positives, positives)
    below = np.searchsorted(scores, positives)
    best = np.argmax(hits / (scores.size - below + actual.nnz))
    lowest_in = positives[best]
    highest_out = scores[below[best] - 1] if below[best] else 0
    # The middle of the gap scores the same here and leaves room on both sides for new documents.
    middle = (lowest_in + highest_out) / 2
    return float(middle if middle > highest_out else lowest_in)


def headline(predictions: Predictions) -> float:
    """Accuracy, or for a multilabel task micro-F1 at its threshold; NaN without documents."""
    if not len(predictions.truth):
        return float("nan")
    # With one true and one predicted label a document, micro-F1 is accuracy.
    actual = predictions.actual
    predicted = predictions.predicted()
    return float(2 * actual.multiply(predicted).sum() / max(actual.nnz + predicted.nnz, 1))


def majority(like: Predictions, train_truth: Truth) -> Predictions:
    """A baseline that never reads the text, on the documents of `like`.

    It answers the commonest training class, or the k commonest codes, k having the best micro-F1 on train.
    """
    rows = _label_lists(train_truth, like.multilabel)
    labels = [*like.labels, *sorted({label for row in rows for label in row}.difference(like.labels))]
    counts = indicator(rows, labels).sum(axis=0)
    scores = counts / max(len(rows), 1)
    if like.multilabel and counts.any():
        order = np.argsort(-counts, kind="stable")
        answers = len(rows) * np.arange(1, len(labels) + 1)
        k = np.argmax(counts[order].cumsum() / (answers + counts.sum())) + 1
        scores /= 2  # the chosen codes land above 0.5, the rest below, and all stay ranked by frequency
        scores[order[:k]] += 0.5
    probabilities = np.broadcast_to(scores.astype(np.float32), (len(like.truth), len(labels)))
    return replace(like, labels=labels, probabilities=probabilities, threshold=0.5)


def _label_lists(truth: Iterable, multilabel: bool) -> list:
    return list(truth) if multilabel else [[label] for label in truth]


def _ones_at(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), dtype=np.int32), (rows, columns)), shape=shape)
