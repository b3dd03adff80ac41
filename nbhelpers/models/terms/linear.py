"""Linear models over the terms of a text: `tfidf`, `keywords` and `fragments`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse

from nbhelpers.models.words import words
from nbhelpers.settings import TermSettings
from nbhelpers.storage import read_json, write_json


@lru_cache(maxsize=2**16)
def fragments(word: str, letters: int) -> tuple[str, ...]:
    """Every run of so many letters, with a mark at each end of the word. A shorter word stays whole."""
    marked = f"<{word}>"
    return tuple(marked[start : start + letters] for start in range(max(len(marked) - letters, 0) + 1))


def terms(cleaned: str, cleaning: str, letters: int = 0) -> list[str]:
    """Words and word pairs or, with `letters`, fragments of words.

    Punctuation is passed over, so that "grade: 2" holds the pair "grade 2".
    """
    kept = [word for word in words(cleaned, cleaning) if word[0].isalnum()]
    if letters:
        return [fragment for word in kept for fragment in fragments(word, letters)]
    return kept + [f"{first} {second}" for first, second in pairwise(kept)]


@dataclass(eq=False, repr=False)
class Features:
    """With `idf`, sublinear TF-IDF of unit length. Without it, 1 where a term occurs at all."""

    cleaning: str
    terms: list[str]
    idf: np.ndarray | None
    letters: int = 0

    @cached_property
    def columns(self) -> dict[str, int]:
        return {term: number for number, term in enumerate(self.terms)}

    def counts(self, texts: Sequence[str]) -> sparse.csr_array:
        """-> (documents, terms)"""
        indices, values = [np.empty(0, np.int32)], [np.empty(0, np.float32)]
        for text in texts:
            counts = Counter(map(self.columns.get, terms(text, self.cleaning, self.letters)))
            del counts[None]
            indices.append(np.fromiter(counts, np.int32, len(counts)))
            values.append(np.fromiter(counts.values(), np.float32, len(counts)))
        ends = np.cumsum([len(row) for row in indices], dtype=np.int32)
        parts = np.concatenate(values), np.concatenate(indices), ends
        return sparse.csr_array(parts, (len(texts), len(self.terms))).sorted_indices()

    def __call__(self, texts: Sequence[str]) -> sparse.csr_array:
        x = self.counts(texts)
        if self.idf is None:
            return x.sign()
        x.data = (1 + np.log(x.data)) * self.idf[x.indices]
        x.data /= np.sqrt(x.power(2).sum(axis=1)).repeat(np.diff(x.indptr))
        return x


@dataclass(eq=False, repr=False)
class LinearModel:
    """For each task, weights (labels, terms) and a bias (labels,), already scaled to give logits."""

    features: Features
    weights: dict[str, sparse.csr_array]
    biases: dict[str, np.ndarray]

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        x = self.features(texts)
        return {task: (x @ weights.T).toarray() + self.biases[task] for task, weights in self.weights.items()}

    def votes(self, text: str, task: str) -> tuple[np.ndarray, np.ndarray]:
        """The columns of the text's terms, and what each adds to each label's logit (labels, terms)."""
        x = self.features([text])
        return x.indices, self.weights[task][:, x.indices].toarray() * x.data

    def parameter_count(self) -> int:
        return sum(weights.nnz + weights.shape[0] for weights in self.weights.values())

    def save(self, folder: Path) -> None:
        write_json(folder / "vocabulary.json", self.features.terms)
        arrays = {} if self.features.idf is None else {"idf": self.features.idf}
        for number, (task, weights) in enumerate(self.weights.items()):
            arrays |= {f"{number}.{part}": getattr(weights, part) for part in ("data", "indices", "indptr")}
            arrays[f"{number}.bias"] = self.biases[task]
        save_file(arrays, folder / "weights.safetensors")

    @classmethod
    def load(cls, folder: Path, settings: TermSettings, tasks: Sequence[str]) -> Self:
        arrays = load_file(folder / "weights.safetensors")
        features = Features(
            settings.cleaning, read_json(folder / "vocabulary.json"), arrays.get("idf"), settings.letters
        )
        weights, biases = {}, {}
        for number, task in enumerate(tasks):
            biases[task] = arrays[f"{number}.bias"]
            parts = tuple(arrays[f"{number}.{part}"] for part in ("data", "indices", "indptr"))
            weights[task] = sparse.csr_array(parts, (len(biases[task]), len(features.terms)))
        return cls(features, weights, biases)
