"""Errors, label by label."""

import numpy as np
import pandas as pd

from nbhelpers.analysis.predictions import Predictions
from nbhelpers.analysis.ranking import ratio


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
