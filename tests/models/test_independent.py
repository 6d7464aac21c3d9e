"""Single-task learning, and HTEMTL without its reconstruction term, against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge

from groupmtl import HTEMTLClassifier, HTEMTLRegressor, IndependentClassifier, IndependentRegressor
from oracles import PLAIN, fit, low_rank_tasks, row_factors

LAM = 0.3
# Shapes that take the dense, the row-space and the diagonal preconditioner.
shapes = pytest.mark.parametrize(("n_features", "rows"), [(5, (30, 60)), (120, (15, 25)), (120, (130, 160))])
both_losses = pytest.mark.parametrize("classify", [False, True], ids=["squared", "logistic"])


def assert_matches_scikit_learn(model, data):
    factors = row_factors(data, model.loss_reduction)
    if data.classify:
        peer = LogisticRegression(C=1 / LAM, solver="newton-cholesky", tol=1e-12)
    else:
        peer = Ridge(alpha=LAM)
    peer.set_params(fit_intercept=model.fit_intercept)
    for t in range(data.n_tasks):
        rows = data.task == t
        peer.fit(data.X[rows], data.y[rows], factors[rows])
        assert_allclose(model.coef_[t], peer.coef_.ravel(), atol=1e-5)
        assert_allclose(model.intercept_[t], peer.intercept_, atol=1e-4)


@shapes
@both_losses
@pytest.mark.parametrize(
    ("fit_intercept", "reduction", "layout"),
    [(True, "mean", np.asarray), (False, "sum", np.asarray), (True, "sum", sparse.csr_array)],
)
def test_independent(classify, n_features, rows, fit_intercept, reduction, layout):
    data = low_rank_tasks(classify, 3, n_features, rows)
    data.X += 0.5
    cls = IndependentClassifier if classify else IndependentRegressor
    model = cls(lam=LAM, fit_intercept=fit_intercept, standardize=False, loss_reduction=reduction)
    assert_matches_scikit_learn(model.fit(layout(data.X), data.y, data.weight, task=data.task), data)


@shapes
@both_losses
def test_htemtl_without_reconstruction(classify, n_features, rows):
    data = low_rank_tasks(classify, 3, n_features, rows)
    model = (HTEMTLClassifier if classify else HTEMTLRegressor)(lam=0, gamma=1, beta=LAM, **PLAIN)
    assert_matches_scikit_learn(fit(model, data), data)


def test_a_task_is_untouched_by_the_others_targets():
    data = low_rank_tasks()
    before = fit(IndependentRegressor(lam=LAM), data)
    data.y[data.task > 0] += 100
    after = fit(IndependentRegressor(lam=LAM), data)
    assert_allclose(after.coef_[0], before.coef_[0], atol=1e-8)
    assert_allclose(after.intercept_[0], before.intercept_[0], atol=1e-8)


@pytest.mark.parametrize("shape", [(25, 4), (12, 30)])
def test_own_ridges_average_refits_without_each_row(shape):
    rng = np.random.default_rng(0)
    X, counts = rng.normal(size=shape), rng.integers(1, 4, shape[0])
    Y = X[:, :2] * [3.0, 0.1] + rng.normal(size=(len(X), 2))
    distances = np.square(X - np.average(X, axis=0, weights=counts)).sum(axis=1)
    weight = counts / (distances + np.average(distances, weights=counts))
    centred = (X - np.average(X, axis=0, weights=weight)) * np.sqrt(weight)[:, None]
    slopes, surprises = [], []
    for alpha in np.geomspace(1e4, 1e-6, 41) * np.square(centred).sum() / np.linalg.matrix_rank(centred):
        slopes.append(Ridge(alpha).fit(X, Y, weight).coef_)
        errors = []
        for row in range(len(X)):
            kept = np.arange(len(X)) != row
            centre, level = (np.average(each[kept], axis=0, weights=weight[kept]) for each in (X, Y))
            pulls = (X - centre)[kept].T * weight[kept]
            coef = np.linalg.solve(pulls @ (X - centre)[kept] + alpha * np.eye(shape[1]), pulls @ Y[kept])
            errors.append(Y[row] - level - (X[row] - centre) @ coef)
        surprises.append(len(X) / 2 * np.log(weight @ np.square(errors)))
    chances = softmax(-(surprises + np.mean(surprises, axis=1, keepdims=True)) / 3, axis=0)
    model = IndependentRegressor(lam="per_task", standardize=False).fit(X, Y, counts)
    np.testing.assert_allclose(model.coef_, np.einsum("lt,ltd->td", chances, slopes), atol=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_own_ridges_take_constants_holes_and_a_single_row(fit_intercept):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(40, 2)), np.zeros(40)])
    Y = np.column_stack([X[:, 0], np.zeros(40), X[:, 1], np.full(40, np.nan)])
    Y[:10, 2], Y[0, 3] = np.nan, 5.0
    model = IndependentRegressor(lam="per_task", fit_intercept=fit_intercept).fit(X, Y)
    np.testing.assert_allclose(model.coef_[:3], [[1, 0, 0], [0, 0, 0], [0, 1, 0]], atol=1e-3)
    assert np.isfinite(model.coef_).all()
    assert not fit_intercept or model.predict(X)[:, 3] == pytest.approx(5)
