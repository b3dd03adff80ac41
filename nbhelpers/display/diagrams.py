"""How each neural model cuts a document, reads the parts, and joins what it read."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes

LENGTH = 1200  # of the document in every drawing


@dataclass(frozen=True)
class Route:
    """parts: what is read together, each as the stretches of the document that it holds."""

    cut: str
    parts: list[list[tuple[int, int]]]
    reader: str
    vectors: str
    join: str
    queries: int = 1  # the arrows that leave the join


def _in_turn(*edges: int) -> list[list[tuple[int, int]]]:
    return [[stretch] for stretch in pairwise(edges)]


_WINDOWS, _SIX = _in_turn(0, 510, 1020, LENGTH), _in_turn(*range(0, LENGTH + 1, 200))
_ALL, _CLS, _EACH = "windows of 510 pieces", "one vector per window", "one vector per piece"
ROUTES = {
    "bert-first": Route("the first 510 pieces", _in_turn(0, 510), "BERT", _CLS, "nothing to join"),
    "bert-last": Route("the last 510 pieces", _in_turn(690, LENGTH), "BERT", _CLS, "nothing to join"),
    "bert-first-last": Route(
        "the first 128 and the last 382", [[(0, 128), (818, LENGTH)]], "BERT", _CLS, "nothing to join"
    ),
    "bert-max-pool": Route(_ALL, _WINDOWS, "BERT", _CLS, "each label's highest logit"),
    "bert-mean-pool": Route(_ALL, _WINDOWS, "BERT", _CLS, "the mean of the vectors"),
    "bert-target-attention": Route(_ALL, _WINDOWS, "BERT", _EACH, "attention with one query"),
    "bert-multilabel-attention": Route(
        _ALL, _WINDOWS, "BERT", _EACH, "attention with one query per label", queries=3
    ),
    "cnn": Route(
        "all the words, uncut",
        _in_turn(0, LENGTH),
        "sliding filters",
        "one vector per word",
        "each filter's highest",
    ),
    "hisan": Route("lines of ten words", _SIX, "word\nlevel", "one vector per line", "line level"),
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
    for stretches in route.parts:
        x = LENGTH / 2 if len(route.parts) == 1 else sum(stretches[0]) / 2
        for start, end in stretches:
            ax.broken_barh([(start, end - start)], (4.1, 0.4), facecolor=colour, edgecolor="white", lw=1.5)
            arrow(((start + end) / 2, 4.1), (x, 3.55))
        box(x, 3.25, route.reader)
        arrow((x, 3.0), (x, 2.5))
        start, end = stretches[0]
        many = route.vectors.endswith(("piece", "word"))
        ax.vlines(np.arange(start + 15, end, 30) if many else [x], 2.1, 2.45, color=colour, lw=3)
        arrow((x, 2.05), (LENGTH / 2 + (x - LENGTH / 2) / 3, 1.2))
    plain = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.text(LENGTH / 2, 1.72, route.vectors, ha="center", va="center", fontsize=8, style="italic", bbox=plain)
    box(LENGTH / 2, 0.95, route.join)
    for shift in 60 * (np.arange(route.queries) - route.queries // 2):
        arrow((LENGTH / 2 + shift, 0.75), (LENGTH / 2 + shift, 0.2))
    ax.text(LENGTH / 2, 0, "one logit per label", ha="center", va="center", fontsize=8.5)
