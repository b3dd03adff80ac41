"""Precision, and the processes that torchrun starts."""

import os
import platform
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import distributed

from nbhelpers.errors import InputError
from nbhelpers.networks.device import choose_device
from nbhelpers.networks.precision import half_precision
from nbhelpers.progress import log_once
from nbhelpers.settings import NeuralSettings


def init_device(settings: NeuralSettings) -> torch.device:
    """This process's device. Under torchrun, each process takes a GPU of its own and meets the others."""
    device = choose_device(settings, training=True)
    if "TORCHELASTIC_RUN_ID" in os.environ and not distributed.is_initialized():
        if device.type != "cpu":
            if int(os.environ["LOCAL_WORLD_SIZE"]) > (gpus := torch.accelerator.device_count()):
                raise InputError(
                    f"Each process needs a GPU of its own. Lower the setting processes to {gpus}."
                )
            torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
        # The first process may wait for hours for an encoder that another job is pretraining.
        backend = distributed.get_default_backend_for_device(device)
        distributed.init_process_group(backend, timeout=timedelta(days=1))
    if rank_and_size()[0] == 0:
        log_once(f"Networks train on {'the CPU' if device.type == 'cpu' else device_name(device)}.")
    return device


def device_name(device: torch.device) -> str:
    """The card's or the processor's model."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type.upper()
    return torch.cpu.get_capabilities().get("cpu_name") or platform.machine()


def describe_machine(settings: NeuralSettings) -> str:
    """What a run's time depends on: the device, its threads or processes, and the precision."""
    device = choose_device(settings, training=True)
    parts = [device_name(device)]
    if device.type == "cpu":
        parts.append(f"{torch.get_num_threads()} thread(s)")
    if settings.processes > 1:
        parts.append(f"{settings.processes} processes")
    precision = half_precision(settings, device) or torch.float32
    return ", ".join([*parts, str(precision).removeprefix("torch.")])


def rank_and_size() -> tuple[int, int]:
    """This process's number, and how many there are."""
    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def all_gather(value: Any) -> list[Any]:
    """Every process's value, in their order."""
    values = [value] * rank_and_size()[1]
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def sum_gradients(network: torch.nn.Module) -> None:
    """Give every process the sum of all their gradients.

    DistributedDataParallel would do this inside the backward pass, which a process that runs out of memory
    could then not repeat alone.
    """
    if rank_and_size()[1] == 1:
        return
    for weights in network.parameters():
        if weights.requires_grad:
            if weights.grad is None:  # this process had no document
                weights.grad = torch.zeros_like(weights)
            distributed.all_reduce(weights.grad)


def broadcast_weights(network: torch.nn.Module) -> None:
    """Start every process from the first one's weights."""
    if rank_and_size()[1] > 1:
        for weights in network.parameters():
            distributed.broadcast(weights.data, 0)


def predict_distributed(
    predict: Callable[[Sequence[np.ndarray]], list[np.ndarray]], documents: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Predict each document on exactly one process, and give every process all the results, in order."""
    rank, processes = rank_and_size()
    rows = np.array_split(np.arange(len(documents)), processes)[rank]
    shares = all_gather(predict([documents[row] for row in rows]))
    return [np.concatenate(parts) for parts in zip(*shares, strict=True)]
