"""A network's training time and memory, from the real loop on a few documents."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from nbhelpers.model.fit import FitJob
from nbhelpers.networks.network import Network
from nbhelpers.networks.train.fit import examples_of, prepare
from nbhelpers.networks.train.loop import train_network

_TIMED_BATCHES, _TIMED_DOCUMENTS = 3, 64  # at least, so that what an epoch costs only once hardly counts


def estimate(job: FitJob) -> tuple[float, float]:
    """-> seconds on one process, if no network stops early, and the most bytes of a GPU (NaN without)."""
    asked = job.settings.model_dump()
    # The second epoch is timed, since the first also pays for starting up.
    settings = job.settings.of(asked | {"epochs": 2, "pretrain_epochs": 0})
    reader, documents, start, _ = prepare(replace(job, settings=settings))
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    seconds = 0.0
    for tasks in [job.tasks] if settings.joint else [[task] for task in job.tasks]:
        train, val = (examples_of(job, documents, tasks, split) for split in ("train", "val"))
        timed = max(_TIMED_BATCHES * settings.batch_size, _TIMED_DOCUMENTS)
        one_in = max(len(train.batches(1, [0])) / timed, 1)
        network = Network(job.model, settings, tasks, start())
        with TemporaryDirectory() as folder:
            few = train.sample(one_in), val.sample(one_in)
            history = train_network(network, reader, *few, 0, Path(folder, "checkpoint"), job.title)
        epoch = one_in * history[-1]["seconds"]
        seconds += asked["epochs"] * epoch
    # Pretraining reads every piece, at about the cost of those that the classifier reads.
    read = sum(len(window) for ids in documents for window in reader.windows(len(ids)))
    seconds += asked.get("pretrain_epochs", 0) * epoch * sum(map(len, documents)) / read
    return seconds, torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else np.nan
