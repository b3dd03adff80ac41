"""Code a file of reports: read a few, predict, flag the doubtful answers, write, and keep only counts."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.data.corpus import Kind, Names, Source, as_names
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.files.cells import fold
from nbhelpers.files.documents import Document, read_documents
from nbhelpers.files.incoming import is_incoming
from nbhelpers.files.reader import source_name
from nbhelpers.files.rows import Layout
from nbhelpers.files.table import among
from nbhelpers.files.titles import read_titles
from nbhelpers.model.model import Model
from nbhelpers.model.novelty import Profile, WordCounts
from nbhelpers.progress import bar, headless, log
from nbhelpers.registry.audit import TRAINED, sentence
from nbhelpers.registry.decide import WHOLE, review_reasons
from nbhelpers.registry.review import CUT, EMPTY, REASONS, Review, drift
from nbhelpers.registry.workbook import Sheet
from nbhelpers.registry.writer import table_writer
from nbhelpers.storage import StrPath

TARGET = 0.97
CHUNK_DOCUMENTS = 256
CHUNK_CHARACTERS = 2_000_000
LOG_DOCUMENTS = 2000


@dataclass(frozen=True, eq=False)
class Coded:
    """What `code_file` returns. Its docstring lists the fields."""

    path: Path
    documents: int
    needs_review: int
    reasons: dict[str, int]
    fields: pd.DataFrame
    profile: pd.DataFrame
    warnings: list[str]
    notes: dict[str, int]
    answers: int
    answers_saved: int
    by_hand: list[str]
    check: pd.DataFrame
    summary: list[str]


def code_file(
    model: Model,
    source: Source,
    *,
    output: StrPath,
    text: str = "text",
    id: str | None = None,
    case: str | None = None,
    tasks: Names = None,
    blank_as_label: Names = None,
    target: float | Mapping[str, float] = TARGET,
    report_cutoff: float | None = None,
    audit_share: float = 0.05,
    seed: int = 0,
    sheet: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    facility: str | None = None,
    keep: Names = None,
    include_text: bool = False,
    titles: Source | None = None,
    table: Source | None = None,
) -> Coded:
    """Code a file of reports, and write a row for each, with the answers that a person must check flagged.

    Args:
        model: From `load_model`.
        source: A table or DataFrame, HL7, or a folder of documents.
        output: The file to write: .xlsx, .csv or .parquet. docs/your-own-data.md has its columns.
        text: The column of reports.
        id: The column of ids. Without it, the reports are numbered from 1.
        case: A column; rows that share a value in it are coded as one document.
        tasks: What to code; by default all that the model can.
        blank_as_label: Tasks whose blank label in `source` is scored, as "not applicable".
        target: The accuracy asked of answers that pass, for all tasks or by task. One left out has 0.97.
        report_cutoff: From notebook 14, to hold whole reports to the target too.
        audit_share: The share of all reports that coders check in full.
        seed: Another seed draws another audit sample.
        sheet: The worksheet, if several have these columns.
        encoding: Of a text file, only if its letters look wrong: "cp1251", say.
        overwrite: Whether an existing output gives way. It is kept, as `replaced-<time>-<name>`.
        facility: The column of hospitals. Without it, every hospital counts as new.
        keep: Columns to carry over, such as the patient's.
        include_text: Whether to add each report and the phrases behind its answers.
        titles: A table of task, label and title; "icd-o-3"; or a folder that holds those tables.
        table: A table that goes with HL7 or a folder.

    Returns:
        Counts, which hold no text or identifier: `documents`, `needs_review` and `reasons`; `answers`, and
        `answers_saved`, those that need no look; `by_hand`, the tasks without a cut-off; `fields`, each
        task's cut-off and counts; `check` and `summary`, the verdicts by the input's own labels; `profile`,
        the median length and share of unknown words, here and on val; `warnings`, `notes` and `path`.

    Example:
        >>> nb.code_file(model, "new.xlsx", output="coded.xlsx", text="Report")  # doctest: +SKIP
    """
    if not isinstance(model, Model):
        raise InputError("The first argument must be a model. Load one with nb.load_model(folder).")
    for name, share in (("audit_share", audit_share), ("report_cutoff", report_cutoff or 0)):
        if not 0 <= share <= 1:
            raise InputError(f"{name} is {share}. Give a share from 0 to 1, such as 0.05 for 5%.")
    by_field = target if isinstance(target, Mapping) else dict.fromkeys(model.tasks, target)
    refuse_unknown("task", [*as_names(tasks), *by_field], model.tasks)
    chosen = [task for task in model.specs.values() if task.name in (as_names(tasks) or model.tasks)]
    targets = {task.name: by_field.get(task.name, TARGET) for task in chosen}
    for name, each in targets.items():  # a bad target is refused before anything is read
        model.cutoff(name, each, facility=None)
    review = Review(model, targets, report_cutoff, audit_share, seed)
    name = source_name(source)
    path = Path(output).expanduser()
    original = None if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    if original and original.exists() and path.is_file() and path.samefile(original):
        raise InputError(f"The output is the input file, {name}. Give the output another name.")
    labels = {task.name: task.labels for task in chosen}
    if is_incoming(source):  # HL7 and a folder name these themselves
        id, facility = id or "id", facility or "facility"
    kept = list(dict.fromkeys(as_names(keep)))
    for option, names in {"keep": keep, "id": id, "case": case, "facility": facility}.items():
        if not include_text and fold(text) in map(fold, as_names(names)):
            raise InputError(
                f"{option} names {text!r}, the reports. Name another column, or set include_text, which "
                "marks the file as holding them."
            )
    kinds: dict[str, Kind] = {task.name: "multi" if task.multilabel else "single" for task in chosen}
    kinds |= {f"{name}_needs_review": "single" for name in targets}
    blanks = among(model.tasks, as_names(blank_as_label))
    layout = Layout(
        text, kinds, blanks, id, case, facility, kept, table=table, sheet=sheet, encoding=encoding
    )
    book = Sheet(path, model, review, read_titles(titles, labels), layout, include_text)

    notes: Counter[str] = Counter()
    documents = read_documents(source, layout, notes, labels)
    lengths, rare = array("q"), array("q")
    columns = book.columns()
    look = book.look()
    with table_writer(path, columns, look, overwrite) as append:
        for chunk in _chunks(bar(_without_own_answers(documents, targets, notes), "Coding")):
            cleaned, found = model.read([document.text for document in chunk])
            words = WordCounts.of(cleaned, model.view)
            append([[row.get(name) for name in columns] for row in _rows(book, chunk, words, found)])
            lengths.extend(words.lengths)
            rare.extend(words.rare)
            if headless() and len(lengths) % LOG_DOCUMENTS < len(chunk):
                log(f"{len(lengths):,} documents coded so far")
        if not lengths:
            raise InputError(f"{source_name(source)} has no row under its header. Export it again.")
        usual = Profile.of(lengths, rare)
        warnings = drift(model.profile, usual)
        look.sheets["about"] += book.about([*model.notices, *warnings])

    check = review.check()
    fields = review.fields()
    summary = [sentence(str(task), row) for task, row in check.iterrows() if fields["labelled"].any()]
    notes[TRAINED] = sum(count for outcome, count in review.tally[WHOLE,].items() if outcome.trained)
    coded = Coded(
        path,
        len(lengths),
        len(lengths) - review.reasons[""],
        dict.fromkeys(REASONS, 0) | {reason: count for reason, count in review.reasons.items() if reason},
        fields,
        pd.DataFrame([asdict(model.profile), asdict(usual)], ["val", "this file"]),
        warnings,
        dict(+notes),
        len(lengths) * len(chosen),
        review.answers_saved,
        [task for task in targets if review.cutoffs(task) == {None}],
        check,
        summary,
    )
    log(
        f"{path.name}: {coded.documents:,} documents coded, {coded.needs_review:,} to review; "
        f"{coded.answers_saved:,} of {coded.answers:,} answers need no look"
    )
    if coded.by_hand:
        log(f"Always by hand, having no cut-off at the target: {', '.join(coded.by_hand)}")
    for warning in [*model.notices, *warnings]:
        log(f"Warning: {warning}")
    return coded


def _without_own_answers(
    documents: Iterable[Document], tasks: Iterable[str], notes: Counter[str]
) -> Iterator[Document]:
    """In a file that was coded before, a task's column holds a model's answers, which prove nothing."""
    for document in documents:
        for task in tasks:
            if f"{task}_needs_review" in document.labels and document.labels.pop(task, None) is not None:
                notes["Answers of an earlier coding, not scored as labels (nb.audit judges those)"] += 1
        yield document


def _rows(
    book: Sheet, chunk: list[Document], words: WordCounts, found: dict[str, np.ndarray]
) -> Iterator[dict[str, Any]]:
    model, review, cleaned = book.model, book.review, words.texts
    answers = model.answers(cleaned, found, pd.RangeIndex(len(chunk)))
    doubts = model.doubts_of_counted(words, found, review.targets)
    for number, document in enumerate(chunk):
        if document.problem:
            doubts.iloc[number] = document.problem
        elif not cleaned[number]:
            doubts.iloc[number] = EMPTY
        elif document.cut_off:
            doubts.iloc[number] = CUT
    facilities = [document.facility for document in chunk]
    reasons = review_reasons(
        model, answers, doubts, review.targets, facilities=facilities, report_cutoff=review.report_cutoff
    )
    trained = model.trained_on([document.text for document in chunk])
    answers = answers.astype(object).where(answers.notna(), None)  # pandas has NaN for an empty text's label
    rows = zip(chunk, answers.to_dict("records"), reasons.to_dict("records"), strict=True)
    for number, (document, answer, own_reasons) in enumerate(rows):
        promised = review.judge(document, answer, own_reasons, trained[number])
        probabilities = {task: each[number] for task, each in found.items()} if cleaned[number] else {}
        yield book.row(document, answer, probabilities, own_reasons, promised)


def _chunks(documents: Iterable[Document]) -> Iterator[list[Document]]:
    chunk, characters = [], 0
    for document in documents:
        chunk.append(document)
        characters += len(document.text)
        if len(chunk) >= CHUNK_DOCUMENTS or characters >= CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
