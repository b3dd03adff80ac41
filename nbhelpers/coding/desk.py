"""The coder's desk: a workbook's queue, one answer at a time, in a notebook."""

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ipywidgets as widgets
from IPython.display import Markdown, display

from nbhelpers.coding.entries import CANDIDATES, TEXT, Row, enter, listed, read_coded, reports_of, settle
from nbhelpers.coding.review import LOW
from nbhelpers.coding.workbook import BETWEEN_PHRASES
from nbhelpers.coding.writer import joined
from nbhelpers.data.files.cells import Unreadable, as_label, as_labels, fold
from nbhelpers.data.files.documents import Label, respell, spellings_of
from nbhelpers.data.files.reader import Source
from nbhelpers.errors import InputError
from nbhelpers.inference.heatmap import COLOUR, escape
from nbhelpers.progress import headless, show_widget

__all__ = ["show"]

MOST_LISTED = 200
_PLAIN = 'class="tex2jax_ignore mathjax_ignore"'  # or dollar signs would start an equation


def show(
    workbook: str | os.PathLike[str], *, reports: Source | None = None, table: Source | None = None
) -> None:
    """Display the queue from its first unchecked answer. `reports` has the text, if the workbook has none."""
    if headless():
        display(Markdown("The queue is worked through here, in JupyterLab. A batch job leaves it as it is."))
        return
    desk = Desk(Path(workbook), reports, table)
    if not desk.texts:
        display(Markdown("This workbook holds no text. To work through it here, name the file of `reports`."))
        return
    show_widget(desk.box)  # while it is empty: a notebook saves a description of what it displays
    desk.start()


def marked(text: str, phrases: str) -> str:
    """A report as HTML, with these phrases marked."""
    patterns = [r"\s+".join(map(re.escape, each.split())) for each in phrases.split(BETWEEN_PHRASES)]
    parts = re.split(f"({'|'.join(patterns)})", text) if all(patterns) else [text]
    mark = f'<mark style="background:{COLOUR}66;color:inherit">{{}}</mark>'
    return "".join(mark.format(escape(part)) if n % 2 else escape(part) for n, part in enumerate(parts))


