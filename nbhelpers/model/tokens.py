"""A model's tokens with their weights, carried back to the text as it was written."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbhelpers.model.view import PreparedText
from nbhelpers.model.words import MARKS

LAYERED = ("self-attention", "product", "rollout")

# The same for every model, so that any two tables of one text line up. "2.5" is one word, and so is "...".
_WORD = re.compile(rf"(?:[^\W_]|[{MARKS}]|(?<=\d)\.(?=\d))+|(\S)\1*")


class Token(NamedTuple):
    """`start` and `end` are equal for a special token."""

    piece: str
    start: int
    end: int
    weight: float
    read: bool


class Attribution(NamedTuple):
    """Each label's probability, the label that is explained, and tokens that index the raw text."""

    probabilities: np.ndarray
    label: int
    tokens: list[Token]


def in_original(tokens: Sequence[Token], text: PreparedText) -> list[Token]:
    """Tokens that index the text that the model is shown -> the same, indexing the raw text."""
    origins = text.origins()
    moved = []
    for piece, start, end, weight, read in tokens:
        start = end - len(text.shown[start:end].lstrip())  # some tokenizers count the space before a word
        first = origins[start][0]
        moved.append(Token(piece, first, origins[end - 1][1] if start < end else first, weight, read))
    return moved


def by_word(text: str, tokens: Sequence[Token]) -> list[Token]:
    """A token for each word of the raw text, with the weight of the tokens that lie in it."""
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
