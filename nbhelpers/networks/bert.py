"""The BERT body: each window through the encoder on its own, then regrouped by document."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from nbhelpers.networks import packed
from nbhelpers.networks.body import Body
from nbhelpers.networks.readers import WindowBatch
from nbhelpers.networks.stock import stock_forward
from nbhelpers.settings import NeuralSettings


class BertBody(Body):
    """With `pooled`, a state for each window: [CLS] through dense and tanh. Otherwise one for each piece."""

    gain = 1.0

    def __init__(self, settings: NeuralSettings, encoder: Any, *, pooled: bool) -> None:
        super().__init__()
        self.width, self.depth = encoder.config.hidden_size, encoder.config.num_hidden_layers
        pretrained = getattr(getattr(encoder, "pooler", None), "dense", None)
        if hasattr(encoder, "pooler"):
            encoder.pooler = None  # left in and unused, it would stall training on several processes
        self.encoder = encoder
        self.pooler = (pretrained or nn.Linear(self.width, self.width)) if pooled else None
        self.dropout = nn.Dropout(settings.dropout)
        self.stock = not packed.supports(encoder)
        self.engine: Callable[[WindowBatch], Tensor] | None = None  # encodes in a lower precision

    def forward(self, batch: WindowBatch) -> tuple[Tensor, Tensor]:
        """-> states (documents, windows or pieces, d) and the mask of real ones."""
        return self.regroup(self.encode(batch), batch)

    def encode(self, batch: WindowBatch) -> Tensor:
        """-> the last layer, at each [CLS] (windows, d) if pooled, else everywhere (pieces, d)."""
        if self.engine:
            return self.engine(batch)
        forward = packed.packed_forward if batch.ids.is_cpu and not self.stock else stock_forward
        return forward(self.encoder, batch.ids, batch.lengths, first_only=bool(self.pooler))

    def regroup(self, rows: Tensor, batch: WindowBatch) -> tuple[Tensor, Tensor]:
        index = batch.window_index if self.pooler else batch.piece_index
        rows = self.dropout(self.pooler(rows).tanh() if self.pooler else rows)
        return F.embedding(index, F.pad(rows, (0, 0, 1, 0))), index > 0
