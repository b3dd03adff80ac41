"""Fit a user's scikit-learn estimator, once for each task, and keep only what it says of val and test."""

import time
from hashlib import sha256
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from nbhelpers.errors import InputError
from nbhelpers.model.fit import SCORED, Fit
from nbhelpers.model.study_data import StudyData
from nbhelpers.model.task import Task
from nbhelpers.model.validation import logit_scale
from nbhelpers.progress import bar
from nbhelpers.study.catalogue import own_name
from nbhelpers.study.request import Request


def fitted_request(
    estimator: Any, name: object, tasks: list[Task], data: StudyData, seed: int, settings: dict[str, Any]
) -> tuple[Request, Fit]:
    """Fitted at every call, since only its answers can tell whether a user's code has changed."""
    if isinstance(estimator, type) or not all(hasattr(estimator, name) for name in ("get_params", "predict")):
        raise InputError("Give an instance of a scikit-learn classifier, or a pipeline that ends in one.")
    if given := [key for key, value in settings.items() if value is not None]:
        raise InputError(
            f"An estimator takes no setting, such as {given[0]}. Set its own parameters instead."
        )
    name = own_name(name)
    states = {key: value for key, value in estimator.get_params().items() if key.endswith("random_state")}
    seeded = clone(estimator).set_params(**{key: seed for key, value in states.items() if value is None})
    fit = _fit_each(seeded, tasks, data, name)
    answers = [sha256(each.round(4).tobytes()).hexdigest() for each in fit.probabilities["test"]]
    return Request.of_own(name, "estimator", [task.name for task in tasks], seed, answers, bool(states)), fit


def _fit_each(template: Any, tasks: list[Task], data: StudyData, title: str) -> Fit:
    started = time.monotonic()
    raw = {split: data.documents["text"].iloc[data.rows(split)].tolist() for split in ("train", *SCORED)}
    probabilities: dict[str, list[np.ndarray]] = {split: [] for split in SCORED}
    for task in bar(tasks, title):
        truth = data.truth(task.name, "train")
        rows = [row for row, value in enumerate(truth) if value is not None]
        if task.multilabel or len(task.labels) > 1:
            estimator = _fitted(
                clone(template), task, [raw["train"][r] for r in rows], [truth[r] for r in rows]
            )
            found = _probabilities(estimator, task, raw, data.truth(task.name, "val"))
        else:  # most estimators refuse a single class
            found = {split: np.ones((len(raw[split]), 1)) for split in SCORED}
        for split in SCORED:
            probabilities[split].append(found[split].astype(np.float32))
    read = np.ones(len(data.documents))
    seconds = time.monotonic() - started
    return Fit(None, tasks, probabilities, read, resolved={"cleaning": None}, seconds=seconds)


def _for_label_sets(estimator: Any) -> Any:
    """Only a pipeline's last step is repeated for each label, so that the texts are vectorised once."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return estimator.set_params(**{name: _for_label_sets(last)})
    tags = get_tags(estimator)
    able = tags.target_tags.multi_output or (tags.classifier_tags and tags.classifier_tags.multi_label)
    return estimator if able or isinstance(estimator, OneVsRestClassifier) else OneVsRestClassifier(estimator)


def _fitted(estimator: Any, task: Task, texts: list[str], truth: list[Any]) -> Any:
    try:
        if task.multilabel:
            return _for_label_sets(estimator).fit(texts, task.matrix(truth).toarray().astype(int))
        return estimator.fit(texts, np.array(truth))
    except ValueError as error:  # the message is dropped, since it can quote a report
        if not any(text[:40] in str(error) or repr(text)[1:40] in str(error) for text in texts[:3]):
            raise
        raise InputError(
            "The estimator is given raw texts, and could not read them. Put a vectoriser before it, as in "
            "make_pipeline(TfidfVectorizer(), LogisticRegression())."
        ) from None


def _probabilities(
    estimator: Any, task: Task, raw: dict[str, list[str]], val_truth: list[Any]
) -> dict[str, np.ndarray]:
    """Its own if it has any; else from its margins, scaled on val; else 1 for its answer."""
    method = next(
        name for name in ("predict_proba", "decision_function", "predict") if hasattr(estimator, name)
    )
    found = {split: _by_label(estimator, method, task, raw[split]) for split in SCORED}
    if method != "decision_function":
        return found
    slope, shift = logit_scale(task, found["val"], val_truth)
    return {split: task.probabilities(slope * margins + shift) for split, margins in found.items()}


def _by_label(estimator: Any, method: str, task: Task, texts: list[str]) -> np.ndarray:
    """scikit-learn's several shapes of answer as (documents, labels)."""
    predicted = getattr(estimator, method)(texts)
    if task.multilabel:
        if method == "predict_proba" and isinstance(predicted, list):  # an array a label; its last class is 1
            return np.column_stack([each[:, -1] for each in predicted])
        return np.reshape(predicted, (len(texts), -1))[:, -len(task.labels) :]
    if method == "predict":
        return task.matrix(list(predicted)).toarray()
    if predicted.ndim == 1:  # two classes share one margin
        predicted = np.column_stack([-predicted, predicted])
    return predicted[:, np.argsort(estimator.classes_)]
