"""The hierarchical self-attention network of Gao et al. (2019): words into lines, lines into a document."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbhelpers.networks.body import Body, Dropout
from nbhelpers.networks.embedding import make_embedding
from nbhelpers.networks.heads import dense
from nbhelpers.networks.readers import WindowBatch, WordBatch, real_places
from nbhelpers.settings import HisanSettings


class HisanLevel(nn.Module):
    """One level. Its input is a table (rows, m) and an index (groups, n) into it, where 0 is padding.

    Args:
        m: The width of an input vector.
        size: The width of Q, K and V, over all heads.
        heads: The number of attention heads.
        dropout: Its rate.
        pooled: Whether target attention follows the self-attention.

    Example:
        >>> layers.HisanLevel(m=8, size=8, heads=2)(table, index)
    """

    def __init__(self, m: int, size: int, heads: int, *, dropout: float = 0, pooled: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.h = size // heads
        self.query, self.key, self.value = dense(m, size), dense(m, size), dense(m, size)
        self.target = nn.Parameter(torch.rand(heads, self.h)) if pooled else None
        self.dropout = Dropout(dropout)

    def forward(self, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """-> a vector a group (groups, size), and each member's importance g (groups, n)."""
        assert self.target is not None
        A, V, padding = self._attend(table, index)
        # With Z = A V, the scores Z T are A (V T) and the result a Z is (a A) V, so Z is never built.
        votes = F.linear(V.view(-1, self.target.numel()), torch.block_diag(*self.target)).view(len(V), 1, -1)
        a = self.dropout(((A * votes).sum(0) / self.h**0.5).masked_fill(padding, -math.inf).softmax(0))
        g = (A * a).sum(1).T.contiguous()[..., None]
        return (g.mT @ V.transpose(0, 1)).view(len(index), -1), g.view(len(index), self.heads, -1).mean(1)

    def self_attention(self, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """-> A (groups, heads, n, n) and V (groups, heads, n, h)."""
        A, V, _ = self._attend(table, index)
        A = A.permute(2, 1, 0).contiguous()
        V = V.transpose(0, 1)
        return A.unflatten(0, (-1, self.heads)), V.unflatten(0, (-1, self.heads))

    def _attend(self, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """-> A (keys, queries, b), V (n, b, h), and the mask of padding (n, b), where b is groups x heads.

        Members come first: then the heads split off without a copy, and a softmax over a line's ten words
        runs on all lines at once.
        """
        projections = (self.query, self.key, self.value)
        if self.training and self.dropout.p:
            X = self.dropout(F.embedding(index.T, table))
            projected = [F.elu_(p(X.flatten(0, 1))) for p in projections]
        else:  # without dropout a word projects alike wherever it stands, so once is enough
            projected = [F.embedding(index.T, F.elu_(p(table))) for p in projections]
        Q, K, V = (each.view(index.shape[1], -1, self.h) for each in projected)
        padding = (index.T == 0).repeat_interleave(self.heads, 1)
        scores = (K.transpose(0, 1) @ Q.permute(1, 2, 0)).masked_fill(padding.T[..., None], -math.inf)
        return self.dropout((scores / self.h**0.5).permute(1, 2, 0).softmax(0)), V, padding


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
        self.dropout = Dropout(dropout)
        if not pooled:
            # Even attention would give every line the same state, and label attention nothing to choose
            # between. With equal and long queries and keys, each line starts by attending to itself.
            self.line_level.key.weight.data.copy_(self.line_level.query.weight.data.mul_(10))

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
