"""Which answers a person must check, and the running counts that describe a coded file."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.data.splits import draw
from nbhelpers.files.documents import Document
from nbhelpers.files.history import NOT_FINAL, WITHDRAWN
from nbhelpers.files.messages import CORRECTED
from nbhelpers.model import doubts
from nbhelpers.model.model import Model
from nbhelpers.model.novelty import Profile
from nbhelpers.registry.audit import Tally, outcomes_of, verdicts
from nbhelpers.registry.decide import BY_HAND, DOUBTFUL, LOW, WHOLE

EMPTY, CUT, AUDIT = "empty text", "text cut off by Excel", "audit sample"
REASONS = (EMPTY, CUT, DOUBTFUL, BY_HAND, LOW, AUDIT)
# What each reason asks of a coder, for the workbook's sheet `about`.
LOOK_FOR = {
    DOUBTFUL: "The model is not sure enough. Check its answer, and the two that it ranks next.",
    BY_HAND: "The model has not shown the target for this task. Code it yourself.",
    LOW: "Each answer is sure enough, but not all of them together. Check them all.",
    AUDIT: "The report was drawn at random. Code every task without relying on the model's answers.",
    doubts.AMENDED: "Look for an amendment or a withdrawal, often at the end. Code what stands after it.",
    doubts.NO_CANCER: "Check that the pathologist finds a cancer, and that it is not only in the history.",
    doubts.TWO_TUMOURS: "Look for a second primary, in another organ or on the other side.",
    doubts.UNFAMILIAR: "The report is unlike those that the model learnt from. Check that it is whole.",
    doubts.UNSEEN: "These answers never occurred together in training. Check each against the others.",
    doubts.BLANK: "Coders left this task blank for such reports. Check whether it applies.",
    CORRECTED: "Read the sections marked (correction), with their comments. Code what stands after them.",
    WITHDRAWN: "Ask the laboratory whether the report stands, and for which patient.",
    NOT_FINAL: "Wait for the final report, or ask the laboratory for it.",
}
OTHERWISE = "The text may be incomplete or misread, as the reason says. Code from the original report."

# Rules of thumb for medians, wide enough that a month of ordinary reports does not trip them.
LENGTH_RATIO = 2.0
UNKNOWN_RATIO, UNKNOWN_EXTRA = 1.5, 0.02


@dataclass
class Review:
    """What has been decided so far."""

    model: Model
    targets: Mapping[str, float]
    report_cutoff: float | None
    audit_share: float
    seed: int
    reasons: Counter[str] = field(default_factory=Counter)  # of each report; "" if it needs no review
    answers_saved: int = 0
    drawn: int = 0  # into the audit sample
    hospitals: set[str] = field(default_factory=set)
    tally: Tally = field(default_factory=lambda: defaultdict(Counter))  # against the file's own labels

    def judge(
        self, document: Document, answer: Mapping[Any, Any], reasons: Mapping[Any, str], trained: bool
    ) -> dict[str, Any]:
        """What is promised of a report, for its record. From rows of `Model.predict` and `review_reasons`."""
        # Drawn from all rows: a field that passes is often in a report that another field sends to review.
        # The prefix sets this apart from the split's draw, under which no test document would be audited.
        audited = draw(f"audit:{self.seed}:{document.id}") < self.audit_share
        # Whole reports are promised something only under a cut-off of their own.
        report_target = min(self.targets.values()) if self.report_cutoff else None
        promised: dict[str, Any] = {
            "fields": {task: [answer[task], not reasons[task], each] for task, each in self.targets.items()},
            "whole": [not reasons[WHOLE], report_target],
            "audit": audited,
            "trained": trained,
        }
        if audited:
            self.drawn += 1
            promised["draw"] = self.drawn  # so that the audit notices a gap
        elif reasons[WHOLE] != LOW:
            self.answers_saved += sum(not reasons[task] for task in self.targets)
        self.reasons[reasons[WHOLE] or (AUDIT if audited else "")] += 1
        self.hospitals.add(document.facility)
        labels = {task: [label] for task, label in document.labels.items() if label is not None}
        for name, outcome in outcomes_of(promised, labels).items():
            self.tally[name,][outcome] += 1
        return promised

    def cutoffs(self, task: str) -> set[float | None]:
        """Those of the hospitals met so far; None where the target was never shown."""
        return {self.model.cutoff(task, self.targets[task], each or None) for each in self.hospitals}

    def check(self) -> pd.DataFrame:
        """Verdicts from the file's own labels. Unless all that passed have one, only the sample is fair."""
        tally: Tally = {}
        for name, outcomes in self.tally.items():
            fair = all(each.right is not None for each in outcomes if each.passed and not each.trained)
            tally[name] = Counter(each._replace(sampled=each.sampled or fair) for each in outcomes.elements())
        return verdicts(tally, ["task"], Counter())

    def fields(self) -> pd.DataFrame:
        """For each task and for whole reports: the strictest cut-off, and counts. The audit sample passed."""
        cutoffs = {task: max(self.cutoffs(task), key=lambda each: each or 0) for task in self.targets}
        rows = {}
        for name, least in {**cutoffs, WHOLE: self.report_cutoff}.items():
            outcomes = list(self.tally[name,].elements())
            right = [each.right for each in outcomes if each.right is not None]
            rows[name] = {
                "cutoff": np.nan if least is None else least,
                "passed": sum(each.passed for each in outcomes),
                "labelled": len(right),
                "accuracy": np.mean(right) if right else np.nan,
            }
        return pd.DataFrame.from_dict(rows, orient="index")


def drift(usual: Profile, found: Profile) -> list[str]:
    """A sentence for each way in which new reports differ from those that set the cut-offs."""
    differences = []
    if not usual.words / LENGTH_RATIO <= found.words <= usual.words * LENGTH_RATIO:
        differences.append(f"Their median length is {found.words:,.0f} words, against {usual.words:,.0f}.")
    if found.unknown_share > usual.unknown_share * UNKNOWN_RATIO + UNKNOWN_EXTRA:
        differences.append(
            f"In the median report {found.unknown_share:.1%} of words are unknown, "
            f"against {usual.unknown_share:.1%}."
        )
    opening = "These reports look unlike those the model was checked on, so its cut-offs may not hold."
    return [f"{opening} {difference}" for difference in differences]
