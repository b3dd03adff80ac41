"""A network put together from the catalogue: one body and a head a task, and passes through it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nbhelpers.errors import InputError
from nbhelpers.model.task import Task
from nbhelpers.networks.bert import BertBody
from nbhelpers.networks.cnn import CnnBody
from nbhelpers.networks.device import PassBudget
from nbhelpers.networks.heads import head_class
from nbhelpers.networks.hisan import HisanBody
from nbhelpers.networks.readers import PieceReader, Reader, WordReader, to_device
from nbhelpers.networks.strategies import STRATEGIES
from nbhelpers.settings import NeuralSettings

BODIES = {"bert": BertBody, "cnn": CnnBody, "hisan": HisanBody}
CPU_TOKENS, GPU_TOKENS = 8192, 32768


class Network(nn.Module):
    """`start` is a Hugging Face encoder, or a matrix of word vectors."""

    def __init__(self, model: str, settings: NeuralSettings, tasks: Sequence[Task], start: Any) -> None:
        super().__init__()
        head = head_class(STRATEGIES[model].head)
        self.settings = settings
        self.tasks = [task.name for task in tasks]
        self.body = BODIES[STRATEGIES[model].family](settings, start, pooled=head.pooled)
        self.heads = nn.ModuleList(
            head.build(self.body.width, len(task.labels), settings.label_width, self.body.gain)
            for task in tasks
        )

    def forward(self, batch: Any) -> list[Tensor]:
        """-> logits (documents, labels) for each task."""
        states, mask = self.body(batch)
        if states.is_cpu and torch.is_autocast_enabled("cpu"):
            states = states.bfloat16()  # once, not once for each head
        logits = [head(states, mask) for head in self.heads]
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
        return WordReader(source, settings)
    recipe = STRATEGIES[model]
    if recipe.family == "bert":
        window, overlap, limit = settings.window, settings.overlap, settings.max_windows
        return PieceReader(source, keep=recipe.keep, window=window, overlap=overlap, limit=limit)
    limit = math.ceil(settings.max_words / min(510, source.limit))
    return PieceReader(source, keep=recipe.keep, window=None, overlap=0, limit=limit)


def pass_budget(network: Network, device: torch.device) -> PassBudget:
    """Few enough tokens for a CPU's cache, or as many as keep a GPU busy and fit its memory."""
    if network.settings.tokens_per_pass:
        return PassBudget(network.settings.tokens_per_pass)
    if device.type == "cpu":
        return PassBudget(CPU_TOKENS)
    if device.type != "cuda":
        return PassBudget(GPU_TOKENS)
    weights = 16 * sum(each.numel() for each in network.parameters())  # with gradients and Adam's moments
    free = 0.8 * torch.cuda.get_device_properties(device).total_memory - weights
    # Bytes that training keeps for a token, roughly: each layer's activations, and each label's attention.
    per_token = 48 * network.body.width * max(network.body.depth, 1)
    if hasattr(network.heads[0], "aim"):
        per_token += 10 * sum(map(len, network.biases))
    return PassBudget(int(np.clip(free / per_token, 512, GPU_TOKENS)))


def passes(
    reader: Reader, documents: Sequence[np.ndarray], rows: Sequence[int], budget: int, *, on_gpu: bool = False
) -> list[list[int]]:
    """Group rows of like length so that no group, padded to its longest, is over the budget.

    A document that is over the budget by itself gets a pass of its own.
    """

    def tokens(row: int) -> int:
        windows = reader.windows(len(documents[row]))
        if on_gpu:  # there a short last window is padded to a whole one
            return len(windows) * (len(windows[0]) + len(reader.wrappers))
        return sum(map(len, windows))

    cost = {row: tokens(row) for row in rows}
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
    for rows in passes(reader, documents, range(len(documents)), budget, on_gpu=device.type != "cpu"):
        batch, places = to_device((reader.collate([documents[r] for r in rows]), torch.tensor(rows)), device)
        for result, logits in zip(results, network(batch), strict=True):
            result[places] = logits.float()
    return [result.cpu().numpy() for result in results]
