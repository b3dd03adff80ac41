"""Any source as a stream of documents: labels joined by id, cases joined, identifiers checked."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import Any

from nbhelpers.data.corpus import MAX_CHARACTERS, Source
from nbhelpers.errors import InputError
from nbhelpers.files import rows
from nbhelpers.files.cells import Cell, fold, tidy
from nbhelpers.files.incoming import is_incoming, read_incoming
from nbhelpers.files.reader import WORKBOOKS, cell_error, located, read_rows, source_name
from nbhelpers.files.rows import Document, Label, Layout, absorb, parse_row

NOT_APPLICABLE = "not applicable"

_TEXT_BYTES_IN_MEMORY = 1 << 27
_ROLES = ("case", "patient", "split", "date", "facility")
# The columns that HL7 and a folder stand for, by the names that a person may give them.
_FIELD_OF = {
    **{name: name for name in ("id", "text", "patient", "facility", "date", "place")},
    **{"accession": "id", "mrn": "patient", "laboratory": "facility"},
}


def read_documents(
    source: Source, layout: Layout, notes: Counter[str], known: Mapping[str, Iterable[str]] | None = None
) -> Iterator[Document]:
    """The documents of `stream`, for coding: their labels take the spelling of the `known` ones."""
    spellings = {task: spellings_of(list(labels)) for task, labels in (known or {}).items()}
    for document in stream(source, layout, notes):
        label_blanks(document, layout)
        document.labels = {
            task: respell(label, spellings.get(task, {})) for task, label in document.labels.items()
        }
        yield document


def spellings_of(labels: list[str]) -> dict[str, str]:
    spellings = {fold(label): label for label in labels}
    wholes = {label.removesuffix(".0"): label for label in labels}
    # An exporter writes grade 1 as 1.0 in the months when the column has a gap.
    if len(wholes) == len(labels) and all(map(str.isdigit, wholes)):
        spellings |= {whole + ending: label for whole, label in wholes.items() for ending in ("", ".0")}
    return spellings


def respell(label: Label, spellings: Mapping[str, str]) -> Label:
    """The label or labels as `spellings`, keyed by folded form, writes them."""
    if isinstance(label, list):
        return sorted({fold(item): spellings.get(fold(item), item) for item in label}.values())
    return spellings.get(fold(label), label) if label else label


def label_blanks(document: Document, layout: Layout) -> None:
    for task in layout.blank_as_label:
        if task in document.labels and document.labels[task] is None:
            document.labels[task] = NOT_APPLICABLE if layout.tasks[task] == "single" else []


def stream(source: Source, layout: Layout, notes: Counter[str]) -> Iterator[Document]:
    """Yield a document for each row, case, HL7 report or file, in order, even if empty or with a problem.

    What was skipped or assumed is counted in `notes`. A report that the table lacks has none of its columns.
    """
    name, table = source_name(source), layout.table
    arrived = is_incoming(source)
    own = layout
    if table is not None:
        keyed = replace(layout, id=layout.id or ("id" if arrived else layout.case))
        if not keyed.id:
            raise InputError("table is joined by id. Name the column that both tables have, with id=.")
        has_sheets = name.lower().endswith(WORKBOOKS)
        second = _SecondTable(table, keyed, None if has_sheets else layout.sheet, notes)
        own = _narrowed(
            keyed, {*layout.columns, *layout.tasks} - {*second.layout.tasks, *second.layout.columns}
        )
        own = replace(own, sheet=layout.sheet if has_sheets else None)
    if arrived:
        documents = _incoming(source, own, notes)
    else:
        columns, optional = [*own.columns, *own.needed], list(own.tasks)
        if own.case and not own.patient:
            optional += rows.PATIENT_COLUMNS
        read = read_rows(
            source, columns=columns, optional=optional, sheet=own.sheet, encoding=own.encoding, notes=notes
        )
        if own.case and table is None:
            own = replace(own, id=None)
        documents = (parse_row(number, at, row, own, name) for at, (number, row) in enumerate(read, 1))
        if own.id and not layout.case:
            documents = _unique(documents, own.id, name)
    if table is not None:
        documents = second.joined(documents, notes)
    for document in _join(documents, layout, name, notes) if layout.case else documents:
        if len(document.text) > MAX_CHARACTERS:
            raise InputError(
                f"{name}, {document.place}, column {layout.text!r}: the cell starts a document of over "
                f"{MAX_CHARACTERS:,} characters, the limit. Shorten or remove it."
            )
        yield document


def _incoming(source: Source, layout: Layout, notes: Counter[str]) -> Iterator[Document]:
    name = source_name(source)
    patient, facility = layout.patient or "patient", layout.facility or "facility"
    layout = replace(layout, text="text", id="id", patient=patient, facility=facility)
    if missing := [*layout.needed, *(column for column in layout.columns if fold(column) not in _FIELD_OF)]:
        where = "Name a table that has it, with table=" if layout.table is None else "Nor has its table"
        raise InputError(
            f"{name} has no column {missing[0]!r}: its reports have only {', '.join(_FIELD_OF)}. {where}."
        )
    layout = replace(layout, tasks={})
    for number, report in enumerate(read_incoming(source, layout.table, layout.encoding, notes), 1):
        row: dict[str, Cell] = {each: tidy(report.get(_FIELD_OF[fold(each)], "")) for each in layout.columns}
        document = parse_row(number, number, row, layout, name)
        problem = report.get("problem") or document.problem
        yield replace(document, place=report["place"], problem=problem, cut_off=False)


def _narrowed(layout: Layout, columns: Collection[str]) -> Layout:
    """The layout with its text and id, and of the rest only these columns."""
    gone: dict[str, Any] = {role: None for role in _ROLES if getattr(layout, role) not in columns}
    tasks = {task: kind for task, kind in layout.tasks.items() if task in columns}
    return replace(layout, tasks=tasks, keep=[each for each in layout.keep if each in columns], **gone)


class _SecondTable:
    """`entries` are its rows by id, and `layout` the columns that it has. Rows of one id add up."""

    def __init__(self, table: Source, layout: Layout, sheet: str | None, notes: Counter[str]) -> None:
        self.name = source_name(table)
        layout = replace(layout, text=None)
        columns, optional = [str(layout.id), *layout.needed], [*layout.columns, *layout.tasks]
        read = list(read_rows(table, columns=columns, optional=optional, sheet=sheet, notes=notes))
        if not read:
            raise InputError(f"{self.name} has no row under its header. Export it again.")
        _, last_row = read[-1]  # in JSON Lines, only the last row has every column
        blanks: dict[str, Cell] = dict.fromkeys(last_row, "")
        self.layout = _narrowed(layout, blanks)
        self.entries: dict[str | int, Document] = {}
        for number, row in read:
            entry = parse_row(number, number, blanks | row, self.layout, self.name)
            first = self.entries.setdefault(entry.id or number, entry)
            if first is not entry:
                absorb(first, entry, self.layout, self.name)

    def joined(self, documents: Iterable[Document], notes: Counter[str]) -> Iterator[Document]:
        name, entries, layout = self.name, self.entries, self.layout
        unused = {entry.row for entry in entries.values()}
        alone = []
        for document in documents:
            # For a folder, the table may give a file's name with its extension.
            entry = entries.get(document.id) or entries.get(document.place.rpartition("/")[2])
            if entry is None:
                alone.append(document.place)
                document.kept |= dict.fromkeys(layout.keep, "")
            else:
                if layout.case and not entry.case:
                    if layout.training:
                        raise cell_error(name, entry.row, layout.case, rows.EMPTY)
                    document.problem = document.problem or rows.NO_ID
                unused.discard(entry.row)
                for role in _ROLES:
                    attribute = "dates" if role == "date" else role
                    if getattr(layout, role):
                        setattr(document, attribute, deepcopy(getattr(entry, attribute)))
                document.labels |= deepcopy(entry.labels)
                document.kept |= entry.kept
                document.identity |= entry.identity
            yield document
        notes[f"Reports whose id is not in {name} ({located(alone)})"] += len(alone)
        places = [f"row {row}" for row in sorted(unused)]
        notes[f"Ids in {name} without a report ({located(places)})"] += len(places)


def _unique(documents: Iterable[Document], column: str, name: str) -> Iterator[Document]:
    first_row: dict[str, int] = {}
    for document in documents:
        if document.id and first_row.setdefault(document.id, document.row) != document.row:
            reason = (
                f"repeats the id of row {first_row[document.id]}. Remove one of the rows, or pass "
                f"case={column!r} to join them into one document."
            )
            raise cell_error(name, document.row, column, reason)
        yield document


def _join(
    documents: Iterable[Document], layout: Layout, name: str, notes: Counter[str]
) -> Iterator[Document]:
    """One document a case, in order of first appearance."""
    cases: dict[str | int, tuple[Document, list[tuple[int, int]]]] = {}
    # A case's last report may be the file's last row, so texts wait, on disk once they outgrow memory.
    with SpooledTemporaryFile(max_size=_TEXT_BYTES_IN_MEMORY) as texts:
        for report in documents:
            key = report.case or report.row
            identifier = report.case or (report.id if report.text else "")
            if key in cases and _is_another_patient(cases[key][0], report, layout):
                cases[key][0].problem = report.problem = rows.TWO_PATIENTS
                key, identifier = report.row, f"{report.case} ({report.place})"
            if key in cases:
                absorb(cases[key][0], report, layout, name)
                notes["Rows joined to an earlier row of their case"] += 1
            else:
                cases[key] = replace(report, text="", id=identifier), []
            if report.text:
                cases[key][1].append((texts.tell(), texts.write(report.text.encode())))
        for document, spans in cases.values():
            parts = []
            for start, size in spans:
                texts.seek(start)
                parts.append(texts.read(size).decode())
            yield replace(document, text="\n\n".join(parts))


def _is_another_patient(case: Document, report: Document, layout: Layout) -> bool:
    pairs = [(case.identity.get(column), value) for column, value in report.identity.items()]
    if not layout.training:  # there `absorb` refuses it
        pairs.append((case.patient, report.patient))
    return any(ours and theirs and ours != theirs for ours, theirs in pairs)
