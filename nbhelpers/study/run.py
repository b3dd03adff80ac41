"""A run folder: one trained model, its learning curves and its saved predictions."""

import os
import re
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import safe_open
from safetensors.numpy import save_file

from nbhelpers import migrate
from nbhelpers.analysis.calibration import Calibration
from nbhelpers.analysis.predictions import Predictions
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.model.fit import SCORED, Fit
from nbhelpers.model.study_data import StudyData, labels_of, predictions
from nbhelpers.model.task import Task
from nbhelpers.model.validation import outcomes
from nbhelpers.progress import log_once
from nbhelpers.storage import StrPath, file_digest, folder_digests, read_record, reading, staged, write_record
from nbhelpers.study import model_folder
from nbhelpers.study.catalogue import CATALOGUE, FAMILIES
from nbhelpers.study.request import Request

_HISTORY = ["part", "epoch", "loss", "val_score", "val_loss", "seconds"]
CLOSED = "your account may not read it. Its owner can open it to the group with chmod -R g+rwX."


class Run:
    """One model, trained once. Made by `Study.train`.

    Attributes:
        name: The model, and what sets this run apart from the preset: "cnn (filters=100, seed=1)".
        model, encoder, tasks, seed, settings, scratch, path, corpus: As it was asked for. An ensemble's
            `settings["weights"]` has each task's weights.
        splits: Those that it has answers for.
        history: part, epoch, loss, val_score, val_loss, seconds; empty for a model without epochs.
        val_scores: Each task's accuracy or micro-F1 on val.
        seconds, parameters: The training time (an ensemble's is its members'), and the size.
        trained: The local date and time at which it was finished; None if its release did not record that.
    """

    def __init__(self, path: Path) -> None:
        record = read_record(path / "run.json")
        self.path = path
        with reading(path / "run.json"):
            record = migrate.run_record(record)
            self.request = request = Request.restore(record["request"])
            self.name: str = record["name"]
            self.corpus: str = record["corpus"]
            self.settings: dict[str, Any] = request.settings.model_dump(mode="json") | record["resolved"]
            self.seconds: float = record["seconds"]
            self.trained: str | None = record["trained"]
            self.parameters: int = record["parameters"]
            self.val_scores = {task: np.nan if s is None else s for task, s in record["val_scores"].items()}
            self.splits: list[str] = record["splits"]
            self._unchecked: dict[str, str] = record["files"]
        self._answers = migrate.answers_record(record["answers"]) if "answers" in record else None
        self._copies_counted = record.get("copies_counted", False)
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
    def method(self) -> str:
        """Its name without the seed: what runs that differ only in their seed have in common."""
        return re.sub(r" \(seed=\d+\)|, seed=\d+|seed=\d+, ", "", self.name)

    @property
    def method_id(self) -> str:
        """What identifies its method: runs that share this differ only in their seed, and can be pooled."""
        return self.request.method_id

    @property
    def has_luck(self) -> bool:
        """Whether another seed would give another model."""
        if self.request.has_luck is not None:
            return self.request.has_luck
        members = [
            model_folder.model_record(each, check_files=False) for each in self.path.glob("model/member-*/")
        ]
        families = [self.request.family, *(member["family"] for member in members)]
        return any(FAMILIES[family].has_luck for family in families)

    @property
    def scratch(self) -> bool:
        return (self.path / "scratch").exists()

    @property
    def loadable(self) -> bool:
        """False for a run of predictions only, and for one whose head is not registered in this process."""
        return not self._answers and self.model in CATALOGUE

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
        with reading(self.path / "history.parquet"):
            return pd.read_parquet(self._whole("history.parquet"))

    def predictions(self, split: str = "test") -> pd.DataFrame:
        """Give the saved answers for a split.

        Args:
            split: "test" or "val".

        Returns:
            A row a document: id, share_read, and for each task <task>, <task>_confidence and <task>_truth.

        Example:
            >>> run.predictions().query("site != site_truth")
        """
        saved = self.documents(split)
        calibrations = self._model["calibrations"]
        table = saved[["id", "share_read"]].copy()
        for number, name in enumerate(self.tasks):
            task = self.task(name)
            probabilities = self.array(name, split)
            table[name] = task.decide(probabilities)
            certainty = task.certainty(probabilities)
            table[f"{name}_confidence"] = (
                Calibration(**calibrations[number])(certainty) if calibrations else np.nan
            )
            table[f"{name}_truth"] = labels_of(saved[f"truth-{number}"])
        return table

    def probabilities(self, task: str, split: str = "test") -> pd.DataFrame:
        """Give a task's saved probabilities.

        Args:
            task: Its name.
            split: "test" or "val".

        Returns:
            A row a document, by id, and a column a label.

        Example:
            >>> run.probabilities("site").max(axis=1)
        """
        ids = pd.Index(self.documents(split)["id"])
        return pd.DataFrame(self.array(task, split), ids, self.task(task).labels)

    def export(self, path: StrPath) -> Path:
        """Write the model to a folder that needs no corpus, encoder or network, and holds no predictions.

        Args:
            path: A new or empty folder, or one that holds this very model.

        Returns:
            That folder.

        Example:
            >>> model = nb.load_model(run.export("models/mine"))
        """
        # Loaded and saved, not copied: that refuses a damaged one, and writes today's format.
        return model_folder.export_model(model_folder.load_model(self.path), path)

    def recalibrate(self) -> bool:
        """Give valid cut-offs, from its saved val predictions, to a model whose own are withheld.

        `Model.notices` says when they are. Its answers, confidences and id stay as they were.

        Returns:
            False if its cut-offs were valid already.

        Example:
            >>> if run.recalibrate():
            ...     run.export("models/recalibrated")
        """
        if (
            self._answers
            or not model_folder.certified_record(self.path / "model", check_files=False)["uncertified"]
        ):
            return False
        saved = self.documents("val")
        renewed = []
        for number, (name, stored) in enumerate(zip(self.tasks, self._model["calibrations"], strict=True)):
            truth = labels_of(saved[f"truth-{number}"])
            found = outcomes(self.task(name), self.array(name, "val"), truth, saved["patient"])
            calibration = Calibration(**stored).certified(found)
            if calibration.new_cutoffs:  # val alone says nothing of a new hospital
                calibration = replace(calibration, new_cutoffs=[None] * len(calibration.cutoffs))
            renewed.append(asdict(calibration))
        with staged(self.path / model_folder.RECALIBRATED) as draft:
            model_folder.write_checked(draft, {"calibrations": renewed})
        return True

    def rename(self, name: str) -> None:
        with staged(self.path / "run.json") as draft:
            write_record(draft, read_record(self.path / "run.json") | {"name": name})
        self.name = name

    def scored(self, name: str, split: str, ids: Any = None) -> Predictions:
        """A task's labelled documents, or those among `ids`, ready for the metrics."""
        saved = self.documents(split)
        rows = np.arange(len(saved)) if ids is None else np.flatnonzero(saved["id"].isin(ids))
        truth = labels_of(saved[f"truth-{self.tasks.index(name)}"].iloc[rows])
        return predictions(self.task(name), self.array(name, split)[rows], truth, saved["patient"].iloc[rows])

    def task(self, name: str) -> Task:
        """A task with this run's labels and threshold."""
        refuse_unknown("task", [name], self.tasks)
        return Task(**self._model["tasks"][self.tasks.index(name)])

    def documents(self, split: str) -> pd.DataFrame:
        """A split's saved rows: id, patient, share_read, and truth-<task number>."""
        refuse_unknown("split", [split], SCORED)
        if split not in self.splits:
            raise InputError(f"{self.name} has no answers for the {split} split. Leave it out, or use test.")
        with reading(self.path / f"{split}.parquet"):
            saved = pd.read_parquet(self._whole(f"{split}.parquet"))
        if self._copies_counted:
            for number, task in enumerate(self.tasks):
                copies = saved["id"].isin(migrate.copies_in(self.path, task))
                saved[f"truth-{number}"] = saved[f"truth-{number}"].mask(copies)
        return saved

    def array(self, name: str, split: str) -> np.ndarray:
        """A task's probabilities, (documents, labels)."""
        key = str(self.tasks.index(self.task(name).name))
        file = f"{split}.safetensors"
        with reading(self.path / file), safe_open(self._whole(file), "numpy") as saved:
            return saved.get_tensor(key)

    def verify(self) -> None:
        """Raise an InputError that names the first file that is missing or damaged."""
        if not self._answers:
            model_folder.model_record(self.path / "model", check_files=True)
        self.history  # noqa: B018 (reading is the check)
        for split in self.splits:
            self.documents(split)
            self.array(self.tasks[-1], split)

    @cached_property
    def _model(self) -> dict[str, Any]:
        return self._answers or model_folder.model_record(self.path / "model", check_files=False)

    def _whole(self, name: str) -> Path:
        """A file's path, once its sum has been checked."""
        if name in self._unchecked and file_digest(self.path / name) != self._unchecked[name]:
            raise ValueError(name)
        self._unchecked.pop(name, None)
        return self.path / name


