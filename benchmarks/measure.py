"""Timing, peak memory and arithmetic rate, for the benchmarks."""

import ctypes
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Work = Callable[[], Any]


def seconds(work: Work) -> float:
    """On one thread of a CPU these are CPU seconds, so that other jobs count for less."""
    alone = torch.get_num_threads() == 1 and not torch.accelerator.is_available()
    clock = time.process_time if alone else time.perf_counter
    started = clock()
    work()
    return clock() - started


def interleaved(works: list[Work], rounds: int) -> list[float]:
    """Median seconds of each, taking turns, so that a busy moment hurts all alike."""
    times = [[seconds(work) for work in works] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def megabytes(field: str = "VmHWM") -> float:
    """This process's peak memory so far (Linux only)."""
    if sys.platform != "linux":
        return float("nan")
    return (
        int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))[0]) / 1024
    )


def with_peak(work: Work) -> tuple[Any, float]:
    """The work's result, and the most megabytes that it held beyond what was held before."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")
    before = megabytes("VmRSS")
    return work(), megabytes() - before


def product_rate() -> float:
    """GFLOP/s in a large float32 matrix product."""
    x, weight = torch.randn(4096, 768), torch.randn(3072, 768)
    with torch.no_grad():
        best = min(seconds(lambda: torch.nn.functional.linear(x, weight)) for _ in range(5))
    return 2 * x.numel() * len(weight) / best / 1e9
