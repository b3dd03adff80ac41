"""The study's figures: one style, and one colour and marker for each family of models."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from math import ceil
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import PIL.Image
from IPython.display import Image, display
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from nbhelpers.analysis import metrics
from nbhelpers.analysis.intervals import MARGIN, SIGNIFICANCE
from nbhelpers.display.diagrams import ROUTES, draw_route
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.model.validation import best_epoch
from nbhelpers.study.run import Run

__all__ = [
    "colour",
    "confusion",
    "differences",
    "intervals",
    "learning_curves",
    "marker",
    "show",
    "strategies",
    "style",
]

# Okabe and Ito's colour-blind safe palette; the markers keep the families apart in greyscale.
FAMILIES = {
    ("bert", "plm-icd"): ("#0072B2", "o"),
    ("cnn", "caml"): ("#E69F00", "s"),
    ("hisan",): ("#009E73", "^"),
    ("tfidf", "keywords", "fragments", "trees"): ("#CC79A7", "D"),
    ("ensemble", "autocoder"): ("#D55E00", "P"),
    ("",): ("#555555", "X"),
}
GREY, BAND = "0.4", "0.88"
DASHES = [(), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (9, 2), (2, 3.5), (4, 1, 1, 1, 1, 1), (1, 4)]
DPI = 90  # sharp enough to read, and a notebook with several figures stays small
HEADING = 32  # letters in a line above a panel
LETTER = 0.075  # inches: the mean width of a letter in a label
THEME: dict[Any, Any] = {
    **plt.style.library["seaborn-v0_8-whitegrid"],  # importing seaborn would cost every notebook a second
    **plt.style.library["seaborn-v0_8-paper"],
    **dict.fromkeys(["font.size", "axes.labelsize", "axes.titlesize", "legend.title_fontsize"], 10.08),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 9.24),
    "lines.linewidth": 1.2,
    "lines.markeredgewidth": 1.0,
    "lines.markersize": 4.8,
    "patch.edgecolor": "white",
    "patch.force_edgecolor": True,
    "patch.linewidth": 0.8,
    "axes.prop_cycle": plt.cycler(color=[*(shade for shade, _ in FAMILIES.values()), "#56B4E9"]),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "figure.dpi": DPI,
    "figure.figsize": (7, 3.4),
    "font.sans-serif": ["DejaVu Sans"],  # ships with matplotlib, so a figure is the same everywhere
    "grid.color": "0.92",
    "legend.frameon": False,
}


def style() -> None:
    """Give your own matplotlib and seaborn figures the study's look.

    Example:
        >>> plots.style()
    """
    plt.rcParams.update(THEME)


def show(figure: Figure) -> None:
    """Display a figure in 256 colours, which look the same and take under half the room in a notebook.

    Args:
        figure: The figure, which is then closed.

    Example:
        >>> plots.show(plots.strategies())
    """
    full, small = BytesIO(), BytesIO()
    figure.savefig(full, format="png", bbox_inches="tight")
    plt.close(figure)
    picture = PIL.Image.open(full).convert("RGB")
    picture.quantize(method=PIL.Image.Quantize.MAXCOVERAGE).save(small, format="png", optimize=True)
    display(Image(small.getvalue()))


def colour(model: str) -> str:
    """Give the colour of a model's family: BERT, CNN, HiSAN, the models of terms, ensemble or other.

    Args:
        model: A model's name.

    Example:
        >>> plots.colour("cnn")
    """
    return _family(model)[0]


def marker(model: str) -> str:
    """Give the marker of a model's family, which tells it apart in greyscale.

    Args:
        model: A model's name.

    Example:
        >>> plots.marker("cnn")
    """
    return _family(model)[1]


def intervals(scores: pd.DataFrame, *, title: str | None = None) -> Figure:
    """Draw scores as dots with intervals: a row a run, and a panel for each task and metric.

    A task with more than three metrics shows its headline one. The majority baseline is a dashed line.

    Args:
        scores: What `study.scores` gives.
        title: In place of the usual one.

    Example:
        >>> plots.intervals(study.scores(metrics="headline"))
    """
    panels = _panels(scores, ["value"], "study.scores()")
    runs = [run for run in scores["run"].unique() if run != "majority"]
    title = title or "Scores with 95% intervals"
    with _dot_grid(panels, runs, title, scores.attrs.get("corpus")) as (figure, axes):
        for ax, panel in zip(axes, panels, strict=True):
            first = panel.iloc[0]
            size = f"{first.get('split', '')} n = {int(first['n']):,}".strip() if "n" in panel else ""
            _heading(ax, first["task"], size)
            ax.set_xlabel(first["metric"])
            for row in panel.to_dict("records"):
                if row["run"] == "majority":
                    ax.axvline(row["value"], color=GREY, linestyle="--")
                else:
                    _dot(ax, row, row["value"], runs.index(row["run"]), filled=True)
            if panel["value"].between(0, 1).all():  # no ticks at scores that cannot occur
                ax.set_xlim(*np.clip(ax.get_xlim(), -0.015, 1.015))
            if panel["value"].isna().all():
                _say(ax, "no score")
        if (scores["run"] == "majority").any():
            figure.legend(handles=[_key("majority baseline", linestyle="--")], loc="outside lower center")
    return figure


def differences(comparison: pd.DataFrame, *, title: str | None = None) -> Figure:
    """Draw paired differences. Filled marks are real, and hollow ones may be chance.

    Args:
        comparison: What `study.compare` gives.
        title: In place of the usual one.

    Example:
        >>> plots.differences(study.compare(metrics="headline"))
    """
    panels = _panels(comparison, ["reference", "difference", "p_adjusted"], "study.compare()")
    runs = list(comparison["run"].unique())
    title = title or "Paired differences with 95% intervals"
    with _dot_grid(panels, runs, title, comparison.attrs.get("corpus")) as (figure, axes):
        for ax, panel in zip(axes, panels, strict=True):
            first = panel.iloc[0]
            _heading(ax, first["task"], f"minus {first['reference']}")
            ax.set_xlabel(f"difference in {first['metric']}")
            ax.use_sticky_edges = False
            ax.axvspan(-MARGIN, MARGIN, color=BAND, linewidth=0)
            ax.axvline(0, color=GREY, linewidth=1)
            for row in panel.to_dict("records"):
                _dot(ax, row, row["difference"], runs.index(row["run"]), row["p_adjusted"] < SIGNIFICANCE)
            if panel["difference"].isna().all():
                _say(ax, "no score")
        keys = [
            _key(f"real (adjusted p < {SIGNIFICANCE})", marker="o"),
            _key("may be chance", marker="o", markerfacecolor="white"),
            Patch(color=BAND, label=f"within {MARGIN}"),
        ]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return figure


def confusion(run: Run, *, task: str, split: str = "test", top: int = 15) -> Figure:
    """Draw how often each true label got each answer. A cell's shade is its share of the row.

    Args:
        run: Any run.
        task: One of its tasks.
        split: "test" or "val".
        top: How many of the commonest labels to show. The rest are joined as "(others)".

    Example:
        >>> figure = plots.confusion(run, task="site")
    """
    predictions = run.scored(task, split)
    shown = list(metrics.label_scores(predictions).index[:top])
    names = [*shown, "(missed)", "(absent)", "(others)"]
    pairs = metrics.confusion(predictions)
    sides = [pairs[side].where(pairs[side].isin(names), "(others)") for side in ("truth", "answer")]
    counts = pairs["documents"].groupby(sides).sum().unstack(fill_value=0)
    rows = [name for name in names if name in shown or name in counts.index]
    columns = [name for name in names if name in shown or name in counts.columns]
    counts = counts.reindex(index=rows, columns=columns, fill_value=0)
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy(float)
    side = 2 + 0.36 * len(columns) + LETTER * max(map(len, shown), default=0)
    with _figure(max(side, 5), side, f"{run.name} on {task}, {split} split", run.corpus) as figure:
        ax = figure.add_subplot(xlabel="answer", ylabel="truth")
        if counts.empty:
            _say(ax, "No document has a label.")
            return figure
        ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        ax.grid(False)
        ax.set_xticks(range(len(columns)), columns, rotation=90, parse_math=False)
        ax.set_yticks(range(len(rows)), rows, parse_math=False)
        for row, column in np.argwhere(shares):
            ink = "white" if shares[row, column] > 0.5 else "black"
            ax.text(column, row, str(counts.iat[row, column]), ha="center", va="center", color=ink, size=8)
    return figure


def learning_curves(runs: Iterable[Any], *, title: str | None = None) -> Figure:
    """Draw the training loss and the val score by epoch.

    Args:
        runs: The runs. Those without epochs are left out.
        title: In place of the usual one.

    Example:
        >>> plots.learning_curves(study.runs)
    """
    runs = list(runs.values() if isinstance(runs, dict) else runs)
    corpus = next((run.corpus for run in runs if getattr(run, "corpus", None)), None)
    runs = [run for run in runs if len(run.history)]
    parts = list(dict.fromkeys(part for run in runs for part in run.history["part"]))
    width = 7.6 + LETTER * max((len(run.name) for run in runs), default=0)
    height = max(0.8 + 2.3 * len(parts), 0.9 + 0.22 * len(runs))
    with _figure(width, height, title or "Learning curves", corpus) as figure:
        if not runs:
            _say(figure.add_subplot(), "None of these runs is trained in epochs.")
            return figure
        grid = figure.subplots(len(parts), 2, squeeze=False)
        keys = []
        drawn = Counter[str]()
        for run in runs:
            shade = colour(run.model)
            look: dict[str, Any] = {"color": shade, "marker": marker(run.model), "markersize": 3.5}
            look["linestyle"] = (0, DASHES[drawn[shade] % len(DASHES)])
            drawn[shade] += 1
            keys.append(Line2D([], [], label=run.name, **look))
            for part, history in run.history.groupby("part"):
                _curves(grid[parts.index(part)], history, look)
        for part, pair in zip(parts, grid, strict=True):
            for ax, label in zip(pair, ["training loss", "validation score"], strict=True):
                ax.set(xlabel="epoch", ylabel=label)
                ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
                if parts != ["all"]:
                    _heading(ax, "all tasks" if part == "all" else part)
        keys.append(_key("epoch kept", marker="o", markersize=10, markerfacecolor="none"))
        for text in figure.legend(handles=keys, loc="outside right center", handlelength=4).get_texts():
            text.set_parse_math(False)
    return figure


def strategies(*models: str) -> Figure:
    """Draw how models cut a document and join the parts.

    Args:
        *models: Their names; by default all that have a drawing.

    Example:
        >>> plots.strategies("bert-first", "bert-max-pool")
    """
    refuse_unknown("drawing", models, ROUTES)
    models = models or tuple(ROUTES)
    across = min(len(models), 3)
    down = ceil(len(models) / 3)
    with _figure(3.2 * across, 0.3 + 2.7 * down, "From a document to logits", None) as figure:
        for place, model in enumerate(models, start=1):
            draw_route(figure.add_subplot(down, across, place), model, colour(model))
    return figure


def _family(model: str) -> tuple[str, str]:
    return next(look for prefixes, look in FAMILIES.items() if str(model).startswith(prefixes))


def _panels(table: pd.DataFrame, columns: list[str], source: str) -> list[pd.DataFrame]:
    """The rows of each panel, in the table's order."""
    for column in ["run", "task", "metric", "low", "high", *columns]:
        if column not in table:
            raise InputError(f"The table has no column {column!r}. Give the result of {source}.")
    panels = []
    for _, rows in table.groupby("task", sort=False, observed=True):
        names = set(rows["metric"])
        headline = "micro_f1" if "micro_f1_at_half" in names else "accuracy"
        shown = rows[rows["metric"] == headline] if len(names) > 3 and headline in names else rows
        keys = [key for key in ("split", "reference", "metric") if key in table]
        panels += [panel for _, panel in shown.groupby(keys, sort=False, observed=True, dropna=False)]
    return panels


