"""BertModel's forward pass with no padding at all: exact, and much the faster on a CPU.

This is the only code that reaches into BERT's layers. A test holds it equal to the stock pass.
"""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Shapes = list[tuple[int, int]]  # (windows, length) for each stretch of equally long windows


def supports(encoder: Any) -> bool:
    config = encoder.config
    absolute = getattr(config, "position_embedding_type", "absolute") == "absolute"
    return type(encoder).__name__ == "BertModel" and absolute and not config.is_decoder


def packed_forward(bert: Any, ids: Tensor, lengths: list[int], *, first_only: bool) -> Tensor:
    """Windows end to end, (pieces,) -> last-layer states (pieces, d), or (windows, d) for [CLS] alone."""
    shapes = [(len(list(same)), length) for length, same in groupby(lengths)]
    positions = torch.cat([torch.arange(length) for length in lengths])
    tables = bert.embeddings
    x = tables.word_embeddings(ids) + tables.position_embeddings(positions)
    x = tables.dropout(tables.LayerNorm(x + tables.token_type_embeddings.weight[0]))
    for layer in bert.encoder.layer:
        if first_only and layer is bert.encoder.layer[-1]:
            first = x[positions == 0]
            context, x = _attend_from_first(layer.attention.self, first, x, shapes), first
        else:
            context = _attend(layer.attention.self, x, shapes)
        x = layer.attention.output(context, x)
        x = layer.output(layer.intermediate(x), x)
    return x


def _stretches(x: Tensor, shapes: Shapes) -> list[Tensor]:
    parts = x.split([windows * length for windows, length in shapes])
    return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]


def _attend(attention: Any, x: Tensor, shapes: Shapes) -> Tensor:
    heads, dropout = attention.num_attention_heads, attention.dropout.p * attention.training
    projections = [attention.query, attention.key, attention.value]
    contexts = []
    for q, k, v in zip(
        *(_stretches(p(x).unflatten(1, (heads, -1)), shapes) for p in projections), strict=True
    ):
        z = F.scaled_dot_product_attention(
            q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), None, dropout
        )
        contexts.append(z.transpose(1, 2).reshape(-1, x.shape[1]))
    return torch.cat(contexts)


def _attend_from_first(attention: Any, first: Tensor, x: Tensor, shapes: Shapes) -> Tensor:
    """With one query a window, W^k folds into the query and W^v comes after the weighted sum."""
    split = (attention.num_attention_heads, attention.attention_head_size)
    query = attention.query(first).unflatten(1, split) / split[1] ** 0.5
    folded = torch.einsum("whs,hsd->whd", query, attention.key.weight.unflatten(0, split))
    shift = (query * attention.key.bias.view(split)).sum(-1, keepdim=True)
    counts = [windows for windows, _ in shapes]
    sums, totals = [], []
    for q, b, states in zip(folded.split(counts), shift.split(counts), _stretches(x, shapes), strict=True):
        weights = attention.dropout((q @ states.mT + b).softmax(-1))
        sums.append(weights @ states)
        totals.append(weights.sum(-1, keepdim=True))  # not 1 under dropout
    context = torch.einsum("whd,hsd->whs", torch.cat(sums), attention.value.weight.unflatten(0, split))
    return (context + torch.cat(totals) * attention.value.bias.view(split)).flatten(1)
