"""The coder's desk: a workbook's queue, one answer at a time, in a notebook. It writes only its journal."""

import getpass
import re
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from datetime import datetime
from functools import cache, partial
from pathlib import Path

import ipywidgets as widgets
from filelock import Timeout
from IPython.display import Javascript, Markdown, display

from nbhelpers.data.corpus import Source
from nbhelpers.errors import InputError
from nbhelpers.files.cells import Unreadable, fold
from nbhelpers.files.documents import Label
from nbhelpers.model.heatmap import COLOUR, escape
from nbhelpers.progress import headless, show_widget
from nbhelpers.registry.audit import audit
from nbhelpers.registry.decide import LOW
from nbhelpers.registry.entries import CANDIDATES, TEXT, Row, as_entry, in_words, listed, read_coded
from nbhelpers.registry.journal import Entry, Journal
from nbhelpers.registry.merge import save_copy
from nbhelpers.registry.workbook import BETWEEN_PHRASES
from nbhelpers.storage import StrPath, claimed

__all__ = ["save_copy", "show"]

MOST_LISTED, MOST_OFFERED = 200, 5
DOUBLE_CLICK_SECONDS = 0.8  # a click this soon after a decision was meant for the last report
KEYS = "Type a code, words to search, or <b>#1</b>. Skip: <b>&gt;</b> Back: <b>&lt;</b>"
_PLAIN = 'class="tex2jax_ignore mathjax_ignore" style="line-height:1.4"'  # or $ would start an equation
# The browser empties the box, since the kernel's reply would erase what was typed meanwhile. It adds the
# entry to all the earlier ones, since a widget's values are merged while the kernel is busy.
_KEYBOARD = """
document.removeEventListener("keydown", window.deskKey, true);
document.addEventListener("keydown", window.deskKey = event => {
    const box = event.target;
    if (event.key !== "Enter" || event.isComposing || !box.matches(".desk-entry input")) return;
    const sent = box.closest(".desk").querySelector(".desk-sent textarea");
    sent.value += box.value + "\\n";
    box.value = "";
    sent.dispatchEvent(new Event("change", {bubbles: true}));
}, true);
document.removeEventListener("click", window.deskClick);
document.addEventListener("click", window.deskClick = event =>
    event.target.closest(".desk button")?.closest(".desk").querySelector(".desk-entry input").focus());
"""

_open_desks: list["Desk"] = []


def show(
    workbook: StrPath,
    *,
    reports: Source | None = None,
    table: Source | None = None,
    coder: str | None = None,
    show_text: bool = False,
) -> None:
    """Display the queue, from the first answer that is missing or disputed and that no colleague has open.

    Each decision is appended to a journal beside the workbook, which itself is never written.

    Args:
        workbook: An .xlsx file that `code_file` wrote.
        reports: What was coded, if the workbook holds no text.
        table: The table that went with `reports`, if one did.
        coder: Your name, for the journal. By default it is that of your account.
        show_text: Must be true, since JupyterLab can save the report on show in the notebook.

    Example:
        >>> nb.desk.show("coded/2026-01.xlsx", coder="AB", show_text=True)  # doctest: +SKIP
    """
    if headless():
        display(Markdown("The queue is worked through here, in JupyterLab. A batch job leaves it as it is."))
        return
    if not show_text:
        display(Markdown("The queue shows patient text. To work through it here, set `show_text = True`."))
        return
    desk = Desk(Path(workbook).expanduser(), reports, table, coder or getpass.getuser())
    if reports is None and TEXT not in desk.coded.columns:
        display(Markdown("This workbook holds no text. To work through it here, name the file of `reports`."))
        return
    for earlier in [each for each in _open_desks if each.coded.path == desk.coded.path]:
        earlier.close()  # the cell is being run again
        _open_desks.remove(earlier)
    _open_desks.append(desk)
    display(Javascript(_KEYBOARD))
    show_widget(desk.box)  # while it is empty: a notebook saves a description of what it displays
    desk.advance()


def marked(text: str, phrases: str) -> str:
    """A report as HTML, with these phrases marked."""
    patterns = [r"\s+".join(map(re.escape, each.split())) for each in phrases.split(BETWEEN_PHRASES)]
    parts = re.split(f"({'|'.join(patterns)})", text) if all(patterns) else [text]
    mark = f'<mark style="background:{COLOUR}66;color:inherit">{{}}</mark>'
    return "".join(mark.format(escape(part)) if n % 2 else escape(part) for n, part in enumerate(parts))


