"""From a request to a trained model and what it says about val and test."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbhelpers.inference.model import Model
from nbhelpers.inference.profile import Profile
from nbhelpers.models.task import Task
from nbhelpers.models.view import View
from nbhelpers.settings import LinearSettings, TermSettings
from nbhelpers.study.request import Request
from nbhelpers.training.material import Material
from nbhelpers.training.validation import calibrate, checked, tuned

SCORED = ("val", "test")


@dataclass(eq=False, repr=False)
class Fitted:
    model: Model
    history: list[dict[str, Any]]
    probabilities: dict[str, list[np.ndarray]]  # by split, then in task order
    val_scores: dict[str, float]
    read: np.ndarray  # the share of each of the study's documents that the model reads


def fit(request: Request, material: Material, *, work: Path, title: str) -> Fitted:
    tasks = [material.task(name) for name in request.tasks]
    view = material.view(request.settings)
    texts, cleaned = material.shown(view)[0], material.cleaned(request.settings.cleaning)
    read = np.array(
        [len(shown) / len(whole) if whole else 1.0 for shown, whole in zip(texts, cleaned, strict=True)]
    )
    classifier: Any
    history: list[dict[str, Any]] = []
    if isinstance(request.settings, TermSettings):
        classifier = _on_terms(request, request.settings, tasks, texts, material)
        logits = {s: list(classifier.logits([texts[r] for r in material.rows(s)]).values()) for s in SCORED}
    else:
        classifier, history, logits, share = _neural(request, tasks, view, material, work, title)
        read *= share
    probabilities = {s: [checked(t, x) for t, x in zip(tasks, logits[s], strict=True)] for s in SCORED}
    return finish(request, material, Model, classifier, probabilities, history, read)


def finish(
    request: Request,
    material: Material,
    kind: type[Model],
    classifier: Any,
    probabilities: dict[str, list[np.ndarray]],
    history: list[dict[str, Any]],
    read: np.ndarray,
) -> Fitted:
    """Add what val decides: thresholds, calibration, and the profile of a usual report."""
    tasks, calibrations, scores = [], [], {}
    for name, found in zip(request.tasks, probabilities["val"], strict=True):
        truth = material.truth(name, "val")
        task, scores[name] = tuned(material.task(name), found, truth)
        tasks.append(task)
        calibrations.append(calibrate(task, found, truth))
    view, cleaned = material.view(request.settings), material.cleaned(request.settings.cleaning)
    profile = Profile.of([cleaned[row] for row in material.rows("val")], view)
    model = kind(request.model, request.id, view, classifier, tasks, calibrations, profile)
    return Fitted(model, history, probabilities, scores, read)


def _on_terms(
    request: Request, settings: TermSettings, tasks: Sequence[Task], texts: list[str], material: Material
) -> Any:
    from nbhelpers.training.linear import fit_linear  # these import scikit-learn, which scores never need
    from nbhelpers.training.trees import fit_trees

    if isinstance(settings, LinearSettings):
        return fit_linear(request.model, settings, tasks, texts, material, request.seed)
    return fit_trees(settings, tasks, texts, material, request.seed)


def _neural(
    request: Request, tasks: Sequence[Task], view: View, material: Material, work: Path, title: str
) -> tuple[Any, list[dict[str, Any]], dict[str, list[np.ndarray]], list[float]]:
    from nbhelpers.training.machine import shared_out  # these import torch, which linear models never need
    from nbhelpers.training.neural import fit_neural

    model, ids, history = fit_neural(
        request.model, tasks, view, material, seed=request.seed, work=work, title=title
    )
    logits = {
        split: shared_out(
            lambda some: list(model.logits_of_ids(some).values()), [ids[r] for r in material.rows(split)]
        )
        for split in SCORED
    }
    read = [len(np.unique(np.concatenate(model.reader.windows(n)))) / n if n else 1.0 for n in map(len, ids)]
    return model, history, logits, read
