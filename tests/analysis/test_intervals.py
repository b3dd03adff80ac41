"""Intervals hold their estimate, and cover the truth as often as they say."""

import numpy as np
import pytest
from scipy.stats import t, ttest_ind

import nbhelpers as nb
from nbhelpers.analysis.bootstrap import Trained, differences, intervals
from nbhelpers.analysis.intervals import Estimate
from nbhelpers.analysis.predictions import Predictions


def answers(*seeds, luck=False):
    """Each seed says on which documents it is right."""
    tables = [np.stack([right, 1 - right], axis=1) for right in np.array(seeds, "float32")]
    return Trained([[Predictions(["a", "b"], each, ["a"] * len(each), False)] for each in tables], luck)


def long_tailed(rng, documents=200, labels=60):
    shares = 1 / np.arange(1, labels + 1) ** 1.2
    shares /= shares.sum()
    truth = rng.choice(labels, documents, p=shares)
    logits = rng.normal(size=(documents, labels)) + np.log(shares) + 3 * np.eye(labels)[truth]
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return Trained(
        [[Predictions(list(map(str, range(labels))), probabilities, list(map(str, truth)), False)]]
    )


def test_no_error_is_no_certainty():
    table = nb.bootstrap_scores(["a"] * 146, ["a"] * 146).set_index("metric")
    assert table.loc["accuracy"].tolist() == pytest.approx([1, 0.025 ** (1 / 146), 1])


def test_on_rare_labels_an_interval_holds_its_estimate_and_covers_the_expected_score():
    rng, metrics = np.random.default_rng(0), ["macro_f1", "macro_f1_all", "roc_auc"]
    tables = [intervals(long_tailed(rng), metrics=metrics) for _ in range(80)]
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
    seeds = [np.arange(2000) < right for right in (1400, 1600, 1800)]
    method, run = answers(*seeds, luck=True), answers(seeds[1])
    pooled, alone = (intervals(each, metrics="accuracy").iloc[0] for each in (method, run))
    assert pooled["value"] == pytest.approx(0.8) and pooled["low"] < alone["low"] - 0.05
    rival = {"x": answers(np.arange(2000) < 1680)}
    found = [
        nb.verdicts(differences(rival, each, metrics="accuracy"))["verdict"][0] for each in (run, method)
    ]
    assert found == ["better", "cannot be told"]


def test_a_method_with_luck_and_one_seed_gets_a_difference_and_no_verdict():
    lucky = answers([1] * 400, luck=True)
    row = nb.verdicts(differences({"x": lucky}, answers([0, 1] * 200), metrics="accuracy")).iloc[0]
    assert (row["difference"], row["verdict"]) == (0.5, "no verdict")


def test_where_only_the_seeds_vary_the_interval_is_welch_s():
    first, second = np.array([0.70, 0.74, 0.81]), np.array([0.60, 0.61, 0.65, 0.62])
    ours, theirs = (Estimate(np.full(9, each.mean()), 10**9, seeds=(each,)) for each in (first, second))
    welch = ttest_ind(first, second, equal_var=False)
    assert (ours - theirs).difference_interval()[1:] == pytest.approx(welch.confidence_interval())
    assert (ours - theirs).p_value() == pytest.approx(welch.pvalue)


def test_where_only_the_folds_vary_the_interval_is_nadeau_and_bengio_s():
    gaps = np.array([0.02, 0.05, -0.01, 0.04, 0.03])
    estimate = Estimate(np.full(9, gaps.mean()), 10**9, without_fold=(gaps.sum() - gaps) / 4)
    half = t.ppf(0.975, 4) * np.sqrt((1 / 5 + 1 / 4) * gaps.var(ddof=1))
    assert estimate.difference_interval()[1:] == pytest.approx([gaps.mean() - half, gaps.mean() + half])


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("rival_has_luck", [False, True])
@pytest.mark.parametrize("luck", [0.3, 3])
def test_equal_methods_are_seldom_called_different(seeds, rival_has_luck, luck):
    """The patients' standard error is 0.01, and a seed's is `luck` times that."""
    rng, called = np.random.default_rng(0), []
    spread = np.array([0, -0.01, 0.01]) / [1, 2**0.5, 2**0.5]
    for _ in range(1000):
        sides = tuple(rng.normal(0, luck * 0.01, (1 + rival_has_luck, seeds)))
        gap = rng.normal(0, 0.01) + sum(side.mean() for side in sides)
        _, low, high = Estimate(gap + spread, 5000, seeds=sides).difference_interval()
        called.append(low * high > 0)
    assert np.mean(called) < 0.065  # 5%, and two standard errors of this simulation


@pytest.mark.parametrize("cases", [1, 3, 10, 30])
def test_a_rare_class_s_own_cases_set_the_width(cases):
    truth = ["rare"] * cases + ["common"] * (300 - cases)
    low = nb.bootstrap_scores(truth, truth).set_index("metric").loc["macro_f1", "low"]
    recall = 0.025 ** (1 / cases)  # the lowest that finding them all allows
    assert low == pytest.approx((1 + 2 * recall / (1 + recall)) / 2, abs=0.04)


@pytest.mark.parametrize("cases", [1, 3, 10])
def test_so_they_do_when_none_is_found(cases):
    truth = ["rare"] * cases + ["common"] * (300 - cases)
    high = nb.bootstrap_scores(truth, ["common"] * 300).set_index("metric").loc["macro_f1", "high"]
    recall = 1 - 0.025 ** (1 / cases)
    assert high > (1 + 2 * recall / (1 + recall)) / 2 - 0.07


def test_so_do_the_few_cases_of_a_multilabel_task():
    truth = [["a"]] * 3 + [[]] * 297
    assert nb.bootstrap_scores(truth, truth).set_index("metric").loc["micro_recall", "low"] < 0.55
