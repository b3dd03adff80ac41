"""What a family's fitter is given and gives back, and what val then decides for every family alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nbhelpers.analysis.calibration import Calibration
from nbhelpers.inference.model import Model
from nbhelpers.inference.profile import Profile
from nbhelpers.models.family import Classifier
from nbhelpers.models.task import Task
from nbhelpers.models.view import View
from nbhelpers.training.material import Material
from nbhelpers.training.validation import calibrate, checked, tuned

SCORED = ("val", "test")


@dataclass(frozen=True, eq=False, repr=False)
class Assignment:
    """`work` is a folder for checkpoints, `title` the run's name, and `own` a user's estimator or answers."""

    model: str
    seed: int
    settings: Any  # of the family's own class
    tasks: list[Task]
    material: Material
    work: Path
    title: str
    own: Any = None

    @cached_property
    def view(self) -> View:
        return self.material.view(self.settings)

    @cached_property
    def shown(self) -> list[str]:
        return self.material.shown(self.view)[0]

    def texts(self, split: str) -> list[str]:
        """A split's texts as the model is shown them."""
        return [self.shown[row] for row in self.material.rows(split)]

    def share_shown(self) -> np.ndarray:
        pairs = zip(self.shown, self.material.cleaned(self.settings.cleaning), strict=True)
        return np.array([len(shown) / len(whole) if whole else 1.0 for shown, whole in pairs])

    def probabilities(self, logits: dict[str, Sequence[np.ndarray]]) -> dict[str, list[np.ndarray]]:
        return {split: list(map(checked, self.tasks, each)) for split, each in logits.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitter's result.

    classifier: None where the run keeps predictions only.
    probabilities: by split, then in the order of `tasks`. Outside answers may lack val.
    read: the share of each of the study's documents that the model reads.
    resolved: settings that only the fitting decides.
    seconds: training time that is not on this job's clock, such as its members'.
    remark: words that follow the seconds in the log.
    """

    classifier: Classifier | None
    tasks: list[Task]
    probabilities: dict[str, list[np.ndarray]]
    read: np.ndarray
    history: list[dict[str, Any]] = field(default_factory=list)
    resolved: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    remark: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Judged:
    """A fit with its thresholds, calibrations and scores, all from val."""

    fit: Fit
    tasks: dict[str, Task]
    calibrations: dict[str, Calibration]
    val_scores: dict[str, float]
    model: Model | None


def judge(fit: Fit, assignment: Assignment, *, id: str, family: str) -> Judged:
    material, tasks = assignment.material, {task.name: task for task in fit.tasks}
    calibrations, scores, model = {}, dict.fromkeys(tasks, np.nan), None
    for name, found in zip(tasks, fit.probabilities.get("val", ()), strict=False):
        truth = material.truth(name, "val")
        tasks[name], scores[name] = tuned(tasks[name], found, truth)
        calibrations[name] = calibrate(tasks[name], found, truth)
    if fit.classifier is not None:
        cleaned = material.cleaned(assignment.settings.cleaning)
        profile = Profile.of([cleaned[row] for row in material.rows("val")], assignment.view)
        model = Model(
            assignment.model, id, family, assignment.view, fit.classifier, tasks, calibrations, profile
        )
    return Judged(fit, tasks, calibrations, scores, model)
