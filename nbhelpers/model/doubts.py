"""Why an answer needs review however confident it is. docs/autocoding.md has the rules and what they cost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nbhelpers.data.copies import text_hashes
from nbhelpers.data.statements import cancer_statements, corrects_itself, tumour_passages
from nbhelpers.model.blanks import BlankDetector
from nbhelpers.model.novelty import NoveltyDetector, WordCounts
from nbhelpers.model.view import View

UNFAMILIAR = "unfamiliar text"
NO_CANCER = "no cancer stated"
AMENDED = "amended or corrected"
TWO_TUMOURS = "may state two tumours or sides"
UNSEEN = "combination unseen in training"
BLANK = "usually left blank for such reports"

# The confidence from which a passage's answer rivals the report's: in the main task, and in any other.
MAIN_RIVAL, RIVAL = 0.7, 0.85

Answers = Mapping[int, np.ndarray]  # by task number, each report's label number
Confidences = Callable[[list[str]], dict[int, np.ndarray]]  # texts -> by single-label task, (texts, labels)


@dataclass(frozen=True, eq=False, repr=False)
class Doubts:
    """What a model keeps of its training reports, to tell when a new one is not like them.

    expects_cancer: nearly all of them stated a cancer.
    amendments_rare: few of them had words of amendment, which notes of other kinds use freely.
    trained: their hashes, and val's.
    """

    novelty: NoveltyDetector = field(default_factory=NoveltyDetector)
    blanks: BlankDetector = field(default_factory=BlankDetector)
    expects_cancer: bool = False
    amendments_rare: bool = False
    trained: np.ndarray = field(default_factory=lambda: text_hashes([]))

    def reasons(
        self, cleaned: Sequence[str], view: View, answers: Answers, coded: list[int], confidences: Confidences
    ) -> dict[int, list[str]]:
        """For each of the `coded` tasks, each report's first reason, or ""."""
        words = WordCounts.of(cleaned, view)
        foreign, unlike_its_class = self.novelty.unfamiliar(words, answers)
        no_cancer = [self.expects_cancer and not cancer_statements(text) for text in cleaned]
        amended = [self.amendments_rare and corrects_itself(text) for text in cleaned]
        unseen = self.novelty.unseen_combination(answers, coded)
        rivalled = _rivalled(cleaned, answers, confidences, self.novelty.task)
        never = np.zeros(len(cleaned), bool)
        reasons = {}
        for task in coded:
            # A second organ puts every answer in doubt. It shows in the main task, which words tell best.
            two_tumours = rivalled.get(task, never) | rivalled.get(self.novelty.task, never)
            signs = [
                (foreign, UNFAMILIAR),
                (np.array(no_cancer, bool), NO_CANCER),
                (np.array(amended, bool), AMENDED),
                (two_tumours, TWO_TUMOURS),
                (unseen, UNSEEN),
                (unlike_its_class, UNFAMILIAR),
                (self.blanks.blank(task, words.present, answers), BLANK),
            ]
            reasons[task] = np.select([sign for sign, _ in signs], [why for _, why in signs], "").tolist()
        return reasons

    def arrays(self) -> dict[str, np.ndarray]:
        """All of it, for a safetensors file."""
        novelty, blanks = self.novelty, self.blanks
        arrays = {
            "numbers": np.array([novelty.shortest, novelty.task, *novelty.limits]),
            "checks": np.array([self.expects_cancer, self.amendments_rare]),
            "trained": self.trained,
        }
        if novelty.affinity is not None:
            arrays["affinity"] = novelty.affinity
        arrays |= {f"unseen-{a}-{b}": each for (a, b), each in novelty.unseen.items()}
        arrays |= {f"words-{task}": each for task, each in blanks.by_words.items()}
        arrays |= {f"blank-{a}-{b}": each for (a, b), each in blanks.by_answer.items()}
        return {name: np.ascontiguousarray(each) for name, each in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        unseen, by_words, by_answer = {}, {}, {}
        for name, each in arrays.items():
            match name.split("-"):
                case ["unseen", a, b]:
                    unseen[int(a), int(b)] = each
                case ["words", task]:
                    by_words[int(task)] = each
                case ["blank", a, b]:
                    by_answer[int(a), int(b)] = each
        shortest, main_task, *limits = arrays["numbers"].tolist()
        novelty = NoveltyDetector(shortest, int(main_task), arrays.get("affinity"), tuple(limits), unseen)
        expects_cancer, amendments_rare = arrays["checks"].tolist()
        blanks = BlankDetector(by_words, by_answer)
        return cls(novelty, blanks, expects_cancer, amendments_rare, arrays["trained"])


def _rivalled(
    cleaned: Sequence[str], answers: Answers, confidences: Confidences, main_task: int
) -> dict[int, np.ndarray]:
    """By task, the reports in which the passage on one tumour gets another answer than the whole does."""
    passages = [tumour_passages(text) for text in cleaned]
    report = np.repeat(np.arange(len(passages)), [len(each) for each in passages])
    if not len(report):
        return {}
    rivalled = {}
    for task, found in confidences(["", *(text for each in passages for text in each)]).items():
        unread = found[0]
        label = found[1:].argmax(axis=1)
        confidence = found[1:].max(axis=1)
        # A passage that is silent on the task gets the commonest label, as an empty text does.
        informed = 1 - confidence <= (1 - unread[label]) / 2
        sure = confidence >= (MAIN_RIVAL if task == main_task else RIVAL)
        rival = (label != answers[task][report]) & sure & informed
        rivalled[task] = np.bincount(report, rival, len(cleaned)) > 0
    return rivalled
