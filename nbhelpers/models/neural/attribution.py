"""How much each token counts in a neural model's score for one label."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor, nn
from torch.nn import functional as F

from nbhelpers.errors import InputError
from nbhelpers.models.neural.bert import BertBody
from nbhelpers.models.neural.cnn import WIDTHS, CnnBody
from nbhelpers.models.neural.hisan import HisanBody
from nbhelpers.models.neural.network import Network
from nbhelpers.models.neural.readers import PieceReader, Reader, WindowBatch
from nbhelpers.models.neural.rollout import rollout
from nbhelpers.models.task import Task
from nbhelpers.models.tokens import Token

LONGEST_WINDOW = 4096  # pieces; a layer's attention grows with the square of this


@torch.no_grad()
def attribute(
    network: Network,
    reader: Reader,
    ids: np.ndarray,
    task: Task,
    label: int | None,
    method: str,
    layer: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """-> logits (labels,), and a weight for each token of each window, end to end.

    A label of None is the top one. BERT's windows come with their two special tokens.
    """
    device = next(network.eval().parameters()).device
    body = network.body
    head: Any = network.heads[network.tasks.index(task.name)]
    batch = send_to_device(reader.collate([ids]), device)
    if isinstance(body, BertBody):
        logits, weights = _bert(body, head, batch, task, label, method, layer)
    else:
        states, mask = body(batch)
        logits = head(states, mask)[0]
        label = int(logits.argmax()) if label is None else label
        shares = head.shares(states, mask, label)[0]
        if isinstance(body, HisanBody):
            weights = _hisan(body, batch, shares)
        elif body.pooled:
            weights = _winning_ngrams(body, batch, states[0, 0] * _against_rivals(head.weight, task, label))
        else:  # a state stands for the n-grams around its word
            weights = torch.stack([_spread(shares, n) for n in WIDTHS]).mean(0)
        weights = weights[: max(sum(map(len, reader.windows(len(ids)))), 1)]
    return logits.cpu().numpy(), weights.cpu().double().numpy()  # in this order: MPS has no float64


def tokens_of(reader: Reader, shown: str, ids: np.ndarray, flat: np.ndarray) -> list[Token]:
    """The weights from `attribute` on the text's tokens. A token in two windows has the weight of both."""
    if not len(ids):
        return []
    known = [] if isinstance(reader, PieceReader) else ["", "unknown_word", *reader.vocabulary]

    def name(number: int) -> str:
        return (
            str(reader.pieces.tokenizer.id_to_token(number))
            if isinstance(reader, PieceReader)
            else known[number]
        )

    spans, windows = reader.spans(shown), reader.windows(len(ids))
    weights, read = np.zeros(len(ids)), np.zeros(len(ids), bool)
    wrapped = len(flat) > sum(map(len, windows))
    placed: list[tuple[float, Token]] = []
    ends = np.cumsum([len(window) + 2 * wrapped for window in windows])
    for window, part in zip(windows, np.split(flat, ends[:-1]), strict=True):
        weights[window] += part[1:-1] if wrapped else part
        read[window] = True
        if wrapped and isinstance(reader, PieceReader):
            start, end = spans[window[0]][0], spans[window[-1]][1]
            placed.append((window[0] - 0.25, Token(name(reader.pieces.opening), start, start, part[0], True)))
            placed.append((window[-1] + 0.25, Token(name(reader.pieces.closing), end, end, part[-1], True)))
    rows = zip(ids.tolist(), spans, weights.tolist(), read.tolist(), strict=True)
    placed += enumerate(Token(name(number), *span, w, seen) for number, span, w, seen in rows)
    return [token for _, token in sorted(placed)]


def _against_rivals(rows: Tensor, task: Task, label: int) -> Tensor:
    """A label's row. Softmax ignores what all labels share, so there the mean row is taken off."""
    return rows[label] if task.multilabel else rows[label] - rows.mean(0)


def _hisan(body: HisanBody, batch: Any, shares: Tensor) -> Tensor:
    """Gao's Figure A1: a word's importance in its line, times the line's in the document."""
    table, index, of_words = body.lines(batch)
    if body.pooled:
        of_lines = body.line_level(table, index)[1][0]
    else:
        of_lines = shares @ body.line_level.self_attention(table, index)[0][0].mean(0)
    return (of_lines[:, None] * of_words).flatten()


