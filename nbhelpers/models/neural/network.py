"""A network put together from the catalogue: one body and a head a task, and passes through it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nbhelpers.errors import InputError
from nbhelpers.models.catalogue import recipe
from nbhelpers.models.neural.bert import BertBody
from nbhelpers.models.neural.cnn import CnnBody
from nbhelpers.models.neural.heads import head_class, run_heads
from nbhelpers.models.neural.hisan import HisanBody
from nbhelpers.models.neural.readers import PieceReader, Reader, WordReader, to_device
from nbhelpers.models.task import Task
from nbhelpers.settings import NeuralSettings

BODIES = {"bert": BertBody, "cnn": CnnBody, "hisan": HisanBody}


class Network(nn.Module):
    """`start` is a Hugging Face encoder, or a matrix of word vectors."""

    def __init__(self, model: str, settings: NeuralSettings, tasks: Sequence[Task], start: Any) -> None:
        super().__init__()
        head = head_class(recipe(model).head)
        self.tasks = [task.name for task in tasks]
        self.body = BODIES[recipe(model).family](settings, start, pooled=head.pooled)
        self.heads = nn.ModuleList(
            head.build(self.body.width, len(task.labels), settings.label_width, self.body.gain)
            for task in tasks
        )

    def forward(self, batch: Any) -> list[Tensor]:
        """-> logits (documents, labels) for each task."""
        states, mask = self.body(batch)
        if states.is_cpu and torch.is_autocast_enabled("cpu"):
            states = states.bfloat16()  # once, not once for each head
        logits = run_heads(list(self.heads), states, mask)
        for found, bias in zip(logits, self.biases, strict=True):
            if found.shape != (len(states), len(bias)):
                raise InputError(
                    f"The head returned shape {tuple(found.shape)}. Its forward(states, mask) must return "
                    f"(documents, labels), here {len(states), len(bias)}."
                )
        return logits

    @property
    def biases(self) -> list[nn.Parameter]:
        """Each task's output bias (labels,)."""
        return [head.get_parameter("bias") for head in self.heads]

    @property
    def encoder(self) -> Any:
        return next((module.encoder for module in self.modules() if isinstance(module, BertBody)), None)


def make_reader(model: str, settings: Any, source: Any) -> Reader:
    """`source` is an encoder's `Pieces` or a vocabulary, as `settings.reads_pieces` says."""
    if not settings.reads_pieces:
        return WordReader(source, cleaning=settings.cleaning, max_words=settings.max_words)
    if recipe(model).family == "bert":
        window, overlap, limit = settings.window, settings.overlap, settings.max_windows
    else:
        window, overlap, limit = None, 0, math.ceil(settings.max_words / min(510, source.limit))
    return PieceReader(source, keep=recipe(model).keep, window=window, overlap=overlap, limit=limit)


def choose_device(settings: NeuralSettings) -> torch.device:
    gpu = torch.accelerator.current_accelerator(check_available=True)
    return gpu if gpu and settings.device == "auto" else torch.device("cpu")


def token_budget(settings: NeuralSettings, device: torch.device) -> int:
    """Tokens in one forward pass: few enough for a CPU's cache, or enough to keep a GPU busy."""
    return settings.tokens_per_pass or (8192 if device.type == "cpu" else 32768)


@contextmanager
def memory_advice(budget: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # only CUDA has a type of its own for this
        if not any(words in str(error) for words in ("out of memory", "DefaultCPUAllocator")):
            raise
        raise InputError(
            f"The model ran out of memory. Lower the setting tokens_per_pass (now {budget}) or, to train "
            "BERT, set activation_checkpointing=True; neither changes the result. If one document is too "
            "much, lower max_windows or max_words."
        ) from None


def passes(
    reader: Reader, documents: Sequence[np.ndarray], rows: Sequence[int], budget: int
) -> list[list[int]]:
    """Group rows of like length so that no group, padded to its longest, is over the budget.

    A document that is over the budget by itself gets a pass of its own.
    """
    cost = {row: sum(map(len, reader.windows(len(documents[row])))) for row in rows}
    groups: list[list[int]] = []
    for row in sorted(rows, key=lambda row: -cost[row]):
        if groups and (len(groups[-1]) + 1) * max(cost[groups[-1][0]], 1) <= budget:
            groups[-1].append(row)
        else:
            groups.append([row])
    return groups


@torch.no_grad()
def run_network(
    network: Network, reader: Reader, documents: Sequence[np.ndarray], budget: int
) -> list[np.ndarray]:
    """Logits (documents, labels) for each task, in the documents' order."""
    network.eval()
    device = next(network.parameters()).device
    results = [torch.empty(len(documents), len(bias), device=device) for bias in network.biases]
    for rows in passes(reader, documents, range(len(documents)), budget):
        batch, places = to_device((reader.collate([documents[r] for r in rows]), torch.tensor(rows)), device)
        for result, logits in zip(results, network(batch), strict=True):
            result[places] = logits.float()
    return [result.cpu().numpy() for result in results]