@contextmanager
def _figure(width: float, height: float, title: str, corpus: str | None) -> Iterator[Figure]:
    # pyplot switches on a notebook's display of figures, and closing stops it from showing this one twice.
    # It comes before rc_context, which would undo that switch on leaving.
    figure = plt.figure(figsize=(width, height), dpi=DPI, layout="constrained")
    plt.close(figure)
    with plt.rc_context(THEME):
        text = f"{title}: {corpus}" if corpus else title
        figure.suptitle(fill(text, int(width * 10)), fontsize=11.5, parse_math=False)
        yield figure


@contextmanager
def _dot_grid(
    panels: list[pd.DataFrame], runs: list[str], title: str, corpus: str | None
) -> Iterator[tuple[Figure, list[Axes]]]:
    """A figure with an axes a panel and a row a run, named on the left."""
    count = max(len(panels), 1)
    per_task = set(Counter(panel["task"].iloc[0] for panel in panels).values())
    across = ceil(count / ceil(count / 4))  # rows of like length, with at most four panels
    if per_task in ({2}, {3}):  # keep a task's metrics side by side
        across = min(count, 3 if per_task == {3} else 4)
    down = ceil(count / across)
    names = [fill(str(run), 44, break_on_hyphens=False) for run in runs]
    lines = [name.split("\n") for name in names] or [[""]]
    margin = LETTER * max(len(line) for name in lines for line in name)
    step = 0.05 + 0.16 * max(map(len, lines))
    headings = [[panel.iloc[0].get(key, "") for key in ("task", "reference")] for panel in panels]
    extra = max((sum(len(str(line)) // (HEADING - 8) for line in pair) for pair in headings), default=0)
    width = max(margin + 2.6 * across + 0.3, 6.4)
    height = down * (step * len(lines) + 1.05 + 0.16 * extra) + 0.7
    with _figure(width, height, title, corpus) as figure:
        axes = [figure.add_subplot(down, across, index + 1) for index in range(len(panels))]
        for index, ax in enumerate(axes):
            ax.set_yticks(range(len(runs)), names, parse_math=False)
            ax.tick_params(labelleft=index % across == 0)
            ax.set_ylim(len(lines) - 0.4, -0.6)
            ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            ax.margins(x=0.08)
        if not panels:
            _say(figure.add_subplot(), "The table has no rows.")
        yield figure, axes


def _dot(ax: Axes, row: dict, value: float, place: int, filled: bool) -> None:
    shade, shape = _family(row.get("model", row["run"]))
    ax.plot([row["low"], row["high"]], [place, place], color=shade, linewidth=1.6)
    face = shade if filled else "white"
    ax.plot(value, place, shape, color=shade, markerfacecolor=face, markersize=6, markeredgewidth=1.2)


def _curves(axes: Sequence[Axes], history: pd.DataFrame, look: dict[str, Any]) -> None:
    for ax, column in zip(axes, ["loss", "val_score"], strict=True):
        ax.plot(history["epoch"], history[column], **look)
        if history["val_score"].notna().any():
            kept = history.iloc[best_epoch(history.to_dict("records"))]
            ax.plot(kept["epoch"], kept[column], "o", color=look["color"], markersize=10, fillstyle="none")


def _heading(ax: Axes, *lines: str) -> None:
    ax.set_title("\n".join(fill(str(line), HEADING, break_on_hyphens=False) for line in lines if line))
    ax.title.set_parse_math(False)


def _say(ax: Axes, message: str) -> None:
    """Words in place of data. They need an axes, because a notebook does not draw a figure without one."""
    ax.text(0.5, 0.5, message, transform=ax.transAxes, ha="center", va="center", color=GREY)
    ax.set_xticks([])
    if not ax.get_title():
        ax.set_axis_off()


def _key(label: str, linestyle: Any = "none", **look: Any) -> Line2D:
    return Line2D([], [], color=GREY, linestyle=linestyle, label=label, **look)
