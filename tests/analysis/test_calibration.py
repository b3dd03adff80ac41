import numpy as np
import pytest
from mapie.risk_control.fwer_control import FWERFixedSequenceTesting
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value

import nbhelpers as nb
from nbhelpers.analysis import calibration


@pytest.mark.parametrize(("target", "fewest"), [(0.9, 29), (0.97, 99), (0.99, 299)])
def test_the_fewest_answers_that_show_a_target(target, fewest):
    confidence = np.linspace(1, 0.5, fewest)
    assert nb.cutoff(confidence, [True] * fewest, target=target) == 0.5
    assert nb.cutoff(confidence[1:], [True] * (fewest - 1), target=target) is None
    assert nb.cutoff([], [], target=target) is None


@pytest.mark.parametrize("size", [150, 600, 3000])
@pytest.mark.parametrize("slope", [0, 0.04])
def test_a_false_target_is_certified_in_at_most_one_sample_of_twenty(size, slope):
    """Confidence is uniform, so the true accuracy from a cut-off is that at the middle of what passes."""
    rng, false = np.random.default_rng(0), 0
    for _ in range(1000):
        confidence = rng.random(size)
        correct = rng.random(size) < 0.969 + slope * (confidence - 0.6)
        found = nb.cutoff(confidence, correct, target=0.97)
        false += found is not None and 0.969 + slope * ((1 + found) / 2 - 0.6) < 0.97
    assert false <= 50


def test_miscoded_reports_among_the_surest_do_not_end_the_search():
    correct = np.arange(2000) >= 10
    assert nb.cutoff(np.linspace(1, 0, 2000), correct, target=0.97) == 0


def independent(size, target):
    return size


def by_mapie(confidence, correct, sizes, risk):
    errors = np.cumsum(~correct)[sizes - 1]
    # A hair less, since MAPIE rounds the product of rate and size up.
    rates = np.maximum(errors - 1e-9, 0) / sizes
    p_values = compute_hoeffding_bentkus_p_value(rates, sizes, 0.03, binary=True).ravel()
    passed = FWERFixedSequenceTesting(n_starts=1).run(p_values, risk)
    return confidence[sizes[passed.max()] - 1] if len(passed) else np.inf


def test_it_agrees_with_mapie(monkeypatch):
    """From one start the two are the same. From two, it lies between MAPIE at half the risk and at all."""
    rng, certified = np.random.default_rng(0), 0
    for _ in range(60):
        confidence = np.sort(rng.random(rng.integers(400, 3000)))[::-1]
        correct = rng.random(len(confidence)) > rng.uniform(0, 0.02) + 0.2 * (1 - confidence) ** 4
        sizes, risks = calibration.plan(confidence, independent, 0.97)
        strict, lax = (
            min(by_mapie(confidence, correct, sizes[start:], risk) for start in np.flatnonzero(risks))
            for risk in (0.025, 0.05)
        )
        assert lax <= (nb.cutoff(confidence, correct, target=0.97) or np.inf) <= strict
        with monkeypatch.context() as patch:
            patch.setattr(calibration, "STARTS", (0.3,))
            expected = by_mapie(
                confidence,
                correct,
                calibration.plan(confidence, independent, 0.97)[0],
                0.05,
            )
            assert (nb.cutoff(confidence, correct, target=0.97) or np.inf) == expected
        certified += expected < np.inf
    assert 20 < certified < 60


@pytest.mark.parametrize("seed", range(20))
def test_the_plan_spends_the_risk_once_and_row_order_does_not_matter(seed):
    rng = np.random.default_rng(seed)
    confidence = rng.random(rng.integers(1, 900)).round(1 + seed % 3)
    correct, order = rng.random(len(confidence)) < confidence**0.1, rng.permutation(len(confidence))
    sizes, risks = calibration.plan(np.sort(confidence)[::-1], independent, 0.9)
    assert risks.sum() == pytest.approx(0.05)
    assert set(sizes) <= {(confidence >= each).sum() for each in confidence}
    found = nb.cutoff(confidence, correct, target=0.9)
    assert found == nb.cutoff(confidence[order], correct[order], target=0.9)
    assert found is None or correct[confidence >= found].mean() > 0.9


@pytest.mark.parametrize(("confidence", "correct"), [([0.9], [True, False]), ([np.nan], [True])])
def test_unfit_confidences_are_refused(confidence, correct):
    with pytest.raises(nb.InputError, match="one confidence"):
        nb.cutoff(confidence, correct, target=0.9)


@pytest.mark.parametrize("sizes", [[4] * 300, [1] * 400 + [10] * 60])
def test_a_patient_s_reports_that_share_an_outcome_certify_no_false_target(sizes):
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    naive, grouped = [], []
    for _ in range(400):
        confidence, correct = rng.random(len(sizes))[patients], (rng.random(len(sizes)) < 0.969)[patients]
        naive.append(nb.cutoff(confidence, correct, target=0.97) is not None)
        grouped.append(nb.cutoff(confidence, correct, target=0.97, groups=patients) is not None)
    assert np.mean(grouped) <= 0.05 < 0.15 < np.mean(naive)


@pytest.mark.parametrize(("others", "patients", "reports"), [(540, 60, 3), (594, 6, 20), (2700, 300, 2)])
def test_errors_among_the_patients_with_most_reports_certify_no_false_target(others, patients, reports):
    sizes = np.array([1] * others + [reports] * patients)
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    chance = np.where(sizes > 1, 0.031 * len(groups) / (patients * reports), 0)
    found = []
    for _ in range(400):
        confidence, correct = rng.random(len(sizes))[groups], (rng.random(len(sizes)) >= chance)[groups]
        found.append(nb.cutoff(confidence, correct, target=0.97, groups=groups) is not None)
    assert np.mean(found) <= 0.05


def test_a_patient_s_reports_are_worth_one_report_and_no_less():
    confidence, correct = np.linspace(1, 0.5, 200), np.arange(200) < 190
    once = nb.cutoff(confidence, correct, target=0.97)
    assert once and once == nb.cutoff(confidence, correct, target=0.97, groups=range(200))
    patients = np.arange(200).repeat(3)
    assert nb.cutoff(confidence[patients], correct[patients], target=0.97, groups=patients) == once
