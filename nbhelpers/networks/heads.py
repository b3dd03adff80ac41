"""Heads: from a document's states to one task's logits.

Each maps states (documents, positions, d) and a mask of real positions (documents, positions) to logits
(documents, labels). `shares` gives each position's part in one label's logit, and sums to 1.
A head with a query for each label also has `keys` and `aim`, through which `label_titles` starts them.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nbhelpers.errors import InputError


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the last axis, with no weight on padding."""
    return scores.masked_fill(~mask, -math.inf).softmax(-1)


def dense(inputs: int, outputs: int) -> nn.Linear:
    """A linear layer with Glorot-uniform weights and zero biases."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Head(nn.Module):
    """A subclass is built as `Kind(width, labels)`, and adds `self.bias` to its logits.

    Attributes:
        pooled: Whether it reads the body's summaries (a window's [CLS], a document's vector), not its tokens.
        method: The name under which `shares` is offered as an explanation, if it is not pooled.

    Args:
        labels: The number of labels.

    Example:
        >>> class Mine(layers.Head): ...  # docs/extending.md has a whole one
    """

    pooled = False
    method = "shares"

    def __init__(self, labels: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(labels))

    @classmethod
    def build(cls, width: int, labels: int, label_width: int, gain: float) -> "Head":
        return cls(width, labels)  # type: ignore[call-arg]

    def shares(self, states: Tensor, mask: Tensor, label: int) -> Tensor:
        raise InputError(
            f"{type(self).__name__} cannot be explained. Give it a method shares(states, mask, label) that "
            "returns each position's part in that label's logit."
        )


class _LinearHead(Head):
    def __init__(self, d: int, labels: int) -> None:
        super().__init__(labels)
        self.weight = nn.init.xavier_uniform_(nn.Parameter(torch.empty(labels, d)))


class MeanPool(_LinearHead):
    """Average the window vectors, then classify. With one position it is a plain linear layer.

    Args:
        d: The width of a state.
        labels: The number of labels.

    Example:
        >>> head = layers.MeanPool(d=8, labels=3)
        >>> logits = head(torch.randn(2, 5, 8), torch.ones(2, 5, dtype=torch.bool))
    """

    pooled = True

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return F.linear(mean, self.weight, self.bias)

    def shares(self, states: Tensor, mask: Tensor, label: int) -> Tensor:
        return mask / mask.sum(1, keepdim=True)


class MaxPool(_LinearHead):
    """Classify each window, then keep each label's highest logit.

    Args:
        d: The width of a state.
        labels: The number of labels.

    Example:
        >>> head = layers.MaxPool(d=8, labels=3)
        >>> logits = head(torch.randn(2, 5, 8), torch.ones(2, 5, dtype=torch.bool))
    """

    pooled = True

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        logits = F.linear(states, self.weight, self.bias)
        return logits.masked_fill(~mask[..., None], -math.inf).max(1).values

    def shares(self, states: Tensor, mask: Tensor, label: int) -> Tensor:
        winner = (states @ self.weight[label]).masked_fill(~mask, -math.inf).argmax(1)
        return F.one_hot(winner, mask.shape[1]).float()


class TargetAttention(_LinearHead):
    """Gao's Equation 1: softmax(T K' / sqrt(d)) V, then a linear layer.

    Args:
        d: The width of a state.
        labels: The number of labels.

    Example:
        >>> head = layers.TargetAttention(d=8, labels=3)
        >>> logits = head(torch.randn(2, 5, 8), torch.ones(2, 5, dtype=torch.bool))
    """

    method = "target-attention"

    def __init__(self, d: int, labels: int) -> None:
        super().__init__(d, labels)
        self.key, self.value = dense(d, d), dense(d, d)
        self.target = nn.Parameter(torch.randn(d))

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        attention, V = self.shares(states, mask), self.value(states)
        document = (attention[:, None] @ V)[:, 0]
        return F.linear(document, self.weight, self.bias)

    def shares(self, states: Tensor, mask: Tensor, label: int = 0) -> Tensor:
        K, d = self.key(states), states.shape[-1]
        return masked_softmax(K @ self.target / math.sqrt(d), mask)


class LabelAttention(Head):
    """Gao's Equation 2: softmax(M K' / sqrt(d)) V W^c + b^c, with a row of M for each label.

    Args:
        d: The width of a state.
        labels: The number of labels.
        width: The width of K, V and M.
        gain: How large M and W^c start.

    Example:
        >>> head = layers.LabelAttention(d=8, labels=3, width=4)
        >>> logits = head(torch.randn(2, 5, 8), torch.ones(2, 5, dtype=torch.bool))
    """

    method = "label-attention"

    def __init__(self, d: int, labels: int, width: int, gain: float = 1.0) -> None:
        super().__init__(labels)
        self.key, self.value = dense(d, width), dense(d, width)
        # All labels share W^c and differ only in where they look, so their queries must start far apart.
        self.queries = nn.Parameter(gain * torch.randn(labels, width))
        self.output = nn.init.xavier_uniform_(nn.Parameter(torch.empty(1, width)), gain)
        self.scale = math.sqrt(d)
        self.few_labels = labels * d < width * (d + labels)

    @classmethod
    def build(cls, width: int, labels: int, label_width: int, gain: float) -> Head:
        return cls(width, labels, label_width, gain)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        attention = masked_softmax(self.scores(states), mask[:, None])
        # V W^c = E (W^v W^c) + b^v W^c is one number a position, so V is never built.
        votes = F.linear(states, self.output @ self.value.weight, self.output @ self.value.bias)
        return (attention @ votes)[..., 0] + self.bias

    def scores(self, states: Tensor) -> Tensor:
        """M K' / sqrt(d), (documents, labels, positions)."""
        if self.few_labels:  # K M' = E (W^k M') + b^k M', which is then the smaller product
            M = self.queries / self.scale
            return F.linear(states, M @ self.key.weight, M @ self.key.bias).mT
        return self.queries @ self.keys(states).mT

    def shares(self, states: Tensor, mask: Tensor, label: int) -> Tensor:
        return masked_softmax(self.keys(states) @ self.queries[label], mask)

    def keys(self, states: Tensor) -> Tensor:
        return self.key(states) / self.scale

    def aim(self, labels: Tensor, queries: Tensor) -> None:
        self.queries[labels] = queries


