"""Three places where stock PyTorch is several times slower on a CPU than it need be."""

import ctypes
import platform
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CPU = torch.cpu.get_capabilities()
HAS_BFLOAT16 = bool(_CPU.get("avx512_bf16") or _CPU.get("amx_bf16"))
_ONEDNN_IS_FASTER = "AMD" in _CPU.get("cpu_name", "") and torch.backends.mkldnn.is_available()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. Its library, MKL, leaves most of an AMD core idle, so there prediction goes to oneDNN."""
    if _ONEDNN_IS_FASTER and x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def dropout(x: Tensor, rate: float) -> Tensor:
    """`F.dropout` from 16 random bits an element, four to a draw; the stock one spends a draw on each."""
    if not rate or not x.is_cpu:
        return F.dropout(x, rate)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= min(round(rate * 2**16) - 2**15, 2**15 - 1)
    return x * kept.view(torch.uint8).to(x.dtype).mul_(1 / (1 - rate))


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p * self.training)


@cache
def keep_freed_memory() -> None:
    """Stop glibc handing each large tensor back to the system, only to fault it in again a moment later."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**27)
