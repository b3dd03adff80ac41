"""A trained model: raw text in, labels out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.analysis.calibration import TARGETS, Calibration
from nbhelpers.data.cleaning import clean_text
from nbhelpers.data.files.documents import MAX_CHARACTERS
from nbhelpers.errors import InputError, unknown
from nbhelpers.inference.explanation import Explanation, explain
from nbhelpers.inference.profile import Profile
from nbhelpers.models.task import Task
from nbhelpers.models.tokens import LAYERED, methods
from nbhelpers.models.view import View

Texts = Iterable[str] | str


class Model:
    """Made by `load_model`. `name` is the catalogue's, and `id` tells this trained model from any other."""

    def __init__(
        self,
        name: str,
        id: str,
        view: View,
        classifier: Any,
        tasks: Sequence[Task],
        calibrations: Sequence[Calibration],
        profile: Profile,
    ) -> None:
        self.name, self.id = name, id
        self.methods = methods(name)
        self.tasks = {task.name: "multi" if task.multilabel else "single" for task in tasks}
        self._view, self._classifier, self._profile = view, classifier, profile
        self._tasks = {task.name: task for task in tasks}
        self._calibrations = dict(zip(self.tasks, calibrations, strict=True))

    def __repr__(self) -> str:
        return f"Model({self.id!r}, tasks={self.tasks})"

    def predict_proba(self, texts: Texts) -> dict[str, pd.DataFrame]:
        """For each task, a row a text and a column a label."""
        raw, index = _listed(texts)
        _, found = self._read(raw)
        return {name: pd.DataFrame(found[name], index, task.labels) for name, task in self._tasks.items()}

    def predict(self, texts: Texts) -> pd.DataFrame:
        """For each task its label or list of labels, and the calibrated chance that this answer is right.

        A text with nothing in it gets no label and a confidence of 0.
        """
        raw, index = _listed(texts)
        return self._answers(*self._read(raw), index)

    def _answers(self, cleaned: Sequence[str], found: dict[str, np.ndarray], index: pd.Index) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        for name, task in self._tasks.items():
            answers = zip(cleaned, task.decide(found[name]), strict=True)
            columns[name] = [answer if text else [] if task.multilabel else None for text, answer in answers]
            confidence = self._calibrations[name](task.certainty(found[name]))
            columns[f"{name}_confidence"] = confidence * np.array([bool(text) for text in cleaned])
        return pd.DataFrame(columns, index)

    def explain(
        self,
        text: str,
        *,
        task: str | None = None,
        label: str | None = None,
        method: str | None = None,
        layer: int | None = None,
    ) -> Explanation:
        """A weight for each word of a raw text: by default for the top label, by the first of `methods`."""
        if task is None and len(self.tasks) > 1:
            raise InputError(f"This model has several tasks. Give task= one of: {', '.join(self.tasks)}.")
        task = next(iter(self.tasks)) if task is None else task
        method = self.methods[0] if method is None else method
        if task not in list(self.tasks):
            raise unknown("task", task, self.tasks)
        if label is not None and label not in self._tasks[task].labels:
            raise unknown("label", label, self._tasks[task].labels)
        if method not in self.methods:
            raise InputError(f"{self.name} has no method {method!r}. Choose from: {', '.join(self.methods)}.")
        if layer is not None:
            if method not in LAYERED:
                raise InputError(f"Method {method!r} takes no layer. Only these do: {', '.join(LAYERED)}.")
            if isinstance(layer, bool) or layer not in self._layers:
                raise InputError(
                    f"The layer is {layer!r}. Give a whole number from 1 to {len(self._layers)}."
                )
            layer = int(layer)
        _refuse_long([text])
        return self._explain(text, self._tasks[task], label, method, layer)

    @property
    def _layers(self) -> range:
        if "rollout" not in self.methods:
            return range(0)
        return range(1, self._classifier.networks[0].encoder.config.num_hidden_layers + 1)

    def cutoff(self, task: str, *, target: float = 0.97) -> float | None:
        """The confidence from which val showed the target accuracy; None if it never did."""
        if task not in self.tasks:
            raise unknown("task", task, self.tasks)
        if target not in TARGETS:
            raise InputError(f"The target accuracy is {target}. Give a whole percentage from 0.50 to 0.99.")
        return self._calibrations[task].cutoffs[TARGETS.index(target)]

    def _read(self, raw: Sequence[str]) -> tuple[list[str], dict[str, np.ndarray]]:
        """-> the cleaned texts, and each task's probabilities."""
        cleaned = [clean_text(text, mode=self._view.settings.cleaning) for text in raw]
        return cleaned, self._probabilities(raw, cleaned)

    def _probabilities(self, raw: Sequence[str], cleaned: Sequence[str]) -> dict[str, np.ndarray]:
        logits = self._classifier.logits([self._view(text) for text in cleaned])
        return {name: task.probabilities(logits[name]) for name, task in self._tasks.items()}

    def _explain(
        self, text: str, task: Task, label: str | None, method: str, layer: int | None
    ) -> Explanation:
        return explain(text, self.name, self._view, self._classifier, task, label, method, layer)


def _listed(texts: Texts) -> tuple[list[str], pd.Index]:
    if isinstance(texts, pd.DataFrame):
        raise InputError("Expected texts, not a table. Pass its text column, such as table['text'].")
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        texts = [texts]
    # A dict's keys become the index. pandas' own strings would refuse broken Unicode.
    series = pd.Series(texts if isinstance(texts, pd.Series | Mapping) else list(texts), dtype=object)
    _refuse_long(series)
    return ["" if blank else text for text, blank in zip(series, series.isna(), strict=True)], series.index


def _refuse_long(texts: Iterable[object]) -> None:
    for number, text in enumerate(texts, 1):
        if isinstance(text, str) and len(text) > MAX_CHARACTERS:
            raise InputError(
                f"Text {number} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
                "Shorten it, or split it into its reports."
            )
