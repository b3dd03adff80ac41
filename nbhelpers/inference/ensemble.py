"""`ensemble`: a weighted mean of other trained models' probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nbhelpers.inference.explanation import Explanation
from nbhelpers.inference.model import Model
from nbhelpers.models.task import Task


@dataclass(frozen=True, eq=False, repr=False)
class Blend:
    """For each task, a weight for each member. They sum to 1."""

    members: list[Model]
    weights: dict[str, list[float]]

    def parameter_count(self) -> int:
        return sum(member._classifier.parameter_count() for member in self.members)


def mixed(weights: Sequence[float] | np.ndarray, probabilities: Sequence[np.ndarray]) -> np.ndarray:
    total = sum(weight * each for weight, each in zip(weights, probabilities, strict=True))
    return np.clip(total, 0, 1).astype(np.float32)


class Ensemble(Model):
    """Each member is given the raw text, and cleans it in its own way."""

    _classifier: Blend

    def _probabilities(self, raw: Sequence[str], cleaned: Sequence[str]) -> dict[str, np.ndarray]:
        found = [member._read(raw)[1] for member in self._classifier.members]
        return {
            task: mixed(weights, [each[task] for each in found])
            for task, weights in self._classifier.weights.items()
        }

    def _explain(
        self, text: str, task: Task, label: str | None, method: str, layer: int | None
    ) -> Explanation:
        probabilities = pd.Series(self._read([text])[1][task.name][0], task.labels, name="probability")
        label = str(probabilities.idxmax()) if label is None else label
        shares = zip(self._classifier.weights[task.name], self._classifier.members, strict=True)
        maps = [
            (share, member.explain(text, task=task.name, label=label)) for share, member in shares if share
        ]
        telling = [(share, each) for share, each in maps if not each._even] or maps
        weight = np.sum([share * each.table["weight"] for share, each in telling], axis=0)
        read = np.any([each.table["read"] for _, each in maps], axis=0)
        table = telling[0][1].table.assign(weight=weight / (weight.sum() or 1), read=read)
        pieces = table.rename(columns={"word": "piece"}).assign(special=False)
        return replace(
            telling[0][1],
            model=self.name,
            method=method,
            probabilities=probabilities,
            table=table,
            pieces=pieces,
        )
