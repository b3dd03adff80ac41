"""How each neural model cuts a document, reads the parts, and joins what it read."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from nbhelpers.networks.windows import windows

LENGTH = 1200  # of the document in every drawing


class Route(NamedTuple):
    """parts: the positions that are read together."""

    cut: str
    parts: list[np.ndarray]
    join: str = "nothing to join"
    vector_per: str = "window"
    reader: str = "BERT"
    queries: int = 1  # the arrows that leave the join


_WINDOWS = "windows of 510 pieces", windows(LENGTH)
ROUTES = {
    "bert-first": Route("the first 510 pieces", windows(LENGTH, keep="first")),
    "bert-last": Route("the last 510 pieces", windows(LENGTH, keep="last")),
    "bert-first-last": Route("the first 128 and the last 382", windows(LENGTH, keep="first-last")),
    "bert-max-pool": Route(*_WINDOWS, "each label's highest logit"),
    "bert-mean-pool": Route(*_WINDOWS, "the mean of the vectors"),
    "bert-target-attention": Route(*_WINDOWS, "attention with one query", "piece"),
    "bert-multilabel-attention": Route(*_WINDOWS, "attention with one query per label", "piece", queries=3),
    "cnn": Route(
        "all the words, uncut", [np.arange(LENGTH)], "each filter's highest", "word", "sliding filters"
    ),
    "hisan": Route("lines of ten words", windows(LENGTH, size=200), "line level", "line", "word\nlevel"),
}


def draw_route(ax: Axes, model: str, colour: str) -> None:
    """From the top: the document with what is kept of it, the reader, its vectors, the join, the logits."""
    route = ROUTES[model]
    ax.set(xlim=(-50, LENGTH + 50), ylim=(-0.6, 5.0))
    ax.set_title(model, weight="bold")
    ax.set_axis_off()

    def box(x: float, y: float, text: str) -> None:
        frame = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": colour}
        ax.text(x, y, text, ha="center", va="center", fontsize=8, linespacing=0.9, bbox=frame)

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        look = {"arrowstyle": "->", "color": "0.45", "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", end, start, arrowprops=look, zorder=0)

    ax.text(LENGTH / 2, 4.65, route.cut, ha="center", fontsize=8.5)
    ax.broken_barh([(0, LENGTH)], (4.1, 0.4), color="0.87")
    for part in route.parts:
        x = LENGTH / 2 if len(route.parts) == 1 else part.mean()
        for stretch in np.split(part, np.flatnonzero(np.diff(part) > 1) + 1):
            ax.broken_barh([(stretch[0], len(stretch))], (4.1, 0.4), fc=colour, ec="white", lw=1.5)
            arrow((stretch.mean(), 4.1), (x, 3.55))
        box(x, 3.25, route.reader)
        arrow((x, 3.0), (x, 2.5))
        ax.vlines(
            part[15::30] if route.vector_per in ("piece", "word") else [x], 2.1, 2.45, color=colour, lw=3
        )
        arrow((x, 2.05), (LENGTH / 2 + (x - LENGTH / 2) / 3, 1.2))
    plain = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    vectors = f"one vector per {route.vector_per}"
    ax.text(LENGTH / 2, 1.72, vectors, ha="center", va="center", fontsize=8, style="italic", bbox=plain)
    box(LENGTH / 2, 0.95, route.join)
    for shift in 60 * (np.arange(route.queries) - route.queries // 2):
        arrow((LENGTH / 2 + shift, 0.75), (LENGTH / 2 + shift, 0.2))
    ax.text(LENGTH / 2, 0, "one logit per label", ha="center", va="center", fontsize=8.5)
