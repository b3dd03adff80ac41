"""Devices, precision and processes, through accelerate."""

import os
from collections.abc import Callable, Sequence

import numpy as np
import torch
from accelerate import Accelerator, PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import gather_object

from nbhelpers.errors import InputError
from nbhelpers.settings import NeuralSettings


def make_accelerator(settings: NeuralSettings) -> Accelerator:
    cpu = settings.device == "cpu" or not torch.accelerator.is_available()
    if not cpu and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > (gpus := torch.accelerator.device_count()):
        raise InputError(f"Each process needs a GPU of its own. Lower the setting processes to {gpus}.")
    precision = "no"
    if not cpu and settings.precision == "auto" and torch.cuda.is_available():
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if "WORLD_SIZE" not in os.environ:
        # accelerate fixes the device once a process, but a notebook may train with several in turn.
        AcceleratorState._reset_state(reset_partial_state=True)
    return Accelerator(cpu=cpu, mixed_precision=precision)


def shared_out(
    predict: Callable[[Sequence[np.ndarray]], list[np.ndarray]], documents: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Predict each document on exactly one process, and give every process all the results, in order."""
    state = PartialState()
    count = state.num_processes
    shares = gather_object([predict(documents[state.process_index :: count])])
    results = [np.empty((len(documents), part.shape[1]), part.dtype) for part in shares[0]]
    for rank, share in enumerate(shares):
        for result, part in zip(results, share, strict=True):
            result[rank::count] = part
    return results
