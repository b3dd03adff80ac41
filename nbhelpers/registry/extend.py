"""A study with the rows that coders checked: they join train, and val and test stay as they are."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd

from nbhelpers.data.corpus import Source
from nbhelpers.errors import InputError
from nbhelpers.files.cells import Unreadable, as_identifier
from nbhelpers.files.documents import Label, respell
from nbhelpers.files.reader import cell_error, located
from nbhelpers.model.study_data import labels_of
from nbhelpers.progress import log
from nbhelpers.registry.entries import CodedFile, Row, copy_mark, listed, plain_id, read_coded, text_mark
from nbhelpers.registry.journal import standing
from nbhelpers.registry.review import CUT
from nbhelpers.storage import StrPath, read_json, reading, staged, write_json
from nbhelpers.study.creating import ADDED
from nbhelpers.study.study import Study

RELABELLED = "Train reports whose labels coders changed"
HELD_OUT = "Checked reports left out, being in val or test"
HELD_OUT_PATIENT = "Checked reports left out, their patient being in val or test"
DISPUTED = "Entries left out, as they disagree here or with a copy of the workbook"
UNCONFIRMED = "Entries left out, being no known code (16_review can confirm a new one)"
NOT_WHOLE = "Checked reports left out, their whole text being missing (reports= may have it)"


def extend(
    study: Study,
    path: StrPath,
    workbook: StrPath,
    patient: str | None,
    reports: Source | None,
    table: Source | None,
) -> Study:
    """See `Study.extend`. Only what coders entered becomes a label, never the model's own answer."""
    coded = read_coded(workbook, also=["review_reason", *filter(None, [patient])])
    notes: Counter[str] = Counter()
    grown = GrowingCorpus(study, notes)
    labels = _labels(study, coded, notes)
    for row, text, who in _reports(coded, labels, patient, reports, table):
        grown.take(row, text, who, labels[row.key])
    if not notes[ADDED] and not notes[RELABELLED]:
        why = "".join(f" {note}: {count:,}." for note, count in notes.items())
        raise InputError(
            f"{coded.path.name} has no entry that is new to the train split, in a column <task>_coder.{why}"
        )
    later = grown.as_study(path)
    _hand_on_choice(study, later)
    return later


class GrowingCorpus:
    """A study's documents, and the guard that keeps val and test out of what is added to them."""

    def __init__(self, study: Study, notes: Counter[str]) -> None:
        self.study, self.notes = study, notes
        documents = study.documents
        self.rows: list[dict[Any, Any]] = documents.to_dict("records")
        self.checked = list(study.data.checked)
        self.hospitals = [] if study.facilities is None else list(study.facilities)
        self.ids = set(documents["id"])
        self.patients = {plain_id(name): name for name in documents["patient"]}
        self.by_text = defaultdict(list)
        for place, text in enumerate(documents["text"]):
            self.by_text[copy_mark(text)].append(place)
        self.exact = {text_mark(text): text for text in documents["text"]}

        held_out = documents[documents["split"] != "train"]
        self.grouped = bool((held_out["patient"] != held_out["id"]).any())
        # A file without ids was numbered from 1, and those numbers say nothing about next month's reports.
        most = len(documents) + sum(study.notes.values())
        self.numbered = all(re.fullmatch("[1-9][0-9]*", id) and int(id) <= most for id in held_out["id"])
        self.held_ids = set() if self.numbered else set(map(plain_id, held_out["id"]))
        self.held_patients = set(map(plain_id, held_out["patient"])) if self.grouped else self.held_ids

    def take(self, row: Row, text: str | None, patient: str, labels: dict[str, Label]) -> None:
        """Add a report, or give the one that is there its new labels."""
        text = self.exact.get(row.record["text"], text)
        if not text:
            self.notes[NOT_WHOLE] += 1
            return
        copies = self.by_text[copy_mark(text)]
        id = row.id if row.named else f"report-{row.record['text']}"
        if plain_id(id) in self.held_ids or any(self.rows[place]["split"] != "train" for place in copies):
            self.notes[HELD_OUT] += 1
            return
        amended_id = f"{id}-{row.record['text']}"
        for place in copies:
            by_text_alone = self.numbered or not row.named
            if by_text_alone or plain_id(self.rows[place]["id"]) in (plain_id(id), plain_id(amended_id)):
                self._relabel(place, labels)
                return
        if self.grouped and not patient:
            raise InputError(
                "This study keeps each patient in one split. Name the column of patients, as patient, "
                "so that no test patient is trained on."
            )
        if plain_id(patient) in self.held_patients:
            self.notes[HELD_OUT_PATIENT] += 1
            return

        new_id = amended_id if id in self.ids else id
        if self.numbered and not self.grouped:  # its patients are only numbers too
            patient = f"patient-{plain_id(patient)}" if patient else new_id
        patient = self.patients.setdefault(plain_id(patient or id), patient or id)
        copies.append(len(self.rows))
        self.ids.add(new_id)
        self.rows.append({"id": new_id, "patient": patient, "text": text, "split": "train"})
        self.rows[-1] |= dict.fromkeys(self.study.tasks) | labels
        self.checked.append(True)
        self.hospitals.append(str(row.cells.get("facility", "")))
        self.notes[ADDED] += 1

    def _relabel(self, place: int, labels: dict[str, Label]) -> None:
        if any(self.rows[place][task] != label for task, label in labels.items()):
            self.rows[place] |= labels
            self.checked[place] = True
            self.notes[RELABELLED] += 1

    def as_study(self, path: StrPath) -> Study:
        facilities = None if self.study.facilities is None else pd.Series(self.hospitals)
        notes = dict(Counter(self.study.notes) + self.notes)
        documents, checked = pd.DataFrame(self.rows), pd.Series(self.checked)
        return self.study.with_documents(path, documents, notes=notes, facilities=facilities, checked=checked)


