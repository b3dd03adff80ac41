"""Attention through several layers: Gao's product, and the rollout of Abnar and Zuidema (2020)."""

from typing import Any


def rollout(attention: Any, start: Any, *, residual: float = 0.5) -> Any:
    """Trace the weights `start` (tokens,) from the top layer down to the input tokens.

    attention: (layers, tokens, tokens), lowest layer first, as arrays or tensors.
    A residual of 0 gives the plain product.
    """
    flow = start
    for layer in reversed(attention):  # one row, top down: n^2 a layer, where a matrix product costs n^3
        flow = residual * flow + (1 - residual) * flow @ layer
    return flow
