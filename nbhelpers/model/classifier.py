"""What a trained model of any family can do."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from nbhelpers.model.task import Task
from nbhelpers.model.tokens import Attribution
from nbhelpers.model.view import PreparedText, View


class Classifier(Protocol):
    """A trained model of any family."""

    @property
    def methods(self) -> tuple[str, ...]:
        """The ways to explain it, its natural one first."""

    @property
    def layers(self) -> range:
        """The layers that an explanation can stop at; none without an encoder."""

    def probabilities(self, texts: Sequence[PreparedText], tasks: Sequence[Task]) -> dict[str, np.ndarray]:
        """For each task, (texts, labels)."""

    def attribute(
        self, text: PreparedText, task: Task, label: int | None, method: str, layer: int | None
    ) -> Attribution:
        """Each token's part in one label's score. A label of None is the top one."""

    def parameter_count(self) -> int: ...

    def save(self, folder: Path) -> None: ...

    @classmethod
    def load(
        cls, folder: Path, model: str, view: View, tasks: Sequence[Task], machine: dict[str, Any]
    ) -> Self:
        """What `save` wrote. `machine` holds the caller's machine settings."""
