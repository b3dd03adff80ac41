"""Linear models over the terms of a text: `tfidf`, `keywords` and `fragments`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from nbhelpers.models.task import Task
from nbhelpers.models.terms.features import Features, TermModel
from nbhelpers.models.view import View
from nbhelpers.storage import write_json


@dataclass(eq=False, repr=False)
class LinearModel(TermModel):
    """For each task, weights (labels, terms) and a bias (labels,), already scaled to give logits."""

    features: Features
    weights: dict[str, sparse.csr_array]
    biases: dict[str, np.ndarray]

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        x = self.features(texts)
        return {task: (x @ weights.T).toarray() + self.biases[task] for task, weights in self.weights.items()}

    def votes(self, text: str, task: str) -> tuple[np.ndarray, np.ndarray]:
        x = self.features([text])
        return x.indices, self.weights[task][:, x.indices].toarray() * x.data

    def parameter_count(self) -> int:
        return sum(weights.nnz + weights.shape[0] for weights in self.weights.values())

    def save(self, folder: Path) -> None:
        """Terms without a weight stay behind, unless they count in the length of a TF-IDF vector."""
        features, kept = self.features, self.weights
        if features.idf is None:
            used = np.unique(np.concatenate([weights.indices for weights in kept.values()]))
            features, kept = features.only(used), {task: weights[:, used] for task, weights in kept.items()}
        write_json(folder / "vocabulary.json", features.terms)
        arrays = {} if features.idf is None else {"idf": features.idf}
        for number, (task, weights) in enumerate(kept.items()):
            arrays |= {f"{number}.{part}": getattr(weights, part) for part in ("data", "indices", "indptr")}
            arrays[f"{number}.bias"] = self.biases[task]
        save_file(arrays, folder / "weights.safetensors")

    @classmethod
    def load(
        cls, folder: Path, model: str, view: View, tasks: Sequence[Task], machine: dict[str, Any]
    ) -> Self:
        arrays = load_file(folder / "weights.safetensors")
        features = Features.load(folder, view, arrays.get("idf"))
        weights, biases = {}, {}
        for number, task in enumerate(tasks):
            biases[task.name] = arrays[f"{number}.bias"]
            parts = tuple(arrays[f"{number}.{part}"] for part in ("data", "indices", "indptr"))
            weights[task.name] = sparse.csr_array(parts, (len(task.labels), len(features.terms)))
        return cls(features, weights, biases)
