"""The interface between a family of models and everything else, and the table of families."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol, Self

import numpy as np

from nbhelpers import settings as config
from nbhelpers.models.task import Task
from nbhelpers.models.tokens import Weighing
from nbhelpers.models.view import Reading, View


class Classifier(Protocol):
    """A trained model of any family."""

    @property
    def methods(self) -> tuple[str, ...]:
        """The ways to explain it, its natural one first."""

    @property
    def layers(self) -> range:
        """The layers that an explanation can stop at; none without an encoder."""

    def probabilities(self, texts: Sequence[Reading], tasks: Sequence[Task]) -> dict[str, np.ndarray]:
        """For each task, (texts, labels)."""

    def weigh(self, text: Reading, task: Task, label: int | None, method: str, layer: int | None) -> Weighing:
        """Each token's part in one label's score. A label of None is the top one."""

    def parameter_count(self) -> int: ...

    def save(self, folder: Path) -> None: ...

    @classmethod
    def load(
        cls, folder: Path, model: str, view: View, tasks: Sequence[Task], machine: dict[str, Any]
    ) -> Self:
        """What `save` wrote. `machine` holds the caller's machine settings."""


@dataclass(frozen=True)
class Family:
    """Its code is named, not imported, so that scores and the linear models never wait for torch.

    fitter: a function from `training.fit.Assignment` to `training.fit.Fit`.
    classifier: a `Classifier` class; empty where a run keeps predictions only.
    """

    settings: type[config.Settings]
    fitter: str
    classifier: str = ""

    def fit(self, assignment: Any) -> Any:
        return resolve_name(f"nbhelpers.{self.fitter}")(assignment)

    def load(
        self, folder: Path, model: str, view: View, tasks: Sequence[Task], machine: dict[str, Any]
    ) -> Classifier:
        return resolve_name(f"nbhelpers.{self.classifier}").load(folder, model, view, tasks, machine)


_NEURAL = "training.neural:fit", "models.neural.model:NeuralModel"
FAMILIES = {
    "bert": Family(config.BertSettings, *_NEURAL),
    "cnn": Family(config.CnnSettings, *_NEURAL),
    "hisan": Family(config.HisanSettings, *_NEURAL),
    "linear": Family(config.LinearSettings, "training.linear:fit", "models.terms.linear:LinearModel"),
    "trees": Family(config.TermSettings, "training.trees:fit", "models.terms.trees:TreeModel"),
    "autocoder": Family(config.TermSettings, "training.autocoder:fit", "models.terms.autocoder:Autocoder"),
    "ensemble": Family(config.EnsembleSettings, "study.blending:fit", "inference.ensemble:Blend"),
    "estimator": Family(config.Settings, "training.estimator:fit"),
    "answers": Family(config.Settings, "study.answers:fit"),
}
