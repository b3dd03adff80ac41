"""A trained model: raw text in, labels out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pandas as pd

from nbhelpers.analysis.calibration import TARGETS, Calibration
from nbhelpers.data.copies import text_hashes, word_hash
from nbhelpers.data.corpus import MAX_CHARACTERS
from nbhelpers.errors import InputError, refuse_unknown
from nbhelpers.model.classifier import Classifier, Question
from nbhelpers.model.doubts import Doubts
from nbhelpers.model.explanation import Explanation, explanation
from nbhelpers.model.novelty import Profile, WordCounts
from nbhelpers.model.task import Task
from nbhelpers.model.tokens import LAYERED
from nbhelpers.model.view import PreparedText, View

Texts = Iterable[str] | str

SYNTHETIC = "This model was trained on synthetic reports. Its codes are not fit for real patients."
UNCERTIFIED = (
    "This model passes no answer, since the way that its cut-offs were set certified a target too readily. "
    "For valid ones, run 14_model_choice on its study or call run.recalibrate(), and export to a new folder."
)
ROUNDED = (
    "This model predicts in {}, and its cut-offs were set without that rounding. A few close answers can "
    "differ from the exact model's, so have the audit sample checked."
)


def facility_key(facility: object) -> str:
    """A hospital's name or number as a model keeps it; empty if there is none."""
    if pd.isna(cast(Any, facility)):
        return ""
    if isinstance(facility, float) and facility.is_integer():  # a column with blanks holds 12 as 12.0
        facility = int(facility)
    name = " ".join(str(facility).casefold().split())
    return word_hash(name) if name else ""


