"""The user's own table as a Corpus."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from nbhelpers.data.corpus import RESERVED, Corpus, Kind
from nbhelpers.data.files.cells import fold
from nbhelpers.data.files.dates import parse_dates
from nbhelpers.data.files.documents import EXCEL_CELL_LIMIT, Document, Label, Layout, parse_documents, respell
from nbhelpers.data.files.reader import Source, cell_error, read_rows, source_name
from nbhelpers.errors import InputError, unknown

MAX_LABELS = 50_000
_MISSING_WORDS = {"na", "n/a", "nan", "null", "<na>", "\\n", "-", ".", "?"}

Names = str | Sequence[str] | None


def as_names(names: Names) -> list[str]:
    """A list of names from one name, several or none."""
    if names is None:
        return []
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return [str(name) for name in (names if several else [names]) if name != ""]


def load_table(
    source: Source,
    *,
    text: str,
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
    """Read labelled documents from a file or DataFrame. docs/file-formats.md describes the options."""
    name = source_name(source)
    tasks = _tasks(as_names(labels), as_names(multilabels))
    roles = {"text": text, "id": id, "patient": patient, "split": split, "case": case, "date": date}
    roles["facility"] = facility
    layout = Layout(
        tasks=tasks, blank_as_label=among(tasks, as_names(blank_as_label)), **_columns(roles, tasks)
    )
    if date_format and not layout.date:
        raise InputError("date_format is given without date. Name the column of dates with date=.")

    notes: Counter[str] = Counter()
    rows = read_rows(source, columns=[*layout.columns, *tasks], sheet=sheet, encoding=encoding, notes=notes)
    documents = []
    for document in parse_documents(rows, layout, name=name, notes=notes):
        if not document.text:
            notes["Documents with an empty text left out"] += 1
            continue
        for column, value in (
            (layout.patient, document.patient),
            (layout.split, document.split),
            (layout.date, document.dates),
        ):
            if column and not value:
                raise cell_error(name, document.row, column, "is empty. Fill it in, or remove the row.")
        documents.append(document)
    if not documents:
        raise InputError(
            f"{name} has no row with a text in column {layout.text!r}. Check text= and the export."
        )
    notes[f"Texts at Excel's limit of {EXCEL_CELL_LIMIT:,} characters, probably cut off"] = sum(
        document.cut_off for document in documents
    )

    frame = pd.DataFrame(
        {
            "id": [document.id for document in documents],
            "patient": [document.patient or document.id for document in documents],
            "text": [document.text for document in documents],
        }
    )
    for task, kind in tasks.items():
        values = _one_spelling([document.labels[task] for document in documents], task, name, notes)
        frame[task] = pd.Series(values, dtype=object if kind == "multi" else None)
    splits = None
    if layout.split:
        splits = pd.Series([document.split for document in documents], name="split")
        straddling = splits.groupby(frame["patient"]).nunique() > 1
        notes["Patients whom the split column puts in more than one split"] = int(straddling.sum())
    dates = _latest_dates(documents, date_format, name, layout.date) if layout.date else None
    facilities = None
    if layout.facility:
        facilities = pd.Series([document.facility for document in documents], name="facility")
        notes["Documents with a blank facility"] = int((facilities == "").sum())
    return Corpus(name, frame, tasks, split=splits, dates=dates, notes=dict(+notes), facilities=facilities)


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
        if task in RESERVED:
            raise InputError(
                f"A task can't be named {task!r}: the corpus has a column of that name. "
                f"Rename the column, or pass it as {task.capitalize()!r}."
            )
    for task in sorted(added & {*single, *multi}):
        raise InputError(
            f"A task can't be named {task!r} here: the tables of predictions have a column of that name. "
            f"Rename the column, or pass it in another case, such as {task.upper()!r}."
        )
    kinds: tuple[tuple[list[str], Kind], ...] = (single, "single"), (multi, "multi")
    return {task: kind for names, kind in kinds for task in names}


def among(tasks: Collection[str], names: list[str]) -> list[str]:
    by_fold = {fold(task): task for task in tasks}
    for name in names:
        if fold(name) not in by_fold:
            raise unknown("task in blank_as_label:", name, tasks)
    return [by_fold[fold(name)] for name in names]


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


def _one_spelling(values: list[Label], task: str, name: str, notes: Counter[str]) -> list[Label]:
    """Write each label in its commonest spelling, and note labels that deserve a second look."""
    counts = Counter(
        label for value in values for label in ([value] if isinstance(value, str) else value or ())
    )
    spellings: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(fold(label), label)
    if not spellings:
        raise InputError(f"{name}: column {task!r} has no labels. Fill it in, or leave the task out.")
    if len(spellings) > MAX_LABELS:
        raise InputError(
            f"{name}: column {task!r} has {len(spellings):,} labels, and the limit is {MAX_LABELS:,}. "
            "Group rare labels, or check that this is the right column."
        )
    numbers = Counter(float(label) for label in spellings if re.fullmatch(r"\d+(\.\d+)?", label))
    notes[f"{task}: label spellings merged with one that differs only in case"] = len(counts) - len(spellings)
    notes[f"{task}: labels kept apart that differ only in zeros, as 040, 40 and 40.0 do"] = sum(
        count for count in numbers.values() if count > 1
    )
    notes[f"{task}: cells such as NA or NULL kept as labels (empty them if they mean unlabelled)"] = sum(
        count for label, count in counts.items() if fold(label) in _MISSING_WORDS
    )
    return [respell(value, spellings) for value in values]


def _latest_dates(documents: list[Document], date_format: str | None, name: str, column: str) -> pd.Series:
    cells = [cell for document in documents for cell in document.dates]
    dates = parse_dates(cells, date_format=date_format, name=name, column=column)
    latest = [max(dates[row] for row, _ in document.dates) for document in documents]
    return pd.Series(latest, name="date", dtype="datetime64[us]")
