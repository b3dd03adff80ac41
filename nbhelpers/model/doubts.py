"""Why an answer needs review however confident it is. docs/autocoding.md has the rules and what they cost."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse, special

from nbhelpers.data.copies import text_hashes
from nbhelpers.data.statements import Statements
from nbhelpers.model.novelty import LabelNumbers, NoveltyDetector, WordCounts

UNFAMILIAR = "unfamiliar text"
NO_CANCER = "no cancer stated"
AMENDED = "amended or corrected"
TWO_TUMOURS = "may state two tumours or sides"
UNSEEN = "combination unseen in training"
BLANK = "usually left blank for such reports"

# The confidence from which a passage's answer rivals the report's: in the main task, and in any other.
MAIN_RIVAL, RIVAL = 0.7, 0.85
SECONDED_RIVAL = 0.6  # in the main task, for another task whose answer to that passage differs too
FEWEST_BLANKS = 10  # training reports without a task's label, and as many with it
MOST_FLAGGED = 0.02  # of val's labelled reports
LEAST_CAUGHT = 0.2  # of val's blank ones; with fewer, blanks fall at random

Confidences = Callable[[list[str]], dict[int, np.ndarray]]  # texts -> by single-label task, (texts, labels)


@dataclass(frozen=True, eq=False, repr=False)
class Doubts:
    """What a model keeps of its training reports, to tell when a new one is not like them.

    blank_words: by task number, what `blank_weights` gave. A sum under zero means blank.
    blank_beside: for a task and another, the other's labels beside which the task is mostly blank.
    expects_cancer: nearly all of them named a cancer. Amendments are then looked for too.
    amendments_rare: few of them had words of amendment, which notes of other kinds use freely.
    trained: their hashes, and val's.
    """

    novelty: NoveltyDetector = field(default_factory=NoveltyDetector)
    expects_cancer: bool = False
    amendments_rare: bool = False
    trained: np.ndarray = field(default_factory=lambda: text_hashes([]))
    blank_words: dict[int, np.ndarray] = field(default_factory=dict)
    blank_beside: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    def reasons(
        self, words: WordCounts, answers: LabelNumbers, coded: list[int], confidences: Confidences
    ) -> dict[int, list[str]]:
        """For each of the `coded` tasks, each report's first reason, or ""."""
        reports = list(map(Statements, words.texts))
        foreign, unlike_its_class = self.novelty.unfamiliar(words, answers)
        no_cancer = np.array([self.expects_cancer and not each.finds_cancer() for each in reports], bool)
        amendments_count = self.expects_cancer or self.amendments_rare
        amended = np.array([amendments_count and each.is_amended() for each in reports], bool)
        unseen = self.novelty.unseen_combination(answers, coded)
        said_so = np.array([each.speaks_of_second_tumour() for each in reports], bool)
        held = foreign | no_cancer | amended | said_so
        passages = [[] if skip else each.tumour_passages() for each, skip in zip(reports, held, strict=True)]
        rivalled = _rivalled(passages, answers, confidences, self.novelty.task)
        reasons = {}
        for task in coded:
            blank = np.zeros(len(reports), bool)
            if task in self.blank_words:
                blank |= words.present @ self.blank_words[task][:-1] + self.blank_words[task][-1] < 0
            for (own, other), mostly_blank in self.blank_beside.items():
                if own == task:
                    blank |= mostly_blank[answers[other]]
            signs = [
                (foreign, UNFAMILIAR),
                (amended, AMENDED),
                (no_cancer, NO_CANCER),
                (said_so | rivalled[task], TWO_TUMOURS),
                (unseen, UNSEEN),
                (unlike_its_class, UNFAMILIAR),
                (blank, BLANK),
            ]
            reasons[task] = np.select([sign for sign, _ in signs], [why for _, why in signs], "").tolist()
        return reasons

    def arrays(self) -> dict[str, np.ndarray]:
        """All of it, for a safetensors file."""
        novelty = self.novelty
        arrays = {
            "numbers": np.array([novelty.shortest, novelty.task, *novelty.limits]),
            "checks": np.array([self.expects_cancer, self.amendments_rare]),
            "trained": self.trained,
        }
        if novelty.affinity is not None:
            arrays["affinity"] = novelty.affinity
        arrays |= {f"unseen-{a}-{b}": each for (a, b), each in novelty.unseen.items()}
        arrays |= {f"words-{task}": each for task, each in self.blank_words.items()}
        arrays |= {f"blank-{a}-{b}": each for (a, b), each in self.blank_beside.items()}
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
        return cls(novelty, expects_cancer, amendments_rare, arrays["trained"], by_words, by_answer)


def _rivalled(
    passages: list[list[str]], answers: LabelNumbers, confidences: Confidences, main_task: int
) -> dict[int, np.ndarray]:
    """By task, the reports in which the passage on one tumour gets another answer than the whole does."""
    report = np.repeat(np.arange(len(passages)), [len(each) for each in passages])
    # By task, each passage's confidence in another answer than its report's; 0 if it has none.
    dissent = dict.fromkeys([main_task, *answers], np.zeros(len(report)))
    for task, found in confidences(["", *(text for each in passages for text in each)]).items():
        unread, label, confidence = found[0], found[1:].argmax(axis=1), found[1:].max(axis=1)
        # A passage that is silent on the task gets the commonest label, as an empty text does.
        informed = 1 - confidence <= (1 - unread[label]) / 2
        dissent[task] = np.where(informed & (label != answers[task][report]), confidence, 0)
    # A second organ puts every answer in doubt. It shows in the main task, which words tell best.
    main = dissent[main_task]
    rivalled = {}
    for task, own in dissent.items():
        rival = (main >= MAIN_RIVAL) | (own >= RIVAL) | ((main >= SECONDED_RIVAL) & (own > 0))
        rivalled[task] = np.bincount(report, rival, len(passages)) > 0
    return rivalled


def blank_weights(
    train: sparse.csr_array, train_labelled: np.ndarray, val: sparse.csr_array, val_labelled: np.ndarray
) -> np.ndarray | None:
    """Logistic regression from words to whether a task has a label; None if the words do not tell.

    A model never learnt from reports like a colon's, whose side is blank, and no cut-off was set on them.
    """
    if min(train_labelled.sum(), (~train_labelled).sum()) < FEWEST_BLANKS or not train.nnz:
        return None
    if val_labelled.all() or not val_labelled.any():
        return None
    from sklearn.linear_model import LogisticRegression

    regression = LogisticRegression(C=0.1, max_iter=500).fit(train, train_labelled)
    chance = regression.predict_proba(val)[:, 1]
    # Against the usual labelled report, since a corpus may be only partly labelled.
    limit = min(np.median(chance[val_labelled]) / 2, np.quantile(chance[val_labelled], MOST_FLAGGED))
    if np.mean(chance[~val_labelled] < limit) < LEAST_CAUGHT:
        return None
    return np.append(regression.coef_[0], regression.intercept_[0] - special.logit(limit)).astype(np.float32)
