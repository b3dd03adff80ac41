"""Which answers a person must check, and the running counts that describe a coded file."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from nbhelpers.analysis.calibration import exact_interval
from nbhelpers.data.files.documents import Document
from nbhelpers.inference.profile import Profile

WHOLE = "(whole report)"
EMPTY, CUT, DOUBTFUL, LOW, AUDIT = REASONS = (
    "empty text",
    "text cut off by Excel",
    "doubtful",
    "low confidence in the whole report",
    "audit sample",
)

# Rules of thumb for medians, wide enough that a month of ordinary reports does not trip them.
LENGTH_RATIO = 2.0
UNKNOWN_RATIO, UNKNOWN_EXTRA = 1.5, 0.02


@dataclass
class Review:
    """The rule, and what it has decided so far. `cutoffs` is None for a task that never met the target."""

    cutoffs: Mapping[str, float | None]
    report_cutoff: float | None
    audit_share: float
    seed: int
    reasons: Counter[str] = field(default_factory=Counter)
    needs_review: int = 0
    documents: int = 0
    # (task or WHOLE, passed, right or None if unlabelled) -> documents
    outcomes: Counter[tuple[str, bool, bool | None]] = field(default_factory=Counter)

    def judge(self, document: Document, answer: Mapping[Any, Any], empty: bool) -> tuple[list[str], str]:
        """From a row of `Model.predict`: the tasks to check, and why the row needs review, or "" if not."""
        confidence = {task: answer[f"{task}_confidence"] for task in self.cutoffs}
        flagged = [task for task, least in self.cutoffs.items() if least is None or confidence[task] < least]
        reason = ""
        if empty or document.cut_off:
            flagged, reason = list(self.cutoffs), EMPTY if empty else CUT
        elif flagged:
            reason = DOUBTFUL
        elif prod(confidence.values()) < (self.report_cutoff or 0):
            reason = LOW

        right = {
            task: None
            if (truth := document.labels.get(task)) is None
            else not empty and truth == answer[task]
            for task in self.cutoffs
        }
        self.outcomes.update((task, task not in flagged, right[task]) for task in self.cutoffs)
        self.outcomes[WHOLE, not reason, None if None in right.values() else all(right.values())] += 1

        if not reason and self._audited(document.id):
            reason = AUDIT
        self.documents += 1
        self.needs_review += bool(reason)
        self.reasons[reason] += 1
        return flagged, f"{reason}: {', '.join(flagged)}" if reason == DOUBTFUL else reason

    def _audited(self, id: str) -> bool:
        # The prefix sets this apart from the split's hash, under which no test document would ever be drawn.
        digest = sha256(f"audit:{self.seed}:{id}".encode()).digest()
        return int.from_bytes(digest[:8]) / 2**64 < self.audit_share

    def fields(self) -> pd.DataFrame:
        """A row for each task and one for whole reports. The audit sample counts as passed."""
        rows = {}
        for name, least in {**self.cutoffs, WHOLE: self.report_cutoff}.items():
            (wrong, right, _), (passed_wrong, passed_right, unscored) = (
                [self.outcomes[name, passed, outcome] for outcome in (False, True, None)]
                for passed in (False, True)
            )
            scored = passed_wrong + passed_right
            labelled = wrong + right + scored
            low, high = exact_interval(passed_right, scored)
            rows[name] = {
                "cutoff": np.nan if least is None else least,
                "passed": scored + unscored,
                "labelled": labelled,
                "accuracy": (right + passed_right) / labelled if labelled else np.nan,
                "passed_labelled": scored,
                "passed_accuracy": passed_right / scored if scored else np.nan,
                "low": low,
                "high": high,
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
