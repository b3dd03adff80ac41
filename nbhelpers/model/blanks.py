"""Notice a report for which coders would leave a task blank, as they do a colon's side.

A model never learnt from such reports, and no cut-off was set on them, so its confidence says nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse, special

FEWEST = 10  # training reports with a label, and without
MOST_FLAGGED = 0.02  # of val's labelled reports
LEAST_CAUGHT = 0.2  # of val's blank ones; with fewer, blanks fall at random


@dataclass(frozen=True, eq=False, repr=False)
class BlankDetector:
    """Tasks go by their number in the model.

    by_words: for a task, a weight for each common word, and a bias. A sum under zero means blank.
    by_answer: for a task and another, the other's labels beside which the task is mostly blank.
    """

    by_words: dict[int, np.ndarray] = field(default_factory=dict)
    by_answer: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    def blank(self, task: int, present: sparse.csr_array, answers: Mapping[int, np.ndarray]) -> np.ndarray:
        """`present` is 0/1, (reports, common words), and `answers` holds each task's label numbers."""
        blank = np.zeros(present.shape[0], bool)
        if task in self.by_words:
            blank |= present @ self.by_words[task][:-1] + self.by_words[task][-1] < 0
        for (own, other), mostly_blank in self.by_answer.items():
            if own == task:
                blank |= mostly_blank[answers[other]]
        return blank


def blank_weights(
    train: sparse.csr_array, train_labelled: np.ndarray, val: sparse.csr_array, val_labelled: np.ndarray
) -> np.ndarray | None:
    """Logistic regression from words to whether a task has a label; None if the words do not tell."""
    if min(train_labelled.sum(), (~train_labelled).sum()) < FEWEST or not train.nnz:
        return None
    if val_labelled.all() or not val_labelled.any():
        return None
    from sklearn.linear_model import LogisticRegression

    regression = LogisticRegression(C=0.1, max_iter=500).fit(train, train_labelled)
    chance = regression.predict_proba(val)[:, 1]
    # Against the usual labelled report, since a corpus may be only partly labelled.
    limit = min(np.median(chance[val_labelled]) / 2, np.quantile(chance[val_labelled], MOST_FLAGGED))
    if np.mean(chance[~val_labelled] < limit) < LEAST_CAUGHT:
        return None
    return np.append(regression.coef_[0], regression.intercept_[0] - special.logit(limit)).astype(np.float32)
