"""Which answers a person must check, and the running counts that describe a coded file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nbhelpers.files.documents import Document
from nbhelpers.model.novelty import Profile
from nbhelpers.registry.audit import Outcome, Tally, all_right, verdicts
from nbhelpers.registry.decide import BY_HAND, DOUBTFUL, LOW, WHOLE, describe

EMPTY, CUT, AUDIT = "empty text", "text cut off by Excel", "audit sample"
REASONS = (EMPTY, CUT, DOUBTFUL, BY_HAND, LOW, AUDIT)

# Rules of thumb for medians, wide enough that a month of ordinary reports does not trip them.
LENGTH_RATIO = 2.0
UNKNOWN_RATIO, UNKNOWN_EXTRA = 1.5, 0.02


class Judgement(NamedTuple):
    """flagged: the tasks to check. reason: why the report needs review, or "". passed: but for the audit."""

    flagged: list[str]
    reason: str
    passed: bool
    audited: bool
    empty: bool
    trained: bool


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
    drawn: int = 0  # into the audit sample
    used: dict[str, set[float | None]] = field(default_factory=lambda: defaultdict(set))
    # By task or WHOLE, against the file's own labels; and apart, those of reports that were trained on.
    outcomes: dict[str, Counter[Outcome]] = field(default_factory=lambda: defaultdict(Counter))
    trained: dict[str, Counter[Outcome]] = field(default_factory=lambda: defaultdict(Counter))

    @property
    def report_target(self) -> float | None:
        """Whole reports are promised something only under a cut-off of their own."""
        return min(self.targets.values()) if self.report_cutoff else None

    def judge(
        self,
        document: Document,
        answer: Mapping[Any, Any],
        empty: bool,
        reasons: Mapping[Any, str],
        trained: bool,
    ) -> Judgement:
        """From a row of `Model.predict`, and one of `review_reasons`."""
        for task in self.targets:
            self.used[task].add(self.cutoff(task, document.facility))
        flagged = [task for task in self.targets if reasons[task]]
        reason = reasons[WHOLE]
        # Drawn from all rows: a field that passes is often in a report that another field sends to review.
        passed = not reason
        audited = self._audited(document.id)
        outcomes = self.trained if trained else self.outcomes
        rights = []
        for task, target in self.targets.items():
            truth = document.labels.get(task)
            rights.append(None if truth is None else not empty and truth == answer[task])
            outcomes[task][Outcome(task not in flagged, audited, target, rights[-1])] += 1
        outcomes[WHOLE][Outcome(passed, audited, self.report_target, all_right(rights))] += 1
        if audited:
            reason = reason or AUDIT
            self.drawn += 1
        elif reason != LOW:
            self.answers_saved += len(self.targets) - len(flagged)
        self.documents += 1
        if reason:
            self.needs_review += 1
        self.reasons[reason] += 1
        return Judgement(flagged, describe(reasons) or reason, passed, audited, empty, trained)

    def check(self) -> pd.DataFrame:
        """Verdicts from the file's own labels. Unless all that passed have one, only the sample is fair."""
        tally: Tally = {}
        for name in [*self.targets, WHOLE]:
            all_labelled = all(each.right is not None for each in self.outcomes[name] if each.passed)
            tally[name,] = Counter()
            for outcome, count in self.outcomes[name].items():
                tally[name,][outcome._replace(sampled=outcome.sampled or all_labelled)] += count
            for outcome, count in self.trained[name].items():
                tally[name,][outcome._replace(sampled=False)] += count
        return verdicts(tally, ["task"])

    def _audited(self, id: str) -> bool:
        # The prefix sets this apart from the split's hash, under which no test document would ever be drawn.
        digest = sha256(f"audit:{self.seed}:{id}".encode()).digest()
        return int.from_bytes(digest[:8]) / 2**64 < self.audit_share

    def fields(self) -> pd.DataFrame:
        """For each task and for whole reports: the strictest cut-off, and counts. The audit sample passed."""
        cutoffs = {
            task: max((each for each in used if each is not None), default=None)
            for task, used in self.used.items()
        }
        rows = {}
        for name, least in {**cutoffs, WHOLE: self.report_cutoff}.items():
            outcomes = (self.outcomes[name] + self.trained[name]).items()
            labelled = sum(count for each, count in outcomes if each.right is not None)
            right = sum(count for each, count in outcomes if each.right)
            rows[name] = {
                "cutoff": np.nan if least is None else least,
                "passed": sum(count for each, count in outcomes if each.passed),
                "labelled": labelled,
                "accuracy": right / labelled if labelled else np.nan,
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
