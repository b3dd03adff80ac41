"""A linear SVM for each label against the rest: the squared hinge loss, with an L1 or an L2 penalty."""

import warnings
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from nbhelpers.terms.per_label import Arrays, Each

# Dense L2 weights for thousands of labels would take gigabytes, and the tiny ones decide nothing.
PRUNE = 0.005
# Labels times matrix entries. Below this, starting processes costs more than it saves.
_WORTH_PROCESSES = 2e8
_GAIN = 1e-4  # a round that lowers the objective by less than this share is the last
_NEAR = 1.25  # a document's loss starts at a margin of 1, and one inside this may soon be there
_STEPS = 200
# Among so many documents, a term that is in over this share of them must show that it goes with the label.
_MANY, _COMMON = 10_000, 0.02

Hyperplanes = tuple[sparse.csr_array, np.ndarray]  # weights (labels, terms) and biases (labels,)
_Hyperplane = tuple[np.ndarray, np.ndarray, float]  # one label's columns, their weights, and its bias


class Svm:
    """x (documents, terms) must hold only 0 and 1 for L1. `balanced` weighs a label's cases like the rest."""

    def __init__(self, x: sparse.csr_array, *, l1: bool, balanced: bool, seed: int) -> None:
        self.x = x if l1 else x.astype(np.float64)
        self.by_term = x.tocsc() if l1 else None
        self.l1, self.balanced, self.seed = l1, balanced, seed

    def fit(
        self, y: sparse.csr_array, cost: float, each: Each, start: Hyperplanes | None = None
    ) -> Hyperplanes:
        """y is 0/1, (documents, labels). `start`, such as the fit at a lower cost, saves L1 some rounds."""
        # liblinear has one random generator, and threads that shared it would spoil repeatability.
        backend = "loky" if y.shape[1] * self.x.nnz > _WORTH_PROCESSES else "sequential"
        one_label = partial(self._one_label, y.T.tocsr(), cost, start)
        fits = each(one_label, y.shape[1], "threading" if self.l1 else backend)
        columns, weights, biases = ([fit[name] for fit in fits] for name in ("columns", "weights", "bias"))
        parts = np.concatenate(weights), np.concatenate(columns), np.cumsum([0, *map(len, columns)])
        lines = sparse.csr_array(parts, (len(fits), self.x.shape[1]), np.float32)
        return lines.sorted_indices(), np.concatenate(biases).astype(np.float32)

    def _one_label(
        self, by_label: sparse.csr_array, cost: float, start: Hyperplanes | None, label: int
    ) -> Arrays:
        y = by_label[[label]].toarray()[0] > 0
        columns = np.empty(0, int)
        weights = np.empty(0, np.float32)
        bias = 1.0 if y.any() else -1.0
        if y.any() and not y.all():  # a fold can lack a rare label
            importance = 0.5 / np.where(y, y.mean(), 1 - y.mean()) if self.balanced else np.ones(len(y))
            if not self.l1:
                # liblinear's tolerance is relative to the first gradient, which grows with the cost.
                svm = LinearSVC(C=cost, random_state=self.seed, tol=min(0.01, 0.003 / cost))
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # val judges it
                    svm.fit(self.x, y, importance)
                columns = np.arange(self.x.shape[1])
                weights = svm.coef_[0]
                bias = svm.intercept_[0]
            else:
                bias = float(np.average(2 * y - 1, weights=importance))
                if start:
                    row = start[0][[label]]
                    columns = row.indices
                    weights = row.data
                    bias = float(start[1][label])
                columns, weights, bias = self._working_set_l1(y, cost * importance, columns, weights, bias)
        kept = abs(weights) >= PRUNE
        return {"columns": columns[kept], "weights": weights[kept], "bias": np.array([bias])}

    def _working_set_l1(
        self, y: np.ndarray, costs: np.ndarray, columns: np.ndarray, weights: np.ndarray, bias: float
    ) -> _Hyperplane:
        """The L1 solution, in rounds that each read a few terms of a few documents.

        A term's weight is zero unless the loss pulls on it harder than the penalty, whose pull is 1, so a
        round adds the terms that it pulls hardest. Only documents near the boundary pull, so a round draws
        mostly those, weighted to stand for all. The sample grows until it has nothing left to teach.
        """
        assert self.by_term is not None
        signs = np.where(y, 1, -1).astype(np.float32)
        draws = np.random.default_rng(self.seed).random(len(y))
        margins, chance, size = self.by_term[:, columns] @ weights + bias, y * 1.0, 300.0 + 3 * y.sum()
        barred = self._unrelated(y) if len(y) >= _MANY else np.empty(0, int)
        while True:
            near = np.maximum(_NEAR - signs * margins, 0.01)
            chance = np.where(y, 1, np.maximum(0.7 * chance, size * near / near[~y].sum())).clip(max=1)
            rows = np.flatnonzero(draws < chance)
            own = (costs[rows] / chance[rows]).astype(np.float32)
            pulls = 2 * own * signs[rows] * np.maximum(1 - signs[rows] * margins[rows], 0)
            pull = abs(self.x[rows[pulls != 0]].T @ pulls[pulls != 0])
            pull[columns] = pull[barred] = 0
            violating = np.flatnonzero(pull > 1.01)
            violating = violating[np.argsort(-pull[violating], kind="stable")[: 30 + len(columns)]]
            columns = np.append(columns, violating)
            weights = np.pad(weights, (0, len(violating)))
            few = self.by_term[:, columns]
            weights, bias, gain = _descend(few[rows], signs[rows], own, weights, bias)
            margins, size = few @ weights + bias, 1.4 * size
            columns, weights = columns[weights != 0], weights[weights != 0]
            if not gain >= _GAIN:
                return columns, weights, bias

    def _unrelated(self, y: np.ndarray) -> np.ndarray:
        """The common terms that the label's cases hold about as often as chance would have it.

        In a large corpus, hundreds of them together are used to fit miscoded cases, which is slow and lowers
        the val score. The bar, in standard errors, is 3.5 for 10,000 documents and 4.5 for 100,000.
        """
        assert self.by_term is not None
        share = np.diff(self.by_term.indptr) / len(y)
        excess, variance = self.x[y].sum(axis=0) - y.sum() * share, len(y) * y.var() * share * (1 - share)
        return np.flatnonzero((share > _COMMON) & (excess**2 < (np.log10(len(y)) - 0.5) ** 2 * variance))


