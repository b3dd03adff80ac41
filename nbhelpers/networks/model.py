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
from nbhelpers.model.task import Task
from nbhelpers.model.tokens import LAYERED, Attribution, in_original
from nbhelpers.model.view import PreparedText, View
from nbhelpers.networks.attribution import token_weights, tokens_of
from nbhelpers.networks.device import choose_device
from nbhelpers.networks.network import Network, make_reader, pass_budget, run_network
from nbhelpers.networks.precision import lowered, obstacle
from nbhelpers.networks.readers import Reader, WordReader
from nbhelpers.settings import NeuralSettings
from nbhelpers.storage import read_json, write_json


@dataclass(eq=False, repr=False)
class NeuralModel:
    """One network for all tasks, or one a task. `low_precision` predict for them in a lower precision."""

    settings: NeuralSettings
    reader: Reader
    networks: list[Network]
    low_precision: Sequence[Network] = ()

    @property
    def methods(self) -> tuple[str, ...]:
        head: Any = self.networks[0].heads[0]
        own = self.networks[0].body.pooled_methods if head.pooled else (head.method,)
        return (*own, *LAYERED, "gradient") if self.layers else own

    @property
    def layers(self) -> range:
        return range(1, self.networks[0].body.depth + 1)

    def probabilities(self, texts: Sequence[PreparedText], tasks: Sequence[Task]) -> dict[str, np.ndarray]:
        logits = self.logits([text.shown for text in texts])
        return {task.name: task.probabilities(logits[task.name]) for task in tasks}

    def attribute(
        self, text: PreparedText, task: Task, label: int | None, method: str, layer: int | None
    ) -> Attribution:
        network = next(each for each in self.networks if task.name in each.tasks)
        network.to(choose_device(self.settings))
        ids = self.reader.tokenize([text.shown])[0]
        logits, weights = token_weights(network, self.reader, ids, task, label, method, layer)
        tokens = in_original(tokens_of(self.reader, text.shown, ids, weights), text)
        return Attribution(
            task.probabilities(logits[None])[0], int(logits.argmax()) if label is None else label, tokens
        )

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        return self.logits_of_ids(self.reader.tokenize(texts))

    def logits_of_ids(self, documents: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        device = choose_device(self.settings)
        # Half precision is for GPUs that have bfloat16; float16 can overflow, and prediction is cheap.
        half = (
            self.settings.precision == "auto"
            and device.type == "cuda"
            and torch.cuda.is_bf16_supported(False)
        )
        logits: dict[str, np.ndarray] = {}
        for network in self.low_precision or self.networks:
            budget = pass_budget(network, self.settings, device)
            with torch.autocast("cuda" if half else "cpu", torch.bfloat16, half):
                results = budget.run(partial(run_network, network.to(device), self.reader, documents))
            logits |= zip(network.tasks, results, strict=True)
        return logits

    def lower(self, precision: str) -> str:
        """Predict in `precision` from now on, or say why not."""
        if not (reason := obstacle(precision, self.networks[0].encoder, choose_device(self.settings))):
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
            from nbhelpers.networks.encoder import encoder_config

            layout["encoder"] = encoder_config(self.networks[0].encoder)
        write_json(folder / "networks.json", layout)
        for number, network in enumerate(self.networks):
            save_model(network, str(folder / f"weights-{number}.safetensors"))

    @classmethod
    def load(
        cls, folder: Path, model: str, view: View, tasks: Sequence[Task], machine: dict[str, Any]
    ) -> Self:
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
                networks.append(
                    Network(model, settings, [task for task in tasks if task.name in names], start).eval()
                )
                try:
                    load_model(networks[-1], folder / f"weights-{number}.safetensors")
                except RuntimeError as error:  # the files' sums were checked, so the network differs
                    raise InputError(
                        f"The weights of {model!r} do not fit. Register the head it was trained with."
                    ) from error
        return cls(settings, make_reader(model, settings, source), networks)
