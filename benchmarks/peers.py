"""The peers, given our weights, behind one interface: `predict` and `train_epoch` at a batch size."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from belt_nlp.bert_classifier_with_pooling import BertClassifierWithPooling
from fresco.models.mtcnn import MTCNN
from fresco.models.mthisan import MTHiSAN
from torch import Tensor, nn
from transformers import AutoTokenizer

from nbhelpers.model import hub
from nbhelpers.networks.model import NeuralModel


class _WindowClassifier(nn.Module):
    """BELT's own network is fixed to width 768 and has no pooler, but it accepts any other."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.body, self.head = deepcopy(network.body), deepcopy(network.heads[0])
        self.dropout = nn.Dropout(self.body.dropout.p)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        first = self.body.encoder(ids, mask).last_hidden_state[:, 0]
        return self.dropout(self.body.pooler(first).tanh()) @ self.head.weight.T + self.head.bias


class Belt:
    def __init__(self, ours: NeuralModel) -> None:
        self.model = BertClassifierWithPooling(
            num_labels=len(ours.networks[0].heads[0].bias),
            batch_size=1,
            learning_rate=ours.settings.learning_rate,
            epochs=1,
            chunk_size=510,
            stride=510,
            minimal_chunk_length=1,
            pooling_strategy="max",
            maximal_text_length=5100,
            tokenizer=AutoTokenizer.from_pretrained(hub.locate(ours.settings.encoder)),
            neural_network=_WindowClassifier(ours.networks[0]),
            device="cpu",
        )

    def predict(self, texts: list[str], batch_size: int) -> np.ndarray:
        return self.model.predict_scores(texts, batch_size).numpy()

    def train_epoch(self, texts: list[str], classes: list[int], batch_size: int) -> None:
        self.model.batch_size = batch_size
        self.model.fit(texts, classes)


class Fresco:
    """FrESCO's model in a plain loop, batches in file order. It trims each batch's padding itself."""

    def __init__(self, ours: NeuralModel) -> None:
        self.reader, settings = ours.reader, ours.settings
        body, head = ours.networks[0].body, ours.networks[0].heads[0]
        vectors, classes = body.embedding.table.weight.detach().numpy().copy(), {"task": len(head.bias)}
        if hasattr(body, "ngrams"):
            self.model = MTCNN(vectors, classes, dropout=settings.dropout, bag_of_embeddings=False)
        else:
            level = body.word_level
            self.model = MTHiSAN(vectors, classes, 10, 500, level.h, level.heads, settings.dropout)
            for name, level in [("word", body.word_level), ("line", body.line_level)]:
                for part in ("query", "key", "value"):
                    getattr(self.model, f"{name}_{part[0]}").load_state_dict(
                        getattr(level, part).state_dict()
                    )
                getattr(self.model, f"{name}_target").weight.data.copy_(level.target.reshape(-1, 1))
            self.model.embedding.load_state_dict(body.embedding.table.state_dict())
            self.model.classify_layers["task"].load_state_dict(head.state_dict())

    def _batches(self, texts: list[str], batch_size: int) -> tuple[Tensor, ...]:
        matrix = np.zeros((len(texts), 5000), np.int64)
        for row, ids in zip(matrix, self.reader.tokenize(texts), strict=True):
            row[: len(ids)] = ids[:5000]
        return torch.from_numpy(matrix).split(batch_size)

    @torch.no_grad()
    def predict(self, texts: list[str], batch_size: int) -> np.ndarray:
        self.model.eval()
        return torch.cat([self.model(b)["task"] for b in self._batches(texts, batch_size)]).softmax(1).numpy()

    def train_epoch(self, texts: list[str], classes: list[int], batch_size: int) -> None:
        optimizer = torch.optim.Adam(self.model.train().parameters(), 1e-4, betas=(0.9, 0.99))
        for batch, target in zip(
            self._batches(texts, batch_size), torch.tensor(classes).split(batch_size), strict=True
        ):
            nn.functional.cross_entropy(self.model(batch)["task"], target).backward()
            optimizer.step()
            optimizer.zero_grad()
