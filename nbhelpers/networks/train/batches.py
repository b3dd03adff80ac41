"""Training examples, their order, and the loss on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nbhelpers.model.task import Task


@dataclass(eq=False, repr=False)
class Examples:
    """Documents as token ids, and for each task their labels (None where unlabelled)."""

    documents: Sequence[np.ndarray]
    tasks: Sequence[Task]
    truths: Sequence[list[Any]]

    @cached_property
    def _targets(self) -> list[tuple[Any, np.ndarray]]:
        """For each task, the 0/1 matrix and each document's weight in the loss."""
        targets = []
        for task, truth in zip(self.tasks, self.truths, strict=True):
            matrix = task.matrix(truth)
            labelled = np.array([value is not None for value in truth], np.float32)
            # A task that few documents are labelled for must weigh no less on a shared body.
            targets.append((matrix, labelled / labelled.mean()))
        return targets

    def batches(self, size: int, seed: Sequence[int]) -> list[list[int]]:
        """One epoch. Batches are random, since length goes with the kind of case; passes sort within them."""
        rows = np.flatnonzero(sum(weight for _, weight in self._targets))
        order = np.random.default_rng(seed).permutation(rows).tolist()
        return [order[start : start + size] for start in range(0, len(order), size)]

    def targets(self, rows: list[int]) -> list[tuple[Tensor, Tensor]]:
        return [(torch.from_numpy(m[rows].toarray()), torch.from_numpy(w[rows])) for m, w in self._targets]

    def loss(self, logits: Sequence[Tensor], targets: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """Summed over documents and tasks. A missing label has weight 0."""
        losses = []
        for task, scores, (target, weight) in zip(self.tasks, logits, targets, strict=True):
            if task.multilabel:
                each = F.binary_cross_entropy_with_logits(scores.float(), target, reduction="none").sum(1)
            else:
                each = F.cross_entropy(scores.float(), target, reduction="none")
            losses.append(each @ weight)
        return torch.stack(losses).sum()

    def prior_logits(self) -> list[Tensor]:
        """For each task, the logits of a model that knows only how common each label is."""
        priors = []
        for task, (matrix, weight) in zip(self.tasks, self._targets, strict=True):
            share = torch.from_numpy((matrix.sum(0) + 0.5) / (np.count_nonzero(weight) + 1))
            priors.append(share.logit() if task.multilabel else share.log())
        return priors
