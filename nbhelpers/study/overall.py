"""One score for a run, the mean over tasks, with intervals from one draw of patients for all of them."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from nbhelpers.analysis.bootstrap import RESAMPLES, numbered, resample
from nbhelpers.analysis.intervals import difference_interval, score_interval
from nbhelpers.analysis.metrics import Scores, metric_names, scorer
from nbhelpers.analysis.predictions import Predictions
from nbhelpers.analysis.ranking import ratio
from nbhelpers.data.corpus import Names, as_names
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.study.run import Run

_COLUMNS = ["n", "value", "low", "high", "difference", "difference_low", "difference_high"]


def mean_scores(
    runs: Iterable[Run], split: str = "test", *, reference: Run, tasks: Names = None
) -> pd.DataFrame:
    """Average each run's accuracy or micro-F1 over tasks, and subtract a reference run's.

    Args:
        runs: Runs of one study.
        split: "test" or "val".
        reference: The run to subtract, on the same resamples.
        tasks: By default the reference's. One with no label in the sample is left out of the mean.

    Returns:
        A row a run, by name: n (patients), value, low, high, difference, difference_low, difference_high.

    Example:
        >>> nb.mean_scores(study.runs, reference=study.train("keywords"))
    """
    runs = list(runs)
    names = as_names(tasks) or reference.tasks
    for run in [reference, *runs]:
        if run.path.parent != reference.path.parent:
            raise InputError(
                f"{run.name} and {reference.name} belong to different studies. Compare within one."
            )
        refuse_unknown(f"task of {run.name}:", names, run.tasks)
    found = {run: _resampled([run.scored(name, split) for name in names]) for run in {reference, *runs}}
    rows = {}
    for run in runs:
        patients, scores = found[run]
        gap = (0, 0, 0) if run == reference else difference_interval(scores - found[reference][1], patients)
        rows[run.name] = (patients, *score_interval(scores, patients), *gap)
    return pd.DataFrame.from_dict(rows, orient="index", columns=_COLUMNS).rename_axis("run")


def _resampled(tasks: Sequence[Predictions]) -> tuple[int, np.ndarray]:
    """The number of patients, and the mean score on the sample and then on each resample."""
    tasks = [task for task in tasks if len(task.truth)]
    patients = [patient for task in tasks for patient in np.asarray(task.patients)]
    starts = np.cumsum([len(task.truth) for task in tasks])[:-1]
    scorers = [scorer(task, metric_names("headline", task.multilabel)) for task in tasks]

    def mean(weights: np.ndarray) -> Scores:
        parts = np.split(weights, starts)
        present = np.array([part.any(axis=0) for part in parts])
        with np.errstate(invalid="ignore"):  # a resample may miss every patient labelled for a task
            values = [
                value for score, part in zip(scorers, parts, strict=True) for value in score(part).values()
            ]
        return {"mean": ratio(np.where(present, values, 0).sum(axis=0), present.sum(axis=0))}

    return len(set(patients)), resample(mean, ["mean"], numbered(patients), RESAMPLES, 0)["mean"]