class Desk:
    """`queue` has an item for each answer that a person must give, and `place` is the one on show."""

    def __init__(self, path: Path, reports: Source | None, table: Source | None) -> None:
        self.coded = coded = read_coded(path, also=[TEXT])
        if coded.path.suffix.lower() != ".xlsx":
            raise InputError(
                f"{path.name} is no workbook. To review it here, give 15_predict an .xlsx output."
            )
        for task in (task for task in coded.codes if f"{task}_coder" not in coded.rows[0].cells):
            raise InputError(f"{path.name} has no column {task}_coder. Give that column its name back.")
        self.texts = {key: each.text for key, each in reports_of(coded, reports, table).items()}
        self.queue = [
            (row, task)
            for row in coded.rows
            for task, promise in row.promises.items()
            if not promise.passed or row.record["audit"] or row.cells.get("review_reason") == LOW
        ]
        self.place = 0
        self.saver = ThreadPoolExecutor(1)  # the next report need not wait for the workbook to be written

        self.count, self.heading, self.report, self.message, self.saved = (widgets.HTML() for _ in range(5))
        wide = {"width": "auto"}
        self.candidates, self.actions = widgets.VBox(), widgets.HBox()
        self.search = widgets.Text(placeholder="Search codes and titles", layout=wide)
        self.found = widgets.Select(rows=6, layout=wide)
        self.entry = widgets.Text(placeholder="Pick a code above, or type it", layout=wide)
        self.search.observe(lambda _: self._offer(), "value")
        self.found.observe(lambda change: self._pick(change["new"]), "value")
        self.form = widgets.VBox([self.candidates, self.search, self.found, self.entry])
        controls = [self.heading, self.form, self.actions, self.message, self.saved]
        left = widgets.Box([self.report], layout={"flex": "3 1 0", "min_width": "0"})
        right = widgets.VBox(controls, layout={"flex": "2 1 0", "min_width": "0", "padding": "0 0 0 1em"})
        self.report.layout.width = "100%"
        self.box = widgets.VBox([self.count, widgets.HBox([left, right])])
        self._doubted: Label = None

    def start(self) -> None:
        self.saver.submit(self._save)  # whatever an earlier kernel left waiting
        self.go(self._next(0))

    def go(self, place: int) -> None:
        self.place, self._doubted = max(place, 0), None
        left = [row.key for row, task in self.queue if row.entries[task] is None]
        notice = f" &emsp; <b>{escape(self.coded.rows[0].cells.get('notice', ''))}</b>"
        self.count.value = f"<b>{len(left):,} answers left</b>, in {len(set(left)):,} reports{notice}"
        back = ("Back", partial(self.go, self.place - 1))
        self.form.layout.display = None if self.place < len(self.queue) else "none"
        if self.place == len(self.queue):
            self.report.value = self.heading.value = ""
            self.count.value += "<br>This is the end of the queue. Run the cells below for the audit."
            again = ("Go to the skipped", lambda: self.go(self._next(0)))
            self._fill(self.actions, [back, again] if left else [back])
            return
        row, task = self.queue[self.place]
        # Even its reason for review would tell an auditor how sure the model was.
        blind = row.record["audit"]
        why = "Audit: give your own code first." if blind else str(row.cells.get("review_reason", ""))
        if row.entries[task] is not None:
            why += f" Entered: {self._titled(task, row.entries[task])}"
        self.heading.value = (
            f'<div {_PLAIN} style="line-height:1.4"><b style="font-size:120%">{escape(task)}</b> of report '
            f"{escape(row.record['id'])}<br>{escape(why)}</div>"
        )
        evidence = "" if blind else str(row.cells.get(f"{task}_evidence", ""))
        self.report.value = self._page(self.texts[row.key], evidence)
        self._fill(self.candidates, [] if blind else self._candidates(row, task), style="info")
        skip = ("Skip", lambda: self.go(self._next(self.place + 1)))
        self._fill(self.actions, [back, skip, ("Enter code", self.enter_typed)])
        self.search.value = self.entry.value = ""
        self._offer()

    def enter_typed(self) -> None:
        row, task = self.queue[self.place]
        known, typed = self.coded.codes[task], self.entry.value.strip()
        if not typed:
            raise InputError("Pick or type a code first.")
        multilabel = isinstance(row.promises[task].answer, list)
        label = respell(as_labels(typed) if multilabel else as_label(typed), spellings_of(list(known)))
        if label != self._doubted and any(code not in known for code in listed(label)):
            self._doubted = label
            raise InputError(f"{typed} is no known code. Press Enter code again to keep it.")
        self.decide(label)

    def decide(self, label: Label) -> None:
        row, task = self.queue[self.place]
        enter(self.coded.path, row, task, label)
        self.saver.submit(self._save)
        words = f"Saved {task}: {self._titled(task, label)}."
        if row.record["audit"] and None not in row.entries.values():
            said = (
                f"{name}: {self._titled(name, promise.answer)}"
                + ("" if promise.answer == row.entries[name] else " (differs)")
                for name, promise in row.promises.items()
            )
            words += f" For that report the model had {'; '.join(said)}."
        self.message.value = f'<div {_PLAIN} style="line-height:1.4">{escape(words)}</div>'
        self.go(self._next(self.place + 1))

    def _next(self, first: int) -> int:
        places = range(first, len(self.queue))
        return next(
            (n for n in places if self.queue[n][0].entries[self.queue[n][1]] is None), len(self.queue)
        )

    def _page(self, text: str, evidence: str) -> str:
        # The phrases stand above it too, since in a long report they may lie far down.
        phrases = f"<div><b>Evidence:</b> {marked(evidence, evidence)}</div>" if evidence else ""
        style = "white-space:pre-wrap;height:26em;overflow-y:auto;border:1px solid #8884;padding:.5em"
        return (
            f'<div {_PLAIN} style="line-height:1.4;overflow-wrap:anywhere">'
            f'<div class="report" style="{style}">{marked(text, evidence)}</div>{phrases}</div>'
        )

    def _candidates(self, row: Row, task: str) -> list[tuple[str, Callable[[], None]]]:
        answer = row.promises[task].answer
        choices = []
        for ending in CANDIDATES if row.cells.get(task) else ():
            if code := str(row.cells.get(task + ending, "")):
                label: Label = code if ending else answer
                words = self._titled(task, label)
                if ending and isinstance(answer, list):
                    label, words = sorted([*answer, code]), f"The first, and {words}"
                chance = float(str(row.cells.get(f"{task}{ending}_confidence") or 0).replace(",", "."))
                choices.append((f"{chance:.0%} · {words}", partial(self.decide, label)))
        return choices  # type: ignore[return-value]

    def _titled(self, task: str, label: Label) -> str:
        titles = self.coded.codes[task]
        return "; ".join(f"{code} {titles.get(code, '')}".strip() for code in listed(label)) or "no code"

    def _offer(self) -> None:
        _, task = self.queue[self.place]
        names = ((self._titled(task, code), code) for code in self.coded.codes[task])
        words = fold(self.search.value).split()
        matches = [each for each in names if all(word in fold(each[0]) for word in words)]
        self.found.index = None
        self.found.options = matches[:MOST_LISTED]

    def _pick(self, code: str | None) -> None:
        if code is not None:
            row, task = self.queue[self.place]
            several = isinstance(row.promises[task].answer, list)
            self.entry.value = joined(sorted({*as_labels(self.entry.value), code})) if several else code

    def _fill(self, box: widgets.Box, buttons: list[tuple[str, Callable[[], None]]], style: str = "") -> None:
        """New buttons each time, so that a late second click cannot answer for the next report."""
        old, new = box.children, []
        for words, action in buttons:
            new.append(widgets.Button(description=words, tooltip=words, button_style=style))
            new[-1].layout.width = "auto"
            new[-1].on_click(partial(self._clicked, action))
        box.children = new
        for button in old:
            button.close()

    def _clicked(self, action: Callable[[], None], _: object) -> None:
        self.message.value = ""
        try:
            action()
        except (InputError, Unreadable, OSError) as error:  # JupyterLab would send it to a closed log
            words = f"That code {error.reason}" if isinstance(error, Unreadable) else error
            self.message.value = f'<b {_PLAIN} style="color:var(--jp-error-color1,red)">{escape(words)}</b>'

    def _save(self) -> None:
        try:
            settle(self.coded.path)
            self.saved.value = ""
        except Exception:  # in a thread of its own, where nobody would see it
            self.saved.value = (
                "<b>The workbook could not be written. If it is open in Excel, close it. Your entries wait "
                "on disk beside it, and go in with the next one.</b>"
            )
