"""Dropout that spends fewer random draws, which on a CPU are a good part of a training step."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def dropout(x: Tensor, rate: float) -> Tensor:
    """`F.dropout` from 16 random bits an element, four to a draw; the stock one spends a draw on each."""
    if not rate or not x.is_cpu:
        return F.dropout(x, rate)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= min(round(rate * 2**16) - 2**15, 2**15 - 1)
    return x * kept.view(torch.uint8).to(x.dtype).mul_(1 / (1 - rate))


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p if self.training else 0)
