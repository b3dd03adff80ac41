"""The one rule for passing: which answers stand without a person's look, and why the others do not."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from nbhelpers.model.model import Model

WHOLE = "(whole report)"
BY_HAND, DOUBTFUL, LOW = "always by hand", "doubtful", "low confidence in the whole report"


def review_reasons(
    model: Model,
    answers: pd.DataFrame,
    doubts: pd.DataFrame,
    targets: Mapping[str, float],
    *,
    facilities: Sequence[object] | None = None,
    report_cutoff: float | None = None,
) -> pd.DataFrame:
    """Say why each answer needs review. An answer without a reason passes.

    It passes if the model has no doubt about it, and its confidence reaches the cut-off of its hospital.

    Args:
        model: The model that answered.
        answers: A row a report, as `model.predict` or `run.predictions` gives it.
        doubts: For the same reports in the same order, what `model.doubts_by_task` gives.
        targets: The accuracy asked of each task that is being coded.
        facilities: Each report's hospital. Without it, every hospital counts as new.
        report_cutoff: What the product of a report's confidences must reach, if anything.

    Returns:
        A reason or "" for each report: a column a task, and "(whole report)" with the gravest of them.

    Example:
        >>> texts = ["Left breast: invasive ductal carcinoma."]
        >>> doubts = model.doubts_by_task(*model.read(texts))
        >>> passed = nb.review_reasons(model, model.predict(texts), doubts, {"site": 0.97}) == ""
    """
    hospitals = [None] * len(answers) if facilities is None else list(facilities)
    reasons = pd.DataFrame(index=answers.index)
    product = np.ones(len(answers))
    for task, target in targets.items():
        by_hospital = {hospital: model.cutoff(task, target, hospital) for hospital in set(hospitals)}
        cutoffs = np.array([by_hospital[hospital] for hospital in hospitals], float)  # None becomes NaN
        confidence, doubt = answers[f"{task}_confidence"].to_numpy(), doubts[task].to_numpy(object)
        cases = [doubt != "", np.isnan(cutoffs), ~(confidence >= cutoffs)]
        reasons[task] = np.select(cases, [doubt, BY_HAND, DOUBTFUL], "")
        product *= confidence
    gravest = [min(row, key=gravity) for row in reasons.to_numpy(object)]
    low = np.where(product < (report_cutoff or 0), LOW, "")
    reasons[WHOLE] = [reason or fallback for reason, fallback in zip(gravest, low.tolist(), strict=True)]
    return reasons


def gravity(reason: str) -> int:
    """For sorting: a doubt about the text comes first, since it tells the coder most."""
    return {DOUBTFUL: 1, BY_HAND: 2, "": 3}.get(reason, 0)


def describe(reasons: Mapping[str, str]) -> str:
    """A row of `review_reasons` for a coder, as "doubtful: site; always by hand: grade"."""
    by_task = {task: reason for task, reason in reasons.items() if task != WHOLE}
    whole = reasons[WHOLE]
    if not any(by_task.values()):
        return whole
    if set(by_task.values()) == {whole} and whole not in (DOUBTFUL, BY_HAND):
        return whole
    parts = []
    for reason in sorted(dict.fromkeys(filter(None, by_task.values())), key=gravity):
        parts.append(f"{reason}: {', '.join(task for task in by_task if by_task[task] == reason)}")
    return "; ".join(parts)
