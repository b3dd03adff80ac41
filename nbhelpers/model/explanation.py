"""Why a model gave a label: a weight for each word of the text, and their heat map."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nbhelpers.errors import InputError
from nbhelpers.model import heatmap
from nbhelpers.model.classifier import Question
from nbhelpers.model.tokens import Attribution, Token, by_word


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each word's part in a label. Made by `Model.explain`, and displayed as a heat map.

    Attributes:
        table: A row a word, the same for every model: word, start, end, weight, read. Weights sum to 1.
        pieces: The same for the model's own tokens, with `special`.
        probabilities, model, task, label, method, layer: What was explained, and how.
    """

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
        """Draw the heat map. What the model never read is grey.

        Args:
            pieces: Show the model's own tokens in place of the text.
            threshold: Weights under this share of the largest stay uncoloured.

        Returns:
            HTML without scripts.

        Example:
            >>> model.explain(text, task="site").to_html(threshold=0.2)
        """
        if not 0 <= threshold <= 1:
            raise InputError(
                f"The threshold is {threshold}. Give a share of the largest weight, from 0 to 1."
            )
        text, table = self._text, self.table
        if pieces:
            text = " ".join(self.pieces["piece"])
            sizes = np.array([len(p) for p in self.pieces["piece"]], int)
            ends = np.cumsum(sizes + 1) - 1
            table = self.pieces.assign(start=ends - sizes, end=ends)
        how = self.method if self.layer is None else f"{self.method}, layer {self.layer}"
        caption = (
            f"{self.model} ({how}): {self.task} = {self.label}, p = {self.probabilities[self.label]:.2f}"
        )
        if self._even:
            caption = f"{caption}. No word counts for this label."
            table = table.assign(weight=0.0)
        return heatmap.to_html(text, table, caption=caption, threshold=threshold)

    def _repr_html_(self) -> str:
        return self.to_html()


def explanation(model: str, question: Question, text: str, found: Attribution) -> Explanation:
    task, _, method, layer = question
    tokens = found.tokens
    even = not any(token.weight for token in tokens if token.start < token.end)
    if even:  # no word counts for the label, and the weights still sum to 1
        tokens = [token._replace(weight=float(token.read and token.start < token.end)) for token in tokens]
    probabilities = pd.Series(found.probabilities, task.labels, name="probability")
    words, pieces = _table(by_word(text, tokens), "word"), _table(tokens, "piece")
    pieces["special"] = pieces["start"] == pieces["end"]
    label = task.labels[found.label]
    return Explanation(model, task.name, label, method, layer, probabilities, words, pieces, text, even)


def _table(tokens: Sequence[Token], name: str) -> pd.DataFrame:
    columns = {name: object, "start": int, "end": int, "weight": float, "read": bool}
    # As objects first, since pandas' own strings refuse broken Unicode.
    table = pd.DataFrame(tokens, columns=list(columns), dtype=object).astype(columns)
    return table.assign(weight=table["weight"] / (table["weight"].sum() or 1))
