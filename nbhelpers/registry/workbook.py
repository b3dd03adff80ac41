"""The coders' workbook: its columns, a row for each report, and the sheets behind them."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from openpyxl.utils import get_column_letter

from nbhelpers.errors import InputError
from nbhelpers.files.cells import fold
from nbhelpers.files.documents import Document
from nbhelpers.files.rows import Layout
from nbhelpers.files.titles import Titles
from nbhelpers.model.model import SYNTHETIC, Model
from nbhelpers.model.task import Task
from nbhelpers.registry.decide import LOW, describe
from nbhelpers.registry.entries import CANDIDATES, CODES, RECORD, TEXT, copy_mark, listed, text_mark
from nbhelpers.registry.review import AUDIT, LOOK_FOR, OTHERWISE, Review
from nbhelpers.registry.writer import Columns, Look

PHRASES, CONTEXT, WEAKEST = 3, 2, 0.25  # phrases; words on each side; a word's share of the top weight
BETWEEN_PHRASES = " | "
LONGEST_TEXT = 30_000  # Excel's cell holds 32,767 characters, and some are escaped
TEXT_GOES_ON = " [The rest does not fit in a cell.]"
DETAILS = (
    *("_title", "_confidence", "_runner_up", "_runner_up_title", "_runner_up_confidence"),
    *("_third", "_third_title", "_third_confidence"),
)
READING = ("text", "id", "case", "facility", "sheet", "encoding")  # recorded, to read the reports again
INSTRUCTIONS = (
    "Blue rows are the queue. Enter your code in each yellow cell of a _coder column.",
    "Enter it even if you agree with the model: a blank counts as unchecked.",
    "Join several codes with a semicolon, and write [] for none. Change no other column.",
    "Decisions made in 16_review are not shown here, but kept in .journal files beside this.",
)
QUEUED, TO_FILL = "DDEBF7", "FFE699"  # the colours of a row in the queue, and of a cell that is due


@dataclass(repr=False)
class Sheet:
    """What `code_file` writes to `path`, from reports that are read by `layout`."""

    path: Path
    model: Model
    review: Review
    titles: Titles
    layout: Layout
    include_text: bool
    # It names the batch.
    made: str = field(default_factory=lambda: datetime.now().isoformat(" ", "microseconds"))

    def columns(self) -> Columns:
        tasks = [self.model.specs[name] for name in self.review.targets]

        def of(*endings: str) -> list[tuple[str, type]]:
            return [(task.name + end, _kind(task, end)) for task in tasks for end in endings]

        # What a coder needs for each task comes first, so that it is on the first screen.
        columns = [("id", str), ("row", int), *of("", "_needs_review", "_coder"), ("review_reason", str)]
        if self.include_text:
            columns += [(TEXT, str), *of("_evidence")]
        columns += [("needs_review", bool), ("audit_sample", bool)]
        columns += [(name, str) for name in self.layout.keep]
        if self.layout.facility:
            columns.append(("facility", str))
        columns += of(*DETAILS)
        columns.append(("model_id", str))
        if self.model.synthetic:
            columns.append(("notice", str))
        columns.append((RECORD, str))
        # A task may be `ID` beside `id`; only kept columns are compared without case.
        exact, folded = Counter(name for name, _ in columns), Counter(fold(name) for name, _ in columns)
        if taken := [name for name in self.layout.keep if folded[fold(name)] > 1]:
            raise InputError(
                f"The output has a column {taken[0]!r} of its own. Leave that out of keep, or rename it."
            )
        if repeated := [name for name, count in exact.items() if count > 1]:
            raise InputError(
                f"The task {repeated[0]!r} has the name of another column of the output. Leave it out with "
                "tasks, or rename its column and train again."
            )
        return dict(columns)

    def row(
        self,
        document: Document,
        answer: Mapping[Any, Any],
        found: Mapping[str, np.ndarray],
        reasons: Mapping[Any, str],
        promised: dict[str, Any],
    ) -> dict[str, Any]:
        """One report's cells, and perhaps more than `columns`. `found` is empty for a report without text."""
        text = document.text
        if len(text) > LONGEST_TEXT and self.path.suffix.lower() == ".xlsx":
            text = text[:LONGEST_TEXT] + TEXT_GOES_ON
        reason = describe(reasons) or (AUDIT if promised["audit"] else None)
        row: dict[str, Any] = {"id": document.id, "row": document.row, "model_id": self.model.id, TEXT: text}
        row |= {"needs_review": bool(reason), "review_reason": reason}
        row |= {"audit_sample": promised["audit"], "notice": SYNTHETIC, "facility": document.facility}
        row |= document.kept
        for name in self.review.targets:
            task = self.model.specs[name]
            row |= {f"{name}_needs_review": bool(reasons[name]), f"{name}_confidence": 0.0}
            if found:
                row |= self._candidates(task, answer[name], answer[f"{name}_confidence"], found[name])
                if self.include_text:
                    row[f"{name}_evidence"] = phrases(self.model, document.text, name, listed(answer[name]))
        # In every row, so that it survives sorting, a change of format and the loss of the other sheets.
        record = {"id": document.id, "row": document.row, "text": text_mark(document.text), "made": self.made}
        record |= promised | {"keep": self.layout.keep, "copy": copy_mark(document.text)}
        record["reading"] = {option: value for option in READING if (value := getattr(self.layout, option))}
        return row | {RECORD: json.dumps(record, separators=(",", ":"))}

    def _candidates(self, task: Task, answer: Any, confidence: float, found: np.ndarray) -> dict[str, Any]:
        """The answer, and the two likeliest labels outside it. Single labels share the answer's doubt."""
        given = listed(answer)
        titles = self.titles[task.name]
        order = np.argsort(-found, kind="stable")
        others = [j for j in order[: len(given) + 2] if task.labels[j] not in given]
        scale = 1 if task.multilabel else (1 - confidence) / (found[order[1:]].sum(dtype=float) or 1)
        ranked = [(answer, confidence), *((task.labels[j], float(found[j]) * scale) for j in others)]
        cells: dict[str, Any] = {}
        for ending, (label, chance) in zip(CANDIDATES, ranked, strict=False):
            name = task.name + ending
            title = "; ".join(filter(None, map(titles.get, listed(label))))
            cells |= {name: label, f"{name}_confidence": round(chance, 6), f"{name}_title": title or None}
        return cells

    def look(self) -> Look:
        columns = self.columns()
        widths = {name: max(len(name) + 4, 12) for name in columns}
        widths |= {"id": 14, "row": 6, "review_reason": 22, RECORD: 0}
        letters = {name: f"${get_column_letter(number)}2" for number, name in enumerate(columns, 1)}
        whole = f'{letters["audit_sample"]},{letters["review_reason"]}="{LOW}"'
        colours = []
        for task, titles in self.titles.items():
            longest = 22 if self.model.specs[task].multilabel else min(max(map(len, titles)) + 2, 22)
            widths[task] = max(len(task) + 2, longest)
            widths[f"{task}_needs_review"] = len(task) + 9  # its heading takes two lines
            widths[f"{task}_coder"] = max(len(task) + 7, longest)
            for ending in CANDIDATES:
                widths[f"{task}{ending}_title"] = 30 if any(titles.values()) else 0
            due = f"OR({letters[f'{task}_needs_review']},{whole})"
            colours.append((f"{task}_coder", f"{task}_coder", due, TO_FILL))
        colours.append(("id", "audit_sample", letters["needs_review"], QUEUED))
        wrapped = []
        if self.include_text:
            evidence = [f"{task}_evidence" for task in self.titles]
            wrapped = [TEXT, "review_reason", *evidence]
            widths |= {TEXT: 90} | dict.fromkeys(evidence, 40)
        codes = [(task, *each) for task, titles in self.titles.items() for each in titles.items()]
        lists, first = {}, 2
        for task, titles in self.titles.items():
            lists[f"{task}_coder"] = f"{CODES}!$B${first}:$B${first + len(titles) - 1}"
            first += len(titles)
        return Look(
            widths, wrapped, lists, colours, {"about": [], CODES: [("task", "label", "title"), *codes]}
        )

    def about(self, warnings: list[str]) -> list[tuple[Any, ...]]:
        review = self.review
        holds = (
            "patient text, identifiers and diagnoses" if self.include_text else "identifiers and diagnoses"
        )
        lines: list[tuple[Any, ...]] = [
            ("item", "value"),
            ("Confidential", f"This file holds {holds}."),
            ("Model", self.model.id),
            ("Coded on", self.made.partition(".")[0]),
            *(("Warning", warning) for warning in warnings),
            *zip_longest(["What to do"], INSTRUCTIONS),
            ("Audit sample", f"{review.audit_share:.1%} of all reports, seed {review.seed}"),
            ("Cut-off for whole reports", review.report_cutoff or "none"),
        ]
        for task, target in review.targets.items():
            used = sorted(review.cutoffs(task), key=lambda least: 2 if least is None else least)
            cutoffs = ", ".join("always by hand" if least is None else f"{least:.6f}" for least in used)
            lines += [(f"{task}: target", target), (f"{task}: cut-off", cutoffs)]
        lines += [(f"Reason: {reason}", advice) for reason, advice in LOOK_FOR.items()]
        lines.append(("Any other reason", OTHERWISE))
        return lines


def _kind(task: Task, ending: str) -> type:
    if ending.endswith("_confidence"):
        return float
    return {"": list if task.multilabel else str, "_needs_review": bool}.get(ending, str)


def phrases(model: Model, text: str, task: str, labels: list[str]) -> str | None:
    """The weightiest words for each label, with their neighbours, as they stand in the report."""
    found = []
    for label in labels[:PHRASES]:
        table = model.explain(text, task=task, label=label).table
        weights, starts, ends = (table[column].to_numpy() for column in ("weight", "start", "end"))
        if np.unique(weights[table["read"].to_numpy()]).size < 2:  # no word counts for more than another
            continue
        left = np.where(weights >= WEAKEST * weights.max(), weights, 0)
        for _ in range(PHRASES // len(labels[:PHRASES])):
            if left[best := int(left.argmax())]:
                first = max(best - CONTEXT, 0)
                last = min(best + CONTEXT, len(left) - 1)
                found.append(" ".join(text[starts[first] : ends[last]].split())[:200].strip(" .,:;"))
                left[first : last + 1] = 0
    return BETWEEN_PHRASES.join(dict.fromkeys(filter(None, found))) or None
