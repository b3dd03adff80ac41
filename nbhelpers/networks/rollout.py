"""Attention through several layers: Gao's product, and the rollout of Abnar and Zuidema (2020)."""

from typing import Any


def rollout(attention: Any, start: Any, *, residual: float = 0.5) -> Any:
    """Trace attention from the top layer down to the input tokens.

    Args:
        attention: (layers, tokens, tokens), lowest layer first, as arrays or tensors.
        start: The weights at the top, (tokens,).
        residual: The share that passes a layer by. 0 gives Gao's plain product.

    Returns:
        The weights on the input, (tokens,).

    Example:
        >>> nb.rollout(np.full((2, 3, 3), 1 / 3), np.array([1.0, 0, 0]))
    """
    flow = start
    for layer in reversed(attention):  # one row, top down: n^2 a layer, where a matrix product costs n^3
        flow = residual * flow + (1 - residual) * flow @ layer
    return flow
