"""How much each token counts in a neural model's score for one label."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbhelpers.errors import InputError
from nbhelpers.model.classifier import Question
from nbhelpers.model.tokens import Token
from nbhelpers.networks.bert import BertBody
from nbhelpers.networks.cnn import WIDTHS, CnnBody
from nbhelpers.networks.hisan import HisanBody
from nbhelpers.networks.network import Network
from nbhelpers.networks.readers import Reader, WindowBatch, to_device
from nbhelpers.networks.rollout import rollout
from nbhelpers.networks.stock import attention

LONGEST_WINDOW = 4096  # pieces; a layer's attention grows with the square of this


@torch.no_grad()
def token_weights(
    network: Network, reader: Reader, ids: np.ndarray, question: Question
) -> tuple[np.ndarray, int, np.ndarray]:
    """-> logits (labels,), the label to explain, and the weights of the windows' tokens, end to end.

    BERT's windows come with their two special tokens.
    """
    task, label, method, _ = question
    device = next(network.eval().parameters()).device
    body: Any = network.body
    head: Any = network.heads[network.tasks.index(task.name)]
    batch = to_device(reader.collate([ids]), device)
    if body.depth and method != head.method and batch.lengths[0] - 2 > LONGEST_WINDOW:
        raise InputError(
            f"This text fills a window of {batch.lengths[0] - 2:,} pieces, and method {method!r} takes at "
            f"most {LONGEST_WINDOW:,}. Explain a part of the text, or a model with shorter windows."
        )
    states, mask = body(batch)
    logits = head(states, mask)[0]
    label = int(logits.argmax()) if label is None else label
    shares = head.shares(states, mask, label)[0]
    question = question._replace(label=label)
    if isinstance(body, BertBody):
        weights = _bert(body, head, batch, shares, question)
    elif isinstance(body, CnnBody):
        weights = _cnn(body, head, batch, states, shares, question)
    else:
        weights = _hisan(body, batch, shares)
    return logits.cpu().numpy(), label, weights.cpu().double().numpy()  # in this order: MPS has no float64


def tokens_of(reader: Reader, shown: str, ids: np.ndarray, flat: np.ndarray) -> list[Token]:
    """What `token_weights` gives, on the text's tokens. One in two windows has the weight of both."""
    if not len(ids):
        return []
    spans = reader.spans(shown)
    windows = reader.windows(len(ids))
    weights, read = np.zeros(len(ids)), np.zeros(len(ids), bool)
    wrapped = len(flat) > sum(map(len, windows))
    placed: list[tuple[float, Token]] = []
    ends = np.cumsum([len(window) + 2 * wrapped for window in windows])
    for window, part in zip(windows, np.split(flat, ends[:-1]), strict=True):
        weights[window] += part[1:-1] if wrapped else part
        read[window] = True
        if wrapped:
            opening, closing = map(reader.name, reader.wrappers)
            start, end = spans[window[0]][0], spans[window[-1]][1]
            placed.append((window[0] - 0.25, Token(opening, start, start, part[0], True)))
            placed.append((window[-1] + 0.25, Token(closing, end, end, part[-1], True)))
    rows = zip(ids.tolist(), spans, weights.tolist(), read.tolist(), strict=True)
    placed += enumerate(Token(reader.name(number), *span, w, seen) for number, span, w, seen in rows)
    return [token for _, token in sorted(placed)]


def _centred(rows: Tensor, question: Question) -> Tensor:
    """The label's row. Softmax ignores what all labels share, so there the mean row is taken off."""
    return rows[question.label] if question.task.multilabel else rows[question.label] - rows.mean(0)


def _hisan(body: HisanBody, batch: Any, shares: Tensor) -> Tensor:
    """Gao's Figure A1: a word's importance in its line, times the line's in the document."""
    table, index, of_words = body.lines(batch)
    if body.pooled:
        of_lines = body.line_level(table, index)[1][0]
    else:
        of_lines = shares @ body.line_level.self_attention(table, index)[0][0].mean(0)
    return (of_lines[:, None] * of_words).flatten()[: batch.sizes[0]]


def _cnn(body: CnnBody, head: Any, batch: Any, states: Tensor, shares: Tensor, question: Question) -> Tensor:
    """A state stands for the n-grams around its word; pooled, each filter's vote goes to its best n-gram."""
    if not body.pooled:
        return torch.stack([_spread(shares, n) for n in WIDTHS]).mean(0)
    votes = states[0, 0] * _centred(head.weight, question)
    table, index = body.embedding(batch)
    weights = votes.new_zeros(index.shape[1])
    ngrams: Any
    for ngrams, part in zip(body.ngrams, votes.clamp(min=0).chunk(len(WIDTHS)), strict=True):
        winners = ngrams.maximum(table, index)[1][0]
        weights += _spread(torch.zeros_like(weights).index_add(0, winners, part), ngrams.n)
    return weights


def _spread(weights: Tensor, n: int) -> Tensor:
    """Share the weight of the n-gram at each place (words,) equally among its real words."""
    places = torch.arange(len(weights), device=weights.device)
    words = F.pad(places, ((n - 1) // 2, n // 2), value=-1).unfold(0, n, 1)
    real = words >= 0
    each = torch.where(real, (weights / real.sum(1))[:, None], 0)
    return torch.zeros_like(weights).index_add(0, words.clamp(min=0).flatten(), each.flatten())


def _bert(body: BertBody, head: Any, batch: WindowBatch, shares: Tensor, question: Question) -> Tensor:
    """Start from where the head looks, and follow that into the encoder, one window at a time."""
    weights = shares.new_zeros(len(batch.ids))
    method = question.method
    firsts = torch.tensor([0, *batch.lengths[:-1]], device=weights.device).cumsum(0)
    weights[firsts if body.pooler else batch.piece_index[0] - 1] = shares
    # The parts are views, so what is written to them is written to `weights`.
    windows = list(zip(batch.ids.split(batch.lengths), weights.split(batch.lengths), strict=True))
    if method != head.method and (body.pooler or method != "gradient"):
        for ids, part in windows:
            if part.any():  # under max pooling, all windows but one have no part
                layers = attention(body.encoder, ids)[: question.layer]
                layers = layers[-1:] if method in ("self-attention", "gradient") else layers
                part.copy_(rollout(layers, part, residual=0.5 if method == "rollout" else 0))
    if method == "gradient":
        rows = body.encode(batch).requires_grad_()
        with torch.enable_grad():
            score = _centred(head(*body.regroup(rows, batch))[0], question)
        gradients = torch.autograd.grad(score, rows)[0].split(1 if body.pooler else batch.lengths)
        for (ids, part), upstream in zip(windows, gradients, strict=True):
            if part.any():
                part *= _input_times_gradient(body, batch._replace(ids=ids, lengths=[len(ids)]), upstream)
    return weights


def _input_times_gradient(body: BertBody, window: WindowBatch, upstream: Tensor) -> Tensor:
    """The norm of each piece's vector times the score's gradient there. `upstream` is that on top."""
    vectors: list[Tensor] = []

    def keep(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        vectors.append(output.detach().requires_grad_())
        return vectors[0]

    with body.encoder.get_input_embeddings().register_forward_hook(keep), torch.enable_grad():
        (gradient,) = torch.autograd.grad(body.encode(window), vectors, upstream)
    return (vectors[0] * gradient).norm(dim=-1).flatten()[: len(window.ids)]  # long encoders pad
