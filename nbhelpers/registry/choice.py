"""How a run's answers would fare in a registry: the tables of notebook 14, in a manager's words."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from nbhelpers.analysis.bootstrap import bootstrap_scores
from nbhelpers.analysis.calibration import TARGETS, cutoff
from nbhelpers.data.corpus import label_set
from nbhelpers.registry.decide import BY_HAND, WHOLE, review_reasons
from nbhelpers.study.model_folder import load_model
from nbhelpers.study.run import Run
from nbhelpers.study.study import Study

__all__ = ["Evaluation", "percent"]

USUAL_TARGETS = (0.90, 0.95, 0.97)
SMALL_HOSPITAL = 10  # reports


def percent(share: float, form: str = ".0%") -> str:
    """Write a share for a manager.

    Args:
        share: From 0 to 1, or NaN.
        form: How to format it.

    Returns:
        A percentage, or a dash for NaN.

    Example:
        >>> choice.percent(0.971)
        '97%'
    """
    return "–" if pd.isna(share) else f"{share:{form}}"


class Evaluation:
    """A run's answers on one split, beside the truth. They pass by `review_reasons`, as new reports do.

    Args:
        study: The run's study.
        run: A run that has a model.
        targets: The accuracy asked of each task that is to be coded.
        split: "val" or "test".

    Attributes:
        model: The run's model.
        confidence: A row a report and a column a task.
        right: The same shape: 1, 0, or NaN where the report has no label.
        passed: The same shape: whether the answer passes at `targets`.
        by_hand: The tasks that have no cut-off at their target.

    Example:
        >>> choice.Evaluation(study, run, {"site": 0.97}, "test").by_target()
    """

    def __init__(self, study: Study, run: Run, targets: Mapping[str, float], split: str) -> None:
        self.study = study
        self.run = run
        self.targets = dict(targets)
        self.model = load_model(run.path)
        documents = study.documents
        self.tasks = list(targets)
        hospital = pd.Series("" if study.facilities is None else study.facilities, documents.index)
        in_split = documents["split"] == split
        self.patients = documents["patient"][in_split].to_numpy()
        self.hospitals = hospital[in_split].tolist()
        in_training = hospital[(documents["split"] == "train") & (hospital != "")]
        self.known_hospital = in_training.mode().get(0)

        self.answers = run.predictions(split)
        cleaned = [self.model.view.read(text).cleaned for text in documents["text"][in_split]]
        probabilities = {task: run.probabilities(task, split).to_numpy() for task in run.tasks}
        self.doubts = self.model.doubts_by_task(cleaned, probabilities, self.tasks)
        self.confidence = pd.DataFrame({task: self.answers[f"{task}_confidence"] for task in targets})
        self.right = pd.DataFrame(np.nan, self.answers.index, self.tasks)
        for task in targets:
            truth = self.answers[f"{task}_truth"].dropna()
            pairs = zip(self.answers[task][truth.index], truth, strict=True)
            self.right.loc[truth.index, task] = [float(label_set(a) == label_set(b)) for a, b in pairs]
        self.passed = self.reasons()[self.tasks] == ""
        self.by_hand = [task for task, target in targets.items() if self._cutoff(task, target) is None]

    def reasons(self, target: float | None = None, report_cutoff: float | None = None) -> pd.DataFrame:
        """What `review_reasons` gives for these reports: with one target for all tasks, or else their own."""
        targets = dict.fromkeys(self.tasks, target) if target else self.targets
        options: dict[str, Any] = {"facilities": self.hospitals, "report_cutoff": report_cutoff}
        return review_reasons(self.model, self.answers, self.doubts, targets, **options)

    def main_reason(self) -> str:
        """The commonest reason for which an answer does not pass."""
        return _commonest(self.reasons()[self.tasks].stack())

    def by_target(self) -> pd.DataFrame:
        """What passes in each task, at the usual targets and at its own."""
        rows = {}
        for task, own in self.targets.items():
            for target in sorted({*USUAL_TARGETS, own}):
                sure = {"how sure it must be": _written(self._cutoff(task, target))}
                rows[task, percent(target)] = sure | self._outcome(
                    self.right[task], self.reasons(target)[task]
                )
        return pd.DataFrame.from_dict(rows, "index").rename_axis(["task", "target"])

    def needs(self, task: str) -> dict[str, Any]:
        """A rough guess at how many more labelled reports would show a task's target. Ask it of val."""
        right = self.right[task][self.confidence[task].sort_values(ascending=False).index].dropna()
        accuracy = right.head(math.ceil(len(right) / 2)).mean()
        labelled = self.study.documents.dropna(subset=task)
        held_out = (labelled["split"] != "test").sum() if self.run.model == "autocoder" else len(right)
        more = "too few to tell"
        if len(right):
            sizes = np.arange(10, 100_000, 10)
            enough = sizes[bdtr(np.ceil(sizes * (1 - accuracy)), sizes, 1 - self.targets[task]) <= 0.025]
            more = "more will not do"
            if len(enough):
                lacking = len(labelled) * (2 * enough[0] / held_out - 1)
                more = f"about {100 * math.ceil(lacking / 100):,}" if lacking > 0 else "too close to tell"
        met = [target for target in TARGETS if self._cutoff(task, target) is not None]
        return {
            "coded reports now": len(labelled),
            "right among the surer half": percent(accuracy, ".1%"),
            "more coded reports needed": more,
            "highest target met now": percent(max(met)) if met else "none",
        }

    def new_hospitals(self) -> pd.DataFrame:
        """Each task's cut-off for a known hospital and for a new one, and what each lets pass."""
        passed_if_new = review_reasons(self.model, self.answers, self.doubts, self.targets) == ""
        rows = {
            task: {
                "known hospital": _written(self._cutoff(task, target)),
                "new hospital": _written(self.model.cutoff(task, target)),
                "passed, with a known code or not": percent(self.passed[task].mean()),
                "if all hospitals were new": percent(passed_if_new[task].mean()),
            }
            for task, target in self.targets.items()
        }
        return pd.DataFrame.from_dict(rows, "index")

    def by_hospital(self) -> pd.DataFrame:
        """What passes in each hospital, over all tasks."""
        names = pd.Series(self.hospitals).replace("", "(not named)")
        names = names.where(names.map(names.value_counts()) >= SMALL_HOSPITAL, "(the small ones)")
        reasons = self.reasons()[self.tasks]
        rows = {}
        for name, right in self.right.groupby(names):
            answers: Any = right.stack()
            rows[name] = {"reports": len(right), "right among all": percent(answers.mean(), ".1%")}
            rows[name] |= self._outcome(answers, reasons.loc[right.index].stack())
        table = pd.DataFrame.from_dict(rows, "index").drop(columns="passed, code unknown")
        return table.sort_values("reports", ascending=False)

    def report_cutoff(self, target: float | None = None) -> float | None:
        """The product of confidences from which whole reports show the (lowest) target. Ask it of val."""
        right = self.right.prod(axis=1, skipna=False)
        scored = (right.notna() & (self.reasons(target)[WHOLE] == "")).to_numpy()
        confidence = self.confidence.prod(axis=1)[scored]
        lowest = target or min(self.targets.values())
        found = cutoff(confidence, right[scored], target=lowest, groups=self.patients[scored])
        return found and math.floor(found * 1e6) / 1e6  # as printed, so that it can be typed into 15_predict

    def whole_reports(self, val: "Evaluation") -> pd.DataFrame:
        """What passes in every task, under each of the two rules. `val` sets the stricter one's cut-off."""
        own = set(self.targets.values())
        levels: dict[str, float | None] = {percent(target): target for target in USUAL_TARGETS}
        levels[percent(min(own)) if len(own) == 1 else "as asked"] = None
        right = self.right.prod(axis=1, skipna=False)
        usual = {}
        stricter = {}
        for name, target in sorted(levels.items()):
            usual["every task passes", name] = self._outcome(right, self.reasons(target)[WHOLE])
            least = val.report_cutoff(target)
            reasons = self.reasons(target, report_cutoff=least)[WHOLE]
            if least is None:
                reasons = reasons.replace("", "target not shown for whole reports")
            stricter["and the report too", name] = self._outcome(right, reasons)
        return pd.DataFrame.from_dict(usual | stricter, "index").rename_axis(["rule", "target"])

    def _cutoff(self, task: str, target: float) -> float | None:
        return self.model.cutoff(task, target, self.known_hospital)

    def _outcome(self, right: pd.Series, reasons: Any) -> dict[str, Any]:
        labelled = right.notna()
        passed = reasons == ""
        scored = right[passed & labelled]
        groups = self.patients[scored.index.get_level_values(0)]
        accuracy = bootstrap_scores(np.ones(len(scored)), scored, groups=groups).iloc[0]
        written = percent(accuracy["value"], ".1%")
        if pd.notna(accuracy["low"]):
            written += f" ({accuracy['low']:.1%}\xa0to\xa0{accuracy['high']:.1%})"
        return {
            "with a known code": labelled.sum(),
            "passed": len(scored),
            "share": percent(passed[labelled].mean()),
            "right among those": written,
            "passed, code unknown": (passed & ~labelled).sum(),
            "main reason for review": _commonest(reasons),
        }


def _commonest(reasons: Any) -> str:
    reason = reasons[reasons != ""].mode().get(0, "–")
    return "target not shown: always by hand" if reason == BY_HAND else reason


def _written(cutoff: float | None) -> str:
    return BY_HAND if cutoff is None else f"{cutoff:.2%}"
