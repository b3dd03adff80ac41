"""What a trained model of any family can do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nbhelpers.model.task import Task
from nbhelpers.model.tokens import Attribution
from nbhelpers.model.view import PreparedText, View


class Question(NamedTuple):
    """What to explain, and how. A label of None is the top one."""

    task: Task
    label: int | None
    method: str
    layer: int | None


class Stored(NamedTuple):
    """What a classifier's files do not say. `machine` holds the caller's machine settings."""

    model: str
    view: View
    tasks: Sequence[Task]
    machine: dict[str, Any]


class Classifier(ABC):
    """methods: the ways to explain it, its natural one first. layers: where an explanation can stop."""

    methods: tuple[str, ...]
    layers = range(0)

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """For each task, (texts, labels)."""
        raise NotImplementedError

    def probabilities(self, texts: Sequence[PreparedText], tasks: Sequence[Task]) -> dict[str, np.ndarray]:
        logits = self.logits([text.shown for text in texts])
        return {task.name: task.probabilities(logits[task.name]) for task in tasks}

    def answer(self, text: PreparedText, question: Question) -> tuple[np.ndarray, int]:
        """The text's probabilities, and the label to explain."""
        probabilities = self.probabilities([text], [question.task])[question.task.name][0]
        return probabilities, int(probabilities.argmax()) if question.label is None else question.label

    def lower(self, precision: str) -> str:
        """Predict in `precision` from now on, or say why not."""
        return "only a BERT-like encoder gains from it"

    @abstractmethod
    def attribute(self, text: PreparedText, question: Question) -> Attribution:
        """Each token's part in one label's score."""

    @abstractmethod
    def parameter_count(self) -> int: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, stored: Stored) -> Self: ...
