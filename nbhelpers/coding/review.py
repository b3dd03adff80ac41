"""Which answers a person must check, and the running counts that describe a coded file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nbhelpers.analysis.calibration import exact_interval
from nbhelpers.coding.decide import BY_HAND, DOUBTFUL, LOW, WHOLE, describe
from nbhelpers.data.files.documents import Document
from nbhelpers.inference.profile import Profile

EMPTY, CUT, AUDIT = "empty text", "text cut off by Excel", "audit sample"
REASONS = (EMPTY, CUT, DOUBTFUL, BY_HAND, LOW, AUDIT)

# Rules of thumb for medians, wide enough that a month of ordinary reports does not trip them.
LENGTH_RATIO = 2.0
UNKNOWN_RATIO, UNKNOWN_EXTRA = 1.5, 0.02


MET, BROKEN, UNSURE = "met", "falls short", "cannot be told"


def verdict(right: int, checked: int, target: float, *, passed: int) -> dict[str, Any]:
    """Whether a fair sample of the answers that passed shows that they meet a target, which may be NaN."""
    low, high = exact_interval(right, checked)
    words = MET if low >= target else BROKEN if high < target else UNSURE
    if not checked:
        words = "unchecked" if passed else "all by hand"
    elif np.isnan(target):
        words = "no target"
    accuracy = right / checked if checked else np.nan
    return {
        "checked": checked,
        "accuracy": accuracy,
        "low": low,
        "high": high,
        "target": target,
        "verdict": words,
    }


class Judgement(NamedTuple):
    """flagged: the tasks to check. reason: why the report needs review, or "". passed: but for the audit."""

    flagged: list[str]
    reason: str
    passed: bool
    audited: bool
    empty: bool


@dataclass
class Review:
    """What has been decided so far.

    `cutoff` takes a task and a hospital, and gives None where the target was never shown.
    """

    targets: Mapping[str, float]
    cutoff: Callable[[str, str], float | None]
    report_cutoff: float | None
    audit_share: float
    seed: int
    reasons: Counter[str] = field(default_factory=Counter)
    needs_review: int = 0
    documents: int = 0
    answers_saved: int = 0
    used: dict[str, set[float | None]] = field(default_factory=lambda: defaultdict(set))
    # (task or WHOLE, passed, right or None if unlabelled) -> documents; of all, and of the audit sample
    outcomes: Counter[tuple[str, bool, bool | None]] = field(default_factory=Counter)
    sample: Counter[tuple[str, bool, bool | None]] = field(default_factory=Counter)

    @property
    def report_target(self) -> float | None:
        """Whole reports are promised something only under a cut-off of their own."""
        return min(self.targets.values()) if self.report_cutoff else None

    def judge(
        self, document: Document, answer: Mapping[Any, Any], empty: bool, reasons: Mapping[Any, str]
    ) -> Judgement:
        """From a row of `Model.predict`, and one of `review_reasons`."""
        for task in self.targets:
            self.used[task].add(self.cutoff(task, document.facility))
        flagged, reason = [task for task in self.targets if reasons[task]], reasons[WHOLE]
        right = {
            task: None
            if (truth := document.labels.get(task)) is None
            else not empty and truth == answer[task]
            for task in self.targets
        }
        outcomes = [(task, task not in flagged, right[task]) for task in self.targets]
        outcomes.append((WHOLE, not reason, None if None in right.values() else all(right.values())))
        self.outcomes.update(outcomes)
        # Drawn from all rows: a field that passes is often in a report that another field sends to review.
        passed, audited = not reason, self._audited(document.id)
        if audited:
            self.sample.update(outcomes)
            reason = reason or AUDIT
        elif reason != LOW:
            self.answers_saved += len(self.targets) - len(flagged)
        self.documents += 1
        self.needs_review += bool(reason)
        self.reasons[reason] += 1
        return Judgement(flagged, describe(reasons) or reason, passed, audited, empty)

    def check(self) -> pd.DataFrame:
        """Verdicts from the file's own labels. Unless all that passed have one, only the sample is fair."""
        rows = {}
        for name, target in {**self.targets, WHOLE: self.report_target or np.nan}.items():
            counts = self.sample if self.outcomes[name, True, None] else self.outcomes
            right, wrong = counts[name, True, True], counts[name, True, False]
            passed = sum(self.outcomes[name, True, outcome] for outcome in (False, True, None))
            rows[name] = verdict(right, right + wrong, target, passed=passed)
        return pd.DataFrame.from_dict(rows, orient="index")

    def _audited(self, id: str) -> bool:
        # The prefix sets this apart from the split's hash, under which no test document would ever be drawn.
        digest = sha256(f"audit:{self.seed}:{id}".encode()).digest()
        return int.from_bytes(digest[:8]) / 2**64 < self.audit_share

    def fields(self) -> pd.DataFrame:
        """A row for each task and one for whole reports. The audit sample counts as passed."""
        rows = {}
        strictest = {
            task: max((c for c in used if c is not None), default=None) for task, used in self.used.items()
        }
        for name, least in {**strictest, WHOLE: self.report_cutoff}.items():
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