class Desk:
    """`queue` has a report and a task for each answer that a person must give. `place` is the one on show.

    The report on show is claimed, so that other desks pass it by. `visited` has the places to go back to.
    """

    def __init__(self, path: Path, reports: Source | None, table: Source | None, coder: str) -> None:
        if path.suffix.lower() != ".xlsx":
            raise InputError(
                f"{path.name} is no workbook. To review it here, give 15_predict an .xlsx output."
            )
        self.coded = read_coded(path, details=True)
        self.reports = {} if reports is None else self.coded.reports(reports, table)
        self.coder = coder
        self.queue = [
            (row, task)
            for row in self.coded.rows
            for task, promise in row.promises.items()
            if not promise.passed
            or row.record["audit"]
            or row.cells.get("review_reason") == LOW
            or row.history[task]
        ]
        self.visited = [
            place
            for place, (row, task) in enumerate(self.queue)
            if any(entry.coder == coder for entry in row.entries(task))
        ]
        self.place: int | None = None
        self.offered: list[Label] = []
        self._claim = ExitStack()
        self._seen: list[str] = []
        self._decided_at = -DOUBLE_CLICK_SECONDS
        self._taken = 0  # characters of `sent`
        self._journal = cache(partial(Journal, path))  # by batch
        self._picked: set[str] = set()

        self.count, self.heading, self.report, self.message = (widgets.HTML() for _ in range(4))
        self.choices = widgets.VBox()
        self.actions = widgets.HBox()
        self.found = widgets.Select(rows=6, layout={"width": "auto"})
        self.found.observe(lambda change: self._pick(change["new"]), "value")
        self.entry = widgets.Text(placeholder="Type, and press Enter", continuous_update=False)
        self.entry.add_class("desk-entry")
        self.sent = widgets.Textarea(layout={"display": "none"}).add_class("desk-sent")
        self.sent.observe(lambda _: self._take_sent(), "value")
        self.entry.layout.width = "auto"
        self.report.layout.width = "100%"
        keys = widgets.HTML(f"<div {_PLAIN}><small>{KEYS}</small></div>")
        controls = [self.heading, self.entry, keys, self.choices, self.found, self.actions, self.message]
        left = widgets.Box([self.report], layout={"flex": "3 1 0", "min_width": "0"})
        right = widgets.VBox(controls, layout={"flex": "2 1 0", "min_width": "0", "padding": "0 0 0 1em"})
        self.box = widgets.VBox([self.count, widgets.HBox([left, right]), self.sent]).add_class("desk")

    def advance(self) -> None:
        """Go on to the next answer that is open, or from the end to the first."""
        first = 0 if self.place is None else self.place + 1
        if self.place is not None:
            self.visited.append(self.place)
        try:
            for place in range(first, len(self.queue)):
                row, task = self.queue[place]
                # Asked twice: a colleague may have answered it since the journal was last read.
                if self._is_open(row, task) and self._move_to(place) and self._is_open(row, task):
                    return
            self._move_to(None)
        finally:
            self._draw()

    def back(self) -> None:
        if self.visited:
            if not self._move_to(self.visited.pop()):
                raise InputError("A colleague has that report open. Go back again to pass it.")
            self._draw()

    def decide(self, label: Label) -> None:
        assert self.place is not None
        row, task = self.queue[self.place]
        blind = self._is_blind(row)
        now = datetime.now().astimezone().isoformat(" ", "seconds")
        id, is_new = uuid.uuid4().hex[:12], bool(self.coded.unknown(task, label))
        entry = Entry(id, row.key, task, label, self.coder, now, blind, self._seen, confirmed=is_new)
        self._journal(row.batch).append(entry)
        row.add(entry)
        words = f"Saved {task} of report {row.id}: {self._titled(task, label)}."
        if row.record["audit"] and not self._is_blind(row):
            answers = []
            for name, promise in row.promises.items():
                ending = "" if promise.answer == row.label(name) else " (differs)"
                answers.append(f"{name}: {self._titled(name, promise.answer)}{ending}")
            words += f" For that report the model had {'; '.join(answers)}."
        self.message.value = f"<div {_PLAIN}>{escape(words)}</div>"
        self.advance()
        self._decided_at = time.monotonic()

    def take(self, typed: str) -> None:
        """Act on what was typed before Enter."""
        is_code = self.place is not None and typed in self.coded.codes[self.queue[self.place][1]]
        if typed in ("<", ">") and not is_code:
            {"<": self.back, ">": self.advance}[typed]()
            return
        if self.place is None:
            return
        row, task = self.queue[self.place]
        numbered = {f"#{number}": label for number, label in enumerate(self.offered, 1)}
        if typed.startswith("#") and not is_code:
            if typed not in numbered:
                raise InputError(f"There is no button {typed}. Nothing was saved.")
            self.decide(numbered[typed])
            return
        multilabel = isinstance(row.promises[task].answer, list)
        label = as_entry(typed, multilabel, self.coded.spellings(self.coded.codes[task]))
        if self.coded.unknown(task, label):
            matches = [[code] if multilabel else code for code in self._search(task, typed)[:MOST_OFFERED]]
            self._offer(task, [*matches, label])
        else:
            self.decide(label)

    def close(self) -> None:
        self._claim.close()
        self.box.close()

    def _is_open(self, row: Row, task: str) -> bool:
        return row.label(task) is None or self.coded.is_unconfirmed(row, task)

    def _is_blind(self, row: Row) -> bool:
        """An audit report shows nothing of the model's until each of its tasks has an entry."""
        return row.record["audit"] and not all(row.history[task] for task in row.promises)

    def _move_to(self, place: int | None) -> bool:
        """Claim that place's report in exchange for the present one; false if another desk has it."""
        row = None if place is None else self.queue[place][0]
        if row is None or self.place is None or row is not self.queue[self.place][0]:
            claim = ExitStack()
            if row is not None:
                try:
                    claim.enter_context(claimed(self.coded.path.resolve().with_name(row.key)))
                except Timeout:
                    return False
            self._claim.close()
            self._claim = claim
        self.coded.read_journal()
        self.place = place
        return True

    def _draw(self) -> None:
        left = [row.key for row, task in self.queue if self._is_open(row, task)]
        notice = escape(self.coded.rows[0].cells.get("notice", ""))
        count = f"<b>{len(left):,} answers left</b>, in {len(set(left)):,} reports &emsp; <b>{notice}</b>"
        self.count.value = f"<div {_PLAIN}>{count}</div>"
        self.found.layout.display = "none" if self.place is None else None
        if self.place is None:
            rest = "Those that are left were skipped, or a colleague has them open. " if left else ""
            self.heading.value = f"<div {_PLAIN}>This is the end of the queue. {rest}</div>"
            self.report.value = ""
            self._offer("", [])
            self._fill(self.actions, [("Back", self.back), ("Go to the skipped", self.advance)])
            sentences = "".join(f"<p>{escape(each)}</p>" for each in audit(self.coded.path).summary)
            self.report.value = f"<div {_PLAIN}><b>The audit, with every entry so far</b>{sentences}</div>"
            return
        row, task = self.queue[self.place]
        entries = row.entries(task)
        self._seen = [entry.id for entry in entries]
        # Even its reason for review would tell an auditor how sure the model was.
        audited = row.record["audit"]
        lines = ["Audit: give your own code." if audited else str(row.cells.get("review_reason", ""))]
        lines += [f"{name}: {row.cells[name]}" for name in row.record["keep"] if row.cells.get(name)]
        if entries:
            lines.append(f"{'Entries DISAGREE' if row.in_conflict(task) else 'Entered'}: {in_words(entries)}")
        title = f'<b style="font-size:120%">{escape(task)}</b> of report {escape(row.id)}'
        self.heading.value = f"<div {_PLAIN}>{'<br>'.join([title, *map(escape, filter(None, lines))])}</div>"
        self.report.value = self._page(row, "" if audited else str(row.cells.get(f"{task}_evidence", "")))
        if row.in_conflict(task):
            self._offer(task, [entry.label for entry in entries])
        else:
            labels, chances = ([], []) if audited else self._candidates(row, task)
            unconfirmed = [row.label(task)] if self.coded.is_unconfirmed(row, task) else []
            self._offer(task, [*labels, *unconfirmed], chances)
        self._fill(self.actions, [("Back", self.back), ("Skip", self.advance)])
        self._search(task, "")

    def _page(self, row: Row, evidence: str) -> str:
        if self.reports:
            text = self.reports[row.key].text
        else:
            text = self.coded.texts.get(row.record["text"], str(row.cells.get(TEXT, "")))
        # The phrases stand below it too, since in a long report they may lie far down.
        phrases = f"<div><b>Evidence:</b> {marked(evidence, evidence)}</div>" if evidence else ""
        style = "white-space:pre-wrap;overflow-wrap:anywhere;height:26em;overflow-y:auto;"
        style += "border:1px solid #8884;padding:.5em"
        report = f'<div class="report" tabindex="0" style="{style}">{marked(text, evidence)}</div>'
        return f"<div {_PLAIN}>{report}{phrases}</div>"

    def _candidates(self, row: Row, task: str) -> tuple[list[Label], list[float]]:
        """The model's answer and the next two, and their confidences. A report without text has none."""
        answer, labels, chances = row.promises[task].answer, [], []
        for ending in CANDIDATES if row.cells.get(task) else ():
            if code := str(row.cells.get(task + ending, "")):
                other: Label = sorted([*answer, code]) if isinstance(answer, list) else code
                labels.append(other if ending else answer)
                chances.append(float(str(row.cells.get(f"{task}{ending}_confidence") or 0).replace(",", ".")))
        return labels, chances

    def _titled(self, task: str, label: Label) -> str:
        titles = self.coded.codes[task]
        return "; ".join(f"{code} {titles.get(code, '')}".strip() for code in listed(label)) or "no code"

    def _search(self, task: str, typed: str) -> list[str]:
        """List the codes whose code and title hold all these words, and return them."""
        names = {code: self._titled(task, code) for code in self.coded.codes[task]}
        words = fold(typed).split()
        matches = [code for code, name in names.items() if all(word in fold(name) for word in words)]
        self.found.index = None
        self.found.options = [(names[code], code) for code in (matches or list(names))[:MOST_LISTED]]
        self._picked = set()
        return matches

    def _pick(self, code: str | None) -> None:
        if code is not None and self.place is not None:
            row, task = self.queue[self.place]
            self._picked ^= {code}
            self._offer(task, [sorted(self._picked) if isinstance(row.promises[task].answer, list) else code])

    def _offer(self, task: str, labels: list[Label], chances: Sequence[float] = ()) -> None:
        """A numbered button for each label. The first of them may have a confidence."""
        self.offered, buttons = labels, []
        for number, label in enumerate(labels, 1):
            words = f"{chances[number - 1]:.0%} · " if number <= len(chances) else ""
            if self.coded.unknown(task, label):
                words += "Confirm as a new code: "
            buttons.append((f"#{number} · {words}{self._titled(task, label)}", partial(self._choose, label)))
        self._fill(self.choices, buttons, style="info")

    def _choose(self, label: Label) -> None:
        if time.monotonic() - self._decided_at >= DOUBLE_CLICK_SECONDS:
            self.decide(label)

    def _fill(
        self, box: widgets.Box, buttons: Iterable[tuple[str, Callable[[], None]]], style: str = ""
    ) -> None:
        """New buttons each time, so that a click on its way here cannot answer for the next report."""
        old, new = box.children, []
        for words, action in buttons:
            new.append(widgets.Button(description=words, tooltip=words, button_style=style))
            new[-1].layout.width = "auto"
            new[-1].on_click(partial(self._act, action))
        box.children = new
        for button in old:
            button.close()

    def _take_sent(self) -> None:
        new, self._taken = self.sent.value[self._taken :], len(self.sent.value)
        for typed in filter(None, map(str.strip, new.split("\n"))):
            self._act(partial(self.take, typed))

    def _act(self, action: Callable[[], None], _button: object = None) -> None:
        try:
            action()
        except (InputError, Unreadable, OSError) as error:  # JupyterLab would send it to a closed log
            words = f"That code {error.reason}" if isinstance(error, Unreadable) else error
            self.message.value = f'<div {_PLAIN}><b style="color:#d32f2f">{escape(words)}</b></div>'
