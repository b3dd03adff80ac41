"""Resample the test patients (Gao et al., Appendix A, draw documents), for scores and paired differences."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.analysis.answers import read_answers, read_groups
from nbhelpers.analysis.intervals import Estimate, difference_table
from nbhelpers.analysis.metrics import COUNTED, OVER_LABELS, count_scorer, metric_names, rare_step, scorer
from nbhelpers.analysis.predictions import Predictions
from nbhelpers.analysis.ranking import ratio
from nbhelpers.errors import InputError

CHUNK = 50  # resamples held in memory at a time
RESAMPLES = 1000
JACKKNIFE_GROUPS = 200

# Metrics -> a function from weights (documents, columns) to each metric's values (..., columns).
ScorerOf = Callable[[list[str]], Callable[[np.ndarray], dict[str, np.ndarray]]]


@dataclass(frozen=True)
class Trained:
    """The answers of one run, or of one method.

    Attributes:
        seeds: For each seed, its predictions of each task. The score is the mean over both.
        luck: Whether to speak of a method that another seed would train otherwise, and not of these runs.
    """

    seeds: Sequence[Sequence[Predictions]]
    luck: bool = False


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
        >>> table = nb.bootstrap_scores(["lung", "colon", "lung"], ["lung", "lung", "lung"])
    """
    for name, value, least in (("resamples", resamples, 2), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    actual, predicted, multilabel = read_answers(truth, predicted)
    names = [name for name in metric_names(None, multilabel) if name in COUNTED]
    if groups is None:
        # Numbered by content, so that shuffled rows get the same resamples. Counts come first so that the
        # micro intervals do not depend on the order or names of the labels.
        counts = [table.sum(axis=1) for table in (actual, predicted, actual.multiply(predicted))]
        keys = np.random.default_rng(0).integers(2**40, size=actual.shape[1])  # their sums tell rows apart
        units = np.argsort(np.lexsort([*counts, actual @ keys, predicted @ keys][::-1]))
    else:
        units = _numbered(read_groups(groups, truth, actual.shape[0]))
    found = _replicates(partial(count_scorer, actual, predicted), names, units, resamples, seed)
    steps = {name: rare_step(name, actual, units, multilabel) for name in names}
    return score_table({name: Estimate(found[name], len(set(units)), steps[name]) for name in names})


def estimates(trained: Trained, names: Sequence[str]) -> dict[str, Estimate]:
    """Each metric's estimate. The same patients always get the same resamples, so two can be subtracted."""
    tasks = trained.seeds[0]
    by_task = [np.arange(len(task.truth)) if task.patients is None else task.patients for task in tasks]
    units = _numbered([patient for patients in by_task for patient in patients])
    if not units.size:
        return dict.fromkeys(names, Estimate(np.array([np.nan]), 0))
    starts = np.cumsum([len(task.truth) for task in tasks])[:-1]
    scorer_of = partial(_mean_over_tasks, trained.seeds, starts)
    found = _replicates(scorer_of, names, units, RESAMPLES, 0)
    without_fold = {}
    if tasks[0].folds is not None:
        folds = np.concatenate([np.asarray(task.folds) for task in tasks])
        weights = (folds[:, None] != np.unique(folds)).astype(np.float32)
        without_fold = {name: each.mean(axis=0) for name, each in scorer_of(list(names))(weights).items()}
    measured = {}
    for name, scores in found.items():  # each (seeds, 1 + resamples)
        parts = zip(tasks, np.split(units, starts), strict=True)
        step = max(rare_step(name, task.actual, own, task.multilabel) for task, own in parts) / len(tasks)
        seeds = (scores[:, 0],) if trained.luck else ()
        measured[name] = Estimate(scores.mean(axis=0), len(set(units)), step, seeds, without_fold.get(name))
    return measured


def intervals(trained: Trained, metrics: Sequence[str] | None = None) -> pd.DataFrame:
    """Scores with 95% intervals. `metrics` defaults to all that suit the task."""
    return score_table(estimates(trained, metric_names(metrics, trained.seeds[0][0].multilabel)))


def differences(
    candidates: Mapping[str, Trained], reference: Trained, metrics: Sequence[str] | None = None
) -> pd.DataFrame:
    """Each candidate minus the reference: run, metric, difference, low, high, p_adjusted."""
    documents = [(task.truth, task.patients) for task in reference.seeds[0]]
    for run, trained in candidates.items():
        if any([(task.truth, task.patients) for task in tasks] != documents for tasks in trained.seeds):
            raise InputError(
                f"{run!r} and the reference were scored on different documents, or in a different order. "
                "Compare runs of one study, task and split."
            )
    names = metric_names(metrics, reference.seeds[0][0].multilabel)
    base = estimates(reference, names)
    found = {run: estimates(trained, names) for run, trained in candidates.items()}
    tables = [
        difference_table({run: found[run][name] - base[name] for run in found}).assign(metric=name)
        for name in names
    ]
    # Each table is indexed by its runs' places, so this puts a run's metrics together.
    return pd.concat(tables or [pd.DataFrame()]).sort_index(kind="stable", ignore_index=True)


def score_table(measured: Mapping[str, Estimate]) -> pd.DataFrame:
    rows = [estimate.score_interval() for estimate in measured.values()]
    index = pd.Index(measured, name="metric")
    return pd.DataFrame(rows, index, columns=["value", "low", "high"], dtype=float).reset_index()


def _mean_over_tasks(
    seeds: Sequence[Sequence[Predictions]], starts: np.ndarray, names: list[str]
) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """The tasks' documents stand end to end, from `starts`. A metric's values are (seeds, columns)."""
    scorers = [[scorer(task, names) for task in tasks] for tasks in seeds]

    def score(weights: np.ndarray) -> dict[str, np.ndarray]:
        parts = np.split(weights, starts)
        with np.errstate(invalid="ignore"):
            found = [[each(part) for each, part in zip(own, parts, strict=True)] for own in scorers]
        drawn = np.array([part.any(axis=0) for part in parts])  # a resample may miss all of a task's patients
        means = {}
        for name in names:
            values = np.array([[task[name] for task in tasks] for tasks in found])
            counted = drawn & np.isfinite(values)
            means[name] = ratio(np.where(counted, values, 0).sum(axis=1), counted.sum(axis=1))
        return means

    return score


def _replicates(
    scorer_of: ScorerOf, names: Sequence[str], units: np.ndarray, resamples: int, seed: int
) -> dict[str, np.ndarray]:
    """Each metric on the sample, and then on each resample. `units` numbers each document's patient.

    No resample can change the score of a label with one case, so means over labels take the jackknife.
    """

    def scored(wanted: list[str], chunks: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
        if not wanted:
            return {}
        score = scorer_of(wanted)
        found = [score(np.ones((len(units), 1), dtype=np.float32))]
        if units.any():  # one patient, drawn over and over, would claim certainty
            found += map(score, chunks)
        return {name: np.concatenate([chunk[name] for chunk in found], axis=-1) for name in wanted}

    if not units.size:
        return {name: np.array([np.nan]) for name in names}
    found = scored([name for name in names if name not in OVER_LABELS], _resamples(units, resamples, seed))
    groups = min(units.max() + 1, JACKKNIFE_GROUPS)
    left_out = scored([name for name in names if name in OVER_LABELS], _all_but_one(units, groups, seed))
    for name, values in left_out.items():  # scaled to vary as resamples should
        found[name] = values[..., :1] + (values - values[..., :1]) * (groups - 1) / np.sqrt(groups)
    return {name: found[name] for name in names}


def _resamples(units: np.ndarray, resamples: int, seed: int) -> Iterator[np.ndarray]:
    """Chunks of weights, (documents, resamples): how often each document was drawn."""
    rng = np.random.default_rng(seed)
    count = units.max() + 1
    for start in range(0, resamples, CHUNK):
        size = min(CHUNK, resamples - start)
        times = [np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(size)]
        yield np.array(times, dtype=np.float32).T.take(units, axis=0)


def _all_but_one(units: np.ndarray, groups: int, seed: int) -> Iterator[np.ndarray]:
    """Chunks of weights that leave out each group of patients in turn."""
    group = (np.random.default_rng(seed).permutation(units.max() + 1) % groups)[units]
    for start in range(0, groups, CHUNK):
        yield (group[:, None] != np.arange(start, min(start + CHUNK, groups))).astype(np.float32)


def _numbered(names: Sequence[Any]) -> np.ndarray:
    return np.unique(np.array(list(names), dtype=str), return_inverse=True)[1]
