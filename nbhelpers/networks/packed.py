"""BertModel's forward pass with no padding at all: exact, and much the faster on a CPU.

Only this and `int8` reach into BERT's layers. A test holds it equal to the stock pass.
"""

from itertools import accumulate, groupby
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
    x = embed(bert, ids, lengths)
    firsts = [0, *accumulate(lengths[:-1])]
    for layer in bert.encoder.layer:
        only_first = first_only and layer is bert.encoder.layer[-1]
        asking = x[firsts] if only_first else x
        rows = [(windows, 1) for windows, _ in shapes] if only_first else shapes
        context = _attend(layer.attention.self, asking, rows, x, shapes)
        x = _add_and_norm(layer.attention.output, context, asking)
        x = _add_and_norm(layer.output, layer.intermediate(x), x)
    return x


def embed(bert: Any, ids: Tensor, lengths: list[int]) -> Tensor:
    """-> the first layer's input (pieces, d)."""
    positions = torch.cat([torch.arange(length) for length in lengths])
    tables = bert.embeddings
    x = tables.word_embeddings(ids) + tables.position_embeddings(positions)
    return tables.dropout(tables.LayerNorm(x + tables.token_type_embeddings.weight[0]))


def _add_and_norm(block: Any, update: Tensor, x: Tensor) -> Tensor:
    return block.LayerNorm(block.dropout(block.dense(update)) + x)


def _attend(attention: Any, asking: Tensor, rows: Shapes, x: Tensor, shapes: Shapes) -> Tensor:
    """Each row of `asking` attends to its own window of `x`."""

    def stretches(projected: Tensor, shapes: Shapes) -> list[Tensor]:
        """-> (windows, heads, length, head size) for each."""
        heads = projected.unflatten(1, (attention.num_attention_heads, -1))
        parts = heads.split([windows * length for windows, length in shapes])
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, shapes, strict=True)]

    queries = stretches(attention.query(asking), rows)
    keys, values = stretches(attention.key(x), shapes), stretches(attention.value(x), shapes)
    contexts = []
    for q, k, v in zip(queries, keys, values, strict=True):
        # The fused kernel is the faster only in float32 and without dropout.
        if q.dtype == torch.float32 and not (attention.training and attention.dropout.p):
            z = F.scaled_dot_product_attention(q, k, v)
        else:
            z = attention.dropout(((q / q.shape[-1] ** 0.5) @ k.mT).softmax(-1)) @ v
        contexts.append(z.transpose(1, 2).reshape(-1, x.shape[1]))
    return torch.cat(contexts)
