"""A study's corpus with the rows that coders checked: they join train, and val and test stay as they are."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

from nbhelpers.coding.entries import TEXT, CodedFile, Row, listed, read_coded, reports_of, text_mark
from nbhelpers.data.corpus import Corpus
from nbhelpers.data.files.documents import Document, Label
from nbhelpers.data.files.reader import Source, cell_error
from nbhelpers.errors import InputError
from nbhelpers.study.creating import ADDED
from nbhelpers.study.study import Study

RELABELLED = "Train reports whose labels coders changed"


def extend(
    study: Study, path: str | os.PathLike[str], workbook: str | os.PathLike[str], **sources: Any
) -> Study:
    documents = study.documents
    split, checked = documents.pop("split"), pd.Series(study.material.checked)
    parts: dict[str, Any] = {"split": split, "checked": checked, "facilities": study.facilities}
    parts |= {"notes": study.notes, "synthetic": study.synthetic}
    corpus = Corpus(study.name, documents, study.tasks, study.evidence, study.titles, **parts)
    return study.with_corpus(path, extended(corpus, workbook, **sources))


def extended(
    corpus: Corpus,
    workbook: str | os.PathLike[str],
    *,
    patient: str | None,
    reports: Source | None,
    table: Source | None,
) -> Corpus:
    """`corpus` has its split. Only what coders entered becomes a label, never the model's own answer."""
    assert corpus.split is not None and corpus.checked is not None
    coded = read_coded(workbook, also=[TEXT, *filter(None, [patient])])
    name, old = coded.path.name, corpus.documents
    found = reports_of(coded, reports, table, patient=patient)
    if not found:
        raise InputError(f"{name} holds no text. Name the file that was coded, as reports.")
    notes: Counter[str] = Counter()
    rows: list[dict[Any, Any]] = old.to_dict("records")
    places = {row["id"]: place for place, row in enumerate(rows)}
    held_out = old[corpus.split != "train"]
    held = {column: set(held_out[column]) for column in ("id", "patient", "text")}
    grouped = bool((old["patient"] != old["id"]).any())
    hospitals = []

    for row in coded.rows:
        report, labels = found[row.key], _labels(coded, row, corpus.tasks, notes)
        if not labels or not report.text or report.problem:
            continue
        # Without a column of ids a report has only its position, which next month is another's.
        id = row.record["id"] if row.named else f"report-{row.record['text']}"
        amended = id in places and text_mark(rows[places[id]]["text"]) != row.record["text"]
        own = f"{id}-{row.record['text']}" if amended else id
        if id in held["id"] or report.text in held["text"]:
            notes["Checked reports left out, being in val or test"] += 1
        elif own in places:
            known = rows[places[own]]
            notes[RELABELLED] += any(known[task] != label for task, label in labels.items())
            known |= labels
        elif (who := _patient(coded, row, report, patient, grouped) or id) in held["patient"]:
            notes["Checked reports left out, their patient being in val or test"] += 1
        else:
            places[own] = len(rows)
            rows.append(
                {"id": own, "patient": who, "text": report.text, **dict.fromkeys(corpus.tasks), **labels}
            )
            hospitals.append(str(row.cells.get("facility", "")))
            notes[ADDED] += 1

    if not notes[ADDED] and not notes[RELABELLED]:
        why = "".join(f" {note}: {count:,}." for note, count in (+notes).items())
        raise InputError(
            f"{name} has no entry that is new to the train split, in a column <task>_coder.{why}"
        )

    def longer(column: pd.Series, more: list[Any]) -> pd.Series:
        return pd.Series([*column, *more], name=column.name)

    return replace(
        corpus,
        documents=pd.DataFrame(rows, columns=old.columns),
        split=longer(corpus.split, ["train"] * len(hospitals)),
        checked=longer(corpus.checked, [True] * len(hospitals)),
        facilities=None if corpus.facilities is None else longer(corpus.facilities, hospitals),
        notes=dict(Counter(corpus.notes) + notes),
    )


def _labels(coded: CodedFile, row: Row, tasks: Iterable[str], notes: Counter[str]) -> dict[str, Label]:
    labels: dict[str, Label] = {}
    for task in tasks:
        entry = row.entries.get(task)
        if entry is not None and coded.misspelt(task, entry):
            notes["Entries left out as misspelt codes (nb.audit locates them)"] += 1
        elif entry is not None:
            labels[task] = entry
            notes["Entries taken as new codes"] += any(
                code not in coded.codes[task] for code in listed(entry)
            )
    return labels


def _patient(coded: CodedFile, row: Row, report: Document, column: str | None, grouped: bool) -> str:
    if column and not report.patient:
        raise cell_error(coded.path.name, row.number, column, "names no patient. Fill it in.")
    if grouped and not report.patient:
        raise InputError(
            "This study keeps each patient in one split. Name the column of patients, as patient, "
            "so that no test patient is trained on."
        )
    return report.patient
