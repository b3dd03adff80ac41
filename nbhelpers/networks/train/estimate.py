"""A network's training time and memory, from a few timed steps."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from nbhelpers.model.fit import FitJob
from nbhelpers.networks.network import Network, pass_budget, passes
from nbhelpers.networks.readers import Reader
from nbhelpers.networks.strategies import STRATEGIES
from nbhelpers.networks.train import loop
from nbhelpers.networks.train.batches import Examples
from nbhelpers.networks.train.fit import examples_of, prepare
from nbhelpers.networks.train.machine import autocast, half_precision, init_device
from nbhelpers.settings import NeuralSettings

_TIMED_STEPS = 3
_FORWARD_SHARE = 1 / 3  # of a training step's time; val is only predicted


def estimate(job: FitJob) -> tuple[float, int]:
    """-> seconds on one process, if no network stops early, and the most bytes that training holds."""
    settings = job.settings
    pretrain_epochs = settings.pretrain_epochs if STRATEGIES[job.model].family == "bert" else 0
    if pretrain_epochs:
        job = replace(job, settings=settings.model_copy(update={"pretrain_epochs": 0}))
    reader, documents, start, _ = prepare(job)
    seconds, memory = 0.0, 0
    for tasks in [job.tasks] if settings.joint else [[task] for task in job.tasks]:
        train, val = (examples_of(job, documents, tasks, split) for split in ("train", "val"))
        epoch, held = _measure(Network(job.model, settings, tasks, start()), reader, train, settings)
        seconds += settings.epochs * epoch * (1 + _FORWARD_SHARE * len(val.documents) / len(train.documents))
        memory = max(memory, held)
    # Pretraining reads every piece, at about the cost of those that the classifier reads.
    share_read = sum(_tokens(reader, ids) for ids in documents) / sum(map(len, documents))
    return seconds + pretrain_epochs * epoch / share_read, memory


def _tokens(reader: Reader, ids: np.ndarray) -> int:
    return sum(map(len, reader.windows(len(ids))))


def _measure(
    network: Network, reader: Reader, train: Examples, settings: NeuralSettings
) -> tuple[float, int]:
    """-> an epoch's seconds, from the batches nearest the mean size, and the largest batch's bytes."""
    device = init_device(settings)
    adam = loop.make_optimizer(network.to(device).train(), settings)
    schedule = loop.make_schedule("constant", adam, 0, 0)
    budget = pass_budget(network, settings, device)
    scaler = torch.GradScaler(device.type, enabled=half_precision(settings, device) == torch.float16)

    def step(rows: list[int]) -> float:
        started = time.monotonic()
        loss = budget.run(partial(loop.accumulate_gradient, network, reader, train, rows, settings, scaler))
        loop.take_step(network, schedule, scaler, settings.max_gradient_norm)
        loss.item()  # waits for a GPU
        return time.monotonic() - started

    batches = train.batches(settings.batch_size, [0])
    sizes = np.array([sum(_tokens(reader, train.documents[row]) for row in rows) for rows in batches])
    largest = batches[sizes.argmax()]
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    step(batches[sizes.argmin()])  # the first step also pays for starting up
    typical = np.argsort(abs(sizes - sizes.mean()))[:_TIMED_STEPS]
    epoch = len(batches) * np.median([step(batches[number]) for number in typical])
    if device.type == "cuda":
        step(largest)
        return float(epoch), torch.cuda.max_memory_allocated()
    longest = passes(reader, train.documents, largest, budget.tokens)[0]
    batch = reader.collate([train.documents[row] for row in longest])
    return float(epoch), _bytes_held(network, batch, settings)


def _bytes_held(network: Network, batch: object, settings: NeuralSettings) -> int:
    """Only CUDA counts its memory. Elsewhere: what a pass keeps for its gradient, and the weights."""
    kept = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with (
        torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        autocast(settings, torch.device("cpu")),
    ):
        network.cpu()(batch)
    # Each weight has a gradient, Adam's two moments, and a copy from the best epoch.
    return sum(kept.values()) + 5 * sum(weights.nbytes for weights in network.parameters())
