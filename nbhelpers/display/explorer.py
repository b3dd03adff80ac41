"""Two models side by side on a study's test documents, in a notebook."""

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from typing import Any

import ipywidgets as widgets
from IPython.display import HTML, Markdown, display

from nbhelpers.analysis.buckets import NAMES
from nbhelpers.display.comparison import Comparison, side_by_side
from nbhelpers.errors import InputError
from nbhelpers.model.heatmap import escape
from nbhelpers.model.tokens import LAYERED
from nbhelpers.progress import headless, show_widget
from nbhelpers.study.run import Run
from nbhelpers.study.study import Study

__all__ = ["show"]

_PASTE = "Or paste your own text here, and click outside the box"
_WORD, _TAG = re.compile(r"[^\W\d_]"), re.compile(r"<[^<>]*>|&\w+;")
_NARROW = {"description_width": "initial"}


def show(
    study: Study,
    runs: Iterable[Run] | None = None,
    *,
    show_text: bool = False,
    tasks: Sequence[str] | None = None,
) -> None:
    """Display the attention widget. A batch job gets its first view, static.

    Args:
        study: The study whose test documents are shown.
        runs: The runs on offer, opened on the first two; by default all that have a model.
        show_text: True allows real reports, and pasted text, to be shown.
        tasks: The tasks on offer; by default all.

    Example:
        >>> nb.explorer.show(study, show_text=True)
    """
    runs = [run for run in study.runs if run.loadable] if runs is None else list(runs)
    if not runs:
        raise InputError("There is no finished run to explain. Run one of notebooks 02 to 07 first.")
    tasks = [task for task in tasks or study.tasks if any(task in run.tasks for run in runs)]
    if not tasks:
        raise InputError("None of these runs answers those tasks. Leave tasks out, or train one that does.")
    if not (show_text or study.synthetic):
        # No widget is even built: JupyterLab may save its state, text and all, with the notebook.
        display(Markdown("The heat maps hold patient text. Set `show_text = True` to see them."))
    elif headless():
        display(HTML(_first_view(Comparison(study), runs, tasks[0])))
    else:
        show_widget(Explorer(study, runs, tasks, may_paste=show_text).box)


def _first_view(comparison: Comparison, runs: Sequence[Run], task: str) -> str:
    if comparison.documents.empty:
        return "The study has no test document."
    document = comparison.documents.iloc[0]
    pair = [run for run in runs if task in run.tasks][:2]
    sides = [
        comparison.side(run, comparison.explain(run, document["text"], task=task), document[task])
        for run in pair
    ]
    return side_by_side(comparison.heading(task, document), sides)


def _menu(description: str, options: Sequence[Any] = (), width: str = "15em") -> widgets.Dropdown:
    layout = {"flex": f"1 0 {width}", "width": width}
    return widgets.Dropdown(description=description, options=options, layout=layout, style=_NARROW)


def _row(controls: Sequence[Any], **layout: str) -> widgets.HBox:
    """In a narrow window the controls wrap, and keep their labels whole."""
    return widgets.HBox(controls, layout={"flex_flow": "row wrap", **layout})


def _offer(menu: widgets.Dropdown, options: Sequence[tuple[str, Any]], *, default: int = 0) -> None:
    """Change a menu's options, and keep its choice if that is still among them."""
    if menu.options != tuple(options):
        values = [value for _, value in options]
        chosen = menu.value
        menu.options = options
        menu.index = values.index(chosen) if chosen in values else min(default, len(values) - 1)


class Side:
    """The menus of one model."""

    def __init__(self, name: str) -> None:
        self.run, self.method = _menu(f"{name} model", width="95%"), _menu("Method", width="13.5em")
        self.layer = _menu("Layer", width="8em")
        self.methods_of: Run | None = None
        self.box = _row([self.run, self.method, self.layer], flex="1 1 18em")


