"""Among thousands of features, pictures and summaries show the ones that matter."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from groupmtl import AutoMTLRegressor, IndependentRegressor, JointLassoRegressor, plot

NAMES = ["x1500", "x7", "x1999"]


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def many_features():
    """The largest coefficient belongs to the smallest effect."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 2000))
    Y = X[:, [1500, 7, 1999]] @ np.outer([4, 3, 2], [1, -1, 1, -1]) + rng.standard_normal((120, 4))
    X[:, 1999] /= 100
    return X, Y * [1, 1000, 1, 1]


def named(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def listed(model):
    return [line.split()[0] for line in model.summary().splitlines() if line.startswith("  x")]


@pytest.mark.parametrize("in_a_blend", [False, True])
def test_only_the_selected_features_are_shown_the_largest_first(in_a_blend):
    (X, Y), model = many_features(), JointLassoRegressor(lam=40.0)
    model = (AutoMTLRegressor(candidates=[model], cv=2) if in_a_blend else model).fit(X, Y)
    ax, slopes = plot.coefficients(model), model.coef_[:, [1500, 7, 1999]]
    assert named(ax) == listed(model) == NAMES
    assert_allclose(ax.images[0].get_array(), slopes * X.std(0)[[1500, 7, 1999]] / Y.std(0)[:, None])
    assert_allclose(plot.coefficients(model, scaled=False).images[0].get_array(), slopes)
    assert "3 of 2,000" in ax.get_xlabel()
    assert "3 of 2,000" in model.summary()


@pytest.mark.parametrize("model", [JointLassoRegressor(lam=1.0, tol=1e-3), IndependentRegressor(lam=1.0)])
def test_of_too_many_features_the_largest_are_named(model):
    model.set_params(scale_targets=True).fit(*many_features())
    assert named(plot.coefficients(model)) == listed(model)[:25]
    assert listed(model)[:3] == NAMES
    assert len(model.summary().splitlines()) < 60


def test_few_features_are_all_shown_and_of_many_perhaps_none():
    X, Y = many_features()
    few = plot.coefficients(JointLassoRegressor(lam=40.0).fit(X[:, 5:9], X[:, 7:8] * [1, 2]))
    assert named(few) == ["x2", "x0", "x1", "x3"]
    assert named(plot.coefficients(JointLassoRegressor(lam=1e9).fit(X, Y))) == ["(intercept)"]


def test_a_blends_summary_tells_the_selected_features_from_its_other_members():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 30))
    Y = 2 * X[:, 2:3] + rng.standard_normal((60, 4))
    candidates = [JointLassoRegressor(lam=40.0), IndependentRegressor(lam=0.01)]
    lines = AutoMTLRegressor(candidates=candidates, random_state=0).fit(X, Y).summary().splitlines()
    assert [line.split()[0] for line in lines if line.endswith(" yes")] == ["x2"]
