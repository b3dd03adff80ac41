"""Bootstrap intervals (Gao et al., Appendix A, but drawing patients) and paired comparisons."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from hashlib import sha256
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import ndtr

from nbhelpers.analysis.answers import read_answers, read_groups
from nbhelpers.analysis.intervals import ROUNDING, difference_interval, score_interval, standard_error
from nbhelpers.analysis.metrics import MACRO, MICRO, Scorer, count_scorer, metric_names, scorer
from nbhelpers.analysis.predictions import Predictions
from nbhelpers.errors import InputError

CHUNK = 50  # resamples held in memory at a time
MARGIN = 0.02
SIGNIFICANCE = 0.05
RESAMPLES = 1000
JACKKNIFE_GROUPS = 200
OVER_LABELS = (*MACRO, "macro_f1_at_half", "roc_auc")
SEED_SPREAD = 0.018  # the most that the seed alone has moved a published run's mean score

Seeds = Predictions | Sequence[Predictions]  # one run, or runs that differ only in their seed


def bootstrap_scores(
    truth: Any, predicted: Any, *, groups: Any = None, resamples: int = RESAMPLES, seed: int = 0
) -> pd.DataFrame:
    """Score any model's answers, with 95% bootstrap intervals.

    Args:
        truth: A row a document: labels, lists of labels, or a 0/1 matrix, dense or sparse.
        predicted: The answers, in the same form and order.
        groups: A value for each document, such as its patient. Those that share one are drawn together.
        resamples: How many times to draw.
        seed: Of the draws.

    Returns:
        A row a metric: metric, value, low, high.

    Example:
        >>> nb.bootstrap_scores(["lung", "colon", "lung"], ["lung", "lung", "lung"])
    """
    _check(resamples, seed)
    actual, predicted, multilabel = read_answers(truth, predicted)
    names = [name for name in metric_names(None, multilabel) if name in (*MICRO, *MACRO)]
    if groups is None:
        # Counts come first so that the micro intervals do not depend on the order or names of the labels.
        counts = [table.sum(axis=1) for table in (actual, predicted, actual.multiply(predicted))]
        units = _ranks([*counts, _digests(actual), _digests(predicted)])
    else:
        units = numbered(read_groups(groups, truth, actual.shape[0]))
    return _intervals(
        replicates(partial(count_scorer, actual, predicted), names, units, resamples, seed), units
    )


def intervals(
    predictions: Seeds, *, metrics: Iterable[str] | None = None, resamples: int = RESAMPLES, seed: int = 0
) -> pd.DataFrame:
    """Scores with 95% intervals. Columns: metric, value, low, high.

    `metrics` defaults to all that suit the task; "headline" is accuracy, or micro-F1 for a multilabel task.
    """
    _check(resamples, seed)
    runs = _listed(predictions)
    names = metric_names(metrics, runs[0].multilabel)
    units = _units(runs)
    return _intervals(_pooled(runs, names, units, resamples, seed, side=0), units)


def differences(
    candidates: Mapping[str, Seeds],
    reference: Seeds,
    *,
    metrics: Iterable[str] | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> pd.DataFrame:
    """Each candidate minus the reference, on the same resamples.

    Columns: run, metric, difference, low, high (unadjusted), p_adjusted (Holm, within a metric).
    """
    _check(resamples, seed)
    references = _listed(reference)
    rivals = {run: _listed(each) for run, each in candidates.items()}
    multilabel = references[0].multilabel
    names = metric_names(metrics, multilabel)
    for run, seeds in rivals.items():
        if any(_documents(each) != _documents(references[0]) for each in seeds):
            raise InputError(
                f"{run!r} and the reference were scored on different documents, or in a different order. "
                "Compare runs of one study, task and split."
            )
    units = _units([*references, *(each for run in sorted(rivals) for each in rivals[run])])
    base = _pooled(references, names, units, resamples, seed, side=0)
    rows = []
    for run, seeds in rivals.items():
        differing, lead = _disagreements(seeds[0], references[0], units)
        for name, scores in _pooled(seeds, names, units, resamples, seed, side=1).items():
            gap = scores - base[name]
            difference, low, high = difference_interval(gap, len(set(units)))
            p = _p_value(gap, units)
            if len(seeds) == len(references) == 1 and not np.isnan(p):
                if name == "accuracy" or (name in MICRO and not multilabel):
                    p = _sign_flip(lead)
                elif name in (*MICRO, *MACRO):  # no split of so few patients between two runs is rarer
                    p = max(p, min(2.0 ** (1 - differing), 1))
            if low <= 0 <= high:  # never call real what the interval does not
                p = max(p, SIGNIFICANCE)
            rows.append((run, name, difference, low, high, p))
    numbers = ["difference", "low", "high", "p_adjusted"]
    table = pd.DataFrame(rows, columns=["run", "metric", *numbers]).astype(dict.fromkeys(numbers, float))
    table["p_adjusted"] = table.groupby("metric")["p_adjusted"].transform(_holm)
    return table


def verdicts(comparison: pd.DataFrame, *, margin: float = MARGIN) -> pd.DataFrame:
    """Judge each difference: better, worse, as good as, or cannot be told.

    It is real when p_adjusted < 0.05. Failing that, "as good as" needs the whole interval within `margin` of
    zero. Where seeds were pooled and a side had only one, the interval must also clear `seed_spread`.

    Args:
        comparison: What `study.compare` gives.
        margin: The largest difference that does not matter; 0.02 is two points.

    Returns:
        A copy of the table, with a column `verdict`.

    Example:
        >>> nb.verdicts(study.compare(metrics="headline"))
    """
    if missing := [name for name in ("difference", "low", "high", "p_adjusted") if name not in comparison]:
        raise InputError(f"The table has no column {missing[0]!r}. Give the result of study.compare().")
    if not isinstance(margin, Real) or not 0 <= margin < 1:
        raise InputError(f"margin must be at least 0 and below 1 (0.02 is two points), not {margin!r}.")
    spread = comparison.get("seed_spread", 0.0)
    real = comparison["p_adjusted"] < SIGNIFICANCE
    low = comparison["low"]
    high = comparison["high"]
    close = (low - spread >= -margin - ROUNDING) & (high + spread <= margin + ROUNDING)
    cases = [real & (low - spread > 0), real & (high + spread < 0), close]
    return comparison.assign(verdict=np.select(cases, ["better", "worse", "as good as"], "cannot be told"))


def draw(units: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Chunks of weights, (documents, resamples). `units` numbers each document's patient, from 0."""
    rng = np.random.default_rng(seed)
    count = units.max() + 1
    for start in range(0, resamples, CHUNK):
        size = min(CHUNK, resamples - start)
        times = [np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(size)]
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


