"""Every metric as a function of weights on the documents; docs/metrics.md has the definitions.

Weights are (documents, resamples): how many times each resample drew each document. A column of ones gives
the score itself, so an estimate and its interval come from the same code.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from nbhelpers.analysis.predictions import Predictions
from nbhelpers.analysis.ranking import document_scores, label_areas, mean_area, pooled_areas, ratio
from nbhelpers.data.corpus import as_names
from nbhelpers.errors import refuse_unknown

COMMON = 10  # cases that make a label common
CUTOFFS = (5, 8, 15)

MICRO = ("accuracy", "micro_precision", "micro_recall", "micro_f1")
MACRO = ("macro_f1", "macro_f1_all", "macro_f1_common", "macro_f1_caml")
COUNTED = (*MICRO, *MACRO)  # these need only the answers
AT_HALF = ("micro_precision_at_half", "micro_recall_at_half", "micro_f1_at_half", "macro_f1_at_half")
AREAS = {"roc_auc": label_areas, "micro_roc_auc": pooled_areas}
BY_DOCUMENT = (*(f"precision_at_{k}" for k in CUTOFFS), "mean_average_precision")
METRICS = (*COUNTED, *AT_HALF, *AREAS, *BY_DOCUMENT)
OVER_LABELS = (*MACRO, "macro_f1_at_half", "roc_auc")  # the means over labels
SINGLE_LABEL = (*MICRO, "macro_f1", "macro_f1_all", "macro_f1_common", "roc_auc")

Scores = dict[str, np.ndarray]  # metric -> (resamples,)
Scorer = Callable[[np.ndarray], Scores]  # weights -> scores


def metric_names(metrics: Sequence[str] | None, multilabel: bool) -> list[str]:
    """The metrics asked for that suit this kind of task, each once."""
    suitable = METRICS if multilabel else SINGLE_LABEL
    if metrics is None:
        return list(suitable)
    headline = "micro_f1" if multilabel else "accuracy"
    refuse_unknown("metric", as_names(metrics), (*METRICS, "headline"))
    names = [headline if name == "headline" else name for name in as_names(metrics)]
    return [name for name in dict.fromkeys(names) if name in suitable]


def label_counts(predictions: Predictions) -> dict[str, int]:
    """How many labels each macro average runs over, and how many of them the model never saw."""
    cases = predictions.actual.sum(axis=0)
    return {
        "possible": len(cases),
        "present": int(np.sum(cases > 0)),
        "common": int(np.sum(cases >= COMMON)),
        "scored_by_auc": int(np.sum((cases > 0) & (cases < len(predictions.truth)))),
        "unseen": len(cases) - len(predictions.labels),
    }


def rare_step(name: str, actual: csr_array, patients: np.ndarray, multilabel: bool) -> float:
    """How far one more error among a metric's fewest cases would move it. `patients` are numbers.

    Three cases of a class, all found, show no variance, and yet say little about the next one.
    """
    rows, labels = actual.nonzero()
    if not rows.size:
        return 0.0
    once_a_patient = np.unique(patients[rows].astype(np.int64) * actual.shape[1] + labels)
    cases = np.bincount(once_a_patient % actual.shape[1], minlength=actual.shape[1])
    if name not in OVER_LABELS:  # where every document is a case, the number of patients says as much
        return 1 / (cases.sum() + 1) if multilabel and name != "accuracy" else 0.0
    cases = cases[actual.sum(axis=0) >= (COMMON if name == "macro_f1_common" else 1)]
    averaged = actual.shape[1] if name in ("macro_f1_all", "macro_f1_caml") else len(cases)
    return 1 / (averaged * (cases.min() + 1)) if len(cases) else 0.0


def scorer(predictions: Predictions, names: Sequence[str]) -> Scorer:
    """Prepare what the named metrics need, and no more."""
    parts: list[Scorer] = []
    if at_tuned := [name for name in names if name in COUNTED]:
        parts.append(count_scorer(predictions.actual, predictions.predicted(), at_tuned))
    if at_half := [name.removesuffix("_at_half") for name in names if name in AT_HALF]:
        half = count_scorer(predictions.actual, predictions.predicted(0.5), at_half)
        parts.append(lambda weights: {f"{name}_at_half": value for name, value in half(weights).items()})
    if areas := {name: AREAS[name](predictions) for name in names if name in AREAS}:
        parts.append(lambda weights: {name: mean_area(curves, weights) for name, curves in areas.items()})
    if any(name in BY_DOCUMENT for name in names):
        parts.append(partial(_means, document_scores(predictions, CUTOFFS)))

    def score(weights: np.ndarray) -> Scores:
        scores = {name: value for part in parts for name, value in part(weights).items()}
        return {name: scores[name] for name in names}

    return score


def count_scorer(actual: csr_array, predicted: csr_array, names: Sequence[str]) -> Scorer:
    """The metrics that need only the answers. Both matrices are 0/1, (documents, possible labels)."""
    tables = [actual.multiply(predicted), actual, predicted]
    hits, cases, answers = (table.sum(axis=1) for table in tables)
    exact = (hits == cases) & (hits == answers)
    by_document = np.array([np.ones_like(hits), exact, hits, cases, answers], dtype=np.float64)
    if not any(name in MACRO for name in names):
        return partial(_micro, by_document)
    support = actual.sum(axis=0)
    present = np.flatnonzero(support)  # any other label scores zero in every resample
    by_label = [table[:, present].T.tocsr().astype(np.float64) for table in tables]
    macro = partial(_macro, by_label, support[present] >= COMMON, len(support))
    return lambda weights: _micro(by_document, weights) | macro(weights)


def _micro(by_document: np.ndarray, weights: np.ndarray) -> Scores:
    drawn, exact, hits, cases, answers = by_document @ weights
    return {
        "accuracy": exact / drawn,
        "micro_precision": ratio(hits, answers, 0.0),
        "micro_recall": ratio(hits, cases, 0.0),
        "micro_f1": ratio(2 * hits, cases + answers, 0.0),
    }


def _macro(by_label: list[csr_array], common: np.ndarray, possible: int, weights: np.ndarray) -> Scores:
    hits, cases, answers = (table @ weights for table in by_label)  # each (labels, resamples)
    f1 = ratio(2 * hits, cases + answers, 0.0)
    precision, recall = (ratio(ratio(hits, n, 0.0).sum(axis=0), possible) for n in (answers, cases))
    return {
        "macro_f1": ratio(f1.sum(axis=0), (cases > 0).sum(axis=0)),
        "macro_f1_all": ratio(f1.sum(axis=0), possible),
        "macro_f1_common": ratio(f1[common].sum(axis=0), (cases[common] > 0).sum(axis=0)),
        "macro_f1_caml": ratio(2 * precision * recall, precision + recall, 0.0),
    }


def _means(by_document: dict[str, np.ndarray], weights: np.ndarray) -> Scores:
    return {
        name: ratio(np.nan_to_num(values) @ weights, np.isfinite(values) @ weights)
        for name, values in by_document.items()
    }


def label_scores(predictions: Predictions) -> pd.DataFrame:
    """A row for each label that is true or given somewhere, the commonest first.

    Columns: cases, given, right, precision, recall, f1. A share of nothing is NaN.
    """
    actual, predicted = predictions.actual, predictions.predicted()
    cases, given, right = (table.sum(axis=0) for table in (actual, predicted, actual.multiply(predicted)))
    table = pd.DataFrame({"cases": cases, "given": given, "right": right}, index=predictions.possible_labels)
    table["precision"] = ratio(right, given)
    table["recall"] = ratio(right, cases)
    table["f1"] = ratio(2 * right, cases + given)
    table = table[cases + given > 0].rename_axis("label").sort_index()
    return table.sort_values("cases", ascending=False, kind="stable")


def confusion(predictions: Predictions) -> pd.DataFrame:
    """How often each true label got each answer: truth, answer and documents, the commonest first.

    In a multilabel task, a label that was missed has the answer "(missed)", and one that was added has the
    truth "(absent)".
    """
    actual, predicted = predictions.actual, predictions.predicted()
    labels = np.array(predictions.possible_labels, object)
    if predictions.multilabel:
        right = actual.multiply(predicted)
        found, missed, added = (
            labels[each.nonzero()[1]] for each in (right, actual - right, predicted - right)
        )
        truth = [*found, *missed, *["(absent)"] * len(added)]
        answer = [*found, *["(missed)"] * len(missed), *added]
    else:
        truth, answer = (list(labels[each.nonzero()[1]]) for each in (actual, predicted))
    pairs = pd.DataFrame({"truth": truth, "answer": answer}).groupby(["truth", "answer"]).size()
    return pairs.sort_values(ascending=False, kind="stable").reset_index(name="documents")
