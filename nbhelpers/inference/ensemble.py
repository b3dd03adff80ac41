"""`ensemble`: a weighted mean of other trained models' probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from nbhelpers.inference.folder import load_model, save_model
from nbhelpers.inference.model import Model
from nbhelpers.models.task import Task
from nbhelpers.models.tokens import Token, Weighing, by_word
from nbhelpers.models.view import Reading, View
from nbhelpers.storage import read_json, write_json


def mixed(weights: Sequence[float] | np.ndarray, probabilities: Sequence[np.ndarray]) -> np.ndarray:
    total = sum(weight * each for weight, each in zip(weights, probabilities, strict=True))
    return np.clip(total, 0, 1).astype(np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Blend:
    """For each task, a weight for each member; they sum to 1. Each member cleans the raw text its own way."""

    members: list[Model]
    weights: dict[str, list[float]]
    methods = ("members",)
    layers = range(0)

    def probabilities(self, texts: Sequence[Reading], tasks: Sequence[Task]) -> dict[str, np.ndarray]:
        found = [member.read([text.raw for text in texts])[1] for member in self.members]
        return {
            task.name: mixed(self.weights[task.name], [each[task.name] for each in found]) for task in tasks
        }

    def weigh(self, text: Reading, task: Task, label: int | None, method: str, layer: int | None) -> Weighing:
        """The weighted mean of the members' own explanations, word by word."""
        probabilities = self.probabilities([text], [task])[task.name][0]
        label = int(probabilities.argmax()) if label is None else label
        words = by_word(text.raw, [])
        weights, read = np.zeros(len(words)), np.zeros(len(words), bool)
        for share, member in zip(self.weights[task.name], self.members, strict=True):
            if share:
                found = member.classifier.weigh(
                    member.view.read(text.raw), task, label, member.methods[0], None
                )
                own = by_word(text.raw, found.tokens)
                weights += share * np.array([word.weight for word in own]) / (sum(w.weight for w in own) or 1)
                read |= np.array([word.read for word in own], bool)
        tokens = [Token(*word[:3], w, seen) for word, w, seen in zip(words, weights, read, strict=True)]
        return Weighing(probabilities, label, tokens)

    def parameter_count(self) -> int:
        return sum(member.classifier.parameter_count() for member in self.members)

    def save(self, folder: Path) -> None:
        write_json(folder / "weights.json", self.weights)
        for number, member in enumerate(self.members):
            save_model(member, folder / f"member-{number}")

    @classmethod
    def load(
        cls, folder: Path, model: str, view: View, tasks: Sequence[Task], machine: dict[str, Any]
    ) -> Self:
        weights = read_json(folder / "weights.json")
        count = len(weights[tasks[0].name])
        return cls([load_model(folder / f"member-{number}", **machine) for number in range(count)], weights)
