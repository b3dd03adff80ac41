"""A study's documents as training sees them: cleaned once, tokenised once, labelled by task."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.analysis.predictions import Predictions
from nbhelpers.data.cleaning import clean_text
from nbhelpers.data.copies import repeats, text_hashes, word_hash
from nbhelpers.data.corpus import Kind
from nbhelpers.errors import InputError
from nbhelpers.model.cache import Cache
from nbhelpers.model.pieces import Pieces
from nbhelpers.model.task import Task
from nbhelpers.model.view import COMMON_DOCUMENTS, View
from nbhelpers.model.words import common_words
from nbhelpers.settings import Settings
from nbhelpers.storage import reading


def labels_of(column: pd.Series) -> list[Any]:
    """A task's column as a label or a list of labels for each document, and None where it is unlabelled."""
    values = (list(value) if isinstance(value, list | np.ndarray) else value for value in column.tolist())
    return [value if isinstance(value, str | list) else None for value in values]


def read_table(study: Path, name: str) -> pd.DataFrame:
    """One of the corpus's tables, as the study keeps it."""
    path = study / "corpus" / f"{name}.parquet"
    with reading(path):
        return pd.read_parquet(path)


def text_key(settings: Settings) -> str:
    """What the cleaned texts depend on, for the key of whatever is cached from them."""
    return f"{settings.cleaning} {settings.text_rules}"


def predictions(task: Task, probabilities: np.ndarray, truth: list[Any], patients: Any = None) -> Predictions:
    """The labelled documents only, ready to score."""
    rows = [row for row, value in enumerate(truth) if value is not None]
    groups = None if patients is None else list(np.asarray(patients)[rows])
    known = [truth[row] for row in rows]
    return Predictions(task.labels, probabilities[rows], known, task.multilabel, task.threshold, groups)


@dataclass(frozen=True, eq=False, repr=False)
class StudyData:
    folder: Path  # the study's
    documents: pd.DataFrame
    kinds: dict[str, Kind]
    facilities: np.ndarray | None  # these two as in `Corpus`
    checked: np.ndarray
    _cleaned: dict[str, list[str]] = field(default_factory=dict)

    @property
    def cache(self) -> Cache:
        return Cache(self.folder / "cache")

    @property
    def titles(self) -> dict[Any, str]:
        """By (task, label)."""
        return read_table(self.folder, "titles").set_index(["task", "label"])["title"].to_dict()

    @cached_property
    def hashes(self) -> np.ndarray:
        return text_hashes(self.documents["text"])

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.documents["split"] == split)

    def truth(self, task: str, split: str) -> list[Any]:
        """A split's labels. In val and test, a copy of another report counts as unlabelled."""
        labels = self.documents[task] if split == "train" else self.counted(task)
        return labels_of(labels.iloc[self.rows(split)])

    def counted(self, task: str) -> pd.Series:
        """The task's column, with a label on only one copy of each text."""
        return self.documents[task].mask(repeats(self.documents, self.hashes, task))

    def task(self, name: str) -> Task:
        multilabel = self.kinds[name] == "multi"
        known = [value for value in self.truth(name, "train") if value is not None]
        labels = sorted(set().union(*known) if multilabel else set(known))
        if not labels:
            raise InputError(f"Task {name!r} has no label in the train split. Leave it out with `tasks`.")
        return Task(name, multilabel, labels)

    def cleaned(self, settings: Settings) -> list[str]:
        if (key := text_key(settings)) not in self._cleaned:
            self._cleaned.clear()  # a large corpus is a gigabyte for each way of cleaning it
            clean = partial(clean_text, mode=settings.cleaning, text_rules=settings.text_rules)
            self._cleaned[key] = self.cache.texts(
                ["cleaned", key], lambda: map(clean, self.documents["text"])
            )
        return self._cleaned[key]

    def view(self, settings: Settings) -> View:
        pieces = Pieces.of(settings.encoder, lowercase=settings.lowercase) if settings.uses_encoder else None

        def common() -> list[str]:
            cleaned = self.cleaned(settings)
            train = (cleaned[row] for row in self.rows("train"))
            return common_words(train, settings.cleaning, COMMON_DOCUMENTS, settings.text_rules)

        words = self.cache.texts(["common", text_key(settings)], common)
        return View(settings, pieces, frozenset(map(word_hash, words)))

    def shown(self, view: View) -> tuple[list[str], list[Any]]:
        """The texts as a model is shown them, and a cache key that stands for them."""
        settings = view.settings
        cleaned = self.cleaned(view.settings)
        if not (settings.drop_rare_words or settings.first_pieces):
            return cleaned, [text_key(settings)]
        tokenizer = view.pieces.fingerprint() if view.pieces and settings.first_pieces else ""
        key = [text_key(settings), settings.drop_rare_words, settings.first_pieces, tokenizer]
        return self.cache.texts(["shown", key], lambda: map(view, cleaned)), key
