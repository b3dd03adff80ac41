"""The BERT body: each window through the encoder on its own, then regrouped by document."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbhelpers.models.neural import cpu, packed
from nbhelpers.models.neural.readers import WindowBatch, real_places


class BertBody(nn.Module):
    """With `pooled`, a state for each window: [CLS] through dense and tanh. Otherwise one for each piece."""

    pooled_methods = ()

    def __init__(self, encoder: Any, *, pooled: bool, dropout: float) -> None:
        super().__init__()
        self.width: int = encoder.config.hidden_size
        self.depth: int = encoder.config.num_hidden_layers
        pretrained = getattr(getattr(encoder, "pooler", None), "dense", None)
        if hasattr(encoder, "pooler"):
            encoder.pooler = None  # left in and unused, it would stall training on several processes
        self.encoder = encoder
        self.pooler = (pretrained or nn.Linear(self.width, self.width)) if pooled else None
        self.dropout = cpu.Dropout(dropout)
        self.stock = not packed.supports(encoder)

    def forward(self, batch: WindowBatch) -> tuple[Tensor, Tensor]:
        """-> states (documents, windows or pieces, d) and the mask of real ones."""
        return self.regroup(self.encode(batch), batch)

    def encode(self, batch: WindowBatch) -> Tensor:
        """-> the last layer, at each [CLS] (windows, d) if pooled, else everywhere (pieces, d)."""
        if batch.ids.is_cpu and not self.stock:
            return packed.packed_forward(self.encoder, batch.ids, batch.lengths, first_only=bool(self.pooler))
        real, places = real_places(batch.lengths, batch.lengths[0], batch.ids.device)
        ids = batch.ids.new_full((real.numel(),), self.encoder.config.pad_token_id or 0)
        ids = ids.index_copy(0, places, batch.ids).view(real.shape)
        mask = None if batch.lengths[-1] == batch.lengths[0] else real
        if mask is not None and packed.supports(self.encoder):
            # transformers would wait for the GPU to see whether a 2-D mask hides anything.
            mask = (~real * torch.finfo(torch.float32).min)[:, None, None]
        states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        return states[:, 0] if self.pooler else states.flatten(0, 1).index_select(0, places)

    def regroup(self, rows: Tensor, batch: WindowBatch) -> tuple[Tensor, Tensor]:
        index = batch.window_index if self.pooler else batch.piece_index
        rows = self.dropout(self.pooler(rows).tanh() if self.pooler else rows)
        return F.embedding(index, F.pad(rows, (0, 0, 1, 0))), index > 0