class Explorer:
    """Any change to a control runs `update`, which fills the menus again and redraws."""

    def __init__(
        self, study: Study, runs: Sequence[Run], tasks: Sequence[str], may_paste: bool = True
    ) -> None:
        self.comparison = Comparison(study)
        self.runs = runs
        self.task = _menu("Task", tasks)
        self.label = _menu("Explain label", width="20em")
        self.threshold = widgets.FloatSlider(
            description="Colour from",
            style=_NARROW,
            max=1,
            step=0.05,
            readout_format=".0%",
            continuous_update=False,
        )
        self.pieces = widgets.Checkbox(description="Pieces", indent=False, layout={"width": "auto"})
        self.only = _menu("Show", [("all", ""), ("errors", "errors"), ("disagreements", "disagreements")])
        self.truth = _menu("True label")
        self.bucket = _menu("Length", [("any", ""), *((f"{name} pieces", name) for name in NAMES)])
        self.number = widgets.BoundedIntText(
            1, min=1, description="Document", layout={"width": "11em"}, style=_NARROW
        )
        self.previous, self.next, self.export = (
            widgets.Button(description=name, layout={"width": "auto", "flex": "none"})
            for name in ("Previous", "Next", "Export HTML")
        )
        self.own = widgets.Textarea(
            placeholder=_PASTE if may_paste else "To paste your own text, set show_text = True",
            disabled=not may_paste,  # a pasted report could be saved with the notebook
            continuous_update=False,
            rows=5,
            layout={"flex": "1 0 16em"},
        )
        self.sides = Side("Left"), Side("Right")
        self.message, self.view = widgets.HTML(), widgets.HTML()
        rows = [
            [self.task, self.label, self.threshold, self.pieces],
            [self.only, self.truth, self.bucket],
            [self.number, self.previous, self.next, self.export],
            [self.own],
            [side.box for side in self.sides],
        ]
        self.box = widgets.VBox([*map(_row, rows), self.message, self.view])

        self._filters = [self.task, self.only, self.truth, self.bucket]
        controls = [*self._filters, self.label, self.threshold, self.pieces, self.number, self.own]
        for control in [*controls, *(menu for side in self.sides for menu in side.box.children)]:
            control.observe(self.update, "value")
        self.previous.on_click(lambda _: self.step(-1))
        self.next.on_click(lambda _: self.step(1))
        self.export.on_click(self.save)
        self._busy, self._found = False, self.comparison.documents
        self.update({"owner": self.task})

    def update(self, change: dict[str, Any]) -> None:
        if self._busy:  # filling a menu changes its value, which calls this again
            return
        self._busy, self.message.value = True, "Working&hellip;"
        try:
            self._fill_menus()
            if change["owner"] in self._filters:
                self._choose(stay=False)
            elif change["owner"] in [side.run for side in self.sides]:
                self._choose(stay=True)
            for control in (self.number, self.previous, self.next):
                control.disabled = bool(self.own.value.strip())
            self.message.value, self.view.value = self._draw()
        except Exception as error:  # JupyterLab would send it to a log that nobody has open
            self.view.value = ""
            self._report(error)
        finally:
            self._busy, self.export.disabled = False, not self.view.value

    def step(self, by: int) -> None:
        self.number.value = (self.number.value - 1 + by) % self.number.max + 1

    def save(self, _: object) -> None:
        try:
            path = self.comparison.export(self.view.value)
            # JupyterLab does not resolve a relative link inside a widget, so the link holds the page itself.
            address = f"data:text/html;base64,{b64encode(path.read_bytes()).decode()}"
            link = f'<a href="{address}" download="{path.name}"><u>views/{path.name}</u></a>'
            self.message.value = f"Saved as {link} in the study folder. It holds the text shown."
        except OSError as error:
            self._report(error)

    def _report(self, error: Exception) -> None:
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        self.message.value = f'<b style="color:var(--jp-error-color1,red)">{kind}{escape(error)}</b>'

    def _fill_menus(self) -> None:
        task = self.task.value
        runs = [(run.name, run) for run in self.runs if task in run.tasks]
        for place, side in enumerate(self.sides):
            _offer(side.run, runs, default=place)
        labels = [(self.comparison.titled(task, name), name) for name in runs[0][1].task(task).labels]
        _offer(self.label, [("each model's top label", ""), *labels])
        _offer(self.truth, [("any", ""), *labels])
        for side in self.sides:
            model = self.comparison.model(side.run.value)
            _offer(side.method, [(name, name) for name in model.methods])
            if side.methods_of != side.run.value:  # another model opens with its own method
                side.methods_of, side.method.index = side.run.value, 0
            layers = model.classifier.layers if side.method.value in LAYERED else ()
            _offer(side.layer, [("last" if layers else "-", 0), *((str(n), n) for n in layers[:-1])])
            side.layer.disabled = not layers

    def _choose(self, stay: bool) -> None:
        """List the documents that pass the filters. With `stay`, go on from the one on show."""
        shown = self._found.index[self.number.value - 1] if stay and len(self._found) else -1
        filters = {"only": self.only.value, "label": self.truth.value, "bucket": self.bucket.value}
        self._found = self.comparison.choose(
            self.task.value, [side.run.value for side in self.sides], **filters
        )
        self.number.max = max(len(self._found), 1)
        self.number.value = min(1 + int((self._found.index < shown).sum()), self.number.max)

    def _draw(self) -> tuple[str, str]:
        """-> the message and the view."""
        task, text, truth = self.task.value, self.own.value, None
        if text.strip() and not _WORD.search(_TAG.sub(" ", text)):
            return "This text has no word to read, so there is no answer.", ""
        if text.strip():
            message, heading = "Clear the box to go back to the test documents.", "Your own text."
        elif self._found.empty:
            return "No test document passes these filters.", ""
        else:
            document = self._found.iloc[self.number.value - 1]
            message = f"{self.number.value:,} of {len(self._found):,} test documents"
            text = document["text"]
            truth = document[task]
            heading = self.comparison.heading(task, document)
        look, sides = {"pieces": self.pieces.value, "threshold": self.threshold.value}, []
        for side in self.sides:
            run, method, layer = side.run.value, side.method.value, side.layer.value or None
            choices = {"task": task, "label": self.label.value or None, "method": method, "layer": layer}
            sides.append(
                self.comparison.side(run, self.comparison.explain(run, text, **choices), truth, **look)
            )
        return message, side_by_side(heading, sides)
