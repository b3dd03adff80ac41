"""What a family's fitter is given and gives back, and what val then decides for every family alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nbhelpers.analysis.calibration import Calibration
from nbhelpers.analysis.predictions import headline
from nbhelpers.data.statements import usual_statements
from nbhelpers.errors import InputError
from nbhelpers.model.classifier import Classifier
from nbhelpers.model.doubts import Doubts, blank_weights
from nbhelpers.model.model import Model, facility_key
from nbhelpers.model.novelty import NoveltyDetector, Profile, WordCounts
from nbhelpers.model.study_data import StudyData, labels_of, predictions
from nbhelpers.model.task import Task
from nbhelpers.model.validation import outcomes, tuned
from nbhelpers.model.view import View

SCORED = ("val", "test")


@dataclass(frozen=True, eq=False, repr=False)
class FitJob:
    """`work` is a folder for checkpoints, and `title` the run's name."""

    model: str
    seed: int
    settings: Any  # of the family's own class
    tasks: list[Task]
    data: StudyData
    work: Path
    title: str

    @cached_property
    def view(self) -> View:
        return self.data.view(self.settings)

    @cached_property
    def shown(self) -> list[str]:
        return self.data.shown(self.view)[0]

    def texts(self, split: str) -> list[str]:
        """A split's texts as the model is shown them."""
        return [self.shown[row] for row in self.data.rows(split)]

    def share_shown(self) -> np.ndarray:
        pairs = zip(self.shown, self.data.cleaned(self.settings), strict=True)
        return np.array([len(shown) / len(whole) if whole else 1.0 for shown, whole in pairs])

    def fitted(self, model: Classifier, val: Sequence[np.ndarray], **rest: Any) -> "Fit":
        """For a model that reads all it is shown. `val` holds each task's logits there."""
        logits = {"val": val, "test": model.logits(self.texts("test")).values()}
        found = {split: list(map(Task.probabilities, self.tasks, each)) for split, each in logits.items()}
        return Fit(model, self.tasks, found, self.share_shown(), **rest)


@dataclass(frozen=True, eq=False, repr=False)
class HeldOut:
    """Probabilities, by task, for some of the study's rows, each from a model that never saw its patient.

    new: the same from models that never saw its hospital either.
    """

    rows: np.ndarray
    known: list[np.ndarray]
    new: list[np.ndarray] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitter's result.

    classifier: None where the run keeps predictions only.
    probabilities: by split, then in the order of `tasks`. Outside answers may lack val.
    read: the share of each of the study's documents that the model reads.
    resolved: settings that only the fitting decides.
    seconds: training time that is not on this job's clock, such as its members'.
    out_of_fold: from a fitter that learns from val too. It then stands in for val, except in the scores.
    calibrations, val_scores, model: added by `calibrate`, which also tunes the tasks' thresholds.
    """

    classifier: Classifier | None
    tasks: list[Task]
    probabilities: dict[str, list[np.ndarray]]
    read: np.ndarray
    history: list[dict[str, Any]] = field(default_factory=list)
    resolved: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    out_of_fold: HeldOut | None = None
    calibrations: dict[str, Calibration] = field(default_factory=dict)
    val_scores: dict[str, float] = field(default_factory=dict)
    model: Model | None = None


def calibrate(fit: Fit, job: FitJob, *, family: str, synthetic: bool) -> Fit:
    if not all(np.isfinite(each).all() for split in fit.probabilities.values() for each in split):
        raise InputError("Training diverged: the model's outputs are not finite. Lower the learning_rate.")
    data = job.data
    tasks = {task.name: task for task in fit.tasks}
    val = fit.probabilities.get("val", [])
    held = fit.out_of_fold or HeldOut(data.rows("val"), val)
    calibrations = {}
    scores = dict.fromkeys(tasks, np.nan)
    for number, (name, found) in enumerate(zip(tasks, held.known, strict=False)):
        truth = labels_of(data.counted(name).mask(data.checked).iloc[held.rows])
        patients = data.documents["patient"].iloc[held.rows]
        tasks[name] = task = tuned(tasks[name], found, truth)[0]
        scores[name] = headline(predictions(task, val[number], data.truth(name, "val")))
        calibrations[name] = Calibration.fit(outcomes(task, found, truth, patients))
        if held.new:
            at_new_hospitals = outcomes(task, held.new[number], truth, patients)
            calibrations[name] = calibrations[name].with_new_hospitals(at_new_hospitals)
    fit = replace(fit, tasks=list(tasks.values()), calibrations=calibrations, val_scores=scores)
    if fit.classifier is None:
        return fit

    cleaned = data.cleaned(job.settings)
    val_words = WordCounts.of([cleaned[row] for row in data.rows("val")], job.view)
    learnt = held.rows if fit.out_of_fold else data.rows("train")
    hospitals = data.facilities[learnt] if held.new and data.facilities is not None else []
    model = Model(
        name=job.model,
        id="",
        family=family,
        view=job.view,
        classifier=fit.classifier,
        specs=tasks,
        calibrations=calibrations,
        profile=Profile.of(val_words.lengths, val_words.rare),
        doubt_rules=_doubts(fit, job, learnt, val_words),
        facilities=sorted(set(map(facility_key, hospitals)) - {""}),
        synthetic=synthetic,
    )
    return replace(fit, model=model)


def _doubts(fit: Fit, job: FitJob, learnt: np.ndarray, val_words: WordCounts) -> Doubts:
    data = job.data
    cleaned = data.cleaned(job.settings)
    train, val = data.rows("train"), data.rows("val")
    train_words = WordCounts.of([cleaned[row] for row in train], job.view)
    answers = {number: found.argmax(1) for number, found in enumerate(fit.probabilities["val"])}
    single = {number: task for number, task in enumerate(fit.tasks) if not task.multilabel}
    truth = {number: task.matrix(labels_of(data.documents[task.name])) for number, task in single.items()}
    classes, all_classes = ({number: y[rows] for number, y in truth.items()} for rows in (train, learnt))
    novelty = NoveltyDetector.fit(train_words, classes, val_words, answers, all_classes)

    by_words = {}
    whole = np.flatnonzero(~data.checked[train])  # a coder who corrects one task leaves the others blank
    for number, task in enumerate(fit.tasks):
        labelled = data.documents[task.name].notna().to_numpy()
        weights = blank_weights(
            train_words.present[whole], labelled[train[whole]], val_words.present, labelled[val]
        )
        if weights is not None:
            by_words[number] = weights
    expects_cancer, amendments_rare = usual_statements(train_words.texts)
    trained = np.unique(data.hashes[np.concatenate([train, val])])
    return Doubts(novelty, expects_cancer, amendments_rare, trained, blank_words=by_words)