def jackknife(score: Scorer, names: Sequence[str], units: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """As `resample`, leaving out each group of patients in turn, and scaled to vary as resamples should."""
    count = units.max() + 1
    groups = min(count, JACKKNIFE_GROUPS)
    group = (np.random.default_rng(seed).permutation(count) % groups)[units]
    left_out = np.arange(-1, groups)  # none at first, for the sample itself
    parts = [left_out[start : start + CHUNK] for start in range(0, len(left_out), CHUNK)]
    chunks = [score((group[:, None] != part).astype(np.float32)) for part in parts]
    values = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}
    return {
        name: each[0] + (each - each[0]) * (groups - 1) / np.sqrt(groups) for name, each in values.items()
    }


def replicates(
    scorer_of: Callable[[list[str]], Scorer],
    names: Sequence[str],
    units: np.ndarray,
    resamples: int,
    seed: int,
) -> dict[str, np.ndarray]:
    """Resample, but for the means over labels: no resample can change the score of a label with one case."""
    over_labels = [name for name in names if name in OVER_LABELS and units.any()]
    others = [name for name in names if name not in over_labels]
    found = resample(scorer_of(others), others, units, resamples, seed)
    if over_labels:
        found |= jackknife(scorer_of(over_labels), over_labels, units, seed)
    return {name: found[name] for name in names}


def over_seeds(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(seeds, 1 + resamples) -> the mean over seeds. A resample draws seeds, as it does patients."""
    drawn = rng.integers(len(scores), size=scores.shape)
    drawn[:, 0] = range(len(scores))
    return np.take_along_axis(scores, drawn, axis=0).mean(axis=0)


def _listed(seeds: Seeds) -> Sequence[Predictions]:
    return [seeds] if isinstance(seeds, Predictions) else seeds


def _pooled(
    runs: Sequence[Predictions], names: Sequence[str], units: np.ndarray, resamples: int, seed: int, side: int
) -> dict[str, np.ndarray]:
    """As `replicates`, for the mean of the runs. The two sides of a difference draw their seeds apart."""
    each = [replicates(partial(scorer, run), names, units, resamples, seed) for run in runs]
    scores = {name: np.array([run[name] for run in each]) for name in names}
    return {name: over_seeds(scores[name], np.random.default_rng([seed, side + 1])) for name in names}


def _check(resamples: int, seed: int) -> None:
    for name, value, least in (("resamples", resamples, 2), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def _intervals(scores: dict[str, np.ndarray], units: np.ndarray) -> pd.DataFrame:
    rows = [(name, *score_interval(values, len(set(units)))) for name, values in scores.items()]
    numbers = ["value", "low", "high"]
    return pd.DataFrame(rows, columns=["metric", *numbers]).astype(dict.fromkeys(numbers, float))


def _p_value(gap: np.ndarray, units: np.ndarray) -> float:
    """Two-sided, from the difference over its bootstrap standard error."""
    error = standard_error(gap)
    if np.isnan(error):
        return np.nan
    if error > ROUNDING:
        return float(2 * ndtr(-abs(gap[0]) / error))
    # No spread: every patient tells the same story, so the sign test applies. Three patients prove nothing.
    return float(0.5 ** units.max()) if abs(gap[0]) > ROUNDING else 1.0


def _disagreements(first: Predictions, second: Predictions, units: np.ndarray) -> tuple[int, np.ndarray]:
    """-> how many patients the two answer differently, and `first`'s lead in right answers for each."""
    (ours, right), (theirs, rival) = map(_answers, (first, second))
    unlike = np.array([a != b for a, b in zip(ours, theirs, strict=True)], bool)
    return len(set(units[unlike])), np.bincount(units, right - rival).astype(int)


def _answers(run: Predictions) -> tuple[list[set[str]], np.ndarray]:
    predicted = run.predicted()
    labels = [
        {run.labels[column] for column in predicted.indices[a:b]} for a, b in pairwise(predicted.indptr)
    ]
    return labels, (abs(predicted - run.actual).sum(axis=1) == 0).astype(int)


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
