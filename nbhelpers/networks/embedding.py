"""Input vectors for the CNN and HiSAN.

Each source gives a table (rows, m), whose row 0 is zero, and an index (documents, words) into it.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbhelpers.networks.bert import BertBody
from nbhelpers.networks.readers import WindowBatch, WordBatch
from nbhelpers.settings import WordSettings


class WordVectors(nn.Module):
    """Fine-tuned word vectors. The table holds each distinct word of the batch once."""

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.width = vectors.shape[1]
        self.table = nn.Embedding.from_pretrained(vectors, freeze=False, padding_idx=0)

    def forward(self, batch: WordBatch) -> tuple[Tensor, Tensor]:
        return self.table(batch.words), batch.index


class FrozenPieces(nn.Module):
    """The last-layer piece vectors of an encoder that is not trained (Gao's Figure 4)."""

    def __init__(self, body: BertBody) -> None:
        super().__init__()
        self.width = body.width
        self.body = body.requires_grad_(False)

    @torch.no_grad()
    def forward(self, batch: WindowBatch) -> tuple[Tensor, Tensor]:
        return F.pad(self.body.encode(batch), (0, 0, 1, 0)), batch.piece_index


def make_embedding(settings: WordSettings, start: Any) -> WordVectors | FrozenPieces:
    if settings.reads_pieces:
        return FrozenPieces(BertBody(settings, start, pooled=False))
    return WordVectors(start)
