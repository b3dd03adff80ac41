"""The word-level CNN of Kim (2014), as Gao et al. use it."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbhelpers.networks.body import Body
from nbhelpers.networks.embedding import make_embedding
from nbhelpers.networks.readers import WindowBatch, WordBatch
from nbhelpers.settings import CnnSettings

WIDTHS = (3, 4, 5)


class NgramFilters(nn.Module):
    """A length-keeping convolution over `n` words, before its ReLU.

    A filter's response to an n-gram is a sum of n terms, one a word. Reports repeat their words, so each
    term is worked out once for each distinct word and then looked up.

    Args:
        m: The width of a word vector.
        filters: The number of filters.
        n: The words that a filter spans.

    Example:
        >>> layers.NgramFilters(m=8, filters=4, n=3)(torch.randn(9, 8), torch.tensor([[4, 1, 7, 0]]))
    """

    def __init__(self, m: int, filters: int, n: int) -> None:
        super().__init__()
        self.n = n
        bound = math.sqrt(6 / (n * m + n * filters))  # Glorot, with a convolution's fan-in and fan-out
        self.weight = nn.Parameter(torch.empty(n, filters, m).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(filters))

    def forward(self, table: Tensor, index: Tensor) -> Tensor:
        """b + the sum over j of W_j x_(i+j), at each word i -> (documents, words, filters)."""
        return _add_up(*self._terms(table, index)) + self.bias

    def maximum(self, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """Each filter's highest response over real words, and where it was: both (documents, filters)."""
        terms, grams = self._terms(table, index)
        with torch.no_grad():  # only the winning n-gram gets a gradient, so only it is traced
            responses = _add_up(terms, grams).masked_fill_(index[..., None] == 0, -math.inf)
            winners = responses.max(1).indices
        best = grams.take_along_dim(winners[..., None], 1).mT  # the winners' terms: (documents, n, filters)
        return terms.gather(0, best.flatten(0, 1)).view(best.shape).sum(1) + self.bias, winners

    def _terms(self, table: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """-> terms (rows * n, filters), and the n of them that make each n-gram (documents, words, n)."""
        terms = F.linear(table, self.weight.flatten(0, 1)).view(len(table) * self.n, -1)
        grams = F.pad(index, ((self.n - 1) // 2, self.n // 2)).unfold(1, self.n, 1)
        return terms, grams * self.n + torch.arange(self.n, device=index.device)


def _add_up(terms: Tensor, grams: Tensor) -> Tensor:
    return F.embedding_bag(grams.flatten(0, 1), terms, mode="sum").unflatten(0, grams.shape[:2])


class CnnBody(Body):
    """With `pooled`, one state a document: the maximum over its words. Otherwise one for each word."""

    pooled_methods = ("ngrams",)

    def __init__(self, settings: CnnSettings, start: Any, *, pooled: bool) -> None:
        super().__init__()
        self.embedding = make_embedding(settings, start)
        self.pooled = pooled
        self.ngrams: Any = nn.ModuleList(
            NgramFilters(self.embedding.width, settings.filters, n) for n in WIDTHS
        )
        self.width = len(WIDTHS) * settings.filters
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, batch: WordBatch | WindowBatch) -> tuple[Tensor, Tensor]:
        table, index = self.embedding(batch)
        if self.pooled:
            states = torch.cat([ngram.maximum(table, index)[0] for ngram in self.ngrams], -1)[:, None]
        else:
            states = torch.cat([ngram(table, index) for ngram in self.ngrams], -1)
        return self.dropout(states.relu()), index[:, : states.shape[1]] > 0
