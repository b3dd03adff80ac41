"""Tell one version of a user's head from another, so that an edited head is trained again."""

import inspect
from contextlib import suppress
from typing import Any

import torch


def head_fingerprint(kind: Any) -> list[Any]:
    """The source of its own methods, and what it computes, which shows the variables that they use."""
    sources = []
    for each in kind.__mro__:
        if each.__module__.partition(".")[0] not in ("torch", "nbhelpers"):
            for method in filter(inspect.isfunction, vars(each).values()):
                with suppress(OSError):  # typed into a plain Python prompt
                    sources.append(inspect.getsource(method))
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        head = kind.build(48, 3, 48, 1.0).double()
        states, mask = torch.randn(2, 600, 48).double(), torch.arange(600) < torch.tensor([[600], [7]])
        logits = [head.train(mode)(states, mask) for mode in (True, False)]
    return [sources, kind.pooled, [[f"{value:.3e}" for value in each.flatten().tolist()] for each in logits]]
