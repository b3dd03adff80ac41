"""A model's weights, carried from its own tokens back to the words of the text as it was written."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.data.cleaning import clean_with_spans
from nbhelpers.errors import InputError
from nbhelpers.inference import heatmap
from nbhelpers.models.task import Task
from nbhelpers.models.terms.linear import LinearModel
from nbhelpers.models.terms.trees import TreeModel
from nbhelpers.models.tokens import Token, neural_tokens, term_tokens
from nbhelpers.models.view import View

# The same for every model, so that any two tables of one text line up. "2.5" is one word, and so is "...".
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f]|(?<=\d)\.(?=\d))+|(\S)\1*")


@dataclass(frozen=True, eq=False)
class Explanation:
    """Made by `Model.explain`. docs/explanations.md describes its attributes."""

    model: str
    task: str
    label: str
    method: str
    layer: int | None
    probabilities: pd.Series = field(repr=False)
    table: pd.DataFrame = field(repr=False)
    pieces: pd.DataFrame = field(repr=False)
    _text: str = field(repr=False)
    _even: bool = field(repr=False)

    def to_html(self, *, pieces: bool = False, threshold: float = 0.0) -> str:
        """A heat map of the text or, with `pieces`, of the model's own tokens.

        Weights under `threshold` times the largest are left uncoloured.
        """
        if not 0 <= threshold <= 1:
            raise InputError(
                f"The threshold is {threshold}. Give a share of the largest weight, from 0 to 1."
            )
        text, table = self._text, self.table
        if pieces:
            text, sizes = (
                " ".join(self.pieces["piece"]),
                np.array([len(p) for p in self.pieces["piece"]], int),
            )
            ends = np.cumsum(sizes + 1) - 1
            table = self.pieces.assign(start=ends - sizes, end=ends)
        how = self.method if self.layer is None else f"{self.method}, layer {self.layer}"
        caption = (
            f"{self.model} ({how}): {self.task} = {self.label}, p = {self.probabilities[self.label]:.2f}"
        )
        if self._even:
            caption, table = f"{caption}. No word counts for this label.", table.assign(weight=0.0)
        return heatmap.to_html(text, table, caption=caption, threshold=threshold)

    def _repr_html_(self) -> str:
        return self.to_html()


def explain(
    text: str,
    model: str,
    view: View,
    classifier: Any,
    task: Task,
    label: str | None,
    method: str,
    layer: int | None,
) -> Explanation:
    cleaned, sources = clean_with_spans(text, mode=view.settings.cleaning)
    shown, column = view(cleaned), None if label is None else task.labels.index(label)
    if isinstance(classifier, LinearModel | TreeModel):
        logits, tokens = term_tokens(classifier, shown, task, column)
    else:
        logits, tokens = neural_tokens(classifier, shown, task, column, method, layer)
    tokens = _in_original(tokens, shown, _origins(text, cleaned, sources))
    even = not any(token.weight for token in tokens if token.start < token.end)
    if even:  # no preference among the words, and the weights still sum to 1
        tokens = [token._replace(weight=float(token.read and token.start < token.end)) for token in tokens]
    pieces = _table(tokens, "piece")
    return Explanation(
        model,
        task.name,
        task.labels[logits.argmax()] if label is None else label,
        method,
        layer,
        pd.Series(task.probabilities(logits[None])[0], task.labels, name="probability"),
        _table(_words(text, tokens), "word"),
        pieces.assign(special=pieces["start"] == pieces["end"]),
        text,
        even,
    )


def _origins(text: str, cleaned: str, sources: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Each cleaned character's span in `text`: its own if its word was kept, else the whole word's."""
    origins: list[tuple[int, int]] = []
    for word, (start, end) in zip(cleaned.split(), sources, strict=True):
        if len(word) == end - start and word.lower() == text[start:end].lower():
            origins += zip(range(start, end), range(start + 1, end + 1), strict=True)
        else:
            origins += [(start, end)] * len(word)
        origins.append((end, end))  # the space that follows
    return origins


def _in_original(tokens: Sequence[Token], shown: str, origins: Sequence[tuple[int, int]]) -> list[Token]:
    moved = []
    for piece, start, end, weight, read in tokens:
        start = end - len(shown[start:end].lstrip())  # some tokenizers count the space before a word
        first = origins[start][0]
        moved.append(Token(piece, first, origins[end - 1][1] if start < end else first, weight, read))
    return moved


def _words(text: str, tokens: Sequence[Token]) -> list[Token]:
    found = list(_WORD.finditer(text))
    starts, ends = [word.start() for word in found], [word.end() for word in found]
    weights, read = [0.0] * len(found), [False] * len(found)
    for token in tokens:
        if token.read and token.start < token.end:
            covered = range(bisect_right(ends, token.start), bisect_left(starts, token.end))
            # The weight of `deidentified` belongs to "Name", not to the marks of "[**Name**]".
            takers = [place for place in covered if text[starts[place]].isalnum()] or covered
            for place in covered:
                read[place] = True
            for place in takers:
                weights[place] += token.weight / len(takers)
    return [Token(word[0], *word.span(), w, seen) for word, w, seen in zip(found, weights, read, strict=True)]


def _table(tokens: Sequence[Token], name: str) -> pd.DataFrame:
    names, starts, ends, weights, read = zip(*tokens, strict=True) if tokens else [()] * 5
    return pd.DataFrame(
        {
            name: pd.Series(names, dtype=object),  # pandas' own strings refuse broken Unicode
            "start": np.array(starts, int),
            "end": np.array(ends, int),
            "weight": np.array(weights, float) / (sum(weights) or 1),
            "read": np.array(read, bool),
        }
    )