def _descend(
    few: sparse.csc_array, signs: np.ndarray, costs: np.ndarray, weights: np.ndarray, bias: float
) -> tuple[np.ndarray, float, float]:
    """Proximal gradient descent with Barzilai-Borwein steps -> weights, bias, and the objective's fall.

    Columns are centred and scaled, or the common terms would all move as one with the bias.
    """
    x = few.toarray() if few.nnz > 0.15 * np.prod(few.shape) else few
    across = x.T
    twice = 2 * costs
    curvature = twice * ((signs * (x @ weights + bias) < _NEAR) | (signs > 0))
    mean = across @ curvature / curvature.sum()
    # A point is the weights and then the bias, which bears no penalty.
    reach = 1 / np.append(curvature.sum() * abs(mean - mean**2) + twice.min(), curvature.sum())
    penalty = np.append(reach[:-1], np.float32(0))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        """Its value, and the gradient of the loss alone."""
        slack = np.maximum(1 - signs * (x @ point[:-1] + (point[-1] - mean @ point[:-1])), 0)
        pulls = twice * signs * slack
        total_pull = pulls.sum()
        gradient = np.concatenate([mean * total_pull - across @ pulls, [-total_pull]])
        return float(abs(point[:-1]).sum() + costs @ slack**2), gradient

    best = point = np.append(weights, bias + mean @ weights).astype(np.float32)
    value, gradient = objective(point)
    values, step = [value], 0.2
    for _ in range(_STEPS):
        moved = point - step * reach * gradient
        trial = np.sign(moved) * np.maximum(abs(moved) - step * penalty, 0)
        value, slope = objective(trial)
        if not value <= max(values[-5:]):  # such steps rise now and then, but never above the last few
            step /= 3
            continue
        change = trial - point
        bend = float(change @ (slope - gradient))
        step = float(change @ (change / reach)) / bend if bend > 0 else 2 * step
        best = trial if value < min(values) else best
        point = trial
        gradient = slope
        values.append(value)
        if len(values) > 5 and min(values[:-4]) - min(values) < _GAIN / 3 * value:
            break
    return best[:-1], float(best[-1] - mean @ best[:-1]), 1 - min(values) / max(values[0], 1e-9)
