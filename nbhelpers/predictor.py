"""A trained model: raw text in, labels out. Its folder needs no corpus, base encoder or network."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers import settings as config
from nbhelpers.analysis.calibration import TARGETS, Calibration
from nbhelpers.data.cleaning import clean_text
from nbhelpers.data.documents import MAX_CHARACTERS
from nbhelpers.errors import InputError, unknown
from nbhelpers.explanation import Explanation, explain
from nbhelpers.models.linear import LinearModel
from nbhelpers.models.profile import Profile
from nbhelpers.models.task import Task
from nbhelpers.models.tokens import LAYERED, methods
from nbhelpers.models.view import View
from nbhelpers.storage import digest, file_digest, read_record, write_record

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
        cleaned, index = self._clean(texts)
        found = self._probabilities(cleaned)
        return {name: pd.DataFrame(found[name], index, task.labels) for name, task in self._tasks.items()}

    def predict(self, texts: Texts) -> pd.DataFrame:
        """For each task its label or list of labels, and the calibrated chance that this answer is right.

        A text with nothing in it gets no label and a confidence of 0.
        """
        cleaned, index = self._clean(texts)
        return self._answers(cleaned, self._probabilities(cleaned), index)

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
        return explain(text, self.name, self._view, self._classifier, self._tasks[task], label, method, layer)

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

    def _clean(self, texts: Texts) -> tuple[list[str], pd.Index]:
        if isinstance(texts, pd.DataFrame):
            raise InputError("Expected texts, not a table. Pass its text column, such as table['text'].")
        if isinstance(texts, str) or not isinstance(texts, Iterable):
            texts = [texts]
        # A dict's keys become the index. pandas' own strings would refuse broken Unicode.
        series = pd.Series(texts if isinstance(texts, pd.Series | Mapping) else list(texts), dtype=object)
        _refuse_long(series)
        mode = self._view.settings.cleaning
        blanks = series.isna()
        return [
            "" if blank else clean_text(t, mode=mode) for t, blank in zip(series, blanks, strict=True)
        ], series.index

    def _probabilities(self, cleaned: Sequence[str]) -> dict[str, np.ndarray]:
        logits = self._classifier.logits([self._view(text) for text in cleaned])
        return {name: task.probabilities(logits[name]) for name, task in self._tasks.items()}


def _refuse_long(texts: Iterable[object]) -> None:
    for number, text in enumerate(texts, 1):
        if isinstance(text, str) and len(text) > MAX_CHARACTERS:
            raise InputError(
                f"Text {number} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
                "Shorten it, or split it into its reports."
            )


def save_model(model: Model, folder: Path) -> None:
    folder.mkdir(parents=True)
    model._view.save(folder)
    model._classifier.save(folder)
    settings = config.identity(model._view.settings)
    # Where the encoder or the vectors lay is no business of whoever is given the model.
    settings |= {key: Path(settings[key]).name for key in ("encoder", "word_vectors") if key in settings}
    record = {
        "model": model.name,
        "id": model.id,
        "settings": settings,
        "tasks": [asdict(task) for task in model._tasks.values()],
        "calibrations": [asdict(calibration) for calibration in model._calibrations.values()],
        "profile": asdict(model._profile),
        "files": {file.name: file_digest(file) for file in sorted(folder.iterdir())},
    }
    write_record(folder / "model.json", record | {"checksum": digest(record)})


def load_model(path: str | os.PathLike[str], **machine: Any) -> Model:
    """Load an exported model or a run folder. `machine` takes device, precision and tokens_per_pass."""
    folder = Path(path).expanduser()
    if (folder / "run.json").is_file():
        folder /= "model"
    if not (folder / "model.json").is_file():
        raise InputError(
            f"{path} is not a model folder: it has no model.json. Give a run's or an exported one."
        )
    for name in machine.keys() - config.MACHINE:
        raise unknown("machine setting", name, sorted(config.MACHINE))
    config.check(machine)
    record = read_record(folder / "model.json")
    if record.pop("checksum", None) != digest(record):
        raise InputError(f"{folder / 'model.json'} is damaged. Copy or export the model again.")
    for name, checksum in record["files"].items():
        if not (folder / name).is_file() or file_digest(folder / name) != checksum:
            raise InputError(f"{folder / name} is missing or damaged. Copy or export the model again.")
    return _restore(folder, record, {name: value for name, value in machine.items() if value is not None})


def _restore(folder: Path, record: dict[str, Any], machine: dict[str, Any]) -> Model:
    settings = config.restore(record["model"], record["settings"] | machine)
    view, tasks = View.load(folder, settings), {t["name"]: Task(**t) for t in record["tasks"]}
    classifier: Any
    if isinstance(settings, config.NeuralSettings):
        from nbhelpers.models.network import NeuralModel

        classifier = NeuralModel.load(folder, record["model"], settings, tasks, view.pieces)
    else:
        classifier = LinearModel.load(folder, settings.cleaning, list(tasks))
    calibrations = [Calibration(**calibration) for calibration in record["calibrations"]]
    profile = Profile(**record["profile"])
    return Model(record["model"], record["id"], view, classifier, list(tasks.values()), calibrations, profile)
