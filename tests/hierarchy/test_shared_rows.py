"""Many targets on one X, and more features than rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

from groupmtl import HierarchicalRegressor
from groupmtl._families import Gaussian
from groupmtl._hierarchy.columns import Ties
from groupmtl._hierarchy.rows import Rows
from groupmtl._hierarchy.shared_rows import Condensed, DistinctRows, tasks_per_witness


def stacked(X, Y):
    task = np.repeat(np.arange(Y.shape[1]), len(X))
    return Rows.of_tasks(np.tile(X, (Y.shape[1], 1)), Y.T.ravel(), task, Y.shape[1], Gaussian())


def test_condensed_columns_give_the_margins_the_same_prior():
    rng = np.random.default_rng(0)
    rows = stacked(rng.normal(size=(6, 20)), np.zeros((6, 3)))
    # One fixed column, one of another kind, and 18 whose variances become one.
    anchors = rng.normal(size=19)
    ties = Ties(np.arange(-1, 19), np.arange(19), np.array([1] + [0] * 18), anchors)
    condensed = Condensed.of(rows.features, ties, 0, DistinctRows.of(rows))

    def covariance(features, ties):
        return (features * np.exp(np.append(ties.anchors, 0.0))[ties.of_column]) @ features.T

    assert condensed.features.shape == (18, 2 + 6)
    assert_allclose(covariance(*condensed[:2]), covariance(rows.features, ties), atol=1e-10)


@pytest.mark.parametrize(("copies", "expected"), [(1, 1.0), (4, 4.0)])
def test_targets_with_the_same_noise_count_as_one(copies, expected):
    rng = np.random.default_rng(0)
    rows = stacked(rng.normal(size=(200, 12)), np.tile(rng.normal(size=(200, 12 // copies)), copies))
    assert tasks_per_witness(rows, DistinctRows.of(rows), rows.target) == pytest.approx(expected, rel=0.1)


def test_wide_targets_borrow_from_each_other():
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(440, 60)), rng.normal(size=(60, 1)) + 0.2 * rng.normal(size=(60, 8))
    Y = X @ coef + 6 * rng.normal(size=(440, 8))
    errors = [
        np.square(model.fit(X[:40], Y[:40]).predict(X[40:]) - X[40:] @ coef).mean()
        for model in (HierarchicalRegressor(), RidgeCV(np.geomspace(0.1, 1e3, 20), alpha_per_target=True))
    ]
    assert errors[0] < 0.85 * errors[1]


def test_a_wide_fit_does_not_depend_on_the_order_of_the_columns():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30, 40)) * np.geomspace(0.1, 10, 40)
    Y, order = X @ rng.normal(size=(40, 4)) + rng.normal(size=(30, 4)), rng.permutation(40)
    first, second = (HierarchicalRegressor().fit(each[:20], Y[:20]) for each in (X, X[:, order]))
    assert_allclose(second.predict(X[20:, order]), first.predict(X[20:]), atol=0.01 * Y.std())
