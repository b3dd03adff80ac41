"""The hierarchical self-attention network of Gao et al. (2019): words into lines, lines into a document."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbhelpers.networks.body import Body
from nbhelpers.networks.embedding import make_embedding
from nbhelpers.networks.heads import dense, masked_softmax
from nbhelpers.networks.readers import WindowBatch, WordBatch, real_places
from nbhelpers.settings import HisanSettings

SELF_ATTENTION_GAIN = 10


class HisanLevel(nn.Module):
    """One level. Its input is a table (rows, m) and an index (groups, n) into it, where 0 is padding.

    Args:
        m: The width of an input vector.
        size: The width of Q, K and V, over all heads.
        heads: The number of attention heads.
        dropout: Its rate.
        pooled: Whether target attention follows the self-attention.

    Example:
        >>> layers.HisanLevel(m=8, size=8, heads=2)(torch.randn(9, 8), torch.tensor([[4, 1, 7, 0]]))
    """

    def __init__(self, m: int, size: int, heads: int, *, dropout: float = 0, pooled: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.h = size // heads
        self.query, self.key, self.value = dense(m, size), dense(m, size), dense(m, size)
        self.target = nn.Parameter(torch.rand(heads, self.h)) if pooled else None
        self.dropout = nn.Dropout(dropout)

    def forward(self, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """Target attention, a = softmax(T Z' / sqrt(h)), over the self-attention's Z = A V.

        -> a vector a Z for each group (groups, size), and each member's importance a A (groups, n).
        """
        assert self.target is not None
        A, V = self.self_attention(table, index)
        Z, T = A @ V, self.target[:, None]
        a = self._attention(T, Z, index)
        return (a @ Z).flatten(1), (a @ A).mean((1, 2))

    def self_attention(self, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """-> A = softmax(Q K' / sqrt(h)), (groups, heads, n, n), and V (groups, heads, n, h)."""
        layers = (self.query, self.key, self.value)
        if self.training and self.dropout.p:
            X = self.dropout(F.embedding(index.flatten(), table))
            projected = [F.elu(layer(X), inplace=True) for layer in layers]
        else:  # without dropout a word projects alike wherever it stands, so once is enough
            projected = [F.embedding(index, F.elu(layer(table))) for layer in layers]
        Q, K, V = (each.view(*index.shape, self.heads, self.h).transpose(1, 2) for each in projected)
        return self._attention(Q, K, index), V

    def _attention(self, Q: Tensor, K: Tensor, index: Tensor) -> Tensor:
        real = index[:, None, None] > 0
        return self.dropout(masked_softmax(Q @ K.mT / math.sqrt(self.h), real))


class HisanBody(Body):
    """With `pooled`, one state a document. Otherwise one for each line."""

    pooled_methods = ("hierarchy",)

    def __init__(self, settings: HisanSettings, start: Any, *, pooled: bool) -> None:
        super().__init__()
        size, heads, dropout = settings.attention_size, settings.attention_heads, settings.dropout
        self.embedding = make_embedding(settings, start)
        self.line_words, self.pooled, self.width = settings.line_words, pooled, size
        self.word_level = HisanLevel(self.embedding.width, size, heads, dropout=dropout)
        self.line_level = HisanLevel(size, size, heads, dropout=dropout, pooled=pooled)
        self.dropout = nn.Dropout(dropout)
        if not pooled:
            # Even attention would give every line the same state, and label attention nothing to choose
            # between. With equal and long queries and keys, each line starts by attending to itself.
            self.line_level.key.weight.data.copy_(self.line_level.query.weight.data.mul_(SELF_ATTENTION_GAIN))

    def forward(self, batch: WordBatch | WindowBatch) -> tuple[Tensor, Tensor]:
        table, index, _ = self.lines(batch)
        if self.pooled:
            states = self.line_level(table, index)[0][:, None]
        else:
            A, V = self.line_level.self_attention(table, index)
            states = (A @ V).transpose(1, 2).flatten(2)
        return self.dropout(states), index[:, : states.shape[1]] > 0

    def lines(self, batch: WordBatch | WindowBatch) -> tuple[Tensor, Tensor, Tensor]:
        """The word level, on real lines only -> the line level's table and index, and g (lines, words)."""
        table, index = self.embedding(batch)
        index = F.pad(index, (0, -index.shape[1] % self.line_words)).unflatten(1, (-1, self.line_words))
        counts = [math.ceil(size / self.line_words) for size in batch.sizes]
        real, places = real_places(counts, index.shape[1], index.device)
        vectors, importance = self.word_level(table, index.flatten(0, 1).index_select(0, places))
        return F.pad(vectors, (0, 0, 1, 0)), real.flatten().cumsum(0).view(real.shape) * real, importance
