"""Which device a network runs on, and how many tokens one pass through it may hold."""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch

from nbhelpers.errors import InputError
from nbhelpers.progress import log
from nbhelpers.settings import NeuralSettings

T = TypeVar("T")


def choose_device(settings: NeuralSettings, *, training: bool = False) -> torch.device:
    """A GPU that torch cannot use stops training, which would take days without it, but not prediction."""
    if settings.device == "cpu":
        return torch.device("cpu")
    if fault := gpu_fault():
        if training or settings.device == "cuda":
            raise InputError(
                f"{fault} Install a build that can: pip install torch=={torch.__version__.split('+')[0]}"
                "+cu126 --index-url https://download.pytorch.org/whl/cu126 (cu130 for a Blackwell card). "
                "To use the CPU, set device='cpu', or CUDA_VISIBLE_DEVICES=-1 in the environment."
            )
        return torch.device("cpu")
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if device.type == "cuda":
        # cuDNN's attention makes a plan for each new shape, in up to a second, and an epoch has hundreds.
        torch.backends.cuda.enable_cudnn_sdp(False)
    elif settings.device == "cuda":
        raise InputError("Setting device='cuda': this job sees no NVIDIA GPU. Ask for one, or use 'auto'.")
    return device


@cache
def gpu_fault() -> str:
    """Why torch cannot use this job's NVIDIA GPU, or "" if it can or there is none."""
    if torch.cuda.is_available():
        # A process of torchrun tries its own card, and leaves the first one's memory alone.
        card = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        try:
            torch.ones(1, device=f"cuda:{card}").sum().item()
        except RuntimeError as error:
            if "no kernel image" not in str(error):
                raise
            return f"torch {torch.__version__} has no kernels for this {torch.cuda.get_device_name(card)}."
        return ""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):  # the last is SLURM's
        return ""
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    if not listed.startswith("GPU "):
        return ""
    cause = f"needs a driver for CUDA {torch.version.cuda}" if torch.version.cuda else "is built for the CPU"
    return f"This machine has an NVIDIA GPU that torch {torch.__version__} cannot use: it {cause}."


@dataclass
class PassBudget:
    """The most tokens in one forward pass. A batch over it takes several passes, for the same gradient."""

    tokens: int

    def run(self, work: Callable[[int], T]) -> T:
        """`work(tokens)`. After running out of memory it starts again with half as many, which then stay."""
        before = self.tokens
        while True:
            try:
                result = work(self.tokens)
                break
            except RuntimeError as error:  # only CUDA has a type of its own for this
                if not any(words in str(error) for words in ("out of memory", "DefaultCPUAllocator")):
                    raise
            # Outside the handler, since the traceback holds on to the failed pass's tensors.
            if self.tokens == 1:
                raise InputError(
                    "The model ran out of memory, even with one document at a time. To train BERT, set "
                    "activation_checkpointing=True. Otherwise lower window, max_windows or max_words."
                )
            self.tokens //= 2
        if self.tokens < before:
            log(f"Out of memory with {before:,} tokens a pass; going on with {self.tokens:,}")
        return result
