"""A text with a weight for each word, as HTML: no script, no remote address, and any theme's colours."""

import html
from itertools import groupby

import pandas as pd

COLOUR = "#f26b0f"
DEEPEST = 190  # of 255: black and white letters both stay readable on it
FAINTEST = 6  # a paler shade cannot be seen, and would only lengthen the page
UNREAD = "opacity:.4"


def escape(text: object) -> str:
    """Text as ASCII HTML, which reads the same in a file of any encoding."""
    return html.escape(str(text)).encode("ascii", "xmlcharrefreplace").decode()


def to_html(text: str, table: pd.DataFrame, *, caption: str, threshold: float) -> str:
    """`table` has a row a word, in order: start, end, weight and read."""
    top = max(table["weight"], default=0)
    rows = zip(table["start"], table["end"], table["weight"], table["read"], strict=True)
    parts, done = [], 0
    for read, group in groupby(rows, key=lambda row: row[3]):
        words = list(group)
        stretches = words if read else [(words[0][0], words[-1][1], 0, False)]
        for start, end, weight, _ in stretches:
            word = escape(text[start:end])
            shade = round(DEEPEST * weight / (top or 1))
            if not read:
                word = f'<span style="{UNREAD}">{word}</span>'
            elif shade >= FAINTEST and weight >= threshold * top:
                word = f'<span style="background:{COLOUR}{shade:02x}" title="{weight:.2%}">{word}</span>'
            parts += [escape(text[done:start]), word]
            done = end
    return (
        # The last two classes keep MathJax from reading dollar signs as an equation.
        '<div class="heatmap tex2jax_ignore mathjax_ignore" style="line-height:1.5;text-align:left">'
        f"<div><b>{escape(caption)}</b></div>{_legend(top)}"
        '<div class="heatmap-text" style="white-space:pre-wrap;overflow-wrap:anywhere">'
        f"{''.join(parts)}{escape(text[done:])}</div></div>"
    )


def _legend(top: float) -> str:
    shades = "".join(
        f'<span style="background:{COLOUR}{DEEPEST * step // 5:02x};padding:0 .5em">&nbsp;</span>'
        for step in range(1, 6)
    )
    scale = f"weight: 0 {shades} {top:.1%} &emsp; " if top else ""
    return (
        f'<div style="font-size:90%;margin-bottom:.5em">{scale}<span style="{UNREAD}">never read</span></div>'
    )
