"""How often are two equal methods called different? All data is simulated.

Usage: python benchmarks/verdict_errors.py [SAMPLES]
"""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from nbhelpers.analysis import bootstrap
from nbhelpers.analysis.bootstrap import Trained, estimates
from nbhelpers.analysis.intervals import Estimate
from nbhelpers.analysis.metrics import rare_step
from nbhelpers.analysis.predictions import Predictions, join_folds

GROUPS = 150  # of patients, for the jackknife
LUCK = 0.1  # the spread of a seed's skill, which moves accuracy by about 0.02
# The share of positives, the skill on positives and on negatives, and the metric.
CLASSES = {"balanced": (0.5, 1.0, 1.0, "accuracy"), "rare": (0.02, 0.5, 2.5, "macro_f1")}
FEATURES = 10
rng = np.random.default_rng(0)
bootstrap.RESAMPLES = 100  # enough for a variance, and ten times as quick


def called_different(gap: Estimate) -> bool:
    _, low, high = gap.difference_interval()
    return low * high > 0


def method(positive: np.ndarray, ease: np.ndarray, seeds: int, kind: str) -> Estimate:
    """A method with so many seeds; with one, it has no luck. Every method is equally good on average.

    The jackknife is worked from counts, since the package's own resampling of 30,000 patients would take
    hours for so many samples.
    """
    _, on_positives, on_negatives, metric = CLASSES[kind]
    skill = np.where(positive, on_positives, on_negatives)
    skill = skill + rng.normal(0, LUCK, (seeds, 1)) if seeds > 1 else skill / np.hypot(1, LUCK)
    right = skill + 0.8 * ease + 0.6 * rng.normal(size=(seeds, len(ease))) > 0
    cells = np.array([right & positive, right & ~positive, ~right]).reshape(3, seeds, GROUPS, -1).sum(axis=3)
    total = cells.sum(axis=2, keepdims=True)
    found, cleared, wrong = np.concatenate([total, total - cells], axis=2)
    if metric == "accuracy":
        scores = (found + cleared) / (found + cleared + wrong)
    else:
        scores = found / np.maximum(2 * found + wrong, 1) + cleared / (2 * cleared + wrong)
    mean = scores.mean(axis=0)
    resampled = mean[0] + (mean - mean[0]) * (GROUPS - 1) / np.sqrt(GROUPS)
    step = rare_step(metric, csr_array(np.c_[positive, ~positive]), np.arange(len(ease)), multilabel=False)
    return Estimate(resampled, len(ease), step, (scores[:, 0],) if seeds > 1 else ())


def with_seeds(kind: str, patients: int, seeds: int, rival_has_luck: bool) -> bool:
    positive, ease = rng.random(patients) < CLASSES[kind][0], rng.normal(size=patients)
    first = method(positive, ease, seeds, kind)
    return called_different(first - method(positive, ease, seeds if rival_has_luck else 1, kind))


def learn(learner: str, x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    """-> whether each new document is answered as positive."""
    if learner == "nearest neighbour":
        return y[cdist(new, x).argmin(axis=1)]
    direction = x[y].mean(axis=0) - x[~y].mean(axis=0)
    if learner == "linear, with luck":
        direction += rng.normal(0, 0.3, FEATURES)
    return (new - x.mean(axis=0)) @ direction > 0


def with_folds(learner: str, patients: int, folds: int) -> tuple[bool, bool]:
    """Each side learns from features of its own, which are equally telling.

    -> whether they are called different by our rule, and if the joined answers were taken for one split.
    """
    y, fold = rng.random(patients) < 0.5, np.arange(patients) % folds
    sides = []
    for _ in range(2):
        x, parts = rng.normal(size=(patients, FEATURES)) + 0.4 * y[:, None], []
        for test in (fold == each for each in range(folds)):
            given = learn(learner, x[~test], y[~test], x[test])
            names = list(map(str, np.flatnonzero(test)))
            parts.append(
                Predictions(
                    ["a", "b"], np.c_[~given, given], ["ab"[int(i)] for i in y[test]], False, 0.5, names
                )
            )
        sides.append(estimates(Trained([[join_folds(parts)]]), ["accuracy"])["accuracy"])
    gap = sides[0] - sides[1]
    return called_different(gap), called_different(replace(gap, without_fold=None))


if __name__ == "__main__":
    samples = range(int(sys.argv[1]) if sys.argv[1:] else 1000)
    cases = list(product(CLASSES, [150, 600, 5100, 30_000], [2, 3, 5], [True, False]))
    rates = [100 * np.mean([with_seeds(*case) for _ in samples]) for case in cases]
    index = pd.MultiIndex.from_tuples(cases, names=["classes", "patients", "seeds", "rival has luck"])
    print(pd.Series(rates, index).unstack(["seeds", "rival has luck"]).round(1).to_string(), flush=True)
    learners = ["linear", "linear, with luck", "nearest neighbour"]
    rows = {
        case: 100 * np.mean([with_folds(*case) for _ in samples], axis=0)
        for case in product(learners, [150, 600], [5, 10])
    }
    print(pd.DataFrame(rows, index=["ours", "as one split"]).T.round(1).to_string())