def finished_runs(study: Path) -> list[Run]:
    """A run that cannot be opened is named and left out, so that the others work."""
    runs: dict[str, Run] = {}
    # Shortest first: a sync client's conflict copy has a longer name, and is the same run.
    for folder in sorted(study.glob("runs/[!.]*/"), key=lambda folder: (len(folder.name), folder.name)):
        try:
            run = Run(folder)
            runs.setdefault(run.request.id, run)
        except (InputError, PermissionError) as error:
            fault = str(error).replace(f"{folder}{os.sep}", "") if isinstance(error, InputError) else CLOSED
            log_once(f"Run {folder.name} is set aside: {fault}", about=folder)
    return sorted(runs.values(), key=lambda run: run.path)


def write_run(folder: Path, request: Request, fit: Fit, data: StudyData, **facts: Any) -> None:
    """Tasks go by number within files, since a user's task name may be anything."""
    model = fit.model
    folder.mkdir()
    pd.DataFrame(fit.history, columns=_HISTORY).to_parquet(folder / "history.parquet")
    for split, probabilities in fit.probabilities.items():
        rows = data.rows(split)
        saved = data.documents.iloc[rows][["id", "patient"]].assign(share_read=fit.read[rows])
        for number, task in enumerate(request.tasks):
            saved[f"truth-{number}"] = data.truth(task, split)
        saved.to_parquet(folder / f"{split}.parquet", index=False)
        arrays = {str(number): np.ascontiguousarray(each) for number, each in enumerate(probabilities)}
        save_file(arrays, folder / f"{split}.safetensors")
    pieces = model.view.pieces if model else None
    record = {
        "request": request.record(),
        "resolved": fit.resolved | ({"lowercase": pieces.lowercase} if pieces else {}),
        "val_scores": {task: None if np.isnan(score) else score for task, score in fit.val_scores.items()},
        "parameters": model.classifier.parameter_count() if model else 0,
        "splits": list(fit.probabilities),
        "files": folder_digests(folder),
    }
    if model:
        model_folder.save_model(model, folder / "model")
    else:  # what model.json would hold
        calibrations = list(map(asdict, fit.calibrations.values()))
        record["answers"] = {"tasks": list(map(asdict, fit.tasks)), "calibrations": calibrations}
    write_record(folder / "run.json", facts | record)
