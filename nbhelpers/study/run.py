"""A run folder: one trained model, its learning curves and its saved predictions."""

import filecmp
import os
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import safe_open
from safetensors.numpy import save_file

from nbhelpers.analysis.calibration import Calibration
from nbhelpers.analysis.predictions import Predictions
from nbhelpers.errors import InputError, unknown
from nbhelpers.inference.ensemble import Blend
from nbhelpers.inference.folder import file_names, save_model
from nbhelpers.models.task import Task
from nbhelpers.storage import read_record, reading, staged, write_record
from nbhelpers.study.request import Request
from nbhelpers.training.fit import SCORED, Fitted
from nbhelpers.training.material import Material, labels_of, predictions

_HISTORY = ["part", "epoch", "loss", "val_score", "seconds"]


class Run:
    """Made by `Study.train`. docs/api.md lists its attributes."""

    def __init__(self, path: Path) -> None:
        record = read_record(path / "run.json")
        self.path = path
        with reading(path / "run.json"):
            self._request = request = Request.restore(record["request"])
            self.name: str = record["name"]
            self.corpus: str = record["corpus"]
            self.settings: dict[str, Any] = request.settings.model_dump(mode="json") | record["resolved"]
            self.seconds: float = record["seconds"]
            self.parameters: int = record["parameters"]
            self.val_scores = {task: np.nan if s is None else s for task, s in record["val_scores"].items()}
        self.model, self.tasks, self.seed = request.model, request.tasks, request.seed
        self.encoder: str = self.settings["encoder"]
        if Path(self.encoder).is_absolute():
            self.encoder = Path(self.encoder).name

    def __repr__(self) -> str:
        return f"Run({self.name!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)

    @property
    def scratch(self) -> bool:
        return (self.path / "scratch").exists()

    @property
    def val_score(self) -> float:
        """The mean over tasks of accuracy or micro-F1 on val: what training and search maximise."""
        return float(pd.Series(self.val_scores).mean())

    @property
    def thresholds(self) -> dict[str, float]:
        """For each multilabel task, the probability from which a label is predicted, tuned on val."""
        return {task["name"]: task["threshold"] for task in self._model["tasks"] if task["multilabel"]}

    @property
    def history(self) -> pd.DataFrame:
        return pd.read_parquet(self.path / "history.parquet")

    def predictions(self, split: str = "test") -> pd.DataFrame:
        """A row a document: id, the share that was read, and each task's answer, confidence and truth."""
        saved = self._documents(split)
        table = saved[["id", "share_read"]].copy()
        for number, name in enumerate(self.tasks):
            task, probabilities = self._task(name), self._probabilities(name, split)
            calibration = Calibration(**self._model["calibrations"][number])
            table[name] = task.decide(probabilities)
            table[f"{name}_confidence"] = calibration(task.certainty(probabilities))
            table[f"{name}_truth"] = labels_of(saved[f"truth-{number}"])
        return table

    def probabilities(self, task: str, split: str = "test") -> pd.DataFrame:
        """A row a document, by id, and a column a label."""
        ids = pd.Index(self._documents(split)["id"])
        return pd.DataFrame(self._probabilities(task, split), ids, self._task(task).labels)

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Copy the model, without any document's predictions, to a folder of its own."""
        target, source = Path(path).expanduser().absolute(), self.path / "model"
        if target.is_file() or (target.is_dir() and any(target.iterdir())):
            if all(_same_bytes(source / name, target / name) for name in file_names(source)):
                return Path(path).expanduser()
            raise InputError(
                f"{path} already holds something else. Export to a new folder, or delete that one."
            )
        with staged(target) as draft:
            shutil.copytree(source, draft)
            if target.is_dir():
                target.rmdir()  # Windows will not rename over an empty folder
        return Path(path).expanduser()

    def _scored(self, name: str, split: str, ids: Any = None) -> Predictions:
        saved = self._documents(split)
        rows = np.arange(len(saved)) if ids is None else np.flatnonzero(saved["id"].isin(ids))
        truth = labels_of(saved[f"truth-{self.tasks.index(name)}"].iloc[rows])
        return predictions(
            self._task(name), self._probabilities(name, split)[rows], truth, saved["patient"].iloc[rows]
        )

    @cached_property
    def _model(self) -> dict[str, Any]:
        return read_record(self.path / "model" / "model.json")

    def _task(self, name: str) -> Task:
        if name not in self.tasks:
            raise unknown("task", name, self.tasks)
        return Task(**self._model["tasks"][self.tasks.index(name)])

    def _documents(self, split: str) -> pd.DataFrame:
        if split not in SCORED:
            raise unknown("split", split, SCORED)
        return pd.read_parquet(self.path / f"{split}.parquet")

    def _probabilities(self, name: str, split: str) -> np.ndarray:
        with safe_open(self.path / f"{split}.safetensors", "numpy") as saved:
            return saved.get_tensor(str(self.tasks.index(self._task(name).name)))


def write_run(folder: Path, request: Request, fitted: Fitted, material: Material, **facts: Any) -> None:
    """Tasks go by number within files, since a user's task name may be anything."""
    save_model(fitted.model, folder / "model")
    pd.DataFrame(fitted.history, columns=_HISTORY).to_parquet(folder / "history.parquet")
    for split in SCORED:
        rows = material.rows(split)
        saved = material.documents.iloc[rows][["id", "patient"]].assign(share_read=fitted.read[rows])
        for number, task in enumerate(request.tasks):
            saved[f"truth-{number}"] = material.truth(task, split)
        saved.to_parquet(folder / f"{split}.parquet", index=False)
        arrays = {
            str(number): np.ascontiguousarray(p) for number, p in enumerate(fitted.probabilities[split])
        }
        save_file(arrays, folder / f"{split}.safetensors")
    pieces, classifier = fitted.model._view.pieces, fitted.model._classifier
    resolved: dict[str, Any] = {"lowercase": pieces.lowercase} if pieces else {}
    if hasattr(request.settings, "window"):
        resolved["window"] = classifier.reader.size
    if isinstance(classifier, Blend):
        ids = [member.id for member in classifier.members]
        resolved["weights"] = {t: dict(zip(ids, w, strict=True)) for t, w in classifier.weights.items()}
    scores = {task: None if np.isnan(score) else score for task, score in fitted.val_scores.items()}
    record = {"request": request.record(), "resolved": resolved, "val_scores": scores}
    write_record(folder / "run.json", {**facts, **record, "parameters": classifier.parameter_count()})


def _same_bytes(first: Path, second: Path) -> bool:
    return second.is_file() and filecmp.cmp(first, second, shallow=False)
