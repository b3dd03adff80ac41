"""The user's own reports and labels as a Corpus."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from nbhelpers.data.corpus import RESERVED, Corpus, Kind, Names, Source, as_names
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.files.cells import fold
from nbhelpers.files.checks import Findings, check_documents, check_labels
from nbhelpers.files.dates import parse_dates
from nbhelpers.files.documents import label_blanks, stream
from nbhelpers.files.incoming import is_incoming
from nbhelpers.files.reader import located, source_name
from nbhelpers.files.rows import EMPTY, Document, Layout


def load_table(
    source: Source,
    *,
    text: str | None = None,
    table: Source | None = None,
    labels: Names = None,
    multilabels: Names = None,
    id: str | None = None,
    patient: str | None = None,
    split: str | None = None,
    case: str | None = None,
    date: str | None = None,
    date_format: str | None = None,
    facility: str | None = None,
    blank_as_label: Names = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Corpus:
    """Read labelled documents from a file, folder or DataFrame. docs/file-formats.md has the options."""
    name = source_name(source)
    if is_incoming(source):
        text = "text"
    elif text is None:
        raise InputError("The table source needs the option 'text': pass text=... as well.")
    tasks = _tasks(as_names(labels), as_names(multilabels))
    roles = {"text": text, "id": id, "patient": patient, "split": split, "case": case, "date": date}
    roles["facility"] = facility
    blanks = among(tasks, as_names(blank_as_label))
    options: dict[str, Any] = _columns(roles, tasks) | {"table": table, "sheet": sheet, "encoding": encoding}
    layout = Layout(tasks=tasks, blank_as_label=blanks, training=True, **options)
    if date_format and not layout.date:
        raise InputError("date_format is given without date. Name the column of dates with date=.")

    notes: Counter[str] = Counter()
    labels_name = name if table is None else source_name(table)
    both_names = name if table is None else f"{name} with {labels_name}"
    documents, found = _usable(stream(source, layout, notes), layout, both_names, notes)
    found |= check_documents(documents, layout)
    notes.update({note: len(places) for note, places in found.items()})
    for document in documents:
        label_blanks(document, layout)

    def column(name: str) -> pd.Series:
        return pd.Series([getattr(document, name) for document in documents], name=name)

    patients = [document.patient or document.id for document in documents]
    frame = pd.DataFrame({"id": column("id"), "patient": patients, "text": column("text")})
    for task, kind in tasks.items():
        values, about = check_labels(documents, task, labels_name, notes)
        found |= about
        frame[task] = pd.Series(values, dtype=object if kind == "multi" else None)
    straddling = column("split").groupby(frame["patient"]).nunique() > 1
    notes["Patients whom the split column puts in more than one split"] = int(straddling.sum())
    dates = _latest_dates(documents, date_format, labels_name, layout.date) if layout.date else None
    facilities = None
    if layout.facility or any(document.facility for document in documents):
        facilities = column("facility")
        notes["Documents with a blank facility"] = int((facilities == "").sum())
    return Corpus(
        name,
        frame,
        tasks,
        split=column("split") if layout.split else None,
        dates=dates,
        notes=dict(+notes),
        facilities=facilities,
        places=column("place"),
        where={note: ", ".join(about) for note, about in found.items() if about},
    )


def _usable(
    read: Iterable[Document], layout: Layout, name: str, notes: Counter[str]
) -> tuple[list[Document], Findings]:
    documents, empty = [], []
    problems: Findings = {}
    for document in read:
        if document.problem:
            problems.setdefault(document.problem, []).append(document.place)
        elif not document.text:
            empty.append(document.place)
        elif document.labels:  # else the table lacks its id, which the notes say
            needed = (
                (layout.patient, document.patient),
                (layout.split, document.split),
                (layout.date, document.dates),
            )
            if blank := [column for column, value in needed if column and not value]:
                raise InputError(f"{name}, {document.place}, column {blank[0]!r}: the cell {EMPTY}")
            documents.append(document)
    for problem, places in problems.items():
        notes[f"Reports left out: {problem} ({located(places, 100)})"] = len(places)
    if not documents:
        reasons = "".join(f" {note}: {count:,}." for note, count in (+notes).items())
        if reasons and not empty:
            raise InputError(f"{name} has no report with a text and labels.{reasons}")
        raise InputError(
            f"{name} has no row with a text in column {layout.text!r}. Check text= and the export."
        )
    return documents, {"Documents with an empty text left out": empty}


def _tasks(single: list[str], multi: list[str]) -> dict[str, Kind]:
    if not single and not multi:
        raise InputError(
            "Name at least one column to predict, with labels= (one label a row) or multilabels=."
        )
    seen = Counter(map(fold, single + multi))
    added = {"share_read", *(task + end for task in single + multi for end in ("_confidence", "_truth"))}
    for task in single + multi:
        if seen[fold(task)] > 1:
            raise InputError(f"Column {task!r} is named twice in labels and multilabels. Name it once.")
        if task in RESERVED or task in added:
            raise InputError(
                f"A task can't be named {task!r}: the corpus or its predictions have a column of that name. "
                f"Rename the column, or pass it in another case, such as {task.upper()!r}."
            )
    return {task: "single" if task in single else "multi" for task in single + multi}


def among(tasks: Collection[str], names: list[str]) -> list[str]:
    by_fold = {fold(task): task for task in tasks}
    spelt = [by_fold.get(fold(name), name) for name in names]
    refuse_unknown("task in blank_as_label:", spelt, tasks)
    return spelt


def _columns(roles: dict[str, str | None], tasks: dict[str, Kind]) -> dict[str, str]:
    columns = {}
    for role, given in roles.items():
        names = as_names(given)
        if len(names) > 1 or (role == "text" and not names):
            raise InputError(f"{role}= takes the name of one column, and got {len(names)}.")
        if names:
            columns[role] = names[0]
    # Labels and ids are shown and saved where report text, and labels where identifiers, must never be.
    for role, column in columns.items():
        if fold(column) in map(fold, tasks):
            raise InputError(f"Column {column!r} is given both as {role}= and as a task. Choose one.")
        if role != "text" and fold(column) == fold(columns["text"]):
            raise InputError(f"Column {column!r} is given both as {role}= and as text=. Choose one.")
    return columns


def _latest_dates(documents: list[Document], date_format: str | None, name: str, column: str) -> pd.Series:
    cells = [cell for document in documents for cell in document.dates]
    dates = parse_dates(cells, date_format=date_format, name=name, column=column)
    latest = [max(dates[row] for row, _ in document.dates) for document in documents]
    return pd.Series(latest, name="date", dtype="datetime64[us]")
