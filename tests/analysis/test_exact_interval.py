import numpy as np
import pytest
from scipy.stats import binomtest

from nbhelpers.analysis.intervals import exact_interval


@pytest.mark.parametrize(("right", "total"), [(0, 1), (1, 1), (0, 20), (20, 20), (97, 100)])
def test_it_is_scipys_interval(right, total):
    assert exact_interval(right, total) == pytest.approx(tuple(binomtest(right, total).proportion_ci()))


def test_no_documents_give_no_interval():
    assert np.isnan(exact_interval(0, 0)).all()
