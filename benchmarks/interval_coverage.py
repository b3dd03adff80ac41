"""How often do the 95% intervals cover the truth, beside Gao et al.'s percentiles? All data is simulated.

Usage: python benchmarks/interval_coverage.py [SAMPLES]

The truth for a score is its mean over all samples, which is what a test split of that size should give.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

from nbhelpers.analysis.bootstrap import Trained, estimates
from nbhelpers.analysis.metrics import scorer
from nbhelpers.analysis.predictions import Predictions

RESAMPLES = 200
rng = np.random.default_rng(0)


def long_tailed(documents: int, labels: int = 100) -> Predictions:
    shares = 1 / np.arange(1, labels + 1) ** 1.2
    shares /= shares.sum()
    truth = rng.choice(labels, documents, p=shares)
    logits = rng.normal(size=(documents, labels)) + np.log(shares) + 3 * np.eye(labels)[truth]
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return Predictions(list(map(str, range(labels))), probabilities, list(map(str, truth)), False)


def two_classes(documents: int, positives: int, recall: float, specificity: float) -> Predictions:
    positive = np.arange(documents) < positives
    given = positive == (rng.random(documents) < np.where(positive, recall, specificity))
    return Predictions(["0", "1"], np.c_[~given, given], [str(int(each)) for each in positive], False)


def both_intervals(run: Predictions, metric: str) -> list[float]:
    """-> the score, our interval, and the percentiles."""
    documents = len(run.truth)
    weights = rng.multinomial(documents, np.full(documents, 1 / documents), RESAMPLES).T.astype(np.float32)
    percentiles = np.nanpercentile(scorer(run, [metric])(weights)[metric], [2.5, 97.5])
    return [*estimates(Trained([[run]]), [metric], RESAMPLES)[metric].score_interval(), *percentiles]


if __name__ == "__main__":
    cases = {
        f"{right} of 150": ("accuracy", partial(two_classes, 150, 75, right, right)) for right in (0.8, 0.99)
    }
    for recall in (0.5, 0.7, 0.85):
        cases[f"3 positives in 300, recall {recall}"] = (
            "macro_f1",
            partial(two_classes, 300, 3, recall, 0.999),
        )
    for metric in ("macro_f1", "macro_f1_all", "roc_auc"):
        for documents in (150, 600):
            cases[f"{metric}, 100 labels, {documents}"] = metric, partial(long_tailed, documents)
    table = {}
    for name, (metric, sample) in cases.items():
        rows = np.array([both_intervals(sample(), metric) for _ in range(int([*sys.argv, 1000][1]))])
        truth = rows[:, 0].mean()
        table[name] = ((rows[:, 1::2] <= truth) & (truth <= rows[:, 2::2])).mean(axis=0)
    print(pd.DataFrame(table, index=["ours", "percentiles"]).T.round(3).to_string())
