"""Fit a neural model: its reader, its starting weights, then one network or one a task."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from nbhelpers.errors import InputError
from nbhelpers.model.fit import SCORED, Fit, FitJob
from nbhelpers.model.task import Task
from nbhelpers.model.words import NO_COMMON_WORD, common_words
from nbhelpers.networks.model import NeuralModel
from nbhelpers.networks.network import Network, make_reader
from nbhelpers.networks.readers import PieceReader, Reader
from nbhelpers.networks.strategies import STRATEGIES
from nbhelpers.networks.train.batches import Examples, cross_entropy
from nbhelpers.networks.train.loop import train_network
from nbhelpers.networks.train.machine import init_device, predict_distributed
from nbhelpers.networks.train.queries import start_queries, title_ids
from nbhelpers.networks.train.vectors import read_vectors, standardise, whiten, word2vec
from nbhelpers.settings import WordSettings

_MOST_UNKNOWN = 0.25

# The reader, every document's token ids, a function that gives fresh starting weights, and their seconds.
Inputs = tuple[Reader, list[np.ndarray], Callable[[], Any], float]


def fit(job: FitJob) -> Fit:
    model, tasks, settings, data = job.model, job.tasks, job.settings, job.data
    seed, title = job.seed, job.title
    parts = [tasks] if settings.joint else [[task] for task in tasks]
    for part in parts:
        if all(value is None for task in part for value in data.truth(task.name, "val")):
            raise InputError(
                f"Task {part[0].name!r} has no label in the val split, so no epoch could be chosen. "
                "Label some val documents, or leave the task out with `tasks`."
            )
    init_device(settings)  # a GPU that cannot be used stops the job before it prepares anything
    reader, documents, start, seconds = prepare(job)
    titles = title_ids(job, reader) if settings.label_titles else None
    networks: list[Network] = []
    history: list[dict[str, Any]] = []
    for number, part in enumerate(parts):
        train, val = (examples_of(job, documents, part, split) for split in ("train", "val"))
        torch.manual_seed(seed)
        network = Network(model, settings, part, start())
        if titles:
            start_queries(network, reader, titles, train.documents)
        if settings.prior_bias and not train.balanced:  # balanced classes are all equally likely
            for bias, prior in zip(network.biases, train.prior_logits(), strict=True):
                bias.data.copy_(prior)
        name, heading = ("all", title) if settings.joint else (part[0].name, f"{title}, {part[0].name}")
        checkpoint = job.work / f"checkpoint-{number}.safetensors"
        epochs = train_network(network, reader, train, val, seed, checkpoint, heading)
        networks.append(network)
        history += [{"part": name, **epoch} for epoch in epochs]
    trained = NeuralModel(settings, reader, networks)
    probabilities = {}
    for split in SCORED:
        logits = predict_distributed(trained.logits_of_ids, [documents[row] for row in data.rows(split)])
        probabilities[split] = list(map(Task.probabilities, tasks, logits))
    read = [_share_read(reader, len(document)) for document in documents]
    resolved = {"window": cast(PieceReader, reader).size} if STRATEGIES[model].family == "bert" else {}
    seconds += sum(epoch["seconds"] for epoch in history)  # a resumed job's earlier epochs are among them
    return Fit(trained, tasks, probabilities, job.share_shown() * read, history, resolved, seconds)


def examples_of(job: FitJob, documents: list[np.ndarray], tasks: list[Task], split: str) -> Examples:
    truths = [job.data.truth(task.name, split) for task in tasks]
    chosen = [documents[row] for row in job.data.rows(split)]
    loss = STRATEGIES[job.model].loss or cross_entropy
    return Examples(chosen, tasks, truths, job.settings.class_weight == "balanced", loss)


def prepare(job: FitJob) -> Inputs:
    return _pieces(job) if job.settings.reads_pieces else _words(job, job.settings)


def _pieces(job: FitJob) -> Inputs:
    # These are slow to import, and word models need none of it.
    from nbhelpers.networks.encoder import load_encoder
    from nbhelpers.networks.train.pretraining import pretrained

    settings = job.settings
    reader = make_reader(job.model, job.settings, job.view.pieces)
    documents, key = _tokenized(job, reader)
    unknown = sum(np.count_nonzero(ids == reader.unknown) for ids in documents)
    if (share := unknown / max(sum(map(len, documents)), 1)) > _MOST_UNKNOWN:
        raise InputError(
            f"Encoder {settings.encoder!r} reads {share:.0%} of this corpus as unknown pieces. Check its "
            "vocabulary file and the setting lowercase, or choose an encoder for this language."
        )
    if STRATEGIES[job.model].family != "bert":  # the encoder is then frozen, and has no dropout
        return reader, documents, partial(load_encoder, settings.encoder), 0
    encoder, seconds = settings.encoder, 0.0
    if settings.pretrain_epochs:
        train = [documents[row] for row in job.data.rows("train")]
        encoder, seconds = pretrained(job.data.folder, settings, cast(PieceReader, reader), train, key)
    rates = settings.model_dump(include={"dropout", "attention_dropout"})
    return reader, documents, partial(load_encoder, encoder, **rates), seconds


def _words(job: FitJob, settings: WordSettings) -> Inputs:
    texts, key = job.data.shown(job.view)
    train = job.data.rows("train")
    cache = job.data.cache
    train_texts = (texts[row] for row in train)
    count = partial(common_words, train_texts, settings.cleaning, settings.min_documents, settings.text_rules)
    vocabulary = cache.texts(["vocabulary", key, settings.min_documents], count)
    if not vocabulary:
        raise InputError(NO_COMMON_WORD.format(settings.min_documents))
    reader = make_reader(job.model, settings, vocabulary)
    documents, key = _tokenized(job, reader)
    if settings.word_vectors == "word2vec":
        origin: list[Any] = [settings.vector_size, settings.vector_passes]
        make = partial(word2vec, [documents[row] for row in train], len(vocabulary) + 2, *origin)
    else:
        path = Path(settings.word_vectors).expanduser()
        make = partial(read_vectors, path, vocabulary)
        origin = [str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns]
    vectors = cache.arrays(["vectors", key, origin], lambda: {"vectors": make()})["vectors"]
    vectors = whiten(vectors) if settings.whiten_vectors else vectors
    return reader, documents, lambda: torch.from_numpy(standardise(vectors, settings.vector_scale)), 0


def _tokenized(job: FitJob, reader: Reader) -> tuple[list[np.ndarray], list[Any]]:
    """Every document's token ids, and a cache key that stands for them."""
    texts, shown = job.data.shown(job.view)
    key = [shown, reader.fingerprint()]
    return job.data.cache.rows(["ids", key], lambda: reader.tokenize(texts)), key


def _share_read(reader: Reader, length: int) -> float:
    positions = np.unique(np.concatenate(reader.windows(length)))
    return len(positions) / length if length else 1.0
