"""BertModel's forward pass with no padding at all: exact, and much the faster on a CPU.

This is the only code that reaches into BERT's layers. A test holds it equal to the stock pass.
"""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbhelpers.models.neural import cpu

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
    x = _drop(tables.dropout, tables.LayerNorm(x + tables.token_type_embeddings.weight[0]))
    for layer in bert.encoder.layer:
        if first_only and layer is bert.encoder.layer[-1]:
            first = x[positions == 0]
            context, x = _attend_from_first(layer.attention.self, first, x, shapes), first
        else:
            context = _attend(layer.attention.self, x, shapes)
        x = _add_and_norm(layer.attention.output, context, x)
        inner = layer.intermediate.intermediate_act_fn(_apply(layer.intermediate.dense, x))
        x = _add_and_norm(layer.output, inner, x)
    return x


def _apply(layer: nn.Linear, x: Tensor) -> Tensor:
    return cpu.linear(x, layer.weight, layer.bias)


def _drop(layer: nn.Dropout, x: Tensor) -> Tensor:
    return cpu.dropout(x, layer.p * layer.training)


def _add_and_norm(block: Any, update: Tensor, x: Tensor) -> Tensor:
    return block.LayerNorm(_drop(block.dropout, _apply(block.dense, update)) + x)


def _stretches(x: Tensor, shapes: Shapes) -> list[Tensor]:
    parts = x.split([windows * length for windows, length in shapes])
    return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]


def _attend(attention: Any, x: Tensor, shapes: Shapes) -> Tensor:
    layers = [attention.query, attention.key, attention.value]
    qkv = cpu.linear(
        x, torch.cat([each.weight for each in layers]), torch.cat([each.bias for each in layers])
    )
    contexts = []
    for stretch in _stretches(qkv.unflatten(1, (3, attention.num_attention_heads, -1)), shapes):
        q, k, v = (each.transpose(1, 2) for each in stretch.unbind(2))
        # The fused kernel is the faster only in float32 and without dropout.
        if qkv.dtype == torch.float32 and not (attention.training and attention.dropout.p):
            z = F.scaled_dot_product_attention(q, k, v)
        else:
            z = _drop(attention.dropout, ((q / q.shape[-1] ** 0.5) @ k.mT).softmax(-1)) @ v
        contexts.append(z.transpose(1, 2).reshape(-1, x.shape[1]))
    return torch.cat(contexts)


def _attend_from_first(attention: Any, first: Tensor, x: Tensor, shapes: Shapes) -> Tensor:
    """With one query a window, W^k folds into the query and W^v comes after the weighted sum."""
    split = (attention.num_attention_heads, attention.attention_head_size)
    with torch.autocast("cpu", enabled=False):  # so little work that casting x would cost more
        query = attention.query(first).unflatten(1, split) / split[1] ** 0.5
        folded = torch.einsum("whs,hsd->whd", query, attention.key.weight.unflatten(0, split))
        shift = (query * attention.key.bias.view(split)).sum(-1, keepdim=True)
        counts = [windows for windows, _ in shapes]
        sums, totals = [], []
        for q, b, states in zip(
            folded.split(counts), shift.split(counts), _stretches(x, shapes), strict=True
        ):
            weights = _drop(attention.dropout, (q @ states.mT + b).softmax(-1))
            sums.append(weights @ states)
            totals.append(weights.sum(-1, keepdim=True))  # not 1 under dropout
        context = torch.einsum("whd,hsd->whs", torch.cat(sums), attention.value.weight.unflatten(0, split))
    return (context + torch.cat(totals) * attention.value.bias.view(split)).flatten(1)
