"""Bootstrap intervals (Gao et al., Appendix A, but drawing patients) and paired comparisons."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtr

from nbhelpers.analysis.answers import read_answers, read_groups
from nbhelpers.analysis.metrics import MACRO, METRICS, MICRO, Scorer, count_scorer, metric_names, scorer
from nbhelpers.analysis.predictions import Predictions
from nbhelpers.errors import InputError

__all__ = ["METRICS", "bootstrap_scores", "differences", "intervals", "verdicts"]

CHUNK = 50  # resamples held in memory at a time
MARGIN = 0.02
SIGNIFICANCE = 0.05
ROUNDING = 1e-12  # equal scores can differ by this much when summed in another order


def bootstrap_scores(
    truth: Any, predicted: Any, *, groups: Any = None, resamples: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """Score any model's answers, with 95% bootstrap intervals. Columns: metric, value, low, high.

    `truth` and `predicted` have a row a document: labels, lists of labels, or 0/1 matrices (dense or sparse).
    Documents that share a value of `groups`, such as a patient, are drawn together.
    """
    _check(resamples, seed)
    actual, said, multilabel = read_answers(truth, predicted)
    names = [name for name in metric_names(None, multilabel) if name in (*MICRO, *MACRO)]
    if groups is None:
        # Counts come first so that the micro intervals do not depend on the order or names of the labels.
        counts = [table.sum(axis=1) for table in (actual, said, actual.multiply(said))]
        units = _ranks([*counts, _digests(actual), _digests(said)])
    else:
        units = numbered(read_groups(groups, truth, actual.shape[0]))
    return _intervals(resample(count_scorer(actual, said, names), names, units, resamples, seed))


def intervals(
    predictions: Predictions, *, metrics: Iterable[str] | None = None, resamples: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """Scores with 95% intervals. Columns: metric, value, low, high.

    `metrics` defaults to all that suit the task; "headline" is accuracy, or micro-F1 for a multilabel task.
    """
    _check(resamples, seed)
    names = metric_names(metrics, predictions.multilabel)
    return _intervals(resample(scorer(predictions, names), names, _units([predictions]), resamples, seed))


def differences(
    candidates: Mapping[str, Predictions],
    reference: Predictions,
    *,
    metrics: Iterable[str] | None = None,
    resamples: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """Each candidate minus the reference, on the same resamples.

    Columns: run, metric, difference, low, high (unadjusted), p_adjusted (Holm, within a metric).
    """
    _check(resamples, seed)
    names = metric_names(metrics, reference.multilabel)
    for run, candidate in candidates.items():
        if _documents(candidate) != _documents(reference):
            raise InputError(
                f"{run!r} and the reference were scored on different documents, or in a different order. "
                "Compare runs of one study, task and split."
            )
    units = _units([reference, *(candidates[run] for run in sorted(candidates))])
    base = resample(scorer(reference, names), names, units, resamples, seed)
    rows = []
    for run, candidate in candidates.items():
        differing, lead = _disagreements(candidate, reference, units)
        for name, scores in resample(scorer(candidate, names), names, units, resamples, seed).items():
            gap = scores - base[name]
            gap[np.abs(gap) < ROUNDING] = 0
            p = _p_value(gap, units)
            if name == "accuracy" or (name in MICRO and not reference.multilabel):
                p = p if np.isnan(p) else _sign_flip(lead)
            elif name in (*MICRO, *MACRO):  # no split of so few patients between two runs is rarer than this
                p = max(p, min(2.0 ** (1 - differing), 1))
            difference, low, high = summary(gap)
            # Never call real what the interval does not.
            rows.append((run, name, difference, low, high, max(p, SIGNIFICANCE * (low <= 0 <= high))))
    numbers = ["difference", "low", "high", "p_adjusted"]
    table = pd.DataFrame(rows, columns=["run", "metric", *numbers]).astype(dict.fromkeys(numbers, float))
    table["p_adjusted"] = table.groupby("metric")["p_adjusted"].transform(_holm)
    return table


def verdicts(comparison: pd.DataFrame, *, margin: float = MARGIN) -> pd.DataFrame:
    """A copy of a comparison, with a verdict a row: better, worse, as good as, or cannot be told.

    A difference is real when p_adjusted < 0.05. Failing that, "as good as" needs the whole interval within
    `margin` of zero. An interval of no width shows only that the sample held no disagreement to resample.
    """
    if missing := [name for name in ("difference", "low", "high", "p_adjusted") if name not in comparison]:
        raise InputError(f"The table has no column {missing[0]!r}. Give the result of study.compare().")
    if not isinstance(margin, Real) or not 0 <= margin < 1:
        raise InputError(f"margin must be at least 0 and below 1 (0.02 is two points), not {margin!r}.")
    real = comparison["p_adjusted"] < SIGNIFICANCE
    close = (comparison["low"] >= -margin - ROUNDING) & (comparison["high"] <= margin + ROUNDING)
    close &= comparison["high"] > comparison["low"]
    cases = [real & (comparison["difference"] > 0), real & (comparison["difference"] < 0), close]
    return comparison.assign(verdict=np.select(cases, ["better", "worse", "as good as"], "cannot be told"))


def draw(units: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Chunks of weights, (documents, resamples). `units` numbers each document's patient, from 0."""
    random, count = np.random.default_rng(seed), units.max() + 1
    for start in range(0, resamples, CHUNK):
        size = min(CHUNK, resamples - start)
        times = [np.bincount(random.integers(count, size=count), minlength=count) for _ in range(size)]
        yield np.array(times, dtype=np.float32).T.take(units, axis=0)