def _labels(study: Study, coded: CodedFile, notes: Counter[str]) -> dict[str, dict[str, Label]]:
    """Each report's entries that can be learnt from, by its key. The rows of the others are logged."""
    labels: dict[str, dict[str, Label]] = defaultdict(dict)
    left_out = defaultdict(list)
    documents, titles = study.documents, study.titles
    in_copies = coded.entries_in_copies()
    for task in [task for task in study.tasks if task in coded.codes]:
        known = {code for label in labels_of(documents[task]) for code in listed(label)}
        known |= {*coded.codes[task], *titles.loc[titles["task"] == task, "label"]}
        spellings = coded.spellings(sorted(known))
        for row in [row for row in coded.rows if row.entries(task)]:
            label = respell(row.label(task), spellings)
            rivals = standing([*row.history[task].values(), *in_copies[row.key, task]])
            is_new = not known.issuperset(listed(label))
            if any(respell(entry.label, spellings) != label for entry in rivals):
                left_out[DISPUTED].append(f"{row.number} ({task})")
            elif is_new and not row.is_confirmed(task):
                left_out[UNCONFIRMED].append(f"{row.number} ({task})")
            else:
                labels[row.key][task] = label
                if is_new:
                    notes["Entries taken as new codes"] += 1
    for note, places in left_out.items():
        notes[note] += len(places)
        log(f"{note}: row {located(places)} of {coded.path.name}.")
    if coded.unplaced:
        notes["Entries left out, as they belong to no row (nb.audit locates them)"] += len(coded.unplaced)
    return dict(labels)


def _reports(
    coded: CodedFile, keys: Collection[str], column: str | None, reports: Source | None, table: Source | None
) -> Iterator[tuple[Row, str | None, str]]:
    """The rows with these keys, each with its text, if that is whole, and its patient."""
    name = coded.path.name
    kept = column in coded.columns
    if reports is not None:
        found = coded.reports(reports, table, None if kept else column)
    elif not any(coded.texts.values()):
        raise InputError(f"{name} holds no text. Name the file that was coded, as reports.")
    elif column and not kept:
        raise InputError(f"{name} has no column {column!r}. Name the coded file too, as reports.")
    for row in [row for row in coded.rows if row.key in keys]:
        if reports is None:
            cut_off = str(row.cells.get("review_reason")).startswith(CUT)
            text = None if cut_off else coded.texts.get(row.record["text"])
            patient = ""
        else:
            report = found[row.key]
            text = None if report.cut_off or report.problem else report.text
            patient = report.patient
        try:
            patient = as_identifier(row.cells.get(str(column), "")) if kept else patient
        except Unreadable as error:
            raise cell_error(name, row.number or 0, str(column), error.reason) from None
        if column and text and not patient:
            raise cell_error(name, row.number or 0, column, "names no patient. Fill it in.")
        yield row, text, patient


def _hand_on_choice(study: Study, later: Study) -> None:
    """The tasks and targets that notebook 14 recorded stay in force in the new study."""
    old, new = study.path / "choice.json", later.path / "choice.json"
    if old.is_file() and not new.exists():
        with reading(old):
            choice = {key: value for key, value in read_json(old).items() if key != "run"}
        with staged(new) as draft:
            write_json(draft, choice)
