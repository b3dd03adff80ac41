"""Fit a neural model: its reader, its starting weights, then one network or one a task."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbhelpers.errors import InputError
from nbhelpers.models.neural.model import NeuralModel
from nbhelpers.models.neural.network import Network, make_reader
from nbhelpers.models.neural.readers import PieceReader, Reader, WordReader
from nbhelpers.models.view import View
from nbhelpers.models.words import common_words
from nbhelpers.settings import BertSettings, NeuralSettings, WordSettings
from nbhelpers.training.batches import Examples
from nbhelpers.training.fit import SCORED, Assignment, Fit
from nbhelpers.training.loop import train_network
from nbhelpers.training.machine import shared_out
from nbhelpers.training.material import Material
from nbhelpers.training.vectors import read_vectors, standardise, word2vec

_MOST_UNKNOWN = 0.25


def fit(job: Assignment) -> Fit:
    model, tasks, settings, view, material = job.model, job.tasks, job.settings, job.view, job.material
    seed, title = job.seed, job.title
    parts = [tasks] if settings.joint else [[task] for task in tasks]
    for part in parts:
        if all(value is None for task in part for value in material.truth(task.name, "val")):
            raise InputError(
                f"Task {part[0].name!r} has no label in the val split, so no epoch could be chosen. "
                "Label some val documents, or leave the task out with `tasks`."
            )
    reader, documents, start = _inputs(model, settings, view, material)
    networks: list[Network] = []
    history: list[dict[str, Any]] = []
    for number, part in enumerate(parts):
        train, val = (
            Examples(
                [documents[r] for r in material.rows(s)], part, [material.truth(t.name, s) for t in part]
            )
            for s in ("train", "val")
        )
        torch.manual_seed(seed)
        network = Network(model, settings, part, start())
        if settings.prior_bias:
            for bias, prior in zip(network.biases, train.prior_logits(), strict=True):
                bias.data.copy_(prior)
        name, heading = ("all", title) if settings.joint else (part[0].name, f"{title}, {part[0].name}")
        checkpoint = job.work / f"checkpoint-{number}.safetensors"
        epochs = train_network(
            network, reader, train, val, settings, seed=seed, checkpoint=checkpoint, title=heading
        )
        networks.append(network)
        history += [{"part": name, **epoch} for epoch in epochs]
    trained = NeuralModel(settings, reader, networks)
    logits: dict[str, Sequence[np.ndarray]] = {
        split: shared_out(
            lambda some: list(trained.logits_of_ids(some).values()),
            [documents[r] for r in material.rows(split)],
        )
        for split in SCORED
    }
    read = [len(np.unique(np.concatenate(reader.windows(n)))) / n if n else 1.0 for n in map(len, documents)]
    resolved = (
        {"window": reader.size} if isinstance(reader, PieceReader) and hasattr(settings, "window") else {}
    )
    seconds = sum(epoch["seconds"] for epoch in history)  # a resumed job's earlier epochs are among them
    return Fit(
        trained, tasks, job.probabilities(logits), job.share_shown() * read, history, resolved, seconds
    )


def _inputs(
    model: str, settings: NeuralSettings, view: View, material: Material
) -> tuple[Reader, list[np.ndarray], Callable[[], Any]]:
    """-> the reader, every document's token ids, and a function that gives fresh starting weights."""
    texts, key = material.shown(view)
    train, cache = material.rows("train"), material.cache
    source: Any = view.pieces
    if isinstance(settings, WordSettings) and settings.word_vectors != "encoder":
        count = partial(
            common_words, (texts[row] for row in train), settings.cleaning, settings.min_documents
        )
        source = cache.texts(["vocabulary", key, settings.min_documents], count)
        if not source:
            raise InputError(
                f"No word occurs in {settings.min_documents} training documents. "
                "Check the text column, or lower the setting min_documents."
            )
    reader = make_reader(model, settings, source)
    key = [key, reader.fingerprint()]
    documents = cache.rows(["ids", key], lambda: reader.tokenize(texts))
    if isinstance(reader, PieceReader):
        _refuse_unknown(reader, documents, settings.encoder)
        return reader, documents, partial(_encoder, settings)
    assert isinstance(settings, WordSettings) and isinstance(reader, WordReader)
    if settings.word_vectors == "word2vec":
        size, passes, rows = settings.vector_size, settings.vector_passes, len(source) + 2
        make = partial(word2vec, [documents[row] for row in train], rows, size=size, passes=passes)
        origin: list[Any] = [size, passes]
    else:
        path = Path(settings.word_vectors).expanduser()
        make = partial(read_vectors, path, source)
        origin = [str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns]
    vectors = cache.arrays(["vectors", key, origin], lambda: {"vectors": make()})["vectors"]
    return reader, documents, lambda: torch.from_numpy(standardise(vectors, settings.vector_scale))


def _encoder(settings: NeuralSettings) -> Any:
    # transformers is slow to import, and word models need none of it.
    from nbhelpers.models.neural.encoder import load_encoder

    if isinstance(settings, BertSettings):
        return load_encoder(
            settings.encoder, dropout=settings.dropout, attention_dropout=settings.attention_dropout
        )
    return load_encoder(settings.encoder)


def _refuse_unknown(reader: PieceReader, documents: Sequence[np.ndarray], encoder: str) -> None:
    share = sum(np.count_nonzero(ids == reader.unknown) for ids in documents) / max(
        sum(map(len, documents)), 1
    )
    if share > _MOST_UNKNOWN:
        raise InputError(
            f"Encoder {encoder!r} reads {share:.0%} of this corpus as unknown pieces. Check its "
            "vocabulary file and the setting lowercase, or choose an encoder for this language."
        )
