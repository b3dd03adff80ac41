"""Labelled documents, in the one shape that every source gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Literal

import numpy as np
import pandas as pd

Kind = Literal["single", "multi"]
Source = str | PathLike[str] | pd.DataFrame
Names = str | Sequence[str] | None

SPLITS = ("train", "val", "test")
SYNTHETIC_CORPUS = "synthetic reports"  # how figures and runs name them
MAX_CHARACTERS = 1_000_000  # in one report
RESERVED = ("id", "patient", "text", "split")


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Documents and their labels. Made by `nb.load_corpus`. Each Series is aligned with `documents`.

    Attributes:
        name, synthetic: The dataset or the file's name, and whether its reports are invented.
        documents: id, patient, text, then a column a task: a label, a sorted list of labels, or missing.
        tasks: Each task's kind, "single" or "multi", in column order.
        evidence: id, task, label, start, end: character spans of `text` that justify a label.
        titles: task, label, title.
        split, dates: An official or given split, or the dates to split by.
        facilities: Each document's hospital, where that is known.
        checked: True for the rows that coders corrected. Being the hard cases, they are fitted on, but never
            set confidence, cut-offs or a ranking.
        notes: What the loader left out or changed, as {sentence: count}. Never a cell's content.
        places, where: Where a person finds each document ("row 3", "message 3", its file), and for some notes
            all the places that they are about.
    """

    name: str
    documents: pd.DataFrame
    tasks: dict[str, Kind]
    evidence: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["id", "task", "label", "start", "end"])
    )
    titles: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["task", "label", "title"]))
    split: pd.Series | None = None
    dates: pd.Series | None = None
    notes: dict[str, int] = field(default_factory=dict)
    synthetic: bool = False
    facilities: pd.Series | None = None
    checked: pd.Series | None = None
    places: pd.Series | None = None
    where: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        # The default would print report text into a notebook's output.
        return f"Corpus({self.name!r}, {len(self.documents):,} documents, tasks={self.tasks})"


def as_names(names: Names) -> list[str]:
    """A list of names from one name, several or none."""
    if names is None:
        return []
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return [str(name) for name in (names if several else [names]) if name != ""]


def label_set(value: object) -> set[str]:
    """One label, a list of labels or a missing value, as a set."""
    if isinstance(value, str):
        return {value}
    return set(value) if isinstance(value, list | np.ndarray) else set()
