import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.stats import beta, binomtest

from nbhelpers.analysis import bootstrap
from nbhelpers.analysis.bootstrap import Trained, bootstrap_scores, differences, intervals
from nbhelpers.analysis.intervals import verdicts
from nbhelpers.analysis.predictions import Predictions
from nbhelpers.errors import InputError


def run(right, patients=None, truth="a"):
    """A two-class run that is right on the given documents."""
    right = np.array(right, "float32")
    truth = [truth] * len(right)
    return Trained(
        [[Predictions(["a", "b"], np.stack([right, 1 - right], axis=1), truth, False, 0.5, patients)]]
    )


def patients(count, each=1):
    return [f"p{index // each:04}" for index in range(count)]


def coded(order, with_patients):
    random = np.random.default_rng(0)
    truth = [random.choice(list("abcz"), 2).tolist() for _ in range(40)]
    names = [patients(40, 3)[row] for row in order] if with_patients else None
    scores = [random.random((40, 3), "float32").round(1)[order] for _ in range(2)]
    return [
        Predictions(list("abc"), each, [truth[row] for row in order], True, 0.4, names) for each in scores
    ]


def test_an_interval_equals_a_plain_loop_over_patients(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 120)
    random = np.random.default_rng(1)
    right, owner = random.random(90) < 0.7, np.unique(random.integers(30, size=90), return_inverse=True)[1]
    random, count, scores = np.random.default_rng(0), owner.max() + 1, []
    for _ in range(120):
        drawn = random.integers(count, size=count)
        scores.append(np.concatenate([right[owner == patient] for patient in drawn]).mean())
    table = intervals(run(right, [f"{p:02}" for p in owner]), metrics=["headline"])
    n = right.mean() * (1 - right.mean()) / np.var(scores, ddof=1)
    k = right.mean() * n
    expected = [right.mean(), beta.ppf(0.025, k, n - k + 1), beta.ppf(0.975, k + 1, n - k)]
    assert table.iloc[0, 1:].tolist() == pytest.approx(expected)


def test_copies_of_a_patients_report_do_not_narrow_the_interval():
    truth, predicted = np.zeros(50, int), np.arange(50) % 3
    once = bootstrap_scores(truth, predicted, groups=range(50))
    copies = bootstrap_scores(truth.repeat(4), predicted.repeat(4), groups=np.arange(50).repeat(4))
    assert_frame_equal(once, copies)
    assert bootstrap_scores(truth.repeat(4), predicted.repeat(4))["low"][0] > once["low"][0]


@pytest.mark.parametrize("with_patients", [False, True])
def test_row_order_and_chunk_size_change_nothing(with_patients, monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 60)
    tables = []
    for order in (np.arange(40), np.random.default_rng(1).permutation(40)):
        one, other = coded(order, with_patients)
        public = bootstrap_scores(one.actual, one.predicted(), groups=one.patients, resamples=60)
        one, other = Trained([[one]]), Trained([[other]])
        own = [intervals(one), differences({"x": other}, one)]
        tables.append([public, *own] if with_patients else [public])  # a study's documents have patients
        monkeypatch.setattr(bootstrap, "CHUNK", 7)
    for before, after in zip(*tables, strict=True):
        assert_frame_equal(before, after)


def test_no_documents_give_no_score_and_one_patient_no_interval():
    assert intervals(run([])).set_index("metric").isna().all(axis=None)
    empty = differences({"x": run([])}, run([]))
    assert len(empty) == 8 and set(verdicts(empty)["verdict"]) == {"no verdict"}
    lone = intervals(run([1, 0], ["p", "p"])).iloc[0]
    assert lone["value"] == 0.5 and np.isnan(lone["low"])


def test_pairing_finds_a_gain_that_overlapping_intervals_hide():
    base = np.arange(400) % 2
    better = np.where(np.arange(400) < 30, 1, base)
    assert intervals(run(better))["low"][0] < intervals(run(base))["high"][0]
    row = verdicts(differences({"x": run(better)}, run(base), metrics=["accuracy"])).iloc[0]
    assert (row["difference"], row["verdict"]) == (pytest.approx(15 / 400), "better")


def with_changes(gains, losses):
    base = np.arange(200) % 2
    other = base.copy()
    other[0 : 2 * gains : 2], other[1 : 2 * losses : 2] = 1, 0
    return verdicts(differences({"x": run(other)}, run(base), metrics=["accuracy", "macro_f1"]))


@pytest.mark.parametrize(("gains", "losses"), [(4, 0), (5, 0), (8, 0), (7, 1), (13, 4), (12, 5), (60, 30)])
def test_accuracy_gets_the_verdict_of_mcnemar_s_exact_test_or_a_more_careful_one(gains, losses):
    exact, verdict = binomtest(gains, gains + losses).pvalue, with_changes(gains, losses)["verdict"][0]
    assert verdict != "better" if exact >= 0.05 else verdict == "better" or exact > 0.02


@pytest.mark.parametrize("gains", range(5, 14))
def test_a_difference_is_real_just_when_its_interval_leaves_out_zero(gains):
    table = with_changes(gains, 2)
    assert ((table["low"] > 0) == (table["verdict"] == "better")).all()


def test_holm_within_each_metric():
    def gain(count):
        return run(np.arange(100) < 50 + count, patients(100))

    def p(candidates):
        table = differences(candidates, gain(0), metrics=["accuracy", "micro_f1"])
        return table.query("metric == 'accuracy'")["p_adjusted"].tolist()

    candidates = {"small": gain(2), "large": gain(9), "twin": gain(2)}
    (small,), (large,), _ = (p({name: each}) for name, each in candidates.items())
    assert p(candidates) == pytest.approx([2 * small, 3 * large, 2 * small])


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        ([0] * 30, "cannot be told"),
        ([1] * 3, "cannot be told"),
        ([1] * 5, "cannot be told"),
        ([1] * 30, "better"),
    ],
)
def test_when_every_patient_tells_the_same_story_their_number_decides(candidate, verdict):
    assert verdicts(differences({"x": run(candidate)}, run([0] * len(candidate))))["verdict"][0] == verdict


def test_verdicts():
    rows = [(0.1, 0.05, 0.15, 0.01), (-0.1, -0.15, -0.05, 0.01), (0, -0.02, 0.02, 1), (0.02, 0.01, 0.03, 0.2)]
    table = pd.DataFrame(rows, columns=["difference", "low", "high", "p_adjusted"])
    table.attrs["corpus"] = "synthetic reports"
    assert verdicts(table)["verdict"].tolist() == ["better", "worse", "as good as", "cannot be told"]
    assert verdicts(table, margin=0.05)["verdict"][3] == "as good as"
    assert "verdict" not in table and verdicts(table).attrs == table.attrs
    with pytest.raises(InputError, match="margin"):
        verdicts(table, margin=2)


def test_only_the_same_documents_can_be_compared():
    with pytest.raises(InputError, match="different documents"):
        differences({"x": run([1, 0], truth="b")}, run([1, 0]))
    assert differences({}, run([1, 0])).empty


@pytest.mark.parametrize("setting", [{"resamples": 0}, {"resamples": 10.5}, {"seed": -1}])
def test_bad_settings(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        bootstrap_scores(["a"], ["a"], **setting)


def test_imports_stay_light():
    code = "import sys, nbhelpers.analysis.bootstrap; print({'torch', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
