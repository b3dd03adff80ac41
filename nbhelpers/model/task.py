"""A task as a model knows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from nbhelpers.analysis.predictions import indicator
from nbhelpers.data.corpus import label_set


@dataclass(frozen=True)
class Task:
    """`labels` come from train, and `threshold` (multilabel only) from val."""

    name: str
    multilabel: bool
    labels: list[str]
    threshold: float = 0.5

    def matrix(self, truth: Sequence[Any]) -> sparse.csr_array:
        """0/1, (documents, labels). An unlabelled document (None) or an unseen label sets nothing."""
        known = set(self.labels)
        return indicator([label_set(value) & known for value in truth], self.labels).astype(np.float32)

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
