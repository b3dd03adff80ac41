"""What the three bodies share: their interface, and a dropout that is quick on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Body(nn.Module):
    """Built as `Kind(settings, start, pooled=...)`; maps a batch to states and a mask of the real ones.

    start: a Hugging Face encoder, or a matrix of word vectors.
    pooled_methods: its own ways to explain a pooled head. depth: the encoder layers that can be explained.
    gain: how large a head's queries start. A fresh network's states are several times smaller than BERT's.
    """

    width: int
    pooled_methods: tuple[str, ...] = ()
    depth = 0
    gain = 4.0


def dropout(x: Tensor, rate: float) -> Tensor:
    """`F.dropout` from 16 random bits an element, four to a draw; the stock one spends a draw on each."""
    if not rate or not x.is_cpu:
        return F.dropout(x, rate)
    draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    uniform = draws.view(torch.int16)[: x.numel()].view(x.shape)  # from -2**15 to 2**15 - 1
    kept = uniform >= min(round(rate * 2**16) - 2**15, 2**15 - 1)
    return x * kept.view(torch.uint8).to(x.dtype).mul_(1 / (1 - rate))


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p if self.training else 0)
