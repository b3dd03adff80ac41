"""A task as a model knows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special


@dataclass(frozen=True)
class Task:
    """`labels` come from train, and `threshold` (multilabel only) from val."""

    name: str
    multilabel: bool
    labels: list[str]
    threshold: float = 0.5

    def matrix(self, truth: Sequence[Any]) -> sparse.csr_array:
        """0/1, (documents, labels). An unlabelled document (None) or an unseen label sets nothing."""
        column = {label: number for number, label in enumerate(self.labels)}
        cells = [
            (row, column[label])
            for row, value in enumerate(truth)
            if value is not None
            for label in (value if self.multilabel else [value])
            if label in column
        ]
        rows, columns = np.array(cells, np.int32).reshape(-1, 2).T
        return sparse.csr_array((np.ones(len(cells), np.float32), (rows, columns)), (len(truth), len(column)))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        probabilities = special.expit(logits) if self.multilabel else special.softmax(logits, axis=1)
        return probabilities.astype(np.float32)

    def decide(self, probabilities: np.ndarray) -> list[Any]:
        """A label for each document, or a list of labels."""
        if self.multilabel:
            return [[self.labels[j] for j in np.flatnonzero(row >= self.threshold)] for row in probabilities]
        return [self.labels[j] for j in probabilities.argmax(1)]

    def certainty(self, probabilities: np.ndarray) -> np.ndarray:
        """The model's own probability that its whole answer is right, before calibration."""
        if self.multilabel:
            by_label = np.where(probabilities >= self.threshold, probabilities, 1 - probabilities)
            return by_label.prod(axis=1, dtype=float)
        return probabilities.max(1).astype(float)
