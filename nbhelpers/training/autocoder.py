"""Fit `autocoder` on train and val together, cross-fitted, so that every labelled report also checks it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from nbhelpers.data.copies import linked_patients
from nbhelpers.errors import InputError
from nbhelpers.inference.model import facility_key
from nbhelpers.models.task import Task
from nbhelpers.models.terms.autocoder import FEWEST_FOR_TREES, Autocoder, SecondStage, Table, own_evidence
from nbhelpers.models.terms.features import Features
from nbhelpers.models.terms.linear import LinearModel
from nbhelpers.models.terms.trees import TreeModel
from nbhelpers.progress import bar
from nbhelpers.training.fit import Assignment, Fit, HeldOut
from nbhelpers.training.labels import LabelWork
from nbhelpers.training.material import labels_of
from nbhelpers.training.svm import Svm
from nbhelpers.training.trees import grow
from nbhelpers.training.validation import checked

PATIENT_FOLDS, HOSPITAL_FOLDS = 4, 3
MOST_CELLS = 30_000_000  # reports times labels; the second stage holds some twenty numbers for each
_USUAL_WEIGHTS = (1.5, 0.5, 1.5)  # of the first kinds of evidence, where the reports say little about them

Fold = tuple[np.ndarray, np.ndarray]  # masks: the reports to learn from, and those to answer


def fit(job: Assignment) -> Fit:
    material, tasks = job.material, job.tasks
    rows = np.flatnonzero(material.documents["split"] != "test")
    documents = material.documents.iloc[rows]
    if (cells := len(rows) * sum(len(task.labels) for task in tasks)) > MOST_CELLS:
        raise InputError(
            f"autocoder takes up to {MOST_CELLS:,} reports times labels, and these tasks have {cells:,}. "
            "Give it fewer tasks, or train keywords and trees."
        )
    truths = {task.name: labels_of(documents[task.name]) for task in tasks}
    y = {task.name: task.matrix(truths[task.name]) for task in tasks}
    labelled = {name: np.array([value is not None for value in truth]) for name, truth in truths.items()}
    patients = linked_patients(documents["patient"].to_numpy(), material.hashes[rows])
    by_patient, by_hospital = folds(patients, patients, PATIENT_FOLDS, job.seed), []
    if material.facilities is not None:
        hospitals = np.array(list(map(facility_key, material.facilities[rows])))
        by_hospital = folds(hospitals, patients, HOSPITAL_FOLDS, job.seed)
    everything = np.ones(len(rows), bool)

    # The vocabulary needs no label, and a term that a fold never saw gets no weight in it.
    features, counts = Features.fit([job.shown[row] for row in rows], job.settings)
    keywords, forests, cases = LinearModel(features, {}, {}), {}, {}
    known, new = ({t.name: np.zeros((*y[t.name].shape, 6), np.float32) for t in tasks} for _ in range(2))
    rounds = [(fold, known) for fold in by_patient] + [(fold, new) for fold in by_hospital]
    rounds.append(((everything, ~everything), {}))
    steps, work = list(product(tasks, enumerate(rounds, 1))), LabelWork(job.work, job.title)
    for task, (number, ((learn, answer), evidence)) in bar(steps, job.title):
        name, chosen = task.name, np.flatnonzero(learn & labelled[task.name])
        x, truth, step = counts[chosen], y[name][chosen], f"{name}, fit {number} of {len(rounds)}"
        # The cost that `keywords` would search val for, by a rule of thumb: a search would triple the time.
        cost = float(np.clip(30 / max(len(chosen), 1), 0.1, 1))
        weights, bias = Svm(x.sign(), l1=True, balanced=task.multilabel, seed=job.seed).fit(
            truth, cost, partial(work.each, f"{step}, keywords")
        )
        forest = grow(
            x, truth, job.seed, partial(work.each, f"{step}, trees"), fewest=FEWEST_FOR_TREES, quick=True
        )
        if not evidence:
            keywords.weights[name], keywords.biases[name], forests[name] = weights, bias, forest
            cases[name] = y[name].sum(axis=0)
        else:
            x = counts[np.flatnonzero(answer)]
            margins = (x.sign() @ weights.T).toarray() + bias
            evidence[name][answer] = own_evidence(margins, forest.logits(x), truth.sum(axis=0))

    trusted = {
        name: (material.counted(name).notna().to_numpy() & ~material.checked)[rows] for name in labelled
    }
    stage, logits = _second_stage(tasks, known, y, trusted, by_patient)
    crossed = HeldOut(rows, [checked(task, logits[task.name]) for task in tasks])
    if by_hospital:
        for learn, answer in by_hospital:
            own = {name: each[answer] for name, each in new.items()}
            for name, found in replace(stage, table=_table(stage.second, y, learn)).logits(own).items():
                logits[name][answer] = found
        crossed = replace(crossed, new=[checked(task, logits[task.name]) for task in tasks])

    model = Autocoder(keywords, TreeModel(features, forests).pruned(), cases, stage)
    probabilities = job.probabilities({"test": list(model.logits(job.texts("test")).values())})
    val = [each[documents["split"] == "val"] for each in crossed.known]
    return Fit(model, tasks, {"val": val, **probabilities}, job.share_shown(), crossed=crossed)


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

    def crossed(task: Task, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        truth, usable = y[task.name].toarray(), trusted[task.name]
        logits = np.zeros(truth.shape, np.float32)
        weights = _weights(evidence[usable], truth[usable], task.multilabel)
        for learn, answer in by_patient:
            chosen = learn & usable
            logits[answer] = evidence[answer] @ _weights(
                evidence[chosen], truth[chosen], task.multilabel, weights
            )
        return weights, logits

    first, second, slips, logits = {}, {}, {}, {}
    for task in tasks:
        first[task.name], logits[task.name] = crossed(task, own[task.name])
    single = [task for task in tasks if not task.multilabel]
    names = [task.name for task in single]
    alone = [special.softmax(logits[name], axis=1) for name in names]
    tables = [_table(names, y, learn) for learn, _ in by_patient]
    for field, name in enumerate(names):
        heard = np.zeros((*y[name].shape, len(names)), np.float32)
        for table, (_, answer) in zip(tables, by_patient, strict=True):
            heard[answer] = table.evidence(field, [each[answer] for each in alone])
        second[name], logits[name] = crossed(single[field], np.dstack([own[name], heard]))
        found, truth = special.softmax(logits[name], axis=1), y[name].toarray() * trusted[name][:, None]
        slips[name] = _slips(found, truth)
        for learn, answer in by_patient:
            logits[name][answer] = np.log(found[answer] @ _slips(found[learn], truth[learn]))
    return SecondStage(first, second, _table(names, y, slice(None)), slips), logits


def _slips(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each label, the codes of the reports that the model was all but sure of, as shares.

    Coders disagree over some labels however plain the report is, and those must not rank among the surest.
    Every label starts with five such reports, and a quarter of a slip.
    """
    cases = truth.sum(axis=0) + 0.5
    counts = (probabilities.astype(float) ** 20).T @ truth + 5 * np.eye(len(cases)) + cases / cases.sum() / 4
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)


def _table(names: Iterable[str], y: dict[str, sparse.csr_array], rows: np.ndarray | slice) -> Table:
    labels = [np.where(y[name].sum(axis=1), y[name].argmax(axis=1), -1)[rows] for name in names]
    # The row of blanks tells nothing, and keeps a fold without labels from having an empty table.
    return Table.of(np.vstack([np.transpose(labels), [-1] * len(labels)]) if labels else np.full((1, 1), -1))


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
        (logits, p, total), away = chances(weights), weights - usual
        return total - (logits * truth).sum() + away @ away / 2, (p - truth).ravel() @ flat + away

    def curvature(weights: np.ndarray) -> np.ndarray:
        weighted = flat * chances(weights)[1].reshape(-1, 1)
        means = weighted if multilabel else weighted.reshape(evidence.shape).sum(axis=1)
        return weighted.T @ flat - means.T @ means + np.eye(len(weights))

    start = usual if start is None else start
    found = optimize.minimize(loss, start, jac=True, hess=curvature, method="trust-exact", tol=0.05)
    return found.x.astype(np.float32)
