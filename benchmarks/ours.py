"""Our models with untrained heads: speed does not depend on what the weights have learnt."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbhelpers.model.pieces import Pieces
from nbhelpers.model.task import Task
from nbhelpers.networks.encoder import load_encoder
from nbhelpers.networks.model import NeuralModel
from nbhelpers.networks.network import Network, make_reader
from nbhelpers.networks.train.batches import Examples
from nbhelpers.networks.train.loop import train_network
from nbhelpers.study.catalogue import resolve


def untrained(model: str, task: Task, vocabulary: list[str] | None = None, **changes: Any) -> NeuralModel:
    """At the papers' pathology sizes, unless `changes` says otherwise."""
    torch.manual_seed(0)
    settings: Any = resolve(model, {}, changes)
    if vocabulary is None:
        source: Any = Pieces.of(settings.encoder)
        start = load_encoder(
            settings.encoder, dropout=settings.dropout, attention_dropout=settings.attention_dropout
        )
    else:
        source, start = vocabulary, 0.4 * torch.randn(len(vocabulary) + 2, settings.vector_size)
        start[0] = 0
    return NeuralModel(
        settings, make_reader(model, settings, source), [Network(model, settings, [task], start)]
    )


def predict(model: NeuralModel, task: Task, texts: list[str]) -> np.ndarray:
    return task.probabilities(model.logits(texts)[task.name])


def train_epoch(model: NeuralModel, task: Task, texts: list[str], truth: list[str], **changes: Any) -> None:
    """The real loop, tokenising included. It must validate on something, so it gets one document."""
    network, ids = model.networks[0], model.reader.tokenize(texts)
    network.settings = model.settings.model_copy(update={"epochs": 1, **changes})
    train, val = Examples(ids, [task], [truth]), Examples(ids[:1], [task], [truth[:1]])
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "checkpoint"
        train_network(network, model.reader, train, val, seed=0, checkpoint=checkpoint, title="")