def resample(
    score: Scorer, names: Sequence[str], units: np.ndarray, resamples: int, seed: int
) -> dict[str, np.ndarray]:
    """For each metric, its value on the sample followed by its value on each resample."""
    if not units.size or not names:
        return {name: np.array([np.nan]) for name in names}
    chunks = [score(np.ones((len(units), 1), dtype=np.float32))]
    if units.any():  # one patient, drawn over and over, would claim certainty
        chunks += map(score, draw(units, resamples, seed))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}


def _check(resamples: int, seed: int) -> None:
    for name, value, least in (("resamples", resamples, 2), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def _intervals(scores: dict[str, np.ndarray]) -> pd.DataFrame:
    rows = [(name, *summary(values)) for name, values in scores.items()]
    numbers = ["value", "low", "high"]
    return pd.DataFrame(rows, columns=["metric", *numbers]).astype(dict.fromkeys(numbers, float))


def _defined(values: np.ndarray) -> np.ndarray:
    """The resamples in which the metric exists."""
    return values[1:][np.isfinite(values[1:])]


def summary(values: np.ndarray) -> tuple[float, float, float]:
    low, high = np.percentile(draws, [2.5, 97.5]) if (draws := _defined(values)).size else (np.nan, np.nan)
    return values[0], low, high


def _p_value(gap: np.ndarray, units: np.ndarray) -> float:
    """Two-sided, from the difference over its bootstrap standard error."""
    if (draws := _defined(gap)).size < 2:
        return np.nan
    if (error := draws.std(ddof=1)) > ROUNDING:
        return float(2 * ndtr(-abs(gap[0]) / error))
    # No spread: every patient tells the same story, so the sign test applies. Three patients prove nothing.
    return float(0.5 ** units.max()) if gap[0] else 1.0


def _disagreements(first: Predictions, second: Predictions, units: np.ndarray) -> tuple[int, np.ndarray]:
    """-> how many patients the two answer differently, and `first`'s lead in right answers for each."""
    (ours, right), (theirs, rival) = map(_answers, (first, second))
    unlike = np.array([a != b for a, b in zip(ours, theirs, strict=True)], bool)
    return len(set(units[unlike])), np.bincount(units, right - rival).astype(int)


def _answers(run: Predictions) -> tuple[list[set[str]], np.ndarray]:
    said = run.predicted()
    labels = [{run.labels[column] for column in said.indices[a:b]} for a, b in pairwise(said.indptr)]
    return labels, (abs(said - run.actual).sum(axis=1) == 0).astype(int)


def _sign_flip(lead: np.ndarray) -> float:
    """The exact two-sided p of a total lead, if each patient's were as likely to be the other run's.

    With one document a patient, this is McNemar's exact test.
    """
    chances = np.ones(1)  # of each amount that could fall to the first run
    for size in np.abs(lead[lead != 0]):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    totals = 2 * np.arange(len(chances)) - (len(chances) - 1)
    return min(float(chances[np.abs(totals) >= abs(lead.sum())].sum()), 1.0)


def _holm(p: pd.Series) -> pd.Series:
    rising = p.dropna().sort_values()
    return (rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1).reindex(p.index)


def _documents(predictions: Predictions) -> tuple[list, list | None]:
    truth = [set(row) if predictions.multilabel else row for row in predictions.truth]
    return truth, None if predictions.patients is None else list(predictions.patients)


def _units(runs: Sequence[Predictions]) -> np.ndarray:
    """Number the units by patient or else by content, never by row: shuffled rows get the same resamples."""
    if runs[0].patients is not None:
        return numbered(runs[0].patients)
    hashes = [[sha256(row.tobytes()).digest() for row in run.probabilities] for run in runs]
    return _ranks([_digests(runs[0].actual), *map(np.array, hashes)])


def numbered(names: Sequence[str]) -> np.ndarray:
    return np.unique(np.array(list(names), dtype=str), return_inverse=True)[1]


def _digests(table: csr_array) -> np.ndarray:
    """A number a row, which differs between rows that differ."""
    keys = np.random.default_rng(0).integers(2**40, size=table.shape[1])
    return table @ keys


def _ranks(keys: list[np.ndarray]) -> np.ndarray:
    """Each row's place when sorted by the keys, the first deciding first."""
    return np.argsort(np.lexsort(keys[::-1]))
