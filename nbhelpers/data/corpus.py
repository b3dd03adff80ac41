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
    """Documents and their labels.

    name: the dataset, or the file's name without its folder.
    documents: id, patient, text, then a column a task (str, or a sorted list of str; missing = unlabelled).
    tasks: each task's kind, in column order.
    evidence: id, task, label, start, end: character spans of `text` that justify a label.
    titles: task, label, title.
    split: an official or user-given split, aligned with `documents`.
    dates: each document's date, aligned with `documents`, when the split is to go by date.
    notes: what the loader left out or changed, as {sentence: count}. Never a cell's content; a
        document of a folder goes by its file's name.
    facilities: each document's hospital, aligned with `documents`, where that is known.
    checked: true for the rows that coders corrected, aligned with `documents`. Being the hard cases, they
        are fitted on, but never set confidence, cut-offs or a ranking.
    places: where a person finds each document ("row 3", "message 3", its file), aligned with `documents`.
    where: for some of the notes, all the places that they are about.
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
