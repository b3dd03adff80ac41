"""One score for a run, the mean over tasks, with intervals from one draw of patients for all of them."""

from collections.abc import Iterable

import pandas as pd

from nbhelpers.analysis.bootstrap import Trained, estimates
from nbhelpers.data.corpus import Names, as_names
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.study.run import Run

_COLUMNS = ["n", "value", "low", "high", "difference", "difference_low", "difference_high"]


def mean_scores(
    runs: Iterable[Run], split: str = "test", *, reference: Run, tasks: Names = None
) -> pd.DataFrame:
    """Average each run's accuracy or micro-F1 over tasks, and subtract a reference run's.

    The intervals are about these trained models, and leave out the luck of training.

    Args:
        runs: Runs of one study.
        split: "test" or "val".
        reference: The run to subtract, on the same resamples.
        tasks: By default the reference's. One with no label in the sample is left out of the mean.

    Returns:
        A row a run, by name: n (patients), value, low, high, difference, difference_low, difference_high.

    Example:
        >>> table = nb.mean_scores([run], reference=run)
    """
    runs = list(runs)
    names = as_names(tasks) or reference.tasks
    found = {}
    for run in {reference, *runs}:
        if run.path.parent != reference.path.parent:
            raise InputError(
                f"{run.name} and {reference.name} belong to different studies. Compare within one."
            )
        refuse_unknown(f"task of {run.name}:", names, run.tasks)
        # With one label a document, micro-F1 is accuracy.
        found[run] = estimates(Trained([[run.scored(name, split) for name in names]]), ["micro_f1"])[
            "micro_f1"
        ]
    rows = {}
    for run in runs:
        gap = (0, 0, 0) if run == reference else (found[run] - found[reference]).difference_interval()
        rows[run.name] = (found[run].patients, *found[run].score_interval(), *gap)
    return pd.DataFrame.from_dict(rows, orient="index", columns=_COLUMNS).rename_axis("run")
