"""`autocoder`: keywords and trees for each task, then a second stage in which the tasks hear each other.

It is fitted on train and val together, in folds, so that every labelled report also checks it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file
from scipy import optimize, sparse, special

from nbhelpers.data.copies import linked_patients
from nbhelpers.errors import InputError
from nbhelpers.model.classifier import Question, Stored
from nbhelpers.model.fit import Fit, FitJob, HeldOut
from nbhelpers.model.model import facility_key
from nbhelpers.model.study_data import labels_of
from nbhelpers.model.task import Task
from nbhelpers.model.tokens import Attribution
from nbhelpers.model.view import PreparedText
from nbhelpers.progress import bar
from nbhelpers.terms.features import Features
from nbhelpers.terms.linear import LinearModel
from nbhelpers.terms.per_label import PerLabelRunner
from nbhelpers.terms.svm import Svm
from nbhelpers.terms.term_model import TermModel
from nbhelpers.terms.trees import TreeModel, grow

FEWEST_FOR_TREES = 10  # cases of a label; with fewer it has keywords only
_PARTS = ("cases", "first", "second", "slips")  # as they are stored; the last is the label noise
_CELLS = 4_000_000  # documents times combinations, held at once
PATIENT_FOLDS, HOSPITAL_FOLDS = 4, 3
MOST_CELLS = 30_000_000  # reports times labels; the second stage holds some twenty numbers for each
_USUAL_WEIGHTS = (1.5, 0.5, 1.5)  # of the first kinds of evidence, where the reports say little about them
_OWN_KINDS = 6  # of evidence, in `own_evidence`
_PRIOR_CASES = 0.5  # added to each label's count, so that none is ruled out
# Shares of a label's usual frequency: the least that another field grants it, and that all together do.
_FIELD_FLOOR, _JOINT_FLOOR = 0.02, 0.01
_BLANK_FIT = 0.1  # how well a blank field fits any answer, against a label of usual frequency
_SURE_POWER = 20  # a report counts towards label noise by its probability to this power: 0.36 at 0.95
_PRIOR_SURE, _PRIOR_MISCODED = 5, 0.25  # the sure reports that each label starts with: right, and miscoded
_COST_TIMES_REPORTS, _LOWEST_COST = 30, 0.1  # the SVM's cost falls from 1 as the reports grow in number
Fold = tuple[np.ndarray, np.ndarray]  # masks: the reports to learn from, and those to answer


def own_evidence(margins: np.ndarray, logits: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """What a field's keywords, trees and counts of cases say of each label -> (documents, labels, 6)."""
    grown = cases >= FEWEST_FOR_TREES
    columns = margins, logits * grown, margins * ~grown, grown, np.log(cases + _PRIOR_CASES), 1
    return np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Combinations:
    """The combinations of labels that training held, and how often.

    labels: (combinations, single-label fields), a label's number or -1 where the field was blank.
    """

    labels: np.ndarray
    counts: np.ndarray

    def evidence(self, field: int, probabilities: Sequence[np.ndarray]) -> np.ndarray:
        """What each other field says of this one's labels, then all together -> (documents, labels, fields).

        Each is the log of how much likelier a label is among the training reports that fit the other
        fields' probabilities than among all.
        """
        usual = self._shares(field, probabilities)
        own = self._cases(field, probabilities)
        others = [other for other in range(len(probabilities)) if other != field]
        found = []
        for other in others:
            met = (self._cases(other, probabilities).sign().T @ own).toarray() + usual
            found.append(probabilities[other] @ (met / met.sum(axis=1, keepdims=True)))
        together = np.zeros_like(probabilities[field], float)
        step = max(_CELLS // len(self.counts), 1)
        for start in range(0, len(together), step):
            part = slice(start, start + step)
            # The probabilities already favour common combinations, so a count adds only a little trust.
            fits = np.tile(1 / (self.counts[:, None] + 1), len(together[part]))
            for other in others:
                shares = self._shares(other, probabilities)
                # No combination is ruled out wholly, and a blank (-1, the last row) fits anything a little.
                soft = probabilities[other][part] + _FIELD_FLOOR * shares
                fits *= np.vstack([soft.T, _BLANK_FIT * soft @ shares])[self.labels[:, other]]
            together[part] = (own.T @ fits).T
        found.append(together / together.sum(axis=1, keepdims=True).clip(1e-300) + _JOINT_FLOOR * usual)
        return np.log(np.stack(found, axis=-1) / usual[:, None]).astype(np.float32)

    def _cases(self, field: int, probabilities: Sequence[np.ndarray]) -> sparse.csr_array:
        """Each combination's count, in the column of its label for this field."""
        rows = np.flatnonzero(self.labels[:, field] >= 0)
        shape = (len(self.counts), probabilities[field].shape[1])
        return sparse.csr_array((self.counts[rows].astype(float), (rows, self.labels[rows, field])), shape)

    def _shares(self, field: int, probabilities: Sequence[np.ndarray]) -> np.ndarray:
        cases = self._cases(field, probabilities).sum(axis=0) + _PRIOR_CASES
        return cases / cases.sum()


@dataclass(frozen=True, eq=False, repr=False)
class SecondStage:
    """By task: `first` weighs its own evidence, and `second` that and the other fields' too.

    Only single-label tasks hear each other. They are the keys of `second`, in the table's order.
    label_noise: for those tasks, (labels, labels): how reports were coded when the model was sure of a label.
    """

    first: dict[str, np.ndarray]
    second: dict[str, np.ndarray]
    table: Combinations
    label_noise: dict[str, np.ndarray]

    def logits(self, own: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        logits = {task: own[task] @ weights for task, weights in self.first.items()}
        alone = [special.softmax(logits[task], axis=1) for task in self.second]
        for field, (task, weights) in enumerate(self.second.items()):
            from_others = np.dstack([own[task], self.table.evidence(field, alone)]) @ weights
            logits[task] = np.log(special.softmax(from_others, axis=1) @ self.label_noise[task])
        return logits


@dataclass(eq=False, repr=False)
class Autocoder(TermModel):
    """`cases` holds each task's count of training cases by label."""

    keywords: LinearModel
    trees: TreeModel
    cases: dict[str, np.ndarray]
    stage: SecondStage

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        margins, logits = self.keywords.logits(texts), self.trees.logits(texts)
        return self.stage.logits({t: own_evidence(margins[t], logits[t], n) for t, n in self.cases.items()})

    def attribute(self, text: PreparedText, question: Question) -> Attribution:
        """The votes of the field's own keywords and trees, each by its weight in the answer."""
        probabilities, label = self.answer(text, question)
        task, question = question.task, question._replace(label=label)
        weights = self.stage.second.get(task.name, self.stage.first[task.name])
        grown = self.cases[task.name][label] >= FEWEST_FOR_TREES
        linear, boosted = np.maximum(weights[:2] if grown else [weights[0] + weights[2], 0], 0).tolist()
        parts = (part.attribute(text, question).tokens for part in (self.keywords, self.trees))
        tokens = [
            a._replace(weight=linear * a.weight + boosted * b.weight) for a, b in zip(*parts, strict=True)
        ]
        return Attribution(probabilities, label, tokens)

    def parameter_count(self) -> int:
        weights = [*self.stage.first.values(), *self.stage.second.values(), self.stage.table.counts]
        weights += self.stage.label_noise.values()
        return self.keywords.parameter_count() + self.trees.parameter_count() + sum(w.size for w in weights)

    def save(self, folder: Path) -> None:
        for name, save in {"keywords": self.keywords.save, "trees": self.trees.save}.items():
            (folder / name).mkdir()
            save(folder / name)
        stage = self.stage
        arrays = {"labels": stage.table.labels, "counts": stage.table.counts}
        parts = self.cases, stage.first, stage.second, stage.label_noise
        for name, part in zip(_PARTS, parts, strict=True):
            arrays |= {f"{n}.{name}": part[task] for n, task in enumerate(self.cases) if task in part}
        arrays = {key: np.ascontiguousarray(each) for key, each in arrays.items()}
        save_file(arrays, folder / "stage.safetensors")

    @classmethod
    def load(cls, folder: Path, stored: Stored) -> Self:
        arrays, tasks = load_file(folder / "stage.safetensors"), stored.tasks
        cases, first, second, label_noise = (
            {task.name: arrays[f"{n}.{name}"] for n, task in enumerate(tasks) if f"{n}.{name}" in arrays}
            for name in _PARTS
        )
        stage = SecondStage(first, second, Combinations(arrays["labels"], arrays["counts"]), label_noise)
        keywords = LinearModel.load(folder / "keywords", stored)
        return cls(keywords, TreeModel.load(folder / "trees", stored), cases, stage)


def fit(job: FitJob) -> Fit:
    data, tasks = job.data, job.tasks
    rows = np.flatnonzero(data.documents["split"] != "test")
    documents = data.documents.iloc[rows]
    if (cells := len(rows) * sum(len(task.labels) for task in tasks)) > MOST_CELLS:
        raise InputError(
            f"autocoder takes up to {MOST_CELLS:,} reports times labels, and these tasks have {cells:,}. "
            "Give it fewer tasks, or train keywords and trees."
        )
    truths = {task.name: labels_of(documents[task.name]) for task in tasks}
    y = {task.name: task.matrix(truths[task.name]) for task in tasks}
    labelled = {name: np.array([value is not None for value in truth]) for name, truth in truths.items()}
    patients = linked_patients(documents["patient"].to_numpy(), data.hashes[rows])
    by_patient = folds(patients, patients, PATIENT_FOLDS, job.seed)
    by_hospital = []
    if data.facilities is not None:
        hospitals = np.array(list(map(facility_key, data.facilities[rows])))
        by_hospital = folds(hospitals, patients, HOSPITAL_FOLDS, job.seed)
    everything = np.ones(len(rows), bool)

    # The vocabulary needs no label, and a term that a fold never saw gets no weight in it.
    features, counts = Features.fit([job.shown[row] for row in rows], job.settings)
    keywords = LinearModel(features, {}, {})
    forests = {}
    cases = {}
    known, new = (
        {t.name: np.zeros((*y[t.name].shape, _OWN_KINDS), np.float32) for t in tasks} for _ in range(2)
    )
    # The first stage is fitted once for each fold, whose answers become evidence, and last on all, to ship.
    rounds = [(*fold, known) for fold in by_patient] + [(*fold, new) for fold in by_hospital]
    rounds.append((everything, ~everything, {}))
    work = PerLabelRunner(job.work, job.title)
    for task, number in bar(list(product(tasks, range(len(rounds)))), job.title):
        learn, answer, evidence = rounds[number]
        name = task.name
        chosen = np.flatnonzero(learn & labelled[task.name])
        x = counts[chosen]
        truth = y[name][chosen]
        step = f"{name}, fit {number + 1} of {len(rounds)}"
        # The cost that `keywords` would search val for, by a rule of thumb: a search would triple the time.
        cost = float(np.clip(_COST_TIMES_REPORTS / max(len(chosen), 1), _LOWEST_COST, 1))
        weights, bias = Svm(x.sign(), l1=True, balanced=task.multilabel, seed=job.seed).fit(
            truth, cost, partial(work.each, f"{step}, keywords")
        )
        forest = grow(x, truth, job.seed, partial(work.each, f"{step}, trees"), FEWEST_FOR_TREES, quick=True)
        if not evidence:
            keywords.weights[name], keywords.biases[name], forests[name] = weights, bias, forest
            cases[name] = y[name].sum(axis=0)
        else:
            x = counts[np.flatnonzero(answer)]
            margins = (x.sign() @ weights.T).toarray() + bias
            evidence[name][answer] = own_evidence(margins, forest.logits(x), truth.sum(axis=0))

    trusted = {name: (data.counted(name).notna().to_numpy() & ~data.checked)[rows] for name in labelled}
    stage, logits = _second_stage(tasks, known, y, trusted, by_patient)
    val = [logits[task.name][documents["split"] == "val"] for task in tasks]
    out_of_fold = HeldOut(rows, [task.probabilities(logits[task.name]) for task in tasks])
    if by_hospital:
        for learn, answer in by_hospital:
            own = {name: each[answer] for name, each in new.items()}
            without_them = replace(stage, table=_combinations(stage.second, y, learn))
            for name, found in without_them.logits(own).items():
                logits[name][answer] = found
        out_of_fold = replace(out_of_fold, new=[task.probabilities(logits[task.name]) for task in tasks])

    model = Autocoder(keywords, TreeModel(features, forests).pruned(), cases, stage)
    return job.fitted(model, val, out_of_fold=out_of_fold)


def folds(groups: np.ndarray, patients: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Whole groups in folds of like size; none if there is only one group.

    No patient is on both sides of a fold, even one whom two hospitals saw.
    """
    group = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(group)
    if len(sizes) < 2:
        return []
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    fold_of, filled = np.zeros(len(sizes), int), np.zeros(min(count, len(sizes)))
    for each in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of[each] = filled.argmin()
        filled[fold_of[each]] += sizes[each]
    answered = [fold_of[group] == fold for fold in range(len(filled))]
    return [(~pd.Series(patients).isin(patients[each]).to_numpy(), each) for each in answered]


def _second_stage(
    tasks: Sequence[Task],
    own: dict[str, np.ndarray],
    y: dict[str, sparse.csr_array],
    trusted: dict[str, np.ndarray],
    by_patient: Sequence[Fold],
) -> tuple[SecondStage, dict[str, np.ndarray]]:
    """-> the stage from all reports, and each report's logits from a table and weights that never saw it."""

    def cross_fit(task: Task, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        truth = y[task.name].toarray()
        usable = trusted[task.name]
        logits = np.zeros(truth.shape, np.float32)
        weights = _weights(evidence[usable], truth[usable], task.multilabel)
        for learn, answer in by_patient:
            chosen = learn & usable
            logits[answer] = evidence[answer] @ _weights(
                evidence[chosen], truth[chosen], task.multilabel, weights
            )
        return weights, logits

    first, second, label_noise, logits = {}, {}, {}, {}
    for task in tasks:
        first[task.name], logits[task.name] = cross_fit(task, own[task.name])
    single = [task for task in tasks if not task.multilabel]
    names = [task.name for task in single]
    alone = [special.softmax(logits[name], axis=1) for name in names]
    tables = [_combinations(names, y, learn) for learn, _ in by_patient]
    for field, name in enumerate(names):
        from_others = np.zeros((*y[name].shape, len(names)), np.float32)
        for table, (_, answer) in zip(tables, by_patient, strict=True):
            from_others[answer] = table.evidence(field, [each[answer] for each in alone])
        second[name], logits[name] = cross_fit(single[field], np.dstack([own[name], from_others]))
        found = special.softmax(logits[name], axis=1)
        truth = y[name].toarray() * trusted[name][:, None]
        label_noise[name] = _label_noise(found, truth)
        for learn, answer in by_patient:
            logits[name][answer] = np.log(found[answer] @ _label_noise(found[learn], truth[learn]))
    return SecondStage(first, second, _combinations(names, y, slice(None)), label_noise), logits


def _label_noise(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each label, the codes of the reports that the model was all but sure of, as shares.

    Coders disagree over some labels however plain the report is, and those must not rank among the surest.
    """
    cases = truth.sum(axis=0) + _PRIOR_CASES
    sure = probabilities.astype(float) ** _SURE_POWER
    counts = sure.T @ truth + _PRIOR_SURE * np.eye(len(cases)) + _PRIOR_MISCODED * (cases / cases.sum())
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)


def _combinations(
    names: Iterable[str], y: dict[str, sparse.csr_array], rows: np.ndarray | slice
) -> Combinations:
    labels = [np.where(y[name].sum(axis=1), y[name].argmax(axis=1), -1)[rows] for name in names]
    # The row of blanks tells nothing, and keeps a fold without labels from having an empty table.
    table = np.vstack([np.transpose(labels), [-1] * len(labels)]) if labels else np.full((1, 1), -1)
    return Combinations(*np.unique(table, axis=0, return_counts=True))


def _weights(
    evidence: np.ndarray, truth: np.ndarray, multilabel: bool, start: np.ndarray | None = None
) -> np.ndarray:
    """Logistic regression with one weight for each kind of evidence, which all labels share.

    So a label with three cases costs no parameter. evidence: (reports, labels, kinds); truth: 0/1.
    """
    usual = np.pad(_USUAL_WEIGHTS, (0, evidence.shape[2] - len(_USUAL_WEIGHTS)))
    flat = evidence.reshape(-1, len(usual)).astype(float)

    def chances(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        logits = (flat @ weights).reshape(truth.shape)
        totals = np.logaddexp(0, logits) if multilabel else special.logsumexp(logits, axis=1, keepdims=True)
        return logits, np.exp(logits - totals), totals.sum()

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, p, total = chances(weights)
        away = weights - usual
        return total - (logits * truth).sum() + away @ away / 2, (p - truth).ravel() @ flat + away

    def curvature(weights: np.ndarray) -> np.ndarray:
        weighted = flat * chances(weights)[1].reshape(-1, 1)
        means = weighted if multilabel else weighted.reshape(evidence.shape).sum(axis=1)
        return weighted.T @ flat - means.T @ means + np.eye(len(weights))

    start = usual if start is None else start
    found = optimize.minimize(loss, start, jac=True, hess=curvature, method="trust-exact", tol=0.05)
    return found.x.astype(np.float32)
