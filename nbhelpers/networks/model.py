"""A trained neural model: its reader and its networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from safetensors.torch import load_model, save_model

from nbhelpers.errors import InputError
from nbhelpers.model.classifier import Classifier, Question, Stored
from nbhelpers.model.tokens import LAYERED, Attribution, in_original
from nbhelpers.model.view import PreparedText
from nbhelpers.networks.attribution import token_weights, tokens_of
from nbhelpers.networks.device import choose_device
from nbhelpers.networks.network import Network, make_reader, pass_budget, run_network
from nbhelpers.networks.precision import half_precision, lowered, obstacle
from nbhelpers.networks.readers import Reader, WordReader
from nbhelpers.settings import NeuralSettings
from nbhelpers.storage import read_json, write_json


@dataclass(eq=False, repr=False)
class NeuralModel(Classifier):
    """One network for all tasks, or one a task. `low_precision` predict for them in a lower precision."""

    settings: NeuralSettings
    reader: Reader
    networks: list[Network]
    low_precision: Sequence[Network] = ()

    def __post_init__(self) -> None:
        body: Any = self.networks[0].body
        head: Any = self.networks[0].heads[0]
        own = body.pooled_methods if head.pooled else (head.method,)
        self.layers = range(1, body.depth + 1)
        self.methods = (*own, *LAYERED, "gradient") if self.layers else own

    def attribute(self, text: PreparedText, question: Question) -> Attribution:
        network = next(each for each in self.networks if question.task.name in each.tasks)
        ids = self.reader.tokenize([text.shown])[0]
        logits, label, weights = token_weights(
            network.to(choose_device(self.settings)), self.reader, ids, question
        )
        tokens = in_original(tokens_of(self.reader, text.shown, ids, weights), text)
        return Attribution(question.task.probabilities(logits[None])[0], label, tokens)

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        tasks = [task for network in self.networks for task in network.tasks]
        return dict(zip(tasks, self.logits_of_ids(self.reader.tokenize(texts)), strict=True))

    def logits_of_ids(self, documents: Sequence[np.ndarray]) -> list[np.ndarray]:
        device = choose_device(self.settings)
        # Half precision is for GPUs that have bfloat16; float16 can overflow, and prediction is cheap.
        half = device.type == "cuda" and half_precision(self.settings, device) == torch.bfloat16
        logits = []
        for network in self.low_precision or self.networks:
            budget = pass_budget(network, device)
            with torch.autocast("cuda" if half else "cpu", torch.bfloat16, half):
                logits += budget.run(partial(run_network, network.to(device), self.reader, documents))
        return logits

    def lower(self, precision: str) -> str:
        if (encoder := self.networks[0].encoder) is None:
            return super().lower(precision)
        if not (reason := obstacle(precision, encoder, choose_device(self.settings))):
            self.low_precision = [lowered(each, precision) for each in self.networks]
        return reason

    def parameter_count(self) -> int:
        return sum(weights.numel() for network in self.networks for weights in network.parameters())

    def save(self, folder: Path) -> None:
        layout: dict[str, Any] = {"networks": [network.tasks for network in self.networks]}
        if isinstance(self.reader, WordReader):
            write_json(folder / "vocabulary.json", self.reader.vocabulary)
            layout["vector_size"] = self.networks[0].body.embedding.width
        else:
            layout["encoder"] = self.networks[0].encoder.config.to_dict()
            layout["encoder"].pop("_name_or_path", None)  # the folder that it came from
        write_json(folder / "networks.json", layout)
        for number, network in enumerate(self.networks):
            save_model(network, str(folder / f"weights-{number}.safetensors"))

    @classmethod
    def load(cls, folder: Path, stored: Stored) -> Self:
        model, view, tasks, _ = stored
        settings = cast(NeuralSettings, view.settings)
        layout = read_json(folder / "networks.json")
        source: Any = view.pieces if settings.reads_pieces else read_json(folder / "vocabulary.json")
        networks = []
        # Blank weights are drawn at random; leave the caller's seed be.
        with torch.random.fork_rng(devices=[]):
            for number, names in enumerate(layout["networks"]):
                if settings.reads_pieces:
                    from nbhelpers.networks.encoder import blank_encoder

                    start = blank_encoder(layout["encoder"])
                else:
                    start = torch.zeros(len(source) + 2, layout["vector_size"])
                own = [task for task in tasks if task.name in names]
                networks.append(Network(model, settings, own, start).eval())
                try:
                    load_model(networks[-1], folder / f"weights-{number}.safetensors")
                except RuntimeError as error:  # the files' sums were checked, so the network differs
                    raise InputError(
                        f"The weights of {model!r} do not fit. Register the head it was trained with."
                    ) from error
        return cls(settings, make_reader(model, settings, source), networks)
