import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

from nbhelpers.training import svm


# At a high cost both fits stop at liblinear's 1,000 iterations, a little short of the optimum.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("cost", [0.1, 1, 100])
def test_a_growing_set_of_terms_reaches_the_objective_of_a_fit_on_all(cost, balanced, monkeypatch):
    monkeypatch.setattr(svm, "PRUNE", 0)
    dice = np.random.default_rng(0)
    x = (dice.random((300, 1500)) < 0.05).astype(float)
    y = x[:, :8].any(axis=1) ^ (dice.random(300) < 0.1)
    importance = compute_sample_weight("balanced", y) if balanced else np.ones(len(y))

    def objective(weights, bias):
        slack = np.maximum(1 - np.where(y, 1, -1) * (x @ weights + bias), 0)
        return abs(weights).sum() + abs(bias) + cost * importance @ slack**2  # liblinear penalises the bias

    whole = LinearSVC(penalty="l1", C=cost, random_state=0).fit(x, y, importance)
    weights, [bias] = svm.one_against_rest(
        sparse.csr_array(x), sparse.csr_array(y[:, None]), l1=True, cost=cost, balanced=balanced, seed=0
    )
    assert objective(weights.toarray()[0], bias) <= 1.001 * objective(whole.coef_[0], whole.intercept_[0])
