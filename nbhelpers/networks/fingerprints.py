"""What tells a user's head or loss from an edited one: its source, and its values for a fixed input."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from nbhelpers.model.task import Task


def head_fingerprint(kind: Any) -> list[Any]:
    own = [each for each in kind.__mro__ if each.__module__.partition(".")[0] not in ("torch", "nbhelpers")]
    methods = [method for each in own for method in vars(each).values()]
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        head = kind.build(48, 3, 48, 1.0).double()
        states = torch.randn(2, 600, 48).double()
        mask = torch.arange(600) < torch.tensor([[600], [7]])
        logits = [head.train(mode)(states, mask) for mode in (True, False)]
    return [_sources(methods), kind.pooled, _rounded(logits)]


def loss_fingerprint(loss: Callable[..., Tensor], task: Task) -> list[Any]:
    """On a task of this very shape, since a loss may hold a weight for each of its labels."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        targets = torch.eye(len(task.labels))
        values = loss(3 * torch.randn_like(targets), targets, task.multilabel)
    by_document = values.sum(-1) if task.multilabel else values
    return [_sources([loss, *vars(type(loss)).values()]), _rounded([by_document])]


def _sources(members: Iterable[Any]) -> list[str]:
    sources = []
    for function in filter(inspect.isfunction, members):
        with suppress(OSError):  # typed into a plain Python prompt
            sources.append(inspect.getsource(function))
    return sources


def _rounded(tensors: Iterable[Tensor]) -> list[list[str]]:
    return [[f"{value:.3e}" for value in each.flatten().tolist()] for each in tensors]
