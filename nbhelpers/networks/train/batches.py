"""Training examples, their order, and the loss on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nbhelpers.errors import InputError
from nbhelpers.model.task import Task


def cross_entropy(logits: Tensor, targets: Tensor, multilabel: bool) -> Tensor:
    """-> a loss for each document or, if `multilabel`, for each document and label."""
    if multilabel:
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return F.cross_entropy(logits, targets, reduction="none")


@dataclass(eq=False, repr=False)
class Examples:
    """Documents as token ids, and for each task their labels (None where unlabelled).

    balanced: every class, or a label's presence and its absence, weighs the same in the loss.
    """

    documents: Sequence[np.ndarray]
    tasks: Sequence[Task]
    truths: Sequence[list[Any]]
    balanced: bool = False
    criterion: Callable[[Tensor, Tensor, bool], Tensor] = cross_entropy

    @cached_property
    def _targets(self) -> list[tuple[Any, np.ndarray]]:
        """For each task, the 0/1 matrix and each document's weight in the loss."""
        targets = []
        for task, truth in zip(self.tasks, self.truths, strict=True):
            matrix = task.matrix(truth)
            labelled = np.array([value is not None for value in truth], np.float32)
            # A task that few documents are labelled for must weigh no less on a shared body.
            targets.append((matrix, labelled / (labelled.mean() or 1)))
        return targets

    @cached_property
    def _shares(self) -> list[Tensor]:
        """For each task, the share of its labelled documents that have each label."""
        return [torch.from_numpy(m.sum(0)) / max(int(np.count_nonzero(w)), 1) for m, w in self._targets]

    def batches(self, size: int, seed: Sequence[int]) -> list[list[int]]:
        """One epoch. Batches are random, since length goes with the kind of case; passes sort within them."""
        rows = np.flatnonzero(sum(weight for _, weight in self._targets))
        order = np.random.default_rng(seed).permutation(rows).tolist()
        return [order[start : start + size] for start in range(0, len(order), size)]

    def sample(self, one_in: float) -> "Examples":
        """One in so many of the labelled documents, spread evenly over their lengths."""
        rows = sorted(chain(*self.batches(1, [0])), key=lambda row: len(self.documents[row]))
        rows = [rows[int(place)] for place in np.arange(min(one_in, len(rows)) / 2, len(rows), one_in)]
        truths = [[truth[row] for row in rows] for truth in self.truths]
        return replace(self, documents=[self.documents[row] for row in rows], truths=truths)

    def targets(self, rows: list[int]) -> list[tuple[Tensor, Tensor]]:
        """For each task, the 0/1 targets (documents, labels), and the weight of each of their losses."""
        found = []
        for task, (matrix, weights), share in zip(self.tasks, self._targets, self._shares, strict=True):
            target, weight = torch.from_numpy(matrix[rows].toarray()), torch.from_numpy(weights[rows])
            if task.multilabel:
                weight = weight[:, None].repeat(1, len(share))
            if self.balanced:  # scikit-learn's rule: 1 / (classes x the class's share)
                classes = 2 if task.multilabel else share.count_nonzero()
                own = share.where(target > 0, 1 - share) if task.multilabel else target @ share
                weight = torch.where(own > 0, weight / (classes * own), 0)
            found.append((target, weight))
        return found

    def loss(self, logits: Sequence[Tensor], targets: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """Summed over documents and tasks. A missing label has weight 0."""
        losses = []
        for task, scores, (target, weight) in zip(self.tasks, logits, targets, strict=True):
            each = self.criterion(scores.float(), target, task.multilabel)
            if each.shape != weight.shape:
                raise InputError(
                    f"The loss returned shape {tuple(each.shape)} for {task.name}, not {tuple(weight.shape)}"
                    ". Give a loss for each document or, if multilabel, for each document and label."
                )
            losses.append((each * weight).sum())
        return torch.stack(losses).sum()

    def prior_logits(self) -> list[Tensor]:
        """For each task, the logits of a model that knows only how common each label is."""
        priors = []
        for task, (matrix, weight) in zip(self.tasks, self._targets, strict=True):
            share = torch.from_numpy((matrix.sum(0) + 0.5) / (np.count_nonzero(weight) + 1))
            priors.append(share.logit() if task.multilabel else share.log())
        return priors
