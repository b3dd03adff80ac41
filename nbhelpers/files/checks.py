"""The data check of a user's own reports: labels that can't be meant, and what deserves a second look."""

import re
from collections import Counter

from nbhelpers.errors import InputError
from nbhelpers.files.cells import NULLS, fold
from nbhelpers.files.documents import respell
from nbhelpers.files.rows import EXCEL_CELL_LIMIT, Document, Label, Layout

MAX_LABELS = 50_000
# A column is an identifier if this many of its values, and this share, are distinct. A patient's number
# repeats with each report, so a telling name lowers the share.
_IDENTIFIER_COUNT, _IDENTIFIER_SHARE, _NAMED_IDENTIFIER_SHARE = 20, 0.9, 0.25

_MISSING_WORDS = NULLS - {"none"} | {"-", ".", "?"}
_FLAGS = {"0", "1", "0.", "1.", "0.0", "1.0", "true", "false"}
_CODES_WITH_SPACES = re.compile(r"([A-Za-z]{0,2}\d[\w./-]+ )+[A-Za-z]{0,2}\d[\w./-]+")
_NAMES_PEOPLE = re.compile(r"(?<![a-z])(mrn|ssn|accession|patient|surname|name|id)(?![a-z])")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")

_CUT_OFF = f"Texts at Excel's limit of {EXCEL_CELL_LIMIT:,} characters, probably cut off"
_UNCODED = "Rows with no label at all, which blank_as_label labels (remove them if nobody has coded them)"
_WITHOUT_SPACES = (
    "Texts in a script without spaces, such as Chinese, whose words most models can't tell apart "
    "(train the model fragments, which needs no spaces)"
)
_MERGED = "label spellings merged with one that differs only in case"
_ZEROS = "labels kept apart that differ only in zeros, as 040, 40 and 40.0 do"
_MISSING = "cells such as NA or NULL kept as labels (empty them if they mean unlabelled)"
_SPACED = "cells of codes joined by spaces, each read as one label (in multilabels, join them by ;)"

# A note's sentence -> the places that it is about.
Findings = dict[str, list[str]]


def check_documents(documents: list[Document], layout: Layout) -> Findings:
    """To be called while blanks are still blank."""
    uncoded = [each for each in documents if all(label is None for label in each.labels.values())]
    return {
        _CUT_OFF: [each.place for each in documents if each.cut_off],
        _UNCODED: [each.place for each in uncoded if layout.blank_as_label],
        _WITHOUT_SPACES: [each.place for each in documents if _is_unspaced(each.text[:2000])],
    }


def _is_unspaced(text: str) -> bool:
    return not text.isascii() and len(_UNSPACED.findall(text)) > len(text) / 4


def check_labels(
    documents: list[Document], task: str, name: str, notes: Counter[str]
) -> tuple[list[Label], Findings]:
    """Each document's label in its commonest spelling."""
    values = [document.labels[task] for document in documents]
    cells = [[value] if isinstance(value, str) else value or [] for value in values]
    counts = Counter(label for cell in cells for label in cell)
    spellings: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings.setdefault(fold(label), label)
    if fault := _fault(task, [value for value in values if value], spellings):
        raise InputError(f"{name}: column {task!r} {fault}")

    numbers = {label: float(label) for label in spellings if re.fullmatch(r"\d+(\.\d+)?", label)}
    alike = Counter(numbers.values())
    merged = {label for label in counts if spellings[fold(label)] != label}
    zeros = {label for label, number in numbers.items() if alike[number] > 1}
    missing = {label for label in counts if fold(label) in _MISSING_WORDS}
    spaced = {label for label in counts if _CODES_WITH_SPACES.fullmatch(label)}
    remarks = [
        (_MERGED, merged, len(merged)),
        (_ZEROS, zeros, len(zeros)),
        (_MISSING, missing, sum(counts[label] for label in missing)),
        (_SPACED, spaced, sum(counts[label] for label in spaced)),
    ]
    found = {}
    for remark, labels, count in remarks:
        note = f"{task}: {remark}"
        notes[note] = count
        found[note] = [each.place for each, cell in zip(documents, cells, strict=True) if labels & set(cell)]
    return [respell(value, spellings) for value in values], found


def _fault(task: str, values: list[str | list[str]], spellings: dict[str, str]) -> str:
    if not spellings:
        return "has no labels. Fill it in, or leave the task out."
    sizes = {1 if isinstance(value, str) else len(value) for value in values}
    share = _NAMED_IDENTIFIER_SHARE if _NAMES_PEOPLE.search(fold(task)) else _IDENTIFIER_SHARE
    if sizes == {1} and len(spellings) >= max(_IDENTIFIER_COUNT, share * len(values)):
        return (
            f"has {len(spellings):,} different values in {len(values):,} rows, so it looks like an "
            "identifier, not a label. Pass it as id= or patient=, or leave it out."
        )
    if len(spellings) > MAX_LABELS:
        return (
            f"has {len(spellings):,} labels, and the limit is {MAX_LABELS:,}. "
            "Group rare labels, or check that this is the right column."
        )
    if isinstance(values[0], list) and set(" ".join(spellings).split()) <= _FLAGS:
        lengths = {len(" ".join(value).split()) for value in values}
        if min(lengths) > 1:
            return (
                "holds lists of 0 and 1, which do not say what each place stands for. "
                "Write each set as the labels that apply, such as I10; E11.9."
            )
    return ""
