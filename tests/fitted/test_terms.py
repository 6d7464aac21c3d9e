"""A new term needs no change to predictions or intervals."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from groupmtl import HierarchicalClassifier, HierarchicalRegressor, IndependentClassifier
from groupmtl._fitted import Doubt, Term

RNG = np.random.default_rng(0)
X, TASK = RNG.standard_normal((90, 2)), np.arange(90) % 3
Y = X.sum(axis=1) + RNG.standard_normal(90)


@dataclass(frozen=True)
class Square(Term):
    """The first feature's square, with a slope whose error other terms may share."""

    loading: float
    spread: float = 0.0

    def margins(self, cells):
        return cells.from_rows(cells.features[None, :, 0] ** 2)

    def fits(self, schema):
        return True

    def unseen_variances(self, cells):
        return np.array(self.spread)

    def doubt(self, cells):
        return Doubt(np.array(0.25), {"slope": self.loading * self.margins(cells)[..., None]})


def add_terms(estimator, *terms):
    fitted = estimator._fitted
    estimator._fitted = replace(fitted, model=replace(fitted.model, terms=(*fitted.model.terms, *terms)))


@pytest.mark.parametrize("wide", [False, True])
def test_margins_add_and_shared_errors_add_before_they_are_squared(wide, monkeypatch):
    monkeypatch.setattr("groupmtl._fitted.prediction.BLOCK_SIZE", 100)
    named, y = ({}, np.c_[Y, -Y]) if wide else ({"task": TASK}, Y)
    model = HierarchicalRegressor(scale_targets=False).fit(X, y, **named)
    mean, sd = model.predict(X, return_std=True, **named)
    add_terms(model, Square(3.0), Square(-1.0))
    square = X[:, :1] ** 2 if wide else X[:, 0] ** 2
    expected = mean + 2 * square, np.sqrt(sd**2 + 0.5 + (2 * square) ** 2)
    assert_allclose(model.predict(X, return_std=True, **named), expected)
    assert model.score(X, expected[0], **named) == pytest.approx(1)


def test_the_probability_is_averaged_over_all_unseen_levels_at_once():
    model = IndependentClassifier(lam=0.1).fit(X, Y > 0, task=TASK)
    margins = model.decision_function(X, task=TASK) + 2 * X[:, 0] ** 2
    add_terms(model, Square(0.0, spread=1.0), Square(0.0, spread=3.0))
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    expected = expit(margins[:, None] + 2 * nodes) @ weights / weights.sum()
    assert_allclose(model.predict_proba(X, task=TASK)[:, 1], expected, atol=1e-7)
    assert_allclose(expit(model.decision_function(X, task=TASK)), expected, atol=1e-7)


def test_an_unseen_tasks_probability_is_the_rate_over_tasks():
    rng = np.random.default_rng(1)
    task, x = np.repeat(np.arange(150), 30), rng.standard_normal((4500, 1))
    y = rng.random(4500) < expit(-2.5 + 0.5 * x[:, 0] + 1.8 * rng.standard_normal(150)[task])
    model = HierarchicalClassifier(varying=[], unknown_task="ignore").fit(x, y, task=task)
    assert model.predict_proba(x, task=-1)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)