def _winning_ngrams(body: CnnBody, batch: Any, votes: Tensor) -> Tensor:
    """Give each filter's vote for the label (filters,) to the n-gram that won its maximum."""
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
    each = (weights / real.sum(1))[:, None].expand_as(words)
    return torch.zeros_like(weights).index_add(0, words[real], each[real])


def _bert(
    body: BertBody,
    head: Any,
    batch: WindowBatch,
    task: Task,
    label: int | None,
    method: str,
    layer: int | None,
) -> tuple[Tensor, Tensor]:
    """Start from where the head looks, and follow that into the encoder, one window at a time."""
    heads_own = method == head.method
    if batch.lengths[0] - 2 > LONGEST_WINDOW and not heads_own:
        raise InputError(
            f"This text fills a window of {batch.lengths[0] - 2:,} pieces, and method {method!r} takes at "
            f"most {LONGEST_WINDOW:,}. Explain a part of the text, or a model with shorter windows."
        )
    rows = body.encode(batch)
    with torch.set_grad_enabled(method == "gradient"):
        states, mask = body.regroup(rows.requires_grad_(), batch)
        logits = head(states, mask)[0]
        label = int(logits.argmax()) if label is None else label
        if method == "gradient":
            (slopes,) = torch.autograd.grad(_against_rivals(logits, task, label), rows)

    weights = rows.new_zeros(len(batch.ids))
    firsts = torch.tensor([0, *batch.lengths[:-1]], device=rows.device).cumsum(0)
    weights[firsts if body.pooler else batch.piece_index[0] - 1] = head.shares(states, mask, label)[0]
    # The parts are views, so what is written to them is written to `weights`.
    windows = list(zip(batch.ids.split(batch.lengths), weights.split(batch.lengths), strict=True))
    if not heads_own and (body.pooler or method != "gradient"):
        with _eager(body.encoder):
            for ids, part in windows:
                if part.any():  # under max pooling, all windows but one have no part
                    part.copy_(_through_layers(body.encoder, ids, part, method, layer))
    if method == "gradient":
        for (ids, part), slope in zip(
            windows, slopes.split(1 if body.pooler else batch.lengths), strict=True
        ):
            if part.any():
                part *= _input_times_gradient(body, batch._replace(ids=ids, lengths=[len(ids)]), slope)
    return logits.detach(), weights


def _through_layers(encoder: Any, ids: Tensor, start: Tensor, method: str, layer: int | None) -> Tensor:
    """Call under `_eager`, where each layer's attention is (1, 1, tokens, tokens)."""
    layers = encoder(input_ids=ids[None], output_attentions=True).attentions[:layer]
    if method in ("self-attention", "gradient"):
        layers = layers[-1:]
    return rollout([each[0, 0] for each in layers], start, residual=0.5 if method == "rollout" else 0)


def _input_times_gradient(body: BertBody, window: WindowBatch, slope: Tensor) -> Tensor:
    """The norm of each piece's vector times the score's gradient there. `slope` is that gradient on top."""
    vectors: list[Tensor] = []

    def keep(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        vectors.append(output.detach().requires_grad_())
        return vectors[0]

    with body.encoder.get_input_embeddings().register_forward_hook(keep), torch.enable_grad():
        (gradient,) = torch.autograd.grad(body.encode(window), vectors, slope)
    return (vectors[0] * gradient).norm(dim=-1).flatten()


@contextmanager
def _eager(encoder: Any) -> Iterator[None]:
    """Only eager attention gives its weights. Heads are averaged as each layer ends, to save memory."""

    def average(module: nn.Module, inputs: Any, output: Any) -> Any:
        if isinstance(output, tuple) and len(output) == 2 and getattr(output[1], "ndim", 0) == 4:
            return output[0], output[1].mean(1, keepdim=True)
        return output

    with ExitStack() as undo:
        undo.callback(encoder.set_attn_implementation, encoder.config._attn_implementation)
        encoder.set_attn_implementation("eager")
        for module in encoder.modules():
            if type(module).__name__.endswith("Attention"):
                undo.enter_context(module.register_forward_hook(average, prepend=True))
        yield
