"""A neural model put together from the catalogue: a reader, and networks of one body and a head a task."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load_model, save_model
from torch import Tensor, nn

from nbhelpers.errors import InputError
from nbhelpers.models.catalogue import recipe
from nbhelpers.models.neural import cpu
from nbhelpers.models.neural.bert import BertBody
from nbhelpers.models.neural.cnn import CnnBody
from nbhelpers.models.neural.embedding import FrozenPieces, WordVectors
from nbhelpers.models.neural.heads import make_head, run_heads
from nbhelpers.models.neural.hisan import HisanBody
from nbhelpers.models.neural.readers import PieceReader, Reader, WordReader, to_device
from nbhelpers.models.pieces import Pieces
from nbhelpers.models.task import Task
from nbhelpers.settings import BertSettings, CnnSettings, HisanSettings, NeuralSettings, WordSettings
from nbhelpers.storage import read_json, write_json


class Network(nn.Module):
    """`start` is a Hugging Face encoder, or a matrix of word vectors."""

    def __init__(self, model: str, settings: NeuralSettings, tasks: Sequence[Task], start: Any) -> None:
        super().__init__()
        cpu.keep_freed_memory()
        head = recipe(model).head
        self.tasks = [task.name for task in tasks]
        self.body = _make_body(settings, start, pooled=head in ("mean", "max-logits"))
        # BERT's states leave a layer norm; a fresh CNN's or HiSAN's are several times smaller.
        gain = 1.0 if isinstance(settings, BertSettings) else 4.0
        self.heads = nn.ModuleList(
            make_head(head, self.body.width, len(task.labels), settings.label_width, gain) for task in tasks
        )

    def forward(self, batch: Any) -> list[Tensor]:
        """-> logits (documents, labels) for each task."""
        states, mask = self.body(batch)
        if states.is_cpu and torch.is_autocast_enabled("cpu"):
            states = states.bfloat16()  # once, not once for each head
        return run_heads(list(self.heads), states, mask)

    @property
    def biases(self) -> list[nn.Parameter]:
        """Each task's output bias (labels,)."""
        return [head.get_parameter("bias") for head in self.heads]

    @property
    def encoder(self) -> Any:
        return next((module.encoder for module in self.modules() if isinstance(module, BertBody)), None)


def _make_body(settings: NeuralSettings, start: Any, pooled: bool) -> BertBody | CnnBody | HisanBody:
    if isinstance(settings, BertSettings):
        return BertBody(start, pooled=pooled, dropout=settings.dropout)
    embedding = (
        WordVectors(start)
        if isinstance(start, Tensor)
        else FrozenPieces(BertBody(start, pooled=False, dropout=0))
    )
    if isinstance(settings, CnnSettings):
        return CnnBody(embedding, filters=settings.filters, pooled=pooled, dropout=settings.dropout)
    assert isinstance(settings, HisanSettings)
    size, heads, line = settings.attention_size, settings.attention_heads, settings.line_words
    return HisanBody(
        embedding, size=size, heads=heads, line_words=line, pooled=pooled, dropout=settings.dropout
    )


def make_reader(model: str, settings: NeuralSettings, source: Pieces | list[str]) -> Reader:
    """A reader of an encoder's pieces, or of a vocabulary's words."""
    if isinstance(settings, BertSettings):
        assert isinstance(source, Pieces)
        window, overlap, limit = settings.window, settings.overlap, settings.max_windows
        return PieceReader(source, keep=recipe(model).keep, window=window, overlap=overlap, limit=limit)
    assert isinstance(settings, WordSettings)
    if isinstance(source, Pieces):
        limit = math.ceil(settings.max_words / min(510, source.limit))
        return PieceReader(source, keep="all", window=None, overlap=0, limit=limit)
    return WordReader(source, cleaning=settings.cleaning, max_words=settings.max_words)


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


@dataclass(eq=False, repr=False)
class NeuralModel:
    """One network for all tasks, or one a task."""

    settings: NeuralSettings
    reader: Reader
    networks: list[Network]

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        return self.logits_of_ids(self.reader.tokenize(texts))

    def logits_of_ids(self, documents: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        # Not accelerate's device, which stays whatever the last training in this process asked for.
        gpu = torch.accelerator.current_accelerator(check_available=True)
        device = gpu if gpu and self.settings.device == "auto" else torch.device("cpu")
        # Half precision is for GPUs that have bfloat16; float16 can overflow, and prediction is cheap.
        half = (
            self.settings.precision == "auto"
            and device.type == "cuda"
            and torch.cuda.is_bf16_supported(False)
        )
        logits: dict[str, np.ndarray] = {}
        budget = token_budget(self.settings, device)
        for network in self.networks:
            with memory_advice(budget), torch.autocast("cuda" if half else "cpu", torch.bfloat16, half):
                results = run_network(network.to(device), self.reader, documents, budget)
            logits |= zip(network.tasks, results, strict=True)
        return logits

    def parameter_count(self) -> int:
        return sum(weights.numel() for network in self.networks for weights in network.parameters())

    def save(self, folder: Path) -> None:
        layout: dict[str, Any] = {"networks": [network.tasks for network in self.networks]}
        if isinstance(self.reader, WordReader):
            write_json(folder / "vocabulary.json", self.reader.vocabulary)
            body = self.networks[0].body
            assert not isinstance(body, BertBody)
            layout["vector_size"] = body.embedding.width
        else:
            from nbhelpers.models.neural.encoder import encoder_config

            layout["encoder"] = encoder_config(self.networks[0].encoder)
        write_json(folder / "networks.json", layout)
        for number, network in enumerate(self.networks):
            save_model(network, str(folder / f"weights-{number}.safetensors"))

    @classmethod
    def load(
        cls, folder: Path, model: str, settings: NeuralSettings, tasks: dict[str, Task], pieces: Pieces | None
    ) -> Self:
        layout = read_json(folder / "networks.json")
        source = pieces if "encoder" in layout else read_json(folder / "vocabulary.json")
        assert source is not None
        networks = []
        # Blank weights are drawn at random; leave the caller's seed be.
        with torch.random.fork_rng(devices=[]):
            for number, names in enumerate(layout["networks"]):
                if isinstance(source, Pieces):
                    from nbhelpers.models.neural.encoder import blank_encoder

                    start = blank_encoder(layout["encoder"])
                else:
                    start = torch.zeros(len(source) + 2, layout["vector_size"])
                networks.append(Network(model, settings, [tasks[name] for name in names], start).eval())
                load_model(networks[-1], folder / f"weights-{number}.safetensors")
        return cls(settings, make_reader(model, settings, source), networks)
