"""Tables of scores and differences over several runs, from their saved predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from nbhelpers.analysis.bootstrap import differences, intervals
from nbhelpers.analysis.metrics import label_counts
from nbhelpers.analysis.predictions import Predictions, majority
from nbhelpers.errors import InputError
from nbhelpers.study.run import Run
from nbhelpers.training.material import Material, labels_of, predictions

Entry = Run | Literal["majority"]

_SCORES = ["run", "model", "encoder", "seed", "task", "split", "n", "metric", "value", "low", "high"]
_DIFFERENCES = ["run", "reference", "task", "metric", "difference", "low", "high", "p_adjusted"]


@dataclass(frozen=True)
class Sample:
    """The documents and tasks to score on: one split, or those of it that `ids` names."""

    material: Material
    split: str
    tasks: Sequence[str]
    ids: Any = None

    def scores(self, entries: Sequence[Entry], metrics: Any) -> pd.DataFrame:
        tables = []
        for entry in entries:
            about: dict[str, Any] = {"run": "majority", "model": "majority", "encoder": "", "seed": 0}
            if isinstance(entry, Run):
                about = {
                    "run": entry.name,
                    "model": entry.model,
                    "encoder": entry.encoder,
                    "seed": entry.seed,
                }
            for task in (task for task in self.tasks if _covers(entry, task)):
                scored = self._predictions(entry, task)
                table = intervals(scored, metrics=metrics)
                tables.append(table.assign(**about, task=task, split=self.split, n=len(scored.truth)))
        return _joined(tables, _SCORES)

    def compare(self, entries: Sequence[Entry], reference: Entry | None, metrics: Any) -> pd.DataFrame:
        tables = []
        for task in self.tasks:
            present = [entry for entry in entries if _covers(entry, task)]
            against = reference or _best_on_val(present, task)
            others = [entry for entry in present if entry != against]
            if against and others and _covers(against, task):
                candidates = {_name(entry): self._predictions(entry, task) for entry in others}
                table = differences(candidates, self._predictions(against, task), metrics=metrics)
                tables.append(table.assign(reference=_name(against), task=task))
        if not tables and isinstance(reference, Run) and any(entry != reference for entry in entries):
            raise InputError(
                f"The reference {reference.name} shares no task with these runs. Choose another."
            )
        return _joined(tables, _DIFFERENCES)

    def label_counts(self) -> pd.DataFrame:
        counts = {task: label_counts(self._predictions("majority", task)) for task in self.tasks}
        return pd.DataFrame.from_dict(counts, orient="index").rename_axis("task")

    def _predictions(self, entry: Entry, name: str) -> Predictions:
        if isinstance(entry, Run):
            return entry.scored(name, self.split, self.ids)
        documents = self.material.documents.iloc[self.material.rows(self.split)]
        if self.ids is not None:
            documents = documents[documents["id"].isin(self.ids)]
        task = self.material.task(name)
        blank = np.zeros((len(documents), len(task.labels)), np.float32)
        like = predictions(task, blank, labels_of(documents[name]), documents["patient"])
        return majority(like, [value for value in self.material.truth(name, "train") if value is not None])


def _covers(entry: Entry, task: str) -> bool:
    return not isinstance(entry, Run) or task in entry.tasks


def _name(entry: Entry) -> str:
    return entry.name if isinstance(entry, Run) else entry


def _best_on_val(entries: Sequence[Entry], task: str) -> Run | None:
    """A run without a val score is the reference only if no other has one."""
    runs = [entry for entry in entries if isinstance(entry, Run)]
    return max(runs, key=lambda run: np.nan_to_num(run.val_scores[task], nan=-1), default=None)


def _joined(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    tables = [table for table in tables if len(table)]
    return pd.concat(tables, ignore_index=True)[columns] if tables else pd.DataFrame(columns=columns)
