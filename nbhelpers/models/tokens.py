"""The tokens that a model makes of a text, each with its weight in the score of one label."""

from collections import Counter
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nbhelpers.models.catalogue import recipe
from nbhelpers.models.task import Task
from nbhelpers.models.terms.linear import LinearModel, fragments
from nbhelpers.models.terms.trees import TreeModel
from nbhelpers.models.words import word_spans, words

if TYPE_CHECKING:
    from nbhelpers.models.neural.network import NeuralModel

LAYERED = ("self-attention", "product", "rollout")


class Token(NamedTuple):
    """`start` and `end` index the text that the model is shown. They are equal for a special token."""

    piece: str
    start: int
    end: int
    weight: float
    read: bool


def methods(model: str) -> tuple[str, ...]:
    """The ways to explain a catalogue model, its natural one first."""
    parts = recipe(model)
    pooled = parts.head in ("mean", "max-logits")
    own = "target-attention" if parts.head == "target" else "label-attention"
    if parts.family == "bert":
        return (*LAYERED, "gradient") if pooled else (own, *LAYERED, "gradient")
    if parts.family in ("linear", "trees"):
        return ("terms",)
    if parts.family == "ensemble":
        return ("members",)
    return ({"cnn": "ngrams", "hisan": "hierarchy"}[parts.family] if pooled else own,)


def term_tokens(
    model: LinearModel | TreeModel, shown: str, task: Task, label: int | None
) -> tuple[np.ndarray, list[Token]]:
    """-> logits, and tokens. A term's vote for the label is shared equally by the words that make it."""
    logits, (columns, present) = model.logits([shown])[task.name][0], model.votes(shown, task.name)
    if not task.multilabel:  # softmax ignores what all labels share
        present -= present.mean(0)
    votes = present[logits.argmax() if label is None else label].clip(min=0)
    vote = {model.features.terms[column]: v for column, v in zip(columns, votes, strict=True)}

    names = words(shown, model.features.cleaning)
    kept = [place for place, name in enumerate(names) if name[0].isalnum()]
    occurrences = [(" ".join(names[p] for p in places), places) for places in [*zip(kept), *pairwise(kept)]]
    if letters := model.features.letters:
        occurrences = [(term, (place,)) for place in kept for term in fragments(names[place], letters)]
    counts, shares = Counter(term for term, _ in occurrences), [0.0] * len(names)
    for term, places in occurrences:
        for place in places:
            shares[place] += float(vote.get(term, 0)) / counts[term] / len(places)
    spans = word_spans(shown, model.features.cleaning)
    return logits, [Token(n, *span, s, True) for n, span, s in zip(names, spans, shares, strict=True)]


def neural_tokens(
    model: "NeuralModel", shown: str, task: Task, label: int | None, method: str, layer: int | None
) -> tuple[np.ndarray, list[Token]]:
    """-> logits, and tokens. A token that lies in two windows has the weight of both."""
    from nbhelpers.models.neural.attribution import attribute
    from nbhelpers.models.neural.readers import PieceReader

    reader = model.reader
    ids = reader.tokenize([shown])[0]
    logits, flat = attribute(model, ids, task, label, method, layer)
    if not len(ids):
        return logits, []
    known = [] if isinstance(reader, PieceReader) else ["", "unknown_word", *reader.vocabulary]

    def name(number: int) -> str:
        return (
            str(reader.pieces.tokenizer.id_to_token(number))
            if isinstance(reader, PieceReader)
            else known[number]
        )

    spans, windows = reader.spans(shown), reader.windows(len(ids))
    weights, read = np.zeros(len(ids)), np.zeros(len(ids), bool)
    wrapped = len(flat) > sum(map(len, windows))
    placed: list[tuple[float, Token]] = []
    ends = np.cumsum([len(window) + 2 * wrapped for window in windows])
    for window, part in zip(windows, np.split(flat, ends[:-1]), strict=True):
        weights[window] += part[1:-1] if wrapped else part
        read[window] = True
        if wrapped and isinstance(reader, PieceReader):
            start, end = spans[window[0]][0], spans[window[-1]][1]
            placed.append((window[0] - 0.25, Token(name(reader.pieces.opening), start, start, part[0], True)))
            placed.append((window[-1] + 0.25, Token(name(reader.pieces.closing), end, end, part[-1], True)))
    rows = zip(ids.tolist(), spans, weights.tolist(), read.tolist(), strict=True)
    placed += enumerate(Token(name(number), *span, w, seen) for number, span, w, seen in rows)
    return logits, [token for _, token in sorted(placed)]