@dataclass(eq=False, repr=False)
class Model:
    """A trained model: raw text in, labels out. Made by `nb.load_model`.

    Attributes:
        name, id: Its kind, and what tells it from any other trained model.
        tasks: Each task's kind, "single" or "multi".
        methods: The ways to explain it, its natural one first.
        synthetic: Whether it was trained on synthetic reports.
        notices: Sentences that its users must see.
        precision: "int8" or "bfloat16", if that was asked for and is in use.
    """

    name: str
    id: str
    family: str
    view: View
    classifier: Classifier
    specs: dict[str, Task]
    calibrations: dict[str, Calibration]
    profile: Profile
    doubt_rules: Doubts = field(default_factory=Doubts)
    facilities: list[str] = field(default_factory=list)  # the known ones, as `facility_key` gives them
    uncertified: bool = False  # its stored cut-offs were not valid, and are withheld
    synthetic: bool = False
    precision: str | None = None

    @property
    def notices(self) -> list[str]:
        """What anyone who relies on its codes must be told."""
        notices = [SYNTHETIC] if self.synthetic else []
        if self.uncertified:
            notices.append(UNCERTIFIED)
        if self.precision:
            notices.append(ROUNDED.format(self.precision))
        return notices

    @property
    def tasks(self) -> dict[str, str]:
        return {name: "multi" if task.multilabel else "single" for name, task in self.specs.items()}

    @property
    def methods(self) -> tuple[str, ...]:
        return self.classifier.methods

    def __repr__(self) -> str:
        return f"Model({self.id!r}, tasks={self.tasks})"

    def lower(self, precision: str) -> str:
        """Predict in `precision` from now on, or say why not."""
        reason = self.classifier.lower(precision)
        self.precision = None if reason else precision
        return reason

    def predict_proba(self, texts: Texts) -> dict[str, pd.DataFrame]:
        """Give every label's probability.

        Args:
            texts: Raw texts, which the model cleans. A Series or dict keeps its index.

        Returns:
            For each task, a row a text and a column a label.

        Example:
            >>> table = model.predict_proba(["Left breast: ductal carcinoma."])["site"]
        """
        raw, index = _listed(texts)
        _, found = self.read(raw)
        return {name: pd.DataFrame(found[name], index, task.labels) for name, task in self.specs.items()}

    def predict(self, texts: Texts) -> pd.DataFrame:
        """Give each task's answer, and the calibrated chance that it is right.

        Args:
            texts: Raw texts, which the model cleans. A Series or dict keeps its index.

        Returns:
            A row a text: <task> and <task>_confidence. An empty text gets no label and a confidence of 0.

        Example:
            >>> answers = model.predict(["Left breast: ductal carcinoma."])
        """
        raw, index = _listed(texts)
        return self.answers(*self.read(raw), index)

    def answers(self, cleaned: Sequence[str], found: dict[str, np.ndarray], index: pd.Index) -> pd.DataFrame:
        """What `predict` gives, from what `read` gave."""
        is_empty = np.array([not text for text in cleaned], bool)
        columns: dict[str, Any] = {}
        for name, task in self.specs.items():
            labels = task.decide(found[name])
            for row in np.flatnonzero(is_empty):
                labels[row] = [] if task.multilabel else None
            confidence = self.calibrations[name](task.certainty(found[name]))
            columns[name] = labels
            columns[f"{name}_confidence"] = np.where(is_empty, 0.0, confidence)
        return pd.DataFrame(columns, index)

    def explain(
        self,
        text: str,
        *,
        task: str | None = None,
        label: str | None = None,
        method: str | None = None,
        layer: int | None = None,
    ) -> Explanation:
        """Weigh each word's part in a label.

        Args:
            text: One raw text.
            task: Needed if the model has several.
            label: By default the likeliest.
            method: One of `methods`; by default the first. docs/methods.md describes them.
            layer: For "self-attention", "product" and "rollout": from 1, and by default the last.

        Returns:
            An `Explanation`, which displays as a heat map. It holds the text.

        Example:
            >>> explanation = model.explain("Left breast: ductal carcinoma.", task="site")
        """
        if task is None and len(self.tasks) > 1:
            raise InputError(f"This model has several tasks. Give task= one of: {', '.join(self.tasks)}.")
        task = next(iter(self.tasks)) if task is None else task
        method = self.methods[0] if method is None else method
        refuse_unknown("task", [task], list(self.tasks))
        labels = self.specs[task].labels
        refuse_unknown("label", [] if label is None else [label], labels)
        if method not in self.methods:
            raise InputError(f"{self.name} has no method {method!r}. Choose from: {', '.join(self.methods)}.")
        if layer is not None:
            if method not in LAYERED:
                raise InputError(f"Method {method!r} takes no layer. Only these do: {', '.join(LAYERED)}.")
            if isinstance(layer, bool) or layer not in self.classifier.layers:
                raise InputError(
                    f"The layer is {layer!r}. Give a whole number from 1 to {len(self.classifier.layers)}."
                )
            layer = int(layer)
        _refuse_long([text])
        question = Question(self.specs[task], None if label is None else labels.index(label), method, layer)
        found = self.classifier.attribute(self.view.read(text), question)
        return explanation(self.name, question, text, found)

    def cutoff(self, task: str, target: float = 0.97, facility: object = None) -> float | None:
        """Give the confidence from which held-out answers showed a target accuracy.

        Args:
            task: Its name.
            target: A whole percentage from 0.50 to 0.99.
            facility: The report's hospital. Any but a known one gets the stricter cut-off, if there are two.

        Returns:
            The cut-off, or None if the target was never shown.

        Example:
            >>> least = model.cutoff("site", target=0.95)
        """
        refuse_unknown("task", [task], self.specs)
        if target not in TARGETS:
            raise InputError(f"The target accuracy is {target}. Give a whole percentage from 0.50 to 0.99.")
        calibration = self.calibrations[task]
        known = facility_key(facility) in self.facilities
        cutoffs = calibration.cutoffs if known else calibration.new_cutoffs or calibration.cutoffs
        return cutoffs[TARGETS.index(target)]

    def doubts(
        self,
        cleaned: Sequence[str],
        probabilities: Mapping[str, np.ndarray],
        tasks: Iterable[str] | None = None,
    ) -> list[str]:
        """Say why each report needs review whatever its confidence.

        Args:
            cleaned: The cleaned texts, from `read`.
            probabilities: Each task's probabilities for them, from `read`.
            tasks: The tasks that are being coded; by default all.

        Returns:
            For each report, the first of its reasons in `doubts_by_task`, or "".

        Example:
            >>> reasons = model.doubts(*model.read(["Left breast: fibroadenoma. Negative for carcinoma."]))
        """
        rows = self.doubts_by_task(cleaned, probabilities, tasks).to_numpy(object)
        return [next(filter(None, row), "") for row in rows]

    def doubts_by_task(
        self,
        cleaned: Sequence[str],
        probabilities: Mapping[str, np.ndarray],
        tasks: Iterable[str] | None = None,
    ) -> pd.DataFrame:
        """Say why each answer needs review whatever its confidence. Some doubts are about one task only.

        Args:
            cleaned: The cleaned texts, from `read`.
            probabilities: Each task's probabilities for them, from `read`.
            tasks: The tasks that are being coded; by default all.

        Returns:
            A row a report and a column a task, with a reason or "".

        Example:
            >>> table = model.doubts_by_task(*model.read(["Left breast: carcinoma. Right breast: DCIS."]))
        """
        return self.doubts_of_counted(WordCounts.of(cleaned, self.view), probabilities, tasks)

    def doubts_of_counted(
        self, words: WordCounts, probabilities: Mapping[str, np.ndarray], tasks: Iterable[str] | None
    ) -> pd.DataFrame:
        """What `doubts_by_task` gives, for a caller that has counted the words."""
        chosen = set(self.specs if tasks is None else tasks)
        answers = {number: probabilities[name].argmax(1) for number, name in enumerate(self.specs)}
        coded = [number for number, name in enumerate(self.specs) if name in chosen]
        reasons = self.doubt_rules.reasons(words, answers, coded, self._confidences)
        return pd.DataFrame({list(self.specs)[number]: reasons[number] for number in coded}, dtype=object)

    def _confidences(self, cleaned: list[str]) -> dict[int, np.ndarray]:
        """For each single-label task by number: the lower of each label's probability and its calibration."""
        single = {number: name for number, name in enumerate(self.specs) if self.tasks[name] == "single"}
        texts = [PreparedText(text, text, self.view(text), self.view.settings) for text in cleaned]
        found = self.classifier.probabilities(texts, list(self.specs.values())) if single else {}
        return {
            n: np.minimum(found[name], self.calibrations[name](found[name])) for n, name in single.items()
        }

    def trained_on(self, texts: Iterable[str]) -> list[bool]:
        """Say which texts the model has learnt from, spacing and case aside.

        Args:
            texts: Raw texts.

        Returns:
            For each, whether it was in the study's train or val split.

        Example:
            >>> model.trained_on(["Left breast: ductal carcinoma."])
            [False]
        """
        return np.isin(text_hashes(texts), self.doubt_rules.trained).tolist()

    def read(self, raw: Sequence[str]) -> tuple[list[str], dict[str, np.ndarray]]:
        """Clean texts and score them, for `doubts`.

        Args:
            raw: The texts.

        Returns:
            The cleaned texts, and each task's probabilities as an array (texts, labels).

        Example:
            >>> cleaned, probabilities = model.read(["Left breast: ductal carcinoma."])
        """
        texts = [self.view.read(text) for text in raw]
        probabilities = self.classifier.probabilities(texts, list(self.specs.values()))
        return [text.cleaned for text in texts], probabilities


def _listed(texts: Texts) -> tuple[list[str], pd.Index]:
    if isinstance(texts, pd.DataFrame):
        raise InputError("Expected texts, not a table. Pass its text column, such as table['text'].")
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        texts = [texts]
    # A dict's keys become the index. pandas' own strings would refuse broken Unicode.
    series = pd.Series(texts if isinstance(texts, pd.Series | Mapping) else list(texts), dtype=object)
    _refuse_long(series)
    return ["" if blank else text for text, blank in zip(series, series.isna(), strict=True)], series.index


def _refuse_long(texts: Iterable[object]) -> None:
    for number, text in enumerate(texts, 1):
        if isinstance(text, str) and len(text) > MAX_CHARACTERS:
            raise InputError(
                f"Text {number} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
                "Shorten it, or split it into its reports."
            )
