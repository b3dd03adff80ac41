"""Intervals hold their estimate, and cover the truth as often as they say."""

import numpy as np
import pytest

import nbhelpers as nb
from nbhelpers.analysis.bootstrap import differences, intervals
from nbhelpers.analysis.predictions import Predictions


def answers(right):
    right = np.array(right, "float32")
    return Predictions(["a", "b"], np.stack([right, 1 - right], axis=1), ["a"] * len(right), False)


def long_tailed(rng, documents=200, labels=60):
    shares = 1 / np.arange(1, labels + 1) ** 1.2
    shares /= shares.sum()
    truth = rng.choice(labels, documents, p=shares)
    logits = rng.normal(size=(documents, labels)) + np.log(shares) + 3 * np.eye(labels)[truth]
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return Predictions(list(map(str, range(labels))), probabilities, list(map(str, truth)), False)


def test_no_error_is_no_certainty():
    table = nb.bootstrap_scores(["a"] * 146, ["a"] * 146).set_index("metric")
    assert table.loc["accuracy"].tolist() == pytest.approx([1, 0.025 ** (1 / 146), 1])


def test_on_rare_labels_an_interval_holds_its_estimate_and_covers_the_expected_score():
    rng, metrics = np.random.default_rng(0), ["macro_f1", "macro_f1_all", "roc_auc"]
    tables = [intervals(long_tailed(rng), metrics=metrics, resamples=50) for _ in range(80)]
    value, low, high = np.array([table[["value", "low", "high"]] for table in tables]).T
    assert ((low < value) & (value < high)).all()
    expected = value.mean(axis=1, keepdims=True)
    assert (((low <= expected) & (expected <= high)).mean(axis=1) >= 0.9).all()


@pytest.mark.parametrize("losses", range(4))
def test_a_few_disagreements_in_150_do_not_show_a_gap_under_two_points(losses):
    found = differences({"x": answers(np.arange(150) >= losses)}, answers([1] * 150), metrics="accuracy")
    assert nb.verdicts(found)["verdict"][0] == "cannot be told"


def test_full_agreement_on_many_does():
    found = differences({"x": answers([1] * 400)}, answers([1] * 400), metrics="accuracy")
    assert nb.verdicts(found)["verdict"][0] == "as good as"


def test_seeds_that_differ_widen_the_interval_of_their_mean():
    seeds = [answers(np.arange(2000) < right) for right in (1400, 1600, 1800)]
    pooled, alone = (intervals(each, metrics="accuracy").iloc[0] for each in (seeds, seeds[1]))
    assert pooled["value"] == pytest.approx(0.8) and pooled["low"] < alone["low"] - 0.05
    rival = {"x": answers(np.arange(2000) < 1680)}
    found = [
        nb.verdicts(differences(rival, each, metrics="accuracy"))["verdict"][0] for each in (seeds[1], seeds)
    ]
    assert found == ["better", "cannot be told"]
