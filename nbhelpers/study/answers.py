"""A run made of outside answers: a language model's, a vendor's, a second coder's."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.data.corpus import Source, label_set
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.files.cells import Unreadable, as_identifier, as_label, as_labels, to_cell
from nbhelpers.files.documents import respell, spellings_of
from nbhelpers.files.reader import cell_error, located, read_rows, source_name
from nbhelpers.model.fit import SCORED, Fit
from nbhelpers.model.study_data import StudyData
from nbhelpers.progress import log

NO_ANSWER = "(no answer)"  # a label that is never true, so that every metric counts a blank as wrong
_MOST_IDS_NAMED = 5
_SUM_TOLERANCE = 0.02  # probabilities are often saved rounded

# For each task, each document's id with its label, its sorted list of labels, or {label: probability}.
ByTask = dict[str, list[tuple[str, Any]]]


def read_answers(
    source: Source | None, probabilities: Mapping[str, pd.DataFrame], data: StudyData
) -> dict[str, dict[str, Any]]:
    """By task and id, the answers for test, and for val if there are any. Those for train are passed over."""
    if not isinstance(probabilities, Mapping) or (source is None and not probabilities):
        raise InputError("Give a table of answers, or probabilities={task: table}.")
    refuse_unknown("task", probabilities, data.kinds)
    documents = data.documents
    spellings = {task: spellings_of(_labels(documents[task])) for task in data.kinds}
    given = {} if source is None else _read_labels(source, data, spellings)
    for task, table in probabilities.items():
        if task in given:
            raise InputError(f"{task} has both answers and probabilities. Give only one of them.")
        given[task] = _read_probabilities(table, task, data.kinds[task] == "multi", spellings[task])

    known = set(documents["id"])
    answered = documents["id"].isin({id for rows in given.values() for id, _ in rows})
    splits = SCORED if answered.iloc[data.rows("val")].any() else ["test"]
    answers = {}
    for task in [task for task in data.kinds if task in given]:
        ids = Counter(id for id, _ in given[task])
        faults = {
            "not in the study. Give ids as in study.documents": [id for id in ids if id not in known],
            "repeated. Give one row a document": [id for id, count in ids.items() if count > 1],
        }
        for split in splits:
            labelled = documents["id"][(documents["split"] == split) & documents[task].notna()]
            remedy = "Add a row for each" + (", or leave val out" if split == "val" else "")
            faults[f"missing from the {split} split. {remedy}"] = [id for id in labelled if id not in ids]
        name = f"The probabilities of {task}" if task in probabilities else source_name(source)
        for fault, wrong in faults.items():
            if listed := located([repr(id[:40]) for id in wrong], _MOST_IDS_NAMED):
                raise InputError(f"{name}: {len(wrong):,} id(s) ({listed}) are {fault}.")
        wanted = set(documents["id"][documents["split"].isin(splits)])
        answers[task] = {id: answer for id, answer in given[task] if id in wanted}
    return answers


def _read_labels(source: Source, data: StudyData, spellings: dict[str, Any]) -> ByTask:
    name = source_name(source)
    columns: dict[str, list[Any]] = {}
    for number, cells in read_rows(source, columns=["id"], optional=list(data.kinds)):
        for column, cell in cells.items():
            try:
                if column == "id":
                    value: Any = as_identifier(cell)
                elif data.kinds[column] == "multi":
                    value = respell(as_labels(cell), spellings[column]) if cell != "" else [NO_ANSWER]
                else:
                    value = respell(as_label(cell), spellings[column]) or NO_ANSWER
            except Unreadable as error:
                raise cell_error(name, number, column, error.reason) from None
            columns.setdefault(column, []).append(value)
    ids = columns.pop("id", [])
    if not columns:
        raise InputError(f"{name} needs rows, and a column named after a task: {', '.join(data.kinds)}.")
    return {task: list(zip(ids, answers, strict=True)) for task, answers in columns.items()}


def _read_probabilities(table: Any, task: str, multilabel: bool, spellings: Any) -> list[tuple[str, Any]]:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"Give the probabilities of {task} as a DataFrame: a row an id, a column a label.")
    table = table.set_index("id") if "id" in table else table
    # A class 2.0, as pandas makes it in a column with blanks, is the study's "2".
    names = [to_cell(label) if pd.api.types.is_float(label) else label for label in table.columns]
    labels = [respell(str(name), spellings) for name in names]
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    in_range = ((values >= 0) & (values <= 1)).all()
    sum_to_one = multilabel or np.allclose(values.sum(axis=1), 1, atol=_SUM_TOLERANCE)
    if not (in_range and sum_to_one and len(set(labels)) == len(labels)):
        raise InputError(
            f"The probabilities of {task} need one column a label, with numbers from 0 to 1. "
            "Unless the task is multilabel, each row must add up to 1."
        )
    rows = [dict(zip(labels, row, strict=True)) for row in values.tolist()]
    return list(zip(map(str, table.index), rows, strict=True))


def answers_fit(name: str, answers: dict[str, dict[str, Any]], data: StudyData) -> Fit:
    """What `read_answers` gives, as probabilities. A task gains the labels that only the answers have."""
    ids = {split: data.documents["id"].iloc[data.rows(split)] for split in SCORED}
    if not any(ids["val"].isin(by_id).any() for by_id in answers.values()):
        del ids["val"]
    tasks = []
    probabilities: dict[str, list[np.ndarray]] = {split: [] for split in ids}
    for task, by_id in zip(map(data.task, answers), answers.values(), strict=True):
        rows = {split: [_certain(by_id.get(id, NO_ANSWER)) for id in each] for split, each in ids.items()}
        given = {label for each in rows.values() for row in each for label in row}
        tasks.append(replace(task, labels=[*task.labels, *sorted(given - set(task.labels))]))
        for split in ids:
            table = pd.DataFrame(rows[split], columns=tasks[-1].labels, dtype=np.float32)
            probabilities[split].append(table.fillna(0).to_numpy())
        if strays := given - {NO_ANSWER, *_labels(data.documents[task.name])}:
            log(f"{name}: {len(strays):,} label(s) given for {task.name} occur nowhere in the study")
    return Fit(None, tasks, probabilities, np.ones(len(data.documents)), resolved={"cleaning": None})


def _certain(answer: Any) -> dict[str, float]:
    """An answer as {label: probability}, which is 1 where it gave none."""
    return answer if isinstance(answer, dict) else dict.fromkeys(label_set(answer), 1.0)


def _labels(column: pd.Series) -> list[str]:
    return sorted(set().union(*map(label_set, column)))
