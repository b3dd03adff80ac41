"""A run made of outside answers: a language model's, a vendor's, a second coder's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbhelpers.data.corpus import Source, label_set
from nbhelpers.errors import InputError
from nbhelpers.files.cells import Unreadable, as_identifier, as_label, as_labels
from nbhelpers.files.documents import respell, spellings_of
from nbhelpers.files.reader import cell_error, read_rows, source_name
from nbhelpers.model.fit import SCORED, Fit, FitJob
from nbhelpers.model.study_data import StudyData, labels_of
from nbhelpers.progress import log

NO_ANSWER = "(no answer)"  # a label that is never true, so that every metric counts a blank as wrong
_NAMED = 5

Answers = dict[str, dict[str, Any]]  # task -> id -> a label, or a sorted list of labels


def read_answers(source: Source, data: StudyData) -> Answers:
    """The answers for test, and for val if there are any. Those for train are passed over."""
    name = source_name(source)
    documents = data.documents
    spellings = {task: spellings_of(_distinct(labels_of(documents[task]))) for task in data.kinds}
    ids, rows = [], []
    for number, cells in read_rows(source, columns=["id"], optional=list(data.kinds)):
        row = {}
        for column, cell in cells.items():
            try:
                if column == "id":
                    ids.append(as_identifier(cell))
                elif data.kinds[column] == "multi":
                    row[column] = respell(as_labels(cell), spellings[column]) if cell != "" else [NO_ANSWER]
                else:
                    row[column] = respell(as_label(cell), spellings[column]) or NO_ANSWER
            except Unreadable as error:
                raise cell_error(name, number, column, error.reason) from None
        rows.append(row)
    if not rows or not rows[0]:
        raise InputError(f"{name} needs rows, and a column named after a task: {', '.join(data.kinds)}.")
    known = set(documents["id"])
    _refuse(name, [id for id in ids if id not in known], "not in the study. Give ids as in study.documents")
    _refuse(name, [id for id, n in Counter(ids).items() if n > 1], "repeated. Give one row a document")

    by_id = dict(zip(ids, rows, strict=True))
    wanted = []
    for split in SCORED:
        part = documents.iloc[data.rows(split)]
        if split == "test" or part["id"].isin(ids).any():
            labelled = part["id"][part[list(rows[0])].notna().any(axis=1)]
            remedy = "Add a row for each, blank if it has no answer"
            if split == "val":
                remedy += ", or leave val out"
            _refuse(
                name, [id for id in labelled if id not in by_id], f"missing from the {split} split. {remedy}"
            )
            wanted += [id for id in part["id"] if id in by_id]
    return {task: {id: by_id[id][task] for id in wanted} for task in data.kinds if task in rows[0]}


def fit(job: FitJob) -> Fit:
    data, tasks = job.data, []
    ids = {split: data.documents["id"].iloc[data.rows(split)] for split in SCORED}
    if not ids["val"].isin(job.own[job.tasks[0].name]).any():
        del ids["val"]
    probabilities: dict[str, list[np.ndarray]] = {split: [] for split in ids}
    for task in job.tasks:
        answers = job.own[task.name]
        blank = [NO_ANSWER] if task.multilabel else NO_ANSWER
        predicted = {split: [answers.get(id, blank) for id in each] for split, each in ids.items()}
        given = set(_distinct([answer for each in predicted.values() for answer in each]))
        tasks.append(replace(task, labels=[*task.labels, *sorted(given - set(task.labels))]))
        for split in ids:
            probabilities[split].append(tasks[-1].matrix(predicted[split]).toarray())
        if strays := given - {NO_ANSWER, *_distinct(labels_of(data.documents[task.name]))}:
            log(f"{job.title}: {len(strays):,} label(s) given for {task.name} occur nowhere in the study")
    return Fit(None, tasks, probabilities, np.ones(len(data.documents)), resolved={"cleaning": None})


def _distinct(values: Sequence[Any]) -> list[str]:
    return sorted({label for value in values for label in label_set(value)})


def _refuse(name: str, ids: list[str], fault: str) -> None:
    if ids:
        listed = ", ".join(repr(id[:40]) for id in ids[:_NAMED])
        if len(ids) > _NAMED:
            listed += ", ..."
        raise InputError(f"{name}: {len(ids):,} id(s) ({listed}) are {fault}.")
