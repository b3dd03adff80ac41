"""Metrics of the order of the probabilities. Each sorts once, so that a resample costs only sums.

Weights are (documents, resamples): how many times each resample drew each document.
"""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, vstack

from nbhelpers.analysis.predictions import Predictions

BLOCK = 2**20  # probabilities binned at a time


def ratio(above: np.ndarray, below: np.ndarray | int, otherwise: float = np.nan) -> np.ndarray:
    """above / below, and `otherwise` where below is zero."""
    return np.divide(above, below, out=np.full(np.shape(above), otherwise), where=np.greater(below, 0))


class Area:
    """The area under one ROC curve: the share of (positive, negative) pairs in order, ties as half.

    The distinct scores of the positives, highest first, are steps. A step has two bins: the scores just
    above it, and those on it. A score below all the steps outranks no positive and is not stored.
    """

    def __init__(self, scores: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        """`scores` is (documents, labels), with at least one positive, at `rows`, `columns`."""
        documents, self.width = scores.shape
        steps, step = np.unique(-scores[rows, columns], return_inverse=True)
        self.positives = _tally(step, rows, (len(steps), documents))
        self.bins = None
        if scores.min() < scores.max():  # constant scores (the majority baseline) need no sums
            size = max(BLOCK // self.width, 1)
            blocks = [_bin(-scores[start : start + size], steps) for start in range(0, documents, size)]
            self.bins = (vstack(blocks) if blocks[1:] else blocks[0]).T.tocsr()

    def __call__(self, weights: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """The area for each resample, NaN if it lacks an outcome. `drawn` is the sum of its weights."""
        positives = (self.positives @ weights).astype(np.float64)
        total = positives.sum(axis=0)
        pairs = total * (drawn * self.width - total)
        if self.bins is None:
            return ratio(pairs / 2, pairs)
        binned = self.bins @ weights
        tied = binned[1::2] - positives
        outranking = (binned[::2] + tied).cumsum(axis=0) - tied / 2
        return 1 - ratio((positives * outranking).sum(axis=0), pairs)


def label_areas(predictions: Predictions) -> list[Area]:
    """An area for each label that has a case."""
    scores = _all_scores(predictions)
    actual = predictions.actual.tocsc()
    cases = [actual.indices[start:end] for start, end in pairwise(actual.indptr)]
    return [
        Area(scores[:, [label]], rows, np.zeros_like(rows)) for label, rows in enumerate(cases) if rows.size
    ]


def pooled_areas(predictions: Predictions) -> list[Area]:
    """The one area over all (document, label) cells, if any is positive."""
    return [Area(_all_scores(predictions), *predictions.actual.nonzero())] if predictions.actual.nnz else []


def mean_area(areas: list[Area], weights: np.ndarray) -> np.ndarray:
    """For each resample, the mean of the areas that it defines."""
    drawn = weights.sum(axis=0, dtype=np.float64)
    values = np.array([area(weights, drawn) for area in areas]).reshape(len(areas), len(drawn))
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))


def document_scores(predictions: Predictions, cutoffs: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Each document's precision at each cutoff and its average precision (NaN if it has no true label)."""
    actual = predictions.actual
    documents, known = predictions.probabilities.shape
    hits, precisions = np.zeros((len(cutoffs), documents)), np.zeros(documents)
    places = np.array(cutoffs)[:, None]
    for row, (start, end) in enumerate(pairwise(actual.indptr)):
        scores, true = -predictions.probabilities[row], actual.indices[start:end]
        ranked, found = np.sort(scores), np.sort(scores[true[true < known]])  # unseen labels are never found
        ahead, through = ranked.searchsorted(found), ranked.searchsorted(found, "right")
        # Labels tied across a cutoff share the places left, so that the order of the columns cannot matter.
        hits[:, row] = np.clip((places - ahead) / (through - ahead), 0, 1).sum(axis=1)
        precisions[row] = (found.searchsorted(found, "right") / through).sum()
    at = {f"precision_at_{k}": count / k for k, count in zip(cutoffs, hits, strict=True)}
    return at | {"mean_average_precision": ratio(precisions, actual.sum(axis=1))}


def _all_scores(predictions: Predictions) -> np.ndarray:
    """(documents, possible labels): a model gives no probability to a label that it never saw."""
    unseen = predictions.actual.shape[1] - len(predictions.labels)
    return np.pad(predictions.probabilities, ((0, 0), (0, unseen))) if unseen else predictions.probabilities


def _bin(scores: np.ndarray, steps: np.ndarray) -> csr_array:
    """(documents, labels) -> (documents, 2 x steps) counts. Both arguments are negated, to sort upwards."""
    rows, columns = np.nonzero(scores <= steps[-1])
    kept = scores[rows, columns]
    step = steps.searchsorted(kept)
    return _tally(rows, 2 * step + (kept == steps[step]), (len(scores), 2 * len(steps)))


def _tally(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    at = (rows.astype(np.int32), columns.astype(np.int32))
    return csr_array((np.ones(len(rows), dtype=np.float32), at), shape=shape)
