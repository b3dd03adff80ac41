"""Code a file of reports: read a few, predict, flag the doubtful answers, write, and keep only counts."""

import os
import time
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.coding.review import REASONS, Review, drift
from nbhelpers.data.corpus import Kind
from nbhelpers.data.files.documents import Document, read_documents
from nbhelpers.data.files.reader import Source, source_name
from nbhelpers.data.files.table import Names, among, as_names
from nbhelpers.data.files.writer import Columns, table_writer
from nbhelpers.errors import InputError, unknown
from nbhelpers.inference.model import Model
from nbhelpers.inference.profile import Profile
from nbhelpers.models.task import Task
from nbhelpers.progress import bar, headless, log

CHUNK_DOCUMENTS = 256
CHUNK_CHARACTERS = 2_000_000
LOG_SECONDS = 30


@dataclass(frozen=True, eq=False)
class Coded:
    """What `code_file` did. It holds no text or identifier.

    reasons: how many documents need review, by reason.
    fields: for each task and for whole reports, how many passed, and the accuracy where the file has labels.
    profile: median length and share of unknown words, on val and in this file.
    notes: what the reader skipped or assumed, with counts.
    """

    path: Path
    documents: int
    needs_review: int
    reasons: dict[str, int]
    fields: pd.DataFrame
    profile: pd.DataFrame
    warnings: list[str]
    notes: dict[str, int]


def code_file(
    model: Model,
    source: Source,
    *,
    output: str | os.PathLike[str],
    text: str = "text",
    id: str | None = None,
    case: str | None = None,
    tasks: Names = None,
    blank_as_label: Names = None,
    target: float = 0.97,
    report_cutoff: float | None = None,
    audit_share: float = 0.05,
    seed: int = 0,
    sheet: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> Coded:
    """Write a row for each report or case of a file or DataFrame. docs/your-own-data.md has the columns."""
    if not isinstance(model, Model):
        raise InputError("The first argument must be a model. Load one with nb.load_model(folder).")
    for name, share in (("audit_share", audit_share), ("report_cutoff", report_cutoff or 0)):
        if not 0 <= share <= 1:
            raise InputError(f"{name} is {share}. Give a share from 0 to 1, such as 0.05 for 5%.")
    for name in set(as_names(tasks)) - set(model.tasks):
        raise unknown("task", name, model.tasks)
    chosen = [task for task in model.specs.values() if task.name in (as_names(tasks) or model.tasks)]
    cutoffs = {task.name: model.cutoff(task.name, target=target) for task in chosen}
    review = Review(cutoffs, report_cutoff, audit_share, seed)
    path = _destination(source, output, overwrite)

    notes: Counter[str] = Counter()
    kinds: dict[str, Kind] = {task.name: "multi" if task.multilabel else "single" for task in chosen}
    documents = read_documents(
        source,
        text=text,
        id=id,
        case=case,
        tasks=kinds,
        known_labels={task.name: task.labels for task in chosen},
        blank_as_label=among(model.tasks, as_names(blank_as_label)),
        sheet=sheet,
        encoding=encoding,
        notes=notes,
    )
    lengths, unknown_shares = array("d"), array("d")
    with table_writer(path, _columns(chosen)) as append:
        for chunk in _chunks(_watched(documents)):
            cleaned, probabilities = model.read([document.text for document in chunk])
            append(_rows(model, chosen, chunk, cleaned, probabilities, review))
            for measured in (Profile.of([each], model.view) for each in cleaned if each):
                lengths.append(measured.words)
                unknown_shares.append(measured.unknown_share)
        if not review.documents:
            raise InputError(f"{source_name(source)} has no row under its header. Export it again.")

    found = Profile(*(float(np.median(values or [0])) for values in (lengths, unknown_shares)))
    warnings = drift(model.profile, found)
    log(f"{path.name}: {review.documents:,} documents coded, {review.needs_review:,} to review")
    for warning in warnings:
        log(f"Warning: {warning}")
    profile = pd.DataFrame([asdict(model.profile), asdict(found)], ["val", "this file"])
    reasons = {reason: review.reasons[reason] for reason in REASONS}
    return Coded(
        path, review.documents, review.needs_review, reasons, review.fields(), profile, warnings, dict(+notes)
    )


def _destination(source: Source, output: str | os.PathLike[str], overwrite: bool) -> Path:
    name, path = source_name(source), Path(output).expanduser()
    if not path.is_file():
        return path
    original = None if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    if original and original.exists() and path.samefile(original):
        raise InputError(f"The output is the input file, {name}. Give the output another name.")
    if not overwrite:
        raise InputError(
            f"{path.name} exists, and may hold someone's corrections. Name another output, or set overwrite."
        )
    return path


def _columns(tasks: list[Task]) -> Columns:
    columns: list[tuple[str, type]] = [("id", str), ("row", int)]
    for task in tasks:
        kinds = {"": list if task.multilabel else str, "_confidence": float, "_runner_up": str}
        columns += [(task.name + ending, kind) for ending, kind in (kinds | {"_needs_review": bool}).items()]
    columns += [("needs_review", bool), ("review_reason", str), ("model_id", str)]
    [(name, count)] = Counter(name for name, _ in columns).most_common(1)
    if count > 1:
        raise InputError(
            f"The task {name!r} has the name of another column of the output. Leave it out with tasks, "
            "or rename its column and train again."
        )
    return dict(columns)


def _rows(
    model: Model,
    tasks: list[Task],
    chunk: list[Document],
    cleaned: list[str],
    found: dict[str, np.ndarray],
    review: Review,
) -> list[list[Any]]:
    answers = model.answers(cleaned, found, pd.RangeIndex(len(chunk))).to_dict("records")
    rows = []
    for number, (document, text, answer) in enumerate(zip(chunk, cleaned, answers, strict=True)):
        flagged, reason = review.judge(document, answer, empty=not text)
        row: list[Any] = [document.id, document.row]
        for task in tasks:
            label = answer[task.name] if text else None
            runner_up = _runner_up(task, found[task.name][number]) if text else None
            row += [label, round(answer[f"{task.name}_confidence"], 6), runner_up, task.name in flagged]
        rows.append([*row, bool(reason), reason or None, model.id])
    return rows


def _runner_up(task: Task, probabilities: np.ndarray) -> str | None:
    """The most probable label that is not in the answer."""
    left_out = probabilities < task.threshold
    if not task.multilabel:
        left_out = np.arange(len(probabilities)) != probabilities.argmax()
    return task.labels[np.where(left_out, probabilities, -1).argmax()] if left_out.any() else None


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


def _watched(documents: Iterable[Document]) -> Iterator[Document]:
    """A bar for a person, an occasional line for a log. A streamed file's length is not known ahead."""
    last = time.monotonic()
    for count, document in enumerate(bar(documents, "Coding")):
        if time.monotonic() - last > LOG_SECONDS and headless():
            log(f"{count:,} documents coded so far")
            last = time.monotonic()
        yield document
