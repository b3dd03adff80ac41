"""How often do the 95% intervals cover the truth, beside Gao et al.'s percentiles? All data is simulated.

Usage: python benchmarks/interval_coverage.py [SAMPLES]

The truth for a score is its mean over all samples, which is what a test split of that size should give.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from nbhelpers.analysis.bootstrap import MARGIN, replicates, resample
from nbhelpers.analysis.intervals import difference_interval, score_interval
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


def scores(run: Predictions, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """-> what our interval is made from, and the resamples."""
    arguments = [metric], np.arange(len(run.truth)), RESAMPLES, int(rng.integers(2**31))
    ours = replicates(partial(scorer, run), *arguments)
    return ours[metric], resample(scorer(run, [metric]), *arguments)[metric]


def mean_of(chances: dict[int, float], patients: int) -> tuple[np.ndarray, np.ndarray]:
    """Each patient scores one of these values, or else 0."""
    drawn = rng.choice([*chances, 0], patients, p=[*chances.values(), 1 - sum(chances.values())])
    values = np.append(drawn.mean(), rng.choice(drawn, (RESAMPLES, patients)).mean(axis=1))
    return values, values


def measure(sample: Callable, patients: int, interval: Callable, samples: int) -> dict:
    own, values = map(np.array, zip(*(sample() for _ in range(samples)), strict=True))
    truth, row = values[:, 0].mean(), {}
    ours = np.array([interval(each, patients)[1:] for each in own]).T
    for name, (low, high) in {
        "ours": ours,
        "percentiles": np.nanpercentile(values[:, 1:], [2.5, 97.5], 1),
    }.items():
        row[f"{name}: covers"] = np.mean((low <= truth) & (truth <= high))
        if interval is difference_interval:
            row[f"{name}: as good as"] = np.mean((low >= -MARGIN) & (high <= MARGIN) & (low < high))
    return row


if __name__ == "__main__":
    cases = {
        "accuracy 0.8, 150": (lambda: mean_of({1: 0.8}, 150), 150, score_interval),
        "accuracy 0.99, 150": (lambda: mean_of({1: 0.99}, 150), 150, score_interval),
        "gap 0.02, all losses, 150": (lambda: mean_of({-1: 0.02}, 150), 150, difference_interval),
        "gap 0.02, 10% disagree, 600": (lambda: mean_of({-1: 0.06, 1: 0.04}, 600), 600, difference_interval),
    }
    for metric in ("macro_f1", "macro_f1_all", "roc_auc"):
        for n in (150, 600):
            cases[f"{metric}, {n}"] = (lambda m=metric, n=n: scores(long_tailed(n), m), n, score_interval)
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    table = {name: measure(*case, count) for name, case in cases.items()}
    print(pd.DataFrame.from_dict(table, "index").round(3).to_string())