class CamlAttention(_LinearHead):
    """CAML (Mullenbach et al. 2018): each label has a query, and an output vector of its own.

    Args:
        d: The width of a state.
        labels: The number of labels.

    Example:
        >>> head = layers.CamlAttention(d=8, labels=3)
        >>> logits = head(torch.randn(2, 5, 8), torch.ones(2, 5, dtype=torch.bool))
    """

    method = "label-attention"

    def __init__(self, d: int, labels: int) -> None:
        super().__init__(d, labels)
        self.queries = nn.Linear(d, labels, bias=False)

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        attention = masked_softmax(self.queries.weight @ self.keys(states).mT, mask[:, None])
        return ((attention @ states) * self.weight).sum(-1) + self.bias

    def shares(self, states: Tensor, mask: Tensor, label: int) -> Tensor:
        return masked_softmax(self.keys(states) @ self.queries.weight[label], mask)

    def keys(self, states: Tensor) -> Tensor:
        return states

    def aim(self, labels: Tensor, queries: Tensor) -> None:
        self.queries.weight[labels] = queries


class PlmIcdAttention(CamlAttention):
    """PLM-ICD (Huang et al. 2022): the same, with keys tanh(E W)."""

    def __init__(self, d: int, labels: int) -> None:
        super().__init__(d, labels)
        self.key = nn.Linear(d, d, bias=False)

    def keys(self, states: Tensor) -> Tensor:
        return self.key(states).tanh()


def head_class(head: str | type) -> type[Head]:
    """A recipe's head."""
    return globals()[head] if isinstance(head, str) else head
